"""`isotrope fit` and `isotrope moments`, which read their DATA in the same way."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import isotrope
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import ROTATIONS, SCALES, SOLVERS, WHITENINGS
from isotrope._cli.command import Output, command, given, option, together
from isotrope._cli.data import Data, describe
from isotrope._cli.options import COVARIANCE, DATA, POSITIVE, RESOURCES
from isotrope._cli.terminal import as_argument, show, tell
from isotrope._io.storage.location import locate


def _number_or_text(text: str) -> float | str:
    """Keep "1" a count and "1.0" a fraction, and leave the rest for `isotrope.fit` to judge."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _name_or_file(names: tuple[str, ...], opener: str) -> Callable[..., Any]:
    """Return a callback that takes one of `names`, or a file for `isotrope.read` or `load`."""

    def convert(_context: object, _option: object, text: str | None) -> Any:
        if text is None or text in names:
            return text
        if not locate(text).exists():
            choices = f"{', '.join(names)} or " if names else ""
            raise click.BadParameter(f'"{as_argument(text)}" is not {choices}an existing file.')
        return getattr(isotrope, opener)(text)

    return convert


_CENTER_ROWS = option(
    "--center-rows", "First subtract each sample's own mean, such as the brightness of an image."
)
_SOURCE_OPTIONS = together(
    option("--seed N", "The random seed.", default=0),
    RESOURCES,
    option("--patch N", "Use square patches of images, N pixels wide.", type=POSITIVE),
    option("--count N", "Draw N patches at random, instead of all.", type=POSITIVE),
    option(
        "--stride N",
        "The step between patches.  [default: their width, or 1 with --count]",
        type=POSITIVE,
    ),
    option(
        "--channels-first/--no-channels-first",
        "Whether a file of images, such as .npy, has the shape (n, C, H, W), as in PyTorch.  "
        "[default: the channels are the axis of length 1, 3 or 4]",
        default=None,
    ),
    option("--gray", "Convert colour images to grey."),
    COVARIANCE,
    DATA,
)


@command(
    "fit sales.csv --scale std",
    "fit sales.csv -o model.safetensors -k 95% --scale std --keep year",
    "fit shards/ -o model.safetensors -k 256",
    "fit photos/ -o zca.safetensors --patch 12 --center-rows --whiten zca --eps 10%",
)
@option(
    "-o --output MODEL",
    "The model file to write. Without it, only the summary is printed.",
    type=Output("model"),
)
@option(
    "-k --n-components K",
    "How many components to keep: a number (256), a share of the variance (0.99 or 99%), "
    "or parallel for those that are stronger than chance.  [default: all]",
    type=_number_or_text,
)
@option(
    "--scale [std|maxabs|FILE]",
    "Divide each column by its standard deviation, by its largest absolute value, or by "
    "a number from a file. Use std when the columns have different units.  [alone: std]",
    callback=_name_or_file(SCALES, "read"),
    is_flag=False,
    flag_value="std",
)
@option(
    "--whiten",
    "Make the outputs uncorrelated, with variance 1. The -cor forms standardise the "
    "columns first.  [alone: pca]",
    type=click.Choice(WHITENINGS),
    is_flag=False,
    flag_value="pca",
)
@option(
    "--eps EPS",
    "Add this to each eigenvalue before whitening: a number, or a share of the mean "
    "eigenvalue (10%).  [default: auto, which is 0 unless there are too few rows]",
    type=_number_or_text,
)
@option("--center/--no-center", "Subtract column means.", default=True)
@_CENTER_ROWS
@option("--ddof N", "Divide by rows - N.  [default: 1]", type=float)
@option(
    f"--rotate [{'|'.join(ROTATIONS)}|MODEL]",
    "Rotate the components. varimax ties each to a few features, and promax also lets "
    "them correlate. random spreads the variance evenly, which suits integers and bits. With "
    "an earlier model, the new outputs are aligned with its outputs.",
    callback=_name_or_file(ROTATIONS, "load"),
)
@option(
    "--signs MODEL",
    "Flip each component that points away from this earlier model's.",
    callback=_name_or_file((), "load"),
)
@option("--robust", "Leave out rows that lie far from the majority.")
@option("--normalize", "Scale each output row to length 1.")
@option("--pq-bytes N", "Add codebooks for --dtype pq codes of N bytes.", type=POSITIVE)
@option(
    "--solver",
    "The method.  [default: auto, the fastest that is accurate enough]",
    type=click.Choice(SOLVERS),
)
@_SOURCE_OPTIONS
def fit(data: Data, output: Path | None, **options: Any) -> None:
    """Fit a PCA or whitening model to DATA, and print a summary.

    DATA is files, folders or patterns of one format, such as CSV, Excel, Parquet, .npy, HDF5,
    images or moments files. "-" reads text from standard input. In a table, each row is a sample
    and each numeric column a feature. Text, dates and ids are left out of the fit.
    """
    if options["eps"] not in (None, "auto") and options["whiten"] is None:
        raise click.UsageError("--eps applies to whitening. Choose one too: --whiten pca.")
    source = _open_source(data, options)
    options["missing"] = data.options.get("missing")
    model = isotrope.fit(_spread(source, data), **given(options))
    if output is not None:
        model.save(output)
    show(describe(model, data.facts(source)))
    tell(f"Wrote {output}" if output else "To save the model, add -o model.safetensors.")


