"""`isotrope report`."""

from pathlib import Path
from typing import Any

import click

from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import model_argument, output_option
from isotrope._cli.terminal import tell
from isotrope._io.storage.location import locate


def _pair(text: str) -> tuple[int, int]:
    try:
        across, up = map(int, text.split(","))
    except ValueError:
        raise click.BadParameter(f'"{text}" is not two numbers and a comma, like 2,3.') from None
    return across, up


@click.command(
    "report",
    epilog="""\b
Examples:
  isotrope report model.safetensors -o report.html
  isotrope report model.safetensors iris.csv --color Species -o report.html""",
)
@model_argument
@output_option("The page to write.", "PAGE", kind="page", default="report.html", show_default=True)
@click.option("--color", metavar="COLUMN", help="Colour the scores by a column of DATA.")
@click.option(
    "--label",
    metavar="COLUMN",
    help='Name the rows by a column of DATA, or by their numbers with "none". The default is the '
    "row names, an id or the first column, unless that holds addresses.",
)
@click.option(
    "--components",
    type=_pair,
    metavar="I,J",
    help="The pair of components to plot the rows on, counted from 1. The default is each pair "
    "among the first three that the model keeps.",
)
@click.option("--title", metavar="TEXT", help="The page's heading.")
@click.option(
    "--alpha",
    default=0.05,
    show_default=True,
    help="The share of ordinary rows that each outlier limit flags.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, help="Chooses the sample of rows to plot."
)
@data_options(required=False)
def command(model_path: Path, data: Data, output: Path, title: str | None, **chosen: Any) -> None:
    """Write a page of findings and plots about a model.

    It says how many components are needed and what is amiss, and shows the spectrum and the
    loadings. With DATA it adds scores, correlations, reconstruction error and outliers, and for
    images what k and eps do to them. The page is one file that opens offline.
    """
    from isotrope._api.saved import load_model
    from isotrope._report import write_report

    model = load_model(model_path)
    rows = data.open(model.layout) if data.paths else None
    if title is None:
        subject = locate(data.paths[0]).name if len(data.paths) == 1 else ""
        subject = model_path.name if subject in ("", "-") else subject
        title = f"{'Whitening' if model.whiten else 'PCA'} report: {subject}"
    named_by = write_report(model, output, rows, title=title, **chosen)
    if rows is not None:
        tell(f"Rows are labelled by {named_by or 'their numbers'}. --label changes that.")
    tell(f"Wrote {output}.")
