"""What one sample looks like."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from isotrope._base.errors import IsotropeError
from isotrope._base.threads import cached_property
from isotrope._base.wording import quoted

Kind = Literal["array", "image", "patch"]

FLOATING_POINT = "floating-point"
# Changing the type alone, as astype and Pillow's convert do, would leave the scales apart.
RESCALING = (
    "rescale its values as well as converting them: white is 255 in 8 bits, 65,535 in 16 bits, "
    "and usually 1 in floating point."
)


@dataclass(frozen=True)
class Dimension:
    """A named axis of a sample, with its coordinate as plain values and their NumPy type."""

    name: str
    labels: tuple[str | float, ...] | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class Layout:
    """The shape of one sample, and the names of its features where it has any.

    Images and patches are (height, width) when grey and (height, width, channels) otherwise.
    Their `depth`, such as "8-bit", gives the scale of the values where that is known.

    `axis` holds the features in the user's arrays, which had `ndim` axes. Without one, the samples
    are the last axes. `dims` are what xarray called the axes of a sample. `positions` are where
    some of the features lay among all. `na` are the markers that stood for missing cells.
    """

    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None
    kind: Kind = "array"
    depth: str | None = None
    axis: int | None = None
    ndim: int | None = None
    dims: tuple[Dimension, ...] | None = None
    positions: tuple[int, ...] | None = None
    na: tuple[str, ...] = ()

    @cached_property
    def size(self) -> int:
        """The number of features, d."""
        return math.prod(self.shape)

    def position_in(self, shape: tuple[int, ...]) -> int | None:
        """Return the axis at which samples begin in an array of this shape; None if at none."""
        rank = len(self.shape)
        position = len(shape) - rank
        if self.axis is not None and position > 0:
            position = self.axis + len(shape) * (self.axis < 0)
        return (
            position if position >= 0 and shape[position : position + rank] == self.shape else None
        )

    def describe(self, feature: int) -> str:
        """Name a feature for a message."""
        if self.names:
            return f'column "{self.names[feature]}"'
        return f"column {self.positions[feature] if self.positions else feature}"

    def of_features(self, chosen: Sequence[int]) -> "Layout":
        """Return the flat layout of some of the features."""
        names = self.names and tuple(self.names[position] for position in chosen)
        return Layout((len(chosen),), names, positions=tuple(chosen))

    def difference_from(self, other: "Layout") -> str | None:
        """Say why these are not the `other` features. Named ones may be in another order."""
        if self.shape != other.shape:
            return f"its samples have shape {self.shape}, not {other.shape}"
        if self.names and other.names:
            ours = set(self.names)
            return next(
                (f'it has no column "{name}"' for name in other.names if name not in ours), None
            )
        if self.dims and other.dims and self.dims != other.dims:
            return "its dimensions or their coordinates differ, if only in their order"
        return None

    def check_depth(self, depth: str | None, name: str, owner: str = "the model's images") -> None:
        """Refuse pixels whose values are known to be on another scale than these samples'."""
        if depth and self.depth and depth != self.depth:
            raise IsotropeError(
                f"The pixels of {name} are {depth}, but those of {owner} are {self.depth}.",
                f"Give {self.depth} images. To use this one, {RESCALING}",
            )


def align(expected: Sequence[str], found: Sequence[str], source: str = "The data") -> list[int]:
    """Return the position in `found` of each of the `expected` names.

    Letter case, surrounding spaces and Unicode form may differ where that leaves no doubt.
    """
    find = name_finder(found)
    positions = [position for name in expected if (position := find(name)) is not None]
    if len(positions) < len(expected):
        absent = [name for name in expected if find(name) is None]
        close = get_close_matches(absent[0], found)
        raise IsotropeError(
            f"{source} has no column {quoted(absent)}.",
            f"Did you mean {quoted(close)}?" if close else f"Its columns are {quoted(found)}.",
        )
    if len(set(positions)) < len(positions):
        repeated = found[Counter(positions).most_common(1)[0][0]]
        raise IsotropeError(
            f'column "{repeated}" is asked for twice.', "Name it once.", place=source
        )
    return positions


def name_finder(names: Sequence[str]) -> Callable[[str], int | None]:
    """Return a function that gives the position of a name, as `align` matches it, or None."""
    exact = {name: position for position, name in enumerate(names)}
    loose: dict[str, int | None] = {}
    for position, name in enumerate(map(loosely, names)):
        loose[name] = None if name in loose else position
    return lambda name: exact[name] if name in exact else loose.get(loosely(name))


def loosely(name: str) -> str:
    """Return a name without its letter case, surrounding spaces and Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()
