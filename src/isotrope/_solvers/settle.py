"""Turn any solver's eigenpairs into a `Spectrum`: null directions, order, width and signs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from isotrope._arrays import Array, Floats
from isotrope._solvers.problem import Problem
from isotrope._spectrum import Spectrum

_TIED = 1e-6


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """Descending eigenvalues of a `Problem`, their error bounds, and the first axes as rows."""

    values: Floats
    errors: Floats
    axes: Floats
    rest_norm: float = 0.0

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
    null, doubtful = _find_null(pairs, problem, rank_of)
    if null.any() and not (is_complete and len(pairs.axes) == len(pairs.values)):
        # Smaller directions were not looked at. Ones that are real must not pass for null.
        doubtful |= null & (pairs.values[: len(null)] > safe_null_level(problem))
        null &= ~doubtful
    errors = np.maximum(pairs.errors, np.finfo(np.float64).tiny)
    errors[: len(null)][doubtful] += np.abs(pairs.values[: len(null)][doubtful])
    pairs = Eigenpairs(np.maximum(pairs.values, 0), errors, pairs.axes)

    # A solver's null axes depend on its rounding, so `_completed` supplies others that do not.
    if null.any():
        pairs = pairs.take(np.flatnonzero(~null))
    values, errors = pairs.values * problem.unit**2, pairs.errors * problem.unit**2
    axes, width = problem.spread_out(pairs.axes), problem.basis.width
    if is_complete or null.any():
        if len(axes) == len(values):
            axes = _completed(axes, problem)
        values, errors = (np.append(each, np.zeros(width - len(each))) for each in (values, errors))
    total = float(values.sum()) if null.any() else float(problem.variances.sum()) * problem.unit**2
    return Spectrum(problem.basis, values, errors, fix_signs(axes), total)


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
    for at in np.flatnonzero(lowest >= largest):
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
) -> tuple[Array, Array]:
    """Return which axes are null, and which may be but have too wide an error to tell."""
    values, errors = pairs.values[: len(pairs.axes)], pairs.errors[: len(pairs.axes)]
    levels = along(pairs.axes, problem.resolutions)
    with np.errstate(all="ignore"):
        ratios = values / levels
    faint = ratios <= 1
    if rank_of is not None and ((ratios <= 100) & (errors <= levels)).any():
        faint = np.zeros(len(values), bool)
        faint[np.argsort(ratios, kind="stable")[: max(0, len(values) - rank_of())]] = True
    certain = errors <= np.maximum(levels, values)
    return faint & certain, faint & ~certain


def _completed(axes: Floats, problem: Problem) -> Floats:
    """Add null axes, which no solver needs to find, up to as many as could be kept."""
    wanted, n_features = problem.options.n_components, problem.basis.n_features
    few = isinstance(wanted, int | float) and problem.basis.width < n_features
    missing = (
        int(wanted or 0) if few and not problem.goal.thorough else problem.basis.width
    ) - len(axes)
    if missing <= 0:
        return axes
    dead = np.delete(np.arange(n_features), problem.live)[:missing]
    along_dead = np.zeros((len(dead), n_features))
    along_dead[np.arange(len(dead)), dead] = 1
    return complete_basis(np.vstack([axes, along_dead]), len(axes) + missing)


def complete_basis(axes: Floats, count: int) -> Floats:
    """Extend orthonormal rows to `count` of them, the same way each time."""
    if len(axes) >= count:
        return axes
    extra = np.random.default_rng(0).standard_normal((axes.shape[1], count - len(axes)))
    for _ in range(2):
        extra = np.linalg.qr(extra - axes.T @ (axes @ extra)).Q
    return np.vstack([axes, extra.T])
