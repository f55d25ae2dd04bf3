"""The compiled kernels, whose C is in kernels/. Each runs on one thread, without the GIL.

`VARIANT` names the instructions in use. It is None where the kernels were not built, where the
processor lacks the instructions, or where ISOTROPE_KERNELS is "none"; NumPy then does every job.
"""

import importlib
import math
import os
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Precision = Literal["float64", "float32", "int16", "exact"]

# These mirror kernels.h.
_PRECISIONS = ("float64", "float32", "int16", "exact")
_DONE, _NOT_FINITE, _OUT_OF_RANGE = range(3)
_IN_STRIPS, _BY_OUTPUT, _BY_INPUT = range(3)
_PADDING = 16
_MISSING, _OBSERVED, _STATISTICS = 8, 9, 11

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
"""The bits of bfloat16, which NumPy lacks. Arithmetic on them fails until they are `widened`."""

_FLOATS = frozenset(map(np.dtype, (np.float64, np.float32)))
TYPES = _FLOATS | {BFLOAT16, *map(np.dtype, ("float16", "uint16", "int16", "uint8", "int8"))}
_INDICES = frozenset(map(np.dtype, (np.int32, np.int64)))
_CACHE_LINE = 64
# Aligning an array of no more values than this takes longer than it saves.
_FEW_VALUES = 256

try:
    _kernels: Any = importlib.import_module("isotrope._backends._kernels")
except ImportError:
    _kernels = None

#: The bytes in a vector, for each variant that this processor can run, best first.
AVAILABLE: dict[str, int] = _kernels.variants() if _kernels else {}


def _chosen(wanted: str) -> str | None:
    if wanted not in ("", "none", "avx512", "avx2", "neon"):
        raise ValueError(
            f'ISOTROPE_KERNELS is "{wanted}". Set it to none, avx512, avx2 or neon, or unset it.'
        )
    if wanted:
        return wanted if wanted in AVAILABLE else None
    # NEON has not been timed against BLAS.
    return next((name for name in AVAILABLE if name != "neon"), None)


VARIANT = _chosen(os.environ.get("ISOTROPE_KERNELS", "").strip().lower())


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
    if precision == "int16":
        return VARIANT is not None and n_columns >= 96
    return VARIANT is not None and (precision == "exact" or n_columns <= 1536)


def apply_pays(n_inputs: int, n_outputs: int) -> bool:
    """Tell whether `apply` and the dense `normal_product` beat a subtraction and BLAS."""
    return VARIANT is not None and n_inputs * n_outputs <= 1 << 20


