"""What `fit` and `moments` share: options that make samples of images, and moments as DATA."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from isotrope._base.errors import IsotropeError
from isotrope._cli.cluster import placement_options
from isotrope._cli.data import Data, data_options
from isotrope._cli.options import Callback, memory_option

if TYPE_CHECKING:
    from isotrope._api.moments import Moments
    from isotrope._rows.contract import Rows

center_rows_option = click.option(
    "--center-rows",
    is_flag=True,
    help="First remove each sample's own mean, such as an image's brightness.",
)

_POSITIVE: dict[str, Any] = {"type": click.IntRange(min=1), "metavar": "N"}
_OPTIONS = (
    click.option("--patch", **_POSITIVE, help="Use square patches of images, N pixels wide."),
    click.option("--count", **_POSITIVE, help="Draw N patches at random, instead of all."),
    click.option(
        "--stride",
        **_POSITIVE,
        help="The step between patches: by default 1 with --count, and else their width.",
    ),
    click.option("--seed", type=int, metavar="N", help="The seed for --count.  [default: 0]"),
    click.option("--gray", is_flag=True, help="Read colour images as grey."),
)


@dataclass(frozen=True)
class ImageOptions:
    """How images become samples. `cutting` holds the given options that need `patch`."""

    patch: int | None
    gray: bool
    cutting: dict[str, int]


def training_options(callback: Callback) -> Callback:
    """Add DATA, and the options for where and how it is read."""
    return memory_option(placement_options(_image_options(data_options()(callback))))


def _image_options(callback: Callback) -> Callback:
    """Add the options for images, which are passed together as `images`."""

    @functools.wraps(callback)
    def gathered(patch: int | None, gray: bool, **arguments: Any) -> None:
        names = ("count", "stride", "seed")
        cutting = {name: value for name in names if (value := arguments.pop(name)) is not None}
        if cutting and patch is None:
            raise click.UsageError(
                f"--{next(iter(cutting))} applies to patches. Give their size too: --patch 12."
            )
        callback(images=ImageOptions(patch, gray, cutting), **arguments)

    return functools.reduce(lambda command, add: add(command), reversed(_OPTIONS), gathered)


def open_training(data: Data, images: ImageOptions) -> "Rows | Moments":
    """Open DATA as rows, or merge it if it is moments files."""
    from isotrope._api.load import as_moments

    if (images.patch or images.gray) and not data.are_images():
        raise IsotropeError(
            f"--{'patch' if images.patch else 'gray'} applies to image files, and there is none in "
            f"{data.paths[0]}.\nLeave it out, or give PNG, JPEG or TIFF files."
        )
    if images.patch:
        return data.patches(images.patch, gray=images.gray, **images.cutting)
    if images.gray:
        return data.images(gray=True)
    if (moments := as_moments(data.listing.files)) is None:
        return data.open()
    data.refuse_options("moments files", but="missing")
    return moments
