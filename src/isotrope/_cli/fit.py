"""`isotrope fit` and `isotrope moments`, which read their DATA in the same way."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import isotrope
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import ROTATIONS, SCALES, SOLVERS, WHITENINGS
from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import (
    POSITIVE,
    covariance_option,
    memory_option,
    output_option,
    placement_options,
    together,
)
from isotrope._cli.terminal import as_argument, describe, show, tell
from isotrope._io.storage.location import locate

if TYPE_CHECKING:
    from collections.abc import Callable

    from isotrope import Moments, Rows


def _number_or_text(text: str) -> float | str:
    """Keep "1" a count and "1.0" a fraction, and leave the rest for `isotrope.fit` to judge."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _name_or_file(names: tuple[str, ...], opener: str) -> "Callable[..., Any]":
    """Return a callback that takes one of `names`, or a file for `isotrope.read` or `load`."""

    def convert(_context: object, _option: object, text: str | None) -> Any:
        if text is None or text in names:
            return text
        if not locate(text).exists():
            choices = f"{', '.join(names)} or " if names else ""
            raise click.BadParameter(f'"{as_argument(text)}" is not {choices}an existing file.')
        return getattr(isotrope, opener)(text)

    return convert


_CENTER_ROWS = click.option(
    "--center-rows",
    is_flag=True,
    help="First subtract each sample's own mean, such as the brightness of an image.",
)

# Each is passed to `isotrope.fit` under its own name, unless its value is None.
_FIT_OPTIONS = together(
    click.option(
        "-k",
        "--n-components",
        type=_number_or_text,
        metavar="K",
        help="How many components to keep: a number (256), a share of the variance (0.99 or 99%), "
        "or parallel for those that are stronger than chance.  [default: all]",
    ),
    click.option(
        "--scale",
        callback=_name_or_file(SCALES, "read"),
        is_flag=False,
        flag_value="std",
        metavar="[std|maxabs|FILE]",
        help="Divide each column by its standard deviation, by its largest absolute value, or by "
        "a number from a file. Use std when the columns have different units.  [alone: std]",
    ),
    click.option(
        "--whiten",
        type=click.Choice(WHITENINGS),
        is_flag=False,
        flag_value="pca",
        help="Make the outputs uncorrelated, with variance 1. The -cor forms standardise the "
        "columns first.  [alone: pca]",
    ),
    click.option(
        "--eps",
        type=_number_or_text,
        metavar="EPS",
        help="Add this to each eigenvalue before whitening: a number, or a share of the mean "
        "eigenvalue (10%).  [default: auto, which is 0 unless there are too few rows]",
    ),
    click.option("--center/--no-center", default=True, help="Subtract column means (the default)."),
    _CENTER_ROWS,
    click.option("--ddof", default=1.0, metavar="N", help="Divide by rows - N.  [default: 1]"),
    click.option(
        "--rotate",
        callback=_name_or_file(ROTATIONS, "load"),
        metavar=f"[{'|'.join(ROTATIONS)}|MODEL]",
        help="Rotate the components. varimax ties each to a few features, and promax also lets "
        "them correlate. random spreads the variance evenly, which suits integers and bits. With "
        "an earlier model, the new outputs are aligned with its outputs.",
    ),
    click.option(
        "--signs",
        callback=_name_or_file((), "load"),
        metavar="MODEL",
        help="Flip each component that points away from this earlier model's.",
    ),
    click.option("--robust", is_flag=True, help="Leave out rows that lie far from the majority."),
    click.option("--normalize", is_flag=True, help="Scale each output row to length 1."),
    click.option("--pq-bytes", **POSITIVE, help="Add codebooks for --dtype pq codes of N bytes."),
    click.option(
        "--solver",
        type=click.Choice(SOLVERS),
        help="The method.  [default: auto, the fastest that is accurate enough]",
    ),
)

_SOURCE_OPTIONS = together(
    click.option("--seed", default=0, metavar="N", help="The random seed.  [default: 0]"),
    memory_option,
    placement_options,
    click.option("--patch", **POSITIVE, help="Use square patches of images, N pixels wide."),
    click.option("--count", **POSITIVE, help="Draw N patches at random, instead of all."),
    click.option(
        "--stride",
        **POSITIVE,
        help="The step between patches.  [default: their width, or 1 with --count]",
    ),
    click.option(
        "--channels-first/--no-channels-first",
        default=None,
        help="Whether a file of images, such as .npy, has the shape (n, C, H, W), as in PyTorch.  "
        "[default: the channels are the axis of length 1, 3 or 4]",
    ),
    click.option("--gray", is_flag=True, help="Convert colour images to grey."),
    covariance_option,
    data_options(),
)


