"""The compiled kernels, whose C is in kernels/. Each runs on one thread, without the GIL.

`VARIANT` names the instructions in use. It is None where the kernels were not built, where the
processor lacks the instructions, or where ISOTROPE_KERNELS is "none"; NumPy then does every job.
"""

import importlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isotrope._base.errors import IsotropeError

Floats = NDArray[np.float64]
Apply = Callable[[Any, Any], bool]
"""`apply(values, out)` writes the results of a block, and tells whether all are finite."""
Precision = Literal["float64", "float32", "int16", "exact"]

# These mirror kernels.h.
_PRECISIONS = ("float64", "float32", "int16", "exact")
_IN_STRIPS, _BY_OUTPUT, _BY_INPUT = range(3)
_PADDING = 16
_MISSING, _OBSERVED, _STATISTICS = 8, 9, 11

SPARSE_TERMS = 1024
"""The most terms that the sparse kernel adds up in float32."""

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
"""The bits of bfloat16, which NumPy lacks. Arithmetic on them fails until they are `widened`."""

_FLOATS = frozenset(map(np.dtype, (np.float64, np.float32)))
TYPES = _FLOATS | {BFLOAT16, *map(np.dtype, ("float16", "uint16", "int16", "uint8", "int8"))}
_INDICES = frozenset(map(np.dtype, (np.int32, np.int64)))
_CACHE_LINE = 64

try:
    _kernels: Any = importlib.import_module("isotrope._backends._kernels")
except ImportError:
    _kernels = None

#: The bytes in a vector, for each variant that this processor can run, best first.
AVAILABLE: dict[str, int] = _kernels.variants() if _kernels else {}


def _chosen(wanted: str) -> str | None:
    if wanted not in ("", "none", "avx512", "avx2", "neon"):
        raise IsotropeError(
            f'ISOTROPE_KERNELS is "{wanted}".', "Set it to none, avx512, avx2 or neon, or unset it."
        )
    if wanted:
        return wanted if wanted in AVAILABLE else None
    return next(iter(AVAILABLE), None)


_WANTED = os.environ.get("ISOTROPE_KERNELS", "").strip().lower()
VARIANT = _chosen(_WANTED)
# NEON has not been timed against BLAS. Unless it is asked for, it gets only the dense products in
# which it saves instructions (benchmarks/arm): of this many columns, or half as many in a map.
_WIDEST = 16 if VARIANT == "neon" and not _WANTED else 1 << 28


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """Return bfloat16 values as float32, and any others as they are."""
    if values.dtype != BFLOAT16:
        return values
    return np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)


def takes(values: object) -> bool:
    """Tell whether the kernels can read `values` as a dense block. Any strides will do."""
    return (
        VARIANT is not None
        and isinstance(values, np.ndarray)
        and values.dtype in TYPES
        and values.ndim == 2
        and values.size > 0
    )


def takes_sparse(values: Any) -> bool:
    """Tell whether the kernels can read `values` as a sparse block."""
    return (
        VARIANT is not None
        and getattr(values, "format", None) == "csr"
        and values.ndim == 2
        and 0 not in values.shape
        and values.data.dtype in _FLOATS
        and values.indices.dtype in _INDICES
        and values.indices.dtype == values.indptr.dtype
    )


def moments_pay(n_columns: int, precision: Precision) -> bool:
    """Tell whether `moments` beats BLAS, and for int16 whether it beats float32 by enough."""
    if VARIANT is None or n_columns > _WIDEST:
        return False
    return n_columns >= 96 if precision == "int16" else precision == "exact" or n_columns <= 1536


def apply_pays(n_inputs: int, n_outputs: int) -> bool:
    """Tell whether the dense `applier` and `normal_product` beat a subtraction and BLAS."""
    return VARIANT is not None and n_outputs > 0 and 2 * max(n_inputs, n_outputs) <= _WIDEST


def sparse_pays(n_inputs: int, n_outputs: int) -> bool:
    """Tell whether the sparse kernels beat SciPy. Padding a few outputs can outgrow the cache."""
    return VARIANT is not None and n_outputs > 0 and (n_outputs >= 8 or n_inputs <= 50_000)


