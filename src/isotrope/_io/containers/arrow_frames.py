"""Arrow tables, and Polars frames, which share their memory with one."""

import sys
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from isotrope._backends import Array
from isotrope._base.layout import Layout, align
from isotrope._base.options import ReadOptions
from isotrope._core.missing import incomplete_features
from isotrope._core.rows import FEATURES_ONLY, Container, Results, Rows
from isotrope._io.tables.results import completed_column, names_beside, output_names, result_table
from isotrope._io.tables.roles import unique_names
from isotrope._io.tables.rows import TableRows
from isotrope._io.tables.table import MemoryTable


def arrow_rows(frame: Any, options: ReadOptions) -> Rows:
    """Return the rows of an Arrow table or record batch, or of a Polars frame."""
    is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
    table = _ArrowFrame("The table", frame) if is_arrow else _PolarsFrame(frame)
    return TableRows(table, options).described(container=table)


class Frame(Container):
    """A table in memory that takes results back. Its columns have these distinct `names`."""

    names: tuple[str, ...]

    def restore(self, rows: Rows, results: Results) -> Any:
        values, vector = super().restore(rows, results), rows.schema.vector_name
        if not results.completes:
            carried = align(rows.carried_names, self.names) if rows.carried_names else []
            return self.result(values, results.layout, vector, carried)
        incomplete = incomplete_features(rows.with_columns(FEATURES_ONLY))
        if vector is not None:
            return self.completed({self.names.index(vector): values} if len(incomplete) else {})
        positions = align([output_names(rows.layout)[index] for index in incomplete], self.names)
        cells = values.reshape(len(values), rows.layout.size)[:, incomplete].T
        return self.completed(dict(zip(positions, cells, strict=True)))

    @abstractmethod
    def result(self, values: Array, layout: Layout, vector: str | None, carried: list[int]) -> Any:
        """Return the `carried` columns, then the results as scalars or as the column `vector`."""

    @abstractmethod
    def completed(self, columns: Mapping[int, Array]) -> Any:
        """Return the table itself, with new cells in the `columns` at these positions."""


class _ArrowFrame(MemoryTable, Frame):
    in_file = False

    def __init__(self, name: str, table: Any) -> None:
        super().__init__(name, table)
        self.names = unique_names(table.schema.names)

    def result(self, values: Array, layout: Layout, vector: str | None, carried: list[int]) -> Any:
        table = result_table(values, self.table.select(carried), layout, vector)
        if isinstance(self.table, pa.Table):
            return table
        return pa.record_batch([part.combine_chunks() for part in table.columns], table.schema)

    def completed(self, columns: Mapping[int, Array]) -> Any:
        # pandas would go by its notes, and turn the filled columns back into integers.
        has_types = all(pa.types.is_floating(self.schema.types[position]) for position in columns)
        table = self.table if has_types else self.table.replace_schema_metadata()
        for position, cells in columns.items():
            column = completed_column(cells, table.field(position).type)
            table = table.set_column(position, table.field(position).with_type(column.type), column)
        return table


class _PolarsFrame(_ArrowFrame):
    def __init__(self, frame: Any) -> None:
        self._polars = sys.modules["polars"]
        self._lazy = isinstance(frame, self._polars.LazyFrame)
        self._frame = frame.collect() if self._lazy else frame
        # Arrow has no 128-bit integers. As text they stay exact, and are still read as numbers.
        huge = [name for name, kind in self._frame.schema.items() if str(kind).endswith("Int128")]
        table = self._frame.cast(dict.fromkeys(huge, self._polars.String)).to_arrow()
        super().__init__("The frame", table)

    def result(self, values: Array, layout: Layout, vector: str | None, carried: list[int]) -> Any:
        outputs = self._polars.DataFrame(result_table(values, None, layout, vector))
        names = names_beside([self.names[position] for position in carried], outputs.columns)
        columns = map(self._frame.to_series, carried)
        renamed = [column.alias(name) for column, name in zip(columns, names, strict=True)]
        frame = self._polars.DataFrame([*renamed, *outputs.get_columns()])
        return frame.lazy() if self._lazy else frame

    def completed(self, columns: Mapping[int, Array]) -> Any:
        changed = self._polars.DataFrame(super().completed(columns).select(list(columns)))
        frame = self._frame.with_columns(changed.get_columns())
        return frame.lazy() if self._lazy else frame
