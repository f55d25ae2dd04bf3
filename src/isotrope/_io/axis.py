"""Rows whose features lie along one axis of an array, while every other axis counts samples."""

import math
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout
from isotrope._core.rows import Block, DerivedRows, Rows
from isotrope._core.sample_grid import Grid
from isotrope._io.containers.arrays import ArrayRows
from isotrope._io.parts import coalesce

# Each feature may take a read of its own, so a slice of a file should be long.
_READ_VALUES = 1 << 22
_LONG_RUN = 8


def along(rows: Rows, axis: int | str | None, rank: int = 1) -> Rows:
    """Return the rows whose samples are the `rank` axes from `axis` on."""
    if axis is None or axis == rows.layout.axis:
        return rows
    if (opened := rows.layout.axis) is not None:
        ndim = rows.layout.ndim or 0
        if axis == (opened + ndim if opened < 0 else opened - ndim):
            return rows  # The same axis, counted from the other end.
        raise IsotropeError(
            f"axis is {axis!r}, but the data were opened with {opened}.", "Give it once."
        )
    if (split := rows.split_axis(axis, rank)) is not None:  # type: ignore[arg-type]
        return split
    layout, grid = split_shape(rows, axis, rank)
    if grid is None:
        return rows.described(layout=layout)
    if grid.axis == 0 and is_flat_table(rows):
        raise IsotropeError(
            f"axis is {axis}, but a table has its features as columns.",
            Remedy("If they are its rows, pass the frame's .T, or use", transpose=True),
        )
    if rows.density is None and (grid.axis or isinstance(rows, ArrayRows)):
        return _AxisRows(rows, layout, grid)
    # Each sample has a value in every row, and these rows come only whole.
    schema = replace(rows.schema, grid=grid, carried_names=(), carried_schema=None)
    samples = ArrayRows(rows.load().T)
    return samples.described(layout=layout, schema=schema, packing_roundoff=rows.unit_roundoff)


def is_flat_table(rows: Rows) -> bool:
    """Tell whether the rows are those of a table, with one number for each feature."""
    return rows.schema.is_table and len(rows.layout.shape) == 1


def split_shape(rows: Rows, axis: Any, rank: int) -> tuple[Layout, Grid | None]:
    """Return the layout of the samples at `axis`, and their grid unless they are the rows."""
    ndim = len(rows.shape)
    if isinstance(axis, bool) or not isinstance(axis, Integral) or not -ndim <= int(axis) < ndim:
        raise IsotropeError(
            f"axis is {axis!r}, but the data have shape {rows.shape}.",
            f"Give a position from {-ndim} to {ndim - 1}. Only a DataArray's axes have names.",
        )
    if ndim == rank:
        raise IsotropeError(
            f"The data have shape {rows.shape}, so no axis is left to count the samples.",
            Remedy("Give several samples, or leave out", axis=...),
        )
    first = int(axis) % ndim
    if first == 1 and ndim == 1 + rank:
        return replace(rows.layout, axis=int(axis), ndim=ndim), None
    n_rows = len(rows.load()) if rows.n_rows is None and first == 0 else rows.n_rows
    shape = (n_rows or 0, *rows.layout.shape)
    if not shape[first]:
        raise IsotropeError(f"The data have shape {shape}, so no features along axis {axis}.")
    layout = Layout(shape[first : first + rank], depth=rows.layout.depth, axis=int(axis), ndim=ndim)
    return layout, Grid(first, (shape[:first] + shape[first + rank :])[1:])


class _AxisRows(DerivedRows):
    """An array is read in boxes, and any other source by its own rows."""

    def __init__(self, source: Rows, layout: Layout, grid: Grid) -> None:
        super().__init__(source)
        self.layout, self._grid, self._rank = layout, grid, len(layout.shape)
        self.schema = replace(self.schema, grid=grid)
        self.n_rows, self.n_originals = (
            None if count is None else count * source.layout.size // layout.size
            for count in (source.n_rows, source.n_originals)
        )
        # With features in the middle, blocks are copies.
        self.resident = source.resident and grid.axis in (0, len(source.shape) - self._rank)

    def blocks(self, size: int) -> Iterator[Block]:
        if not isinstance(source := self.source, ArrayRows):
            return coalesce(self._regrouped(size), size)
        if source.resident:
            return self._boxes(source, size)
        return coalesce(self._boxes(source, max(size, _READ_VALUES // self.layout.size)), size)

    def load(self) -> Any:
        if not (self.resident and isinstance(self.source, ArrayRows)):
            return super().load()
        with self.source.slicer() as read:
            return self._flat(read((slice(None),)))

    def place(self, row: int, feature: int) -> str:
        index = list(np.unravel_index(row, self._grid.counts(row + 1)))
        index[self._grid.axis : self._grid.axis] = np.unravel_index(feature, self.layout.shape)
        return f"{self.source.container.name}, index {list(map(int, index))}".lstrip(", ")

    def _boxes(self, array: ArrayRows, size: int) -> Iterator[Block]:
        start, n_rows = 0, self.n_rows or 0
        with array.slicer() as read:
            while start < n_rows:
                index, counts = self._grid.box(start, min(start + size, n_rows), self._rank)
                yield Block(self._flat(read(index)), start)
                start += math.prod(counts)

    def _regrouped(self, size: int) -> Iterator[Block]:
        per_row = self.source.layout.size // self.layout.size
        for block in self.source.blocks(max(1, size // per_row)):
            values, carried = block.values.reshape(-1, *self.source.layout.shape), block.carried
            if carried is not None:
                carried = carried.take(np.arange(len(values)).repeat(per_row))
            yield Block(self._flat(values), 0, carried)

    def _flat(self, values: Array) -> Any:
        axis, rank = self._grid.axis, self._rank
        is_host = isinstance(values, np.ndarray)
        if is_host and rank == 1 and abs(values.strides[axis]) > _LONG_RUN * values.itemsize:
            # Each feature lies in runs, so a column-major block is the quick one to copy.
            return np.moveaxis(values, axis, 0).reshape(self.layout.size, -1).T
        return self._grid.flattened(values, rank).reshape(-1, self.layout.size)
