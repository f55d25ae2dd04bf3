"""The compiled kernels, whose C is in kernels/. Each runs on one thread, without the GIL.

`VARIANT` names the instructions in use. It is None where the kernels were not built, where the
processor lacks the instructions, or where ISOTROPE_KERNELS is "none"; NumPy then does every job.
"""

import importlib
import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Precision = Literal["float64", "float32", "int16", "exact"]

# These four mirror kernels.h.
_PRECISIONS = ("float64", "float32", "int16", "exact")
_DONE, _NOT_FINITE, _OUT_OF_RANGE = range(3)
_IN_STRIPS, _BY_OUTPUT, _BY_INPUT = range(3)
_PADDING = 16

_FLOATS = frozenset(map(np.dtype, (np.float64, np.float32)))
_TYPES = _FLOATS | frozenset(map(np.dtype, (np.float16, np.uint8, np.int8)))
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


def takes(values: object) -> bool:
    """Tell whether the kernels can read `values` as a dense block. Any strides will do."""
    return (
        VARIANT is not None
        and isinstance(values, np.ndarray)
        and values.dtype in _TYPES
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


@dataclass(slots=True)
class Sweep:
    """What one sweep finds of the shifted rows y. Unless `finite`, the numbers mean nothing.

    All but `product` come from y in float64, before any rounding. In int16, a value moves by less
    than its step, with no bias and a variance of at most step² / 4, and zeros stay zeros. Each
    column has one step for each panel of 512 rows.
    """

    finite: bool
    product: Floats  #: yᵀy, or nothing if it was not asked for
    sums: Floats
    squares: Floats
    lowest: Floats  #: +∞ unless ranges were asked for
    highest: Floats
    largest_step_square: Floats  #: zeros except in int16
    step_squares: Floats  #: the sum of step² over the rows
    row_mean_sum: float  #: of the means of x − shift, if they were taken off
    row_mean_squares: float


def moments(
    values: Any,
    shift: Any,
    precision: Precision,
    *,
    center_rows: bool = False,
    ranges: bool = False,
    seed: int = 0,
    product: bool = True,
) -> Sweep | None:
    """Sweep the rows y = values − shift, less their own means if `center_rows`.

    Returns None for a block that the kernels do not take, and for finite values whose squares
    are too large or too small for `precision`. "exact" takes 8-bit values and a whole shift,
    without `center_rows`. Give each block its own `seed`, or their dithers will be the same.
    Without a `product`, the precision must be float64.
    """
    if not takes(values) or (precision == "exact" and center_rows):
        return None
    shift, d = np.ascontiguousarray(shift, np.float64), values.shape[1]
    if precision == "exact" and not _is_exact(values, shift):
        return None
    width = _round_up(d, _PADDING)
    statistics, room = np.empty((7, width)), None
    if product:
        # Aligning pays only once the product is large.
        room = np.empty(width**2) if d < 64 else _aligned(width**2, statistics.dtype)
    how = _PRECISIONS.index(precision), center_rows, ranges, seed
    status = _kernels.moments(VARIANT, values, shift, *how, statistics, room)
    if status == _OUT_OF_RANGE or (status == _NOT_FINITE and np.isfinite(values).all()):
        return None
    sums, squares, lowest, highest, largest, steps = statistics[:6, :d]
    return Sweep(
        status == _DONE,
        np.empty((0, 0)) if room is None else room[: d * d].reshape(d, d),
        sums,
        squares,
        lowest,
        highest,
        largest,
        steps,
        statistics.item(6, 0),
        statistics.item(6, 1),
    )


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
        return *kind, self.inputs, self.outputs, laid, self._shift, padded


def pack(matrix: NDArray[Any], shift: Any = None, bias: Any = None) -> Packed:
    """Prepare a matrix of shape (inputs, outputs) for many calls."""
    return Packed(matrix, shift, bias)


def apply(values: NDArray[Any], packed: Packed, out: NDArray[Any]) -> bool:
    """Write (values − shift) @ matrix + bias to `out`, and tell whether all of it is finite.

    `takes(values)` must hold. `out` has the matrix's type and contiguous rows.
    """
    return not _kernels.multiply(packed.for_dense, values, out)


def sparse_apply(values: Any, packed: Packed, out: NDArray[Any]) -> bool:
    """Do as `apply` does, where `takes_sparse(values)`. The shift is folded into the bias."""
    return not _kernels.multiply(packed.for_sparse, _csr(values), out)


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
        _kernels.multiply(packed.for_dense, values, product, sums)
        return product.reshape(height, width)[:k, :d].T, sums[:k]
    product = _aligned(d * _round_up(k, packed.lanes), packed.dtype, np.zeros)
    _kernels.multiply(packed.for_sparse, _csr(values), product, sums)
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
