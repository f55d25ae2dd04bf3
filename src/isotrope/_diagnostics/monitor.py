"""T², Q and the columns behind them, block by block.

All of it is in float64, and Q is the length of the residual itself: ‖z‖² − ‖t‖² would cancel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from isotrope._affine import Affine, Kernel
from isotrope._arrays import Array, Floats, library_of
from isotrope._diagnostics.limits import Limits, live_components
from isotrope._errors import IsotropeError
from isotrope._model import Model
from isotrope._rows import Block, Rows
from isotrope._scan import NotFiniteError, refuse_infinite, scan
from isotrope._threads import allowed_threads
from isotrope._views import filled

Column: TypeAlias = str | int

_BLOCK_VALUES = 1 << 20
_TOP_COLUMNS = 3
# A column is named only if it contributes at least this share of what the first one does.
_WORTH_NAMING = 0.05


@dataclass(frozen=True, eq=False)
class Scored:
    """One block's statistics. `top_columns` has the flagged rows, by position in the block."""

    start: int
    carried: Any
    t2: Floats
    q: Floats
    top_columns: dict[int, tuple[Column, ...]]


class Monitor:
    """Scores rows that `model.forward.matched` returned."""

    def __init__(self, model: Model, rows: Rows, alpha: float, training: bool) -> None:
        if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
            raise IsotropeError(
                f"alpha is {alpha!r}. Give the share of ordinary rows to flag, above 0 and below "
                "1, like 0.05."
            )
        limits, k = Limits(model, float(alpha), training), live_components(model)
        self.t2_limit, self.q_limit = limits.t2(), limits.q(rows.unit_roundoff)
        self._model, self._rows = model, rows
        self._missing = rows.missing or model.options.missing
        self._axes, self._variances = model.components[:k], model.eigenvalues[:k]
        standardise = Affine(model.mean, (), 1 / model.scale, None, model.options.center_rows)
        self._standardise = Kernel(standardise, library_of(model.mean), np.dtype(np.float64))

    def stream(self, take: Callable[[Scored], object]) -> None:
        """Pass `take` each block's statistics, in order."""
        rows, fills = self._rows, self._model.spectrum.basis.column_means
        source = filled(rows, fills) if self._missing == "mean" else rows
        size = max(1, _BLOCK_VALUES // self._model.n_features)
        scan(source, self._score, take, size=size, workers=allowed_threads(), task="Scoring")

    def excess(self, t2: Floats, q: Floats) -> tuple[Floats, Floats]:
        """Return T² and Q as multiples of their limits."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(t2 / self.t2_limit), np.nan_to_num(q / self.q_limit)

    def _score(self, block: Block) -> Scored:
        t2, q, top_columns = self._measure(library_of(block.values).to_numpy(block.values))
        if not np.isfinite(t2 + q).all():
            self._settle_non_finite(block, t2, q)
        return Scored(block.start, block.carried, t2, q, top_columns)

    def _measure(self, values: Array) -> tuple[Floats, Floats, dict[int, tuple[Column, ...]]]:
        z = np.empty(values.shape)
        self._standardise.apply(values, z)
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
        return t2, q, dict(zip(flagged.tolist(), self._largest(contributions), strict=True))

    def _largest(self, contributions: Floats) -> list[tuple[Column, ...]]:
        names = self._model.layout.names or range(self._model.n_features)
        every_row, least = np.arange(len(contributions)), _WORTH_NAMING * contributions.max(axis=1)
        ranked = np.empty((len(contributions), _TOP_COLUMNS), int)
        for place in range(_TOP_COLUMNS):
            best = contributions.argmax(axis=1)
            ranked[:, place] = np.where(contributions[every_row, best] >= least, best, -1)
            contributions[every_row, best] = -np.inf
        return [tuple(names[at] for at in row if at >= 0) for row in ranked.tolist()]

    def _settle_non_finite(self, block: Block, t2: Floats, q: Floats) -> None:
        refuse_infinite(self._rows, block)
        incomplete = library_of(block.values).find(block.values, np.isnan)[0]
        if len(incomplete) and self._missing != "drop":
            raise NotFiniteError(block)
        if len(overflowed := np.setdiff1d(np.flatnonzero(~np.isfinite(t2 + q)), incomplete)):
            raise IsotropeError(
                f"Row {block.start + overflowed[0]} is too far from the model for float64 to hold "
                "its distance.\nCorrect that row, or leave it out."
            )
        t2[incomplete] = q[incomplete] = np.nan
