"""The compiled kernels, and backends that use them wherever that beats BLAS.

Their C is in kernels/. Each runs on one thread, without the GIL.

`VARIANT` names the instructions in use. It is None where the kernels were not built, where the
processor lacks the instructions, or where ISOTROPE_KERNELS is "none"; NumPy then does every job.
"""

import importlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isotrope._backends.affine import Affine
from isotrope._backends.dense import BFLOAT16, NUMPY, Array, Backend, Floats, Multiply
from isotrope._backends.dense import Apply as Apply
from isotrope._backends.sparse import Sparse, SparseBackend
from isotrope._base.errors import IsotropeError
from isotrope._base.threads import allowed_threads, threads_for

# These mirror kernels.h.
Precision = Literal["float64", "float32", "int16", "exact"]
TYPES = frozenset([BFLOAT16, *map(np.dtype, ("f8", "f4", "f2", "u2", "i2", "u1", "i1"))])
_PADDING, _CACHE_LINE = 16, 64
_MISSING, _ROW_MEANS, _STATISTICS = 9, 10, 15

SPARSE_TERMS = 1024
"""The most terms that the sparse kernel adds up in float32."""

_THREADED_BLAS_COST, _THREADED_BLAS_ROWS = 1 << 23, 48
# BLAS is faster with a larger matrix, unless it is a triangle, whose zeros the kernel skips.
_LARGEST_DENSE_MAP = 1 << 21
# Beyond this, the vectors and their float64 product are too far from the core for short panels.
_LARGEST_NORMAL_PRODUCT = 1 << 20

try:
    _kernels: Any = importlib.import_module("isotrope._backends._kernels")
except ImportError:
    _kernels = None

#: The bytes in a vector, for each variant that this processor can run, best first.
AVAILABLE: dict[str, int] = _kernels.variants() if _kernels else {}

_WANTED = os.environ.get("ISOTROPE_KERNELS", "").strip().lower()
if _WANTED not in ("", "none", "avx512", "avx2", "neon"):
    raise IsotropeError(
        f'ISOTROPE_KERNELS is "{_WANTED}".', "Set it to none, avx512, avx2 or neon, or unset it."
    )
VARIANT = next((name for name in AVAILABLE if _WANTED in ("", name)), None)
# NEON has not been timed against BLAS. Unless it is asked for, it gets only the dense products in
# which it saves instructions (benchmarks/arm): of this many columns, or half as many in a map.
_WIDEST = 16 if VARIANT == "neon" and not _WANTED else 1 << 28


def takes(values: Any) -> bool:
    """Tell whether the kernels can read `values` as a dense block. Any strides will do."""
    is_matrix = isinstance(values, np.ndarray) and values.ndim == 2 and values.size > 0
    return VARIANT is not None and is_matrix and values.dtype in TYPES


def moments_pay(n_columns: int, precision: Precision) -> bool:
    """Tell whether `moments` beats BLAS, and for int16 whether it beats float32 by enough."""
    if VARIANT is None or n_columns > _WIDEST:
        return False
    return n_columns >= 96 if precision == "int16" else precision == "exact" or n_columns <= 1536


def apply_pays(n_inputs: int, n_outputs: int) -> bool:
    """Tell whether the dense kernels beat a subtraction and BLAS."""
    return VARIANT is not None and n_outputs > 0 and 2 * max(n_inputs, n_outputs) <= _WIDEST


def sparse_pays(n_inputs: int, n_outputs: int) -> bool:
    """Tell whether the sparse kernels beat SciPy. Padding a few outputs can outgrow the cache."""
    return VARIANT is not None and n_outputs > 0 and (n_outputs >= 8 or n_inputs <= 50_000)


class Sweep(NamedTuple):
    """What one sweep finds of rows y with weights w.

    All but `product` come from y in float64, before any rounding. In int16, a value of √w y moves
    by less than its step, with no bias and a variance of at most step² / 4, and zeros stay zeros.
    Each column has one step for each panel of 512 rows.
    """

    product: Floats  #: Σ w y yᵀ, or nothing if it was not asked for
    sums: Floats  #: Σ w y
    squares: Floats  #: Σ w y²
    lowest: Floats  #: if ranges were asked for
    highest: Floats
    weights: Floats  #: Σ w over the cells that are not skipped, if there is a fill
    largest_step_square: Floats  #: zeros except in int16
    step_squares: Floats  #: the sum of step² over the rows
    exponents: Floats  #: the sum of frexp's exponents of the stored values, if asked for
    n_nonzero: Floats  #: how many values are in that sum: all but zeros and NaN
    row_mean_sum: float  #: weighted, of the means of x − shift, if they were taken off
    row_mean_squares: float
    n_filled: int


