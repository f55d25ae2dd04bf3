"""Join carried columns with results, as Arrow tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._backends import Array
from isotrope._base.layout import Layout
from isotrope._core.rows import Schema
from isotrope._io.tables.numbers import PLAIN
from isotrope._io.tables.roles import unique_names
from isotrope._io.tables.vectors import element_type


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


def completed_column(values: Array, kind: Any, *, keeps_integers: bool = False) -> Any:
    """Return a feature's column in its own Arrow type, if that can hold its values."""
    if values.ndim == 1:
        column = pa.array(values, from_pandas=True)
        is_whole = pa.types.is_integer(kind) and keeps_integers
        return column.cast(kind) if pa.types.is_floating(kind) or is_whole else column
    column = to_arrow(values.ravel())
    for length in values.shape[:0:-1]:
        column = pa.FixedSizeListArray.from_arrays(column, length)
    element = element_type(kind)
    return column.cast(kind) if element is not None and element.kind == "f" else column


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


def completed_table(values: Array, carried: Any, layout: Layout, schema: Schema) -> Any:
    """Return the features and the carried columns in the order and the types of their table."""
    kinds = schema.column_types or {}
    if schema.vector_name is None:
        own = layout.names or schema.feature_columns or ()
        cells = dict(zip(own, values.reshape(len(values), layout.size).T, strict=True))
        # Numbers in the header of a table that had none would be read back as a row.
        renamed = dict(zip(own, output_names(layout), strict=True))
    else:
        cells, renamed = {schema.vector_name: values.reshape(-1, *layout.shape)}, {}
    columns = {
        name: completed_column(part, kinds[name], keeps_integers=True)
        for name, part in cells.items()
    }
    if carried is not None:
        for name, given in zip(carried.column_names, carried.columns, strict=True):
            columns[name] = _as_written(columns[name], given) if name in columns else given
    order = [name for name in dict.fromkeys([*kinds, *columns]) if name in columns]
    return pa.table([columns[name] for name in order], [renamed.get(name, name) for name in order])


def _as_written(numbers: Any, given: Any) -> Any:
    """Spell numbers as they were given, where any reader of CSV takes that for the same number."""
    text = pc.utf8_trim_whitespace(given.cast(pa.string()))
    plain = pc.if_else(pc.match_substring_regex(text, PLAIN.format(".")), text, None)
    same = pc.equal(plain.cast(pa.float64()), numbers).fill_null(False)
    return pc.if_else(same, plain, numbers.cast(pa.string()))
