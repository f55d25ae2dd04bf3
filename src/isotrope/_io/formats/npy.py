"""NumPy's .npy files, and .npz archives of them or of a matrix from `scipy.sparse.save_npz`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy_format

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.threads import cached_property
from isotrope._core.sample_grid import Box, Grid
from isotrope._io.formats.arrayfile import ArrayFile, choose_key
from isotrope._io.formats.flat import FlatArray, run_starts

_SPARSE_MEMBERS = {"format.npy", "shape.npy", "data.npy"}


class NpyFile(ArrayFile):
    """A .npy file, in either order."""

    def find(self, file: Any) -> Any:
        stored = _NpyData(file, self.path.stat().st_size, str(self.path))
        return self.orient(stored, fortran=stored.fortran)


class NpzFile(ArrayFile):
    """The array that `key` names, or the archive's only matrix."""

    def find(self, file: Any) -> Any:
        archive = ZipFile(file)
        if _SPARSE_MEMBERS.issubset(archive.namelist()):
            from scipy import sparse

            if self.key is not None:
                cause = f"{self.path} holds a single sparse matrix."
                raise IsotropeError(cause, Remedy("Leave out", key=...))
            file.seek(0)
            return self.orient(sparse.load_npz(file))
        if self.key is None or f"{self.key}.npy" not in archive.namelist():
            self.key = choose_key(self.path, _shapes(archive), self.key)
        member = archive.getinfo(f"{self.key}.npy")
        stored = _Member(archive.open(member), member.file_size, f'{self.path}, array "{self.key}"')
        # Samples that have to be loaded whole then stay for further passes.
        values = stored if stored.fortran == self.transpose or not stored.shape else stored[:]
        return self.orient(values, fortran=stored.fortran)


def _shapes(archive: ZipFile) -> dict[str, tuple[int, ...]]:
    """List the numeric arrays, or a lone other one, which is refused with a reason of its own."""
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    shapes = {}
    for name in names:
        with archive.open(name) as member:
            shape, _, dtype = _read_header(member)
        if dtype.kind in "biufc" or len(names) == 1:
            shapes[name.removesuffix(".npy")] = shape
    return shapes


def _read_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, whether the order is Fortran's, and the type."""
    if npy_format.read_magic(file) == (1, 0):
        return npy_format.read_array_header_1_0(file)
    return npy_format.read_array_header_2_0(file)


class _NpyData(FlatArray):
    """The array in an open .npy stream of `length` bytes, with its axes in stored order."""

    def __init__(self, file: Any, length: int, name: str) -> None:
        shape, self.fortran, dtype = _read_header(file)
        super().__init__(file, shape[::-1] if self.fortran else shape, dtype)
        if self.dtype.hasobject:
            raise IsotropeError(
                f"{name} holds pickled Python objects, and loading those can run any code.",
                "If you trust it, load it yourself and save it as an array of numbers.",
            )
        if min(shape, default=0) < 0:
            raise ValueError(f"its header gives the shape {shape}")
        self.check_length(length, name, shape)


class _Member(_NpyData):
    """An archive can only be read forwards, so what is spread over it loads whole."""

    def read(self, box: Box) -> Array:
        return self._whole[box] if len(run_starts(self.shape, box)) > 1 else super().read(box)

    @cached_property
    def _whole(self) -> Array:
        return self[()]


@contextmanager
def writer(
    file: BinaryIO, sample: tuple[int, ...], dtype: Any, grid: Grid | None, n_rows: int | None
) -> Iterator[Callable[[Array, Any], None]]:
    """Yield a function that appends samples. Only features that come first need `n_rows`."""
    count, grid = 0, grid or Grid(1, ())

    def write_header() -> None:
        # NumPy pads the header so that its length does not depend on the first size.
        fields = npy_format.header_data_from_array_1_0(np.empty(0, dtype))
        shape = grid.shape(count if grid.axis else n_rows or 0, sample)
        npy_format.write_array_header_1_0(file, {**fields, "shape": shape})

    def write(values: Array, _carried: Any) -> None:
        nonlocal count
        shape = grid.shape(max(n_rows or 0, count + len(values)), sample)
        for box, piece in grid.pieces(values.reshape(len(values), *sample), count):
            starts = run_starts(shape, box)
            runs = np.ascontiguousarray(piece, dtype).reshape(len(starts), -1)
            for start, run in zip(starts, runs, strict=True):
                file.seek(origin + start * dtype.itemsize)
                file.write(run.data)
        count += len(values)

    write_header()
    origin = file.tell()
    yield write
    file.seek(0)
    write_header()