def moments(
    values: Any,
    shift: Any,
    precision: Precision,
    *,
    weights: Floats | None = None,
    fill: Floats | None = None,
    center_rows: bool = False,
    ranges: bool = False,
    exponents: bool = False,
    seed: int = 0,
    product: bool = True,
) -> Sweep | None:
    """Sweep the rows y = values − shift, less their own means if `center_rows`.

    `fill` holds a number for each column, which replaces its NaN first, or NaN, which skips them.
    A row of weight 0 is skipped, whatever it holds.

    Returns None for a block that the kernels do not take, and for values whose squares are not
    finite, or too large or too small for `precision`. "exact" takes 8-bit values and a whole shift,
    without weights or `center_rows`. Give each block its own `seed`, or their dithers will be the
    same. Without a `product`, the precision must be float64.
    """
    if not takes(values):
        return None
    if precision == "exact":
        is_whole = values.itemsize == 1 and np.array_equal(shift, np.rint(shift).clip(-255, 255))
        if center_rows or weights is not None or not is_whole:
            return None
    d = values.shape[1]
    width = _round_up(d, _PADDING)
    statistics, room = np.empty((_STATISTICS, width)), _aligned(width, width) if product else None
    steps = *map(_float64, (shift, fill, weights)), center_rows
    how = get_args(Precision).index(precision), ranges, exponents, seed
    if not _kernels.moments(VARIANT, values, *steps, *how, statistics, room):
        return None
    square = np.empty((0, 0)) if room is None else room.ravel()[: d * d].reshape(d, d)
    row_means = statistics[_ROW_MEANS, :2].tolist()
    n_filled = 0 if fill is None else int(statistics[_MISSING, :d].sum())
    return Sweep._make((square, *statistics[:_MISSING, :d], *row_means, n_filled))


def observed(values: Any, shift: Floats, weights: Floats | None = None) -> Sweep | None:
    """Sweep for the sums and ranges of the cells that are not NaN."""
    skip = np.full(len(shift), np.nan)
    return moments(values, shift, "float64", weights=weights, fill=skip, ranges=True, product=False)


def encoder(apply: Apply, grid: Floats, bits: int, zero: float | None) -> Apply:
    """Follow a float32 `apply` with the steps of quantise.py, while its results are in the cache.

    `grid` has each output's start and step. Unless `zero` is None, rows get unit length first.
    `out` must be contiguous.
    """
    k = grid.shape[1]
    padded = np.ones((2, _round_up(k, _PADDING)), np.float32)
    padded[:, :k] = grid
    how = k, -1.0 if zero is None else zero, bits, padded

    def encode(values: Any, out: Any) -> bool:
        results = np.empty((len(out), padded.shape[1]), np.float32)
        apply(values, results[:, :k])
        return bool(_kernels.encode(VARIANT, results, len(out), *how, out))

    return encode


class CompiledBackend(Backend):
    kernels = VARIANT

    def applier(self, affine: Affine, output: DTypeLike) -> Apply:
        in_numpy = partial(super().applier, affine, output)
        if not (_is_one_product(affine, output) and apply_pays(*affine.factors[0].shape)):
            return in_numpy()
        if affine.factors[0].size > _LARGEST_DENSE_MAP and affine.factors[0][-1, 0]:
            return in_numpy()
        if affine.center_rows and affine.shift is not None:
            # The kernel centres the rows after their shift, which removes the shift's mean too.
            affine = affine.with_shift(affine.shift - affine.shift.mean())
        return _with_fallback(multiplier(affine, output), in_numpy)

    def for_one_block(self, n_rows: int, affine: Affine) -> Backend | None:
        backend, cost = super().for_one_block(n_rows, affine), n_rows * affine.cost
        # The kernels use one core, and BLAS's threads start sooner than ours.
        suits_blas = affine.n_out >= 32 and affine.fill is None and not affine.center_rows
        is_large = cost >= _THREADED_BLAS_COST and n_rows >= _THREADED_BLAS_ROWS
        if backend and suits_blas and is_large and allowed_threads() > 1:
            return NUMPY
        return backend if threads_for(cost, has_kernels=True) == 1 else None

    def normal_product(self, vectors: Array, shift: Floats) -> Multiply:
        """Take one pass, in the type of the vectors. Short runs of rows are added in float64."""
        (d, k), in_numpy = vectors.shape, partial(super().normal_product, vectors, shift)
        if not apply_pays(d, k) or vectors.size > _LARGEST_NORMAL_PRODUCT:
            return in_numpy()
        kernel = multiplier(Affine(shift, (vectors,), None, None), vectors.dtype)

        def multiply(values: Array, weights: Floats | None) -> tuple[Floats, None]:
            product = _aligned(_round_up(k, 8), _round_up(d, _PADDING))
            kernel(values, product, _float64(weights))
            return product[:k, :d].T, None

        return _with_fallback(multiply, in_numpy)

    def incomplete_rows(self, values: Array) -> NDArray[np.bool_]:
        if not takes(values):
            return super().incomplete_rows(values)
        # Only NaN and infinity survive a product with zeros.
        marks, zeros = np.empty((len(values), 1)), np.zeros((values.shape[1], 1))
        multiplier(Affine(None, (zeros,), None, None), np.float64)(values, marks)
        suspects = np.isnan(marks[:, 0])
        suspects[suspects] = super().incomplete_rows(values[suspects])
        return suspects


