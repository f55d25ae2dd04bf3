"""Tables whose columns have Arrow types: Parquet and Arrow files, and data frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from isotrope._base.options import ReadOptions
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


class TypedRows(ArrowRows):
    """The rows of a `Table`."""

    stores_types = True

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.n_rows, self.resident = table, table.n_rows, table.resident
        self.in_file = not table.resident
        super().__init__(table.name, table.schema, options)

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        return self.table.select(size, positions)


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
