"""Arrow columns whose cells are vectors, or arrays nested to any depth."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._arrays import Array, output_type
from isotrope._errors import IsotropeError

Locate = Callable[[int], str]

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_SPARK_FIELDS = ["type", "size", "indices", "values"]
_REMEDY = "Correct or remove the row. If the column holds no features, carry it along with --keep."


def element_type(kind: Any) -> np.dtype[Any] | None:
    """Return the type of the numbers in a column of vectors, or None for any other column."""
    kind = getattr(kind, "storage_type", kind)
    if _is_spark_vector(kind):
        return np.dtype(np.float64)
    if not isinstance(kind, _LISTS):
        return None
    inner = kind.value_type
    if pa.types.is_floating(inner) or pa.types.is_integer(inner) or pa.types.is_boolean(inner):
        dtype: np.dtype[Any] = np.dtype(inner.to_pandas_dtype())
        return dtype
    return np.dtype(np.float64) if pa.types.is_decimal(inner) else element_type(inner)


def first_shape(cells: Any, locate: Locate) -> tuple[int, ...]:
    """Return the shape of the first cell. Without one, a length that the type leaves open is 0."""
    if isinstance(cells.type, pa.FixedShapeTensorType):
        return tuple(cells.type.shape)
    cells = _as_lists(cells)
    shape = []
    while isinstance(cells.type, _LISTS):
        inner = cells[:1].flatten()
        if len(cells) and not len(inner):
            raise IsotropeError(f"{locate(0)}: the vector is null or empty.\n{_REMEDY}")
        shape.append(len(inner) or getattr(cells.type, "list_size", 0))
        cells = inner
    return tuple(shape)


def unpack(cells: Any, shape: tuple[int, ...], start: int, locate: Locate) -> Array:
    """Return cells of one `shape` as an (m, d) matrix, without a copy. A null element is NaN."""
    count, dtype = len(cells), element_type(cells.type)
    lengths = (math.prod(shape),) if isinstance(cells.type, pa.FixedShapeTensorType) else shape
    cells = _as_lists(cells)
    for length in lengths:
        # Flattening skips null cells and ignores lengths, which would misalign the rows.
        found = cells.value_lengths().to_numpy(zero_copy_only=False)
        if (found != length).any():
            at = int(np.argmax(found != length))
            wrong = f"has {found[at]:.0f} values, not {length} as in row 0"
            cause = "is null" if np.isnan(found[at]) else wrong
            row = start + at // (len(cells) // count)
            raise IsotropeError(f"{locate(row)}: the vector {cause}.\n{_REMEDY}")
        cells = cells.flatten()
    if dtype is not None and not pa.types.is_floating(cells.type):
        needs_nan = cells.null_count or pa.types.is_decimal(cells.type)
        cells = cells.cast(output_type(dtype).name, safe=False) if needs_nan else cells
    return cells.to_numpy(zero_copy_only=False).reshape(count, math.prod(shape))


def _is_spark_vector(kind: Any) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_FIELDS


def _as_lists(cells: Any) -> Any:
    """Unwrap an extension type, and spell out Spark's vectors, of which any may be sparse."""
    cells = getattr(cells, "storage", cells)
    if not _is_spark_vector(cells.type):
        return cells
    _, sizes, indices, values = cells.flatten()
    if sizes.null_count == len(cells):
        return values
    counts = values.value_lengths().fill_null(0).to_numpy()
    is_sparse = sizes.is_valid().to_numpy(zero_copy_only=False)
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), counts)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    rows = np.repeat(np.arange(len(cells)), counts)
    positions = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    positions[is_sparse[rows]] = indices.flatten().to_numpy()
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + positions] = values.flatten().to_numpy(zero_copy_only=False)
    return pa.LargeListArray.from_arrays(offsets, dense, mask=cells.is_null())
