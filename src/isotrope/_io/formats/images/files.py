"""Read image files as a viewer would show them and at their stored depth."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._backends import output_type
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout
from isotrope._core.rows import Block, Rows, Schema
from isotrope._io.formats.images.pixels import (
    CHANNEL_COUNTS,
    PixelFormat,
    Pixels,
    Stack,
    common_format,
    describe_size,
    require_alike,
    stack_of_array,
)
from isotrope._io.storage.location import below_common_folder, locate

IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".tif", ".tiff", ".webp", ".gif", ".bmp"}
    | {".pbm", ".pgm", ".ppm", ".pnm"}
)
_FILES_PER_PART = 1024


def map_images(function: Callable[[Pixels], Pixels], images: Any, patches: Layout) -> Any:
    """Apply a function to one image, to a list of them, or to each in an array of several.

    It gets finite (H, W, channels) pixels, with the channels and the depth of the patches.
    """
    channels = (*patches.shape, 1)[2]
    is_list = isinstance(images, list | tuple) and len(images) > 0
    if is_list and (is_path(images[0]) or len(getattr(images[0], "shape", ())) > 1):
        return [map_images(function, image, patches) for image in images]
    shape = tuple(getattr(images, "shape", ()))
    are_grey = len(shape) == 3 and channels == 1 and shape[2] not in CHANNEL_COUNTS
    if (len(shape) == 4 or are_grey) and shape[0]:
        return np.stack([map_images(function, image, patches) for image in images])
    result = function(_whole_image(images, patches, channels))
    return result[..., 0] if len(patches.shape) == 2 else result


def is_path(item: object) -> bool:
    """Tell the name of an image from an array."""
    return isinstance(item, str | os.PathLike)


def _whole_image(image: Any, patches: Layout, channels: int) -> Pixels:
    if is_path(image):
        stack = stack_of_file(locate(image))
    else:
        stack = stack_of_array(image, "the image", single=True, gray=False)
        if stack.channels == 4 and channels in (1, 3):
            stack = stack_of_array(image, "the image", single=True, gray=True)
    if stack.channels != channels and {stack.channels, channels} != {1, 3}:
        raise IsotropeError(
            f"The image has shape {(*stack.size, stack.channels)}, and the model's patches have "
            f"{channels} channels.",
            f"Give one image of shape (height, width, {channels}).",
        )
    patches.check_depth(stack.depth if stack.depth_tells_scale else None, stack.name)
    pixels = stack.load()[0]
    if not np.isfinite(pixels).all():
        row, column, _ = np.argwhere(~np.isfinite(pixels))[0]
        raise IsotropeError(
            f"In {stack.name}, the pixel at row {row}, column {column} is NaN or infinite.",
            "Correct it.",
        )
    dtype = output_type(stack.dtype) if stack.channels > channels else stack.dtype
    return PixelFormat(channels, dtype).convert(pixels)


def stack_of_file(path: Path) -> Stack:
    """Describe an image file from its header, to be decoded later.

    Values keep their stored type and scale, except that fewer than 8 bits are spread over 0 to
    255. EXIF rotation is applied, palettes and CMYK become RGB, and transparent pixels are laid
    over white. Colour profiles are ignored.
    """
    with _opened(path) as stack:
        return replace(stack, load=partial(_load, path, (*stack.size, stack.channels), stack.dtype))


def _load(path: Path, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Pixels:
    with _opened(path) as stack:
        pixels = stack.load()
        if (pixels.shape[1:], pixels.dtype) != (shape, dtype):
            raise ValueError("its size or depth changed while it was being read")
    return pixels


@contextmanager
def _opened(path: Path) -> Iterator[Stack]:
    from isotrope._io.formats.images.decoders import read_header

    try:
        with path.open("rb") as file:
            yield read_header(file, str(path))
    except (IsotropeError, MemoryError):
        raise
    # Decoders meet damage with errors of every type.
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise IsotropeError(
            f"Could not read the image {path}: {cause}.",
            "Leave it out, or replace it with a complete copy in grey or RGB.",
        ) from error


class ImageRows(Rows):
    """Image files of one size and depth, of which only the headers are read at first.

    The carried column "file" holds each file's name. Where the files lie in several folders, it
    holds the path from the folder that contains them all, so that equal names stay apart.
    """

    schema = Schema(is_table=True, carried_names=("file",), carries_first=True)

    def __init__(self, paths: Sequence[Path], *, gray: bool = False) -> None:
        self.stacks, self.gray = [stack_of_file(path) for path in paths], gray
        self._format = common_format(self.stacks, gray=gray)
        require_alike(
            self.stacks,
            lambda stack: f"is {describe_size(stack.size)}",
            Remedy("Whole images must have one size. Resize them, or use patches, with", patch=12),
        )
        self.layout = self._format.layout(self.stacks[0].size, "image")
        self.dtype, self.n_rows = self._format.dtype, len(paths)
        # Arrow takes only valid UTF-8, which a file's name need not be.
        names = (os.fsencode("/".join(names)) for names in below_common_folder(paths))
        self._files = [name.decode(errors="backslashreplace") for name in names]

    def blocks(self, size: int) -> Iterator[Block]:
        import pyarrow as pa

        for start in range(0, len(self.stacks), size):
            stacks = self.stacks[start : start + size]
            values = np.empty((len(stacks), *stacks[0].size, self._format.channels), self.dtype)
            for row, stack in enumerate(stacks):
                values[row] = self._format.convert(stack.load()[0])
            carried = pa.table({"file": self._files[start : start + size]})
            yield Block(values.reshape(len(stacks), -1), start, carried)

    def split(self) -> Sequence[Rows]:
        parts = []
        for start in range(0, len(self.stacks), _FILES_PER_PART):
            part = slice(start, start + _FILES_PER_PART)
            stacks, files = self.stacks[part], self._files[part]
            parts.append(self.described(stacks=stacks, _files=files, n_rows=len(stacks)))
        return parts

    def place(self, row: int, feature: int) -> str:
        y, x = divmod(feature // self._format.channels, self.layout.shape[1])
        return self.stacks[row].place(0, y, x)
