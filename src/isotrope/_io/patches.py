"""Cut images into patches."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.memory import free_memory
from isotrope._base.options import whole_number
from isotrope._core.rows import Block, Rows
from isotrope._io.formats.images.files import IMAGE_SUFFIXES, ImageRows, is_path, stack_of_file
from isotrope._io.formats.images.pixels import (
    Stack,
    common_format,
    describe_size,
    stack_of_array,
)
from isotrope._io.formats.registry import ARRAY_SUFFIXES
from isotrope._io.parts import coalesce
from isotrope._io.read import read
from isotrope._io.storage.change_detection import FileRows, Fingerprint, fingerprints_of
from isotrope._io.storage.listing import Listing, list_files
from isotrope._io.storage.location import StrPath

# Labels and notes in a folder are passed over, but photos that cannot be read are an error.
_PHOTO_SUFFIXES = IMAGE_SUFFIXES | {".avif", ".heic", ".heif", ".jp2", ".jxl"}
Pair: TypeAlias = tuple[int, int]
Positions: TypeAlias = range | NDArray[np.int64]
"""Flat indices into a stack's grid of (image, row, column)."""

# The most that a draw holds at once for each position that it returns.
_BYTES_PER_DRAW = 40


def patches(
    images: Any,
    size: int | tuple[int, int],
    count: int | None = None,
    stride: int | tuple[int, int] | None = None,
    gray: bool = False,
    seed: int = 0,
    channels_first: bool | None = None,
) -> Rows:
    """Cut patches out of images, as rows to fit or transform.

    Files are decoded one at a time, when the rows are read. Patches come image by image, and
    `numpy.asarray` collects them all.

    Parameters
    ----------
    images : path, array, list of either, or images opened by `isotrope.read`
        Image files, folders of them, arrays, or files of one array such as .npy, which are loaded
        whole. Sizes may differ, bit depths may not.
        A 3-D array is one image if its last axis has length 1, 3 or 4, and otherwise
        (n, H, W) grey images. Each array in a list is one image, whatever its channels.
    size : int or (height, width)
    count : int, optional
        Draw this many patches, uniformly over all positions in all images. None repeats until
        all have been drawn. Without it, take every patch on the grid, row by row.
    stride : int or (down, across), optional
        The step between positions. The default is 1 with `count`, and `size` without.
    gray : bool
        Convert colour to Rec. 601 luma, as floats on the same scale. The fourth channel of an
        array is then taken as alpha, and laid over white.
    seed : int
    channels_first : bool, optional
        Whether arrays are (C, H, W) or (n, C, H, W), as in torch. By default, the channels are
        the axis of length 1, 3 or 4. Where that leaves doubt, a NumPy array has them last and a
        tensor is refused. The patches have their channels last either way.

    Returns
    -------
    Rows
        Samples of shape (height, width) or (height, width, C), in the type of the pixels. Grey
        images among colour ones are read as colour.
    """
    shape = _pair(size, "size")
    if stride is None:
        stride = shape if count is None else 1
    step = _pair(stride, "stride")
    count = None if count is None else _affordable(whole_number("count", count, least=1))
    seed = whole_number("seed", seed, least=0)
    cut = partial(PatchRows, size=shape, stride=step, count=count, seed=seed)
    if isinstance(images, FileRows) and isinstance(whole := images.source, ImageRows):
        return images.over(cut(whole.stacks, gray=gray or whole.gray))
    of_array = partial(stack_of_array, gray=gray, channels_first=channels_first)
    if is_path(images):
        images = [images]
    if hasattr(images, "__array__") or not isinstance(images, Iterable):
        return cut([of_array(images, "the array", single=False)], gray=gray)
    stacks: list[Stack] = []
    fingerprints: list[Fingerprint] = []
    files: list[Path] = []
    passed_over: list[Path] = []
    for are_paths, run in groupby(enumerate(images), lambda item: is_path(item[1])):
        if not are_paths:
            stacks += [of_array(array, f"images[{index}]", single=True) for index, array in run]
            continue
        listing = list_images(path for _, path in run)
        fingerprints += fingerprints_of(listing)
        stacks += (
            of_array(read([file]), str(file), single=False)
            if file.suffix.lower() in ARRAY_SUFFIXES
            else stack_of_file(file)
            for file in listing.files
        )
        files += listing.files
        passed_over += listing.passed_over
    rows = cut(stacks, gray=gray)
    return FileRows(rows, Listing(files, passed_over), fingerprints) if files else rows


def list_images(paths: Iterable[StrPath]) -> Listing:
    """List image files, and those in folders whose other files are passed over."""
    return list_files(paths, _PHOTO_SUFFIXES)


def _pair(value: object, name: str) -> Pair:
    sides = value if isinstance(value, tuple | list) else (value, value)
    if len(sides) != 2:
        raise IsotropeError(f"{name} must be one number or a pair (height, width), not {value!r}.")
    return whole_number(name, sides[0], least=1), whole_number(name, sides[1], least=1)


