"""The principal axes of some data, Σ = U Λ Uᵀ, with a bound on each eigenvalue's error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from isotrope._arrays import ROUNDOFF_32, Floats


@dataclass(frozen=True, eq=False)
class Basis:
    """The coordinates in which Σ is taken: (x − mean) / scale.

    Attributes
    ----------
    n_samples : float
        The total weight of the rows.
    n_effective : int
        The number of rows, counting a row of whole weight w as w rows.
    n_independent : int
        The number of rows, counting each once whatever its weight, and leaving out copies.
    n_dropped, n_filled : int
        The incomplete rows that were left out, and the missing cells that were filled in.
    mean, scale : (d,) arrays
        Zeros without centring, and ones without scaling.
    mean_remainder : (d,) array
        What float64 cannot hold of the mean of large integers. Zeros for other data.
    std : (d,) array
        Each column's standard deviation before scaling; 0 if it holds only rounding.
    column_means : (d,) array
        The means of the stored values, whatever the options. They fill missing cells.
    level_spread : float
        The standard deviation of the row means that were removed.
    roundoff : float
        The unit roundoff of the stored values.
    unit_rows : bool
        Whether the rows have unit length, so that all columns share one unit.
    """

    n_samples: float
    n_effective: int
    n_independent: int
    n_dropped: int
    n_filled: int
    mean: Floats
    scale: Floats
    mean_remainder: Floats
    std: Floats
    column_means: Floats
    level_spread: float
    roundoff: float
    unit_rows: bool

    @property
    def n_features(self) -> int:
        return len(self.mean)

    @property
    def width(self) -> int:
        """The most components that these data have: min(n, d)."""
        return min(self.n_effective, self.n_features)


@dataclass(frozen=True, eq=False)
class Tail:
    """Estimates, for the limit of Q, of the eigenvalues that were not computed.

    `first` holds the next few, roughly, and `norm` is √Σλ² over all those after them.
    """

    first: Floats
    norm: float


NO_TAIL = Tail(np.empty(0), 0.0)

Q_LEVELS = (0.5, 0.1, 0.02)


@dataclass(frozen=True, eq=False)
class Residuals:
    """For each of `counts` components, the Q that shares `Q_LEVELS` of `n_rows` rows exceed."""

    counts: Floats
    quantiles: Floats
    n_rows: int


@dataclass(frozen=True, eq=False)
class Spectrum:
    """What a solver returns.

    Attributes
    ----------
    eigenvalues, errors : (m,) arrays
        Descending, with a bound on each one's absolute error. Both are 0 in a null direction.
    axes : (a, d) array
        The eigenvectors of the first a ≤ m eigenvalues, as rows.
    total_variance : float
        The trace of Σ.
    tail : Tail
    residuals : Residuals or None
    """

    basis: Basis
    eigenvalues: Floats
    errors: Floats
    axes: Floats
    total_variance: float
    tail: Tail = NO_TAIL
    residuals: Residuals | None = None

    @cached_property
    def null(self) -> NDArray[np.bool_]:
        return np.asarray((self.eigenvalues == 0) & (self.errors == 0))

    @property
    def is_complete(self) -> bool:
        """Whether every eigenvalue that was not computed is known to be 0."""
        return len(self.eigenvalues) == self.basis.width or bool(self.null.any())

    @property
    def has_all_axes(self) -> bool:
        """Whether the axes span every direction that is not null."""
        return self.is_complete and bool(self.null[len(self.axes) :].all())

    @property
    def rank(self) -> int:
        """The number of directions that were shown not to be null."""
        return int(np.count_nonzero(self.eigenvalues > self.errors))

    @property
    def rank_is_exact(self) -> bool:
        return self.is_complete and self.rank + int(self.null.sum()) == len(self.eigenvalues)


def count_for_variance(
    eigenvalues: Floats, total: float, fraction: float, roundoff: float
) -> int | None:
    """Return the smallest k with (λ₁ + … + λₖ) / total ≥ fraction, or None if there is none."""
    # An exact tie, such as two equal variances at 0.5, must not depend on rounding.
    allowance = 2 * min(roundoff, ROUNDOFF_32) + 1e-13
    reached = np.cumsum(eigenvalues) >= total * (fraction - min(allowance, (1 - fraction) / 2))
    return int(reached.argmax()) + 1 if reached.any() else None
