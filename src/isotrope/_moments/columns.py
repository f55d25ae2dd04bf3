"""Each column's mean, spread and range, and how parts of the data pool into a whole.

With parts b of weight w_b and mean μ_b, the scatter about the pooled mean μ is
Σ_b S_b + Σ_b w_b (μ_b − μ)(μ_b − μ)ᵀ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from isotrope._arrays import Array, Floats, pooled_roundoff


@dataclass(frozen=True, eq=False)
class Columns:
    """Statistics of some rows, after their own means are removed if that was asked for.

    Attributes
    ----------
    n_rows : int
        The rows that have weight.
    weight : float
        Their total weight.
    origin, offset : (d,) arrays
        The mean is their sum. Two terms keep differences of means exact under a large offset.
    squares : (d,) array
        The weighted sums of squares about the mean.
    varies : (d,) bool array
        Whether a column holds different values, even if their squares underflow.
    low, high : (d,) arrays or None
        The range, where it was asked for.
    exponents, n_exponents : (d,) arrays or None
        The sum and the count of the binary exponents of some non-zero values. They give a typical
        size that a few wild rows do not sway. Only floats narrower than float64 have them.
    level, level_square : float
        The mean and the mean square of the row means that were removed.
    roundoff : float
        The unit roundoff of the stored values; its root mean square where types differ.
    n_dropped : int
        The incomplete rows that were left out.
    """

    n_rows: int
    weight: float
    origin: Floats
    offset: Floats
    squares: Floats
    varies: NDArray[np.bool_]
    low: Floats | None = None
    high: Floats | None = None
    exponents: Floats | None = None
    n_exponents: Floats | None = None
    level: float = 0.0
    level_square: float = 0.0
    roundoff: float = 0.0
    n_dropped: int = 0

    @classmethod
    def empty(cls, n_features: int, n_dropped: int = 0) -> "Columns":
        """Return the statistics of no rows."""
        zeros = np.zeros(n_features)
        return cls(0, 0.0, zeros, zeros, zeros, zeros > 0, n_dropped=n_dropped)

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    @property
    def level_spread(self) -> float:
        """The standard deviation of the row means that were removed."""
        return math.sqrt(max(self.level_square - self.level**2, 0))

    @property
    def n_effective(self) -> int:
        """The number of rows, counting a row of whole weight w as w rows."""
        return max(self.n_rows, round(self.weight))

    def reordered(self, order: Array) -> "Columns":
        """Return the statistics with the columns in another order."""
        arrays = {name: value for name, value in vars(self).items() if np.ndim(value)}
        return replace(self, **{name: value[order] for name, value in arrays.items()})


def pool(parts: Sequence[Columns]) -> tuple[Columns, Floats]:
    """Return the pooled statistics, and rows B such that BᵀB is the scatter between the parts."""
    n_dropped = sum(part.n_dropped for part in parts)
    n_features = len(parts[0].origin)
    parts = [part for part in parts if part.n_rows] or parts[:1]
    if len(parts) == 1:
        only = parts[0]
        whole = only if only.n_dropped == n_dropped else replace(only, n_dropped=n_dropped)
        return whole, np.empty((0, n_features))

    weights = np.array([part.weight for part in parts])
    shares = weights / weights.sum()
    origins = np.array([part.origin for part in parts])

    def gathered(name: str, combine: np.ufunc) -> Floats | None:
        known = [value for part in parts if (value := getattr(part, name)) is not None]
        return combine.reduce(known) if known else None

    with np.errstate(all="ignore"):
        # Averaging differences leaves the mean of a constant column exact.
        origin = origins[0] + shares @ (origins - origins[0])
        means = (origins - origin) + np.array([part.offset for part in parts])
        offset = shares @ means
        between = np.sqrt(weights)[:, None] * (means - offset)
        squares = sum(part.squares for part in parts) + np.einsum("ij,ij->j", between, between)
    whole = Columns(
        n_rows=sum(part.n_rows for part in parts),
        weight=float(weights.sum()),
        origin=origin,
        offset=offset,
        squares=squares,
        varies=np.any([part.varies for part in parts], axis=0) | (means != means[0]).any(axis=0),
        low=gathered("low", np.minimum),
        high=gathered("high", np.maximum),
        exponents=gathered("exponents", np.add),
        n_exponents=gathered("n_exponents", np.add),
        level=float(shares @ [part.level for part in parts]),
        level_square=float(shares @ [part.level_square for part in parts]),
        roundoff=pooled_roundoff([part.roundoff for part in parts], weights.tolist()),
        n_dropped=n_dropped,
    )
    return whole, between
