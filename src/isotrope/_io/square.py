"""Square matrices with a name for each row and column, from arrays, frames and files."""

import os
from contextlib import suppress
from typing import Any

import numpy as np

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows, Wanted
from isotrope._io.containers.frames import is_frame, is_instance
from isotrope._io.formats.registry import format_of
from isotrope._io.joined import column_names
from isotrope._io.read import read
from isotrope._io.recognise import as_rows
from isotrope._io.storage.change_detection import FileRows
from isotrope._io.storage.listing import list_files
from isotrope._io.tables.doubts import AS_COVARIANCE

_CELL_OPTIONS = {"encoding", "delimiter", "sheet", "decimal", "skip", "na"}


def square_matrix(data: Any, **options: Any) -> tuple[Array, Layout]:
    """Return a matrix as stored, its rows in its columns' order. A path takes `read`'s options."""
    is_path = isinstance(data, str | os.PathLike)
    asked = ReadOptions(**{name: options[name] for name in _CELL_OPTIONS & options.keys()})
    files = list_files(data).files if is_path else ()
    kind = format_of(files[0], asked) if len(files) == 1 else None
    if kind and "skip" in kind.options and options.keys() <= _CELL_OPTIONS & {*kind.options}:
        from isotrope._io.formats.text_matrix import read_matrix

        matrix, names, labels = read_matrix(files[0], kind, asked)
    else:
        rows = read(data, **options) if is_path else as_rows(data)
        labels = _labels(data, rows, rows.layout.size + len(rows.carried_names))
        if labels and set(rows.layout.names or ()) <= set(labels) <= column_names(rows):
            # A variable may have a name, such as "date", that would be carried among samples.
            order = rows.layout.names if len(labels) == rows.layout.size else labels
            rows = rows.with_columns(Wanted(order))
        matrix, names = np.asarray(rows), rows.layout.names
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise IsotropeError(
            f"A covariance matrix is square, and these numbers have shape {matrix.shape}.",
            "If they are samples, fit them as they are.",
            Remedy("Otherwise remove any means beside them, and any title with", skip=...),
        )
    size = len(matrix)
    if names and labels and sorted(names) == sorted(labels):
        matrix = matrix[np.argsort(labels)[np.argsort(np.argsort(names))]]
    elif labels and names in (None, tuple(str(index + 1) for index in range(size))):
        # Papers name the rows, and number the columns.
        names = labels
    if names and len(set(names)) < size:
        twice = next(name for name in names if names.count(name) > 1)
        raise IsotropeError(
            f'The matrix names "{twice}" twice.', "Give each variable its own name."
        )
    return matrix, Layout((size,), names)


def refuse_matrix_as_samples(data: Any, rows: Rows) -> None:
    """Stop at a file or a frame that is symmetric, with the same names on both sides."""
    names = column_names(rows)
    is_at_hand = isinstance(rows, FileRows) or (is_frame(data) and rows.n_rows is not None)
    if not is_at_hand or (rows.n_rows or 0) > len(names):
        return
    matrix = None
    # What is wrong with a table of samples is for the fit to say.
    with suppress(IsotropeError):
        labels = _labels(data, rows, len(names) + 1)
        if labels and 1 < len(labels) <= len(names) and set(labels) <= names:
            # Other columns may stand beside it: means, or a total whose row was left out.
            matrix = np.asarray(rows.with_columns(Wanted(labels)), np.float64)
    # Distances have a diagonal of zeros, and flows are not symmetric.
    if matrix is None or not (matrix.diagonal() > 0).all():
        return
    if (np.isclose(matrix, matrix.T, rtol=1e-4) | np.isnan(matrix + matrix.T)).all():
        raise IsotropeError(
            "This table is symmetric and has the same names on both sides, as a covariance or "
            "correlation matrix does.",
            AS_COVARIANCE,
            "If its rows are samples, remove their names.",
        )


def _labels(data: Any, rows: Rows, most: int) -> tuple[str, ...] | None:
    """Return the names of the first rows: a frame's index, or else a carried column."""
    index = data.index if is_instance(data, "pandas", "DataFrame") else None
    # A range only counts the rows.
    if index is not None and not is_instance(index, "pandas", "RangeIndex"):
        cells = index[:most]
    elif rows.carried_names and (block := next(rows.blocks(most), None)):
        # Parquet keeps the index of a frame in its last column.
        cells = block.carried.column(0 if rows.schema.carries_first else -1).to_pylist()
    else:
        return None
    return tuple(str(cell).strip() for cell in cells)
