"""NumPy's .npy files, and .npz archives of them or of a matrix from `scipy.sparse.save_npz`.

Plain reads keep memory flat, where a memory map would stay resident, and would crash the process if
its file were rewritten.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy_format

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import ReadOptions
from isotrope._base.threads import cached_property
from isotrope._core.rows import Rows
from isotrope._core.sample_grid import Box, Grid
from isotrope._io.formats.arrayfile import (
    ArrayFile,
    FlatArray,
    binary_file,
    choose_key,
    opener,
    orient,
    run_starts,
)

_SPARSE_MEMBERS = {"format.npy", "shape.npy", "data.npy"}


def open_npy(path: Path, options: ReadOptions) -> Rows:
    """Open a .npy file."""
    return ArrayFile(path, opener(path, partial(_samples, path, options.transpose)))


def _samples(path: Path, transpose: bool, file: Any) -> Any:
    stored = _NpyData(file, path.stat().st_size, str(path))
    return orient(stored, transpose, fortran=stored.fortran)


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


def open_npz(path: Path, options: ReadOptions) -> Rows:
    """Open the array that `options.key` names, or the archive's only matrix."""
    with binary_file(path) as file, ZipFile(file) as archive:
        if not _SPARSE_MEMBERS.issubset(archive.namelist()):
            key = choose_key(path, _shapes(archive, options.key), options.key)
            return ArrayFile(path, opener(path, partial(_dense, path, key, options.transpose)), key)
    if options.key is not None:
        raise IsotropeError(f"{path} holds a single sparse matrix.", Remedy("Leave out", key=...))
    return ArrayFile(path, opener(path, partial(_sparse, options.transpose)))


def _shapes(archive: ZipFile, key: str | None) -> dict[str, tuple[int, ...]]:
    """List the numeric arrays, and any that has to be refused with a reason of its own."""
    headers = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as member:
                headers[name.removesuffix(".npy")] = _read_header(member)
    return {
        name: shape
        for name, (shape, _, dtype) in headers.items()
        if dtype.kind in "biufc" or name == key or len(headers) == 1
    }


class _Member(_NpyData):
    """An archive can only be read forwards, so what is spread over it loads whole."""

    def read(self, box: Box) -> Array:
        return self._whole[box] if len(run_starts(self.shape, box)) > 1 else super().read(box)

    @cached_property
    def _whole(self) -> Array:
        return self[()]


def _dense(path: Path, key: str, transpose: bool, file: Any) -> Any:
    archive, name = ZipFile(file), f"{key}.npy"
    stored = _Member(archive.open(name), archive.getinfo(name).file_size, f'{path}, array "{key}"')
    # Samples that have to be loaded whole then stay for further passes.
    values = stored if stored.fortran == transpose or not stored.shape else stored[:]
    return orient(values, transpose, fortran=stored.fortran)


def _sparse(transpose: bool, file: Any) -> Any:
    from scipy import sparse

    return orient(sparse.load_npz(file), transpose)