@click.command(
    epilog="""\b
Examples:
  isotrope fit sales.csv --scale std
  isotrope fit sales.csv -o model.safetensors -k 95% --scale std --keep year
  isotrope fit shards/ -o model.safetensors -k 256
  isotrope fit photos/ -o zca.safetensors --patch 12 --center-rows --whiten zca --eps 10%"""
)
@output_option(
    "The model file to write. Without it, only the summary is printed.",
    "MODEL",
    kind="model",
    folder=False,
    default=None,
)
@_FIT_OPTIONS
@_SOURCE_OPTIONS
def fit(data: Data, output: Path | None, cluster: Any, **options: Any) -> None:
    """Fit a PCA or whitening model to DATA, and print a summary.

    DATA is files, folders or patterns of one format, such as CSV, Excel, Parquet, .npy, HDF5,
    images or moments files. "-" reads text from standard input. In a table, each row is a sample
    and each numeric column a feature. Text, dates and ids are left out of the fit.
    """
    if options["eps"] not in (None, "auto") and options["whiten"] is None:
        raise click.UsageError("--eps applies to whitening. Choose one too: --whiten pca.")
    source = _open_source(data, options)
    given = {name: value for name, value in options.items() if value is not None}
    model = isotrope.fit(_spread(source, cluster), missing=data.options.get("missing"), **given)
    if output is not None:
        model.save(output)
    show(describe(model, source, data))
    tell(f"Wrote {output}" if output else "To save the model, add -o model.safetensors.")


@click.command(
    epilog="""\b
Examples:
  isotrope moments january/ -o january.moments
  isotrope moments february/ -o february.moments
  isotrope fit january.moments february.moments -o model.safetensors -k 256"""
)
@output_option("The moments file to write.", "PART", kind="moments", folder=False)
@_CENTER_ROWS
@_SOURCE_OPTIONS
def moments(data: Data, output: Path, cluster: Any, **options: Any) -> None:
    """Save the row count, mean and covariance of DATA, in a file that does not grow with the rows.

    `isotrope fit` takes any number of these files in place of the data, and gives the same model.
    So parts can be read on different machines or days, and options tried without reading again.
    If DATA is moments files, they are merged into one.
    """
    source = _open_source(data, options)
    del options["seed"]
    if not isinstance(source, isotrope.Moments):
        summed = isotrope.Moments.of(_spread(source, cluster), **options)
    elif options["center_rows"] and not source.center_rows:
        raise IsotropeError(
            "These moments were made with each row's mean left in.",
            Remedy("Make them again from the rows, with", center_rows=True),
        )
    else:
        summed = source
    summed.save(output)
    show(describe(summed, source, data))
    tell(f"Wrote {output}")


def _spread(source: "Rows | Moments", cluster: Any) -> Any:
    """Return rows for the workers of `cluster` to read, if there is one. Moments stay here."""
    if cluster is None or isinstance(source, isotrope.Moments):
        return source
    from isotrope._io.containers.dask import SpreadRows

    return SpreadRows(source)


def _open_source(data: Data, options: dict[str, Any]) -> "Rows | Moments":
    """Open DATA as rows, patches or moments. The options that decide that leave `options`."""
    from isotrope._io.formats.registry import ARRAY_SUFFIXES

    patch, gray, covariance = map(options.pop, ("patch", "gray", "covariance"))
    names = ("count", "stride", "channels_first")
    cutting = {name: value for name in names if (value := options.pop(name)) is not None}
    if cutting and patch is None:
        flag = next(iter(cutting)).replace("_", "-")
        raise click.UsageError(f"--{flag} applies to patches. Give their size too: --patch 12.")
    are_arrays = all(file.suffix.lower() in ARRAY_SUFFIXES for file in data.listing.files)
    if (patch or gray) and not (data.are_images() or (patch and are_arrays)):
        option = "patch" if patch else "gray"
        remedy = Remedy("Give PNG, JPEG or TIFF files, or leave out", **{option: ...})
        raise IsotropeError(f"There is no image file in {as_argument(data.paths[0])}.", remedy)
    if covariance is None and patch:
        return data.patches(patch, gray=gray, seed=options["seed"], **cutting)
    if covariance is None and gray:
        return data.images(gray=True)
    return data.rows_or_moments(covariance)
