"""The principal axes of some data, Σ = U Λ Uᵀ, with a bound on each eigenvalue's error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import Floats
from isotrope._core.residuals import NO_RESIDUALS, Residuals
from isotrope._core.standardise import Statistics


@dataclass(frozen=True, eq=False)
class Tail:
    """Estimates, for the limit of Q, of the eigenvalues that were not computed.

    `first` holds the next few, roughly, and `norm` is √Σλ² over all those after them.
    """

    first: Floats
    norm: float


NO_TAIL = Tail(np.empty(0), 0.0)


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
    residuals : Residuals
    """

    stats: Statistics
    eigenvalues: Floats
    errors: Floats
    axes: Floats
    total_variance: float
    tail: Tail = NO_TAIL
    residuals: Residuals = NO_RESIDUALS

    @cached_property
    def null(self) -> NDArray[np.bool_]:
        return np.asarray((self.eigenvalues == 0) & (self.errors == 0))

    @property
    def is_complete(self) -> bool:
        """Whether every eigenvalue that was not computed is known to be 0."""
        return len(self.eigenvalues) == self.stats.width or bool(self.null.any())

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
