"""What is done to a block of rows before any arithmetic: its weights and its missing cells."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import Array, Floats, backend_of, is_sparse
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Missing
from isotrope._core.missing import find_missing, missing_policy
from isotrope._core.rows import NO_FEATURES, Block, Rows, edited

# A completion goes over its rows many times, so those should stay in a core's cache. And a sparse
# block may be far too large to make dense.
_CACHED_VALUES, _FEWEST_CACHED_ROWS, _DENSE_VALUES = 1 << 15, 64, 1 << 20
_NO_MEANS = np.empty(0)


class Prepared(NamedTuple):
    """The complete rows of a block that have weight, without the `empty` features.

    `incomplete` holds the positions in the block of the rows that were dropped.
    """

    values: Array
    weights: Floats | None
    empty: NDArray[np.intp]
    incomplete: NDArray[np.intp]
    n_filled: int


@dataclass(frozen=True, eq=False)
class Preprocess:
    """The steps that a fit applies to its rows, and that its model applies to new ones.

    Attributes
    ----------
    missing : Missing
        "mean" and "zero" fill in `fill`, and "iterative" what `complete` gives.
    means : (d,) array
    complete : callable or None
        Gives the cells of a mask, from rows without their empty features. By default, the means.
    empty : int array
        The features that were missing in every row of the fit, and are left out.
    center_rows : bool
    weights : (n,) array or None
    """

    missing: Missing
    means: Floats = field(default_factory=_NO_MEANS.view)
    complete: Callable[[Any, Any], Floats] | None = None
    empty: NDArray[np.intp] = field(default_factory=NO_FEATURES.view)
    center_rows: bool = False
    weights: Floats | None = None

    @property
    def fills(self) -> bool:
        return self.missing in ("mean", "zero", "iterative")

    @property
    def fill(self) -> Floats | None:
        """What replaces NaN in each feature, if that is the same in every row."""
        if self.missing == "zero":
            return np.zeros(len(self.means))
        return self.means if self.missing == "mean" else None

    def for_rows(self, rows: Rows) -> "Preprocess":
        """Return the steps with the `missing` that these rows were opened with, if any."""
        return replace(self, missing=missing_policy(rows, self.missing))

    def applied(self, rows: Rows) -> Rows:
        """Return the rows as a model uses them."""
        return edited(rows, self) if self.fills or len(self.empty) else rows

    def weights_of(self, block: Block) -> Floats | None:
        if self.weights is None:
            return None
        if (stop := block.start + block.values.shape[0]) > len(self.weights):
            raise weight_count_error(self.weights, "more")
        return self.weights[block.start : stop]

    def for_fit(self, rows: Rows, block: Block, *, is_first_pass: bool = False) -> Prepared:
        """Return the block as a solver uses it.

        The first pass does not know the empty features yet, and takes those of the block.
        """
        values, weights, empty = block.values, self.weights_of(block), self.empty
        backend, incomplete, n_filled = backend_of(values), NO_FEATURES, 0
        if self.fills:
            block, n_filled = self._with_filled_cells(rows, block)
            values = block.values
        elif is_first_pass:
            empty = _empty_features(values)
        if len(empty):
            values = values[:, np.delete(np.arange(values.shape[1]), empty)]
        is_used = np.ones(values.shape[0], bool) if weights is None else weights > 0
        if not values.shape[1]:
            incomplete = np.arange(values.shape[0])
        elif not self.fills and (is_first_pass or self.missing == "drop"):
            incomplete = np.flatnonzero(backend.incomplete_rows(values))
        if len(incomplete):
            find_missing(rows, replace(block, values=block.values[incomplete]), incomplete)
        is_used[incomplete] = False
        if not is_used.all():
            used = np.flatnonzero(is_used)
            values, weights = values[used], None if weights is None else weights[used]
        return Prepared(values, weights, empty, incomplete, n_filled)

    def __call__(self, rows: Rows, block: Block) -> Block:
        """Return the block as a model uses it. Empty features get values that change no result."""
        return self._with_filled_cells(rows, block)[0]

    def _with_filled_cells(self, rows: Rows, block: Block) -> tuple[Block, int]:
        if len(self.empty):
            block = replace(block, values=self._with_empty_set(block.values))
        if not self.fills or not len((cells := find_missing(rows, block))[0]):
            return block, 0
        return replace(block, values=self.filled(block.values, cells)), len(cells[0])

    def filled(self, values: Array, cells: tuple[Any, Any] | None = None) -> Array:
        """Fill the missing cells of rows whose empty features have their values already."""
        backend = backend_of(values)
        at_rows, at_features = cells or backend.find(values, np.isnan)
        # The rows widen to float64, since a rounded mean would move the covariances.
        filling = self.cells(values, at_rows, at_features)
        values = backend.with_cells(values, at_rows, at_features, filling)
        return self._with_empty_set(values) if len(self.empty) and self.center_rows else values

    def cells(self, values: Array, at_rows: Any, at_features: Any) -> Floats:
        """Return what fills these cells: all that are missing outside the empty features."""
        if (fill := self.fill) is not None or self.complete is None:
            return np.asarray((self.means if fill is None else fill)[at_features])
        backend, cells, d = backend_of(values), np.empty(len(at_rows)), values.shape[1]
        step = max(1, _CACHED_VALUES // d, min(_FEWEST_CACHED_ROWS, _DENSE_VALUES // d))
        incomplete = at_rows[np.diff(at_rows, prepend=-1) > 0]
        for start in range(0, len(incomplete), step):
            chosen = incomplete[start : start + step]
            first, stop = np.searchsorted(at_rows, [chosen[0], chosen[-1] + 1])
            piece = backend.to_numpy(values[chosen])
            piece = np.delete(piece, self.empty, axis=1) if len(self.empty) else piece
            order: Any = slice(None)
            if backend.keeps_zeros:  # Sparse rows need not list their cells in order.
                order = np.lexsort((at_features[first:stop], at_rows[first:stop]))
            with np.errstate(all="ignore"):
                cells[first:stop][order] = self.complete(piece, np.isnan(piece))
        return cells

    def constants(self, user: str) -> Floats | None:
        """Return what replaces NaN in each feature, for a `user` that can do no more than that."""
        if self.missing == "iterative":
            raise IsotropeError(
                f"{user} cannot estimate a row's missing cells from its other cells, as this "
                'model does (missing="iterative").',
                "Use a model of the filled rows: isotrope.fit(model.impute(X), ...), or "
                "`isotrope impute` and then `isotrope fit`.",
            )
        if self.center_rows:
            self.refuse_empty(user)
        if self.fills or not len(self.empty):
            return self.fill
        return np.where(np.isin(np.arange(len(self.means)), self.empty), 0.0, np.nan)

    def refuse_empty(self, user: str) -> None:
        """Refuse a `user` that takes every feature to count."""
        if len(self.empty):
            raise IsotropeError(
                f"{user} cannot leave out the {len(self.empty):,} features that were missing in "
                "every row, as this model does.",
                "Fit again without them. model.empty_features lists them.",
            )

    def _with_empty_set(self, values: Any) -> Any:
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


def _empty_features(values: Array) -> NDArray[np.intp]:
    backend = backend_of(values)
    features = np.flatnonzero(np.isnan(backend.to_numpy(backend.row_range(values, 0, 1))))
    if not len(features):
        return features
    return np.extract(np.isnan(backend.to_numpy(values[:, features])).all(axis=0), features)


def weight_count_error(weights: Floats, n_rows: str) -> IsotropeError:
    return IsotropeError(
        f"sample_weight has {len(weights):,} values, but there are {n_rows} rows.",
        "Give one weight for each row.",
    )
