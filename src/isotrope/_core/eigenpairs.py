"""Turn any solver's eigenpairs into a `Spectrum`: null directions, order, width and signs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from isotrope._backends import Array, Floats
from isotrope._base.options import Components
from isotrope._core.residuals import FEWEST_SAMPLED, NO_RESIDUALS, Residuals, residual_quantiles
from isotrope._core.spectrum import NO_TAIL, Spectrum, Tail
from isotrope._core.standardise import Standardised

_TIED = 1e-6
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

    def take(self, chosen: Array) -> "Eigenpairs":
        """Return the pairs at these ascending positions."""
        axes = self.axes[chosen[chosen < len(self.axes)]]
        return Eigenpairs(self.values[chosen], self.errors[chosen], axes)


def along(axes: Floats, per_column: Floats) -> Floats:
    """Return uᵀ diag(per_column) u for each axis u."""
    return np.asarray(np.einsum("ij,ij,j->i", axes, axes, per_column))


def along_each(pairs: Eigenpairs, per_column: Floats) -> Floats:
    """Return that for each eigenvalue, with its upper limit where the axis is not known."""
    known = along(pairs.axes, per_column)
    if len(known) == len(pairs.values):
        return np.asarray(known)
    return np.append(known, np.full(len(pairs.values) - len(known), per_column.max()))


def product_error(pairs: Eigenpairs, noise: Floats, diagonal: Floats) -> Floats:
    """Bound what a product's rounding `noise` adds to the error of each eigenvalue."""
    # Equal columns round alike, so their large eigenvalue is as far off as a single entry.
    alike = float((noise / (diagonal + noise + _SMALLEST_ERROR)).max()) / 3
    return np.asarray(np.maximum(along_each(pairs, noise), alike * pairs.values))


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
    if len(axes) and values[len(axes) - 1] <= 100 * z.rounding_ceiling:
        null, doubtful = _find_null(pairs, z, rank_of)
        if not (is_complete and len(axes) == len(values)):
            # Smaller directions were not looked at. Ones that are real must not pass for null.
            doubtful |= null & (values[: len(axes)] > safe_null_level(z))
            null &= ~doubtful
        errors[: len(axes)] += doubtful * np.abs(pairs.values[: len(axes)])
        if null.any():
            # A solver's null axes depend on its rounding, so `with_null_axes` supplies others.
            real = np.flatnonzero(~null)
            values, errors, axes = values[real], errors[real], axes[real]
            is_complete, total = True, float(values.sum())
    if is_complete and (unseen := stats.width - len(values)):
        values, errors = (np.append(each, np.zeros(unseen)) for each in (values, errors))
    axes = fix_signs(axes if axes.shape[1] == stats.n_features else z.spread_out(axes))
    tail, square = pairs.tail, z.unit**2
    if square != 1:
        values, errors, total = values * square, errors * square, total * square
        tail = Tail(tail.first * square, tail.norm * square)
    residuals, sample = NO_RESIDUALS, z.columns.sample
    if sample is not None and len(sample.rows) >= FEWEST_SAMPLED:
        residuals = Residuals(len(sample.rows), partial(residual_quantiles, sample.rows, z, axes))
    spectrum = Spectrum(stats, values, errors, axes, total, tail, residuals)
    return (
        spectrum
        if len(axes) == len(values)
        else with_null_axes(spectrum, z.request.options.n_components)
    )


def null_spectrum(z: Standardised) -> Spectrum:
    """Return the spectrum of rows that do not vary."""
    return spectrum_of(Eigenpairs(np.empty(0), np.empty(0), np.empty((0, len(z.divisors)))), z)


def safe_null_level(z: Standardised) -> float:
    """Return a variance that is near rounding even for the column with the smallest values."""
    return 1e4 * float(z.rounding_variances.min())


def fix_signs(axes: Floats) -> Floats:
    """Make each axis's largest loading positive; among loadings tied within rounding, the first.

    Axes in C order are changed in place, since they can be larger than the data.
    """
    axes = np.ascontiguousarray(axes)
    highest, lowest = axes.max(axis=1), -axes.min(axis=1)
    largest = np.maximum(highest, lowest) * (1 - _TIED)
    for at in (lowest >= largest).nonzero()[0].tolist():
        if highest[at] < largest[at] or axes[at, (np.abs(axes[at]) >= largest[at]).argmax()] < 0:
            axes[at] *= -1
    return axes


def _within_max_rank(pairs: Eigenpairs, z: Standardised) -> Eigenpairs:
    """Leave out the directions that are null by construction, whatever was computed for them."""
    chosen = np.arange(len(pairs.values))
    if z.request.options.center_rows and len(pairs.axes) == len(z.divisors):
        chosen = np.delete(chosen, np.abs(pairs.axes @ z.divisors).argmax())
    return pairs.take(chosen[: z.max_rank])


def _find_null(
    pairs: Eigenpairs, z: Standardised, rank_of: Callable[[], int] | None
) -> tuple[Array, Array]:
    """Return which axes are null, and which are too uncertain to tell."""
    values, errors = pairs.values[: len(pairs.axes)], pairs.errors[: len(pairs.axes)]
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
