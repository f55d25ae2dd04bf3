"""NumPy and CSR blocks, with each step done by a compiled kernel wherever that beats BLAS.

`compiled` binds the C. This module decides which steps it gets.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isotrope._backends import compiled
from isotrope._backends.affine import Affine
from isotrope._backends.block_moments import (
    BlockMoments,
    MomentsWanted,
    Product,
    add_levels,
)
from isotrope._backends.dense import Array, Backend, Floats
from isotrope._backends.sparse import SparseBackend

# From this width on, looking for pixels that are held as floats costs little beside their product.
_WIDE_ENOUGH_TO_LOOK = 1024


class NativeBackend(Backend):
    kernels = compiled.VARIANT

    def block_moments(
        self, values: Array, weights: Floats | None, wanted: MomentsWanted
    ) -> BlockMoments | None:
        if weights is None and wanted.form != "factor" and compiled.takes(values):
            values, precision = _cheapest(values, wanted)
            is_product = wanted.form == "product"
            if not is_product or compiled.moments_pay(values.shape[1], precision):
                return self._swept(values, precision, wanted)
        return super().block_moments(values, weights, wanted)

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

    def _swept(
        self, values: Array, precision: compiled.Precision, wanted: MomentsWanted
    ) -> BlockMoments | None:
        shift = self.rough_mean(values, "float64")
        if values.itemsize == 1:
            shift = np.rint(shift)
        swept = compiled.moments(
            values,
            shift,
            precision,
            center_rows=wanted.center_rows and precision != "exact",
            ranges=wanted.ranges,
            seed=wanted.seed,
            product=wanted.form == "product",
        )
        if swept is not None and not swept.finite:
            return None
        if swept is None or not (swept.squares > 1e-290).all():
            is_constant = swept is not None and not swept.squares[swept.squares <= 1e-290].any()
            if not is_constant or (values.itemsize == 8 and not _are_constant(values, swept)):
                # The twin can tell overflow and underflow from a column that does not vary.
                return super().block_moments(values, None, replace(wanted, precision="float64"))
        assert swept is not None
        n_rows, squares = len(values), swept.squares
        found = BlockMoments(float(n_rows), shift, swept.sums / n_rows, squares, squares > 0)
        found.product = product = Product(swept.product)
        if wanted.form != "product":
            found.product = None
        if wanted.ranges:
            found.low, found.high = swept.lowest, swept.highest
        if precision == "float32":
            product.checked, product.checked_squares = slice(None), squares
        elif precision == "int16":
            product.largest_steps, product.summed_steps = (
                swept.largest_step_square,
                swept.step_squares,
            )
        if wanted.center_rows and precision == "exact":
            _remove_row_means(found, product.matrix)
        elif wanted.center_rows:
            add_levels(found, swept.row_mean_sum / n_rows, swept.row_mean_squares / n_rows)
        return found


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


def _cheapest(values: Array, wanted: MomentsWanted) -> tuple[Array, Any]:
    """Return the values and the precision to sweep them in. Whole bytes need no rounding."""
    n_features = values.shape[1]
    if wanted.form != "product":
        return values, "float64"
    if wanted.center_rows and (wanted.ranges or wanted.precision == "float64"):
        return values, wanted.precision
    if values.dtype.kind == "f" and n_features >= _WIDE_ENOUGH_TO_LOOK and _are_bytes(values[:8]):
        as_bytes = values.astype(np.uint8)
        values = as_bytes if (as_bytes == values).all() else values
    return values, "exact" if values.itemsize == 1 else wanted.precision


def _are_bytes(values: Array) -> bool:
    return bool((values.astype(np.uint8) == values).all())


def _are_constant(values: Array, swept: Any) -> bool:
    """Tell whether the columns without squares have none because all their values are equal."""
    quiet = values[:, swept.squares == 0]
    return bool((quiet == quiet[0]).all())


def _remove_row_means(found: BlockMoments, product: Floats) -> None:
    """Taking each row's mean from y takes the row and column means from its exact product."""
    means, level = product.mean(axis=0), float(found.offset.mean())
    overall = float(means.mean())
    product -= means
    product -= (means - overall)[:, None]
    found.offset, found.squares = found.offset - level, product.diagonal().copy()
    found.varies = found.squares > 0
    add_levels(found, level, overall / found.weight)
