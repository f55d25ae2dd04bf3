"""Missing cells: the adapters that drop or fill them, and the errors that refuse them."""

from dataclasses import replace
from functools import partial

import numpy as np

from isotrope._arrays import Array, Floats, library_of
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Missing
from isotrope._rows.adapters import EditedRows, WeightedRows
from isotrope._rows.contract import Block, Rows, rows_per_block


def missing_policy(rows: Rows, fallback: Missing) -> Missing:
    """Return what the rows were opened with, or else `fallback`: a model's choice, or "error".

    An argument that a caller gives comes before both.
    """
    return rows.origin.missing or fallback


def set_missing_policy(rows: Rows, missing: Missing | None) -> None:
    """Record what is to become of the missing cells of rows that were just opened."""
    rows.origin = replace(rows.origin, missing=missing)


def prepare(rows: Rows, weights: Floats | None, missing: Missing) -> Rows:
    """Return the rows that a fit should see. Blocks may then be empty."""
    if weights is not None:
        rows = WeightedRows(rows, weights)
    if missing == "drop":
        return EditedRows(rows, _drop_incomplete)
    if missing == "mean":
        return filled(rows, _observed_means(rows))
    return rows


def filled(rows: Rows, means: Floats) -> Rows:
    """Return the rows with each missing cell replaced by its column's value in `means`."""
    return EditedRows(rows, partial(fill, means))


def _missing_in(rows: Rows, block: Block) -> tuple[Array, Array]:
    library = library_of(block.values)
    if library.all_finite(block.values):
        return np.empty(0, int), np.empty(0, int)
    refuse_infinite(rows, block)
    return library.find(block.values, np.isnan)


def _drop_incomplete(rows: Rows, block: Block) -> Block:
    incomplete = np.unique(_missing_in(rows, block)[0])
    if not len(incomplete):
        return block
    kept = np.delete(np.arange(block.values.shape[0]), incomplete)
    weights = None if block.weights is None else block.weights[kept]
    return Block(block.values[kept], block.start, None, weights, len(incomplete))


def fill(means: Floats, rows: Rows, block: Block) -> Block:
    """Replace each missing cell of a block by its column's value in `means`."""
    at_rows, at_features = _missing_in(rows, block)
    if not len(at_rows):
        return block
    # The block widens to float64, since a rounded mean would move the covariances.
    library = library_of(block.values)
    values = library.with_cells(block.values, at_rows, at_features, means[at_features])
    return replace(block, values=values, filled=len(at_rows))


def _observed_means(rows: Rows) -> Floats:
    if not rows.repeatable:
        raise IsotropeError(
            'missing="mean" reads the data twice, and this iterator can be read only once.\n'
            'Pass an array or a file, or use missing="drop".'
        )
    sums, weights = rows.reduce(_observed_sums, np.add)
    if not weights.all():
        raise IsotropeError(
            f"{rows.layout.describe(int(np.argmin(weights)))} has no values, so it has no mean.\n"
            "Leave it out, for example with --keep."
        )
    return np.asarray(sums / weights, np.float64)


def _observed_sums(rows: Rows) -> Array:
    # Extended precision, where there is any, keeps a constant column constant once it is filled.
    totals = np.zeros((2, rows.layout.size), np.longdouble)
    # Each block is copied several times over.
    for block in rows.blocks(max(1, rows_per_block(rows) // 16)):
        refuse_infinite(rows, block)
        values = library_of(block.values).to_numpy(block.values)
        weights = np.ones(len(values)) if block.weights is None else block.weights
        observed = ~np.isnan(values)
        first = np.nan_to_num(values[observed.argmax(axis=0), np.arange(values.shape[1])])
        deviations = np.where(observed, values - first.astype(np.float64), 0)
        weight = (weights @ observed).astype(np.longdouble)
        totals += [weight * first + weights @ deviations, weight]
    return totals


class NotFiniteError(Exception):
    """Raised by work on a block that holds NaN or infinity; `scan` then says where."""

    def __init__(self, block: Block) -> None:
        self.block = block


def refuse_infinite(rows: Rows, block: Block) -> None:
    """Raise if the block holds an infinite value."""
    at_rows, at_features = library_of(block.values).find(block.values, np.isinf)
    if len(at_rows):
        raise IsotropeError(
            f"{rows.place(block.start + int(at_rows[0]), int(at_features[0]))}: the value is "
            "infinite.\nCorrect it, or make it a missing value and use missing (--missing)."
        )


def excuse_non_finite(rows: Rows, block: Block, failed: Array, missing: Missing) -> Array:
    """Return the block's incomplete rows, if missing="drop" explains all the `failed` results."""
    refuse_infinite(rows, block)
    incomplete = _find_missing(block.values)[0]
    if len(incomplete) and missing != "drop":
        raise NotFiniteError(block)
    if len(overflowed := np.setdiff1d(np.flatnonzero(failed), incomplete)):
        raise IsotropeError(
            f"The result for row {block.start + overflowed[0]} is too large for its type.\n"
            "Correct that row or leave it out. Input in float64 has the widest range."
        )
    return incomplete


def missing_cells_error(rows: Rows, block: Block, *, has_model: bool) -> IsotropeError:
    at_rows, at_features = _find_missing(block.values)
    place = rows.place(block.start + int(at_rows[0]), int(at_features[0]))
    if rows.repeatable:
        count = sum(
            len(_find_missing(each.values)[0]) for each in rows.blocks(rows_per_block(rows))
        )
    else:
        count = len(at_rows)
    at_least = "" if rows.repeatable else "At least "
    cells = (
        "1 cell is missing (NaN)," if count == 1 else f"{count:,} cells are missing (NaN), first"
    )
    return IsotropeError(
        f"{at_least}{cells} at {place}.\n"
        'Leave out incomplete rows with --missing drop (missing="drop"), or fill in the '
        'column means with --missing mean (missing="mean").'
        + has_model
        * "\nIn Python, give that to the fit: the model remembers it."
    )


def _find_missing(values: Array) -> tuple[Array, Array]:
    return library_of(values).find(values, np.isnan)
