"""`isotrope fit`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isotrope._base.options import ROTATIONS, SCALES, SOLVERS, WHITENINGS, Options, Solver
from isotrope._cli.cluster import Cluster, spread
from isotrope._cli.data import Data
from isotrope._cli.facts import describe
from isotrope._cli.shared_options import output_option
from isotrope._cli.terminal import show, tell
from isotrope._cli.training import ImageOptions, center_rows_option, open_training, training_options

if TYPE_CHECKING:
    from isotrope._core.rows import Rows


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


def _read_scale(name: str) -> "Rows":
    from isotrope._io.read import read

    if not Path(name).exists():
        raise click.UsageError(
            f'--scale is "{name}", which is not std, maxabs or an existing file.'
        )
    return read(name)


@click.command("fit", epilog=_EXAMPLES)
@output_option("The model file to write.", "MODEL", kind="model", folder=False, default=None)
@click.option(
    "-k",
    "--n-components",
    type=_number_or_text,
    metavar="K",
    help="Keep a number of components (256), a share of the variance (0.99 or 99%), or those "
    "above chance (parallel). 1 is a number and 1.0 a share.  [default: all]",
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
    metavar="std|maxabs|FILE",
    help="Divide each column by its standard deviation, its largest absolute value, or its number "
    "in a file: an array, or a table with the columns' names and one row.",
)
@click.option("--center/--no-center", default=True, help="Remove the column means (the default).")
@center_rows_option
@click.option(
    "--ddof", default=1.0, metavar="N", help="The covariance divides by rows - N.  [default: 1]"
)
@click.option(
    "--rotate",
    metavar=f"[{'|'.join(ROTATIONS)}|MODEL]",
    help="Turn the outputs. random spreads the variance evenly, for integers and bits. varimax "
    "ties each to a few features. An earlier model is lined up with, so that new outputs can be "
    "searched among its own.",
)
@click.option(
    "--signs",
    type=click.Path(exists=True, dir_okay=False),
    metavar="MODEL",
    help="Flip each component that points away from this earlier model's.",
)
@click.option("--robust", is_flag=True, help="Leave out rows that lie far from the majority.")
@click.option("--normalize", is_flag=True, help="Give each output row unit length.")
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
    covariance: int | None,
    output: Path | None,
    rotate: Any,
    signs: Path | None,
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
    if chosen["scale"] not in (None, *SCALES):
        chosen["scale"] = _read_scale(chosen["scale"])
    options = Options(**{name: value for name, value in chosen.items() if name != "scale"})
    if options.eps != "auto" and options.whiten is None:
        raise click.UsageError("--eps applies to whitening. Choose one too: --whiten pca.")
    from isotrope._api.file_format import load_model
    from isotrope._api.fit import fit

    if rotate not in (None, *ROTATIONS):
        if not Path(rotate).is_file():
            raise click.UsageError(
                f"--rotate takes {', '.join(ROTATIONS)} or a model's file, and there is no "
                f"file {rotate}."
            )
        rotate = load_model(rotate)
    source = open_training(data, images, covariance)
    model = fit(
        spread(source, cluster),
        **chosen,
        rotate=rotate,
        signs=None if signs is None else load_model(signs),
        seed=images.seed,
        missing=data.options.get("missing"),
        solver=solver,
        memory=memory,
        device=device,
    )
    if output is not None:
        model.save(output)
    show(describe(model, source, data))
    tell(f"Wrote {output}" if output else "To save the model, add -o model.safetensors.")
