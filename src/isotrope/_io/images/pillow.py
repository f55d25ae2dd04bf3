"""PNG, JPEG, WebP, GIF, BMP and Netpbm. Pillow decodes all but the depths that it would alter."""

import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile

from isotrope._io.images.header import Header
from isotrope._io.images.pixels import Pixels, full_scale, over_white

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "PPM")
_PNG_GREY_TYPES = (0, 4)
_PNG_PALETTE_TYPE = 3


def read_header(file: BinaryIO) -> Header:
    """Describe the image in an open file."""
    image = _open(file)
    channels = 1 if Image.getmodebase(image.mode) == "L" else 3
    dtype = np.dtype(np.float32 if image.mode == "F" else np.uint8)
    decode: Callable[[], Pixels] = partial(_decode, image, channels)
    if image.format == "PNG":
        file.seek(24)
        bits, colour_type = file.read(2)
        if bits != 8 and colour_type != _PNG_PALETTE_TYPE:
            channels = 1 if colour_type in _PNG_GREY_TYPES else 3
            dtype = np.dtype(np.uint16 if bits == 16 else np.uint8)
            decode = partial(_decode_png, file)
        image.info.update(_png_exif(file))
    elif image.format == "PPM" and _is_deep_netpbm(image):
        dtype = np.dtype(np.uint16)
        decode = partial(_decode_deep_netpbm, file, image, channels)
    # The further frames of a phone's MPO are previews, depth maps and gain maps.
    more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
    size = (image.height, image.width)
    return Header(
        size, channels, dtype, 8 * dtype.itemsize, _orientation(image), more_frames, decode
    )


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    # Image.open would apply Pillow's process-wide pixel limit, which phone photos exceed.
    Image.init()
    signature = file.read(16)
    file.seek(0)
    for name in _FORMATS:
        factory, accepts = Image.OPEN[name]
        if accepts and accepts(signature) is True:
            return factory(file, "")
    raise ValueError("it is not a PNG, JPEG, TIFF, WebP, GIF, BMP or Netpbm image")


def _orientation(image: Image.Image) -> int:
    # Viewers show a photo with damaged EXIF data as it is stored.
    with suppress(SyntaxError, ValueError, TypeError, struct.error):
        # The base method, because the one for PNG decodes the whole image.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return 1


def _png_exif(file: BinaryIO) -> dict[str, bytes]:
    """Step over a PNG's chunks to its EXIF data, which may come after the pixels."""
    file.seek(8)
    while len(start := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", start)
        if kind == b"IEND":
            return {}
        if kind == b"eXIf":
            return {"exif": file.read(length)}
        file.seek(length + 4, os.SEEK_CUR)
    raise ValueError("it is truncated")


def _decode(image: Image.Image, channels: int) -> Pixels:
    has_alpha = image.has_transparency_data
    mode = ("L" if channels == 1 else "RGB") + ("A" if has_alpha else "")
    pixels = np.asarray(image if image.mode in (mode, "F") else image.convert(mode))
    return over_white(pixels, 255) if has_alpha else np.atleast_3d(pixels)


def _decode_png(file: BinaryIO) -> Pixels:
    from imagecodecs import png_decode

    file.seek(0)
    pixels = np.atleast_3d(png_decode(file.read()))
    return over_white(pixels, full_scale(pixels.dtype)) if pixels.shape[2] in (2, 4) else pixels


def _is_deep_netpbm(image: ImageFile.ImageFile) -> bool:
    codec, _, _, arguments = image.tile[0]
    if image.mode == "RGB" and codec != "raw" and isinstance(arguments, tuple):
        return bool(arguments[-1] > 255)
    return image.mode == "I"


def _decode_deep_netpbm(file: BinaryIO, image: ImageFile.ImageFile, channels: int) -> Pixels:
    codec, _, offset, _ = image.tile[0]
    file.seek(offset)
    stored = file.read()
    values = (
        stored.split() if codec == "ppm_plain" else np.frombuffer(stored, ">u2", len(stored) // 2)
    )
    count = image.height * image.width * channels
    if len(values) < count:
        raise ValueError("it is truncated")
    return np.array(values[:count], np.uint16).reshape(image.height, image.width, channels)
