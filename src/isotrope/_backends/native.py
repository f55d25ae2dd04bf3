"""NumPy and CSR blocks, with each step done by a compiled kernel wherever that beats BLAS.

`compiled` binds the C. This module decides which steps it gets.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isotrope._backends import compiled
from isotrope._backends.affine import Affine
from isotrope._backends.compiled import Apply
from isotrope._backends.dense import NUMPY, Array, Backend, Floats
from isotrope._backends.sparse import SparseBackend
from isotrope._base.threads import allowed_threads, threads_for

_THREADED_BLAS_COST, _THREADED_BLAS_ROWS = 1 << 23, 48
# BLAS is faster with a larger matrix, unless it is a triangle, whose zeros the kernel skips.
_LARGEST_DENSE_MAP = 1 << 21
# Beyond this, the vectors and their float64 product are too far from the core for short panels.
_LARGEST_NORMAL_PRODUCT = 1 << 20


def _is_one_product(affine: Affine, output: DTypeLike, is_folded: bool = False) -> bool:
    is_plain = len(affine.factors) == 1 and affine.diagonal is None and not affine.restore_rows
    return is_plain and affine.working_type(output, is_folded) == output


def _on_demand(make: Callable[..., Callable[..., Any]], *arguments: Any) -> Callable[..., Any]:
    """Return `make(*arguments)`, which copies the matrices only if it is ever called."""
    made: list[Callable[..., Any]] = []

    def call(*given: Any) -> Any:
        made[:] = made or [make(*arguments)]
        return made[0](*given)

    return call


class NativeBackend(Backend):
    kernels = compiled.VARIANT

    def applier(self, affine: Affine, output: DTypeLike) -> Apply:
        if not (_is_one_product(affine, output) and compiled.apply_pays(*affine.factors[0].shape)):
            return super().applier(affine, output)
        if affine.factors[0].size > _LARGEST_DENSE_MAP and affine.factors[0][-1, 0]:
            return super().applier(affine, output)
        if affine.center_rows and affine.shift is not None:
            # The kernel centres the rows after their shift, which removes the shift's mean too.
            affine = affine.with_shift(affine.shift - affine.shift.mean())
        kernel = compiled.applier(
            affine.factors[0],
            output,
            affine.shift,
            affine.bias,
            fill=affine.fill,
            metric=affine.metric,
            center_rows=affine.center_rows,
        )
        fallback, types = _on_demand(super().applier, affine, output), compiled.TYPES
        return lambda values, out: (kernel if values.dtype in types else fallback)(values, out)

    def for_one_block(self, n_rows: int, affine: Affine) -> Backend | None:
        backend, cost = super().for_one_block(n_rows, affine), n_rows * affine.cost
        # The kernels use one core, and BLAS's threads start sooner than ours.
        suits_blas = affine.n_out >= 32 and affine.fill is None and not affine.center_rows
        is_large = cost >= _THREADED_BLAS_COST and n_rows >= _THREADED_BLAS_ROWS
        if backend and suits_blas and is_large and allowed_threads() > 1:
            return NUMPY
        return backend if threads_for(cost, has_kernels=True) == 1 else None

    def normal_product(self, vectors: Array, shift: Floats) -> Callable[[Array, Any], Any]:
        if not compiled.apply_pays(*vectors.shape) or vectors.size > _LARGEST_NORMAL_PRODUCT:
            return super().normal_product(vectors, shift)
        kernel = compiled.normal_product(vectors, shift)
        fallback = _on_demand(super().normal_product, vectors, shift)
        return lambda values, weights: (
            (kernel(values, weights), None) if compiled.takes(values) else fallback(values, weights)
        )

    def incomplete_rows(self, values: Array) -> NDArray[np.bool_]:
        if not compiled.takes(values):
            return super().incomplete_rows(values)
        # Only NaN and infinity survive a product with zeros.
        marks, zeros = np.empty((len(values), 1)), np.zeros((values.shape[1], 1))
        compiled.applier(zeros, np.float64)(values, marks)
        suspects = np.isnan(marks[:, 0])
        suspects[suspects] = np.isnan(self.to_numpy(values[suspects])).any(axis=1)
        return suspects


class NativeSparseBackend(SparseBackend):
    kernels = compiled.VARIANT

    def applier(self, affine: Affine, output: DTypeLike) -> Apply:
        can_fold = affine.metric is None and not affine.center_rows
        is_plain = can_fold and _is_one_product(affine, output, is_folded=True)
        if not (is_plain and compiled.sparse_pays(*affine.factors[0].shape)):
            return super().applier(affine, output)
        kernel = compiled.sparse_applier(affine.factors[0], output, affine.with_shift(None).bias)
        fallback = _on_demand(super().applier, affine, output)

        def apply(values: Array, out: Array) -> bool:
            values = self.cast(values, output)
            # The fallback also fills in missing cells.
            return (compiled.takes_sparse(values) and kernel(values, out)) or fallback(values, out)

        return apply

    def normal_product(self, vectors: Array, shift: Floats) -> Callable[[Array, Any], Any]:
        if not compiled.sparse_pays(*vectors.shape):
            return super().normal_product(vectors, shift)
        kernel = compiled.sparse_normal_product(vectors, shift)
        fallback = _on_demand(super().normal_product, vectors, shift)

        def multiply(values: Array, weights: Floats | None) -> Any:
            values = values if values.dtype.char in "fd" else self.cast(values, vectors.dtype)
            return (kernel if compiled.takes_sparse(values) else fallback)(values, weights)

        return multiply
