"""The few primitives that differ between NumPy, SciPy's sparse arrays, our kernels and torch.

Everything else is written with what all of them share: `@`, `.T`, slicing and arithmetic.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from isotrope._arrays.compiled import VARIANT
from isotrope._arrays.dense import NUMPY, Array, Floats, Library
from isotrope._arrays.native import NativeLibrary, NativeSparseLibrary
from isotrope._arrays.sparse import SparseLibrary

__all__ = [
    "DENSE",
    "ROUNDOFF_32",
    "ROUNDOFF_64",
    "Array",
    "Floats",
    "Library",
    "is_sparse",
    "is_tensor",
    "library_of",
    "output_type",
    "pooled_roundoff",
]

ROUNDOFF_32, ROUNDOFF_64 = 2.0**-24, 2.0**-53

DENSE = NativeLibrary() if VARIANT else NUMPY
_SPARSE = NativeSparseLibrary() if VARIANT else SparseLibrary()


def is_sparse(values: object) -> bool:
    """Tell whether `values` is a SciPy sparse matrix or array, without importing SciPy."""
    sparse = None if isinstance(values, np.ndarray) else sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(values))


def is_tensor(values: object) -> bool:
    """Tell whether `values` is a torch tensor, without importing torch."""
    return isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ()))


def library_of(values: Array) -> Library:
    """Return the primitives that work on `values`."""
    if isinstance(values, np.ndarray):
        return DENSE
    if is_tensor(values):
        from isotrope._arrays.torch import library_on

        return library_on(values.device)
    return _SPARSE if is_sparse(values) else DENSE


def output_type(stored: np.dtype[Any]) -> np.dtype[Any]:
    """Return float32 for the types that it holds exactly, and float64 for the others."""
    narrow = stored.itemsize <= (4 if stored.kind == "f" else 2)
    return np.dtype(np.float32 if narrow else np.float64)


def pooled_roundoff(roundoffs: Sequence[float], n_rows: Sequence[float]) -> float:
    """Return the unit roundoff of parts together: the variances of their rounding add up."""
    if len(set(roundoffs)) == 1:
        return roundoffs[0]
    return float(np.sqrt(np.average(np.square(roundoffs), weights=n_rows)))
