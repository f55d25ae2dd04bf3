"""See data as samples of the layout that a model expects."""

from typing import Any

import numpy as np

from isotrope._backends import backend_of, is_sparse, is_tensor
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import FLOATING_POINT, Layout
from isotrope._base.wording import counted
from isotrope._core.rows import Rows, Wanted
from isotrope._io.axis import along, is_flat_table
from isotrope._io.containers.frames import is_instance, sample_rows
from isotrope._io.recognise import as_rows, refuse_unclear_list

_PROBED_VALUES = 1 << 16
# Colour pixels whose grey value is at most 1 of 255 give fewer levels than this.
_DARK_LEVELS = 32


def matched(data: Any, expected: Layout) -> Rows:
    """Return the rows with their columns matched by name, or refuse another layout."""
    rows = (sample_rows(data) if expected.shape else None) or as_rows(data)
    rows = rows.with_columns(
        Wanted(expected.names, expected.size, dims=expected.dims, na=expected.na)
    )
    # A table has one sample in each row, whatever the layout of the model's arrays.
    if rows.layout.axis is None and not is_flat_table(rows):
        rank = len(expected.shape)
        if expected.axis is not None:
            refuse_unclear_list(data, expected.axis)
            rows = along(rows, expected.axis)
        elif rank and not rows.schema.is_table and expected.position_in(rows.layout.shape):
            rows = along(rows, -rank, rank)
    if expected.depth:
        expected.check_depth(rows.layout.depth or _depth_of_array(rows, expected), "the data")
    given = rows.layout.shape
    # A table has no way to hold a sample's shape, and a single value has none to speak of.
    flattened = len(given) == 1 and (rows.schema.is_table or not expected.shape)
    # Without a row, a column of lists does not tell their length.
    unknown = rows.n_rows == 0 and rows.layout.size == 0
    if given == expected.shape or unknown or (flattened and given[0] == expected.size):
        return rows
    raise _layout_error(rows, expected)


def _depth_of_array(rows: Rows, expected: Layout) -> str | None:
    # An array has no narrower type than uint16 for the 10 or 12 bits of a camera.
    if rows.dtype == np.uint16 and expected.depth in ("8-bit", FLOATING_POINT):
        return "16-bit"
    if rows.dtype.kind == "f" and expected.depth != FLOATING_POINT and _holds_fractions(rows):
        return FLOATING_POINT
    return "8-bit" if rows.dtype == np.uint8 else None


def _holds_fractions(rows: Rows) -> bool:
    """Tell whether all values lie from 0 to 1, in more levels than nearly black pixels have."""
    if rows.n_rows is None or not rows.repeatable or rows.distributed or rows.density is not None:
        return False
    levels = np.empty(0)
    # Pixels on the model's scale end this at the first block that is not black.
    for block in rows.blocks(1 + _PROBED_VALUES // max(1, rows.layout.size)):
        values = backend_of(block.values).to_numpy(block.values)
        if ((values < 0) | (values > 1)).any():
            return False
        levels = np.union1d(levels, values) if len(levels) <= _DARK_LEVELS else levels
    return len(levels) > _DARK_LEVELS


def batch_of_one(data: Any, expected: Layout) -> Any:
    """Return a single sample as a batch, and None for anything else."""
    if isinstance(data, list | tuple) and data and np.isscalar(data[0]):
        is_sample = (len(data),) == expected.shape and not isinstance(data[0], str)
        return _as_batch([data], expected) if is_sample else None
    if is_instance(data, "xarray", "DataArray"):
        is_sample = data.shape == expected.shape and not expected.dims
        return _as_batch(data.expand_dims("sample_of_one"), expected) if is_sample else None
    # A frame or a Series has labels to match, and a lazy collection has no single samples.
    is_array = is_tensor(data) or is_sparse(data) or hasattr(data, "__array_namespace__")
    if not is_array or data.shape != expected.shape:
        return None
    return _as_batch(data.reshape(1, -1) if is_sparse(data) else data[None], expected)


def _as_batch(sample: Any, expected: Layout) -> Any:
    return sample if expected.axis is None else along(as_rows(sample), -1)


def _layout_error(rows: Rows, expected: Layout) -> IsotropeError:
    given = rows.layout
    remedy: Remedy | str
    if given.size == 1 and rows.n_rows == expected.size:
        remedy = "If this column is one sample, make it a row, as in x.reshape(1, -1) or x.T."
    elif not given.shape:
        remedy = f"Give one sample of {expected.size:,} values, or a table with one in each row."
    elif expected.kind == "patch" and given.size != expected.size:
        remedy = (
            "Give patches of the model's size, as isotrope.patches cuts them. An image that was "
            "whitened whole cannot be mapped back: only the centre of each patch is kept."
        )
    elif given.axis is not None:
        remedy = f"Give data that have the model's features along axis {given.axis}."
    elif given.size == expected.size and len(given.shape) == 1:
        remedy = "If the samples were flattened in C order, give them their shape back."
    elif given.size == expected.size:
        remedy = "Put the samples' axes in the order of the training data, then match its shape."
    elif rows.schema.feature_columns:
        remedy = Remedy("Choose the features by number with", columns=...)
    else:
        remedy = "Give data with the columns of the training data, one sample per row."
    found = f"these have shape {given.shape} ({counted(given.size, 'feature')})"
    found = found if given.shape or not rows.n_rows else f"this is one vector of {rows.n_rows:,}"
    return IsotropeError(
        f"The model expects samples of shape {expected.shape} ({expected.size:,} features), "
        f"but {found}.",
        remedy,
    )
