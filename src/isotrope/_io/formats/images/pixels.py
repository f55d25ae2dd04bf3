"""Images as arrays, from files or from memory. Channels are the last axis, even if there is one."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from isotrope._backends import Floats, backend_of, is_tensor, output_type
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import FLOATING_POINT, RESCALING, Kind, Layout
from isotrope._io.containers.hdf5_dataset import decoded

Pixels: TypeAlias = NDArray[Any]

# Rec. 601 in thousandths: the sums are exact, so a grey pixel keeps its value.
_LUMA = np.array([299.0, 587.0, 114.0])
_BAND_PIXELS = 1 << 16
# Whitened images have long tails. A stretch between their extremes would look flat grey.
_STRETCH_PERCENTILES = (0.5, 99.5)
CHANNEL_COUNTS = (1, 3, 4)
_SAMPLED_PER_AXIS = 64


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


@dataclass(frozen=True)
class Stack:
    """`count` images of one size, which `load` returns as (count, height, width, channels).

    A file's type tells the scale of its values. An array of floats or long integers may have any.
    """

    name: str
    count: int
    size: tuple[int, int]
    channels: int
    dtype: np.dtype[Any]
    bits: int
    load: Callable[[], Pixels]
    depth_tells_scale: bool = True

    @property
    def depth(self) -> str:
        """Words for the scale of the values. Floats of any width share one."""
        if self.dtype.kind == "f":
            return FLOATING_POINT
        return f"{'signed ' if self.dtype.kind == 'i' else ''}{self.bits}-bit"

    def place(self, image: int, y: int, x: int) -> str:
        """Say where a pixel is."""
        name = f"image {image} of {self.name}" if self.count > 1 else self.name
        return f"{name}, the pixel in row {y} and column {x}"


@dataclass(frozen=True)
class PixelFormat:
    """The channels and type in which a set of images is read, and their depth if it is known."""

    channels: int
    dtype: np.dtype[Any]
    depth: str | None = None

    def layout(self, size: tuple[int, int], kind: Kind) -> Layout:
        """Return the layout of images or patches of `size`, which has no channel axis when grey."""
        shape = size if self.channels == 1 else (*size, self.channels)
        return Layout(shape, kind=kind, depth=self.depth)

    def convert(self, pixels: Pixels) -> Pixels:
        """Return the pixels in this format, without a copy where none is needed."""
        if pixels.shape[-1] > self.channels:
            floats = output_type(pixels.dtype)
            pixels = _in_bands(lambda rgb: rgb @ _LUMA[:, None] / 1000, pixels, 1, floats)
        pixels = pixels.astype(self.dtype, copy=False)
        if pixels.shape[-1] < self.channels:
            return np.broadcast_to(pixels, (*pixels.shape[:-1], self.channels))
        return pixels


def common_format(stacks: Sequence[Stack], *, gray: bool) -> PixelFormat:
    """Return the format that holds all the images: grey ones among colour ones become colour."""
    if not stacks:
        raise IsotropeError("There are no images to read.", "Give at least one.")
    require_alike(
        stacks,
        lambda stack: f"is {stack.depth}",
        f"Their values are on different scales. Leave it out, or {RESCALING}",
    )
    dtype = np.result_type(*{stack.dtype for stack in stacks})
    channels = max(stack.channels for stack in stacks)
    if any(stack.channels not in (1, 3) for stack in stacks):
        require_alike(
            stacks, lambda stack: f"is {stack.channels}-channel", "Give all the same channels."
        )
    depth = stacks[0].depth if all(stack.depth_tells_scale for stack in stacks) else None
    if gray and channels > 1:
        return PixelFormat(1, output_type(dtype), depth)
    return PixelFormat(channels, dtype, depth)


def require_alike(
    stacks: Sequence[Stack], trait: Callable[[Stack], str], remedy: Remedy | str
) -> None:
    """Refuse images that differ in a trait, naming one of the rarest kind."""
    traits = [trait(stack) for stack in stacks]
    ranking = Counter(traits).most_common()
    if len(ranking) > 1:
        (usual, usual_count), (odd, _) = ranking[0], ranking[-1]
        others = f", like {usual_count - 1:,} more" if usual_count > 1 else ""
        raise IsotropeError(
            f"{stacks[traits.index(odd)].name} {odd}, but "
            f"{stacks[traits.index(usual)].name} {usual}{others}.",
            remedy,
        )


def describe_size(size: tuple[int, int]) -> str:
    """Put a (height, width) into words that leave no doubt about the order."""
    return f"{size[1]} wide and {size[0]} high"


def stack_of_array(
    values: ArrayLike, name: str, *, single: bool, gray: bool, channels_first: bool | None = False
) -> Stack:
    """Describe an array of one image or, unless `single`, of several."""
    pixels = _real_array(values, name)
    if channels_first is None:
        channels_first = _has_channels_first(pixels.shape, name, single, is_tensor(values))
    if channels_first and pixels.ndim > 2:
        pixels, single = np.moveaxis(pixels, -3, -1), single or pixels.ndim == 3
    pixels = _with_four_axes(pixels, name, single=single)
    count, height, width, channels = pixels.shape
    bits, tells = 8 * pixels.itemsize, _type_tells_scale(pixels)
    if gray and channels not in (1, 3):
        pixels, channels = _without_alpha(pixels, name), 3
    return Stack(name, count, (height, width), channels, pixels.dtype, bits, pixels.view, tells)


def _has_channels_first(shape: tuple[int, ...], name: str, single: bool, tensor: bool) -> bool:
    """Find the channels by their number. Failing that, an array's come last, as is usual."""
    if len(shape) not in (3, 4):
        return False
    first, last = shape[-3] in CHANNEL_COUNTS, shape[-1] in CHANNEL_COUNTS
    may_be_grey_images = len(shape) == 3 and not (single or last)
    is_doubtful = shape[0] in (3, 4) if may_be_grey_images else first == last
    if tensor and is_doubtful:
        raise IsotropeError(
            f"The shape of {name}, {shape}, does not tell which axis holds the channels.",
            Remedy("For (C, H, W) or (n, C, H, W), give", channels_first=True),
            Remedy("For channels last, or for (n, H, W) grey images, give", channels_first=False),
        )
    return first and not (last or may_be_grey_images)


