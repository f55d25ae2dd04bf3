"""Rows that arrive in blocks, from a generator, a list or a data loader."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from isotrope._backends import Array, backend_of, is_tensor, pooled_roundoff
from isotrope._base.errors import IsotropeError
from isotrope._core.rows import Block, Rows, Wanted
from isotrope._core.sample_grid import joined_grid
from isotrope._io.axis import along
from isotrope._io.carried import copy_table
from isotrope._io.parts import blocks_like, coalesce, conform


class StreamRows(Rows):
    """The rows of an iterable of blocks. A 1-D block is a single row.

    `dtype` and `unit_roundoff` describe the blocks seen so far, so both can change during a pass.
    Each block keeps at least its own precision.
    """

    def __init__(self, source: Iterable[Any], as_rows: Callable[[Any], Rows]) -> None:
        self._source, self._as_rows = source, as_rows
        self._wanted = Wanted()
        self._axes: tuple[int | None, int] = (None, 1)
        self.repeatable = not isinstance(source, Iterator)
        self.resident = isinstance(source, list | tuple)
        # The first pass continues this iterator, in case a second one would not start afresh.
        self._started: Iterator[tuple[int, Rows]] | None = self._parts()
        head = next(self._started, None)
        if head is None:
            raise IsotropeError(
                "The data yielded no rows. If it is an iterator that was used up, make a new one."
            )
        self._first_index, self._head = head
        self._describe()

    def _describe(self) -> None:
        first = self._samples(self._head)
        self._first, self._roundoff = first, first.unit_roundoff
        self.layout, self.dtype, self.density = first.layout, first.dtype, first.density
        self.backend = first.backend
        # How one block was opened says nothing of the others.
        self.schema = replace(first.schema, missing=None, shuffled=self.schema.shuffled)

    @property
    def unit_roundoff(self) -> float:
        return self._roundoff

    def with_columns(self, wanted: Wanted) -> Rows:
        # A stream has one position, so there can be no second view of it.
        if wanted.names is not None or wanted.dims is not None:
            self._wanted = Wanted(wanted.names, dims=wanted.dims)
            self._describe()
        return self

    def split_axis(self, axis: int, rank: int) -> Rows:
        self._axes, self.n_rows = (axis, rank), None
        self._describe()
        return self

    def _samples(self, part: Rows) -> Rows:
        if part.layout.shape == ():
            row, axis = self._as_rows(part.load().T), self._axes[0]
            row.layout = row.layout if axis is None else replace(row.layout, axis=axis, ndim=2)
            return row
        part = part.with_columns(self._wanted)
        return part if part.layout.axis is not None else along(part, *self._axes)

    def blocks(self, size: int) -> Iterator[Block]:
        parts, self._started = self._started, None
        if parts is not None:
            parts = chain([(self._first_index, self._head)], parts)
        elif self.repeatable:
            parts = self._parts()
        else:
            raise IsotropeError(
                "The iterator has been read already, and this needs another pass.\n"
                "Give an array, files, or an object that can be iterated more than once."
            )
        return coalesce(self._copies(parts, size), size)

    def _parts(self) -> Iterator[tuple[int, Rows]]:
        for index, block in enumerate(self._source):
            try:
                part = self._open(block)
            except IsotropeError as error:
                raise IsotropeError(f"Block {index}: {error}") from error
            if part is not None:
                yield index, part

    def _open(self, block: Any) -> Rows | None:
        if np.isscalar(block) and not isinstance(block, str):
            raise IsotropeError("A single value is not a block. Yield arrays of rows.")
        if isinstance(block, tuple) and block and len(getattr(block[0], "shape", ())) > 1:
            raise IsotropeError("A tuple of arrays is not a block. Yield the features alone.")
        if isinstance(block, list) and block and is_tensor(block[0]) and block[0].ndim > 1:
            raise IsotropeError(
                "A list of tensors could be samples, or a batch with its labels.\n"
                "Pass the DataLoader itself, or yield one tensor: (batch[0] for batch in loader)."
            )
        if getattr(block, "shape", (None,))[:1] == (0,):
            return None
        part = self._as_rows(block)
        return None if part.n_rows == 0 else part

    def _copies(self, parts: Iterator[tuple[int, Rows]], size: int) -> Iterator[Block]:
        count = 0
        for index, part in parts:
            part = self._samples(part)
            part = conform(part, f"Block {index}", self._first, f"block {self._first_index}")
            if part.schema.grid != self.schema.grid:
                grid = joined_grid([self.schema.grid, part.schema.grid])
                self.schema = replace(self.schema, grid=grid)
            self.dtype = np.promote_types(self.dtype, part.dtype)
            for block in blocks_like(self, part, size):
                n_rows = block.values.shape[0]
                self._roundoff = pooled_roundoff(
                    [self._roundoff, part.unit_roundoff], [count, n_rows]
                )
                count += n_rows
                yield self._keep(block)
        if self.n_rows not in (None, count):
            raise IsotropeError(
                f"The data yielded {self.n_rows:,} rows on one pass and {count:,} on the next.\n"
                "Yield the same rows each time, or pass iter(data) to have it read only once."
            )
        self.n_rows = count

    def _keep(self, block: Block) -> Block:
        """Copy a block, because a generator may refill its buffer when it is next asked."""
        if self.resident:
            return block
        carried = None if block.carried is None else copy_table(block.carried)
        return Block(_copy(block.values), block.start, carried)


def _copy(values: Array) -> Array:
    # Joining two blocks allocates, in every array library.
    backend = backend_of(values)
    return backend.concatenate([values, backend.row_range(values, 0, 0)])
