"""The map that reduces and whitens, and the affine maps that apply it, invert it and do both.

With z = (x − mean) / scale, c = z Uᵀ and gains of 1 / √(λ + ε) if it whitens, the output is

    c ∘ gains                                 PCA, whitened or not
    (c ∘ gains) rotation                      Cholesky, or PCA and then `rotate`
    (c ∘ gains) U + rest_gain (z − c U)       ZCA, whose rotation is U
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from isotrope._backends import ROUNDOFF_32, Floats
from isotrope._backends.affine import Affine, unless_folded
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import Options
from isotrope._core.components import count_occupied
from isotrope._core.quantise import Levels
from isotrope._core.spectrum import Spectrum, with_empty
from isotrope._core.standardise import mean_row

_BUDGET, _FOLDING_BUDGET = 1e-4, 1e-5


@dataclass(frozen=True, eq=False)
class Projection:
    """The terms of the formulas above, as `options` make them of a `spectrum`. `axes` is U, (k, d).

    `inverse_rotation` is None where `rotation` is orthogonal.
    `levels` are those of a file or of an earlier model. Without any, they follow from the spectrum.
    `agreement` is the share of the outputs' variance along the axes of the model they align with.
    """

    spectrum: Spectrum
    options: Options
    mean: Floats
    axes: Floats
    gains: Floats
    rest_gain: float
    rotation: Floats | None = None
    inverse_rotation: Floats | None = None
    levels: Levels | None = None
    agreement: float | None = None

    def forward(self) -> Affine:
        """Return the map from samples to outputs."""
        scale, is_triangular = self.spectrum.stats.scale, self.options.whiten == "cholesky"
        into = (self.axes / scale).T * (self.gains - self.rest_gain)
        factors = (into,) if self.rotation is None else _chain(into, self.rotation)
        if is_triangular and len(factors) == 1 and self.gains.max() < 1e4 * self.gains.min():
            # Exact zeros can be skipped. What is dropped grows with the square of that ratio.
            factors = (np.triu(factors[0]),)
        if self.options.center_rows:
            # Rows have nothing along this direction, so a gain there would only magnify rounding.
            factors = (self.on_stored_values(factors[0]), *factors[1:])
        diagonal = self.rest_gain / scale if self.rest_gain else None
        check = partial(self._suits_float32, normalizes=self.options.normalize)
        return self._from_samples(factors, diagonal, check)

    def on_stored_values(self, weights: Floats) -> Floats:
        """Return (d, m) weights that ignore the empty features, and row means that are removed."""
        empty = self.spectrum.stats.empty
        kept = np.delete(weights, empty, axis=0) if len(empty) else weights
        if self.options.center_rows:
            kept = kept - kept.mean(axis=0)
        return with_empty(kept.T, empty, 0).T if len(empty) else kept

    def standardising(self) -> Affine:
        """Return the map from samples to z."""
        return self._from_samples((), 1 / self.spectrum.stats.scale, unless_folded)

    def _from_samples(
        self, factors: tuple[Floats, ...], diagonal: Floats | None, check: Callable[[bool], bool]
    ) -> Affine:
        bias = None
        if np.count_nonzero(remainder := self.spectrum.stats.mean_remainder):
            bias = -Affine(None, factors, diagonal, None).linear(remainder)
        return Affine(self.mean, factors, diagonal, bias, self.options.center_rows, False, check)

    def inverse(self) -> Affine:
        """Return the map from outputs to samples. What had gain 0 comes back as the mean.

        Outputs of unit length first get a typical length.
        """
        length = (np.linalg.norm(self.output_moments()) or 1) if self.options.normalize else 1
        spreads = np.divide(length, self.gains, out=np.zeros(len(self.gains)), where=self.gains > 0)
        rest_spread = length / self.rest_gain if self.rest_gain else 0.0
        back = self.axes * (spreads - rest_spread)[:, None] * self.spectrum.stats.scale
        diagonal = rest_spread * self.spectrum.stats.scale if rest_spread else None
        factors = (back,) if self.rotation is None else _chain(self.rotations()[1], back)
        return Affine(None, factors, diagonal, self.mean)

    def rotations(self) -> tuple[Floats, Floats]:
        """Return the rotation, which must exist, and its inverse."""
        assert self.rotation is not None
        inverse = self.inverse_rotation
        return self.rotation, self.rotation.T if inverse is None else inverse

    def round_trip(self) -> Affine:
        """Return the map there and back, which also restores each row's own mean."""
        kept, scale = self.axes[self.gains > 0], self.spectrum.stats.scale
        keeps_all = self.rest_gain or len(kept) == len(scale)
        factors = () if keeps_all else _chain((kept / scale).T, kept * scale)
        diagonal, check = np.ones(len(scale)) if keeps_all else None, self._suits_float32
        centres = self.options.center_rows
        return Affine(self.mean, factors, diagonal, self.mean, centres, centres, check)

    def output_moments(self) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation of each output, over the fitted rows."""
        stats, options = self.spectrum.stats, self.options
        z = (mean_row(stats, options) - self.mean) / stats.scale
        means, squares = self.axes @ z * self.gains, np.zeros(len(self.gains))
        # Without centring, a variance is a difference, which the errors must not bring to 0.
        values = self.spectrum.eigenvalues + (0 if options.center else self.spectrum.errors)
        known, n = min(len(squares), len(values)), stats.n_samples
        squares[:known] = (np.sqrt(values[:known]) * self.gains[:known]) ** 2
        if (last := self.rotation) is not None:
            means, squares = means @ last, np.einsum("i,ij,ij->j", squares, last, last)
        return means, np.sqrt(np.maximum(squares - means**2 * (n / (n - options.ddof)), 0))

    @property
    def n_outputs(self) -> int:
        return len(self.axes if self.rotation is None else self.rotation.T)

    @np.errstate(all="ignore")
    def _suits_float32(self, is_folded: bool, normalizes: bool = False) -> bool:
        """Tell whether float32 keeps the accuracy promise, with the shift in the bias if folded.

        Output i sums terms of size spread_j · W_ji, and each is rounded relative to its own size.
        Against an output of standard deviation √(λᵢ + ε), rounding is therefore magnified by
        ‖spread ∘ uᵢ‖ / √(λᵢ + ε).
        """
        if is_folded and normalizes:
            return False  # Unit length would magnify what is left of the shift in short rows.
        stats, values = self.spectrum.stats, self.spectrum.eigenvalues
        centre = stats.column_means.mean() if self.options.center_rows else stats.mean
        offsets = stats.column_means if is_folded else stats.column_means - centre
        squares = np.square(np.hypot(stats.std, offsets) / stats.scale)
        spreads = np.sqrt(np.square(self.axes).dot(squares))
        if self.options.whiten:
            magnified = (spreads * self.gains).tolist()
        else:
            k = np.count_nonzero(values[: len(spreads)])
            magnified = (spreads[:k] / np.sqrt(values[:k])).tolist()
        rest = self.rest_gain * math.sqrt(squares.sum()) if self.rest_gain else 0
        error = math.hypot(*magnified, rest) + 8 * max(magnified, default=0)
        return bool(ROUNDOFF_32 * error <= (_FOLDING_BUDGET if is_folded else _BUDGET))


def project(spectrum: Spectrum, options: Options, k: int, eps: float) -> Projection:
    """Return the map that the options describe."""
    stats = spectrum.stats
    axes, variances = spectrum.axes[:k], spectrum.eigenvalues[:k] + eps
    gains, rest_gain, rotation = np.ones(k), 0.0, axes if options.rotates_back else None
    if options.whiten:
        if (occupied := count_occupied(spectrum, options)) < k:
            # An empty direction gets the gain of an average one, which keeps the map invertible.
            average = spectrum.total_variance / stats.n_features
            variances[occupied:] += average * ~spectrum.null[occupied:k]
        gains = np.divide(1, np.sqrt(variances), out=np.zeros(k), where=variances > 0)
    keeps_all = not isinstance(options.n_components, float) and k == stats.width
    if options.rotates_back and keeps_all and eps > 0 and k < stats.n_features:
        rest_gain = 1 / math.sqrt(eps)
    if options.whiten == "cholesky":
        axes, gains, rotation = _cholesky(np.delete(axes, stats.empty, axis=1), variances, eps)
        axes, rotation = with_empty(axes, stats.empty, 0), with_empty(rotation, stats.empty, 0)
    return Projection(spectrum, options, stats.mean, axes, gains, rest_gain, rotation)


def _cholesky(axes: Floats, variances: Floats, eps: float) -> tuple[Floats, Floats, Floats]:
    """Write L⁻¹ as PCA whitening and then a rotation: if √(Λ + ε) Uᵀ = QR, then L is Rᵀ."""
    k, n_features = axes.shape
    if eps == 0 and (k < n_features or not variances.all()):
        raise IsotropeError(
            f"Cholesky whitening needs a covariance of full rank, and this one has rank "
            f"{np.count_nonzero(variances):,} of {n_features:,}.",
            Remedy("Leave out the redundant columns, or regularise with", eps="1%"),
            Remedy("Or use", whiten="zca"),
        )
    if k < n_features:
        rest = np.linalg.qr(axes.T, mode="complete").Q[:, k:].T
        axes, variances = np.vstack([axes, rest]), np.append(variances, np.full(len(rest), eps))
    spreads = np.sqrt(variances)
    rotation, upper = np.linalg.qr(spreads[:, None] * axes)
    return axes, 1 / spreads, rotation * np.sign(upper.diagonal())


def _chain(first: Floats, second: Floats) -> tuple[Floats, ...]:
    """Fold two factors into one where that is the cheaper to apply."""
    (n_in, k), n_out = first.shape, second.shape[1]
    return (first @ second,) if n_in * n_out <= k * (n_in + n_out) else (first, second)
