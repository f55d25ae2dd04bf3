"""Recognise whatever a user passes as data."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from isotrope._arrays import is_sparse
from isotrope._errors import IsotropeError
from isotrope._io.memory import ArrayRows
from isotrope._io.stream import StreamRows
from isotrope._rows import Rows


def as_rows(data: object) -> Rows:
    """Return the rows of an array, a frame, one or more paths, or an iterable of blocks."""
    if isinstance(data, np.ndarray) or is_sparse(data):
        return ArrayRows(data)
    if isinstance(data, Rows):
        return data
    if isinstance(data, list | tuple) and _holds_blocks(data):
        return StreamRows(data, as_rows)
    if isinstance(data, list | tuple | range) or _is_array_like(data):
        return ArrayRows(data)
    if isinstance(data, Iterable) and not isinstance(data, Mapping | Set | bytes):
        return StreamRows(data, as_rows)
    raise IsotropeError(
        f"Cannot read rows from a value of type {type(data).__name__}.\n"
        "Give an array, a sparse matrix, a data frame, paths or an iterator of blocks of rows."
    )


def _is_array_like(data: object) -> bool:
    return hasattr(data, "__array__") or (hasattr(data, "shape") and hasattr(data, "__getitem__"))


def _holds_blocks(items: Sequence[Any]) -> bool:
    """Tell a list of blocks from a list of samples, which NumPy can stack."""
    if items and (is_sparse(items[0]) or isinstance(items[0], Rows)):
        return True
    if not items or len(getattr(items[0], "shape", ())) < 2:
        return False
    return any(getattr(item, "shape", None) != items[0].shape for item in items)
