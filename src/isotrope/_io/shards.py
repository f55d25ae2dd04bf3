"""Several files of one data set, read one after another."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from isotrope._backends import backend_of, pooled_roundoff
from isotrope._core.rows import Block, Rows, Wanted
from isotrope._core.sample_grid import joined_grid
from isotrope._io.axis import along
from isotrope._io.parts import blocks_like, coalesce, column_names, common_schema, conform
from isotrope._io.storage.location import below_common_folder

_NULL = "__HIVE_DEFAULT_PARTITION__"
Partition = dict[str, str | None]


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
        self.paths = tuple(path for path, _ in filled)
        self._partitions = _find_partitions(self.paths, column_names(filled[0][1]))
        parts = [rows for _, rows in filled]
        if parts[0].schema.is_table:
            from isotrope._io.tables.rows import reconciled

            parts = reconciled(parts)
        self._adopt(parts)

    def _adopt(self, parts: Sequence[Rows]) -> None:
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
        carried = None if stored is None else _with_partition(stored, self._partitions[0], 0)
        keys = sorted({key for part in parts if (key := part.schema.key)})
        self.schema = replace(
            first.schema,
            carried_names=(*first.carried_names, *self._partitions[0]),
            carried_schema=None if carried is None else carried.schema,
            key=", ".join(keys) or None,
            tallies=tuple(tally for part in parts for tally in part.schema.tallies),
            grid=joined_grid([part.schema.grid for part in parts]),
        )
        self._counts = [part.n_rows for part in parts]
        known = [count for count in self._counts if count is not None]
        self.n_rows = sum(known) if len(known) == len(parts) else None
        if self.n_rows and all(part.density is not None for part in parts):
            self.density = float(np.average([part.density or 0 for part in parts], weights=known))

    @property
    def unit_roundoff(self) -> float:
        counts = [count or 1 for count in self._counts]
        return pooled_roundoff([part.unit_roundoff for part in self.parts], counts)

    def with_columns(self, wanted: Wanted) -> Rows:
        rows = copy.copy(self)
        if not wanted.carried:
            rows._partitions = [{} for _ in self.parts]
        rows._adopt([part.with_columns(wanted) for part in self.parts])
        rows._counts = self._counts
        return rows

    def split_axis(self, axis: int, rank: int) -> Rows:
        rows = copy.copy(self)
        rows._adopt([along(part, axis, rank) for part in self.parts])
        return rows

    def split(self) -> Sequence[Rows]:
        pieces = [copy.copy(self) for _ in self.parts]
        for index, (piece, part) in enumerate(zip(pieces, self.parts, strict=True)):
            # Each keeps the types of the whole.
            piece.paths, piece.parts = (self.paths[index],), (part,)
            piece.schema = replace(self.schema, tallies=part.schema.tallies)
            piece._partitions = [self._partitions[index]]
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
                carried = _with_partition(block.carried, self._partitions[index], values.shape[0])
                yield Block(values, 0, carried.cast(types) if types else carried)
            self._counts[index] = count


def _find_partitions(files: Sequence[Path], taken: set[str]) -> list[Partition]:
    """Return each file's cells of the columns that are not `taken`, below their common folder.

    Spark, pandas and DuckDB store such columns only in folder names, as in year=2024/part-0.
    """
    found = [_cells(names[:-1]) for names in below_common_folder(files)]
    names = dict.fromkeys(name for cells in found for name in cells if name not in taken)
    return [{name: cells.get(name) for name in names} for cells in found]


def _with_partition(carried: Any, partition: Partition, count: int) -> Any:
    """Return `count` rows of carried columns, or None, with the partition's columns after them."""
    if not partition:
        return carried
    import pyarrow as pa

    columns = {} if carried is None else {name: carried[name] for name in carried.column_names}
    for name, cell in partition.items():
        columns[name] = pa.array([cell], pa.string()).take(np.zeros(count, np.int8))
    return pa.table(columns)


def _cells(folders: Sequence[str]) -> Partition:
    pairs = (map(unquote, step.split("=", 1)) for step in folders if "=" in step[1:])
    return {name: None if cell == _NULL else cell for name, cell in pairs}
