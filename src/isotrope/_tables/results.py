"""Join carried columns with results, as Arrow tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._arrays import Array
from isotrope._base.layout import Layout
from isotrope._tables.roles import unique_names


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
