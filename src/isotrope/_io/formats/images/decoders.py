"""Decode image files: TIFF with tifffile, and the others with Pillow, where it keeps the depth."""

import math
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, PREDICTOR

from isotrope._base.errors import IsotropeError, import_extra
from isotrope._io.formats.images.pixels import Pixels, Stack, describe_size, full_scale, over_white

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "PPM")
_PNG_GREY, _PNG_GREY_AND_ALPHA = 0, 4
_PNG_TAIL_BYTES = 1 << 17
_MAX_PIXELS = 500_000_000
# The order of rows and of columns that each EXIF orientation asks for; 5 to 8 then transpose.
_STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (-1, 1), 7: (-1, -1), 8: (1, -1)}
_TRANSPOSED = range(5, 9)

# How many samples make one colour in those of TIFF's colour models that become RGB.
_SAMPLES = {PHOTOMETRIC.PALETTE: 1, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.SEPARATED: 4}
_BUILT_IN_COMPRESSIONS = ("NONE", "ADOBE_DEFLATE", "DEFLATE", "LZMA", "PACKBITS")


def read_header(file: BinaryIO, name: str) -> Stack:
    """Describe the image in a file, which can be loaded while that is open."""
    signature = file.read(16)
    file.seek(0)
    if signature.startswith(_TIFF_SIGNATURES):
        return _tiff_header(file, name)
    # Image.open would apply Pillow's process-wide pixel limit, which phone photos exceed.
    Image.init()
    for factory, accepts in map(Image.OPEN.__getitem__, _PILLOW_FORMATS):
        if accepts and accepts(signature) is True:
            return _pillow_header(file, name, factory(file, ""))
    raise ValueError("it is not a PNG, JPEG, TIFF, WebP, GIF, BMP or Netpbm image")


def _as_shown(stored: Stack, orientation: int) -> Stack:
    """Check one image as it is stored, and return it in its EXIF orientation and without alpha."""
    if stored.count > 1:
        raise IsotropeError(
            f"{stored.name} holds several frames, and an image file is read as one picture.",
            "Save each frame as a file of its own, at the same bit depth.",
        )
    if math.prod(stored.size) > _MAX_PIXELS:
        raise IsotropeError(
            f"{stored.name} is {describe_size(stored.size)}, which is past the limit of "
            f"{_MAX_PIXELS // 10**6} megapixels.",
            "Cut it into tiles, or scale it down.",
        )
    down, across = _STEPS.get(orientation, (1, 1))
    size = stored.size[::-1] if orientation in _TRANSPOSED else stored.size

    def load() -> Pixels:
        pixels = np.atleast_3d(stored.load())
        if pixels.shape[2] > stored.channels:
            pixels = over_white(pixels, full_scale(pixels.dtype))
        pixels = pixels[np.newaxis, ::down, ::across]
        return pixels.swapaxes(1, 2) if orientation in _TRANSPOSED else pixels

    return replace(stored, size=size, load=load)


def _codecs(name: str, kind: str) -> Any:
    return import_extra("imagecodecs", extra="codecs", purpose=f"Reading {name}, {kind},")


def _pillow_header(file: BinaryIO, name: str, image: ImageFile.ImageFile) -> Stack:
    channels = 1 if Image.getmodebase(image.mode) == "L" else 3
    bits, size = 32 if image.mode == "F" else 8, (image.height, image.width)
    decode: Callable[[], Pixels] = partial(_decode_with_pillow, image, channels)
    if image.format == "PNG":
        file.seek(24)
        stored_bits, colour_type = file.read(2)
        bits = max(stored_bits, 8)
        channels = 1 if colour_type in (_PNG_GREY, _PNG_GREY_AND_ALPHA) else 3
        # Pillow cuts 16-bit colour to 8 bits, and gets transparent grey right only at 8 bits.
        has_transparent_grey = colour_type == _PNG_GREY and "transparency" in image.info
        if (bits > 8 and colour_type != _PNG_GREY) or (stored_bits != 8 and has_transparent_grey):
            codecs = _codecs(name, f"a {stored_bits}-bit PNG with colour or transparency")
            decode = partial(_decode_png, file, codecs)
        # EXIF data may follow the pixels, where Pillow finds them only by decoding the image.
        file.seek(max(0, file.seek(0, os.SEEK_END) - _PNG_TAIL_BYTES))
        if b"eXIf" in file.read() and "exif" not in image.info and math.prod(size) <= _MAX_PIXELS:
            image.load()
    elif image.format == "PPM" and (stored_bits := _netpbm_bits(image)) > 8:
        bits, decode = stored_bits, partial(_decode_deep_netpbm, file, image, channels)
    dtype = np.dtype("f4" if image.mode == "F" else "u2" if bits > 8 else "u1")
    # The further frames of a phone's MPO are previews, depth maps and gain maps.
    more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
    stored = Stack(name, 1 + more_frames, size, channels, dtype, bits, decode)
    return _as_shown(stored, _orientation(image))


def _orientation(image: Image.Image) -> int:
    # Viewers show a photo with damaged EXIF data as it is stored.
    with suppress(SyntaxError, ValueError, TypeError, struct.error):
        # The base method, because the one for PNG decodes the whole image.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return 1


def _decode_with_pillow(image: Image.Image, channels: int) -> Pixels:
    mode = ("L" if channels == 1 else "RGB") + ("A" if image.has_transparency_data else "")
    return np.asarray(image if image.mode in (mode, "F", "I;16") else image.convert(mode))


