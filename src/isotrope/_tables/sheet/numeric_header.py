"""Whether a first row of numbers names the columns, as 0,1,2 or years or wavelengths do.

There are two signs: the row is a sequence such as an axis has, and it is unlike the rows below.
With both it is a header, and without the first it is data. Otherwise the user must say.
"""

from typing import Any

import numpy as np

from isotrope._base.errors import IsotropeError
from isotrope._tables.roles import is_label
from isotrope._tables.sheet.grid import Grid, are_codes, are_years, run_one_way

# Fewer rows than this say little about the range of a column.
_ENOUGH_ROWS = 5


def names_columns(grid: Grid, row: int, place: str) -> bool:
    """Judge a row that has no header above it."""
    values = grid.values[row, grid.numbers[row]]
    below = grid.values[row + 1 :, grid.numbers[row]]
    below = below[np.isfinite(below).any(axis=1) & ~grid.captions[row + 1 :]]
    if not len(below) or not np.isfinite(values).all():
        return False
    words = grid.words[row].sum()
    corner = grid.rows[row].cells[0].strip()
    over_labels = is_label(corner) and bool(grid.filled[row + 1 :, 0].all())
    if words >= len(values) or (over_labels and (corner or not grid.numeric[0])):
        return True
    unlike = bool(words or over_labels) or _is_unlike(values, below)
    if len(values) > 1 and are_years(values) and not are_years(below[0]):
        is_axis, is_sure = True, unlike or _outside(values, below)
    elif (values == np.arange(len(values))).all():
        is_axis = len(values) > 1 or unlike
        is_sure = over_labels or (len(values) > 2 and (unlike or not _are_ordered(below)))
    else:
        is_axis, is_sure = _is_scale(values, below, unlike), unlike
    if is_axis and is_sure:
        return True
    if is_axis or words:
        raise IsotropeError(
            f"{place} could be a header or data: {', '.join(grid.rows[row].cells[:6])[:80]}\n"
            "Give --header if it names the columns, or --no-header if it is the first row."
        )
    return False


def _is_scale(values: Any, below: Any, unlike: bool) -> bool:
    """Whether values rise or fall in a way that chance does not explain."""
    if len(values) < 3 or not _are_ordered(values[None]):
        return False
    if np.allclose(np.diff(values), values[1] - values[0]):
        return unlike or not _are_ordered(below)
    stands_out = len(below) >= _ENOUGH_ROWS or _outside(values, below)
    return len(values) > 7 and stands_out and not _are_ordered(below)


def _is_unlike(values: Any, below: Any) -> bool:
    """Whether values are whole where their columns are not, or lie outside their columns."""
    if are_codes(values, below):
        return True
    # The first row of a trend lies outside too, but only just.
    spread = np.fmax.reduce(below) - np.fmin.reduce(below)
    far = np.fmin.reduce(np.abs(below - values)) > spread
    return len(below) >= _ENOUGH_ROWS and bool(far.mean() > 0.7)


def _outside(values: Any, below: Any) -> bool:
    return bool(((values < np.nanmin(below)) | (values > np.nanmax(below))).mean() > 0.7)


def _are_ordered(rows: Any) -> bool:
    return bool(run_one_way(rows).mean() >= 0.5)
