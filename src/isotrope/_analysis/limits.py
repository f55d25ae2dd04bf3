"""The values of T² and Q that an ordinary row exceeds with probability α.

The textbook limits (F and Beta for T², weighted χ² for Q) take the fitted axes for the true ones.
But axes lean towards the rows that they were fitted on, so new rows score less along them and leave
more behind. Simulated held-out rows measure by how much, and the limits are scaled to match.
Real rows are seldom Gaussian, so the Q limit also follows a sample that the fit measured.
"""

import math
from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from isotrope._analysis.held_out import Draws, draw_held_out
from isotrope._api.distances import live_components
from isotrope._api.model import Model
from isotrope._backends import ROUNDOFF_32, ROUNDOFF_64, Floats
from isotrope._base.plan import PROMISE
from isotrope._base.threads import cached_property
from isotrope._core.spectrum import Q_LEVELS, Spectrum
from isotrope._core.standardise import mean_row

# The simulation is too small to see rarer rows, so rarer limits are scaled as this one is.
_RAREST = 1e-3
# The F limit stands while it flags α to within this share of α.
_CLOSE_ENOUGH = 0.1

# A monitor that scores each batch as it comes would spend most of its time on the limits.
_LATEST: WeakKeyDictionary[Model, tuple[object, tuple[float, float]]] = WeakKeyDictionary()


def control_limits(
    model: Model, alpha: float, training: bool, roundoff: float
) -> tuple[float, float]:
    """Return the limits of T² and Q, for rows that are stored with this unit roundoff."""
    question, latest = (alpha, training, roundoff), _LATEST.get(model)
    if latest is None or latest[0] != question:
        limits = _Limits(model, training)
        q = limits.gaussian_q(alpha, roundoff) * _Limits(model, True).measured_excess(alpha)
        latest = _LATEST[model] = question, (limits.t2(alpha), q)
    return latest[1]


