"""`isotrope inverse`."""

from pathlib import Path

import click

from isotrope._base.errors import IsotropeError
from isotrope._cli.data import Data, data_options
from isotrope._cli.options import memory_option, model_argument, output_option

_EXAMPLES = """\b
Examples:
  isotrope transform model.safetensors sales.csv -o scores.csv
  isotrope inverse model.safetensors scores.csv -o restored.csv"""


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
    from isotrope._api.load import load_model
    from isotrope._cli.mapping import write_mapped
    from isotrope._sources.write import output_suffix

    model = load_model(model_path)
    output_suffix(output)
    if model.layout.kind == "patch" and data.are_images():
        raise IsotropeError(
            "A picture cannot be mapped back. Give the .npy, Parquet or CSV file of transformed "
            "patches."
        )
    rows = data.open(model.backward.source)
    write_mapped(model.backward, rows, output, model.options.missing, memory)
