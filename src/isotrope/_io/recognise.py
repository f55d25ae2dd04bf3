"""Recognise whatever a user passes as data."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, islice
from typing import Any

import numpy as np

from isotrope._backends import is_sparse, is_tensor
from isotrope._base.errors import IsotropeError
from isotrope._core.rows import FEATURES_ONLY, Rows
from isotrope._io.axis import along
from isotrope._io.containers.arrays import ArrayRows, is_store
from isotrope._io.containers.frames import frame_rows, is_frame, is_instance
from isotrope._io.containers.hdf5_dataset import decoded
from isotrope._io.joined import StreamRows
from isotrope._io.read import read


def as_rows(data: Any) -> Rows:
    """Return the rows of an array, a frame, one or more paths, or an iterable of blocks."""
    if isinstance(data, np.ndarray) or is_sparse(data):
        return ArrayRows(data)
    if isinstance(data, Rows):
        return data
    if _is_paths(data):
        return read(data)
    if is_instance(data, "dask.dataframe", "Series") and data.dtype != object:
        data = data.to_dask_array()
    if is_instance(data, "dask.array", "Array"):
        from isotrope._io.containers.dask import dask_array_rows

        return dask_array_rows(data)
    if (rows := frame_rows(data)) is not None:
        return rows
    if is_instance(data, "xarray", "DataArray"):
        from isotrope._io.containers.xarrays import data_array_rows

        return data_array_rows(data)
    if isinstance(data, list | tuple) and _holds_blocks(data):
        return StreamRows(data, as_rows)
    if is_tensor(_first(data)):
        from isotrope._io.containers.tensors import tensor_rows

        return tensor_rows(data)
    if is_instance(data, "torch.utils.data", "DataLoader"):
        from isotrope._io.containers.tensors import loader_rows

        return loader_rows(data)
    if is_instance(data, "xarray", "Dataset"):
        raise IsotropeError(
            "An xarray Dataset holds several variables.",
            "Give one of them, as in dataset[name], or stack them with dataset.to_dataarray().",
        )
    if isinstance(data, list | tuple | range) or hasattr(data, "__array__") or is_store(data):
        return ArrayRows(decoded(data))
    if isinstance(data, Iterator):
        head = list(islice(data, 1))
        return read([*head, *data]) if _is_paths(head) else StreamRows(chain(head, data), as_rows)
    if isinstance(data, Iterable) and not isinstance(data, Mapping | Set | bytes):
        return StreamRows(data, as_rows)
    raise IsotropeError(
        f"Cannot read rows from a value of type {type(data).__name__}.",
        "Give an array, a sparse matrix, a data frame, paths or an iterator of blocks of rows.",
    )


def rows_along(
    data: Any, axis: int | str | None, check_table: Callable[[Any, Rows], None] | None = None
) -> Rows:
    """Return the features to fit, which lie along `axis` if that is given.

    `check_table` sees data with named columns while they still have their other columns.
    """
    if axis is None:
        rows = as_rows(data)
        # A Series is a column, but a plain vector may as well be one sample.
        if not rows.layout.shape and type(data).__name__ != "Series":
            raise IsotropeError(
                "The data are one vector, and a fit needs a table with one sample in each row.",
                "If the vector is one sample, stack it with the others.",
                "If it is one feature of many samples, make it a column: x.reshape(-1, 1).",
            )
    elif _is_paths(data):
        # Files may then differ in their other sizes.
        rows = read(data, axis=axis) if isinstance(axis, int) else along(read(data), axis)
    else:
        refuse_unclear_list(data, axis)
        rows = along(as_rows(data), axis)
    if check_table and rows.layout.names:
        check_table(data, rows)
    return rows.with_columns(FEATURES_ONLY) if rows.schema.carried_names else rows


def refuse_unclear_list(data: Any, axis: int | str) -> None:
    """Refuse arrays in a list if it matters to `axis` whether the list is an axis too."""
    is_list = isinstance(data, list | tuple) and data and len(getattr(data[0], "shape", ())) > 1
    if is_list and isinstance(axis, int) and axis >= 0 and not _holds_blocks(data):
        raise IsotropeError(
            f"Axis {axis} may be that of each array in this list, or of their stack.",
            "Join them with concatenate if they are batches, and with stack if they are not.",
        )


def _first(data: Any) -> Any:
    return data[0] if isinstance(data, list | tuple) and data else data


def _is_paths(data: Any) -> bool:
    return isinstance(_first(data), str | os.PathLike)


def _holds_blocks(items: Sequence[Any]) -> bool:
    """Tell a list of blocks from a list of samples, which NumPy can stack."""
    first = _first(items)
    if is_sparse(first) or isinstance(first, Rows) or is_frame(first):
        return True
    if len(getattr(first, "shape", ())) < 2:
        return False
    if is_instance(first, "anndata", "AnnData") or is_instance(first, "xarray", "DataArray"):
        return True  # Stacking would ignore their labels.
    return any(getattr(item, "shape", None) != first.shape for item in items)
