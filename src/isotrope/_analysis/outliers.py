"""`outliers`: rows that lie far out along a model's components, or far off them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from isotrope._analysis.limits import control_limits
from isotrope._api.distances import Distances
from isotrope._api.model import Model, as_model
from isotrope._backends import Array, Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.threads import cached_property
from isotrope._base.wording import counted
from isotrope._core.rows import Block, Rows
from isotrope._io.matching import batch_of_one, matched

Column: TypeAlias = str | int

_TOP_COLUMNS = 3
# A column is named only if it contributes at least this share of what the first one does.
_WORTH_NAMING = 0.05
# Beyond this, or below its reciprocal, a statistic's terms need float64.
_FLOAT32_RANGE = 1e25


@dataclass(frozen=True, eq=False, repr=False)
class Outliers:
    """Each row's two distances from a model, and their control limits.

    Attributes
    ----------
    t2, q : (n,) float64 arrays
        NaN for a row that missing="drop" leaves out, or that has no value at all.
    t2_limit, q_limit : float
    n_filled : int
        The missing cells in rows that were judged on their other cells.
    """

    t2: Floats
    q: Floats
    t2_limit: float
    q_limit: float
    n_filled: int
    _ranked: Array
    _names: tuple[str, ...] | None

    @cached_property
    def top_columns(self) -> dict[int, tuple[Column, ...]]:
        """For the position of each flagged row, up to three columns, by name or else by position.

        They contribute most to the statistic that is furthest over its limit.
        """
        names, flagged = self._names, np.flatnonzero(self.flags).tolist()
        return {
            row: tuple(names[column] if names else column for column in columns if column >= 0)
            for row, columns in zip(flagged, self._ranked.tolist(), strict=True)
        }

    @property
    def t2_flags(self) -> NDArray[np.bool_]:
        """(n,) Whether a row is over the T² limit."""
        return self.t2 > self.t2_limit

    @property
    def q_flags(self) -> NDArray[np.bool_]:
        """(n,) Whether a row is over the Q limit."""
        return self.q > self.q_limit

    @property
    def flags(self) -> NDArray[np.bool_]:
        """(n,) Whether a row is over either limit."""
        return self.t2_flags | self.q_flags

    def __repr__(self) -> str:
        filled = f", {counted(self.n_filled, 'cell')} filled" if self.n_filled else ""
        return (
            f"Outliers({len(self.t2):,} rows, {self.t2_flags.sum():,} with T² > "
            f"{self.t2_limit:.4g}, {self.q_flags.sum():,} with Q > {self.q_limit:.4g}{filled})"
        )


def outliers(model: Model, X: Any, alpha: float = 0.05, *, training: bool = False) -> Outliers:
    """Measure Hotelling's T² and the residual Q of each row, against control limits.

    With z a row after the model's centring and scaling, and t = Uₖᵀz, T² = Σ tᵢ² / λᵢ and
    Q = ‖z − Uₖt‖². Whitening and ε play no part, and null directions count towards Q.

    Parameters
    ----------
    model : Model or fitted estimator
    X : (n, ...) array, single sample, or anything that `fit` takes
        It is read once, in blocks. Named columns are matched by name.
    alpha : float
        The share of ordinary rows that each limit flags.
    training : bool
        Use the limits for the rows that the model was fitted on, instead of those for new rows.

    Returns
    -------
    Outliers
        `.t2`, `.q`, `.t2_limit`, `.q_limit`, `.t2_flags`, `.q_flags`, `.flags`, `.top_columns`.
    """
    model = as_model(model, "outliers")
    batch = batch_of_one(X, model.layout)
    rows = matched(X if batch is None else batch, model.layout)
    monitor = Monitor(model, rows, alpha, training)
    blocks: list[Outliers] = []
    monitor.stream(lambda scored: blocks.append(scored.outliers))
    return Outliers(
        np.concatenate([np.empty(0), *(block.t2 for block in blocks)]),
        np.concatenate([np.empty(0), *(block.q for block in blocks)]),
        monitor.t2_limit,
        monitor.q_limit,
        sum(block.n_filled for block in blocks),
        np.concatenate([np.empty((0, _TOP_COLUMNS), int), *(block._ranked for block in blocks)]),
        model.layout.names,
    )


@dataclass(frozen=True, eq=False)
class Scored:
    """The outliers of one block, with its first row's position and its carried columns."""

    start: int
    carried: Any
    outliers: Outliers


class Monitor:
    """Scores rows that `matched` returned."""

    def __init__(self, model: Model, rows: Rows, alpha: float, training: bool) -> None:
        if not (isinstance(alpha, float | np.floating) and 0 < alpha < 1):
            raise IsotropeError(
                f"alpha is {alpha!r}, and must lie between 0 and 1.",
                Remedy("Give the share of ordinary rows to flag, such as", alpha=0.05),
            )
        limits = control_limits(model, float(alpha), training, rows.unit_roundoff)
        self.t2_limit, self.q_limit = limits
        self._distances, self._names = Distances(model, rows), model.layout.names
        self._axes = self._distances.axes.astype(self._distances.dtype)

    def stream(self, take: Callable[[Scored], object]) -> None:
        """Pass `take` each block's results, in order."""
        self._distances.scan(self._score, take)

    def excess(self, t2: Floats, q: Floats) -> tuple[Floats, Floats]:
        """Return T² and Q as multiples of their limits, with 0 in place of NaN."""
        with np.errstate(all="ignore"):
            return np.fmax(t2 / self.t2_limit, 0), np.fmax(q / self.q_limit, 0)

    def _score(self, block: Block) -> Scored:
        t2, q, n_filled = self._distances.of(block)
        flagged = np.flatnonzero((t2 > self.t2_limit) | (q > self.q_limit))
        by_t2 = np.greater(*self.excess(t2[flagged], q[flagged]))
        ranked = np.empty((len(flagged), _TOP_COLUMNS), int)
        for is_t2 in (True, False):
            for chosen in self._distances.in_pieces(np.flatnonzero(by_t2 == is_t2)):
                rows = flagged[chosen]
                sizes = (t2 if is_t2 else q)[rows]
                exact = bool(sizes.min() < 1 / _FLOAT32_RANGE or sizes.max() > _FLOAT32_RANGE)
                ranked[chosen] = _largest(self._contributions(block.values, rows, is_t2, exact))
        found = Outliers(t2, q, self.t2_limit, self.q_limit, n_filled, ranked, self._names)
        return Scored(block.start, block.carried, found)

    def _contributions(self, values: Array, chosen: Array, to_t2: bool, exact: bool) -> Array:
        """Return each column's part in T² or in Q. The parts add up to the statistic."""
        z, filled = self._distances.standardised(values, chosen, exact=exact)
        scores = z @ self._axes.T
        if to_t2:
            z *= (scores / self._distances.variances).astype(z.dtype) @ self._axes
        else:
            z -= scores @ self._axes
            z *= z
        if filled is not None:
            z[filled] = 0
        return z


def _largest(contributions: Array) -> Array:
    """Return each row's top columns, with −1 in place of those that are not worth naming."""
    n_rows, width = contributions.shape
    cells, row_starts = contributions.ravel(), np.arange(0, n_rows * width, width)
    ranked, sizes = np.empty((_TOP_COLUMNS, n_rows), int), []
    for best in ranked:
        positions = row_starts + cells.reshape(n_rows, width).argmax(axis=1, out=best)
        sizes.append(cells[positions])
        cells[positions] = -np.inf
    return np.where(sizes >= _WORTH_NAMING * sizes[0], ranked, -1).T
