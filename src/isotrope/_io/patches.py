"""Cut images into patches."""

import os
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from isotrope._base.errors import IsotropeError
from isotrope._base.memory import free_memory
from isotrope._base.options import whole_number
from isotrope._core.rows import Rows
from isotrope._io.formats.images import SUFFIXES, ImageRows
from isotrope._io.formats.images.image_files import stack_of_file
from isotrope._io.formats.images.patch_rows import BYTES_PER_DRAW, Pair, PatchRows
from isotrope._io.formats.images.stacks import Stack, stack_of_array
from isotrope._io.storage.change_detection import FileRows, Fingerprint, fingerprints_of
from isotrope._io.storage.listing import Listing, list_files
from isotrope._io.storage.location import StrPath

# Labels and notes in a folder are passed over, but photos that cannot be read are an error.
_PHOTO_SUFFIXES = SUFFIXES | {".avif", ".heic", ".heif", ".jp2", ".jxl"}


def patches(
    images: Any,
    size: int | tuple[int, int],
    count: int | None = None,
    stride: int | tuple[int, int] | None = None,
    gray: bool = False,
    seed: int = 0,
    channels_first: bool | None = None,
) -> Rows:
    """Cut patches out of images, as rows to fit or transform.

    Files are decoded one at a time, when the rows are read. Patches come image by image, and
    `numpy.asarray` collects them all.

    Parameters
    ----------
    images : path, array, list of either, or images opened by `isotrope.read`
        Image files, folders of them, or arrays. Sizes may differ, bit depths may not.
        A 3-D array is one image if its last axis has length 1, 3 or 4, and otherwise
        (n, H, W) grey images. Each array in a list is one image, whatever its channels.
    size : int or (height, width)
    count : int, optional
        Draw this many patches, uniformly over all positions in all images. None repeats until
        all have been drawn. Without it, take every patch on the grid, row by row.
    stride : int or (down, across), optional
        The step between positions. The default is 1 with `count`, and `size` without.
    gray : bool
        Turn colour into Rec. 601 luma, as floats on the same scale. The fourth channel of an
        array is then taken as alpha, and laid over white.
    seed : int
    channels_first : bool, optional
        Whether arrays are (C, H, W) or (n, C, H, W), as in torch. By default, the channels are
        the axis of length 1, 3 or 4. Where that leaves doubt, a NumPy array has them last and a
        tensor is refused. The patches have their channels last either way.

    Returns
    -------
    Rows
        Samples of shape (height, width) or (height, width, C), in the type of the pixels. Grey
        images among colour ones are read as colour.
    """
    shape = _pair(size, "size")
    if stride is None:
        stride = shape if count is None else 1
    step = _pair(stride, "stride")
    count = None if count is None else _affordable(whole_number("count", count, least=1))
    seed = whole_number("seed", seed, least=0)
    cut = partial(PatchRows, size=shape, stride=step, count=count, seed=seed)
    if isinstance(images, FileRows) and isinstance(whole := images.source, ImageRows):
        return FileRows(
            cut(whole.stacks, gray=gray or whole.gray), images.listing, images.fingerprints
        )
    of_array = partial(stack_of_array, gray=gray, channels_first=channels_first)
    if _is_path(images):
        images = [images]
    if hasattr(images, "__array__") or not isinstance(images, Iterable):
        return cut([of_array(images, "the array", single=False)], gray=gray)
    stacks: list[Stack] = []
    fingerprints: list[Fingerprint] = []
    files: list[Path] = []
    passed_over: list[Path] = []
    for are_paths, run in groupby(enumerate(images), lambda item: _is_path(item[1])):
        if not are_paths:
            stacks += [of_array(array, f"images[{index}]", single=True) for index, array in run]
            continue
        listing = list_images(path for _, path in run)
        fingerprints += fingerprints_of(listing)
        stacks += map(stack_of_file, listing.files)
        files += listing.files
        passed_over += listing.passed_over
    rows = cut(stacks, gray=gray)
    return FileRows(rows, Listing(files, passed_over), fingerprints) if files else rows


def list_images(paths: Iterable[StrPath]) -> Listing:
    """List image files, and those in folders whose other files are passed over."""
    return list_files(paths, _PHOTO_SUFFIXES)


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _pair(value: object, name: str) -> Pair:
    sides = value if isinstance(value, tuple | list) else (value, value)
    if len(sides) != 2:
        raise IsotropeError(f"{name} must be one number or a pair (height, width), not {value!r}.")
    return whole_number(name, sides[0], least=1), whole_number(name, sides[1], least=1)


def _affordable(count: int) -> int:
    most = free_memory() // BYTES_PER_DRAW
    if count > most:
        raise IsotropeError(
            f"There is memory to draw {most:,} patches, not {count:,}.\n"
            "Lower count, or leave it out and give a stride, which takes no memory per patch."
        )
    return count
