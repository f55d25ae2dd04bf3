"""The few primitives that differ between NumPy, SciPy's sparse arrays, our kernels and torch.

Everything else is written with what all of them share: `@`, `.T`, slicing and arithmetic.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from isotrope._backends.compiled import VARIANT, CompiledBackend, CompiledSparseBackend
from isotrope._backends.dense import BFLOAT16 as BFLOAT16
from isotrope._backends.dense import NUMPY
from isotrope._backends.dense import Array as Array
from isotrope._backends.dense import Backend as Backend
from isotrope._backends.dense import Floats as Floats
from isotrope._backends.dense import widened as widened
from isotrope._backends.sparse import SparseBackend

ROUNDOFF_32, ROUNDOFF_64 = 2.0**-24, 2.0**-53

DENSE = CompiledBackend() if VARIANT else NUMPY
_SPARSE = CompiledSparseBackend() if VARIANT else SparseBackend()


def is_sparse(values: object) -> bool:
    """Tell whether `values` is a SciPy sparse matrix or array, without importing SciPy."""
    sparse = None if isinstance(values, np.ndarray) else sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(values))


def is_tensor(values: object) -> bool:
    """Tell whether `values` is a torch tensor, without importing torch."""
    return isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ()))


def backend_of(values: Array) -> Backend:
    """Return the primitives that work on `values`."""
    if isinstance(values, np.ndarray):
        return DENSE
    if is_tensor(values):
        from isotrope._backends.torch import backend_on

        return backend_on(values.device)
    return _SPARSE if is_sparse(values) else DENSE


def output_type(stored: np.dtype[Any]) -> np.dtype[Any]:
    """Return float32 for the types that it holds exactly, and float64 for the others."""
    is_float32 = stored.itemsize <= (4 if stored.kind == "f" else 2)
    return np.dtype(np.float32 if is_float32 else np.float64)


def pooled_roundoff(roundoffs: Sequence[float], n_rows: Sequence[float]) -> float:
    """Return the unit roundoff of parts together: the variances of their rounding add up."""
    if len(set(roundoffs)) == 1:
        return roundoffs[0]
    return float(np.sqrt(np.average(np.square(roundoffs), weights=n_rows)))
