"""Tables whose columns have Arrow types: Parquet and Arrow files, and data frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from isotrope._backends import Array
from isotrope._base.layout import Completed, Layout
from isotrope._base.options import ReadOptions
from isotrope._core.missing import incomplete_features
from isotrope._core.rows import FEATURES_ONLY, Rows
from isotrope._io.tables.table import ArrowRows


class Table(ABC):
    """Where the columns are stored. `name` is for messages."""

    name: str
    schema: Any
    n_rows: int | None
    resident = True

    @abstractmethod
    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        """Yield some columns of every row, in record batches of at most `size` rows."""

    def result(self, values: Array, layout: Layout, rows: "TypedRows") -> Any:
        """Return the results for `rows` in the kind of container that the table came in."""
        return values

    def completed(self, values: Array, columns: Mapping[int, Array]) -> Any:
        """Return the table itself, with new cells in the `columns` at these positions."""
        return values


class TypedRows(ArrowRows):
    """The rows of a `Table`."""

    stores_types = True

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.n_rows, self.resident = table, table.n_rows, table.resident
        self.in_file = not table.resident
        super().__init__(table.name, table.schema, options)

    def batches(self, size: int) -> Iterator[Any]:
        return self.select(size, range(len(self.names)))

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        return self.table.select(size, positions)

    def map(self, compute: Callable[[Rows], Array], layout: Layout, dtype: np.dtype[Any]) -> Any:
        values = compute(self.with_columns(FEATURES_ONLY))
        if isinstance(layout, Completed):
            return self.table.completed(values, self._with_gaps(values))
        return self.table.result(values, layout, self)

    def _with_gaps(self, values: Array) -> dict[int, Array]:
        """Return the completed cells of the columns that had gaps. The others stay as they are."""
        gaps = incomplete_features(self.with_columns(FEATURES_ONLY))
        if self.origin.vector_name is not None:
            return {self._features[0]: values} if len(gaps) else {}
        return {self._features[at]: values.reshape(len(values), -1)[:, at] for at in gaps}


def stored_rows(table: Table, options: ReadOptions) -> TypedRows:
    """Return a file's rows. pandas stores an index as columns, and periods as integers."""
    pandas = table.schema.pandas_metadata or {}
    labels = [*pandas.get("index_columns", ())] + [
        column.get("field_name")
        for column in pandas.get("columns", ())
        if str(column.get("numpy_type")).startswith("period")
    ]
    kept = [it for it in labels if it in table.schema.names and it not in (options.columns or ())]
    return TypedRows(table, replace(options, keep=[*options.keep, *kept]))
