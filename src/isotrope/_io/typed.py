"""Tables whose columns have Arrow types: Parquet files and data frames.

Their features are either scalar columns or one column of vectors.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._arrays import Array
from isotrope._errors import IsotropeError
from isotrope._io.coalesce import coalesce
from isotrope._io.options import ReadOptions
from isotrope._io.roles import find_columns, unique_names
from isotrope._io.table import ArrowRows
from isotrope._io.vectors import element_type, first_shape, unpack
from isotrope._layout import Layout
from isotrope._rows import Block, Rows
from isotrope._wording import quoted

# Decoding lists takes several times their own size, so large blocks are read in pieces.
_BATCH_VALUES = 1 << 22


class Table(ABC):
    """Where the columns are stored. `name` is for messages."""

    name: str
    schema: Any
    n_rows: int
    resident = True

    @abstractmethod
    def batches(self, size: int) -> Iterator[Any]:
        """Yield all columns of every row, in record batches of at most `size` rows."""

    def result(self, values: Array, layout: Layout, rows: "TypedRows") -> Any:
        """Return the results for `rows` in the kind of container that the table came in."""
        return values

    def scalar_rows(self, options: ReadOptions) -> "ScalarRows":
        """Return the rows whose features are scalar columns."""
        return ScalarRows(self, options)


class TypedRows(Rows):
    """The rows of a `Table`."""

    table: Table

    def _attach(self, table: Table) -> None:
        self.table, self.n_rows, self.resident = table, table.n_rows, table.resident
        self.names = unique_names(table.schema.names)

    @property
    def carried_positions(self) -> list[int]:
        """Where the carried columns stand in the table."""
        return find_columns(self.names, self.carried_names, self.table.name)

    @property
    def carried_schema(self) -> Any:
        kinds = [self.table.schema.field(at).type for at in self.carried_positions]
        return pa.schema(zip(self.carried_names, kinds, strict=True))

    def map(self, compute: Callable[[Rows], Array], layout: Layout, dtype: np.dtype[Any]) -> Any:
        return self.table.result(compute(self), layout, self)


class ScalarRows(TypedRows, ArrowRows):
    """A table with one column for each feature."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self._attach(table)
        super().__init__(table.name, table.schema, options)

    def batches(self, size: int) -> Iterator[Any]:
        return self.table.batches(size)


class VectorRows(TypedRows):
    """A table with one column of vectors. All the others are carried."""

    def __init__(self, table: Table, column: int) -> None:
        self._attach(table)
        self._column, self.vector_name = column, self.names[column]
        self.carried_names = self.names[:column] + self.names[column + 1 :]
        self.carries_first = column > 0
        kind = table.schema.field(column).type
        self.dtype = np.dtype(element_type(kind))
        head = (batch.column(column) for batch in table.batches(1) if batch.num_rows)
        self.layout = Layout(first_shape(next(head, pa.nulls(0, kind)), self._locate))

    def blocks(self, size: int) -> Iterator[Block]:
        pieces = math.ceil(size * max(1, self.layout.size) / _BATCH_VALUES)
        return coalesce(self._batches(math.ceil(size / pieces)), size)

    def place(self, row: int, feature: int) -> str:
        return f"{self._locate(row)}, element {feature}"

    def with_features(self, names: Sequence[str]) -> Rows:
        if set(names).isdisjoint(self.carried_names):
            return self
        if len(names) == self.layout.size and not set(names).issubset(self.carried_names):
            return self
        rows = self.table.scalar_rows(ReadOptions(columns=names))
        rows.missing = self.missing
        return rows

    def _locate(self, row: int) -> str:
        return f'{self.table.name}, row {row}, column "{self.vector_name}"'

    def _batches(self, size: int) -> Iterator[Block]:
        start = 0
        for batch in self.table.batches(size):
            values = unpack(batch.column(self._column), self.layout.shape, start, self._locate)
            others = batch.remove_column(self._column).columns
            yield Block(values, start, pa.table(others, self.carried_names) if others else None)
            start += batch.num_rows


def open_table(table: Table, options: ReadOptions) -> TypedRows:
    """Take the features from the column of vectors if there is one, and else from the scalars."""
    names = unique_names(table.schema.names)
    elements = [element_type(kind) for kind in table.schema.types]
    vectors = {at: dtype for at, dtype in enumerate(elements) if dtype is not None}
    for at in find_columns(names, options.keep, table.name):
        vectors.pop(at, None)
    if options.columns is not None:
        wanted = find_columns(names, options.columns, table.name)
        chosen = wanted if len(wanted) == 1 and wanted[0] in vectors else []
    else:
        # Beside an embedding, lists of integers are tokens or tags.
        chosen = [at for at, dtype in vectors.items() if dtype.kind == "f"] or list(vectors)
    if len(chosen) > 1:
        raise IsotropeError(
            f"{table.name} has several columns of vectors: {quoted([names[at] for at in chosen])}."
            f"\nChoose one, as in --columns {names[chosen[0]]}, or select it from the frame."
        )
    return VectorRows(table, chosen[0]) if chosen else table.scalar_rows(options)