class Sweep(NamedTuple):
    """What one sweep finds of rows y with weights w. Unless `finite`, the numbers mean nothing.

    All but `product` come from y in float64, before any rounding. In int16, a value of √w y moves
    by less than its step, with no bias and a variance of at most step² / 4, and zeros stay zeros.
    Each column has one step for each panel of 512 rows.
    """

    finite: bool
    product: Floats  #: Σ w y yᵀ, or nothing if it was not asked for
    sums: Floats  #: Σ w y
    squares: Floats  #: Σ w y²
    lowest: Floats  #: +∞ unless ranges were asked for
    highest: Floats
    largest_step_square: Floats  #: zeros except in int16
    step_squares: Floats  #: the sum of step² over the rows
    exponents: Floats  #: the sum of frexp's exponents of the stored values, if asked for
    n_nonzero: Floats  #: how many values are in that sum: all but zeros and NaN
    row_mean_sum: float  #: weighted, of the means of x − shift, if they were taken off
    row_mean_squares: float
    n_filled: int


class Observed(NamedTuple):
    """What each column holds apart from NaN, as y = x − shift. Infinity makes `finite` false."""

    finite: bool
    counts: Floats
    weights: Floats  #: Σ w
    sums: Floats  #: Σ w y
    squares: Floats  #: Σ w y²
    lowest: Floats
    highest: Floats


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

    `fill` holds a number for each column, which replaces its NaN first. A row of weight 0 is
    skipped, whatever it holds.

    Returns None for a block that the kernels do not take, and for finite values whose squares
    are too large or too small for `precision`. "exact" takes 8-bit values and a whole shift,
    without weights or `center_rows`. Give each block its own `seed`, or their dithers will be the
    same. Without a `product`, the precision must be float64.
    """
    if not takes(values):
        return None
    if precision == "exact" and (
        center_rows or weights is not None or not _is_exact(values, shift)
    ):
        return None
    d = values.shape[1]
    width = -(-d // _PADDING) * _PADDING
    statistics, room = np.empty((_STATISTICS, width)), None
    if product:
        # Aligning pays only once the product is large.
        room = np.empty(width**2) if d < 64 else _aligned(width**2)
    steps = *map(_float64, (shift, fill, weights)), center_rows
    how = _PRECISIONS.index(precision), ranges, exponents, seed
    finite = _kernels.moments(VARIANT, values, *steps, *how, statistics, room)
    if finite is None or (not finite and _overflowed(values, weights, fill)):
        return None
    return Sweep._make(
        (
            finite,
            np.empty((0, 0)) if room is None else room[: d * d].reshape(d, d),
            *statistics[:_MISSING, :d],
            *statistics[-1, :2].tolist(),
            0 if fill is None else int(statistics[_MISSING, :d].sum()),
        )
    )


def observed(values: Any, shift: Any, weights: Floats | None = None) -> Observed | None:
    """Sweep the columns, skipping NaN and rows of weight 0. Returns None as `moments` does."""
    if not takes(values):
        return None
    n_rows, d = values.shape
    statistics, skip = np.empty((_STATISTICS, _round_up(d, _PADDING))), np.full(d, np.nan)
    steps = _float64(shift), skip, _float64(weights), False
    finite = _kernels.moments(VARIANT, values, *steps, 0, True, False, 0, statistics, None)
    if not finite and _overflowed(values, weights, skip):
        return None
    counts = (n_rows if weights is None else np.count_nonzero(weights)) - statistics[_MISSING, :d]
    weight = counts if weights is None else statistics[_OBSERVED, :d]
    return Observed(finite, counts, weight, *statistics[:4, :d])


def _overflowed(values: NDArray[Any], weights: Floats | None, fill: Floats | None) -> bool:
    """Tell whether sums that are not finite came from cells that all are."""
    cells = widened(values if weights is None else values[weights > 0])
    return bool(np.isfinite(cells).all() if fill is None else not np.isinf(cells).any())


def _is_exact(values: NDArray[Any], shift: Any) -> bool:
    return values.itemsize == 1 and np.array_equal(shift, np.rint(shift).clip(-255, 255))


def applier(
    matrix: Floats,
    dtype: DTypeLike,
    shift: Floats | None = None,
    bias: Floats | None = None,
    *,
    fill: Floats | None = None,
    metric: Floats | None = None,
    center_rows: bool = False,
) -> Apply:
    """Return what writes y @ matrix + bias, with y as in `moments`, working in `dtype`.

    It needs `takes(values)`, and an `out` of `dtype` with contiguous rows.
    With a `metric`, `out` has one more column, for ‖y ∘ metric‖². The zeros below an upper
    triangular matrix are skipped.
    """
    (d, k), lanes = matrix.shape, _lanes(dtype)
    # Dot products waste no lanes, but end with a sum across the lanes.
    is_few = (k + k % 2) * (1.3 * d / lanes + 12) < d * -(-k // lanes)
    kind = VARIANT, dtype == np.float32, _BY_OUTPUT if is_few else _IN_STRIPS
    terms = map(_float64, (bias, shift, fill, metric))
    packed = _kernels.pack(*kind, np.asarray(matrix, np.float64), *terms, center_rows)
    return partial(_kernels.multiply, packed)


def sparse_applier(matrix: Floats, dtype: DTypeLike, bias: Floats | None = None) -> Apply:
    """Return what writes values @ matrix + bias, where `takes_sparse(values)`."""
    packed = _packed_for_sparse(matrix, dtype, bias)
    return lambda values, out: _kernels.multiply(packed, _csr(values), out)


def normal_product(vectors: NDArray[Any], shift: Floats) -> Callable[[Any, Floats | None], Floats]:
    """Return `multiply(values, weights)`, which gives Σ w yᵀs for s = y @ vectors, in one pass.

    It works in the type of the vectors, over short runs of rows that are added in float64.
    """
    multiply: Any = applier(vectors, vectors.dtype, shift)
    d, k = vectors.shape
    height, width = _round_up(k, 8), _round_up(d, _PADDING)

    def product_of(values: Any, weights: Floats | None) -> Floats:
        product = _aligned(height * width, np.zeros)
        multiply(values, product, _float64(weights))
        return product.reshape(height, width)[:k, :d].T

    return product_of


def sparse_normal_product(
    vectors: NDArray[Any], shift: Floats
) -> Callable[[Any, Floats | None], tuple[Floats, Floats]]:
    """Do as `normal_product` does, but give Σ w xᵀs and Σ w s, in the type of the vectors."""
    matrix, dtype, (d, k) = np.asarray(vectors, np.float64), vectors.dtype, vectors.shape
    packed, width = _packed_for_sparse(matrix, dtype, -shift @ matrix), _round_up(k, _lanes(dtype))

    def product_of(values: Any, weights: Floats | None) -> tuple[Floats, Floats]:
        product = _aligned((d + 1) * width, np.zeros, dtype).reshape(d + 1, width)
        _kernels.multiply(packed, _csr(values), product, _float64(weights))
        return product[:d, :k], product[d, :k]

    return product_of


def encoder(apply: Apply, grid: Floats, bits: int, zero: float | None) -> Apply:
    """Follow a float32 `apply` with the steps of quantise.py, while its results are in the cache.

    `grid` has each output's start and step. Unless `zero` is None, rows get unit length first.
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


def _packed_for_sparse(matrix: NDArray[Any], dtype: DTypeLike, bias: Floats | None) -> object:
    terms = np.asarray(matrix, np.float64), _float64(bias), None, None, None
    return _kernels.pack(VARIANT, dtype == np.float32, _BY_INPUT, *terms, False)


def _lanes(dtype: DTypeLike) -> int:
    return AVAILABLE[VARIANT or ""] // np.dtype(dtype).itemsize


def _float64(values: Any) -> Floats | None:
    if values is None:
        return None
    floats = np.ascontiguousarray(values, np.float64)
    return floats if floats.flags.aligned else floats.copy()


def _csr(values: Any) -> tuple[Any, ...]:
    return *map(np.ascontiguousarray, (values.data, values.indices, values.indptr)), values.shape


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _aligned(count: int, make: Any = np.empty, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return an array that starts on a cache line, so that no vector straddles two."""
    room: NDArray[Any] = make(count + _PADDING, dtype)
    start = -room.ctypes.data % _CACHE_LINE // room.itemsize
    return room[start : start + count]