def _affordable(count: int) -> int:
    most = free_memory() // _BYTES_PER_DRAW
    if count > most:
        raise IsotropeError(
            f"There is memory to draw {most:,} patches, not {count:,}.",
            Remedy("Draw fewer, or take every patch on a grid by leaving out", count=...),
        )
    return count


class PatchRows(Rows):
    """All patches on a grid of `stride`, or `count` of them drawn at random."""

    n_rows: int

    def __init__(
        self,
        stacks: Sequence[Stack],
        size: Pair,
        *,
        stride: Pair,
        count: int | None,
        gray: bool,
        seed: int,
    ) -> None:
        self._stacks, self._size, self._stride = stacks, size, stride
        self._count, self._seed = count, seed
        self._format = common_format(stacks, gray=gray)
        self._totals = [math.prod(self._grid(stack)) for stack in stacks]
        self.layout = self._format.layout(size, "patch")
        self.dtype = self._format.dtype
        self.n_originals = sum(self._totals)
        self.n_rows = count or self.n_originals

    def blocks(self, size: int) -> Iterator[Block]:
        cuts = (self._cut(stack, positions, size) for stack, positions in self._selections())
        return coalesce(chain.from_iterable(cuts), size)

    def place(self, row: int, feature: int) -> str:
        down, across = divmod(feature // self._format.channels, self._size[1])
        for stack, positions in self._selections():
            if row < len(positions):
                image, y, x = map(int, np.unravel_index(positions[row], self._grid(stack)))
                return stack.place(image, y * self._stride[0] + down, x * self._stride[1] + across)
            row -= len(positions)
        raise IndexError("the row is past the last patch")

    def _grid(self, stack: Stack) -> tuple[int, int, int]:
        """Return the number of images in a stack, and of rows and columns of patches in each."""
        down, across = (stack.size[axis] - self._size[axis] for axis in (0, 1))
        if down < 0 or across < 0:
            raise IsotropeError(
                f"A patch {describe_size(self._size)} does not fit in {stack.name}, which is "
                f"{describe_size(stack.size)}.",
                "Choose a smaller patch, or leave the image out.",
            )
        return stack.count, down // self._stride[0] + 1, across // self._stride[1] + 1

    def _selections(self) -> Iterator[tuple[Stack, Positions]]:
        """Yield each stack that gives any patches, with their positions."""
        if self._count is None:
            yield from zip(self._stacks, map(range, self._totals), strict=True)
            return
        rng = np.random.default_rng(self._seed)
        edges = np.cumsum([0, *self._totals])
        drawn = _draw_positions(rng, int(edges[-1]), self._count)
        shares = np.split(drawn, np.searchsorted(drawn, edges[1:-1]))
        for stack, first, share in zip(self._stacks, edges[:-1], shares, strict=True):
            if len(share):
                share -= first
                # So that an image's first few patches are a fair sample of it, not its top edge.
                rng.shuffle(share)
                yield stack, share

    def _cut(self, stack: Stack, positions: Positions, size: int) -> Iterator[Block]:
        pixels = stack.load()
        # Converting a whole image pays only when its patches hold more pixels than it does.
        if stack.count == 1 and len(positions) * math.prod(self._size) > math.prod(stack.size):
            pixels = self._format.convert(pixels)
        windows = sliding_window_view(pixels, self._size, axis=(1, 2))
        # The axes become (image, row, column, height, width, channel).
        windows = np.moveaxis(windows[:, :: self._stride[0], :: self._stride[1]], 3, -1)
        for start in range(0, len(positions), size):
            chosen = positions[start : start + size]
            chosen = np.arange(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen
            values = self._format.convert(windows[np.unravel_index(chosen, windows.shape[:3])])
            yield Block(values.reshape(len(chosen), -1), start)


def _draw_positions(rng: np.random.Generator, total: int, count: int) -> NDArray[np.int64]:
    """Return `count` sorted numbers below `total`. None repeats until all have been drawn."""
    rounds, rest = divmod(count, total)
    if not rounds and 2 * rest <= total:
        return _distinct(rng, total, rest)
    # Here `total` is below 2·count, so a tally of every position is affordable.
    is_most = 2 * rest > total
    tally = np.full(total, rounds + is_most)
    tally[_distinct(rng, total, min(rest, total - rest))] += -1 if is_most else 1
    return np.repeat(np.arange(total), tally)


def _distinct(rng: np.random.Generator, total: int, count: int) -> NDArray[np.int64]:
    """Redraw repeats until none is left. With count ≤ total / 2, each round halves them."""
    # Generator.choice would list every position once count passes 5% of total.
    chosen = np.empty(0, np.int64)
    while len(chosen) < count:
        chosen = np.concatenate([chosen, np.sort(rng.integers(total, size=count - len(chosen)))])
        chosen.sort(kind="stable")
        chosen = chosen[np.append(True, chosen[1:] != chosen[:-1])]
    return chosen
