"""Join carried columns with each other and with results, as Arrow tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._arrays import Array
from isotrope._io.roles import unique_names
from isotrope._layout import Layout


def output_names(layout: Layout) -> tuple[str, ...]:
    """Name the columns of a result."""
    return layout.names or tuple(f"x{feature + 1}" for feature in range(layout.size))


def names_beside(carried: Sequence[str], outputs: Sequence[str]) -> tuple[str, ...]:
    """Rename carried columns that clash. Results keep the names by which models find them."""
    return unique_names([*outputs, *carried])[len(outputs) :]


def to_arrow(values: Array) -> Any:
    """Wrap a contiguous vector of numbers. `pyarrow.array` would import pandas to do it."""
    if values.dtype.kind == "b":
        return pa.array(values)
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def result_table(values: Array, carried: Any, layout: Layout, vector: str | None) -> Any:
    """Return the carried columns, followed by the results as scalars or as the column `vector`."""
    matrix = values.reshape(len(values), layout.size)
    if vector is None:
        names = output_names(layout)
        columns = [to_arrow(column) for column in np.ascontiguousarray(matrix.T)]
    else:
        names = (vector,)
        columns = [pa.FixedSizeListArray.from_arrays(to_arrow(matrix.ravel()), layout.size)]
    if carried is None:
        return pa.table(columns, names)
    return pa.table(
        [*carried.columns, *columns], [*names_beside(carried.column_names, names), *names]
    )


def common_schema(schemas: Sequence[Any]) -> Any:
    """Return types that hold the columns of all `schemas` exactly, in the order of the first."""
    return pa.schema(
        (name, _common_type({schema.field(name).type for schema in schemas}))
        for name in schemas[0].names
    )


def join_tables(tables: Sequence[Any]) -> Any:
    """Stack tables whose columns agree in name and order."""
    if any(table.schema != tables[0].schema for table in tables):
        schema = common_schema([table.schema for table in tables])
        tables = [table.cast(schema) for table in tables]
    return pa.concat_tables(tables)


def copy_table(table: Any) -> Any:
    """Return a table that does not share its cells with `table`."""
    return pa.table([pa.concat_arrays(column.chunks) for column in table.columns], table.schema)


def _common_type(kinds: set[Any]) -> Any:
    if len(kinds) > 1:
        kinds = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds}
    # No one type of number holds both long ids and fractions, or both signs of 64-bit integers.
    wide = kinds & {pa.int64(), pa.uint64()}
    if wide and any(pa.types.is_floating(kind) for kind in kinds):
        return pa.large_string()
    if pa.uint64() in kinds and any(pa.types.is_signed_integer(kind) for kind in kinds):
        return pa.large_string()
    try:
        schemas = [pa.schema([("column", kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.large_string()
