"""`isotrope inverse`."""

from pathlib import Path

import click

from isotrope._base.errors import IsotropeError
from isotrope._base.options import Dtype
from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import (
    ROWS_OUTPUT,
    dtype_option,
    memory_option,
    model_argument,
    rows_output_option,
)

_EXAMPLES = """\b
Examples:
  isotrope transform model.safetensors sales.csv -o scores.csv
  isotrope inverse model.safetensors scores.csv -o restored.csv"""


@click.command("inverse", epilog=_EXAMPLES)
@model_argument
@rows_output_option(ROWS_OUTPUT)
@dtype_option(help="The type that DATA was written in, if its names and its own type do not tell.")
@memory_option
@data_options()
def command(
    model_path: Path, data: Data, output: Path, dtype: Dtype | None, memory: int | None
) -> None:
    """Map DATA, which `isotrope transform` wrote, back to the features of MODEL.

    The result lacks what the model left out: the components past k, and each row's own mean if it
    was fitted with --center-rows. int8 and int4 are decoded. Bits and outputs of unit length
    cannot be mapped back.
    """
    from isotrope._api.file_format import load_model
    from isotrope._cli.mapping import write_mapped

    model = load_model(model_path)
    if model.layout.kind == "patch" and data.are_images():
        raise IsotropeError(
            "A picture cannot be mapped back. Give the .npy, Parquet or CSV file of transformed "
            "patches."
        )
    rows = data.open(model.backward.source)
    write_mapped(model.decoder(rows, dtype), rows, output, model.options.missing, memory)
