"""A CSR or CSC matrix whose three arrays stay on disk, and are read a block of rows at a time."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError
from isotrope._base.threads import cached_property
from isotrope._core.rows import Block, Container, Rows, Schema
from isotrope._io.containers.arrays import as_array, layout_of, real_type
from isotrope._io.containers.hdf5_dataset import check_claim
from isotrope._io.formats.parse_errors import REPLACE_IT

Opener = Callable[[], AbstractContextManager[Any]]

_PIECE_VALUES = 1 << 21


class CompressedRows(Rows):
    """The context of `opener` maps "data", "indices" and "indptr" to what can be sliced.

    `by_rows` says that the pointers are those of the samples. Otherwise the first pass sorts the
    values by row, into temporary files.
    """

    def __init__(
        self, name: str, opener: Opener, shape: tuple[int, ...], key: str, *, by_rows: bool
    ) -> None:
        self.container, self._opener, self.schema = Container(name), opener, Schema(key=key)
        self.n_rows, self.layout = shape[0], layout_of(shape, name)
        self._shape, self._by_rows, self._is_canonical = shape, by_rows, False
        with opener() as stored:
            self.dtype, pointers = real_type(stored["data"].dtype, name), stored["indptr"]
            is_sound = pointers.shape == (shape[not by_rows] + 1,) and not pointers[:1].any()
            if not is_sound or (n_stored := int(pointers[-1:][0])) > stored["data"].shape[0]:
                raise self._damaged()
        if self.dtype == np.float16:  # SciPy's sparse matrices cannot hold it.
            self.dtype, self.packing_roundoff = np.dtype(np.float32), 2.0**-11
        check_claim(name, shape, shape[0], n_stored)
        self.density = n_stored / max(1, shape[0] * shape[1])

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the temporary files. A copy writes its own."""
        return {name: value for name, value in vars(self).items() if name != "_sorted"}

    def blocks(self, size: int) -> Iterator[Block]:
        (n_rows, width), is_canonical = self._shape, True
        with self._opener() if self._by_rows else nullcontext(self._sorted) as stored:
            for start, rows in self._ranges(stored, chain(range(0, n_rows, size), [n_rows]), width):
                # This scan takes half as long as the reading, so one whole pass settles it.
                if self._is_canonical:
                    rows.has_canonical_format = True
                is_canonical &= rows.has_canonical_format
                yield Block(rows if rows.has_canonical_format else as_array(rows), start)
        self._is_canonical = is_canonical

    def _ranges(self, stored: Any, bounds: Iterable[int], width: int) -> Iterator[tuple[int, Any]]:
        """Read compressed rows, and check what SciPy's compiled routines take on trust."""
        data, indices, indptr = stored["data"], stored["indices"], stored["indptr"]
        for start, stop in pairwise(bounds):
            pointers = indptr[start : stop + 1].astype(np.int64)
            first, last = int(pointers[0]), int(pointers[-1])
            values, columns = data[first:last].astype(self.dtype, copy=False), indices[first:last]
            columns = columns.astype(columns.dtype.newbyteorder("="), copy=False)
            is_whole = len(values) == len(columns) == last - first and np.diff(pointers).min() >= 0
            # Seen as unsigned, a negative index is too large.
            if not is_whole or columns.view(f"u{columns.itemsize}").max(initial=0) >= width:
                raise self._damaged()
            index = np.int32 if max(width, last - first) < 1 << 31 else np.int64
            parts = values, columns.astype(index, copy=False), (pointers - first).astype(index)
            yield start, sparse.csr_array(parts, shape=(stop - start, width))

    def _damaged(self) -> IsotropeError:
        cause = "the indices of its sparse matrix do not fit its shape"
        return IsotropeError(f"{self.container.name} is damaged: {cause}.", REPLACE_IT)

    def _columns(self) -> Iterator[tuple[int, Any]]:
        """Yield runs of columns, transposed, with the position of the first."""
        with self._opener() as stored:
            yield from self._ranges(stored, _cuts(stored["indptr"][:]), self._shape[0])

    @cached_property
    def _sorted(self) -> dict[str, Any]:
        """Deal the values out to bands of rows, and then sort each band where it lies."""
        n_rows = self._shape[0]
        pointers = np.zeros(n_rows + 1, np.int64)
        for _, piece in self._columns():
            pointers[1:] += np.bincount(piece.indices, minlength=n_rows)
        pointers = pointers.cumsum()
        bands, index = _cuts(pointers), np.int32 if max(self._shape) < 1 << 31 else np.int64
        files = data, rows, columns = _Scratch(self.dtype), _Scratch(index), _Scratch(index)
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
