"""Turn what users hold into NumPy or CSR arrays of real numbers, or say why that is impossible."""

import sys
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from isotrope._backends import Array, is_sparse, output_type
from isotrope._base.errors import IsotropeError

_NUMBERS = (Real, Decimal, np.bool_, type(None))
_REFUSALS = {
    "c": "complex numbers. Give the real and imaginary parts as separate columns",
    "U": "text. Convert it to numbers, or give a data frame, whose text columns are carried along",
    "V": "records. Give a plain array, or a data frame made from them",
}


def real_type(stored: np.dtype[Any], what: str = "The data") -> np.dtype[Any]:
    """Return the native type in which values of type `stored` are handed on."""
    if stored.kind not in "biuf":
        kind = "U" if stored.kind in "ST" else stored.kind
        cause = _REFUSALS.get(kind, f"values of type {stored}. Convert them to real numbers")
        raise IsotropeError(f"{what} holds {cause}.")
    if stored.itemsize > 8:
        return np.dtype(np.float64)  # No BLAS works in long double.
    return stored if stored.isnative else stored.newbyteorder("=")


def is_masked(data: object) -> bool:
    """Tell whether `data` has masked cells, without importing numpy.ma."""
    masked = sys.modules.get("numpy.ma")
    return masked is not None and isinstance(data, masked.MaskedArray) and masked.is_masked(data)


def as_array(data: Any) -> Array:
    """Return a plain NumPy array or a canonical CSR array, sharing memory where possible."""
    if is_sparse(data):
        return _canonical_csr(data)
    if is_masked(data):
        stored = as_array(data.filled(0))
        return np.where(data.mask, np.nan, stored.astype(output_type(real_type(stored.dtype))))
    try:
        # NumPy would drop the masks of the arrays in a list.
        if isinstance(data, list | tuple) and np.ma.MaskedArray in set(map(type, data)):
            return as_array(np.ma.stack(data))
        values = np.asarray(data)
    except IsotropeError:
        raise
    except ValueError as error:
        raise IsotropeError(_ragged(data)) from error
    return _from_objects(values) if values.dtype.kind == "O" and values.ndim else values


def _canonical_csr(matrix: Any) -> Array:
    """Return a 2-D CSR array with sorted, distinct indices, and leave `matrix` as it is."""
    from scipy import sparse

    dtype = real_type(matrix.dtype)
    if matrix.ndim != 2:
        matrix = sparse.coo_array(matrix).reshape(matrix.shape[0], -1)
    rows = sparse.csr_array(matrix)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows.astype(dtype, copy=False)


def _from_objects(values: Array) -> Array:
    if values.size and isinstance(values.flat[0], np.ndarray | list | tuple):
        return as_array(values.tolist())
    kinds = set(map(type, values.flat))
    blank = getattr(sys.modules.get("pandas"), "NA", None)
    if blank is not None and type(blank) in kinds:
        return _from_objects(np.frompyfunc(lambda x: None if x is blank else x, 1, 1)(values))
    strangers = {kind for kind in kinds if not issubclass(kind, _NUMBERS)}
    if strangers:
        index, cell = next(item for item in np.ndenumerate(values) if type(item[1]) in strangers)
        raise IsotropeError(
            f"The data holds {cell!r:.60} at index {list(index)}, which is not a real number.\n"
            "Correct the cell, or use None or NaN where it is missing."
        )
    try:
        return values.astype(np.float64)
    except OverflowError as error:
        raise IsotropeError("The data holds a number too large for float64. Rescale it.") from error


def _ragged(samples: Any) -> str:
    remedy = "Give every row the same shape."
    sizes = [len(sample) if hasattr(sample, "__len__") else 1 for sample in samples]
    for row, size in enumerate(sizes):
        if size != sizes[0]:
            return f"Row {row} has {size} values, but row 0 has {sizes[0]}. {remedy}"
    return f"The rows differ in shape. {remedy}"
