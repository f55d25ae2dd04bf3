"""The options by which `isotrope fit` and `isotrope moments` read their DATA."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from isotrope._base.errors import IsotropeError
from isotrope._cli.cluster import placement_options
from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import Callback, memory_option, together

if TYPE_CHECKING:
    from isotrope._api.moments import Moments
    from isotrope._core.rows import Rows


center_rows_option = click.option(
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


_IMAGE_OPTIONS = together(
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

    return _IMAGE_OPTIONS(gathered)


training_options = together(
    memory_option, placement_options, _image_options, _covariance_option, data_options()
)


def open_training(data: Data, images: ImageOptions, covariance: int | None) -> "Rows | Moments":
    """Open DATA as rows, or as moments if it is moments files or a covariance matrix."""
    from isotrope._api.given_moments import as_moments
    from isotrope._api.moments import covariance_moments
    from isotrope._io.square import square_matrix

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
