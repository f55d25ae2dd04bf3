"""`outliers`: rows that lie far out along a model's components, or far off them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._analysis.monitor import Column, Monitor, Scored
from isotrope._api.model import Model, as_model
from isotrope._backends import Floats
from isotrope._base.wording import counted
from isotrope._io.matching import batch_of_one, matched


@dataclass(frozen=True, eq=False, repr=False)
class Outliers:
    """Each row's two distances from a model, and their control limits.

    Attributes
    ----------
    t2, q : (n,) float64 arrays
        NaN for a row that missing="drop" leaves out, or that has no value at all.
    t2_limit, q_limit : float
    top_columns : dict
        For the position of each flagged row, up to three columns that contribute most to the
        statistic that is furthest over its limit: names, or else positions in the flat sample.
    n_filled : int
        The missing cells in rows that were judged on their other cells.
    """

    t2: Floats
    q: Floats
    t2_limit: float
    q_limit: float
    top_columns: dict[int, tuple[Column, ...]]
    n_filled: int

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
    model : Model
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
    t2, q, n_filled = [np.empty(0)], [np.empty(0)], []
    top_columns: dict[int, tuple[Column, ...]] = {}

    def take(scored: Scored) -> None:
        t2.append(scored.t2)
        q.append(scored.q)
        n_filled.append(scored.n_filled)
        top_columns.update((scored.start + row, top) for row, top in scored.top_columns.items())

    monitor.stream(take)
    limits = monitor.t2_limit, monitor.q_limit
    return Outliers(np.concatenate(t2), np.concatenate(q), *limits, top_columns, sum(n_filled))
