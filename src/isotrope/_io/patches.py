"""Cut images into patches."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from isotrope._errors import IsotropeError
from isotrope._io.files import list_files
from isotrope._io.images import SUFFIXES, ImageRows
from isotrope._io.images.files import stack_of_file
from isotrope._io.images.patch_rows import BYTES_PER_DRAW, Pair, PatchRows
from isotrope._io.images.stacks import Stack, stack_of_array
from isotrope._options import whole_number
from isotrope._rows import Rows

# Labels and notes in a folder are passed over, but photos that cannot be read are an error.
_PHOTO_SUFFIXES = SUFFIXES | {".avif", ".heic", ".heif", ".jp2", ".jxl"}


def patches(
    images: Any,
    size: int | tuple[int, int],
    count: int | None = None,
    stride: int | tuple[int, int] | None = None,
    gray: bool = False,
    seed: int = 0,
) -> Rows:
    """Cut patches out of images, as rows to fit or transform.

    Files are decoded one at a time, when the rows are read. Patches come image by image, and
    `numpy.asarray` collects them all.

    Parameters
    ----------
    images : path, array, list of either, or images opened by `isotrope.read`
        Image files, folders of them, or arrays with channels last. Sizes may differ, bit depths
        may not. A 3-D array is one image if its last axis has length 1, 3 or 4, and otherwise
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
    gray = gray or (isinstance(images, ImageRows) and images.gray)
    return PatchRows(_stacks(images, gray), shape, stride=step, count=count, gray=gray, seed=seed)


def _stacks(images: Any, gray: bool) -> list[Stack]:
    if isinstance(images, ImageRows):
        return images.stacks
    if isinstance(images, str | os.PathLike):
        return file_stacks(Path(images))
    is_array = hasattr(images, "__array__") or not isinstance(images, Iterable)
    if is_array:
        return [stack_of_array(images, "the array", single=False, gray=gray)]
    stacks = []
    for index, image in enumerate(images):
        if isinstance(image, str | os.PathLike):
            stacks += file_stacks(Path(image))
        else:
            stacks.append(stack_of_array(image, f"images[{index}]", single=True, gray=gray))
    return stacks


def file_stacks(path: Path) -> list[Stack]:
    """Describe the images in a file, or in a folder whose other files are ignored."""
    files = [
        file for file in list_files(path) if file == path or file.suffix.lower() in _PHOTO_SUFFIXES
    ]
    if not files:
        raise IsotropeError(
            f"{path} holds no images.\nGive files that end in {', '.join(sorted(SUFFIXES))}."
        )
    return [stack_of_file(file) for file in files]


def _pair(value: object, name: str) -> Pair:
    sides = value if isinstance(value, tuple | list) else (value, value)
    if len(sides) != 2:
        raise IsotropeError(f"{name} must be one number or a pair (height, width), not {value!r}.")
    return whole_number(name, sides[0], least=1), whole_number(name, sides[1], least=1)


def _affordable(count: int) -> int:
    import psutil

    most = psutil.virtual_memory().available // BYTES_PER_DRAW
    if count > most:
        raise IsotropeError(
            f"There is memory to draw {most:,} patches, not {count:,}.\n"
            "Lower count, or leave it out and give a stride, which takes no memory per patch."
        )
    return count
