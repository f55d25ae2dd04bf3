"""Missing cells: the adapters that drop or fill them, and the errors that refuse them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from isotrope._backends import Array, Floats, backend_of, is_sparse
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Missing
from isotrope._core.adapters import EditedRows, WeightedRows
from isotrope._core.rows import NO_FEATURES, Block, Rows, rows_per_block

_DENSE_VALUES = 1 << 20
_SPARSE_ROWS = 1024


def missing_policy(rows: Rows, fallback: Missing) -> Missing:
    """Return what the rows were opened with, or else `fallback`: a model's choice, or "error".

    An argument that a caller gives comes before both.
    """
    return rows.schema.missing or fallback


def prepare(rows: Rows, weights: Floats | None, missing: Missing) -> Rows:
    """Return the rows that a fit should see. Blocks may then be empty."""
    if weights is not None:
        rows = WeightedRows(rows, weights)
    if missing == "drop":
        return EditedRows(rows, _drop_incomplete)
    if missing == "mean":
        return Filling(missing, observed_means(rows, missing)).applied(rows)
    return rows


@dataclass(frozen=True, eq=False)
class Filling:
    """What becomes of the missing cells of rows that go to a model, and the edit that does it.

    Attributes
    ----------
    missing : Missing
        "mean" fills in `means`, and "iterative" what `complete` gives. The others leave NaN.
    means : (d,) array
    complete : callable or None
        Gives the cells of a mask, from rows without their empty features. By default, the means.
    empty : int array
        The features that the model leaves out. They get a value that changes no result.
    center_rows : bool
        Whether that value has to be the row's own mean.
    """

    missing: Missing
    means: Floats
    complete: Callable[[Array, Array], Floats] | None = None
    empty: Array = field(default_factory=NO_FEATURES.view)
    center_rows: bool = False

    @property
    def fills(self) -> bool:
        return self.missing in ("mean", "iterative")

    def for_rows(self, rows: Rows) -> "Filling":
        """Return the filling with the choice that these rows were opened with, if any."""
        return replace(self, missing=missing_policy(rows, self.missing))

    def applied(self, rows: Rows) -> Rows:
        """Return the rows with this edit."""
        return EditedRows(rows, self) if self.fills or len(self.empty) else rows

    def __call__(self, rows: Rows, block: Block) -> Block:
        if len(self.empty):
            block = replace(block, values=self._with_empty_set(block.values))
        if not self.fills or not len((at := _missing_in(rows, block))[0]):
            return block
        return replace(block, values=self.filled(block.values, at), filled=len(at[0]))

    def filled(self, values: Array, at: tuple[Array, Array] | None = None) -> Array:
        """Fill the missing cells of rows whose empty features have their values already."""
        at = at or _find_missing(values)
        # The rows widen to float64, since a rounded mean would move the covariances.
        values = backend_of(values).with_cells(values, *at, self.cells(values, *at))
        return self._with_empty_set(values) if len(self.empty) and self.center_rows else values

    def cells(self, values: Array, at_rows: Array, at_features: Array) -> Floats:
        """Return what fills these cells: all that are missing outside the empty features."""
        if self.missing == "mean" or self.complete is None:
            return np.asarray(self.means[at_features])
        backend, cells = backend_of(values), np.empty(len(at_rows))
        # A few rows at a time, because a sparse block may be far too large to make dense.
        step = max(1, _DENSE_VALUES // values.shape[1])
        for start in np.unique(at_rows // step).tolist():
            piece = backend.to_numpy(backend.row_range(values, start * step, (start + 1) * step))
            piece = np.delete(piece, self.empty, axis=1) if len(self.empty) else piece
            first, stop = np.searchsorted(at_rows, [start * step, (start + 1) * step])
            # Sparse rows need not list their cells in the order of the features.
            order = np.argsort(
                at_rows[first:stop] * values.shape[1] + at_features[first:stop], kind="stable"
            )
            with np.errstate(all="ignore"):
                cells[first + order] = self.complete(piece, np.isnan(piece))
        return cells

    def constants(self, user: str) -> Floats | None:
        """Return what replaces NaN in each feature, for a `user` that can do no more than that."""
        if self.missing == "iterative":
            raise IsotropeError(
                f"{user} cannot complete a row from its other cells, as this model does "
                '(missing="iterative").\nUse a model of the filled rows: '
                "isotrope.fit(model.impute(X), ...), or `isotrope impute` and then `isotrope fit`."
            )
        if self.center_rows:
            self.refuse_empty(user)
        if self.fills or not len(self.empty):
            return self.means if self.fills else None
        return np.where(np.isin(np.arange(len(self.means)), self.empty), 0.0, np.nan)

    def refuse_empty(self, user: str) -> None:
        """Refuse a `user` that takes every feature to count."""
        if len(self.empty):
            raise IsotropeError(
                f"{user} cannot leave out the {len(self.empty):,} features that were missing in "
                "every row, as this model does.\nFit again without them. model.empty_features "
                "lists them."
            )

    def _with_empty_set(self, values: Array) -> Array:
        if is_sparse(values) and not self.center_rows:
            values = values.copy()
            values.data[np.isin(values.indices, self.empty)] = 0
            return values
        if backend_of(values).keeps_zeros:
            values = backend_of(values).to_numpy(values)
        backend, level = backend_of(values), np.zeros(1, np.float32)
        if self.center_rows:
            others = np.delete(backend.to_numpy(values), self.empty, axis=1)
            with np.errstate(all="ignore"):
                level = np.nan_to_num(others.mean(axis=1, keepdims=True, dtype=np.float64))
        return backend.with_cells(values, slice(None), self.empty, level)


def incomplete_features(rows: Rows) -> list[int]:
    """Return the features that have any missing cell."""
    found = np.zeros(rows.layout.size, bool)
    for block in rows.blocks(rows_per_block(rows)):
        found[_missing_in(rows, block)[1]] = True
    return np.flatnonzero(found).tolist()


def _missing_in(rows: Rows, block: Block) -> tuple[Array, Array]:
    backend = backend_of(block.values)
    if backend.all_finite(block.values):
        return np.empty(0, int), np.empty(0, int)
    refuse_infinite(rows, block)
    return backend.find(block.values, np.isnan)


def _drop_incomplete(rows: Rows, block: Block) -> Block:
    incomplete = np.unique(_missing_in(rows, block)[0])
    if not len(incomplete):
        return block
    kept = np.delete(np.arange(block.values.shape[0]), incomplete)
    weights = None if block.weights is None else block.weights[kept]
    return Block(block.values[kept], block.start, None, weights, block.dropped + len(incomplete))


def observed_means(rows: Rows, missing: Missing) -> Floats:
    """Return the mean of each column's known cells, in a pass before the one that needs them."""
    if not rows.repeatable:
        raise IsotropeError(
            f'missing="{missing}" reads the data {"twice" if missing == "mean" else "repeatedly"}, '
            "and this iterator can be read only once.\n"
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
    size = rows_per_block(rows) // 16 if rows.density is None else _SPARSE_ROWS
    for block in rows.blocks(max(1, size)):
        refuse_infinite(rows, block)
        weights = np.ones(block.values.shape[0]) if block.weights is None else block.weights
        if is_sparse(block.values):
            totals += _sparse_sums(block.values.astype(np.longdouble), weights)
            continue
        values = backend_of(block.values).to_numpy(block.values)
        observed = ~np.isnan(values)
        first = np.nan_to_num(values[observed.argmax(axis=0), np.arange(values.shape[1])])
        deviations = np.where(observed, values - first.astype(np.float64), 0)
        weight = (weights @ observed).astype(np.longdouble)
        totals += [weight * first + weights @ deviations, weight]
    return totals


def _sparse_sums(values: Array, weights: Floats) -> list[Array]:
    """Return the sums and the weights of the known cells of a copy, which is overwritten."""
    gaps, exact = values.copy(), weights.astype(np.longdouble)
    gaps.data[:] = np.isnan(values.data)
    np.nan_to_num(values.data, copy=False)
    return [exact @ values, np.cumsum(exact)[-1] - exact @ gaps]


class NotFiniteError(Exception):
    """Raised by work on a block that holds NaN or infinity; `scan` then says where."""

    def __init__(self, block: Block) -> None:
        self.block = block


def refuse_infinite(rows: Rows, block: Block) -> None:
    """Raise if the block holds an infinite value."""
    at_rows, at_features = backend_of(block.values).find(block.values, np.isinf)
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
    # A fit is about to go on without a feature that seems empty, and a count would waste a pass.
    seems_empty = not has_model and 1 < np.bincount(at_features).max() == block.values.shape[0]
    if counts_all := rows.repeatable and not seems_empty:
        count = sum(
            len(_find_missing(each.values)[0]) for each in rows.blocks(rows_per_block(rows))
        )
    else:
        count = len(at_rows)
    at_least = "" if counts_all else "At least "
    cells = (
        "1 cell is missing (NaN)," if count == 1 else f"{count:,} cells are missing (NaN), first"
    )
    return IsotropeError(
        f"{at_least}{cells} at {place}.\n"
        'Leave out incomplete rows with --missing drop (missing="drop"), fill in the column '
        'means with --missing mean (missing="mean"), or estimate each cell from the rest of its '
        'row with --missing iterative (missing="iterative").'
        + has_model
        * "\nIn Python, give that to the fit: the model remembers it."
    )


def _find_missing(values: Array) -> tuple[Array, Array]:
    return backend_of(values).find(values, np.isnan)
