"""Arrays, and anything else that has a shape and can be sliced by row."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from isotrope._backends import Array, backend_of, is_sparse, output_type
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._core.rows import Block, Rows
from isotrope._core.sample_grid import Box
from isotrope._io.containers.hdf5_dataset import decoded
from isotrope._io.containers.numeric import as_array, is_masked, real_type
from isotrope._io.parts import coalesce

_ROWS_FOR_DENSITY = 256
_LARGEST_READ = 1 << 27
# The kernel maps up to a huge page around each address that is touched.
_FAULT_REACH = 1 << 21


def layout_of(shape: tuple[int, ...], what: str = "The data") -> Layout:
    """Return the layout of the samples in an array of this shape."""
    if not shape:
        raise IsotropeError(f"{what} is a single value. Give an array with one sample per row.")
    if 0 in shape[1:]:
        raise IsotropeError(f"{what} has shape {shape}, so no features. Give at least one column.")
    return Layout(shape[1:])


@lru_cache(maxsize=16)  # Resampling fits one shape many times.
def _flat_layout(n_features: int) -> Layout:
    return Layout((n_features,))


class MatrixRows(Rows):
    """The rows of a plain NumPy matrix in memory, which need no conversion."""

    resident = True

    def __init__(self, values: Array) -> None:
        self._values, self.dtype = values, values.dtype
        self.n_rows, self.layout = len(values), _flat_layout(values.shape[1])

    @staticmethod
    def takes(data: Any) -> bool:
        is_matrix = type(data) is np.ndarray and data.ndim == 2 and data.shape[1] > 0
        is_plain = is_matrix and data.dtype.char in "fde?bBhHiIlLqQ" and data.dtype.isnative
        return is_plain and (data.base is None or memmap_under(data) is None)

    def blocks(self, size: int) -> Iterator[Block]:
        for start in range(0, len(self._values), size):
            yield Block(self._values[start : start + size], start)

    @property
    def matrix(self) -> Array:
        return self._values


class ArrayRows(Rows):
    """The rows of an array, a memory map, a sparse matrix, or a store such as HDF5 or Zarr.

    Another array library subclasses this, and overrides `_adopt` and `_convert`.
    """

    _chunk_rows = 1
    _packing_roundoff = 0.0
    _map: mmap.mmap | None = None
    _sample_shape: tuple[int, ...] = ()

    def __init__(self, data: Any) -> None:
        self._adopt(data)
        shape = (*self._values.shape[:1], *(self._sample_shape or self._values.shape[1:]))
        self.layout = layout_of(shape)
        self.n_rows = self._length = shape[0]

    def _adopt(self, data: Any) -> None:
        """Set `_values`, `dtype`, `resident` and `density`."""
        if _is_store(data):
            self._adopt_store(decoded(data))
            return
        masked = is_masked(data)
        self._values = values = data if masked and data.dtype.kind != "O" else as_array(data)
        self.dtype = output_type(real_type(values.dtype)) if masked else real_type(values.dtype)
        if is_sparse(values):
            self.density = values.nnz / max(1, values.shape[0] * values.shape[1])
            self.resident = True
            return
        mapped = memmap_under(values)
        self.resident = mapped is None
        # Releasing the pages of a copy-on-write map would discard its owner's changes.
        if mapped is not None and mapped.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
            self._map = mapped.base

    def _adopt_store(self, store: Any) -> None:
        self._values = store
        sample = as_array(store[:1])
        self.dtype = real_type(sample.dtype)
        if hasattr(store, "unit_roundoff"):
            self._packing_roundoff = store.unit_roundoff
            # A missing cell in the first row does not make floats of the whole.
            self.dtype = real_type(store.dtype)
        self._sample_shape = sample.shape[1:]  # A column of vectors calls itself 1-D.
        if is_sparse(sample):
            head = as_array(store[:_ROWS_FOR_DENSITY])
            self.density = head.nnz / (head.shape[0] * head.shape[1] or 1)
        chunks = getattr(store, "chunks", None)
        if isinstance(chunks, tuple) and isinstance(chunks[0], int):
            row_bytes = max(1, sample.size * sample.dtype.itemsize)
            self._chunk_rows = max(1, min(chunks[0], _LARGEST_READ // row_bytes))

    def _convert(self, values: Any) -> Array:
        """Return a slice of `_values` in a type that blocks can have."""
        values = as_array(values)
        if is_sparse(values):
            return values
        return values.astype(real_type(values.dtype), copy=False)

    @property
    def unit_roundoff(self) -> float:
        return max(super().unit_roundoff, self._packing_roundoff)

    def blocks(self, size: int) -> Iterator[Block]:
        # Reading part of a compressed chunk costs as much as reading all of it.
        step = size + -size % self._chunk_rows
        blocks = (self._block(start, step) for start in range(0, self._length, step))
        return blocks if step == size else coalesce(blocks, size)

    def load(self) -> Array:
        values = self._convert(self._values if self.resident else self._values[:])
        return values.reshape(self._length, self.layout.size)

    def slicer(self) -> AbstractContextManager[Callable[[Box], Array]]:
        """Return the context of a function that reads any box of a dense array."""
        return nullcontext(self._box)

    def _box(self, index: Box) -> Array:
        # Some stores can be sliced by row only.
        values = self._values[index if any(part.stop for part in index[1:]) else index[0]]
        if self._map is not None:
            values, view = values.copy(order="K"), values
            _release(self._map, view)
        return self._convert(values)

    def _block(self, start: int, size: int) -> Block:
        stop = min(start + size, self._length)
        if is_sparse(self._values):
            return Block(backend_of(self._values).row_range(self._values, start, stop), start)
        return Block(self._box((slice(start, stop),)).reshape(-1, self.layout.size), start)


def _is_store(data: Any) -> bool:
    """Tell whether `data` can be sliced by row, but might not be in memory."""
    if isinstance(data, np.ndarray | np.generic | memoryview) or is_sparse(data):
        return False
    return hasattr(data, "__getitem__") and bool(getattr(data, "shape", None))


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