class CompiledSparseBackend(SparseBackend):
    kernels = VARIANT

    def applier(self, affine: Affine, output: DTypeLike) -> Apply:
        can_fold = affine.metric is None and not affine.center_rows
        is_plain = can_fold and _is_one_product(affine, output, is_folded=True)
        if not (is_plain and sparse_pays(*affine.factors[0].shape)):
            return super().applier(affine, output)
        kernel = multiplier(affine.with_shift(None), output, is_sparse=True)
        return lambda values, out: kernel(_csr(self.filled(values, affine.fill), output), out)

    def normal_product(self, vectors: Array, shift: Floats) -> Multiply:
        (d, k), dtype = vectors.shape, vectors.dtype
        if not sparse_pays(d, k):
            return super().normal_product(vectors, shift)
        kernel = multiplier(Affine(None, (vectors,), None, -shift @ vectors), dtype, is_sparse=True)
        lanes = AVAILABLE[VARIANT or ""] // dtype.itemsize

        def multiply(values: Sparse, weights: Floats | None) -> tuple[Array, Array]:
            product = _aligned(d + 1, _round_up(k, lanes), dtype)
            kernel(_csr(values, dtype), product, _float64(weights))
            return product[:d, :k], product[d, :k]

        return multiply


def multiplier(affine: Affine, dtype: DTypeLike, *, is_sparse: bool = False) -> Callable[..., bool]:
    """Return what applies a map of one factor, into an `out` of `dtype` with contiguous rows.

    Dense rows are centred after their shift, and the zeros of a triangular factor are skipped.
    Sparse rows get only the factor and the bias. Given weights too, it finds a normal product.
    """
    kind, matrix = (VARIANT, dtype == np.float32, is_sparse), np.asarray(affine.factors[0], float)
    terms = map(_float64, (affine.bias, affine.shift, affine.fill, affine.metric))
    return partial(_kernels.multiply, _kernels.pack(*kind, matrix, *terms, affine.center_rows))


def _is_one_product(affine: Affine, output: DTypeLike, is_folded: bool = False) -> bool:
    is_plain = len(affine.factors) == 1 and affine.diagonal is None and not affine.restore_rows
    return is_plain and affine.working_type(output, is_folded) == output


def _with_fallback(kernel: Callable[..., Any], make: Callable[[], Any]) -> Callable[..., Any]:
    """Leave other types than the kernel's to `make()`, which copies the matrices only if needed."""
    fallback = None

    def call(values: Array, other: Any) -> Any:
        nonlocal fallback
        if values.dtype in TYPES:
            return kernel(values, other)
        fallback = fallback or make()
        return fallback(values, other)

    return call


def _csr(values: Sparse, dtype: DTypeLike) -> tuple[Any, ...]:
    """Return the parts of sparse rows for a kernel, in `dtype` unless they are floats already."""
    rows = values.tocsr()
    data = np.ascontiguousarray(rows.data, None if rows.dtype.char in "fd" else dtype)
    index = np.promote_types(rows.indices.dtype, rows.indptr.dtype)
    indices = (np.ascontiguousarray(part, index) for part in (rows.indices, rows.indptr))
    return data, *indices, rows.shape[1]


def _float64(values: Any) -> Floats | None:
    if values is None:
        return None
    floats = np.ascontiguousarray(values, np.float64)
    return floats if floats.flags.aligned else floats.copy()


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _aligned(height: int, width: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return a matrix that starts on a cache line if it is large, so no vector straddles two."""
    room = np.empty(height * width + _PADDING, dtype)
    start = 0 if room.size < 4096 else -room.ctypes.data % _CACHE_LINE // room.itemsize
    return room[start : start + height * width].reshape(height, width)