def _decode_png(file: BinaryIO, codecs: Any) -> Pixels:
    file.seek(0)
    return np.asarray(codecs.png_decode(file.read()))


def _netpbm_bits(image: ImageFile.ImageFile) -> int:
    codec, _, _, arguments = image.tile[0]
    if codec != "raw" and isinstance(arguments, tuple):
        return int(arguments[-1]).bit_length()
    return 16 if image.mode == "I" else 8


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


def _tiff_header(file: BinaryIO, name: str) -> Stack:
    """Describe the first image that is not a thumbnail or a level of a pyramid."""
    tiff = tifffile.TiffFile(file)
    pages = (frame.aspage() for frame in tiff.pages if not frame.aspage().is_reduced)
    if (page := next(pages, None)) is None:
        raise ValueError("it is truncated, or holds no full-size image")
    # A decoder may fill what is lacking with black.
    ends = np.add(page.dataoffsets, page.databytecounts)
    if not ends.size or ends.max() > tiff.filehandle.size:
        raise ValueError("it is truncated")
    if page.dtype is None or page.dtype.kind == "c" or not isinstance(page.bitspersample, int):
        raise ValueError("its values are not real numbers of one type")
    model = page.tags.valueof("PhotometricInterpretation", PHOTOMETRIC.MINISBLACK)
    # JPEG's decoder itself turns interleaved YCbCr into RGB.
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    if model == PHOTOMETRIC.YCBCR and is_jpeg and page.planarconfig == PLANARCONFIG.CONTIG:
        model = PHOTOMETRIC.RGB
    channels, bits = _tiff_channels(page, model), page.bitspersample
    if (compression := getattr(page.compression, "name", "unknown")) not in _BUILT_IN_COMPRESSIONS:
        _codecs(name, f"a TIFF with {compression} compression")
    elif page.predictor > PREDICTOR.HORIZONTAL or bits not in (1, 8, 16, 32, 64):
        _codecs(name, "a TIFF with packed or predicted values")
    dtype = page.dtype
    if bits < 8 or page.photometric == PHOTOMETRIC.PALETTE:
        dtype, bits = np.dtype(np.uint8), 8
    # These writers may give a whole stack one directory.
    is_stack = (tiff.is_imagej or tiff.is_stk or tiff.is_shaped) and tiff.series[0].size > page.size
    more_frames = next(pages, None) is not None or page.imagedepth > 1 or is_stack
    size = page.imagelength, page.imagewidth
    orientation = int(page.tags.valueof("Orientation", 1))
    decode = partial(_decode_tiff, page, model, channels)
    if model == PHOTOMETRIC.YCBCR and page.is_subsampled:
        codecs = _codecs(name, "a TIFF with subsampled colour")
        decode = partial(_render_tiff, file, codecs, page.index, orientation)
    stored = Stack(name, 1 + more_frames, size, channels, dtype, bits, decode)
    return _as_shown(stored, orientation)


def _tiff_channels(page: Any, model: Any) -> int:
    samples = page.samplesperpixel
    if model > PHOTOMETRIC.RGB:
        if model not in _SAMPLES:
            raise ValueError("its colours are not grey, RGB, palette, CMYK or YCbCr")
        if samples != _SAMPLES[model] or page.bitspersample > 8:
            raise ValueError("only plain grey and RGB TIFFs can have alpha or more than 8 bits")
        return 3
    has_alpha = samples in (2, 4) and page.extrasamples[-1:] != (EXTRASAMPLE.UNSPECIFIED,)
    if samples - has_alpha not in (1, 3):
        raise ValueError(f"it has {samples} bands, so it is neither grey nor colour")
    return int(samples - has_alpha)


def _render_tiff(file: BinaryIO, codecs: Any, index: int, orientation: int) -> Pixels:
    file.seek(0)
    pixels: Pixels = codecs.tiff_decode(file.read(), index, asrgb=True)
    # libtiff takes orientations 5 to 8 for 1 to 4, and flips. Flip back.
    down, across = _STEPS.get((orientation - 1) % 4 + 1, (1, 1))
    return pixels[::down, ::across, :3]


def _decode_tiff(page: Any, model: Any, channels: int) -> Pixels:
    # Of (planes, depth, height, width, samples), either the planes or the samples number 1.
    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    pixels: Pixels = np.moveaxis(stored, 0, -1).reshape(*stored.shape[1:3], -1)
    white = 2**page.bitspersample - 1
    if model == PHOTOMETRIC.PALETTE:
        # A palette has 16 bits, though some writers leave it at 8.
        palette = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        return np.take(palette.T.astype(np.uint8), pixels[..., 0], axis=0)
    if white < 255:
        pixels, white = np.rint(pixels * np.float32(255 / white)).astype(np.uint8), 255
    if model > PHOTOMETRIC.RGB:
        mode = "CMYK" if model == PHOTOMETRIC.SEPARATED else "YCbCr"
        image = Image.frombytes(mode, (page.imagewidth, page.imagelength), pixels.tobytes())
        return np.asarray(image.convert("RGB"))
    if pixels.dtype.kind != "u":
        white = full_scale(pixels.dtype)
    if model == PHOTOMETRIC.MINISWHITE:
        colour = pixels[..., :channels]
        colour[:] = ~colour if pixels.dtype.kind == "i" else white - colour
    if pixels.shape[2] == channels:
        return pixels
    return over_white(pixels, white, premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples)
