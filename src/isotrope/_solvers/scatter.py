"""The eigenpairs of a finished scatter matrix: the route for tall data."""

import math
from functools import partial

import numpy as np

from isotrope._arrays import DENSE, Floats
from isotrope._math.spectrum import Spectrum
from isotrope._passes.products import float64_noise
from isotrope._passes.scatter_matrix import Scatter, cholesky_factor
from isotrope._solvers.eigh import WIDTHS_TO_DEFLATE, deflated_eigh, eigh
from isotrope._solvers.problem import Problem
from isotrope._solvers.qr import solve_factor
from isotrope._solvers.settle import Eigenpairs, along, settle


def solve_scatter(scatter: Scatter, problem: Problem, *, narrow: bool = False) -> Spectrum:
    """Return the spectrum by the cheapest decomposition that meets the goal, or else the best.

    `narrow` says that the products were in float32, so that float32 may do for this step too.
    """
    factor, goal = scatter.factor, problem.goal
    noise = scatter.noise[problem.live] * problem.multipliers * problem.multipliers
    if not problem.options.center:
        factor = np.vstack([factor, math.sqrt(scatter.columns.weight) * scatter.columns.mean])
    if scatter.product is not None and len(problem.live):
        covariance = _covariance(scatter.product, factor, problem)
        deflates = narrow and len(covariance) in WIDTHS_TO_DEFLATE
        for decompose in (deflated_eigh, eigh) if deflates else (eigh,):
            pairs = decompose(covariance)
            from_products, own = along(pairs.axes, noise), pairs.errors
            if len(factor):
                own = own + along(pairs.axes, float64_noise(problem.variances))
            pairs = Eigenpairs(pairs.values, from_products + own, pairs.axes)
            spectrum = settle(pairs, problem, partial(_rank, covariance, problem))
            to_blame = own > np.maximum(goal.tolerance / 2 * pairs.values, from_products / 4)
            if not to_blame[: problem.max_rank].any() or goal.is_met(spectrum):
                return spectrum
        root = cholesky_factor(scatter.product, None, center_rows=problem.options.center_rows)
        if root is None:
            return spectrum
        factor = np.vstack([root, factor])
    return solve_factor(factor[:, problem.live] * problem.multipliers, noise, problem)


def _covariance(product: Floats, factor: Floats, problem: Problem) -> Floats:
    live, multipliers = problem.live, problem.multipliers
    covariance = product.copy() if len(live) == len(product) else product[np.ix_(live, live)]
    if problem.options.center_rows:
        # Rounding left a little along the removed direction.
        covariance -= covariance.mean(axis=0)
        covariance -= covariance.mean(axis=1, keepdims=True)
    covariance *= multipliers
    covariance *= multipliers[:, None]
    if len(factor):
        scaled = factor[:, live] * multipliers
        covariance += DENSE.symmetric_product(scaled)
    return covariance


def _rank(covariance: Floats, problem: Problem) -> int:
    """Count the directions in which the correlation matrix exceeds what rounding could give."""
    inverse = 1 / np.sqrt(problem.variances)
    correlation = covariance * inverse * inverse[:, None]
    correlation.flat[:: len(inverse) + 1] -= problem.resolutions / problem.variances
    return int(np.count_nonzero(np.linalg.eigvalsh(correlation) > 0))
