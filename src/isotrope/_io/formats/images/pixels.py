"""Arithmetic on pixels. Channels always lie along the last axis, even where there is only one."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isotrope._backends import Floats, output_type

Pixels: TypeAlias = NDArray[Any]

# Rec. 601 in thousandths: the sums are exact, so a grey pixel keeps its value.
_LUMA = np.array([299.0, 587.0, 114.0])
_BAND_PIXELS = 1 << 16
# Whitened images have long tails. A stretch between their extremes would look flat grey.
_STRETCH_PERCENTILES = (0.5, 99.5)
# The order of rows and of columns that each EXIF orientation asks for; 5 to 8 then transpose.
_STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (-1, 1), 7: (-1, -1), 8: (1, -1)}
TRANSPOSED = (5, 6, 7, 8)


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """Return a view of an (H, W, C) image, turned as its EXIF orientation says."""
    down, across = _STEPS.get(orientation, (1, 1))
    flipped = pixels[::down, ::across]
    return flipped.swapaxes(0, 1) if orientation in TRANSPOSED else flipped


def luma(pixels: Pixels) -> Pixels:
    """Return 0.299 R + 0.587 G + 0.114 B as one channel of floats."""
    return _in_bands(lambda rgb: rgb @ _LUMA[:, None] / 1000, pixels, 1, output_type(pixels.dtype))


def full_scale(dtype: np.dtype[Any]) -> int:
    """Return the value of white, which is also the alpha of an opaque pixel."""
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def over_white(pixels: Pixels, white: int, *, premultiplied: bool = False) -> Pixels:
    """Lay pixels whose last channel is alpha over a white ground, keeping their type."""
    least, most = pixels[..., -1].min(), pixels[..., -1].max()
    if not 0 <= least <= most <= white:
        raise ValueError(f"its alpha channel is not between 0 and {white}")
    if least == white:
        return pixels[..., :-1]

    def composite(band: Floats) -> Floats:
        colour, opacity = band[:, :-1], band[:, -1:] / white
        blend = (colour if premultiplied else colour * opacity) + white * (1 - opacity)
        return blend if pixels.dtype.kind == "f" else np.minimum(np.rint(blend), white)

    return _in_bands(composite, pixels, pixels.shape[-1] - 1, pixels.dtype)


def _in_bands(
    formula: Callable[[Floats], Floats], pixels: Pixels, channels: int, dtype: DTypeLike
) -> Pixels:
    """Apply a formula in float64, to few enough pixels at a time that they stay in the cache."""
    source = pixels.reshape(-1, pixels.shape[-1])
    result = np.empty((len(source), channels), dtype)
    with np.errstate(all="ignore"):
        for start in range(0, len(source), _BAND_PIXELS):
            band = slice(start, start + _BAND_PIXELS)
            result[band] = formula(source[band].astype(np.float64))
    return result.reshape(*pixels.shape[:-1], channels)


def stretched(values: Pixels, like: Pixels | None = None) -> Pixels:
    """Map the range of `like`, or else of the values themselves, to floats from 0 to 1."""
    floats = values.astype(np.result_type(values.dtype, np.float32))
    like = floats if like is None else like
    black, white = np.percentile(like, _STRETCH_PERCENTILES)
    if black == white:
        black, white = like.min(), like.max()
    if black == white:
        return np.full_like(floats, 0.5)
    np.clip(floats, black, white, out=floats)
    floats -= black
    floats /= white - black
    return np.clip(floats, 0, 1, out=floats)
