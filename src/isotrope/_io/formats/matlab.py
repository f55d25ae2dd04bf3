"""MATLAB's .mat files. SciPy loads versions up to 7 whole, and version 7.3 is HDF5."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from scipy import io, sparse

from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows
from isotrope._io.containers.hdf5_dataset import decoded
from isotrope._io.formats import hdf5
from isotrope._io.formats.arrayfile import (
    ArrayFile,
    StoredSamples,
    choose_key,
    orient,
)
from isotrope._io.formats.parse_errors import parsing

_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_NUMERIC_CLASSES = {"double", "single", "logical", "sparse", *_INTEGERS}


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open the variable that `options.key` names, or the file's only matrix."""
    with parsing(path, ".mat"), path.open("rb") as file:
        is_hdf5 = io.matlab.matfile_version(file)[0] == 2
        variables = _variables_in_hdf5(path) if is_hdf5 else io.whosmat(file)
    shapes = {name: shape for name, shape, kind in variables if kind in _NUMERIC_CLASSES}
    key = choose_key(path, shapes, options.key)
    if is_hdf5:
        return ArrayFile(path, partial(_from_hdf5, path, key, options.transpose), key)
    kind = next(kind for name, _, kind in variables if name == key)
    return ArrayFile(path, partial(_loaded, path, key, kind, options.transpose), key)


@contextmanager
def _loaded(path: Path, key: str, kind: str, transpose: bool) -> Iterator[Any]:
    with parsing(path, ".mat"), path.open("rb") as file:
        values = orient(io.loadmat(file, variable_names=[key], spmatrix=False)[key], transpose)
        # MATLAB stores whole numbers in the smallest type that holds them.
        if values.dtype.kind in "iu" and kind != "logical":
            values = values.astype("double" if kind == "sparse" else kind, copy=False)
        yield values


def _variables_in_hdf5(path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    variables: list[tuple[str, tuple[int, ...], str]] = []
    with hdf5.open_file(path, ".mat") as file:
        for name, item in file.items():
            if "MATLAB_sparse" in item.attrs:
                variables.append((name, _sparse_shape(item), "sparse"))
            elif not hdf5.is_group(item) and not item.attrs.get("MATLAB_empty"):
                kind = item.attrs.get("MATLAB_class", "")
                kind = kind.decode() if isinstance(kind, bytes) else kind
                variables.append((name, item.shape[::-1], kind))
    return variables


def _sparse_shape(group: Any) -> tuple[int, int]:
    return int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1


@contextmanager
def _from_hdf5(path: Path, key: str, transpose: bool) -> Iterator[Any]:
    with hdf5.open_file(path, ".mat") as file:
        item = file[key]
        if "MATLAB_sparse" not in item.attrs:
            yield StoredSamples(decoded(item), fortran=True, transpose=transpose)
        elif "data" not in item:
            yield orient(sparse.csc_array(_sparse_shape(item)), transpose)
        else:
            arrays = tuple(item[name][:] for name in ("data", "ir", "jc"))
            yield orient(sparse.csc_array(arrays, _sparse_shape(item)), transpose)
