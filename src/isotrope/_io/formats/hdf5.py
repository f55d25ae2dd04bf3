"""HDF5 files, netCDF-4 and AnnData among them. Datasets are read slice by slice."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._base.errors import IsotropeError, Remedy, import_extra
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows
from isotrope._io.containers.hdf5_dataset import check_readable, decoded
from isotrope._io.formats.arrayfile import ArrayFile, choose_key
from isotrope._io.formats.parse_errors import binary_file
from isotrope._io.storage.url import Url

_SPARSE_MEMBERS = ("data", "indices", "indptr")
_OF_CELLS = re.compile(r"X|raw/X|(layers|obsm)/[^/]+")


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open the array that `options.key` names, AnnData's X, or the file's only matrix."""
    key = None if options.key is None else options.key.strip("/")
    with _opened(path) as file:
        is_anndata = "obs" in file and "var" in file
        if is_anndata and key is None and "X" in file:
            key = "X"
        elif is_anndata and key and f"layers/{key}" in file and _shape(file.get(key)) is None:
            key = f"layers/{key}"
        if key is None or _shape(file.get(key)) is None:
            key = choose_key(path, _shapes(file, path), key)
        if _is_sparse(file[key]):
            rows = _sparse_rows(path, file, key, options.transpose)
        else:
            rows = DatasetFile(path, replace(options, key=key))
        holds_cells = is_anndata and _OF_CELLS.fullmatch(key) and len(rows.shape) == 2
        if holds_cells and not options.transpose:
            return _with_names(rows, path, file, key, options)
    if options.columns is not None:
        raise IsotropeError(f'"{key}" in {path} has no genes.', Remedy("Leave out", columns=...))
    return rows


class DatasetFile(ArrayFile):
    """The dense array that `key` names."""

    def open(self) -> AbstractContextManager[Any]:
        return _opened(self.path)

    def find(self, file: Any) -> Any:
        from_octave = "OCTAVE_NEW_FORMAT" in file[self.key].parent.attrs
        return self.orient(decoded(file[self.key]), fortran=from_octave)


@contextmanager
def _opened(
    path: Path, select: Callable[[Any], Any] | None = None, **settings: Any
) -> Iterator[Any]:
    """Yield an open HDF5 file, or the part of it that `select` returns."""
    h5py = import_extra("h5py", extra="hdf5", purpose=f"Reading {path}")
    with (
        binary_file(path, ".mat" if path.suffix.lower() == ".mat" else ".h5") as raw,
        h5py.File(raw if isinstance(path, Url) else path, "r", **settings) as file,
    ):
        yield select(file) if select else file


def is_group(item: object) -> bool:
    """Tell a group of an HDF5 file from a dataset."""
    return isinstance(item, Mapping)


def _is_sparse(item: Any) -> bool:
    return is_group(item) and all(name in item for name in _SPARSE_MEMBERS)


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
                f"{path} holds a table in pandas' own layout.",
                "Load it with pandas.read_hdf, and pass the frame or save it with to_parquet.",
            )
        if (shape := _shape(item)) is not None and not _is_sparse(item.parent):
            shapes[name] = shape

    file.visititems(visit)
    return shapes


def _sparse_rows(path: Path, file: Any, key: str, transpose: bool) -> Rows:
    """Open a compressed sparse matrix, as AnnData and 10x Genomics write them."""
    from isotrope._io.formats.stored_sparse import CompressedRows

    group = file[key]
    for member in _SPARSE_MEMBERS:
        check_readable(group[member])
    shape = _shape(group) or ()
    form = str(group.attrs.get("encoding-type", group.attrs.get("h5sparse_format")))
    # 10x compresses the columns of genes × cells, and the cells are the samples.
    if "barcodes" in group:
        form, shape = "csr", shape[::-1]
    if "csr" not in form and "csc" not in form:
        raise IsotropeError(
            f'{path}: "{key}" is a sparse matrix that does not say whether it is CSR or CSC.',
            "Load it yourself, and save it with scipy.sparse.save_npz.",
        )
    shape, by_rows = shape[:: -1 if transpose else 1], ("csr" in form) != transpose
    # Each chunk is read once, so HDF5's cache would only add a copy.
    open_group = partial(_opened, path, itemgetter(key), rdcc_nbytes=0)
    return CompressedRows(str(path), open_group, shape, key, by_rows=by_rows)


def _with_names(rows: Rows, path: Path, file: Any, key: str, options: ReadOptions) -> Rows:
    """Give a matrix of AnnData the names of its cells, and of its genes if it has any."""
    from isotrope._io.formats.anndata import CellRows

    genes = None
    if not key.startswith("obsm/"):
        genes = _index("raw/var" if key == "raw/X" else "var", rows.layout.size, file)
    cells = partial(_index, "obs", rows.n_rows)
    names = None if cells(file) is None else partial(_opened, path, cells)
    return CellRows(rows, str(path), None if genes is None else list(genes[:]), names, options)


def _index(key: str, count: int | None, file: Any) -> Any:
    """Return the labels of obs or var as what can be sliced, if it has `count` of them."""
    if not is_group(table := file.get(key)):  # Before version 0.7, AnnData wrote records.
        if table is None or "index" not in (table.dtype.names or ()) or len(table) != count:
            return None
        return np.char.decode(table["index"].astype(bytes), "utf-8")
    labels = table.get(table.attrs.get("_index", "_index"))
    if is_group(labels) and "codes" in labels:
        return _index_text(labels["categories"])[:][labels["codes"][:]]
    labels = labels.get("values") if is_group(labels) else labels
    return None if labels is None or labels.shape != (count,) else _index_text(labels)


def _index_text(labels: Any) -> Any:
    return labels.asstr("utf-8") if labels.dtype.kind in "OS" else labels
