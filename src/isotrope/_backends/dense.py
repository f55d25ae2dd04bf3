"""The whole steps and the primitives for NumPy arrays, which other backends override."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isotrope._backends.affine import Affine, Applier
from isotrope._base.threads import WIDEST_THREADED, on_one_thread

Array: TypeAlias = NDArray[Any]
"""A NumPy array, or a CSR array or a tensor in its place. Code that takes any of them is checked
against NumPy's interface, and leaves to a `Backend` whatever the three do not share."""

Floats: TypeAlias = NDArray[np.float64]
Apply = Callable[[Any, Any], bool]
"""`apply(values, out)` writes the results of a block, and tells whether all are finite."""
Multiply = Callable[[Any, Floats | None], tuple[Any, Any]]

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
"""The bits of bfloat16, which NumPy lacks. Arithmetic on them fails until they are `widened`."""

# The most that one call maps without our threads: by its cost, or else by its rows and values.
_ONE_THREAD_COST, _FEW_BATCH_ROWS, _FEW_BATCH_VALUES = 1 << 26, 2048, 1 << 22
_LONG_ROW, _FEW_ROWS = 8192, 64


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """Return bfloat16 values as float32, and any others as they are."""
    if values.dtype != BFLOAT16:
        return values
    return np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)


class Backend:
    """Primitives on blocks of rows. Types are always given as NumPy types."""

    keeps_zeros = False
    """Whether products cost less while zeros stay zeros."""

    is_parallel = False
    """Whether each operation fills its device alone, so that one thread should do them all."""

    block_values = 0
    """The fewest values in a block that keep the device busy."""

    kernels: str | None = None
    """The instructions of the compiled kernels, if this backend uses any."""

    def applier(self, affine: Affine, output: DTypeLike) -> Apply:
        """Return `apply(values, out)`, which maps a block and tells whether `out` is finite."""
        return Applier(affine, self, output)

    def for_one_block(self, n_rows: int, affine: Affine) -> "Backend | None":
        """Return the backend that maps these rows in one call, unless they need our threads."""
        is_few = n_rows <= min(_FEW_BATCH_ROWS, _FEW_BATCH_VALUES // (affine.n_in + affine.n_out))
        return self if is_few or n_rows * affine.cost <= _ONE_THREAD_COST else None

    def normal_product(self, vectors: Array, shift: Floats) -> Multiply:
        """Return `multiply(values, weights)`, which gives yᵀs for s = w y @ vectors, y = x − shift.

        A backend that keeps zeros gives xᵀs instead, and beside it the sums of s, and not None.
        """
        if self.keeps_zeros:
            # SciPy adds up a whole column term by term, which float32 cannot do accurately.
            vectors = vectors.astype(np.float64, copy=False)
        lifted, dtype = self.from_numpy(vectors), vectors.dtype
        rounded = np.zeros(1, dtype) if self.keeps_zeros else shift.astype(dtype)
        remainder = shift - rounded
        offsets = self.from_numpy((remainder @ vectors).astype(dtype))

        def multiply(values: Array, weights: Floats | None) -> tuple[Array, Array | None]:
            y = self.shifted(values, rounded) if rounded.any() else self.cast(values, dtype)
            scores = y @ lifted - offsets
            if weights is not None:
                scores *= self.from_numpy(weights.astype(dtype)[:, None])
            sums = self.to_numpy(scores).sum(axis=0, dtype=np.float64)
            product = self.to_numpy(scores.T @ y).T
            if self.keeps_zeros:
                return product, sums
            return product - np.outer(remainder, sums), None

        return multiply

    def arithmetic(self) -> AbstractContextManager[Any]:
        """Return the context in which one thread works on a block.

        Overflow and NaN pass quietly in it, because callers check their results.
        """
        return np.errstate(all="ignore")

    def to_numpy(self, values: Array) -> NDArray[Any]:
        """Return the values as a dense array on the host."""
        return widened(np.asarray(values))

    def from_numpy(self, values: NDArray[Any]) -> Array:
        """Return a dense array that can be combined with this backend's blocks."""
        return values

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Return an uninitialised dense array."""
        return np.empty(shape, dtype)

    def assign(self, target: Array, values: Array) -> None:
        """Copy dense values into `target`. Either of them may be a NumPy array."""
        target[...] = values

    def concatenate(self, blocks: Sequence[Array]) -> Array:
        """Join blocks of rows."""
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def row_range(self, values: Array, start: int, stop: int) -> Array:
        """Return consecutive rows without copying them."""
        return values[start:stop]

    def cast(self, values: Array, dtype: DTypeLike) -> Array:
        """Return the values in `dtype`, ready for products. They may be the caller's own."""
        cast = np.asarray(widened(values), dtype)
        suits_blas = cast.flags.aligned and cast.itemsize in cast.strides and min(cast.strides) > 0
        return cast if suits_blas else cast.copy()

    def shifted(self, values: Array, shift: NDArray[Any], spare: Array | None = None) -> Array:
        """Return values − shift as a dense array of the shift's type, which may reuse `spare`.

        The difference is rounded, and never the values before it is taken.
        """
        if (
            values.dtype != shift.dtype
            and self.is_wide_integer(values)
            and abs(shift).max() > 2**52
        ):
            # float64 holds all but the last 11 bits exactly.
            last_bits = values & 2047
            result = self._subtract(values - last_bits, shift, spare)
            result += last_bits
            return result
        return self._subtract(values, shift, spare)

    def is_wide_integer(self, values: Array) -> bool:
        """Tell whether the values are integers that float64 may round."""
        return bool(values.dtype.kind in "iu" and values.dtype.itemsize == 8)

    def _subtract(self, values: Array, shift: NDArray[Any], spare: Array | None) -> Array:
        values = widened(values)
        out = np.empty_like(values, shift.dtype) if spare is None else spare[: len(values)]
        _with_each_row(np.subtract, values, shift, out)
        return out

    def product(self, left: Array, right: Array, out: Array) -> None:
        """Write left @ right into `out`."""
        np.matmul(left, right, out=out)

    def symmetric_product(self, values: Array) -> NDArray[Any]:
        """Return valuesᵀ @ values, on the host."""
        if len(values) <= _FEW_ROWS:
            # For so few rows, NumPy's copying of one triangle to the other would take the longest.
            return np.asarray(np.dot(values.T.copy(), values))
        if values.shape[1] > WIDEST_THREADED:
            return np.asarray(on_one_thread(np.matmul, values.T, values))
        return np.asarray(values.T @ values)

    def add_to_rows(self, values: Array, row: Array) -> None:
        """Add `row` to each row of `values`, in place."""
        _with_each_row(np.add, values, row, values)

    def triangular_factor(self, values: Array) -> Floats:
        """Return the R of a QR factorisation of float64 values, on the host."""
        return np.asarray(np.linalg.qr(values, mode="r"))

    def column_range(self, values: Array) -> tuple[Floats, Floats]:
        """Return each column's least and greatest value, on the host."""
        return values.min(axis=0).astype(np.float64), values.max(axis=0).astype(np.float64)

    def exponent_sums(self, values: Array) -> tuple[Floats, Floats]:
        """Return each column's sum and count of binary exponents, but for zeros and NaN."""
        sizes = np.abs(self.cast(values, np.float32))
        return np.frexp(sizes)[1].sum(axis=0, dtype=float), (sizes > 0).sum(axis=0, dtype=float)

    def all_finite(self, values: Array) -> bool:
        """Tell whether the values hold no NaN and no infinity."""
        # BLAS is the fastest way through them, but its sum can overflow on finite values too.
        suits_blas = values.dtype.char in "fd" and values.flags.c_contiguous
        return (suits_blas and math.isfinite(np.vdot(values, values))) or bool(
            np.isfinite(widened(values)).all()
        )

    def incomplete_rows(self, values: Array) -> NDArray[np.bool_]:
        """Tell, on the host, which rows hold a NaN."""
        incomplete = np.zeros(values.shape[0], bool)
        incomplete[self.find(values, np.isnan)[0]] = True
        return incomplete

    def find(self, values: Array, test: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Return the rows and columns, on the host, of the non-finite cells that pass `test`."""
        # np.nonzero is many times slower on a matrix.
        return np.divmod(np.flatnonzero(test(self.to_numpy(values))), values.shape[1])

    def filled(self, values: Array, fill: Floats | None) -> Array:
        """Return the values with each column's `fill`, if there is one, in place of NaN."""
        if fill is None or self.all_finite(values):
            return values
        at_rows, at_columns = self.find(values, np.isnan)
        return self.with_cells(values, at_rows, at_columns, fill[at_columns])

    def with_cells(self, values: Array, at_rows: Any, at_columns: Any, cells: Array) -> Array:
        """Return a copy, in the type of `cells`, with cells that `find` found replaced."""
        values = widened(values) if isinstance(values, np.ndarray) else values
        edited = values.astype(np.promote_types(values.dtype, cells.dtype))
        edited[at_rows, at_columns] = cells
        return edited

    def column_squares(self, values: Array) -> Floats:
        """Return each column's sum of squares, summed in float64, on the host."""
        return np.asarray(np.einsum("ij,ij->j", values, values, dtype=np.float64))

    def flat_view(self, target: Array, dtype: DTypeLike) -> Array | None:
        """Return (m, ...) samples as an (m, d) view that products can write to, if there is one."""
        direct = (
            isinstance(target, np.ndarray) and target.dtype == dtype and target.flags.c_contiguous
        )
        return np.asarray(target).reshape(len(target), -1) if direct else None


NUMPY = Backend()


def _with_each_row(operation: np.ufunc, values: Array, row: Array, out: Array) -> None:
    """Apply an operation to each row. NumPy is slow along short rows, so join them."""
    dtype = np.float64 if values.itemsize == 8 else out.dtype
    is_large = values.size >= 8 * _LONG_ROW and row.shape == values.shape[1:]
    if is_large and len(row) < _LONG_ROW and values.flags.c_contiguous and out.flags.c_contiguous:
        count = -(-_LONG_ROW // len(row))
        whole, long_row = len(values) - len(values) % count, row[None].repeat(count, 0).ravel()
        joined, target = (rows[:whole].reshape(-1, len(long_row)) for rows in (values, out))
        operation(joined, long_row, out=target, dtype=dtype, casting="unsafe")
        values, out = values[whole:], out[whole:]
    operation(values, row, out=out, dtype=dtype, casting="unsafe")
