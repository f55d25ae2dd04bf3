"""MATLAB's .mat files. SciPy loads versions up to 7 whole, and version 7.3 is HDF5."""

from functools import partial
from pathlib import Path
from typing import Any

from scipy import io, sparse

from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows
from isotrope._io.containers.hdf5_dataset import decoded
from isotrope._io.formats import hdf5
from isotrope._io.formats.arrayfile import ArrayFile, binary_file, choose_key, opener, orient

_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_NUMERIC_CLASSES = {"double", "single", "logical", "sparse", *_INTEGERS}


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open the variable that `options.key` names, or the file's only matrix."""
    with binary_file(path) as file:
        is_hdf5 = io.matlab.matfile_version(file)[0] == 2
        variables = _variables_in_hdf5(path) if is_hdf5 else io.whosmat(file)
    shapes = {name: shape for name, shape, kind in variables if kind in _NUMERIC_CLASSES}
    key = choose_key(path, shapes, options.key)
    if is_hdf5:
        select = partial(_from_hdf5, key, options.transpose)
        return ArrayFile(path, opener(path, select, hdf5.open_file), key)
    kind = next(kind for name, _, kind in variables if name == key)
    return ArrayFile(path, opener(path, partial(_loaded, key, kind, options.transpose)), key)


def _loaded(key: str, kind: str, transpose: bool, file: Any) -> Any:
    values = orient(io.loadmat(file, variable_names=[key], spmatrix=False)[key], transpose)
    # MATLAB stores whole numbers in the smallest type that holds them.
    if values.dtype.kind in "iu" and kind != "logical":
        return values.astype("double" if kind == "sparse" else kind, copy=False)
    return values


def _variables_in_hdf5(path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    variables: list[tuple[str, tuple[int, ...], str]] = []
    with hdf5.open_file(path) as file:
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


def _from_hdf5(key: str, transpose: bool, file: Any) -> Any:
    if "MATLAB_sparse" not in (item := file[key]).attrs:
        return orient(decoded(item), transpose, fortran=True)
    if "data" not in item:
        return orient(sparse.csc_array(_sparse_shape(item)), transpose)
    arrays = tuple(item[name][:] for name in ("data", "ir", "jc"))
    return orient(sparse.csc_array(arrays, _sparse_shape(item)), transpose)
