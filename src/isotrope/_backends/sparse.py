"""The primitives for blocks in SciPy's CSR format. Results other than blocks are NumPy arrays."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isotrope._backends.block_moments import BlockMoments, MomentsWanted
from isotrope._backends.dense import Array, Backend, Floats


class SparseBackend(Backend):
    keeps_zeros = True

    def block_moments(
        self, values: Array, weights: Floats | None, wanted: MomentsWanted
    ) -> BlockMoments | None:
        """Take squares in time proportional to the stored values: an absent one is −origin."""
        if wanted.form != "squares" or wanted.center_rows:
            return super().block_moments(values, weights, wanted)
        if not self.all_finite(values):
            return None
        n_rows, ones = values.shape[0], np.ones(values.shape[0])
        each = ones if weights is None else weights
        weight, stored = float(each.sum()), self.cast(values, np.float64)
        origin, pattern = (each @ stored) / weight, copy.copy(stored)
        pattern.data = stored.data * stored.data
        squares = each @ pattern
        is_ordinary = (weight * origin**2 <= 0.9 * squares).all() and pattern.data.all()
        if is_ordinary and not wanted.ranges:
            # Most columns are mostly 0, so that nothing cancels about that origin.
            return BlockMoments(weight, np.zeros(len(origin)), origin, squares, squares > 0)

        pattern.data = np.ones(len(stored.data))
        absent = n_rows - ones @ pattern
        if weights is not None:
            absent = np.maximum(weight - weights @ pattern, 0) * (absent > 0)
        pattern.data = stored.data - origin.take(stored.indices)
        offset = (each @ pattern - absent * origin) / weight
        pattern.data *= pattern.data
        squares = each @ pattern + absent * origin**2
        varies = (squares > weight * offset**2) | ((absent > 0) & (origin != 0))
        found = BlockMoments(weight, origin, offset, squares, varies)
        if wanted.ranges:
            found.low, found.high = (bound - origin for bound in self.column_range(values))
        return found

    def to_numpy(self, values: Array) -> NDArray[Any]:
        return np.asarray(values.toarray() if hasattr(values, "toarray") else values)

    def concatenate(self, blocks: Sequence[Array]) -> Array:
        from scipy import sparse

        return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")

    def row_range(self, values: Array, start: int, stop: int) -> Array:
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

    def cast(self, values: Array, dtype: DTypeLike) -> Array:
        if values.dtype == dtype:
            return values
        cast = self.row_range(values, 0, values.shape[0])
        cast.data = values.data.astype(dtype)
        return cast

    def shifted(self, values: Array, shift: NDArray[Any], spare: Array = None) -> Array:
        dense = values.toarray()
        return super().shifted(dense, shift, dense if dense.dtype == shift.dtype else None)

    def product(self, left: Array, right: Array, out: Array) -> None:
        out[...] = left @ right

    def column_range(self, values: Array) -> tuple[Floats, Floats]:
        stored = values.data.astype(np.float64)
        has_zero = np.bincount(values.indices, minlength=values.shape[1]) < values.shape[0]
        low, high = np.where(has_zero, 0.0, np.inf), np.where(has_zero, 0.0, -np.inf)
        np.minimum.at(low, values.indices, stored)
        np.maximum.at(high, values.indices, stored)
        return low, high

    def all_finite(self, values: Array) -> bool:
        return super().all_finite(values if isinstance(values, np.ndarray) else values.data)

    def find(self, values: Array, test: Callable[[Array], Array]) -> tuple[Array, Array]:
        found = np.flatnonzero(test(values.data))
        return np.searchsorted(values.indptr, found, side="right") - 1, values.indices[found]


def _detached(view: NDArray[Any]) -> NDArray[Any]:
    """Hide that this is a small view of a large array, which SciPy would copy at each transpose."""
    return np.asarray(view.data)[:]