class _Limits:
    """Control limits for new rows, or for the rows that the model was fitted on."""

    def __init__(self, model: Model, training: bool) -> None:
        stats, options, k = model.spectrum.stats, model.options, live_components(model)
        self._model, self._training = model, training
        self._dof = stats.n_independent - options.center
        # The most directions that rows like these can span.
        self._directions = int(((stats.std > 0) | (not options.center)).sum()) - options.center_rows
        # Whether the kept components span the fitted rows only because those are so few.
        self._lacks_rows = self._dof <= k < self._directions
        self._kept = model.eigenvalues[:k]
        self._rest = _residual_eigenvalues(model.spectrum, k, min(self._dof, self._directions))
        # The scatter over the covariance, times a row's variance about the fitted mean.
        unbiased = 1 - options.ddof / stats.n_samples
        about_mean = stats.n_independent + options.center * (-1 if training else 1)
        self._row_factor = about_mean * unbiased
        # The mean row along each axis, which is 0 in a centred model.
        self._offsets = np.zeros(k + len(self._rest))
        if not options.center:
            mean = mean_row(stats, options)
            axes = model.spectrum.axes[: len(self._offsets)]
            self._offsets[: len(axes)] = axes @ (mean / stats.scale) / math.sqrt(unbiased)

    def t2(self, alpha: float) -> float:
        k, dof = len(self._kept), self._dof
        if k == 0:
            return 0.0
        if self._training and k >= dof:
            return self._row_factor * (1 + PROMISE)  # Every training row has the same T².
        if self._training:
            limit = special.betainccinv(k / 2, (dof - k) / 2, alpha)
        else:
            limit = self._new_t2(alpha)
        ones, offsets = np.ones(k), self._offsets[:k] / np.sqrt(self._kept)
        inflation = self._row_factor * limit / _upper(ones, alpha)
        # In an uncentred model every row shares the mean row's T², which few rows do not inflate.
        shared = offsets @ offsets
        varying = _upper(ones, alpha, offsets) - shared
        return float(shared * self._row_factor / dof + varying * inflation)

    def gaussian_q(self, alpha: float, roundoff: float = 0) -> float:
        """Return the limit for Gaussian rows that are stored with this unit roundoff."""
        k, rest, dof = len(self._kept), self._rest, self._dof
        if len(rest):
            draws = self._draws
            simulated = draws.q_training if self._training else draws.q
            if not self._training and dof - k >= 2:
                # Taking Q relative to the residual variance allows for the error in that variance.
                simulated = draws.q * (rest.sum() / draws.residual) * (dof - k - 1) / (dof - k)
            known = _upper(rest, alpha, self._offsets[k:]) / dof
            limit = known * (_quantile(simulated, alpha) / _quantile(draws.q_known, alpha))
        elif self._lacks_rows and not self._training:
            limit = _quantile(self._draws.q, alpha)
        else:
            return _rounding_limit(self._model, k, roundoff)
        return float(self._row_factor * limit * self._scale_optimism(limit))

    def measured_excess(self, alpha: float) -> float:
        """Return the factor by which the fitted rows' Q exceeds that of Gaussian rows, at α.

        The cube root of Q is close to normal (Wilson and Hilferty), so it is taken as linear in the
        normal quantile between and beyond the measured levels.
        """
        measured, k = self._model.spectrum.residuals, len(self._kept)
        if not len(self._rest) or not 0 < k <= len(measured.quantiles):
            return 1.0
        gaussian = np.vectorize(self.gaussian_q, [float])
        levels, found = np.array(Q_LEVELS), measured.quantiles[k - 1]
        chance = 2.6 * np.sqrt(levels * (1 - levels) / measured.n_rows)
        lowest, highest = gaussian(levels + chance), gaussian(np.maximum(levels - chance, _RAREST))
        if ((lowest <= found) & (found <= highest)).all():
            return 1.0
        normal, wanted = -special.ndtri(levels), max(-special.ndtri(alpha), 0)
        measured_roots = np.cbrt([found, gaussian(levels)])
        body, tail = (np.diff(measured_roots) / np.diff(normal)).T
        # A tail that is far steeper than the body is made of outliers, which must not hide others.
        tail = np.minimum(tail, 2 * body)
        roots = measured_roots[:, 1] + (wanted - normal[1]) * (tail if wanted > normal[1] else body)
        # Rows of a few kinds tie at a quantile, and must not pass it by rounding.
        return float((roots[0] / roots[1]) ** 3) * (1 + PROMISE)

    def _new_t2(self, alpha: float) -> float:
        """Return the F limit, unless the kept components are so much noise that it is too high."""
        k, dof = len(self._kept), self._dof
        f_limit = _f_ratio(k, dof, alpha)
        if dof < 2 or not (len(self._rest) or self._lacks_rows):
            return f_limit
        draws = self._draws
        textbook = _quantile(draws.t2_fixed_axes, alpha)
        flagged = np.mean(draws.t2 > textbook) / np.mean(draws.t2_fixed_axes > textbook)
        if not self._lacks_rows and flagged > 1 - _CLOSE_ENOUGH:
            return f_limit
        ones, level = np.ones(k), max(alpha, _RAREST)
        rarer = _upper(ones, alpha) / _upper(ones, level)
        if dof > 10 * k:  # The draws' own error then cancels against that of the textbook limit.
            rarer *= _f_ratio(k, dof, level) / textbook
        # Whatever the draws say, a kept axis holds no less than the average direction left out.
        least = draws.q.mean() / (self._directions - k) / self._kept
        return min(max(_quantile(draws.t2, alpha) * rarer, _upper(least, alpha)), f_limit)

    def _scale_optimism(self, limit: float) -> float:
        """Return how much larger residuals are in rows that had no part in the columns' scales.

        By Stein's lemma that is m / (m − 2ρ) for a column whose residual is a share ρ of it.
        """
        model, dof = self._model, self._dof
        if self._training or model.options.scaling in (None, "given") or dof <= 2:
            return 1.0
        variances = (model.spectrum.stats.std / model.scale) ** 2
        explained = self._kept @ model.components[: len(self._kept)] ** 2
        held_out = max(limit * dof - self._rest.sum(), 0) / model.total_variance
        residuals = np.clip(variances * (1 + held_out) - explained, 0, variances)
        shares = np.divide(residuals, variances, out=0 * residuals, where=variances > 0)
        share = shares @ residuals / (residuals.sum() or 1)
        return float(dof / (dof - 2 * share))

    @cached_property
    def _draws(self) -> Draws:
        if self._lacks_rows:  # A fit without one of them has one component fewer.
            return draw_held_out(self._kept[:-1], self._kept[-1:], self._dof)
        return draw_held_out(self._kept, self._rest, self._dof)


