"""Recognise whatever a user passes as data."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, islice
from typing import Any

import numpy as np

from isotrope._arrays import is_sparse, is_tensor
from isotrope._base.errors import IsotropeError
from isotrope._rows.array_rows import ArrayRows, MatrixRows
from isotrope._rows.contract import Rows
from isotrope._sources.frames import frame_rows, is_frame
from isotrope._sources.read import read
from isotrope._sources.stream import StreamRows


def as_rows(data: object) -> Rows:
    """Return the rows of an array, a frame, one or more paths, or an iterable of blocks."""
    if MatrixRows.takes(data):
        return MatrixRows(data)
    if isinstance(data, np.ndarray) or is_sparse(data):
        return ArrayRows(data)
    if isinstance(data, Rows):
        return data
    if isinstance(data, str | os.PathLike):
        return read(data)
    if (rows := frame_rows(data) or _dask_rows(data)) is not None:
        return rows
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
        return read(data)
    if isinstance(data, list | tuple) and _holds_blocks(data):
        return StreamRows(data, as_rows)
    if is_tensor(data[0] if isinstance(data, list | tuple) and data else data):
        from isotrope._sources.tensors import TensorRows

        return TensorRows(data)
    if isinstance(data, getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())):
        from isotrope._sources.tensors import loader_rows

        return loader_rows(data, as_rows)
    if isinstance(data, list | tuple | range) or _is_array_like(data):
        return ArrayRows(data)
    if isinstance(data, Iterable) and not isinstance(data, Mapping | Set | bytes):
        return _from_iterable(data)
    raise IsotropeError(
        f"Cannot read rows from a value of type {type(data).__name__}.\n"
        "Give an array, a sparse matrix, a data frame, paths or an iterator of blocks of rows."
    )


def _dask_rows(data: Any) -> Rows | None:
    frames = sys.modules.get("dask.dataframe")
    series: Any = getattr(frames, "Series", ())
    if isinstance(data, series) and data.dtype != object:
        data = data.to_dask_array()
    if isinstance(data, getattr(sys.modules.get("dask.array"), "Array", ())):
        from isotrope._sources.dask_arrays import DaskArrayRows

        return DaskArrayRows(data)
    if isinstance(data, (getattr(frames, "DataFrame", ()), series)):
        from isotrope._sources.dask_frames import DaskFrameRows

        return DaskFrameRows(data)
    return None


def _from_iterable(items: Iterable[Any]) -> Rows:
    if not isinstance(items, Iterator):
        return StreamRows(items, as_rows)
    head = list(islice(items, 1))
    if head and isinstance(head[0], str | os.PathLike):
        return read([*head, *items])
    return StreamRows(chain(head, items), as_rows)


def _is_array_like(data: object) -> bool:
    return hasattr(data, "__array__") or (hasattr(data, "shape") and hasattr(data, "__getitem__"))


def _holds_blocks(items: Sequence[Any]) -> bool:
    """Tell a list of blocks from a list of samples, which NumPy can stack."""
    if items and (is_sparse(items[0]) or isinstance(items[0], Rows) or is_frame(items[0])):
        return True
    if not items or len(getattr(items[0], "shape", ())) < 2:
        return False
    return any(getattr(item, "shape", None) != items[0].shape for item in items)
