"""Patches of images as samples."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from isotrope._base.errors import IsotropeError
from isotrope._core.rows import Block, Rows
from isotrope._io.formats.images.pixels import Pixels
from isotrope._io.formats.images.stacks import Stack, common_format, describe_size

Pair: TypeAlias = tuple[int, int]
Positions: TypeAlias = range | NDArray[np.int64]
"""Flat indices into a stack's grid of (image, row, column)."""

# The most that a draw holds at once for each position that it returns.
BYTES_PER_DRAW = 40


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
        start, filled = 0, 0
        for stack, positions in self._selections():
            windows = self._windows(stack, len(positions))
            while len(positions):
                if not filled:
                    shape = (min(size, self.n_rows - start), *self._size, self._format.channels)
                    block = np.empty(shape, self.dtype)
                taken = min(len(positions), len(block) - filled)
                index = np.unravel_index(_as_array(positions[:taken]), windows.shape[:3])
                block[filled : filled + taken] = self._format.convert(windows[index])
                positions, filled = positions[taken:], filled + taken
                if filled == len(block):
                    yield Block(block.reshape(filled, -1), start)
                    start, filled = start + filled, 0
            # Let go of this image before the next one is decoded.
            del windows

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
                f"{describe_size(stack.size)}.\nChoose a smaller patch, or leave the image out."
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

    def _windows(self, stack: Stack, n_patches: int) -> Pixels:
        """Return a view of every patch, with axes (image, row, column, height, width, channel)."""
        pixels = stack.load()
        # Converting a whole image pays only when its patches hold more pixels than it does.
        if stack.count == 1 and n_patches * math.prod(self._size) > math.prod(stack.size):
            pixels = self._format.convert(pixels)
        windows = sliding_window_view(pixels, self._size, axis=(1, 2))
        return np.moveaxis(windows[:, :: self._stride[0], :: self._stride[1]], 3, -1)


def _as_array(positions: Positions) -> NDArray[np.int64]:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions


def _draw_positions(rng: np.random.Generator, total: int, count: int) -> NDArray[np.int64]:
    """Return `count` sorted numbers below `total`. None repeats until all have been drawn."""
    rounds, rest = divmod(count, total)
    if not rounds and 2 * rest <= total:
        return _distinct(rng, total, rest)
    # Here `total` is below 2·count, so a tally of every position is affordable.
    if 2 * rest <= total:
        tally = np.full(total, rounds)
        tally[_distinct(rng, total, rest)] += 1
    else:
        tally = np.full(total, rounds + 1)
        tally[_distinct(rng, total, total - rest)] -= 1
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
