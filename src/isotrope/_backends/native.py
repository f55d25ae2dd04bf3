"""NumPy and CSR blocks, with each step done by a compiled kernel wherever that beats BLAS.

`compiled` binds the C. This module decides which steps it gets.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isotrope._backends import compiled
from isotrope._backends.affine import Affine
from isotrope._backends.dense import Array, Backend, Floats
from isotrope._backends.sparse import SparseBackend


class NativeBackend(Backend):
    kernels = compiled.VARIANT

    def applier(self, affine: Affine, output: DTypeLike) -> Callable[[Array, Array], bool]:
        is_plain = len(affine.factors) == 1 and affine.diagonal is None and not affine.center_rows
        pays = is_plain and compiled.apply_pays(*affine.factors[0].shape)
        if not pays or affine.working_type(output) != output:
            return super().applier(affine, output)
        packed = compiled.pack(
            affine.factors[0].astype(output, copy=False), affine.shift, affine.bias
        )
        by_numpy: list[Callable[[Array, Array], bool]] = []

        def apply(values: Array, out: Array) -> bool:
            if compiled.takes(values) and out.strides[1] == out.itemsize:
                return compiled.apply(values, packed, out)
            if not by_numpy:
                by_numpy.append(Backend.applier(self, affine, output))
            return by_numpy[0](values, out)

        return apply

    def normal_product(self, vectors: Array, shift: Floats) -> Callable[[Array, Any], Any]:
        by_numpy = super().normal_product(vectors, shift)
        if not compiled.apply_pays(*vectors.shape):
            return by_numpy
        packed = compiled.pack(vectors, shift)

        def multiply(values: Array, weights: Floats | None) -> tuple[Array, Array]:
            found = compiled.normal_product(values, packed) if weights is None else None
            return by_numpy(values, weights) if found is None else (found[0], None)

        return multiply

    def incomplete_rows(self, values: Array) -> NDArray[np.bool_]:
        if not compiled.takes(values):
            return super().incomplete_rows(values)
        # Only NaN and infinity survive a product with zeros.
        marks, zeros = np.empty((len(values), 1)), np.zeros((values.shape[1], 1))
        compiled.apply(values, compiled.pack(zeros), marks)
        suspects = np.isnan(marks[:, 0])
        suspects[suspects] = np.isnan(self.to_numpy(values[suspects])).any(axis=1)
        return suspects


class NativeSparseBackend(SparseBackend):
    kernels = compiled.VARIANT

    def applier(self, affine: Affine, output: DTypeLike) -> Callable[[Array, Array], bool]:
        is_plain = len(affine.factors) == 1 and affine.diagonal is None and not affine.center_rows
        can_fold = np.dtype(output) == np.float64 or affine.shift_can_fold
        pays = is_plain and can_fold and compiled.sparse_pays(*affine.factors[0].shape)
        if not pays or affine.working_type(output) != output:
            return super().applier(affine, output)
        folded = affine.with_shift(None)
        packed = compiled.pack(folded.factors[0].astype(output), None, folded.bias)

        def apply(values: Array, out: Array) -> bool:
            values = self.cast(values, output)
            if compiled.takes_sparse(values):
                return compiled.sparse_apply(values, packed, out)
            return SparseBackend.applier(self, affine, output)(values, out)

        return apply

    def normal_product(self, vectors: Array, shift: Floats) -> Callable[[Array, Any], Any]:
        by_scipy = super().normal_product(vectors, shift)
        if not compiled.sparse_pays(*vectors.shape):
            return by_scipy
        packed = compiled.pack(vectors, shift)

        def multiply(values: Array, weights: Floats | None) -> tuple[Array, Array]:
            found = None
            if weights is None:
                stored = values if values.dtype.char in "fd" else self.cast(values, vectors.dtype)
                found = compiled.normal_product(stored, packed)
            return by_scipy(values, weights) if found is None else found

        return multiply
