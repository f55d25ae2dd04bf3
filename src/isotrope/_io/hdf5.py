"""HDF5 datasets, read slice by slice."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from isotrope._errors import IsotropeError, import_extra
from isotrope._io.arrayfile import ArrayFile, StoredSamples, choose_key
from isotrope._io.damage import parsing
from isotrope._io.options import ReadOptions
from isotrope._rows import Rows


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open the dataset that `options.key` names, or the file's only matrix."""
    key = None if options.key is None else options.key.lstrip("/")
    with open_file(path, ".h5") as file:
        if key is None or not _is_numeric(file.get(key)):
            key = choose_key(path, _shapes(file, path), key)
    return ArrayFile(path, partial(_samples, path, key, options.transpose))


@contextmanager
def open_file(path: Path, suffix: str) -> Iterator[Any]:
    """Open an HDF5 file, which other formats use as their container too."""
    h5py = import_extra("h5py", extra="hdf5", purpose=f"Reading {path}")
    with parsing(path, suffix), h5py.File(path, "r") as file:
        yield file


def _is_numeric(item: Any) -> bool:
    return getattr(item, "shape", None) is not None and item.dtype.kind in "biufc"


def _shapes(file: Any, path: Path) -> dict[str, tuple[int, ...]]:
    shapes = {}

    def visit(name: str, item: Any) -> None:
        # pandas spreads a table over one dataset for each type, so any one would lack columns.
        if "pandas_type" in item.attrs:
            raise IsotropeError(
                f"{path} holds a table in pandas' own layout.\n"
                "Load it with pandas.read_hdf, and pass the frame or save it with to_parquet."
            )
        if _is_numeric(item):
            shapes[name] = item.shape

    file.visititems(visit)
    return shapes


@contextmanager
def _samples(path: Path, key: str, transpose: bool) -> Iterator[StoredSamples]:
    with open_file(path, ".h5") as file:
        dataset = file[key]
        if dataset.size and not (dataset.id.get_storage_size() or dataset.is_virtual):
            raise IsotropeError(
                f'{path}: dataset "{key}" claims the shape {dataset.shape}, but nothing was '
                "written to it.\nWrite the file again, or choose another dataset with --key."
            )
        yield StoredSamples(dataset, fortran=False, transpose=transpose)
