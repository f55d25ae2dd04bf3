"""Find missing and infinite cells, and say where they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import backend_of
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import Missing
from isotrope._core.rows import NO_FEATURES, Block, Rows, rows_per_block


class NotFiniteError(Exception):
    """Raised by work on a block that holds NaN or infinity; `scan` then says where.

    `cell` is the row and feature of a NaN, where the block's first one may be of no harm.
    """

    def __init__(self, block: Block, cell: tuple[int, int] | None = None) -> None:
        self.block, self.cell = block, cell


def missing_policy(rows: Rows, fallback: Missing) -> Missing:
    """Return what the rows were opened with, or else `fallback`: a model's choice, or "error".

    An argument that a caller gives comes before both.
    """
    return rows.schema.missing or fallback


def find_missing(rows: Rows, block: Block, positions: Any = None) -> tuple[Any, Any]:
    """Return the rows and features of a block's NaN cells, having refused infinite ones."""
    backend = backend_of(block.values)
    if backend.all_finite(block.values):
        return NO_FEATURES, NO_FEATURES
    refuse_infinite(rows, block, positions)
    return backend.find(block.values, np.isnan)


def refuse_infinite(rows: Rows, block: Block, positions: Any = None) -> None:
    """Raise if a block, or the part of one that has the rows at `positions`, holds infinity."""
    at_rows, at_features = backend_of(block.values).find(block.values, np.isinf)
    if len(at_rows):
        row = int(at_rows[0] if positions is None else positions[at_rows[0]])
        raise IsotropeError(
            "the value is infinite.",
            Remedy("Correct it, or make it a missing value and use", missing=...),
            place=rows.place(block.start + row, int(at_features[0])),
        )


def incomplete_features(rows: Rows) -> list[int]:
    """Return the features that have any missing cell."""
    return np.flatnonzero(_count_missing(rows)[0]).tolist()


def excuse_non_finite(rows: Rows, block: Block, failed: Any, missing: Missing) -> NDArray[np.intp]:
    """Return the block's incomplete rows, if missing="drop" explains all the `failed` results."""
    incomplete: NDArray[np.intp] = find_missing(rows, block)[0]
    if len(incomplete) and missing != "drop":
        raise NotFiniteError(block)
    if len(overflowed := np.setdiff1d(np.flatnonzero(failed), incomplete)):
        raise IsotropeError(
            f"The result for row {block.start + overflowed[0]} is too large for its type.",
            "Correct that row or leave it out. Input in float64 has the widest range.",
        )
    return incomplete


def missing_cells_error(
    rows: Rows, cell: tuple[int, int] | None, *, has_model: bool = False
) -> IsotropeError:
    """Count the missing cells outside empty features, if the rows can be read again."""
    cells = "At least 1 cell is missing (NaN),"
    if rows.repeatable:
        counts, first_rows, n_rows = _count_missing(rows)
        if ((counts > 0) & (counts < n_rows)).any() and (cell is None or counts[cell[1]] < n_rows):
            counts[counts == n_rows] = 0
        feature = int(np.where(counts > 0, first_rows, n_rows).argmin())
        if cell is None or (not has_model and counts.any()):
            cell = int(first_rows[feature]), feature
        count = max(int(counts.sum()), 1)
        cells = f"{count:,} cells are missing (NaN), first"
        cells = "1 cell is missing (NaN)," if count == 1 else cells
    assert cell is not None
    return IsotropeError(
        f"{cells} at {rows.place(*cell)}.",
        Remedy("Leave out incomplete rows with", missing="drop"),
        Remedy("Or fill in the column means with", missing="mean"),
        Remedy("Or, if they stand for nothing or too little to measure, use", missing="zero"),
        Remedy("Or estimate each cell from the rest of its row with", missing="iterative"),
        *[Remedy("A model remembers what its fit was given as", missing=...)] * has_model,
    )


def _count_missing(rows: Rows) -> tuple[NDArray[np.intp], NDArray[np.intp], int]:
    """Return each feature's number of missing cells and the row of its first, and the rows."""
    counts, n_rows = np.zeros(rows.layout.size, np.intp), 0
    first_rows = np.full(rows.layout.size, np.iinfo(np.intp).max)
    for block in rows.blocks(rows_per_block(rows)):
        at_rows, at_features = find_missing(rows, block)
        counts += np.bincount(at_features, minlength=len(counts))
        np.minimum.at(first_rows, at_features, block.start + at_rows)
        n_rows += block.values.shape[0]
    return counts, first_rows, n_rows
