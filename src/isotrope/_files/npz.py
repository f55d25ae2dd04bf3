"""NumPy's .npz archives: dense arrays, or a matrix from `scipy.sparse.save_npz`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._files.arrayfile import ArrayFile, StoredSamples, checked_sparse, choose_key, orient
from isotrope._files.damage import parsing
from isotrope._files.npy import NpyData, read_header
from isotrope._rows.contract import Rows

_SPARSE_MEMBERS = {"format.npy", "shape.npy", "data.npy"}


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open the array that `options.key` names, or the archive's only matrix."""
    with parsing(path, ".npz"), ZipFile(path) as archive:
        if not _SPARSE_MEMBERS.issubset(archive.namelist()):
            key = choose_key(path, _shapes(archive, options.key), options.key)
            return ArrayFile(path, partial(_dense, path, key, options.transpose), key)
    if options.key is not None:
        raise IsotropeError(f"{path} holds a single sparse matrix. Leave out --key.")
    return ArrayFile(path, partial(_sparse, path, options.transpose))


def _shapes(archive: ZipFile, key: str | None) -> dict[str, tuple[int, ...]]:
    """List the numeric arrays, and any that has to be refused with a reason of its own."""
    headers = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as member:
                headers[name.removesuffix(".npy")] = read_header(member)
    return {
        name: shape
        for name, (shape, _, dtype) in headers.items()
        if dtype.kind in "biufc" or name == key or len(headers) == 1
    }


@contextmanager
def _dense(path: Path, key: str, transpose: bool) -> Iterator[Any]:
    with parsing(path, ".npz"), ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
        stored = NpyData(member, archive.getinfo(member.name).file_size, f'{path}, array "{key}"')
        samples = StoredSamples(stored, fortran=stored.fortran, transpose=transpose)
        # An archive can only be read forwards, so samples that are spread over it load whole.
        yield samples if stored.fortran == transpose or not stored.shape else samples[:]


@contextmanager
def _sparse(path: Path, transpose: bool) -> Iterator[Any]:
    from scipy import sparse

    with parsing(path, ".npz"):
        yield orient(checked_sparse(sparse.load_npz(path)), transpose)