@command(
    "moments january/ -o january.moments",
    "moments february/ -o february.moments",
    "fit january.moments february.moments -o model.safetensors -k 256",
)
@option("-o --output PART", "The moments file to write.", type=Output("moments"), required=True)
@_CENTER_ROWS
@_SOURCE_OPTIONS
def moments(data: Data, output: Path, **options: Any) -> None:
    """Save the row count, mean and covariance of DATA, in a file that does not grow with the rows.

    `isotrope fit` takes any number of these files in place of the data, and gives the same model.
    So parts can be read on different machines or days, and options tried without reading again.
    If DATA is moments files, they are merged into one.
    """
    source = _open_source(data, options)
    del options["seed"]
    if not isinstance(source, isotrope.Moments):
        summed = isotrope.Moments.of(_spread(source, data), **options)
    elif options["center_rows"] and not source.center_rows:
        raise IsotropeError(
            "These moments were made with each row's mean left in.",
            Remedy("Make them again from the rows, with", center_rows=True),
        )
    else:
        summed = source
    summed.save(output)
    show(describe(summed, data.facts(source)))
    tell(f"Wrote {output}")


def _spread(source: "isotrope.Rows | isotrope.Moments", data: Data) -> Any:
    """Return rows for the workers of the cluster to read, if there is one. Moments stay here."""
    if data.cluster is None or isinstance(source, isotrope.Moments):
        return source
    from isotrope._io.containers.dask import SpreadRows

    return SpreadRows(source)


def _open_source(data: Data, options: dict[str, Any]) -> "isotrope.Rows | isotrope.Moments":
    """Open DATA as rows, patches or moments. The options that decide that leave `options`."""
    from isotrope._io.formats.registry import ARRAY_SUFFIXES

    patch, gray, covariance = map(options.pop, ("patch", "gray", "covariance"))
    cutting = given({name: options.pop(name) for name in ("count", "stride", "channels_first")})
    if cutting and patch is None:
        flag = next(iter(cutting)).replace("_", "-")
        raise click.UsageError(f"--{flag} applies to patches. Give their size too: --patch 12.")
    are_arrays = all(file.suffix.lower() in ARRAY_SUFFIXES for file in data.listing.files)
    if (patch or gray) and not (data.are_images() or (patch and are_arrays)):
        name = "patch" if patch else "gray"
        remedy = Remedy("Give PNG, JPEG or TIFF files, or leave out", **{name: ...})
        raise IsotropeError(f"There is no image file in {as_argument(data.paths[0])}.", remedy)
    if covariance is None and (patch or gray):
        return data.images(patch, gray, seed=options["seed"], **cutting)
    return data.rows_or_moments(covariance)
