"""`isotrope outliers`."""

from pathlib import Path

import click

from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import (
    ROWS_OUTPUT,
    model_argument,
    rows_output_option,
)
from isotrope._cli.terminal import show, tell
from isotrope._io.storage.location import STANDARD_STREAM

_EXAMPLES = """\b
Examples:
  isotrope outliers model.safetensors today.csv -o scores.csv
  isotrope outliers model.safetensors fitted.csv -o scores.parquet --training --alpha 0.01"""


@click.command("outliers", epilog=_EXAMPLES)
@model_argument
@rows_output_option(f"{ROWS_OUTPUT} A .npy file holds only T² and Q.")
@click.option(
    "--alpha",
    default=0.05,
    metavar="SHARE",
    show_default=True,
    help="The share of ordinary rows that each limit flags.",
)
@click.option(
    "--training", is_flag=True, help="DATA is what MODEL was fitted on, and not new rows."
)
@data_options()
def command(model_path: Path, data: Data, output: Path, alpha: float, training: bool) -> None:
    """Score each row of DATA against MODEL, and print the worst.

    Hotelling's T² measures how far out a row lies along the kept components, and Q how far off
    them. OUT gets every row: its number, its carried columns, both statistics, whether each is
    over its limit, and for a flagged row the columns that contribute most.
    """
    from isotrope._analysis.outliers import Monitor
    from isotrope._api.file_format import load_model
    from isotrope._cli.outlier_scores import write_scores
    from isotrope._io.matching import matched

    model = load_model(model_path)
    rows = matched(data.open(model.layout), model.layout)
    summary = write_scores(Monitor(model, rows, alpha, training), rows, output)
    if output == STANDARD_STREAM:
        tell(str(summary))
    else:
        show(str(summary))
        tell(f"Wrote {output}")
