"""Rows that arrive in blocks, from a generator, a list or a data loader."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np

from isotrope._backends import DENSE, backend_of, is_tensor, pooled_roundoff
from isotrope._base.errors import IsotropeError
from isotrope._core.rows import Block, Rows, Wanted
from isotrope._core.sample_grid import joined_grid
from isotrope._io.axis import along
from isotrope._io.parts import blocks_like, coalesce, conform


class StreamRows(Rows):
    """The rows of an iterable of blocks. A 1-D block is a single row.

    `dtype`, `unit_roundoff` and the grid describe the blocks seen so far, so they can change
    during a pass. Each block keeps at least its own precision.
    """

    _wanted = Wanted()
    _axes: tuple[int | None, int] = (None, 1)

    def __init__(self, source: Iterable[Any], as_rows: Callable[[Any], Rows]) -> None:
        self._source, self._as_rows = source, as_rows
        self.repeatable = not isinstance(source, Iterator)
        self.resident = isinstance(source, list | tuple)
        parts = self._parts()
        if (head := next(parts, None)) is None:
            raise IsotropeError(
                "The data yielded no rows.",
                "If it is an iterator that was used up, make a new one.",
            )
        # The first pass of any copy continues this iterator, in case another would not start anew.
        self._started = [chain([head], parts)]
        self._head_index, self._head = head
        self._describe()

    def _describe(self) -> "StreamRows":
        self._first = first = self._samples(self._head)
        self.layout, self.dtype, self.density = first.layout, first.dtype, first.density
        self.backend, self.container = first.backend, first.container.unlabelled()
        self._roundoff = first.unit_roundoff
        # How one block was opened says nothing of the others.
        self.schema = replace(first.schema, missing=None, shuffled=self.schema.shuffled)
        return self

    @property
    def unit_roundoff(self) -> float:
        return self._roundoff

    def with_columns(self, wanted: Wanted) -> Rows:
        if wanted.names is None and wanted.dims is None:
            return self
        return self.described(_wanted=Wanted(wanted.names, dims=wanted.dims))._describe()

    def split_axis(self, axis: int, rank: int) -> Rows:
        return self.described(_axes=(axis, rank), n_rows=None)._describe()

    def blocks(self, size: int) -> Iterator[Block]:
        if not (self._started or self.repeatable):
            raise IsotropeError(
                "The iterator has been read already, and this needs another pass.",
                "Give an array, files, or an object that can be iterated more than once.",
            )
        blocks = self._conformed(self._started.pop() if self._started else self._parts(), size)
        if self.resident:
            return coalesce(blocks, size)
        # A generator may refill its buffer when it is next asked, so each value is copied once.
        if self.backend is DENSE and self.density is None and not self.carried_names:
            return _gathered(blocks, size)
        return coalesce(map(_copied, blocks), size)

    def _parts(self) -> Iterator[tuple[int, Rows]]:
        for index, block in enumerate(self._source):
            try:
                if _has_rows(block) and (part := self._as_rows(block)).n_rows != 0:
                    yield index, part
            except IsotropeError as error:
                raise error.within(f"Block {index}") from error

    def _samples(self, part: Rows) -> Rows:
        if part.layout.shape == ():
            row, axis = self._as_rows(part.load().T), self._axes[0]
            layout = row.layout if axis is None else replace(row.layout, axis=axis, ndim=2)
            return row.described(layout=layout, container=part.container.unlabelled())
        part = part.with_columns(self._wanted)
        return part if part.layout.axis is not None else along(part, *self._axes)

    def _conformed(self, parts: Iterator[tuple[int, Rows]], size: int) -> Iterator[Block]:
        count, first_name = 0, f"block {self._head_index}"
        for index, opened in parts:
            part = conform(self._samples(opened), f"Block {index}", self._first, first_name)
            if part.schema.grid != self.schema.grid:
                grid = joined_grid([self.schema.grid, part.schema.grid])
                self.schema = replace(self.schema, grid=grid)
            self.dtype = np.promote_types(self.dtype, part.dtype)
            for block in blocks_like(self, part, size):
                counts = [count, block.values.shape[0]]
                self._roundoff = pooled_roundoff([self._roundoff, part.unit_roundoff], counts)
                count = sum(counts)
                yield block
        if self.n_rows not in (None, count):
            raise IsotropeError(
                f"The data yielded {self.n_rows:,} rows on one pass and {count:,} on the next.",
                "Yield the same rows each time, or pass iter(data) to have it read only once.",
            )
        self.n_rows = count


def _has_rows(block: Any) -> bool:
    """Tell whether an item may hold rows, or refuse one that is no block."""
    if isinstance(block, Number):
        raise IsotropeError("A single value is not a block.", "Yield arrays of rows.")
    if isinstance(block, tuple) and block and len(getattr(block[0], "shape", ())) > 1:
        raise IsotropeError(
            "A tuple of arrays is not a block.", "Give the features alone, such as its first item."
        )
    if isinstance(block, list) and block and is_tensor(block[0]) and block[0].ndim > 1:
        raise IsotropeError(
            "A list of tensors could be samples, or a batch with its labels.",
            "Pass the DataLoader itself, or yield one tensor: (batch[0] for batch in loader).",
        )
    return getattr(block, "shape", (None,))[:1] != (0,)


def _gathered(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Copy dense blocks straight into new ones of `size` rows."""
    start, held, buffer = 0, 0, np.empty(0)
    for block in blocks:
        values = block.values
        while len(values):
            if not held:
                buffer = np.empty((size, values.shape[1]), values.dtype)
            elif not np.can_cast(values.dtype, buffer.dtype):
                wider = np.empty_like(buffer, np.result_type(buffer, values))
                wider[:held], buffer = buffer[:held], wider
            count = min(size - held, len(values))
            buffer[held : held + count], values = values[:count], values[count:]
            if (held := held + count) == size:
                yield Block(buffer, start)
                start, held = start + size, 0
    if held:
        yield Block(buffer[:held], start)


def _copied(block: Block) -> Block:
    backend = backend_of(block.values)
    # Joining two blocks allocates, in every array library.
    values = backend.concatenate([block.values, backend.row_range(block.values, 0, 0)])
    if (table := block.carried) is not None:
        import pyarrow as pa

        table = pa.table([pa.concat_arrays(cells.chunks) for cells in table.columns], table.schema)
    return Block(values, block.start, table)
