"""The rows of a table in a file, whose samples may be its columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout, align
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Block, Rows, Schema, Wanted, rows_per_block
from isotrope._io.parts import join_tables
from isotrope._io.tables.doubts import PROBES, odd_samples
from isotrope._io.tables.roles import unique_names
from isotrope._io.tables.rows import TableRows
from isotrope._io.tables.table import Table

_HEADER_COLUMN = "sample"
_MOST_DESCRIBING = 5


def file_rows(table: Table, options: ReadOptions) -> Rows:
    """Return a file's rows. pandas stores an index as columns, and periods as integers."""
    pandas = table.schema.pandas_metadata or {}
    labels = [*pandas.get("index_columns", ())] + [
        column.get("field_name")
        for column in pandas.get("columns", ())
        if str(column.get("numpy_type")).startswith("period")
    ]
    names = [name for name in labels if name in table.schema.names]
    kept = [name for name in names if name not in (options.columns or ())]
    rows = TableRows(table, replace(options, keep=[*options.keep, *kept]))
    return _TransposedRows(rows) if options.transpose else rows


class _TransposedRows(Rows):
    """A transposed table, which has to be read whole.

    Its first text column, or else its axis, names the features. Its header is carried as the
    column "sample".
    """

    resident = True

    def __init__(self, rows: TableRows) -> None:
        self._source, self._name = rows, rows.table.name
        if not (blocks := list(rows.blocks(rows_per_block(rows)))):
            raise IsotropeError(f"{self._name} has no rows, so it has no features when transposed.")
        self._values = np.concatenate([block.values for block in blocks]).T
        if rows.options.columns is None:
            _refuse_unlike_ends(self._values, rows)
        self._order = np.arange(self._values.shape[1])
        self.n_rows, self.dtype = len(self._values), rows.dtype
        labels = _labels([block.carried for block in blocks]) if rows.carried_names else None
        self.layout = Layout((len(self._order),), labels)
        self._header = rows.layout.names and pa.table({_HEADER_COLUMN: rows.layout.names})
        self.schema = Schema(
            is_table=True,
            carried_names=(_HEADER_COLUMN,) if self._header else (),
            carries_first=bool(self._header),
            tallies=rows.schema.tallies,
        )

    def blocks(self, size: int) -> Iterator[Block]:
        for start in range(0, len(self._values), size):
            carried = self._header.slice(start, size) if self._header else None
            yield Block(self._values[start : start + size], start, carried)

    def load(self) -> Array:
        return self._values

    def place(self, row: int, feature: int) -> str:
        return self._source.place(int(self._order[feature]), row)

    def with_columns(self, wanted: Wanted) -> Rows:
        names = wanted.names
        if names is None or self.layout.names is None or self.layout.names == tuple(names):
            return self
        chosen = align(names, self.layout.names, f"{self._name}, transposed,")
        layout = Layout((len(chosen),), tuple(self.layout.names[index] for index in chosen))
        values, order = self._values[:, chosen], self._order[chosen]
        return self.described(layout=layout, _values=values, _order=order)


def _refuse_unlike_ends(samples: Array, rows: TableRows) -> None:
    names = rows.layout.names or rows.schema.feature_columns or ()
    sums = np.nansum(samples[:, :PROBES], axis=0, dtype=float)
    for step in (1, -1):
        count, cause = 0, ""
        # Among columns that describe the rows, a small one may come before the large ones.
        for start in range(min(_MOST_DESCRIBING, len(samples))):
            is_next = start in (count, count + (step > 0))
            if is_next and (found := odd_samples(samples[::step][start:], sums, len(samples))):
                count, cause = start + found[0], found[1]
        if odd := names[::step][:count]:
            raise IsotropeError(
                f'column "{odd[-1]}" {cause}',
                Remedy("If it is an axis or describes the rows, give", keep=odd),
                Remedy("If it is a sample, name all the samples with", columns=...),
                place=rows.table.name,
            )


def _labels(carried: Sequence[Any]) -> tuple[str, ...]:
    """Return the cells of the first column of text, or else of one that does not just count."""
    columns = [column.to_pylist() for column in join_tables(carried).columns]
    best = max(columns, key=lambda cells: (any(map(_is_word, cells)), not _counts(cells)))
    return unique_names(["" if cell is None else str(cell) for cell in best])


def _counts(cells: Sequence[object]) -> bool:
    return any(all(str(cell) == str(n) for n, cell in enumerate(cells, first)) for first in (0, 1))


def _is_word(cell: object) -> bool:
    return isinstance(cell, str) and bool(cell) and not cell.isdigit()
