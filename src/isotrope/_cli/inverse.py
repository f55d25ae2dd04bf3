"""`isotrope inverse`."""

from pathlib import Path

import click

from isotrope._cli.data import Data, data_options
from isotrope._cli.options import memory_option, model_argument, output_option
from isotrope._errors import IsotropeError

_EXAMPLES = """\b
Examples:
  isotrope transform model.safetensors sales.csv -o scores.csv
  isotrope inverse model.safetensors scores.csv -o restored.csv"""

_WHOLE_IMAGE = (
    "A whole image cannot be mapped back, because only the centre of each whitened patch is kept.\n"
    "Give transformed patches of the model's size, in a .npy, Parquet or CSV file."
)


@click.command("inverse", epilog=_EXAMPLES)
@model_argument
@output_option(
    'A .parquet, .npy, .csv or .tsv file, or "-" for CSV on standard output.',
    stream=True,
    folder=False,
)
@memory_option
@data_options()
def command(model_path: Path, data: Data, output: Path, memory: int | None) -> None:
    """Map DATA, which `isotrope transform` wrote, back to the features of MODEL.

    The result lacks what the model left out: the components past k, and each row's own mean if it
    was fitted with --center-rows.
    """
    from isotrope._cli.mapping import write_mapped
    from isotrope._io.write import output_suffix
    from isotrope._load import load_model

    model = load_model(model_path)
    output_suffix(output)
    of_patches = model.layout.kind == "patch"
    if of_patches and data.are_images():
        raise IsotropeError(_WHOLE_IMAGE)
    rows = data.open(model.backward.source)
    is_zca_of_patches = of_patches and model.options.rotates_back
    if is_zca_of_patches and not rows.is_table and rows.layout.size != model.n_features:
        raise IsotropeError(_WHOLE_IMAGE)
    write_mapped(model.backward, rows, output, model.options.missing, memory)
