"""The mean μ and the scatter Σ w (x − μ)(x − μ)ᵀ of some rows, and how parts pool into a whole.

With parts b of weight w_b and mean μ_b, the scatter about the pooled mean μ is
Σ_b S_b + Σ_b w_b (μ_b − μ)(μ_b − μ)ᵀ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import Array, Floats, pooled_roundoff
from isotrope._base.threads import WIDEST_THREADED, on_one_thread
from isotrope._core.sample import Sample, merge_samples


@dataclass(eq=False)
class ColumnMoments:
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
    def empty(cls, n_features: int, n_dropped: int = 0) -> "ColumnMoments":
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
    def level_spread(self) -> float:
        """The standard deviation of the row means that were removed."""
        return math.sqrt(max(self.level_square - self.level**2, 0))

    def reordered(self, order: Array) -> "ColumnMoments":
        """Return the statistics with the columns in another order."""
        arrays = {name: value for name, value in vars(self).items() if np.ndim(value)}
        return replace(self, **{name: value[order] for name, value in arrays.items()})


def pool(parts: Sequence[ColumnMoments]) -> tuple[ColumnMoments, Floats]:
    """Return the pooled statistics, and rows B such that BᵀB is the scatter between the parts."""
    if len(parts) == 1:
        return parts[0], np.empty((0, len(parts[0].origin)))
    n_dropped = sum(part.n_dropped for part in parts)
    n_features = len(parts[0].origin)
    parts = [part for part in parts if part.n_rows] or parts[:1]
    if len(parts) == 1:
        return replace(parts[0], n_dropped=n_dropped), np.empty((0, n_features))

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
    whole = ColumnMoments(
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


@dataclass(frozen=True, eq=False)
class Scatter:
    """The scatter matrix, held as S + FᵀF.

    A product squares the condition number, and a factor does not. So S takes what a product can
    hold accurately, and F the rest: ill-conditioned blocks and the differences between block means.

    Attributes
    ----------
    columns : ColumnMoments
    product : (d, d) array or None
        S.
    noise : (d,) array
        The bound on the rounding in S that `rounding` describes.
    factor : (r, d) array
        F.
    steps : (d,) array or None
        The largest squared steps, if S was made in int16.
    """

    columns: ColumnMoments
    product: Floats | None
    noise: Floats
    factor: Floats
    steps: Floats | None = None

    def merge(self, *others: "Scatter") -> "Scatter":
        """Return the scatter of all the rows together."""
        parts = (self, *others)
        columns, between = pool([part.columns for part in parts])
        steps = [part.steps for part in parts if part.steps is not None]
        products = [part.product for part in parts if part.product is not None]
        with np.errstate(all="ignore"):
            product = sum(products[1:], products[0]) if products else None
        return Scatter(
            columns,
            product,
            np.sum([part.noise for part in parts], axis=0),
            compress([*(part.factor for part in parts), between]),
            np.max(steps, axis=0) if steps else None,
        )

    def canonical(self) -> "Scatter":
        """Return the same scatter in a form that depends on the rows only through their moments.

        F may be the centred rows themselves. QᵀF, with Q from a QR of F times a fixed matrix, is
        the same for every F with the same FᵀF.
        """
        columns, factor = self.columns, self.factor
        if len(factor):
            with np.errstate(all="ignore"):
                sizes = np.sqrt(columns.squares)
                fixed = np.random.default_rng(0).random((len(sizes), len(factor))) - 0.5
                rotation, upper = np.linalg.qr(factor / np.where(sizes > 0, sizes, 1) @ fixed)
                factor = (rotation * np.copysign(1, upper.diagonal())).T @ factor
        columns = replace(columns, origin=columns.mean, offset=columns.mean_remainder)
        return replace(self, columns=columns, factor=factor)

    def reordered(self, order: Array) -> "Scatter":
        """Return the scatter with the columns in another order."""
        return replace(
            self,
            columns=self.columns.reordered(order),
            product=None if self.product is None else self.product[np.ix_(order, order)],
            noise=self.noise[order],
            factor=self.factor[:, order],
        )


def compress(factors: Sequence[Floats]) -> Floats:
    """Return one factor of at most d rows with the same FᵀF as all of these together."""
    stacked = factors[0] if len(factors) == 1 else np.concatenate(factors)
    if len(stacked) <= stacked.shape[1]:
        return stacked
    with np.errstate(all="ignore"):
        return np.asarray(np.linalg.qr(stacked, mode="r"))


def cholesky_factor(product: Floats, margin: Floats | None, *, center_rows: bool) -> Floats | None:
    """Return R with RᵀR = product − diag(margin), or None if that is not positive definite.

    Columns of zeros, and the direction that `center_rows` removes, are allowed to be null.
    """
    live = np.flatnonzero(product.diagonal() > 0)
    whole = len(live) == len(product)
    matrix = product.copy() if whole else product[np.ix_(live, live)]
    if center_rows and len(live):
        matrix += matrix.diagonal().min()
    if margin is not None:
        matrix.flat[:: len(live) + 1] -= margin[live]
    try:
        is_wide = len(matrix) > WIDEST_THREADED
        upper = (
            on_one_thread(np.linalg.cholesky, matrix) if is_wide else np.linalg.cholesky(matrix)
        ).T
    except np.linalg.LinAlgError:
        return None
    if center_rows and len(live):
        upper -= upper.mean(axis=1, keepdims=True)
    if whole:
        return np.asarray(upper)
    factor = np.zeros((len(live), len(product)))
    factor[:, live] = upper
    return factor
