"""Read one image file, as a viewer would show it and at the depth at which it is stored."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from isotrope._backends import output_type
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._io.formats.images.pixels import TRANSPOSED, Pixels, upright
from isotrope._io.formats.images.stacks import PixelFormat, Stack, describe_size, stack_of_array
from isotrope._io.storage.location import StrPath, locate

if TYPE_CHECKING:
    from isotrope._io.formats.images.decoders import Header

SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".tif", ".tiff", ".webp", ".gif", ".bmp"}
    | {".pbm", ".pgm", ".ppm", ".pnm"}
)
MAX_PIXELS = 500_000_000


def whole_image(image: StrPath | ArrayLike, patches: Layout) -> Pixels:
    """Return a file or an array as finite (H, W, channels) pixels like those of the patches."""
    channels = (*patches.shape, 1)[2]
    if isinstance(image, str | os.PathLike):
        stack = stack_of_file(locate(image))
    else:
        stack = stack_of_array(image, "the image", single=True, gray=False)
        if stack.channels == 4 and channels in (1, 3):
            stack = stack_of_array(image, "the image", single=True, gray=True)
    if stack.channels != channels and {stack.channels, channels} != {1, 3}:
        raise IsotropeError(
            f"The image has shape {(*stack.size, stack.channels)}, and the model's patches have "
            f"{channels} channels.\nGive one image of shape (height, width, {channels})."
        )
    patches.check_depth(stack.depth if stack.depth_tells_scale else None, stack.name)
    pixels = stack.load()[0]
    if not np.isfinite(pixels).all():
        row, column, _ = np.argwhere(~np.isfinite(pixels))[0]
        raise IsotropeError(
            f"In {stack.name}, the pixel at row {row}, column {column} is NaN or infinite. "
            "Correct it."
        )
    dtype = output_type(stack.dtype) if stack.channels > channels else stack.dtype
    return PixelFormat(channels, dtype).convert(pixels)


def stack_of_file(path: Path) -> Stack:
    """Describe an image file from its header, to be decoded later.

    Values keep their stored type and scale, except that fewer than 8 bits are spread over 0 to
    255. EXIF rotation is applied, palettes and CMYK become RGB, and transparent pixels are laid
    over white. Colour profiles are ignored.
    """
    with _opened(path) as header:
        size = header.size[::-1] if header.orientation in TRANSPOSED else header.size
    load = partial(_load, path, (*size, header.channels), header.dtype)
    return Stack(str(path), 1, size, header.channels, header.dtype, header.bits, load)


def _load(path: Path, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Pixels:
    with _opened(path) as header:
        pixels = upright(header.decode(), header.orientation)
        if (pixels.shape, pixels.dtype) != (shape, dtype):
            raise ValueError("its size or depth changed while it was being read")
    return pixels[np.newaxis]


@contextmanager
def _opened(path: Path) -> Iterator["Header"]:
    from isotrope._io.formats.images.decoders import read_header

    try:
        with path.open("rb") as file:
            yield _checked(path, read_header(file))
    except (IsotropeError, MemoryError):
        raise
    # Decoders meet damage with errors of every type.
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise IsotropeError(
            f"Could not read the image {path}: {cause}.\n"
            "Leave it out, or replace it with a complete copy in grey or RGB."
        ) from error


def _checked(path: Path, header: "Header") -> "Header":
    if header.size[0] * header.size[1] > MAX_PIXELS:
        raise IsotropeError(
            f"{path} is {describe_size(header.size)}, which is past the limit of "
            f"{MAX_PIXELS // 10**6} megapixels.\nCut it into tiles, or scale it down."
        )
    if header.more_frames:
        raise IsotropeError(
            f"{path} holds several frames, and an image file is read as one picture.\n"
            "Save each frame as a file of its own, at the same bit depth."
        )
    return header
