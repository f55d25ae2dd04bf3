"""TIFF of any depth. Pillow parses the tags, and libtiff decodes through imagecodecs."""

import os
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Tags

from isotrope._io.images.header import Header
from isotrope._io.images.pixels import Pixels, full_scale, over_white, upright

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PALETTE, _CMYK, _YCBCR = 3, 5, 6
_JPEG_COMPRESSIONS = (6, 7)
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2
_SEPARATE_PLANES = 2
_REDUCED_RESOLUTION = 1
_KINDS = {1: "u", 2: "i", 3: "f"}


def read_header(file: BinaryIO) -> Header:
    """Describe the first full-size image in an open TIFF file."""
    pages = _full_size_pages(file)
    if (page := next(pages, None)) is None:
        raise ValueError("it holds no full-size image")
    index, tags = page
    _check_complete(file, tags)
    if _needs_rendering(tags):
        channels = 1 if _photometric(tags) in (_WHITE_IS_ZERO, _BLACK_IS_ZERO) else 3
        dtype, bits = np.dtype(np.uint8), 8
        if _bits(tags) > 8 or Tag.ExtraSamples in tags:
            raise ValueError("only plain grey and RGB TIFFs can have alpha or more than 8 bits")
        decode = partial(_render, file, index, tags, channels)
    else:
        channels, dtype, bits = _colour_channels(tags), _dtype(tags), _bits(tags)
        decode = partial(_decode, file, index, tags, channels)
    # ImageJ gives a large stack one directory, and counts its frames in the description.
    stack = re.match(r"(?s)ImageJ=.*?images=(\d+)", str(tags.get(Tag.ImageDescription)))
    more_frames = next(pages, None) is not None or (stack is not None and int(stack[1]) > 1)
    size = (tags[Tag.ImageLength], tags[Tag.ImageWidth])
    return Header(size, channels, dtype, bits, tags.get(Tag.Orientation, 1), more_frames, decode)


def _full_size_pages(file: BinaryIO) -> Iterator[tuple[int, Tags]]:
    """Yield the index and tags of each page that is not a thumbnail or a level of a pyramid."""
    start = file.read(16)
    end = file.seek(0, os.SEEK_END)
    is_big = b"+" in start[2:4]
    offset = int.from_bytes(
        start[8:] if is_big else start[4:8], "little" if start[:2] == b"II" else "big"
    )
    # Pillow recognises BigTIFF only by its little-endian signature.
    signature = b"II+\0" + bytes(12) if is_big else b"II*\0" + bytes(4)
    seen: set[int] = set()
    while offset and offset not in seen:
        if offset >= end:
            raise ValueError("it is truncated")
        tags = Tags(signature, prefix=start[:2])
        file.seek(offset)
        tags.load(file)
        if not tags.get(Tag.NewSubfileType, 0) & _REDUCED_RESOLUTION:
            yield len(seen), tags
        seen.add(offset)
        offset = tags.next


def _check_complete(file: BinaryIO, tags: Tags) -> None:
    """Refuse a file that ends early, which libtiff may otherwise fill with black."""
    offsets = tags.get(Tag.TileOffsets) or tags.get(Tag.StripOffsets)
    lengths = tags.get(Tag.TileByteCounts) or tags.get(Tag.StripByteCounts, 0)
    if not offsets or np.add(offsets, lengths).max() > file.seek(0, os.SEEK_END):
        raise ValueError("it is truncated")


def _bits(tags: Tags) -> int:
    return int(max(tags.get(Tag.BitsPerSample, (1,))))


def _photometric(tags: Tags) -> int:
    return int(tags.get(Tag.PhotometricInterpretation, _BLACK_IS_ZERO))


def _needs_rendering(tags: Tags) -> bool:
    """Tell whether the samples are a code for colours: palette, CMYK, JPEG, 1-bit and the like."""
    if _photometric(tags) not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR):
        raise ValueError("its colours are not grey, RGB, palette, CMYK or YCbCr")
    is_jpeg = tags.get(Tag.Compression) in _JPEG_COMPRESSIONS
    return is_jpeg or _photometric(tags) > _RGB or _bits(tags) < 8


def _dtype(tags: Tags) -> np.dtype[Any]:
    kind = _KINDS.get(tags.get(Tag.SampleFormat, (1,))[0])
    if kind is None:
        raise ValueError("its values are not real numbers")
    return np.dtype(f"{kind}{next(size for size in (1, 2, 4, 8) if 8 * size >= _bits(tags))}")


def _colour_channels(tags: Tags) -> int:
    samples = int(tags.get(Tag.SamplesPerPixel, 1))
    last = tags.get(Tag.ExtraSamples, (_STRAIGHT_ALPHA,))[-1]
    if samples in (2, 4) and last in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA):
        return samples - 1
    if samples not in (1, 3):
        raise ValueError(f"it has {samples} bands, so it is neither grey nor colour")
    return samples


def _decode(file: BinaryIO, index: int, tags: Tags, channels: int) -> Pixels:
    pixels = _libtiff(file, index, as_rgba=False)
    if pixels.ndim == 3 and tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES:
        pixels = np.moveaxis(pixels, 0, -1)
    pixels = np.atleast_3d(pixels)
    white = 2 ** _bits(tags) - 1 if pixels.dtype.kind == "u" else full_scale(pixels.dtype)
    if _photometric(tags) == _WHITE_IS_ZERO and pixels.dtype.kind == "u":
        pixels[..., :channels] = white - pixels[..., :channels]
    if pixels.shape[2] == channels:
        return pixels
    premultiplied = _PREMULTIPLIED_ALPHA in tags.get(Tag.ExtraSamples, ())
    return over_white(pixels, white, premultiplied=premultiplied)


def _render(file: BinaryIO, index: int, tags: Tags, channels: int) -> Pixels:
    pixels = _libtiff(file, index, as_rgba=True)[..., :channels]
    # When rendering, libtiff takes orientations 5 to 8 for 1 to 4, and flips. Flip back.
    return upright(pixels, (tags.get(Tag.Orientation, 1) - 1) % 4 + 1)


def _libtiff(file: BinaryIO, index: int, *, as_rgba: bool) -> Pixels:
    from imagecodecs import tiff_decode

    file.seek(0)
    return tiff_decode(file.read(), index, asrgb=as_rgba)
