"""The eigenpairs of a finished scatter matrix: the route for tall data."""

import math

import numpy as np

from isotrope._arrays import ROUNDOFF_64, Floats
from isotrope._moments.products import float64_noise
from isotrope._moments.scatter import Scatter, cholesky_factor
from isotrope._solvers.problem import Problem
from isotrope._solvers.qr import solve_factor
from isotrope._solvers.settle import Eigenpairs, along, settle
from isotrope._spectrum import Spectrum


def solve_scatter(scatter: Scatter, problem: Problem) -> Spectrum:
    """Return the spectrum by the cheapest decomposition that meets the goal, or else the best."""
    factor = scatter.factor
    if not problem.options.center:
        factor = np.vstack([factor, math.sqrt(scatter.columns.weight) * scatter.columns.mean])
    if scatter.product is not None and len(problem.live):
        spectrum, solver_is_the_limit = _by_eigh(scatter.product, scatter.noise, factor, problem)
        if not solver_is_the_limit or problem.goal.is_met(spectrum):
            return spectrum
        center_rows = problem.options.center_rows
        root = cholesky_factor(scatter.product, None, center_rows=center_rows)
        if root is None:
            return spectrum
        factor = np.vstack([root, factor])
    noise = _scaled_noise(scatter.noise, problem)
    return solve_factor(factor[:, problem.live] * problem.multipliers, noise, problem)


def eigh_error(largest: float, size: int) -> float:
    """Bound the error that a symmetric eigensolver adds to every eigenvalue."""
    return 2 * ROUNDOFF_64 * (4 + math.sqrt(size)) * largest


def _scaled_noise(noise: Floats, problem: Problem) -> Floats:
    return np.asarray(noise[problem.live] * problem.multipliers * problem.multipliers)


def _by_eigh(
    product: Floats, noise: Floats, factor: Floats, problem: Problem
) -> tuple[Spectrum, bool]:
    """Return the spectrum, and whether a more careful decomposition could improve it."""
    live, multipliers = problem.live, problem.multipliers
    covariance = (product if len(live) == len(product) else product[np.ix_(live, live)]).copy()
    if problem.options.center_rows:
        # Rounding left a little along the removed direction.
        covariance -= covariance.mean(axis=0)
        covariance -= covariance.mean(axis=1, keepdims=True)
    covariance *= multipliers
    covariance *= multipliers[:, None]
    if len(factor):
        scaled = factor[:, live] * multipliers
        covariance += scaled.T @ scaled
    values, vectors = np.linalg.eigh(covariance)
    values, axes = values[::-1], np.ascontiguousarray(vectors.T[::-1])

    from_products = along(axes, _scaled_noise(noise, problem))
    from_solver = along(axes, float64_noise(problem.variances) * bool(len(factor)))
    from_solver += eigh_error(values[0], len(values))

    def rank_of() -> int:
        inverse = 1 / np.sqrt(problem.variances)
        correlation = covariance * inverse * inverse[:, None]
        correlation.flat[:: len(live) + 1] -= problem.resolutions / problem.variances
        return int(np.count_nonzero(np.linalg.eigvalsh(correlation) > 0))

    spectrum = settle(Eigenpairs(values, from_products + from_solver, axes), problem, rank_of)
    unresolved = from_solver > problem.goal.tolerance / 2 * values
    return spectrum, bool(unresolved[: problem.max_rank].any())