def _quantile(values: Floats, alpha: float) -> float:
    return float(np.quantile(values, 1 - max(alpha, _RAREST)))


def _f_ratio(k: int, dof: int, alpha: float) -> float:
    """Return the upper α point of χ²(k) / χ²(dof − k + 1), which is a multiple of F."""
    return float(1 / special.betaincinv((dof - k + 1) / 2, k / 2, alpha) - 1)


def _upper(moments: Floats, alpha: float, means: Floats | None = None) -> float:
    """Return the upper α point of |x|², for Gaussian x with these means and E xxᵀ = diag(moments).

    It is Pearson's fit of a shifted χ² to three cumulants, which exists for every spectrum.
    """
    total = float(moments.sum())
    shares = moments / total
    squares = 0 * shares if means is None else means**2 / total
    offset = squares.sum()
    second = max(float(shares @ shares - offset**2), ROUNDOFF_64)
    third = (shares**3).sum() - 3 * offset * (shares @ squares) + 2 * offset**3
    dof = second**3 / max(float(third), 1e-4 * second**1.5) ** 2
    return total * (1 + float(special.chdtri(dof, alpha) - dof) * math.sqrt(second / dof))


def _rounding_limit(model: Model, k: int, roundoff: float) -> float:
    """Return a Q above all rounding, for a model whose kept components hold all the variance."""
    if k == model.n_features:
        return 0.0
    stats, axes = model.spectrum.stats, model.components[:k]
    roundoff = max(roundoff, stats.roundoff, ROUNDOFF_64)
    spreads = np.hypot(stats.std, stats.level_spread) / stats.scale
    stored = 8 * roundoff * np.hypot(spreads, stats.column_means / stats.scale)
    computed = max(64 * min(roundoff, ROUNDOFF_32), 2**17 * ROUNDOFF_64) * spreads
    # A column's rounding reaches Q only as far as the column lies outside the kept components.
    outside = np.maximum(1 - np.einsum("ij,ij->j", axes, axes), 0)
    arithmetic = (2**10 * ROUNDOFF_64) ** 2 * model.total_variance
    return float(outside @ (stored**2 + computed**2) + arithmetic)


def _residual_eigenvalues(spectrum: Spectrum, k: int, rank: int) -> Floats:
    """Return the positive eigenvalues after the first k, of at most `rank` in all."""
    values = np.append(np.maximum(spectrum.eigenvalues, spectrum.errors), spectrum.tail.first)
    if not spectrum.is_complete and len(values) < rank:
        total = spectrum.total_variance
        rounding = max(min(spectrum.stats.roundoff, ROUNDOFF_32), 64 * ROUNDOFF_64) * total
        remainder = max(total - float(values.sum()), rounding)
        shares = _shares(rank - len(values), spectrum.tail.norm / remainder, values[-1] / remainder)
        values = np.append(values, remainder * shares)
    rest = values[k:rank]
    return -np.sort(-rest[rest > 0])


def _shares(count: int, norm: float, ceiling: float) -> Floats:
    """Return descending shares of 1 with about this norm: quantiles of a Beta below `ceiling`."""
    # No share exceeds 1, however high the ceiling is.
    mean = 1 / (count * min(ceiling, 1))
    variance = (count * norm**2 - 1) * mean**2
    if mean >= 1 or variance <= 0:
        return np.full(count, 1 / count)
    # The norm is an estimate, which may be more than any shares below the ceiling can have.
    size = max(mean * (1 - mean) / variance - 1, 0.1 / (count * mean))
    values = special.betainccinv(mean * size, (1 - mean) * size, (np.arange(count) + 0.5) / count)
    return np.asarray(values[values > ROUNDOFF_64 * values[0]] / values.sum())