def _type_tells_scale(pixels: Pixels) -> bool:
    """Floats may be 8-bit values in another type. Fractions from 0 to 1 are not."""
    if pixels.dtype.kind != "f":
        return pixels.dtype.name in ("uint8", "uint16")
    sample = pixels[tuple(slice(None, None, 1 + n // _SAMPLED_PER_AXIS) for n in pixels.shape)]
    return bool(((sample >= 0) & (sample <= 1)).all() and (sample % 1).any())


def _real_array(values: Any, name: str) -> Pixels:
    if np.ma.is_masked(values):
        raise IsotropeError(f"There are masked pixels in {name}.", "Fill them first.")
    try:
        pixels = backend_of(values).to_numpy(decoded(values))
    except (ValueError, TypeError, RuntimeError) as error:
        raise IsotropeError(f"Could not make a NumPy array of {name}: {error}") from error
    if pixels.dtype.kind not in "buif":
        raise IsotropeError(
            f"The values of {name} have type {pixels.dtype}.",
            "Give paths of image files, or arrays of real numbers.",
        )
    return pixels.astype(np.uint8) if pixels.dtype.kind == "b" else pixels


def _with_four_axes(pixels: Pixels, name: str, *, single: bool) -> Pixels:
    if pixels.size and pixels.ndim == 2:
        return pixels[np.newaxis, :, :, np.newaxis]
    if pixels.size and pixels.ndim == 3:
        is_one_image = single or pixels.shape[2] in CHANNEL_COUNTS
        return pixels[np.newaxis] if is_one_image else pixels[..., np.newaxis]
    if pixels.size and pixels.ndim == 4 and not single:
        return pixels
    raise IsotropeError(
        f"The shape of {name} is {pixels.shape}.",
        "An image is (H, W) or (H, W, C). "
        "Give one, a list of them, or one array of shape (n, H, W) or (n, H, W, C).",
    )


def _without_alpha(pixels: Pixels, name: str) -> Pixels:
    # Other integer types do not tell which value is opaque.
    has_known_white = pixels.dtype.kind == "f" or pixels.dtype in (np.uint8, np.uint16)
    remedy = "To convert to grey, give grey, RGB, or RGBA as uint8, uint16 or floats up to 1."
    if pixels.shape[-1] != 4 or not has_known_white:
        raise IsotropeError(
            f"There are {pixels.shape[-1]} channels of {pixels.dtype} in {name}.", remedy
        )
    try:
        return over_white(pixels, full_scale(pixels.dtype))
    except ValueError as error:
        raise IsotropeError(f"Could not make {name} grey: {error}.", remedy) from error
