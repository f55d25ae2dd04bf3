"""Rows of cells that know their line, one at a time and in bulk."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._io.tables.numbers import Mask, matches

COMMENT_MARK = "#|%|//"
COMMENT = rf"^\s*({COMMENT_MARK})"


@dataclass(frozen=True)
class Record:
    """The cells of one row, and the number of the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """How many cells there are up to the last one that is not blank."""
        cells = self.cells
        return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)

    @property
    def words(self) -> tuple[str, ...]:
        """The cells that are not blank, without padding."""
        return tuple(filter(None, map(str.strip, self.cells)))

    @property
    def is_comment(self) -> bool:
        """Whether it starts as a comment does. So may a label, such as #1."""
        return re.match(COMMENT, self.cells[0]) is not None


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows.

    Attributes
    ----------
    batch : pyarrow.RecordBatch
        The cells as strings, cut or padded to the table's width.
    lines : int array
        The line on which each row starts.
    fields : int array
        How many cells each row had, not counting blank ones beyond the width.
    """

    batch: Any
    lines: Any
    fields: Any

    @classmethod
    def of(cls, batch: Any, lines: Any, width: int) -> "Chunk":
        """Cut or pad rows that all have the same number of cells."""
        fields = np.full(len(batch), min(batch.num_columns, width))
        for at in range(width, batch.num_columns):
            fields[matches(batch.column(at), r"\S")] = at + 1
        if batch.num_columns != width:
            columns = batch.columns[:width]
            columns += [pa.repeat("", len(batch))] * (width - len(columns))
            batch = pa.record_batch(columns, names=[str(at) for at in range(width)])
        return cls(batch, lines, fields)

    @classmethod
    def join(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        """Put chunks end to end."""
        batches, lines, fields = zip(*((c.batch, c.lines, c.fields) for c in chunks), strict=True)
        columns = zip(*(batch.columns for batch in batches), strict=True)
        batch = pa.record_batch(list(map(pa.concat_arrays, columns)), batches[0].schema)
        return cls(batch, np.concatenate(lines), np.concatenate(fields))

    def matching(self, column: int, pattern: str, hint: str) -> Mask:
        """Which cells of a column match a rare `pattern`, every match of which holds `hint`."""
        cells = self.batch.column(column)
        # One search of all their bytes is several times faster than a search of each cell.
        joined = pa.array([cells.buffers()[2].to_pybytes()], pa.string())
        return matches(cells, pattern) if matches(joined, hint)[0] else np.zeros(len(cells), bool)

    def records(self, rows: Sequence[int]) -> list[Record]:
        """Return the rows at these positions."""
        if not rows:
            return []
        cells = zip(*(column.to_pylist() for column in self.batch.take(rows).columns), strict=True)
        return [Record(int(self.lines[at]), list(row)) for at, row in zip(rows, cells, strict=True)]

    def without(self, rows: Sequence[int]) -> "Chunk":
        """Leave out the rows at these positions."""
        if not rows:
            return self
        return self.take(np.delete(np.arange(len(self.lines)), rows))

    def take(self, rows: Any) -> "Chunk":
        """Keep the rows at these positions, in this order."""
        return Chunk(self.batch.take(rows), self.lines[rows], self.fields[rows])


def is_triangle(records: Sequence[Record]) -> bool:
    """Tell whether most rows are one cell longer than the row above, or most one shorter."""
    steps = np.diff([len(row.cells) for row in records if re.search(r"\d", "".join(row.cells))])
    return any((steps == step).sum() >= max(2, len(steps) / 2) for step in (1, -1))


def usual_width(records: Sequence[Record]) -> int:
    """Return the most common number of cells in rows that may be data, the later on a tie."""
    rows = [row for row in records if not row.is_comment] or records
    rows = [row for row in rows if any(re.search(r"\d", cell) for cell in row.cells)] or rows
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
