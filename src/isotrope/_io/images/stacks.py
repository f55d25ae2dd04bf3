"""Images from files and from arrays in one form, and the format that several of them share."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope._arrays import output_type
from isotrope._errors import IsotropeError
from isotrope._io.images.pixels import Pixels, luma


@dataclass(frozen=True)
class Stack:
    """`count` images of one size, which `load` returns as (count, height, width, channels)."""

    name: str
    count: int
    size: tuple[int, int]
    channels: int
    dtype: np.dtype[Any]
    bits: int
    load: Callable[[], Pixels]

    @property
    def depth(self) -> str:
        """Words for the scale of the values. Floats of any width share one."""
        if self.dtype.kind == "f":
            return "floating-point"
        return f"{'signed ' if self.dtype.kind == 'i' else ''}{self.bits}-bit"

    def place(self, image: int, y: int, x: int) -> str:
        """Say where a pixel is."""
        name = f"image {image} of {self.name}" if self.count > 1 else self.name
        return f"{name}, the pixel in row {y} and column {x}"


@dataclass(frozen=True)
class PixelFormat:
    """The channels and type in which a set of images is read."""

    channels: int
    dtype: np.dtype[Any]

    def shape(self, size: tuple[int, int]) -> tuple[int, ...]:
        """Return the shape of one sample of `size`, which has no channel axis when grey."""
        return size if self.channels == 1 else (*size, self.channels)

    def convert(self, pixels: Pixels) -> Pixels:
        """Return the pixels in this format, without a copy where none is needed."""
        if pixels.shape[-1] > self.channels:
            pixels = luma(pixels)
        pixels = pixels.astype(self.dtype, copy=False)
        if pixels.shape[-1] < self.channels:
            return np.broadcast_to(pixels, (*pixels.shape[:-1], self.channels))
        return pixels


def common_format(stacks: Sequence[Stack], *, gray: bool) -> PixelFormat:
    """Return the format that holds all the images: grey ones among colour ones become colour."""
    if not stacks:
        raise IsotropeError("There are no images to read. Give at least one.")
    require_alike(
        stacks,
        lambda stack: f"is {stack.depth}",
        "Their values are on different scales. Convert them to one bit depth, or leave it out.",
    )
    dtype = np.result_type(*{stack.dtype for stack in stacks})
    channels = max(stack.channels for stack in stacks)
    if any(stack.channels not in (1, 3) for stack in stacks):
        require_alike(
            stacks, lambda stack: f"is {stack.channels}-channel", "Give all the same channels."
        )
    return (
        PixelFormat(1, output_type(dtype))
        if gray and channels > 1
        else PixelFormat(channels, dtype)
    )


def require_alike(stacks: Sequence[Stack], trait: Callable[[Stack], str], remedy: str) -> None:
    """Refuse images that differ in a trait, naming one of the rarest kind."""
    traits = [trait(stack) for stack in stacks]
    ranking = Counter(traits).most_common()
    if len(ranking) > 1:
        (usual, usual_count), (odd, _) = ranking[0], ranking[-1]
        others = f", like {usual_count - 1:,} more" if usual_count > 1 else ""
        raise IsotropeError(
            f"{stacks[traits.index(odd)].name} {odd}, but "
            f"{stacks[traits.index(usual)].name} {usual}{others}.\n{remedy}"
        )


def describe_size(size: tuple[int, int]) -> str:
    """Put a (height, width) into words that leave no doubt about the order."""
    return f"{size[1]} wide and {size[0]} high"
