"""A CSR or CSC matrix whose three arrays stay on disk, and are read a block of rows at a time."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import sparse

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError
from isotrope._core.rows import Block, Container, Rows, Schema
from isotrope._io.containers.arrays import as_array, layout_of, real_type
from isotrope._io.containers.hdf5_dataset import check_claim
from isotrope._io.formats.parse_errors import REPLACE_IT

Opener = Callable[[], AbstractContextManager[Any]]

_PIECE_VALUES = 1 << 21
_members = itemgetter("data", "indices", "indptr")


class CompressedRows(Rows):
    """The context of `opener` maps "data", "indices" and "indptr" to what can be sliced.

    `by_rows` says that the pointers are those of the samples.
    """

    def __init__(
        self, name: str, opener: Opener, shape: tuple[int, ...], key: str, *, by_rows: bool
    ) -> None:
        self.container, self._opener, self.schema = Container(name), opener, Schema(key=key)
        self.n_rows, self.layout = shape[0], layout_of(shape, name)
        self._shape, self._is_canonical = shape, False
        with opener() as stored:
            self.dtype, pointers = real_type(stored["data"].dtype, name), stored["indptr"]
            if pointers.shape != (shape[not by_rows] + 1,) or pointers[:1].any():
                raise _damaged(name)
            if (n_stored := int(pointers[-1:][0])) > stored["data"].shape[0]:
                raise _damaged(name)
        check_claim(name, shape, shape[0], n_stored)
        self.density = n_stored / max(1, shape[0] * shape[1])
        self._sorted = None if by_rows else _SortedByRow(name, opener, shape, self.dtype)

    def blocks(self, size: int) -> Iterator[Block]:
        name, (n_rows, width) = self.container.name, self._shape
        is_canonical = True
        with self._opener() as opened:
            stored = opened if self._sorted is None else self._sorted.arrays()
            members = _members(stored)
            for start in range(0, n_rows, size):
                rows = _read_range(name, members, start, min(start + size, n_rows), width)
                # This scan takes half as long as the reading, so one whole pass settles it.
                if self._is_canonical:
                    rows.has_canonical_format = True
                is_canonical &= rows.has_canonical_format
                yield Block(rows if rows.has_canonical_format else as_array(rows), start)
        self._is_canonical = is_canonical


def _read_range(name: str, members: Any, start: int, stop: int, width: int) -> Any:
    """Read compressed rows, and check what SciPy's compiled routines take on trust."""
    data, indices, indptr = members
    pointers = indptr[start : stop + 1].astype(np.int64)
    first, last = int(pointers[0]), int(pointers[-1])
    values, columns = data[first:last], indices[first:last]
    columns = columns.astype(columns.dtype.newbyteorder("="), copy=False)
    is_whole = len(values) == len(columns) == last - first and (np.diff(pointers) >= 0).all()
    # Seen as unsigned, a negative index is too large.
    if not is_whole or columns.view(f"u{columns.itemsize}").max(initial=0) >= width:
        raise _damaged(name)
    index = np.int32 if max(width, last - first) < 1 << 31 else np.int64
    values = values.astype(real_type(values.dtype), copy=False)
    parts = values, columns.astype(index, copy=False), (pointers - first).astype(index)
    return sparse.csr_array(parts, shape=(stop - start, width))


def _damaged(name: str) -> IsotropeError:
    return IsotropeError(
        f"{name} is damaged: the indices of its sparse matrix do not fit its shape.", REPLACE_IT
    )


class _SortedByRow:
    """A CSC matrix as CSR, in temporary files that are written on first use."""

    def __init__(self, name: str, opener: Opener, shape: tuple[int, ...], dtype: Any) -> None:
        self._name, self._opener, self._shape, self._dtype = name, opener, shape, dtype
        self._arrays: dict[str, Any] | None = None
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _SortedByRow, (self._name, self._opener, self._shape, self._dtype)

    def arrays(self) -> dict[str, Any]:
        # A forked process may have inherited a lock that is held.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._arrays is None:
                self._arrays = self._sort()
        return self._arrays

    def _columns(self) -> Iterator[tuple[int, Any]]:
        """Yield runs of columns, transposed, with the position of the first."""
        with self._opener() as stored:
            members = _members(stored)
            for start, stop in pairwise(_cuts(members[2][:])):
                yield start, _read_range(self._name, members, start, stop, self._shape[0])

    def _sort(self) -> dict[str, Any]:
        """Deal the values out to bands of rows, and then sort each band where it lies."""
        n_rows = self._shape[0]
        pointers = np.zeros(n_rows + 1, np.int64)
        for _, piece in self._columns():
            pointers[1:] += np.bincount(piece.indices, minlength=n_rows)
        pointers = pointers.cumsum()
        bands, index = _cuts(pointers), np.int32 if max(self._shape) < 1 << 31 else np.int64
        files = data, rows, columns = _Scratch(self._dtype), _Scratch(index), _Scratch(index)
        ends = pointers[bands[:-1]]
        for first, piece in self._columns():
            by_row = piece.T.tocsr()
            row_indices = np.arange(n_rows, dtype=index).repeat(np.diff(by_row.indptr))
            cells = by_row.data, row_indices, by_row.indices.astype(index) + first
            for band, (start, stop) in enumerate(pairwise(by_row.indptr[bands])):
                for file, values in zip(files, cells, strict=True):
                    file.write(ends[band], values[start:stop])
                ends[band] += stop - start
        for start, stop in pairwise(pointers[bands]):
            order = rows[start:stop].argsort(kind="stable")
            for file in (data, columns):
                file.write(start, file[start:stop][order])
        rows.close()
        return {"data": data, "indices": columns, "indptr": pointers}


def _cuts(pointers: Array) -> list[int]:
    """Cut compressed rows into runs with about as many values each, and list the bounds."""
    inner = np.searchsorted(pointers, np.arange(_PIECE_VALUES, pointers[-1], _PIECE_VALUES))
    return sorted({0, *inner.tolist(), len(pointers) - 1})


class _Scratch:
    """A vector in a temporary file that has no name, and goes with this object."""

    def __init__(self, dtype: Any) -> None:
        self._dtype = np.dtype(dtype)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    def write(self, start: int, values: Array) -> None:
        try:
            self._file.seek(int(start) * self._dtype.itemsize)
            self._file.write(np.ascontiguousarray(values, self._dtype).data)
            self._file.flush()
        except OSError as error:
            raise IsotropeError(
                f"Could not sort a CSC matrix by row in {tempfile.gettempdir()}: {error.strerror}.",
                "Set TMPDIR to a folder with more room, or save the matrix as CSR.",
            ) from error

    def __getitem__(self, part: slice) -> Array:
        count, offset = int(part.stop - part.start), int(part.start) * self._dtype.itemsize
        if not count:
            return np.empty(0, self._dtype)
        # A map does without the file's position, which threads and forked processes share.
        return np.array(np.memmap(self._file, self._dtype, "r", offset, (count,)))
