"""The primitives for blocks in SciPy's CSR format. Results other than blocks are NumPy arrays."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isotrope._backends.dense import Array, Backend, Floats

Sparse: TypeAlias = Any
"""A CSR array. SciPy ships no types."""


class SparseBackend(Backend):
    keeps_zeros = True

    def to_numpy(self, values: Sparse) -> NDArray[Any]:
        return np.asarray(values if isinstance(values, np.ndarray) else values.toarray())

    def concatenate(self, blocks: Sequence[Sparse]) -> Sparse:
        from scipy import sparse

        return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")

    def row_range(self, values: Sparse, start: int, stop: int) -> Sparse:
        if start == 0 and stop >= values.shape[0]:
            return copy.copy(values)
        pointers = values.indptr[start : stop + 1]
        stored = slice(pointers[0], pointers[-1])
        parts = (
            _detached(values.data[stored]),
            _detached(values.indices[stored]),
            pointers - pointers[0],
        )
        return type(values)(parts, shape=(len(pointers) - 1, values.shape[1]))

    def cast(self, values: Sparse, dtype: DTypeLike) -> Sparse:
        if values.dtype == dtype:
            return values
        cast: Sparse = self.row_range(values, 0, values.shape[0])
        cast.data = values.data.astype(dtype)
        return cast

    def shifted(self, values: Sparse, shift: NDArray[Any], spare: Array | None = None) -> Array:
        dense = values.toarray()
        return super().shifted(dense, shift, dense if dense.dtype == shift.dtype else None)

    def product(self, left: Array, right: Array, out: Array) -> None:
        out[...] = left @ right

    def column_range(self, values: Sparse) -> tuple[Floats, Floats]:
        stored = values.data.astype(np.float64)
        has_zero = np.bincount(values.indices, minlength=values.shape[1]) < values.shape[0]
        low, high = np.where(has_zero, 0.0, np.inf), np.where(has_zero, 0.0, -np.inf)
        np.fmin.at(low, values.indices, stored)
        np.fmax.at(high, values.indices, stored)
        return low, high

    def exponent_sums(self, values: Sparse) -> tuple[Floats, Floats]:
        sums, counts = (
            np.bincount(values.indices, terms, values.shape[1]).astype(np.float64)
            for terms in (np.frexp(values.data)[1], np.abs(values.data) > 0)
        )
        return sums, counts

    def all_finite(self, values: Sparse) -> bool:
        return super().all_finite(values if isinstance(values, np.ndarray) else values.data)

    def find(self, values: Sparse, test: Callable[[Array], Array]) -> tuple[Array, Array]:
        found = np.flatnonzero(test(values.data))
        return np.searchsorted(values.indptr, found, side="right") - 1, values.indices[found]


def _detached(view: NDArray[Any]) -> NDArray[Any]:
    """Hide that this is a small view of a large array, which SciPy would copy at each transpose."""
    return np.asarray(view.data)[:]
