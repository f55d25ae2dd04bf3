"""The mean μ and the scatter Σ w (x − μ)(x − μ)ᵀ of some rows, and how parts merge into a whole.

With parts b of weight w_b and mean μ_b, the scatter about the pooled mean μ is
Σ_b S_b + Σ_b w_b (μ_b − μ)(μ_b − μ)ᵀ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import DENSE, Floats, pooled_roundoff
from isotrope._base.threads import WIDEST_THREADED, on_one_thread
from isotrope._core.rounding import measured_noise
from isotrope._core.rows import NO_FEATURES

# The fields that add up when parts merge, and those that are means over the rows.
_SUMS = ("noise", "measured", "exponents", "n_exponents", "float32_votes")
_MEANS = ("level", "level_square")


class Sample(NamedTuple):
    """A few stored rows from all over the data, for the limit of Q. They are never saved.

    A row's key is as likely to be small in any block, so the `size` smallest keys are the sample.
    """

    pieces: list[NDArray[Any]]
    keys: Floats
    size: int

    def rows(self) -> NDArray[Any]:
        return np.concatenate(self.pieces)[np.argsort(self.keys, kind="stable")[: self.size]]


@dataclass(eq=False)
class Scatter:
    """All that a fit knows of some rows, from one block of them up to saved moments.

    The scatter matrix is held as S + FᵀF. A product squares the condition number, and a factor
    does not. So S takes what a product can hold accurately, and F the rest: ill-conditioned blocks
    and the differences between block means. Row means are removed first, if that was asked for.

    Attributes
    ----------
    n_rows, weight : int, float
        The rows that have weight, and their total weight.
    origin, offset : (d,) arrays
        The mean is their sum. Two terms keep differences of means exact under a large offset.
    squares : (d,) array
        The diagonal of the scatter.
    varies : (d,) bool array
        Whether a column holds different values, even if their squares underflow.
    product, factor : (d, d) and (r, d) arrays, or None
        S and F.
    noise, measured, steps : arrays or None
        What bounds the rounding in S, as `rounding.py` describes.
    below, above : (d,) arrays or None
        How far the extremes lie from the mean, where that was asked for.
    exponents, n_exponents : (d,) arrays or None
        The sum and the count of the binary exponents of the non-zero values. They give a typical
        size that a few wild rows do not sway.
    float32_votes : (d,) array or None
        For float64 values: above 0 where a column was rounded to float32, and −∞ in a table that
        float32 cannot hold.
    level, level_square : float
        The mean and the mean square of the row means that were removed.
    roundoff : float
        The unit roundoff of the stored values; its root mean square where types differ.
    n_copies : int
        The rows that their source knows to be repeats of others.
    n_dropped, n_filled : int
        The incomplete rows that were left out, and the missing cells that were filled in.
    empty : int array
        The features that were missing in every row. The arrays here have no entries for them.
    sample : Sample or None
    """

    n_rows: int
    weight: float
    origin: Floats
    offset: Floats
    squares: Floats
    varies: NDArray[np.bool_]
    product: Floats | None = None
    factor: Floats | None = None
    noise: Floats | None = None
    measured: Floats | None = None
    steps: Floats | None = None
    below: Floats | None = None
    above: Floats | None = None
    exponents: Floats | None = None
    n_exponents: Floats | None = None
    float32_votes: Floats | None = None
    level: float = 0.0
    level_square: float = 0.0
    roundoff: float = 0.0
    n_copies: int = 0
    n_dropped: int = 0
    n_filled: int = 0
    empty: NDArray[np.intp] = field(default_factory=NO_FEATURES.view)
    sample: Sample | None = None

    @classmethod
    def of_no_rows(
        cls, n_features: int, n_dropped: int = 0, empty: NDArray[np.intp] = NO_FEATURES
    ) -> "Scatter":
        zeros = np.zeros(n_features - len(empty))
        return cls(0, 0.0, zeros, zeros, zeros, zeros > 0, n_dropped=n_dropped, empty=empty)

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

    def matrix(self) -> Floats:
        """Return S + FᵀF."""
        matrix = np.zeros((len(self.origin),) * 2) if self.product is None else self.product
        return matrix + (0 if self.factor is None else DENSE.symmetric_product(self.factor))

    def total_noise(self) -> Floats:
        """Return the whole bound on the rounding in S, but for the dither of int16."""
        noise = np.zeros(len(self.origin)) if self.noise is None else self.noise
        if self.measured is None or self.product is None:
            return noise
        return noise + measured_noise(self.measured, self.product)

    def merge(self, *others: "Scatter", same_pass: bool = False) -> "Scatter":
        """Return the scatter of all the rows together.

        If a part lacks a feature that another one has, its rows are incomplete and are dropped.
        Parts of the `same_pass` were dithered independently, and this one's product is reused.
        """
        parts = [part for part in (self, *others) if part.n_rows or part.n_dropped] or [self]
        empty = parts[0].empty
        if any(len(part.empty) for part in parts):
            empty = reduce(np.intersect1d, (part.empty for part in parts))
        n_seen = sum(part.n_rows + part.n_dropped for part in parts)
        parts = [part for part in parts if part.n_rows and len(part.empty) == len(empty)]
        n_dropped = n_seen - sum(part.n_rows for part in parts)
        if not parts:
            return Scatter.of_no_rows(len(self.origin) + len(self.empty), n_dropped, empty)
        if len(parts) == 1:
            return replace(parts[0], n_dropped=n_dropped)
        with np.errstate(all="ignore"):
            whole = _pooled(parts)
            if products := [part.product for part in parts if part.product is not None]:
                is_spare = same_pass and products[0] is self.product
                whole.product = products[0] if is_spare else products[0].copy()
                for product in products[1:]:
                    whole.product += product
        if steps := [part.steps for part in parts if part.steps is not None]:
            whole.steps = np.max(steps, axis=0) if same_pass else np.sum(steps, axis=0)
        whole.n_dropped = n_dropped
        return whole

    def canonical(self) -> "Scatter":
        """Return the same scatter in a form that depends on the rows only through their moments.

        F may be the centred rows themselves. QᵀF, with Q from a QR of F times a fixed matrix, is
        the same for every F with the same FᵀF.
        """
        if (factor := self.factor) is not None:
            with np.errstate(all="ignore"):
                factor, sizes = compress(factor), np.sqrt(self.squares)
                fixed = np.random.default_rng(0).random((len(sizes), len(factor))) - 0.5
                rotation, upper = np.linalg.qr(factor / np.where(sizes > 0, sizes, 1) @ fixed)
                factor = (rotation * np.copysign(1, upper.diagonal())).T @ factor
        return replace(
            self,
            origin=self.mean,
            offset=self.mean_remainder,
            factor=factor,
            noise=self.total_noise(),
            measured=None,
            sample=None,
        )

    def reordered(self, order: NDArray[np.intp]) -> "Scatter":
        """Return the scatter of features `order`, where the empty ones are counted too."""
        is_empty = np.isin(order, self.empty)
        columns = order[~is_empty] - np.searchsorted(self.empty, order[~is_empty])
        arrays = {
            name: value[..., columns]
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray) and name != "empty"
        }
        if self.product is not None:
            arrays["product"] = arrays["product"][columns]
        return replace(self, **arrays, empty=np.flatnonzero(is_empty))  # type: ignore[arg-type]


def _pooled(parts: Sequence[Scatter]) -> Scatter:
    """Merge all but the products and their steps."""
    weights = np.array([part.weight for part in parts])
    shares = weights / weights.sum()
    origins = np.array([part.origin for part in parts])
    # Averaging differences leaves the mean of a constant column exact.
    origin = origins[0] + shares @ (origins - origins[0])
    means = (origins - origin) + np.array([part.offset for part in parts])
    offset = shares @ means
    between = np.sqrt(weights)[:, None] * (means - offset)
    whole = Scatter(
        n_rows=sum(part.n_rows for part in parts),
        weight=float(weights.sum()),
        origin=origin,
        offset=offset,
        squares=sum(part.squares for part in parts) + np.einsum("ij,ij->j", between, between),
        varies=np.any([part.varies for part in parts], axis=0) | (means != means[0]).any(axis=0),
        roundoff=pooled_roundoff([part.roundoff for part in parts], weights.tolist()),
        n_copies=sum(part.n_copies for part in parts),
        n_filled=sum(part.n_filled for part in parts),
        empty=parts[0].empty,
    )
    for name in _SUMS:
        known = [value for part in parts if (value := getattr(part, name)) is not None]
        setattr(whole, name, reduce(np.add, known) if known else None)
    for name in _MEANS:
        setattr(whole, name, float(shares @ [getattr(part, name) for part in parts]))
    if all(part.below is not None for part in parts):
        whole.below = ([part.below for part in parts] + (offset - means)).max(axis=0)
        whole.above = ([part.above for part in parts] + (means - offset)).max(axis=0)
    if len(samples := [part.sample for part in parts if part.sample]) == len(parts):
        whole.sample = _merge_samples(samples)
    factors = [part.factor for part in parts if part.factor is not None]
    if factors or parts[0].product is not None:
        factor = np.concatenate([*factors, between])
        # A QR costs d³, so it waits until as many rows again have gathered.
        whole.factor = compress(factor) if len(factor) > max(2 * len(origin), 256) else factor
    return whole


def _merge_samples(samples: Sequence[Sample]) -> Sample:
    """Return the sample of all the rows together. Rows are copied only once many have gathered."""
    pieces = [piece for sample in samples for piece in sample.pieces]
    keys = np.concatenate([sample.keys for sample in samples])
    merged = Sample(pieces, keys, max(sample.size for sample in samples))
    if len(keys) <= 2 * merged.size:
        return merged
    return Sample([merged.rows()], np.sort(keys)[: merged.size], merged.size)


def compress(factor: Floats) -> Floats:
    """Return a factor of at most d rows with the same FᵀF."""
    if len(factor) <= factor.shape[1]:
        return factor
    with np.errstate(all="ignore"):
        return np.asarray(np.linalg.qr(factor, mode="r"))


def cholesky_factor(product: Floats, margin: Floats | None, *, center_rows: bool) -> Floats | None:
    """Return R with RᵀR = product − diag(margin), or None if that is not positive definite.

    Columns of zeros, and the direction that `center_rows` removes, are allowed to be null.
    """
    live = np.flatnonzero(product.diagonal() > 0)
    matrix = product[live][:, live]
    if center_rows and len(live):
        matrix += matrix.diagonal().min()
    matrix.flat[:: len(live) + 1] -= 0 if margin is None else margin[live]
    try:
        is_wide = len(matrix) > WIDEST_THREADED
        lower = on_one_thread(np.linalg.cholesky, matrix) if is_wide else np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    transposed = np.zeros((len(product), len(live)))
    transposed[live] = lower - lower.mean(axis=0) if center_rows and len(live) else lower
    return transposed.T
