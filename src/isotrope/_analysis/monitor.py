"""T², Q and the columns behind them, block by block.

All of it is in float64, and Q is the length of the residual itself. The shorter ‖z‖² − ‖t‖² serves
only to keep sparse rows sparse, and only where it does not cancel.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from isotrope._analysis.limits import Limits, live_components
from isotrope._api.model import Model
from isotrope._backends import DENSE, Array, Floats, backend_of
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Missing
from isotrope._core.missing import excuse_non_finite
from isotrope._core.rows import Block, Rows
from isotrope._core.scan import scan

Column: TypeAlias = str | int

_BLOCK_VALUES = 1 << 20
_TOP_COLUMNS = 3
# A column is named only if it contributes at least this share of what the first one does.
_WORTH_NAMING = 0.05
# A difference that is this share of its terms still has ten digits.
_SAFE_DIFFERENCE = 1e-6


@dataclass(frozen=True, eq=False)
class Scored:
    """One block's statistics. `top_columns` has the flagged rows, by position in the block."""

    start: int
    carried: Any
    t2: Floats
    q: Floats
    top_columns: dict[int, tuple[Column, ...]]
    n_filled: int


class Monitor:
    """Scores rows that `matched` returned."""

    def __init__(self, model: Model, rows: Rows, alpha: float, training: bool) -> None:
        if not (isinstance(alpha, float | np.floating) and 0 < alpha < 1):
            raise IsotropeError(
                f"alpha is {alpha!r}. Give the share of ordinary rows to flag, above 0 and below "
                "1, like 0.05."
            )
        limits, k = Limits(model, float(alpha), training), live_components(model)
        self.t2_limit, self.q_limit = limits.t2(), limits.q(rows.unit_roundoff)
        filling = model.filling.for_rows(rows)
        if filling.missing == "mean":
            # A mean can be the very cell that makes a row unusual.
            filling = replace(filling, missing="iterative", complete=limits.completion())
        self._model, self._filling = model, filling
        self._rows = replace(filling, missing="error").applied(rows)
        self._axes, self._variances = model.components[:k], model.eigenvalues[:k]
        self._standardise = DENSE.applier(model.projection.standardising(), np.dtype(np.float64))

    def stream(self, take: Callable[[Scored], object]) -> None:
        """Pass `take` each block's statistics, in order."""
        rows = self._rows
        width = self._model.n_features * (rows.density or 1) + len(self._axes)
        size = max(1, int(_BLOCK_VALUES / max(width, 16)))
        scan(rows, self._score, take, size=size, task="Scoring")

    def excess(self, t2: Floats, q: Floats) -> tuple[Floats, Floats]:
        """Return T² and Q as multiples of their limits."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(t2 / self.t2_limit), np.nan_to_num(q / self.q_limit)

    def _score(self, block: Block) -> Scored:
        values, backend = block.values, backend_of(block.values)
        t2, q = np.empty((2, values.shape[0]))
        top_columns: dict[int, tuple[Column, ...]] = {}
        pending, n_filled = np.arange(len(t2)), 0
        if backend.keeps_zeros and not self._model.options.center_rows:
            t2, q, settled = self._screen(values)
            pending = pending[~settled]
        step = max(1, _BLOCK_VALUES // self._model.n_features)
        for start in range(0, len(pending), step):
            at = pending[start : start + step]
            dense = backend.to_numpy(values if len(at) == len(t2) else values[at])
            z, filled = self._standardised(dense)
            t2[at], q[at], flagged, columns = self._measure(z, filled)
            n_filled += 0 if filled is None else int(filled.sum())
            top_columns.update(zip(at[flagged].tolist(), columns, strict=True))
        if (failed := ~np.isfinite(t2 + q)).any():
            missing: Missing = "error" if self._filling.missing == "error" else "drop"
            excuse_non_finite(self._rows, block, failed, missing)
            t2[failed] = q[failed] = np.nan
        return Scored(block.start, block.carried, t2, q, top_columns, n_filled)

    def _screen(self, sparse: Array) -> tuple[Floats, Floats, Array]:
        """Return T² and Q without filling in zeros, and which rows are surely ordinary."""
        z = backend_of(sparse).cast(sparse, np.float64) * (1 / self._model.scale)
        centre = self._model.mean / self._model.scale
        scores = z @ self._axes_as_columns - self._axes @ centre
        terms = (z * z).sum(axis=1) + centre @ centre
        t2 = np.vecdot(scores, scores / self._variances)
        q = terms - 2 * (z @ centre) - np.vecdot(scores, scores)
        return t2, q, (t2 < self.t2_limit) & (q < self.q_limit) & (q > _SAFE_DIFFERENCE * terms)

    @cached_property
    def _axes_as_columns(self) -> Floats:
        return np.ascontiguousarray(self._axes.T)

    def _standardised(self, values: Array) -> tuple[Floats, Array | None]:
        """Return z, and the cells that were filled in so as to add nothing unusual to their row."""
        z, filling, missing = np.empty(values.shape), self._filling, None
        if filling.fills and not DENSE.all_finite(values):
            missing = np.isnan(values)
            is_blank = missing.sum(axis=1) == self._model.spectrum.stats.n_features
            missing[is_blank] = False
            values = filling.filled(values)
            values[is_blank] = np.nan
        self._standardise(values, z)
        return z, missing

    def _measure(
        self, z: Floats, filled: Array | None
    ) -> tuple[Floats, Floats, Array, list[tuple[Column, ...]]]:
        """Return T², Q, the flagged rows and their top columns."""
        scores = z @ self._axes.T
        weighted = scores / self._variances
        spans_all = len(self._axes) == z.shape[1]
        residuals = np.zeros_like(z) if spans_all else z - scores @ self._axes
        t2, q = np.vecdot(scores, weighted), np.vecdot(residuals, residuals)

        flagged = np.flatnonzero((t2 > self.t2_limit) | (q > self.q_limit))
        by_t2 = np.greater(*self.excess(t2[flagged], q[flagged]))
        # Either kind of contribution adds up to its statistic.
        contributions = residuals[flagged] ** 2
        contributions[by_t2] = z[flagged[by_t2]] * (weighted[flagged[by_t2]] @ self._axes)
        if filled is not None:
            contributions[filled[flagged]] = 0
        return t2, q, flagged, self._largest(contributions)

    def _largest(self, contributions: Floats) -> list[tuple[Column, ...]]:
        names = self._model.layout.names or range(self._model.n_features)
        every_row, least = np.arange(len(contributions)), _WORTH_NAMING * contributions.max(axis=1)
        ranked = np.empty((len(contributions), _TOP_COLUMNS), int)
        for place in range(_TOP_COLUMNS):
            best = contributions.argmax(axis=1)
            ranked[:, place] = np.where(contributions[every_row, best] >= least, best, -1)
            contributions[every_row, best] = -np.inf
        return [tuple(names[at] for at in row if at >= 0) for row in ranked.tolist()]
