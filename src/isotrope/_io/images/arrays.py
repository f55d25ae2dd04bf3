"""Images that are already arrays."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from isotrope._arrays import library_of
from isotrope._errors import IsotropeError
from isotrope._io.images.pixels import Pixels, full_scale, luma, over_white
from isotrope._io.images.stacks import Stack

_CHANNEL_COUNTS = (1, 3, 4)


def stack_of_array(values: ArrayLike, name: str, *, single: bool, gray: bool) -> Stack:
    """Describe an array of one image or, unless `single`, of several."""
    pixels = _with_four_axes(_real_array(values, name), name, single=single)
    count, height, width, channels = pixels.shape
    load = partial(np.asarray, pixels)
    if gray and channels not in (1, 3):
        load, channels = partial(np.asarray, _without_alpha(pixels, name)), 3
    return Stack(name, count, (height, width), channels, pixels.dtype, 8 * pixels.itemsize, load)


def conform_image(image: ArrayLike, channels: int) -> Pixels:
    """Return one finite image as (H, W, channels), made grey or colour as needed."""
    name = "the image"
    pixels = _with_four_axes(_real_array(image, name), name, single=True)[0]
    if not np.isfinite(pixels).all():
        row, column, _ = np.argwhere(~np.isfinite(pixels))[0]
        raise IsotropeError(
            f"The pixel at row {row}, column {column} is NaN or infinite. Correct it."
        )
    if pixels.shape[2] == 4 and channels in (1, 3):
        pixels = _without_alpha(pixels, name)
    if pixels.shape[2] == 3 and channels == 1:
        return luma(pixels)
    if pixels.shape[2] != channels and (pixels.shape[2], channels) != (1, 3):
        raise IsotropeError(
            f"The image has shape {pixels.shape}, and the model's patches have {channels} "
            f"channels.\nGive one image of shape (height, width, {channels})."
        )
    return np.broadcast_to(pixels, (*pixels.shape[:2], channels))


def _real_array(values: ArrayLike, name: str) -> Pixels:
    if np.ma.is_masked(values):
        raise IsotropeError(f"There are masked pixels in {name}. Fill them first.")
    try:
        pixels = library_of(values).to_numpy(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise IsotropeError(f"Could not make a NumPy array of {name}: {error}") from error
    if pixels.dtype.kind not in "buif":
        raise IsotropeError(
            f"The values of {name} have type {pixels.dtype}.\n"
            "Give paths of image files, or arrays of real numbers."
        )
    return pixels.astype(np.uint8) if pixels.dtype.kind == "b" else pixels


def _with_four_axes(pixels: Pixels, name: str, *, single: bool) -> Pixels:
    if pixels.size and pixels.ndim == 2:
        return pixels[np.newaxis, :, :, np.newaxis]
    if pixels.size and pixels.ndim == 3:
        is_one_image = single or pixels.shape[2] in _CHANNEL_COUNTS
        return pixels[np.newaxis] if is_one_image else pixels[..., np.newaxis]
    if pixels.size and pixels.ndim == 4 and not single:
        return pixels
    raise IsotropeError(
        f"The shape of {name} is {pixels.shape}.\nAn image is (H, W) or (H, W, C). "
        "Give one, a list of them, or one array of shape (n, H, W) or (n, H, W, C)."
    )


def _without_alpha(pixels: Pixels, name: str) -> Pixels:
    # Other integer types do not tell which value is opaque.
    has_known_white = pixels.dtype.kind == "f" or pixels.dtype in (np.uint8, np.uint16)
    remedy = "With gray=True, give grey, RGB, or RGBA as uint8, uint16 or floats up to 1."
    if pixels.shape[-1] != 4 or not has_known_white:
        raise IsotropeError(
            f"There are {pixels.shape[-1]} channels of {pixels.dtype} in {name}.\n{remedy}"
        )
    try:
        return over_white(pixels, full_scale(pixels.dtype))
    except ValueError as error:
        raise IsotropeError(f"Could not turn {name} grey: {error}.\n{remedy}") from error
