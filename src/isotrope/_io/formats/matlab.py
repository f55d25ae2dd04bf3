"""MATLAB's .mat files. SciPy loads versions up to 7 whole, and version 7.3 is HDF5."""

from pathlib import Path
from typing import Any

from scipy import io, sparse

from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows
from isotrope._io.containers.hdf5_dataset import decoded
from isotrope._io.formats.arrayfile import ArrayFile, choose_key
from isotrope._io.formats.hdf5 import DatasetFile, is_group
from isotrope._io.formats.parse_errors import binary_file

_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_NUMERIC_CLASSES = {"double", "single", "logical", "sparse", *_INTEGERS}


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open the variable that `options.key` names, or the file's only matrix."""
    with binary_file(path) as file:
        is_hdf5 = io.matlab.matfile_version(file)[0] == 2
    return _Version73(path, options) if is_hdf5 else _Version7(path, options)


class _Version7(ArrayFile):
    def find(self, file: Any) -> Any:
        variables = io.whosmat(file)
        shapes = {name: shape for name, shape, kind in variables if kind in _NUMERIC_CLASSES}
        self.key = key = choose_key(self.path, shapes, self.key)
        kind = next(kind for name, _, kind in variables if name == key)
        values = self.orient(io.loadmat(file, variable_names=[key], spmatrix=False)[key])
        # MATLAB stores whole numbers in the smallest type that holds them.
        if values.dtype.kind in "iu" and kind != "logical":
            return values.astype("double" if kind == "sparse" else kind, copy=False)
        return values


class _Version73(DatasetFile):
    def find(self, file: Any) -> Any:
        shapes = {name: shape for name, item in file.items() if (shape := _shape(item)) is not None}
        self.key = choose_key(self.path, shapes, self.key)
        if not is_group(item := file[self.key]):
            return self.orient(decoded(item), fortran=True)
        if "data" not in item:
            return self.orient(sparse.csc_array(shapes[self.key]))
        arrays = tuple(item[name][:] for name in ("data", "ir", "jc"))
        return self.orient(sparse.csc_array(arrays, shapes[self.key]))


def _shape(item: Any) -> tuple[int, ...] | None:
    """Return the shape of a numeric variable of version 7.3, and None for anything else."""
    if "MATLAB_sparse" in item.attrs:
        return int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
    kind = item.attrs.get("MATLAB_class", "")
    is_numeric = (kind.decode() if isinstance(kind, bytes) else kind) in _NUMERIC_CLASSES
    has_values = not is_group(item) and not item.attrs.get("MATLAB_empty")
    return item.shape[::-1] if is_numeric and has_values else None
