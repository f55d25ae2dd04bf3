"""Arrays, sparse matrices, lists of numbers, and anything else that can be sliced by row."""

import math
import mmap
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from isotrope._backends import Array, is_sparse, output_type
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._core.rows import Block, Rows, blocks_of
from isotrope._core.sample_grid import Box
from isotrope._io.parts import coalesce

_ROWS_FOR_DENSITY = 256
_USUAL_READ, _LARGEST_READ = 1 << 25, 1 << 27
# The operating system maps up to a huge page around each address that is touched.
_FAULT_REACH = 1 << 21

_NUMBERS = (Real, Decimal, np.bool_, type(None))
_NOT_REAL = {
    "c": ("complex numbers", "Give the real and imaginary parts as separate columns."),
    "U": ("text", "Convert it to numbers, or give a data frame, whose text columns are carried."),
    "V": ("records", "Give a plain array, or a data frame made from them."),
}


class Store(ABC):
    """A C-order array outside memory, which is sliced like any other.

    Attributes
    ----------
    dtype : numpy.dtype
        A slice of integers that has a missing cell comes as floats all the same.
    packing_roundoff : float
        The rounding of values that are stored more coarsely than `dtype`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    packing_roundoff = 0.0

    @abstractmethod
    def read(self, box: Box) -> Array:
        """Return the values in a box, which has a slice for every axis."""

    def chunk_length(self, axis: int) -> int:
        """Return how much of an axis should be read at once."""
        # Along any but the first, a slice takes many separate reads, so those should be long.
        n_bytes = max(1, math.prod(self.shape) * self.dtype.itemsize)
        return self.shape[axis] * _USUAL_READ // n_bytes if axis else 1

    def __getitem__(self, index: slice | Box) -> Array:
        box = index if isinstance(index, tuple) else (index,)
        return self.read(box + (slice(None),) * (len(self.shape) - len(box)))


class ArrayRows(Rows):
    """The rows of an array, a memory map, a sparse matrix, or a store such as HDF5 or Zarr."""

    _values: Any
    _chunk_rows = 1
    _map: mmap.mmap | None = None

    def __init__(self, data: Any) -> None:
        is_plain = type(data) is np.ndarray and data.dtype.kind != "O"
        if not is_plain and is_store(data):
            self._open_store(data)
            return
        # Other masked arrays are converted a block at a time, which cannot round them.
        is_lazy = not is_plain and is_masked(data) and not _may_round(data.dtype)
        self._values = values = data if is_plain or is_lazy else as_array(data)
        stored = real_type(values.dtype)
        self.dtype = output_type(stored) if is_lazy else stored
        self.layout, self.n_rows = layout_of(values.shape), values.shape[0]
        mapped = memmap_under(values)
        self.resident = mapped is None
        # Releasing the pages of a copy-on-write map would discard its owner's changes.
        if mapped is not None and mapped.mode != "c" and sys.platform != "win32":
            self._map = mapped.base
        if not isinstance(values, np.ndarray):
            self.matrix, self.density = values, _density(values)
        elif self.resident and not is_lazy and stored == values.dtype:
            self.matrix = values if values.ndim == 2 else flat_view(values)

    def _open_store(self, store: Any) -> None:
        self._values, self.n_rows = store, store.shape[0]
        like: Any = store
        if isinstance(store, Store):
            self.packing_roundoff, chunk_rows = store.packing_roundoff, store.chunk_length(0)
        else:
            like, chunks = as_array(store[:1]), getattr(store, "chunks", None)
            chunk_rows = chunks[0] if isinstance(chunks, tuple) and type(chunks[0]) is int else 1
            if is_sparse(like):
                self.density = _density(as_array(store[:_ROWS_FOR_DENSITY]))
        self.dtype = real_type(like.dtype)
        # A column of vectors calls itself 1-D.
        self.layout = layout_of((self.n_rows, *(like.shape[1:] or store.shape[1:])))
        most = _LARGEST_READ // (self.layout.size * self.dtype.itemsize)
        self._chunk_rows = max(1, min(chunk_rows, most))

    def blocks(self, size: int) -> Iterator[Block]:
        if self.matrix is not None:
            return blocks_of(self.matrix, size)
        # Reading part of a compressed chunk costs as much as reading all of it.
        step = size + -size % self._chunk_rows
        return self._slices(size) if step == size else coalesce(self._slices(step), size)

    def load(self) -> Array:
        if self.matrix is not None:
            return self.matrix
        with self.slicer() as read:
            return read((slice(None),)).reshape(self.n_rows or 0, self.layout.size)

    def slicer(self) -> AbstractContextManager[Callable[[Box], Array]]:
        """Return the context of a function that reads any box."""
        return nullcontext(self._box)

    def _slices(self, size: int) -> Iterator[Block]:
        n_rows = self.n_rows or 0
        with self.slicer() as read:
            for start in range(0, n_rows, size):
                values = read((slice(start, min(start + size, n_rows)),))
                yield Block(values.reshape(-1, self.layout.size), start)

    def _box(self, index: Box) -> Any:
        # Some stores can be sliced by row only.
        values = self._values[index if any(part.stop for part in index[1:]) else index[0]]
        if self._map is not None:
            values, view = values.copy(order="K"), values
            _release(self._map, view)
        values = as_array(values)
        return values.astype(real_type(values.dtype), copy=False)


def _density(matrix: Any) -> float:
    return float(matrix.nnz / max(1, math.prod(matrix.shape)))


def is_store(data: Any) -> bool:
    """Tell whether `data` can be sliced by row, but might not be in memory."""
    if isinstance(data, np.ndarray | np.generic | memoryview) or is_sparse(data):
        return False
    return bool(getattr(data, "shape", None) and getattr(data, "__getitem__", None))


@lru_cache(maxsize=16)  # Batches and resampling open one shape many times.
def layout_of(shape: tuple[int, ...], what: str = "The data") -> Layout:
    """Return the layout of the samples in an array of this shape."""
    if not shape:
        raise IsotropeError(f"{what} is a single value.", "Give an array with one sample per row.")
    if 0 in shape[1:]:
        raise IsotropeError(f"{what} has shape {shape}, so no features.", "Give it some columns.")
    return Layout(shape[1:])


def flat_view(values: Array) -> Array | None:
    """Return samples as an (n, d) matrix, or None if that would copy them."""
    is_flat = values.ndim <= 2 or values.flags.c_contiguous
    return values.reshape(len(values), math.prod(values.shape[1:])) if is_flat else None


def memmap_under(values: Any) -> Any:
    """Return the memory map that `values` are a view of, or None."""
    while isinstance(values, np.ndarray):
        if isinstance(values, np.memmap) and isinstance(values.base, mmap.mmap):
            return values
        values = values.base
    return None


def _release(mapping: mmap.mmap, view: Array) -> None:
    """Take the pages under `view` out of this process's memory. The file's content stays."""
    origin = np.frombuffer(mapping, np.uint8).ctypes.data
    low, high = (address - origin for address in np.lib.array_utils.byte_bounds(view))
    start = max(0, low - low % mmap.PAGESIZE - _FAULT_REACH)
    mapping.madvise(mmap.MADV_DONTNEED, start, high + _FAULT_REACH - start)


def real_type(stored: np.dtype[Any], what: str = "The data") -> np.dtype[Any]:
    """Return the native type in which values of type `stored` are handed on."""
    if stored.kind not in "biuf":
        other = (f"values of type {stored}", "Convert them to real numbers.")
        content, remedy = _NOT_REAL.get("U" if stored.kind in "ST" else stored.kind, other)
        raise IsotropeError(f"{what} holds {content}.", remedy)
    if stored.itemsize > 8:
        return np.dtype(np.float64)  # No BLAS works in long double.
    return stored if stored.isnative else stored.newbyteorder("=")


def is_masked(data: object) -> bool:
    """Tell whether `data` has masked cells, without importing numpy.ma."""
    masked = sys.modules.get("numpy.ma")
    return masked is not None and isinstance(data, masked.MaskedArray) and masked.is_masked(data)


def as_array(data: Any) -> Any:
    """Return a plain NumPy array or a canonical CSR array, sharing memory where possible."""
    if is_sparse(data):
        return _canonical_csr(data)
    if is_masked(data):
        stored = as_array(data.filled(0))
        floats = np.where(data.mask, np.nan, stored.astype(output_type(real_type(stored.dtype))))
        return _unless_rounded(floats, stored)
    try:
        # NumPy would drop the masks of the arrays in a list.
        if isinstance(data, list | tuple) and np.ma.MaskedArray in set(map(type, data)):
            return as_array(np.ma.stack(data))
        values = np.asarray(data)
    except IsotropeError:
        raise
    except ValueError as error:
        raise IsotropeError(_ragged(data), "Give every row the same shape.") from error
    return _from_objects(values) if values.dtype.kind == "O" and values.ndim else values


def _from_objects(values: Array) -> Any:
    if values.size and isinstance(values.flat[0], np.ndarray | list | tuple):
        return as_array(values.tolist())
    kinds = set(map(type, values.flat))
    blank = getattr(sys.modules.get("pandas"), "NA", None)
    if blank is not None and type(blank) in kinds:
        return _from_objects(np.frompyfunc(lambda x: None if x is blank else x, 1, 1)(values))
    if others := {kind for kind in kinds if not issubclass(kind, _NUMBERS)}:
        index, cell = next(item for item in np.ndenumerate(values) if type(item[1]) in others)
        raise IsotropeError(
            f"The data holds {cell!r:.60} at index {list(index)}, which is not a real number.",
            "Correct the cell, or use None or NaN where it is missing.",
        )
    try:
        return _unless_rounded(values.astype(np.float64), values)
    except OverflowError as error:
        cause = "The data holds a number too large for float64."
        raise IsotropeError(cause, "Rescale it.") from error


def _ragged(samples: Any) -> str:
    sizes = [operator.length_hint(sample, 1) for sample in samples]
    for row, size in enumerate(sizes):
        if size != sizes[0]:
            return f"Row {row} has {size} values, but row 0 has {sizes[0]}."
    return "The rows differ in shape."


def _may_round(stored: np.dtype[Any]) -> bool:
    return stored.kind in "iuO" and stored.itemsize == 8


def _unless_rounded(floats: Array, exact: Array) -> Array:
    """Return `floats`, unless they lose the differences between the `exact` numbers of a column."""
    if _may_round(exact.dtype) and floats.size and floats.ndim:
        low, high = np.fmin.reduce(floats), np.fmax.reduce(floats)
        # Rounding is harmless unless the values lie close together, far from zero.
        at_risk = (abs(high) > 2**53) & (low > high - abs(high) / 2**30) & np.isfinite(floats)
        if (exact[at_risk].astype(object) != floats[at_risk].astype(object)).any():
            raise IsotropeError(
                "The data holds integers beyond 2**53 that would lose their last digits as "
                "floats, which missing cells need.",
                "Subtract a starting value from them, or leave out the incomplete rows first.",
            )
    return floats


def _canonical_csr(matrix: Any) -> Any:
    """Return a 2-D CSR array with sorted, distinct indices, and leave `matrix` as it is."""
    from scipy import sparse

    dtype = real_type(matrix.dtype)
    check_sparse(matrix)
    if matrix.ndim != 2:
        matrix = sparse.coo_array(matrix).reshape(matrix.shape[0], -1)
    rows = sparse.csr_array(matrix)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows.astype(dtype, copy=False)


def check_sparse(matrix: Any) -> None:
    """Refuse indices that lead out of a sparse matrix, since compiled routines trust them."""
    if not _is_sound(matrix):
        raise IsotropeError(
            f"The sparse matrix is corrupt: its indices do not fit its shape, {matrix.shape}.",
            "Build it again from its values.",
        )


def _is_sound(matrix: Any) -> bool:
    def within(indices: Array, size: int) -> bool:
        return not len(indices) or bool(indices.min() >= 0 and indices.max() < size)

    if matrix.format == "coo":
        axes = zip(matrix.coords, matrix.shape, strict=True)
        return all(len(part) == len(matrix.data) and within(part, size) for part, size in axes)
    if matrix.format == "dia":
        return matrix.data.ndim == 2 and len(matrix.data) == len(matrix.offsets)
    if matrix.format == "lil":
        lengths = [list(map(len, lists)) for lists in (matrix.rows, matrix.data)]
        return lengths[0] == lengths[1] and _is_sound(matrix.tocsr())
    if matrix.format == "dok":  # It checks each index as it is set.
        return True
    shape = np.floor_divide((1, *matrix.shape)[-2:], getattr(matrix, "blocksize", 1))
    n_major, n_minor = shape[::-1] if matrix.format == "csc" else shape
    pointers, n_stored = matrix.indptr, min(len(matrix.indices), len(matrix.data))
    is_ordered = len(pointers) == n_major + 1 and (pointers[:-1] <= pointers[1:]).all()
    is_inside = is_ordered and pointers[0] == 0 and pointers[-1] <= n_stored
    return bool(is_inside) and within(matrix.indices[: pointers[-1]], n_minor)
