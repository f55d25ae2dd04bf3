"""How Q = ‖z‖² − ‖Uₖᵀz‖² is spread over the fitted rows, measured on a sample of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope._backends import DENSE, Floats
from isotrope._base.options import Options
from isotrope._core.scatter import Sample
from isotrope._core.standardise import Statistics

Q_LEVELS = (0.5, 0.1, 0.02)
FEWEST_SAMPLED = 100


@dataclass(eq=False)
class Residuals:
    """Quantiles of Q over `n_rows` rows. They are measured when they are first needed or saved."""

    n_rows: int
    _quantiles: Floats | Callable[[], Floats]

    @property
    def quantiles(self) -> Floats:
        """Row k − 1 holds the Q of k components that the shares `Q_LEVELS` of the rows exceed."""
        if callable(measure := self._quantiles):
            self._quantiles = measure = measure()
        return measure

    def __reduce__(self) -> tuple[Any, ...]:
        return Residuals, (self.n_rows, self.quantiles)


NO_RESIDUALS = Residuals(0, np.empty((0, len(Q_LEVELS))))


def residual_quantiles(sample: Sample, stats: Statistics, options: Options, axes: Floats) -> Floats:
    """Return the quantiles for as many components as leave a Q that can be measured."""
    rows = DENSE.shifted(sample.rows(), options.center * stats.column_means) - stats.mean_remainder
    if options.center_rows:
        rows -= rows.mean(axis=1, keepdims=True)
    rows /= stats.scale
    lengths = np.vecdot(rows, rows)
    q = np.sort(lengths - np.cumsum((axes @ rows.T) ** 2, axis=0))
    quantiles = q[:, [int(len(rows) * (1 - level)) for level in Q_LEVELS]]
    # Where Q cancels, or most rows have none, its spread says nothing.
    return np.asarray(quantiles[quantiles[:, 0] > 1e-10 * lengths.mean()])