def sparse_pays(n_inputs: int, n_outputs: int) -> bool:
    """Tell whether the sparse kernels beat SciPy. Padding a few outputs can outgrow the cache."""
    return VARIANT is not None and (n_outputs >= 8 or n_inputs <= 50_000)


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
        room = np.empty(width**2) if d < 64 else _aligned(width**2, statistics.dtype)
    steps = _preprocess(shift, fill, weights, center_rows)
    how = _PRECISIONS.index(precision), ranges, exponents, seed
    status = _kernels.moments(VARIANT, values, steps, *how, statistics, room)
    if status == _OUT_OF_RANGE or (status == _NOT_FINITE and _overflowed(values, weights, fill)):
        return None
    return Sweep._make(
        (
            status == _DONE,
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
    steps = _preprocess(shift, skip, weights, center_rows=False)
    status = _kernels.moments(VARIANT, values, steps, 0, True, False, 0, statistics, None)
    if status == _NOT_FINITE and _overflowed(values, weights, skip):
        return None
    counts = (n_rows if weights is None else np.count_nonzero(weights)) - statistics[_MISSING, :d]
    weight = counts if weights is None else statistics[_OBSERVED, :d]
    return Observed(status == _DONE, counts, weight, *statistics[:4, :d])


def _preprocess(shift: Any, fill: Any, weights: Any, center_rows: bool) -> tuple[Any, ...]:
    """Return the kernels' `Preprocess`."""
    padded = np.zeros((2, -(-len(shift) // _PADDING) * _PADDING))
    padded[0, : len(shift)] = shift
    if fill is not None:
        padded[1, : len(shift)] = fill
    if weights is not None:
        weights = np.require(weights, np.float64, ("C", "A"))
    return padded[0], None if fill is None else padded[1], weights, center_rows


def _overflowed(values: NDArray[Any], weights: Floats | None, fill: Floats | None) -> bool:
    """Tell whether sums that are not finite came from cells that all are."""
    cells = widened(values if weights is None else values[weights > 0])
    return bool(np.isfinite(cells).all() if fill is None else not np.isinf(cells).any())


def _is_exact(values: NDArray[Any], shift: Any) -> bool:
    return values.itemsize == 1 and np.array_equal(shift, np.rint(shift).clip(-255, 255))


class Packed:
    """x ↦ (x − shift) @ matrix + bias, laid out for the kernels of this machine when first used.

    The work is done in the type of `matrix`, float32 or float64.
    """

    def __init__(self, matrix: NDArray[Any], shift: Any, bias: Any) -> None:
        if VARIANT is None or matrix.dtype not in _FLOATS or 0 in matrix.shape:
            raise ValueError("Packing needs the kernels, and a matrix of float32 or float64.")
        self.dtype, (self.inputs, self.outputs) = matrix.dtype, matrix.shape
        self.lanes = AVAILABLE[VARIANT] // matrix.itemsize
        self._variant, self._matrix = VARIANT, matrix
        self._shift = np.zeros(_round_up(self.inputs, _PADDING))
        self._shift[: self.inputs] = 0 if shift is None else shift
        self.steps = self._shift, None, None, False
        self._bias = 0.0 if bias is None else bias

    @cached_property
    def for_dense(self) -> tuple[Any, ...]:
        d, k, lanes = self.inputs, self.outputs, self.lanes
        # Dot products waste no lanes, but end with a sum across the lanes.
        if _round_up(k, 2) * (1.3 * d / lanes + 12) < d * math.ceil(k / lanes):
            laid = self._zeros(_round_up(k, 2), len(self._shift))
            laid[:k, :d] = self._matrix.T
            return self._arguments(_BY_OUTPUT, laid, self._bias)
        laid, whole = self._zeros(math.ceil(k / lanes), d, lanes), k // lanes
        if whole:
            laid[:whole] = self._matrix[:, : whole * lanes].reshape(d, whole, lanes).swapaxes(0, 1)
        laid[whole:, :, : k % lanes] = self._matrix[:, whole * lanes :]
        return self._arguments(_IN_STRIPS, laid, self._bias)

    @cached_property
    def for_sparse(self) -> tuple[Any, ...]:
        laid = self._zeros(self.inputs, _round_up(self.outputs, self.lanes))
        laid[:, : self.outputs] = self._matrix
        offsets = self._shift[: self.inputs] @ self._matrix
        return self._arguments(_BY_INPUT, laid, self._bias - offsets)

    def _zeros(self, *shape: int) -> NDArray[Any]:
        if (size := math.prod(shape)) <= _FEW_VALUES:
            return np.zeros(shape, self.dtype)
        return _aligned(size, self.dtype, np.zeros).reshape(shape)

    def _arguments(self, layout: int, laid: NDArray[Any], bias: Any) -> tuple[Any, ...]:
        padded = np.zeros(_round_up(self.outputs, _PADDING), self.dtype)
        padded[: self.outputs] = bias
        kind = self._variant, int(self.dtype == np.float32), layout
        return *kind, self.inputs, self.outputs, laid, padded


def pack(matrix: NDArray[Any], shift: Any = None, bias: Any = None) -> Packed:
    """Prepare a matrix of shape (inputs, outputs) for many calls."""
    return Packed(matrix, shift, bias)


def apply(values: NDArray[Any], packed: Packed, out: NDArray[Any]) -> bool:
    """Write (values − shift) @ matrix + bias to `out`, and tell whether all of it is finite.

    `takes(values)` must hold. `out` has the matrix's type and contiguous rows.
    """
    return not _kernels.multiply(packed.for_dense, packed.steps, values, out)


def sparse_apply(values: Any, packed: Packed, out: NDArray[Any]) -> bool:
    """Do as `apply` does, where `takes_sparse(values)`. The shift is folded into the bias."""
    return not _kernels.multiply(packed.for_sparse, packed.steps, _csr(values), out)


def normal_product(
    values: Any, vectors: NDArray[Any] | Packed, shift: Any = None
) -> tuple[NDArray[Any], Floats] | None:
    """Return Aᵀs and the column sums of s = (values − shift) @ vectors, in one pass.

    For dense values A is values − shift, and Aᵀs is float64. For sparse ones A is `values` itself,
    and Aᵀs has the type of the vectors. Give `pack(vectors, shift)` to pack once for many blocks.
    Returns None for a block that the kernels do not take.
    """
    dense = takes(values)
    if not dense and not takes_sparse(values):
        return None
    packed = vectors if isinstance(vectors, Packed) else pack(vectors, shift)
    d, k = packed.inputs, packed.outputs
    sums = np.zeros(_round_up(k, _PADDING))
    if dense:
        height, width = _round_up(k, 8), _round_up(d, _PADDING)
        product = _aligned(height * width, sums.dtype, np.zeros)
        _kernels.multiply(packed.for_dense, packed.steps, values, product, sums)
        return product.reshape(height, width)[:k, :d].T, sums[:k]
    product = _aligned(d * _round_up(k, packed.lanes), packed.dtype, np.zeros)
    _kernels.multiply(packed.for_sparse, packed.steps, _csr(values), product, sums)
    return product.reshape(d, -1)[:, :k], sums[:k]


def _csr(values: Any) -> tuple[Any, ...]:
    return *map(np.ascontiguousarray, (values.data, values.indices, values.indptr)), values.shape


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _aligned(count: int, dtype: np.dtype[Any], make: Any = np.empty) -> NDArray[Any]:
    """Return an array that starts on a cache line, so that no vector straddles two."""
    room: NDArray[Any] = make(count + _CACHE_LINE // dtype.itemsize, dtype)
    start = -room.ctypes.data % _CACHE_LINE // dtype.itemsize
    return room[start : start + count]
