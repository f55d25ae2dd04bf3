"""From any solver's eigenpairs to a `Spectrum`: null directions, order, width and signs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from isotrope._backends import ROUNDOFF_64, Floats
from isotrope._base.options import Components, is_small_job
from isotrope._base.plan import PROMISE
from isotrope._core.rows import NO_FEATURES
from isotrope._core.spectrum import (
    FEWEST_SAMPLED,
    NO_RESIDUALS,
    NO_TAIL,
    Residuals,
    Spectrum,
    Tail,
    residual_quantiles,
)
from isotrope._core.standardise import Standardised, Statistics

# Loadings this close count as tied: in a small job, and in a large one of float64 or other values.
_TIED, _TIED_LARGE_FLOAT64, _TIED_LARGE = 1e-6, 1e-4, 4e-3
# The scales and the total weight are sums too, whose rounding moves every eigenvalue.
_SCALING_ERROR = 1e-13
# An error of 0 marks a null direction.
_SMALLEST_ERROR = np.finfo(np.float64).tiny


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """Descending eigenvalues of Σ / unit², their error bounds, and the first axes as rows."""

    values: Floats
    errors: Floats
    axes: Floats
    tail: Tail = NO_TAIL

    def take(self, chosen: Any) -> "Eigenpairs":
        """Return the pairs at these ascending positions."""
        axes = self.axes[chosen[chosen < len(self.axes)]]
        return Eigenpairs(self.values[chosen], self.errors[chosen], axes)

    def along(self, per_column: Floats) -> Floats:
        """Return uᵀ diag(per_column) u for each pair, or its most where the axis u is unknown."""
        known = (self.axes * self.axes) @ per_column
        n_unknown = len(self.values) - len(self.axes)
        return np.append(known, np.full(n_unknown, per_column.max())) if n_unknown else known


def along(axes: Floats, per_column: Floats) -> Floats:
    """Return uᵀ diag(per_column) u for each axis u."""
    return np.asarray(np.einsum("ij,ij,j->i", axes, axes, per_column))


def product_error(pairs: Eigenpairs, noise: Floats, diagonal: Floats) -> Floats:
    """Bound what the `noise` of a product with this `diagonal` adds to each error."""
    # Equal columns round alike, so their large eigenvalue is as far off as a single entry.
    relative = noise / (diagonal + noise + _SMALLEST_ERROR)
    alike = relative.item(relative.argmax()) / 3
    return np.maximum(pairs.along(noise), alike * pairs.values)


def spectrum_of(
    pairs: Eigenpairs, z: Standardised, rank_of: Callable[[], int] | None = None
) -> Spectrum:
    """Return the spectrum.

    `rank_of` counts the directions that hold more than rounding on equilibrated columns, where
    units play no part. It is called only if some direction comes near to being null.
    """
    if len(pairs.values) > z.max_rank:
        pairs = _within_max_rank(pairs, z)
    values, axes, stats = np.maximum(pairs.values, 0), pairs.axes, z.stats
    errors = pairs.errors + (_SCALING_ERROR * values + _SMALLEST_ERROR)
    if stats.n_filled:
        moved = along(axes, (np.spacing(stats.column_means[z.live]) / z.divisors) ** 2)
        errors[: len(axes)] += 2 * np.sqrt(moved * values[: len(axes)])
    if len(axes) < len(values):
        errors[len(axes) :] += z.rounding_ceiling  # Without its axis, one could be only rounding.
    is_complete, total = len(values) == z.max_rank, float(z.variances.sum())
    rounding_only = NO_FEATURES
    if len(axes) and values[len(axes) - 1] <= 100 * z.rounding_ceiling:
        null, doubtful = _find_null(pairs, z, rank_of)
        if not (is_complete and len(axes) == len(values)):
            # Smaller directions were not looked at. Ones that are real must not pass for null.
            doubtful |= null & (values[: len(axes)] > safe_null_level(z))
            null &= ~doubtful
        errors[: len(axes)] += doubtful * np.abs(pairs.values[: len(axes)])
        if not z.options.whiten and null.any():
            # Setting one to 0 would move the real eigenvalues below it up by one place.
            is_above_real = np.arange(len(null)) < np.flatnonzero(~null).max(initial=0)
            is_resolved = (errors <= PROMISE / 2 * values)[: len(null)]
            # Where the products were coarse, finer ones may yet resolve it.
            stays = null & is_above_real & (is_resolved | (z.scatter.measured is not None))
            null &= ~stays
            rounding_only = np.flatnonzero(stays[~null])
        if null.any():
            # A solver's null axes depend on its rounding, so `with_null_axes` supplies others.
            real = np.flatnonzero(~null)
            values, errors, axes = values[real], errors[real], axes[real]
            is_complete, total = True, float(values.sum())
    if is_complete and (unseen := stats.width - len(values)):
        values, errors = (np.append(array, np.zeros(unseen)) for array in (values, errors))
    axes = axes if axes.shape[1] == stats.n_features else z.spread_out(axes)
    axes = fix_signs(axes, tie_margin(stats))
    tail, square = pairs.tail, z.unit**2
    if square != 1:
        values, errors, total = values * square, errors * square, total * square
        tail = Tail(tail.first * square, tail.norm * square)
    residuals, options = NO_RESIDUALS, z.options
    if (sample := z.scatter.sample) and len(sample.keys) >= FEWEST_SAMPLED <= sample.size:
        measure = partial(residual_quantiles, sample, stats, options, axes)
        residuals = Residuals(min(len(sample.keys), sample.size), measure)
    spectrum = Spectrum(stats, values, errors, axes, total, tail, residuals, rounding_only)
    return spectrum if len(axes) == len(values) else with_null_axes(spectrum, options.n_components)


def rounding_as_null(spectrum: Spectrum) -> Spectrum:
    """Return the spectrum that a whitening fit finds, with no eigenvalue that is only rounding."""
    if not len(positions := spectrum.rounding_only):
        return spectrum
    values, errors = (
        np.append(np.delete(array, positions), np.zeros(len(positions)))
        for array in (spectrum.eigenvalues, spectrum.errors)
    )
    axes = np.delete(spectrum.axes[: np.count_nonzero(~spectrum.null)], positions, axis=0)
    return Spectrum(spectrum.stats, values, errors, axes, float(values.sum()))


def null_spectrum(z: Standardised) -> Spectrum:
    """Return the spectrum of rows that do not vary."""
    return spectrum_of(Eigenpairs(np.empty(0), np.empty(0), np.empty((0, len(z.divisors)))), z)


def safe_null_level(z: Standardised) -> float:
    """Return a variance that is near rounding even for the column with the smallest values."""
    return 1e4 * float(z.rounding_variances.min())


def tie_margin(stats: Statistics) -> float:
    """Return the relative difference within which loadings count as equal.

    It exceeds the error of any solver that the job may get, and is the same for all of them.
    """
    is_float64 = stats.roundoff == ROUNDOFF_64
    if is_small_job(stats.n_effective, stats.n_features, is_float32=not is_float64):
        return _TIED
    return _TIED_LARGE_FLOAT64 if is_float64 else _TIED_LARGE


def fix_signs(axes: Floats, margin: float = _TIED) -> Floats:
    """Make each axis's largest loading positive; among loadings within the margin, the first.

    Axes in C order are changed in place, since they can be larger than the data.
    """
    axes = np.ascontiguousarray(axes)
    step = max(1, (1 << 15) // axes.shape[1])
    for start in range(0, len(axes), step):
        sizes = np.abs(some := axes[start : start + step])
        first = (sizes >= np.maximum.reduce(sizes, 1, keepdims=True) * (1 - margin)).argmax(axis=1)
        some *= np.copysign(1.0, some[np.arange(len(some)), first, None])
    return axes


def _within_max_rank(pairs: Eigenpairs, z: Standardised) -> Eigenpairs:
    """Leave out the directions that are null by construction, whatever was computed for them."""
    chosen = np.arange(len(pairs.values))
    if z.options.center_rows and len(pairs.axes) == len(z.divisors):
        chosen = np.delete(chosen, np.abs(pairs.axes @ z.divisors).argmax())
    return pairs.take(chosen[: z.max_rank])


def _find_null(
    pairs: Eigenpairs, z: Standardised, rank_of: Callable[[], int] | None
) -> tuple[Any, Any]:
    """Return which axes are null, and which are too uncertain to tell."""
    values, errors = pairs.values[: len(pairs.axes)], pairs.errors[: len(pairs.axes)]
    if (values > 100 * along(pairs.axes, z.rounding_given(z.scatter))).all():
        return np.zeros(len(values), bool), np.zeros(len(values), bool)
    levels = along(pairs.axes, z.rounding_variances)
    with np.errstate(all="ignore"):
        ratios = values / levels
    faint = ratios <= 1
    if rank_of is not None and ((ratios <= 100) & (errors <= levels)).any():
        faint = np.zeros(len(values), bool)
        faint[np.argsort(ratios, kind="stable")[: max(0, len(values) - rank_of())]] = True
    certain = errors <= np.maximum(levels, values)
    return faint & certain, faint & ~certain


def with_null_axes(spectrum: Spectrum, n_components: Components) -> Spectrum:
    """Add the null axes that `n_components` keeps, which no solver needs to find."""
    axes, least = spectrum.axes, n_components if isinstance(n_components, int) else 1
    count = spectrum.stats.width if n_components is None else least
    if len(axes) >= count or len(spectrum.null) < count or not spectrum.null[len(axes) :].all():
        return spectrum
    unused = np.flatnonzero(~axes.any(axis=0))[: count - len(axes)]
    along_unused = np.zeros((len(unused), axes.shape[1]))
    along_unused[np.arange(len(unused)), unused] = 1
    return replace(spectrum, axes=fix_signs(complete_basis(np.vstack([axes, along_unused]), count)))


def complete_basis(axes: Floats, count: int) -> Floats:
    """Extend orthonormal rows to `count` of them, the same way each time."""
    if len(axes) >= count:
        return axes
    extra = np.random.default_rng(0).standard_normal((axes.shape[1], count - len(axes)))
    for _ in range(2):
        extra = np.linalg.qr(extra - axes.T @ (axes @ extra)).Q
    return np.vstack([axes, extra.T])
