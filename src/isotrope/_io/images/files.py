"""Read one image file, as a viewer would show it and at the depth at which it is stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from isotrope._atomic import StrPath
from isotrope._errors import IsotropeError
from isotrope._io.images.header import Header
from isotrope._io.images.pixels import TRANSPOSED, Pixels, upright
from isotrope._io.images.stacks import Stack, common_format, describe_size

SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".tif", ".tiff", ".webp", ".gif", ".bmp"}
    | {".pbm", ".pgm", ".ppm", ".pnm"}
)
MAX_PIXELS = 500_000_000

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_image(path: StrPath, *, gray: bool = False) -> Pixels:
    """Read an image file.

    Values keep their stored type and scale, except that fewer than 8 bits are spread over 0 to
    255. EXIF rotation is applied, palettes and CMYK become RGB, and transparent pixels are laid
    over white. Colour profiles are ignored.

    Parameters
    ----------
    path : path
        A PNG, JPEG, TIFF, WebP, GIF, BMP or Netpbm file of one frame and at most 500 megapixels.
    gray : bool
        Turn colour into Rec. 601 luma, as floats on the same scale.

    Returns
    -------
    (H, W) or (H, W, 3) array
    """
    stack = stack_of_file(Path(path))
    form = common_format([stack], gray=gray)
    pixels = form.convert(stack.load()).reshape(form.shape(stack.size))
    return np.require(pixels, requirements=["C", "W"])


def stack_of_file(path: Path) -> Stack:
    """Describe an image file from its header, to be decoded later."""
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
def _opened(path: Path) -> Iterator[Header]:
    try:
        with path.open("rb") as file:
            yield _checked(path, _read_header(file))
    except (IsotropeError, MemoryError):
        raise
    # Decoders meet damage with errors of every type.
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise IsotropeError(
            f"Could not read the image {path}: {cause}.\n"
            "Leave it out, or replace it with a complete copy in grey or RGB."
        ) from error


def _read_header(file: BinaryIO) -> Header:
    from isotrope._io.images import pillow, tiff

    is_tiff = file.read(4) in _TIFF_SIGNATURES
    file.seek(0)
    return tiff.read_header(file) if is_tiff else pillow.read_header(file)


def _checked(path: Path, header: Header) -> Header:
    if header.size[0] * header.size[1] > MAX_PIXELS:
        raise IsotropeError(
            f"{path} is {describe_size(header.size)}, which is past the limit of "
            f"{MAX_PIXELS // 10**6} megapixels.\nCut it into tiles, or scale it down."
        )
    if header.more_frames:
        raise IsotropeError(
            f"{path} holds several frames, and an image file is read as one picture.\n"
            "Save each frame as a file of its own, or all of them as one .npy array."
        )
    return header
