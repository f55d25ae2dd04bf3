"""Sources in parts that must agree with the first: the files of a data set, and streams."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Number
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import numpy as np

from isotrope._backends import DENSE, backend_of, is_sparse, is_tensor, pooled_roundoff
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.wording import quoted
from isotrope._core.rows import Block, Rows, Wanted
from isotrope._core.sample_grid import joined_grid
from isotrope._io.axis import along
from isotrope._io.parts import coalesce, common_schema
from isotrope._io.storage.location import below_common_folder

_NULL = "__HIVE_DEFAULT_PARTITION__"


def conform(part: Rows, name: str, first: Rows, first_name: str) -> Rows:
    """Return `part` with the features of `first` in the same order, or say how the two differ."""
    if part.layout == first.layout and part.carried_names == first.carried_names:
        return part
    ours, theirs = column_names(part), column_names(first)
    if ours != theirs:
        changes = {"lacks": sorted(theirs - ours), "adds": sorted(ours - theirs)}
        differences = [f"{verb} {quoted(names)}" for verb, names in changes.items() if names]
        raise IsotropeError(
            f"{name} has other columns than {first_name}: it {' and '.join(differences)}.",
            "Give only parts of one data set, with the same columns.",
        )
    first.layout.check_depth(part.layout.depth, name, first_name)
    names, dims = first.layout.names, first.layout.dims
    if (names or dims) and (part.layout.names, part.layout.dims) != (names, dims):
        part = part.with_columns(Wanted(names, dims=dims))
    if part.layout.shape != first.layout.shape:
        raise IsotropeError(
            f"{name} has samples of shape {part.layout.shape}, but {first_name} has "
            f"{first.layout.shape}.",
            "Give only parts of one data set, with samples of one shape.",
            Remedy("If one axis holds the features, name it with", axis=...),
        )
    return part


def blocks_like(whole: Rows, part: Rows, size: int) -> Iterator[Block]:
    """Yield the blocks of `part`, as sparse or dense as `whole`, with its order of columns."""
    stored = set(part.carried_names)
    order = tuple(name for name in whole.carried_names if name in stored)
    for block in part.blocks(size):
        values, carried = block.values, block.carried
        if whole.density is None and (is_sparse(values) or part.backend is not whole.backend):
            values = whole.backend.from_numpy(backend_of(values).to_numpy(values))
        elif whole.density is not None and not is_sparse(values):
            from scipy import sparse

            dense = backend_of(values).to_numpy(values)
            values = sparse.csr_array(dense.astype("f4") if dense.dtype == "f2" else dense)
        yield Block(values, 0, carried if part.carried_names == order else carried.select(order))


def column_names(rows: Rows) -> set[str]:
    """Return the names of the features and of the carried columns."""
    return {*(rows.layout.names or ()), *rows.carried_names}


class ShardRows(Rows):
    """The rows of several files. Only the one being read is open.

    Attributes
    ----------
    parts : tuple of Rows
        One for each file that has rows, all with the same features in the same order.
    paths : tuple of Path
        Their files. Folders named like year=2024 add carried columns.
    """

    def __init__(self, shards: Iterable[tuple[Path, Rows]]) -> None:
        # Copying sheds any array that a reader had to load whole.
        opened = [(path, copy.copy(rows)) for path, rows in shards]
        # Jobs leave empty shards, whose columns may have no types yet.
        filled = [(path, rows) for path, rows in opened if rows.n_rows != 0] or opened[:1]
        self.paths, parts = zip(*filled, strict=True)
        self._partitions = _find_partitions(self.paths, column_names(parts[0]))
        if parts[0].schema.is_table:
            from isotrope._io.tables.rows import reconciled

            parts = tuple(reconciled(parts))
        self._adopt(parts)

    def _adopt(self, parts: Sequence[Rows]) -> Self:
        names = [str(path) for path in self.paths]
        # Files may order their columns differently, and the order of the files must not matter.
        lead = names.index(min(names))
        first = parts[lead]
        self.parts = tuple(
            conform(part, name, first, names[lead]) for part, name in zip(parts, names, strict=True)
        )
        self.layout = first.layout
        self.dtype = np.result_type(*{part.dtype for part in self.parts})
        self.repeatable = all(part.repeatable for part in parts)
        types = [part.schema.carried_schema for part in self.parts]
        stored = common_schema(types).empty_table() if all(types) else None
        # Where files have types, the carried columns get those that suit every file.
        carried = None if stored is None else self._with_partition(stored, 0, 0)
        keys = sorted({key for part in parts if (key := part.schema.key)})
        self.schema = replace(
            first.schema,
            carried_names=(*first.carried_names, *self._partitions),
            carried_schema=None if carried is None else carried.schema,
            key=", ".join(keys) or None,
            tallies=tuple(tally for part in parts for tally in part.schema.tallies),
            grid=joined_grid([part.schema.grid for part in parts]),
        )
        self._counts = [part.n_rows for part in parts]
        self.n_rows = None if None in self._counts else sum(filter(None, self._counts))
        if self.n_rows and all(part.density is not None for part in parts):
            n_stored = sum((part.density or 0) * (part.n_rows or 0) for part in parts)
            self.density = n_stored / self.n_rows
        return self

    @property
    def unit_roundoff(self) -> float:
        counts = [count or 1 for count in self._counts]
        return pooled_roundoff([part.unit_roundoff for part in self.parts], counts)

    def with_columns(self, wanted: Wanted) -> Rows:
        rows = self.described(_partitions=self._partitions if wanted.carried else {})
        rows._adopt([part.with_columns(wanted) for part in self.parts])
        return rows.described(_counts=self._counts)

    def split_axis(self, axis: int, rank: int) -> Rows:
        return copy.copy(self)._adopt([along(part, axis, rank) for part in self.parts])

    def split(self) -> Sequence[Rows]:
        pieces = [copy.copy(self) for _ in self.parts]
        for index, (piece, part) in enumerate(zip(pieces, self.parts, strict=True)):
            # Each keeps the types of the whole.
            piece.paths, piece.parts = (self.paths[index],), (part,)
            piece.schema = replace(self.schema, tallies=part.schema.tallies)
            piece._partitions = {name: [cells[index]] for name, cells in self._partitions.items()}
            piece.n_rows, piece._counts = part.n_rows, [part.n_rows]
        return pieces

    def blocks(self, size: int) -> Iterator[Block]:
        return coalesce(self._pieces(size), size)

    def place(self, row: int, feature: int) -> str:
        for part, count in zip(self.parts[:-1], self._counts, strict=False):
            # A file whose length is still unknown is the one being read.
            if count is None or row < count:
                return part.place(row, feature)
            row -= count
        return self.parts[-1].place(row, feature)

    def _pieces(self, size: int) -> Iterator[Block]:
        types = self.schema.carried_schema
        for index, part in enumerate(self.parts):
            count = 0
            for block in blocks_like(self, part, size):
                values = block.values
                if values.dtype != self.dtype:
                    # An integer type would not hold the NaN of a missing cell.
                    common = np.promote_types(values.dtype, self.dtype)
                    values = backend_of(values).cast(values, common)
                count += values.shape[0]
                carried = self._with_partition(block.carried, index, values.shape[0])
                yield Block(values, 0, carried.cast(types) if types else carried)
            self._counts[index] = count

    def _with_partition(self, carried: Any, index: int, count: int) -> Any:
        """Return `count` rows of carried columns, or None, and after them a file's partition."""
        if not self._partitions:
            return carried
        import pyarrow as pa

        columns = {} if carried is None else {name: carried[name] for name in carried.column_names}
        for name, cells in self._partitions.items():
            columns[name] = pa.repeat(pa.scalar(cells[index], pa.string()), count)
        return pa.table(columns)


def _find_partitions(files: Sequence[Path], taken: set[str]) -> dict[str, list[str | None]]:
    """Return the columns below the common folder that are not `taken`, with a cell for each file.

    Spark, pandas and DuckDB store such columns only in folder names, as in year=2024/part-0.
    """
    found = []
    for *folders, _ in below_common_folder(files):
        pairs = (map(unquote, step.split("=", 1)) for step in folders if "=" in step[1:])
        found.append({name: None if cell == _NULL else cell for name, cell in pairs})
    names = dict.fromkeys(name for cells in found for name in cells if name not in taken)
    return {name: [cells.get(name) for cells in found] for name in names}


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

    def _describe(self) -> Self:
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
