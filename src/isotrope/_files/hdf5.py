"""HDF5 files, netCDF-4 and AnnData among them. Datasets are read slice by slice."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from isotrope._base.errors import IsotropeError, import_extra
from isotrope._base.options import ReadOptions
from isotrope._base.url import Url
from isotrope._files.arrayfile import ArrayFile, StoredSamples, checked_sparse, choose_key, orient
from isotrope._files.damage import parsing
from isotrope._rows.contract import Rows
from isotrope._rows.hdf5_dataset import check_readable, decoded

_SPARSE_MEMBERS = ("data", "indices", "indptr")
_OLDER_FORMATS = {
    b"CDF": "netCDF-3 file. Convert it with: nccopy -k nc4 OLD NEW",
    b"\x0e\x03\x13\x01": "HDF4 file. Convert it with: h4toh5 OLD NEW",
}


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open the array that `options.key` names, AnnData's X, or the file's only matrix."""
    key = None if options.key is None else options.key.strip("/")
    with open_file(path, ".h5") as file:
        if key is None and all(name in file for name in ("X", "obs", "var")):
            key = "X"
        if key is None or _shape(file.get(key)) is None:
            key = choose_key(path, _shapes(file, path), key)
    return ArrayFile(path, partial(_samples, path, key, options.transpose), key)


@contextmanager
def open_file(path: Path, suffix: str) -> Iterator[Any]:
    """Open an HDF5 file, which other formats use as their container too."""
    h5py = import_extra("h5py", extra="hdf5", purpose=f"Reading {path}")
    with parsing(path, suffix), path.open("rb") as raw:
        start = raw.read(4)
        for signature, advice in _OLDER_FORMATS.items():
            if start.startswith(signature):
                raise IsotropeError(f"{path} is not HDF5 or netCDF-4, but an older {advice}")
        with h5py.File(raw if isinstance(path, Url) else path, "r") as file:
            yield file


def _is_sparse(item: Any) -> bool:
    return hasattr(item, "keys") and all(name in item for name in _SPARSE_MEMBERS)


def _shape(item: Any) -> tuple[int, ...] | None:
    """Return the shape of a numeric dataset or a sparse matrix, and None for anything else."""
    if _is_sparse(item):
        shape = item.attrs.get("shape", item.attrs.get("h5sparse_shape", item.get("shape")))
        return None if shape is None else tuple(map(int, shape))
    is_numeric = getattr(item, "shape", None) is not None and item.dtype.kind in "biufc"
    return item.shape if is_numeric else None


def _shapes(file: Any, path: Path) -> dict[str, tuple[int, ...]]:
    shapes = {}

    def visit(name: str, item: Any) -> None:
        # pandas spreads a table over one dataset for each type, so any one would lack columns.
        if "pandas_type" in item.attrs:
            raise IsotropeError(
                f"{path} holds a table in pandas' own layout.\n"
                "Load it with pandas.read_hdf, and pass the frame or save it with to_parquet."
            )
        if (shape := _shape(item)) is not None and not _is_sparse(item.parent):
            shapes[name] = shape

    file.visititems(visit)
    return shapes


@contextmanager
def _samples(path: Path, key: str, transpose: bool) -> Iterator[Any]:
    with open_file(path, ".h5") as file:
        item = file[key]
        if _is_sparse(item):
            yield orient(_sparse_matrix(item, f'{path}: "{key}"'), transpose)
        else:
            from_octave = "OCTAVE_NEW_FORMAT" in item.parent.attrs
            yield StoredSamples(decoded(item), fortran=from_octave, transpose=transpose)


def _sparse_matrix(group: Any, name: str) -> Any:
    """Load a compressed sparse matrix, as AnnData and 10x Genomics write them."""
    from scipy import sparse

    for member in _SPARSE_MEMBERS:
        check_readable(group[member])
    arrays, shape = tuple(group[member][:] for member in _SPARSE_MEMBERS), _shape(group) or ()
    # 10x compresses the columns of genes × cells, and the cells are the samples.
    if "barcodes" in group:
        return checked_sparse(sparse.csr_array(arrays, shape[::-1]))
    form = str(group.attrs.get("encoding-type", group.attrs.get("h5sparse_format")))
    if "csr" not in form and "csc" not in form:
        raise IsotropeError(
            f"{name} is a sparse matrix that does not say whether it is CSR or CSC.\n"
            "Load it yourself, and save it with scipy.sparse.save_npz."
        )
    return checked_sparse((sparse.csr_array if "csr" in form else sparse.csc_array)(arrays, shape))
