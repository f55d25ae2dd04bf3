"""Turn any solver's eigenpairs into a `Spectrum`: null directions, order, width and signs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from isotrope._arrays import Array, Floats
from isotrope._math.spectrum import NO_TAIL, Spectrum, Tail
from isotrope._solvers.problem import Problem

_TIED = 1e-6
# The scales and the total weight are sums too, whose rounding moves every eigenvalue.
_SCALING_ERROR = 1e-13
# An error of 0 marks a null direction.
_SMALLEST_ERROR = np.finfo(np.float64).tiny


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """Descending eigenvalues of a `Problem`, their error bounds, and the first axes as rows."""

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


def settle(
    pairs: Eigenpairs, problem: Problem, rank_of: Callable[[], int] | None = None
) -> Spectrum:
    """Return the spectrum.

    `rank_of` counts the directions that hold more than rounding on equilibrated columns, where
    units play no part. It is called only if some direction comes near to being null.
    """
    pairs = _within_max_rank(pairs, problem)
    is_complete = len(pairs.values) == problem.max_rank
    errors, has_null = np.maximum(pairs.errors, _SMALLEST_ERROR), False
    if (faint := _find_null(pairs, problem, rank_of)) is not None:
        null, doubtful = faint
        if not (is_complete and len(pairs.axes) == len(pairs.values)):
            # Smaller directions were not looked at. Ones that are real must not pass for null.
            doubtful |= null & (pairs.values[: len(null)] > safe_null_level(problem))
            null &= ~doubtful
        errors[: len(null)] += doubtful * np.abs(pairs.values[: len(null)])
        has_null = bool(null.any())
    values = np.maximum(pairs.values, 0)
    errors += _SCALING_ERROR * values
    if problem.fill_errors is not None:
        moved = along(pairs.axes, problem.fill_errors)
        errors[: len(moved)] += 2 * np.sqrt(moved * values[: len(moved)])
    pairs = Eigenpairs(values, errors, pairs.axes)

    # A solver's null axes depend on its rounding, so `with_null_axes` supplies others that do not.
    if has_null:
        pairs = pairs.take(np.flatnonzero(~null))
    values, errors = pairs.values * problem.unit**2, pairs.errors * problem.unit**2
    total = float(values.sum()) if has_null else float(problem.variances.sum()) * problem.unit**2
    if (is_complete or has_null) and (unseen := problem.basis.width - len(values)):
        values, errors = (np.append(each, np.zeros(unseen)) for each in (values, errors))
    axes = fix_signs(problem.spread_out(pairs.axes))
    spectrum = Spectrum(problem.basis, values, errors, axes, total)
    return with_null_axes(spectrum, problem.options.n_components)


def safe_null_level(problem: Problem) -> float:
    """Return a variance that is near rounding even for the column with the smallest values."""
    return 1e4 * float(problem.resolutions.min())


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


def _within_max_rank(pairs: Eigenpairs, problem: Problem) -> Eigenpairs:
    """Leave out the directions that are null by construction, whatever was computed for them."""
    if len(pairs.values) <= problem.max_rank:
        return pairs
    chosen = np.arange(len(pairs.values))
    if problem.options.center_rows and len(pairs.axes) == len(problem.live):
        chosen = np.delete(chosen, np.abs(pairs.axes @ (1 / problem.multipliers)).argmax())
    return pairs.take(chosen[: problem.max_rank])


def _find_null(
    pairs: Eigenpairs, problem: Problem, rank_of: Callable[[], int] | None
) -> tuple[Array, Array] | None:
    """Return which axes are null, and which are too uncertain to tell; None if none comes near."""
    values, errors = pairs.values[: len(pairs.axes)], pairs.errors[: len(pairs.axes)]
    levels = along(pairs.axes, problem.resolutions)
    if (values > 100 * levels).all():
        return None
    with np.errstate(all="ignore"):
        ratios = values / levels
    faint = ratios <= 1
    if rank_of is not None and ((ratios <= 100) & (errors <= levels)).any():
        faint = np.zeros(len(values), bool)
        faint[np.argsort(ratios, kind="stable")[: max(0, len(values) - rank_of())]] = True
    certain = errors <= np.maximum(levels, values)
    return faint & certain, faint & ~certain


def with_null_axes(spectrum: Spectrum, n_components: float | None) -> Spectrum:
    """Add the null axes that `n_components` keeps, which no solver needs to find."""
    axes = spectrum.axes
    count = spectrum.basis.width if n_components is None else max(int(n_components), 1)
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
