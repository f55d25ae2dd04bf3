"""`isotrope fit` and `isotrope moments`, which read their DATA in the same way."""

import functools
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ROTATIONS, SCALES, SOLVERS, WHITENINGS, Options, Solver
from isotrope._cli.cluster import Cluster, placement_options, spread
from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import Callback, memory_option, output_option
from isotrope._cli.summary import file_facts, model_facts, moments_facts
from isotrope._cli.terminal import aligned, show, tell

if TYPE_CHECKING:
    from isotrope._api.moments import Moments
    from isotrope._rows.contract import Rows

_center_rows_option = click.option(
    "--center-rows",
    is_flag=True,
    help="First remove each sample's own mean, such as an image's brightness.",
)

_covariance_option = click.option(
    "--covariance",
    type=click.IntRange(min=2),
    metavar="N",
    help="DATA is the covariance or correlation matrix of N samples. A triangle may be empty.",
)

_POSITIVE: dict[str, Any] = {"type": click.IntRange(min=1), "metavar": "N"}
_IMAGE_OPTIONS = (
    click.option("--patch", **_POSITIVE, help="Use square patches of images, N pixels wide."),
    click.option("--count", **_POSITIVE, help="Draw N patches at random, instead of all."),
    click.option(
        "--stride",
        **_POSITIVE,
        help="The step between patches: by default 1 with --count, and else their width.",
    ),
    click.option("--seed", default=0, metavar="N", help="Seeds all that is random.  [default: 0]"),
    click.option("--gray", is_flag=True, help="Read colour images as grey."),
)


@dataclass(frozen=True)
class ImageOptions:
    """How images become samples. `cutting` holds the given options that need `patch`."""

    patch: int | None
    gray: bool
    cutting: dict[str, int]
    seed: int


def _training_options(callback: Callback) -> Callback:
    """Add DATA, and the options for where and how it is read."""
    reading = _covariance_option(data_options()(callback))
    return memory_option(placement_options(_image_options(reading)))


def _image_options(callback: Callback) -> Callback:
    """Add the options for images, which are passed together as `images`."""

    @functools.wraps(callback)
    def gathered(patch: int | None, gray: bool, seed: int, **arguments: Any) -> None:
        names = ("count", "stride")
        cutting = {name: value for name in names if (value := arguments.pop(name)) is not None}
        if cutting and patch is None:
            raise click.UsageError(
                f"--{next(iter(cutting))} applies to patches. Give their size too: --patch 12."
            )
        callback(images=ImageOptions(patch, gray, cutting, seed), **arguments)

    return functools.reduce(lambda command, add: add(command), reversed(_IMAGE_OPTIONS), gathered)


def _open_training(data: Data, images: ImageOptions, covariance: int | None) -> "Rows | Moments":
    """Open DATA as rows, or as moments if it is moments files or a covariance matrix."""
    from isotrope._api.given_moments import as_moments
    from isotrope._api.moments import covariance_moments
    from isotrope._sources.square import square_matrix

    if (images.patch or images.gray) and not data.are_images():
        raise IsotropeError(
            f"--{'patch' if images.patch else 'gray'} applies to image files, and there is none in "
            f"{data.paths[0]}.\nLeave it out, or give PNG, JPEG or TIFF files."
        )
    if covariance is not None:
        if len(data.listing.files) > 1 or "missing" in data.options:
            raise click.UsageError("--covariance takes one file, and no --missing.")
        return covariance_moments(*square_matrix(data.listing.files[0], **data.options), covariance)
    if images.patch:
        return data.patches(images.patch, gray=images.gray, seed=images.seed, **images.cutting)
    if images.gray:
        return data.images(gray=True)
    if (moments := as_moments(data.listing.files)) is None:
        return data.open()
    data.refuse_options("moments files", but="missing")
    return moments


_FIT_EXAMPLES = """\b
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
    from isotrope._sources.read import read

    if not Path(name).exists():
        raise click.UsageError(
            f'--scale is "{name}", which is not std, maxabs or an existing file.'
        )
    return read(name)


@click.command("fit", epilog=_FIT_EXAMPLES)
@output_option("The model file to write.", "MODEL", kind="model", folder=False)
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
@_center_rows_option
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
@click.option("--normalize", is_flag=True, help="Give each output row unit length.")
@click.option(
    "--solver",
    type=click.Choice(SOLVERS),
    default="auto",
    help="By default, the fastest that is accurate enough.",
)
@_training_options
def fit_command(
    data: Data,
    images: ImageOptions,
    covariance: int | None,
    output: Path,
    rotate: Any,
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
    source = _open_training(data, images, covariance)
    model = fit(
        spread(source, cluster),
        **chosen,
        rotate=rotate,
        seed=images.seed,
        missing=data.options.get("missing"),
        solver=solver,
        memory=memory,
        device=device,
    )
    model.save(output)
    show(aligned(file_facts(source, data) | model_facts(model, source)))
    tell(f"Wrote {output}")


_MOMENTS_EXAMPLES = """\b
Examples:
  isotrope moments january/ -o january.moments
  isotrope moments february/ -o february.moments
  isotrope fit january.moments february.moments -o model.safetensors -k 256"""


@click.command("moments", epilog=_MOMENTS_EXAMPLES)
@output_option("The moments file to write.", "PART", kind="moments", folder=False)
@_center_rows_option
@_training_options
def moments_command(
    data: Data,
    images: ImageOptions,
    covariance: int | None,
    output: Path,
    center_rows: bool,
    memory: int | None,
    device: str | None,
    cluster: Cluster | None,
) -> None:
    """Summarise DATA in one pass, in a file whose size does not grow with the rows.

    `isotrope fit` takes any number of these files in place of the data, and gives the same model.
    So parts can be read on different machines or days, and options tried without reading again.
    Moments files as DATA are merged into one.
    """
    from isotrope._api.moments import Moments

    source = _open_training(data, images, covariance)
    if not isinstance(source, Moments):
        moments = Moments.of(spread(source, cluster), center_rows, memory=memory, device=device)
    elif center_rows and not source.center_rows:
        raise IsotropeError(
            "--center-rows applies to rows, and these are moments.\n"
            "Give it when the moments are made."
        )
    else:
        moments = source
    moments.save(output)
    show(aligned(file_facts(source, data) | moments_facts(moments, source)))
    tell(f"Wrote {output}")
