"""`isotrope fit`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from isotrope._base.options import SCALES, SOLVERS, WHITENINGS, Options, Solver
from isotrope._cli.cluster import Cluster, spread
from isotrope._cli.data import Data
from isotrope._cli.options import output_option
from isotrope._cli.summary import file_facts, model_facts
from isotrope._cli.terminal import aligned, show, tell
from isotrope._cli.training import ImageOptions, center_rows_option, open_training, training_options

_EXAMPLES = """\b
Examples:
  isotrope fit shards/ -o model.safetensors -k 256
  isotrope fit sales.csv -o model.safetensors -k 95% --scale std --keep year
  isotrope fit photos/ -o zca.safetensors --patch 12 --gray --center-rows \\
      --whiten zca --eps 10%
  isotrope fit part-*.moments -o model.safetensors --whiten pca"""


def _number_or_text(text: str) -> float | str:
    """Keep "1" a count and "1.0" a fraction, and leave the rest for `Options` to judge."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


@click.command("fit", epilog=_EXAMPLES)
@output_option("The model file to write.", "MODEL", kind="model", folder=False)
@click.option(
    "-k",
    "--n-components",
    type=_number_or_text,
    metavar="K",
    help="Keep a number of components (256), or a share of the variance (0.99 or 99%). "
    "1 is a number and 1.0 a share.  [default: all]",
)
@click.option(
    "--whiten",
    type=click.Choice(WHITENINGS),
    help="Give the output unit covariance. The -cor forms standardise the columns first.",
)
@click.option(
    "--eps",
    type=_number_or_text,
    default="auto",
    metavar="EPS",
    help="Add this to each eigenvalue before whitening: a number, a share of the mean eigenvalue "
    "(10%), or auto, which is 0 unless rows are too few.  [default: auto]",
)
@click.option(
    "--scale",
    type=click.Choice(SCALES),
    help="Divide each column by its standard deviation, or its largest absolute value.",
)
@click.option("--center/--no-center", default=True, help="Remove the column means (the default).")
@center_rows_option
@click.option(
    "--ddof", default=1.0, metavar="N", help="The covariance divides by rows - N.  [default: 1]"
)
@click.option(
    "--solver",
    type=click.Choice(SOLVERS),
    default="auto",
    help="By default, the fastest that is accurate enough.",
)
@training_options
def command(
    data: Data,
    images: ImageOptions,
    output: Path,
    solver: Solver,
    memory: int | None,
    device: str | None,
    cluster: Cluster | None,
    **chosen: Any,
) -> None:
    """Fit a PCA or whitening model to DATA, save it, and print a summary.

    DATA is files, folders or patterns of one format: Parquet, CSV, xlsx, .npy, .npz, .mat, HDF5,
    images, or moments files, which are merged. "-" is text on standard input. In a table, numeric
    columns are features, while text, dates and ids are carried to the output.
    """
    options = Options(**chosen, missing=data.options.get("missing", "error"))
    if options.eps != "auto" and options.whiten is None:
        raise click.UsageError("--eps applies to whitening. Choose one too: --whiten pca.")
    from isotrope._api.fit import fit

    source = open_training(data, images)
    model = fit(
        spread(source, cluster), **vars(options), solver=solver, memory=memory, device=device
    )
    model.save(output)
    show(aligned(file_facts(source, data) | model_facts(model, source)))
    tell(f"Wrote {output}")
