"""One threaded pass over a source, and the errors for cells that are not finite."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from isotrope._arrays import Array, library_of
from isotrope._errors import IsotropeError
from isotrope._options import Missing
from isotrope._progress import progress_bar
from isotrope._rows import Block, Rows
from isotrope._threads import for_each

R = TypeVar("R")

_APPLYING = ("Transforming", "Scoring")


class NotFiniteError(Exception):
    """Raised by work on a block that holds NaN or infinity; `scan` then says where."""

    def __init__(self, block: Block) -> None:
        self.block = block


def scan(
    rows: Rows,
    work: Callable[[Block], R],
    take: Callable[[R], object],
    *,
    size: int,
    workers: int,
    task: str,
) -> None:
    """Call `take(work(block))` for each block of `size` rows, in order."""

    def guarded_work(block: Block) -> tuple[R, int]:
        with library_of(block.values).arithmetic():
            return work(block), block.values.shape[0] + block.dropped

    def counted_take(result: tuple[R, int]) -> None:
        take(result[0])
        advance(result[1])

    workers = 1 if rows.library.is_parallel else workers
    try:
        with progress_bar(task, rows.n_rows, "rows") as advance:
            for_each(rows.blocks(size), guarded_work, counted_take, workers)
    except NotFiniteError as error:
        refuse_infinite(rows, error.block)
        raise _missing_cells(rows, error.block, has_model=task in _APPLYING) from None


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


def _missing_cells(rows: Rows, block: Block, *, has_model: bool) -> IsotropeError:
    at_rows, at_features = _find_missing(block.values)
    place = rows.place(block.start + int(at_rows[0]), int(at_features[0]))
    if rows.repeatable:
        count = sum(len(_find_missing(each.values)[0]) for each in rows.blocks(rows.block_rows))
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
