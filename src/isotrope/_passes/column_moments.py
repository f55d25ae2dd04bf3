"""Each column's mean, spread and range, and how parts of the data pool into a whole.

With parts b of weight w_b and mean μ_b, the scatter about the pooled mean μ is
Σ_b S_b + Σ_b w_b (μ_b − μ)(μ_b − μ)ᵀ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._arrays import ROUNDOFF_32, ROUNDOFF_64, Array, Floats, pooled_roundoff
from isotrope._passes.sample import Sample, float32_votes, merge_samples, unit_share
from isotrope._rows.contract import Rows


@dataclass(frozen=True, eq=False)
class Columns:
    """Statistics of some rows, after their own means are removed if that was asked for.

    Attributes
    ----------
    n_rows : int
        The rows that have weight.
    n_independent : int
        Those rows, less any that are known to be copies.
    weight : float
        Their total weight.
    origin, offset : (d,) arrays
        The mean is their sum. Two terms keep differences of means exact under a large offset.
    squares : (d,) array
        The weighted sums of squares about the mean.
    varies : (d,) bool array
        Whether a column holds different values, even if their squares underflow.
    below, above : (d,) arrays or None
        How far the extremes lie from the mean, where that was asked for.
    exponents, n_exponents : (d,) arrays or None
        The sum and the count of the binary exponents of some non-zero values. They give a typical
        size that a few wild rows do not sway. Only values that are coarser than float64 have them.
    float32_votes : (d,) array or None
        How many of those values were rounded to float32 before they were stored as float64.
    unit_share : float
        The share of the rows that have unit length.
    level, level_square : float
        The mean and the mean square of the row means that were removed.
    roundoff : float
        The unit roundoff of the stored values; its root mean square where types differ.
    n_dropped : int
        The incomplete rows that were left out.
    n_filled : int
        The missing cells that were filled in.
    sample : Sample or None
    """

    n_rows: int
    n_independent: int
    weight: float
    origin: Floats
    offset: Floats
    squares: Floats
    varies: NDArray[np.bool_]
    below: Floats | None = None
    above: Floats | None = None
    exponents: Floats | None = None
    n_exponents: Floats | None = None
    float32_votes: Floats | None = None
    unit_share: float = 0.0
    level: float = 0.0
    level_square: float = 0.0
    roundoff: float = 0.0
    n_dropped: int = 0
    n_filled: int = 0
    sample: Sample | None = None

    @classmethod
    def empty(cls, n_features: int, n_dropped: int = 0) -> "Columns":
        """Return the statistics of no rows."""
        zeros = np.zeros(n_features)
        return cls(0, 0, 0.0, zeros, zeros, zeros, zeros > 0, n_dropped=n_dropped)

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    @property
    def mean_remainder(self) -> Floats:
        """What `mean` loses to rounding."""
        return (self.origin - self.mean) + self.offset

    @property
    def roundoffs(self) -> Floats | float:
        """Each column's unit roundoff, which is float32's if it was widened from that."""
        if self.float32_votes is None or self.n_exponents is None:
            return self.roundoff
        shares = np.clip(2 * self.float32_votes / np.maximum(self.n_exponents, 1), 0, 1)
        return np.maximum(self.roundoff, ROUNDOFF_32 * np.sqrt(shares))

    @property
    def level_spread(self) -> float:
        """The standard deviation of the row means that were removed."""
        return math.sqrt(max(self.level_square - self.level**2, 0))

    @property
    def n_effective(self) -> int:
        """The number of rows, counting a row of whole weight w as w rows."""
        return max(self.n_rows, round(self.weight))

    def completed(self, rows: Rows) -> "Columns":
        """Return these statistics of all of `rows`, with what the source and the sample tell."""
        roundoff = rows.unit_roundoff
        told: dict[str, Any] = {}
        if self.sample is not None and roundoff:
            values = self.sample.rows[: min(max((1 << 16) // len(self.origin), 8), 128)]
            votes = float32_votes(values) if values.dtype == np.float64 else np.zeros(0)
            if roundoff > ROUNDOFF_64 or votes.any():
                told["exponents"] = np.frexp(values)[1].sum(axis=0, dtype=np.float64)
                told["n_exponents"] = (values != 0).sum(axis=0, dtype=np.float64)
                told["float32_votes"] = votes if votes.any() else None
            told["unit_share"] = unit_share(values)
        n_independent = min(self.n_rows, rows.n_originals or self.n_rows)
        return replace(self, roundoff=roundoff, n_independent=n_independent, **told)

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

    def furthest(name: str, moves: Floats) -> Floats | None:
        reaches = [getattr(part, name) for part in parts]
        return None if any(each is None for each in reaches) else (reaches + moves).max(axis=0)

    with np.errstate(all="ignore"):
        # Averaging differences leaves the mean of a constant column exact.
        origin = origins[0] + shares @ (origins - origins[0])
        means = (origins - origin) + np.array([part.offset for part in parts])
        offset = shares @ means
        between = np.sqrt(weights)[:, None] * (means - offset)
        squares = sum(part.squares for part in parts) + np.einsum("ij,ij->j", between, between)
    samples = [part.sample for part in parts if part.sample]
    whole = Columns(
        n_rows=sum(part.n_rows for part in parts),
        n_independent=sum(part.n_independent for part in parts),
        weight=float(weights.sum()),
        origin=origin,
        offset=offset,
        squares=squares,
        varies=np.any([part.varies for part in parts], axis=0) | (means != means[0]).any(axis=0),
        below=furthest("below", offset - means),
        above=furthest("above", means - offset),
        exponents=gathered("exponents", np.add),
        n_exponents=gathered("n_exponents", np.add),
        float32_votes=gathered("float32_votes", np.add),
        unit_share=float(shares @ [part.unit_share for part in parts]),
        level=float(shares @ [part.level for part in parts]),
        level_square=float(shares @ [part.level_square for part in parts]),
        roundoff=pooled_roundoff([part.roundoff for part in parts], weights.tolist()),
        n_dropped=n_dropped,
        n_filled=sum(part.n_filled for part in parts),
        sample=merge_samples(samples) if len(samples) == len(parts) else None,
    )
    return whole, between
