"""A model's map in factored form, and the affine maps that apply it, invert it and do both.

With z = (x − mean) / scale and c = z Uᵀ, the output is

    c ∘ gains                                 PCA, whitened or not
    (c ∘ gains) U + rest_gain (z − c U)       ZCA
    (c ∘ gains) rotation                      Cholesky, or PCA and then `rotate`
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from isotrope._backends import ROUNDOFF_32, Array, Floats
from isotrope._backends.affine import Affine, unless_folded
from isotrope._base.options import Options
from isotrope._core.quantise import Levels
from isotrope._core.spectrum import Spectrum, with_empty

Check = Callable[[bool], bool]

_BUDGET, _FOLDING_BUDGET = 1e-4, 1e-5


@dataclass(frozen=True, eq=False)
class Projection:
    """The fields of the formulas above. `axes` is U, of shape (k, d).

    `inverse_rotation` is None where `rotation` is orthogonal.
    `levels` are those of a file or of an earlier model. Without any, they follow from the spectrum.
    `agreement` is the share of the outputs' variance along the axes of the model they align with.
    """

    mean: Floats
    mean_remainder: Floats
    scale: Floats
    center_rows: bool
    axes: Floats
    gains: Floats
    rest_gain: float
    rotates_back: bool
    rotation: Floats | None
    empty: Array
    levels: Levels | None = None
    inverse_rotation: Floats | None = None
    agreement: float | None = None

    def forward(self, check: Check = unless_folded, *, is_triangular: bool = False) -> Affine:
        """Return the map from samples to outputs. `check` becomes its `suits_float32`."""
        gains = self.gains - self.rest_gain if self.rest_gain else self.gains
        into = (self.axes / self.scale).T * gains
        diagonal = self.rest_gain / self.scale if self.rest_gain else None
        factors = (into,) if self._out_of is None else _chain(into, self._out_of)
        if is_triangular and len(factors) == 1 and self.gains.max() < 1e4 * self.gains.min():
            # Exact zeros can be skipped. What is dropped grows with the square of that ratio.
            factors = (np.triu(factors[0]),)
        if self.center_rows:
            # Rows have nothing along this direction, so a gain there would only magnify rounding.
            factors = (self.on_stored_values(factors[0]), *factors[1:])
        return self._from_samples(factors, diagonal, check)

    def on_stored_values(self, weights: Floats) -> Floats:
        """Return (d, m) weights that ignore the empty features, and row means that are removed."""
        kept = np.delete(weights, self.empty, axis=0) if len(self.empty) else weights
        if self.center_rows:
            kept = kept - kept.mean(axis=0)
        return with_empty(kept.T, self.empty, 0).T if len(self.empty) else kept

    def standardising(self) -> Affine:
        """Return the map from samples to z."""
        return self._from_samples((), 1 / self.scale, unless_folded)

    def _from_samples(
        self, factors: tuple[Floats, ...], diagonal: Floats | None, check: Check
    ) -> Affine:
        bias = None
        if np.count_nonzero(self.mean_remainder):
            bias = -Affine(None, factors, diagonal, None).linear(self.mean_remainder)
        return Affine(self.mean, factors, diagonal, bias, self.center_rows, False, check)

    def inverse(self) -> Affine:
        """Return the map from outputs to samples. What had gain 0 comes back as the mean."""
        spreads = np.divide(1, self.gains, out=np.zeros(len(self.gains)), where=self.gains > 0)
        rest_spread = 1 / self.rest_gain if self.rest_gain else 0.0
        back = self.axes * (spreads - rest_spread)[:, None] * self.scale
        diagonal = rest_spread * self.scale if rest_spread else None
        factors = (back,) if self.undo_rotation is None else _chain(self.undo_rotation, back)
        return Affine(None, factors, diagonal, self.mean)

    def round_trip(self, check: Check) -> Affine:
        """Return the map there and back, which also restores each row's own mean."""
        kept = self.axes[self.gains > 0]
        if self.rest_gain or len(kept) == len(self.mean):
            factors: tuple[Floats, ...] = ()
        else:
            factors = _chain((kept / self.scale).T, kept * self.scale)
        diagonal = None if factors else np.ones(len(self.mean))
        centres = self.center_rows
        return Affine(self.mean, factors, diagonal, self.mean, centres, centres, check)

    def output_moments(self, spectrum: Spectrum, options: Options) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation of each output, over the fitted rows."""
        centre = spectrum.stats.column_means
        z = (centre - self.center_rows * centre.mean() - self.mean) / self.scale
        means, squares = self.axes @ z * self.gains, np.zeros(len(self.gains))
        # Without centring, a variance is a difference, which the errors must not bring to 0.
        values = spectrum.eigenvalues + (0 if options.center else spectrum.errors)
        known, n = min(len(squares), len(values)), spectrum.stats.n_samples
        squares[:known] = (np.sqrt(values[:known]) * self.gains[:known]) ** 2
        if (last := self._out_of) is not None:
            means, squares = means @ last, np.einsum("i,ij,ij->j", squares, last, last)
        return means, np.sqrt(np.maximum(squares - means**2 * (n / (n - options.ddof)), 0))

    @property
    def n_outputs(self) -> int:
        return len(self.axes) if self._out_of is None else int(self._out_of.shape[1])

    @property
    def undo_rotation(self) -> Floats | None:
        """The inverse of the last factor, which follows the gains."""
        if self.inverse_rotation is not None:
            return self.inverse_rotation
        return None if self._out_of is None else self._out_of.T

    @property
    def _out_of(self) -> Floats | None:
        return self.axes if self.rotates_back else self.rotation


def _chain(first: Floats, second: Floats) -> tuple[Floats, ...]:
    """Fold two factors into one where that is the cheaper to apply."""
    (n_in, k), n_out = first.shape, second.shape[1]
    return (first @ second,) if n_in * n_out <= k * (n_in + n_out) else (first, second)


@np.errstate(all="ignore")
def suits_float32(
    projection: Projection,
    spectrum: Spectrum,
    whitens: bool = False,
    normalizes: bool = False,
    is_folded: bool = False,
) -> bool:
    """Tell whether float32 keeps the accuracy promise, with the shift in the bias if `is_folded`.

    Output i sums terms of size spread_j · W_ji, and each is rounded relative to its own size.
    Against an output of standard deviation √(λᵢ + ε), rounding is therefore magnified by
    ‖spread ∘ uᵢ‖ / √(λᵢ + ε).
    """
    if is_folded and normalizes:
        return False  # Unit length would magnify what is left of the shift in short rows.
    stats, axes = spectrum.stats, projection.axes
    centre = stats.column_means.mean() if projection.center_rows else stats.mean
    offsets = stats.column_means if is_folded else stats.column_means - centre
    squares = np.square(np.hypot(stats.std, offsets) / stats.scale)
    spreads = np.sqrt(np.square(axes).dot(squares))
    if whitens:
        magnified = (spreads * projection.gains).tolist()
    else:
        k = np.count_nonzero(spectrum.eigenvalues[: len(axes)])
        magnified = (spreads[:k] / np.sqrt(spectrum.eigenvalues[:k])).tolist()
    rest = projection.rest_gain * math.sqrt(squares.sum()) if projection.rest_gain else 0
    error = math.hypot(*magnified, rest) + 8 * max(magnified, default=0)
    return bool(ROUNDOFF_32 * error <= (_FOLDING_BUDGET if is_folded else _BUDGET))
