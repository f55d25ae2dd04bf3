"""The route for a few components of large or sparse data: block Lanczos on the rows themselves."""

import math
from collections.abc import Callable

from isotrope._arrays import Floats
from isotrope._math.spectrum import count_for_variance
from isotrope._solvers.lanczos import Search, largest_eigenpairs
from isotrope._solvers.problem import Problem
from isotrope._solvers.settle import Eigenpairs

_RESIDUAL = 5e-4
_THOROUGH_RESIDUAL = 1e-10


def leading_eigenpairs(
    times: Callable[[Floats], Floats],
    problem: Problem,
    block: int,
    max_basis: int,
    max_vectors: float,
) -> Eigenpairs:
    """Return the pairs that the options keep, given a function that applies Σ to rows."""
    goal, total = problem.goal, float(problem.variances.sum())
    wanted = goal.options.n_components

    def count(values: Floats) -> int:
        if isinstance(wanted, float) and wanted < 1:
            return min(_count_or_estimate(values, total, wanted, problem), problem.max_rank)
        return min(wanted, problem.max_rank) if isinstance(wanted, int) else problem.max_rank

    residual = _THOROUGH_RESIDUAL if goal.thorough else _RESIDUAL
    search = Search(count, residual, goal.tolerance, block, max_basis, max_vectors)
    return largest_eigenpairs(times, len(problem.live), search)


def _count_or_estimate(values: Floats, total: float, fraction: float, problem: Problem) -> int:
    """Ritz values are too small until they converge, so the count only falls as they improve."""
    count = count_for_variance(values, total, fraction, problem.basis.roundoff)
    if count is not None:
        return count
    # No eigenvalue still to be found is likely to exceed the ones in the middle of this list.
    typical = max(values[len(values) // 4], 1e-300)
    return len(values) + math.ceil(min((fraction * total - values.sum()) / typical, 1e9))
