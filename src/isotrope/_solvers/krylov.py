"""The route for a few components of large or sparse data: block Lanczos on the rows themselves."""

import math
from functools import partial

import numpy as np

from isotrope._backends import Floats
from isotrope._base.request import Plan, Precision, Request
from isotrope._base.threads import sharing_cores
from isotrope._core.components import count_wanted
from isotrope._core.eigenpairs import null_spectrum, spectrum_of
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import Standardised
from isotrope._solvers.covariance_operator import CovarianceOperator
from isotrope._solvers.fit_data import FitData
from isotrope._solvers.lanczos import Search, block_for, largest_eigenpairs
from isotrope._solvers.sizing import precisions, within_memory

_RESIDUAL = 5e-4
_THOROUGH_RESIDUAL = 1e-10
_MOST_VECTORS_PER_DIMENSION = 20
_FAR_LARGER = 1e4
# Below this, axes with all of float64's digits are worth more than the time that Krylov saves.
_NEGLIGIBLE_COST = 3e9
_SPARSE_COST, _READ_COST = 16, 200


def cost(request: Request) -> float:
    k = request.options.n_components
    if k is None or (isinstance(k, float) and k == 1) or request.thorough:
        return math.inf
    # A fraction may take many components, so it has to leave room for ten times the fewest.
    vectors = _usual_vectors(k) if isinstance(k, int) else 10 * _usual_vectors(1)
    return max(vectors * _vector_cost(request), 0 if request.narrow else _NEGLIGIBLE_COST)


def plans(request: Request, reason: str, budget: float) -> list[Plan]:
    d, wanted = request.n_features, request.options.n_components
    k = wanted if isinstance(wanted, int) else request.width if wanted in (None, 1.0) else 1
    # Vectors leave out empty columns, and hashed features have many.
    stored = d * (request.density or 1)
    vector_bytes = 40 * min(d, math.ceil(request.rows * stored))
    least = min(d, 2 * k + 128)
    roomy = min(d, 4 * k + 512 if isinstance(wanted, int) else max(least, 4096))
    basis = max(least, min(roomy, request.memory // 2 // vector_bytes))
    block = _block(request, precisions(request)[0])
    rows = max(512, int((1 << 20) / max(stored, 1)))
    if request.kernels and request.resident:
        rows = (
            -(-request.rows // request.threads)
            if request.rows * stored < 1 << 22
            else rows * (8 if request.density is None else 2)
        )
    rows, workers, memory = within_memory(
        request,
        rows,
        basis * vector_bytes,
        32 * block * d,
        int(8 * stored),
    )
    patience = budget / _vector_cost(request) * (2 if isinstance(wanted, int) else 1 / 3)
    limits = None, basis, int(patience) if patience < math.inf else None
    passes = 1 + _usual_vectors(k) // block
    return [
        Plan("krylov", it, passes, memory, reason, rows, workers, *limits)
        for it in precisions(request)
    ]


def solve(data: FitData, plan: Plan) -> Spectrum:
    """Return the pairs that the options keep."""
    plan = data.measure(plan)
    if not (z := data.z).max_rank:
        return null_spectrum(z)
    request, size = data.request, len(z.divisors)
    search = Search(
        partial(_count, z),
        _THOROUGH_RESIDUAL if request.thorough else _RESIDUAL,
        request.tolerance,
        _block(request, plan.precision),
        # A basis that may grow to the whole space never needs a restart.
        plan.max_basis if plan.max_basis and plan.max_basis < size else 3 * size + 64,
        plan.max_vectors or _MOST_VECTORS_PER_DIMENSION * size,
        graded=bool(z.variances.max() > _FAR_LARGER * np.median(z.variances)),
    )
    operator = CovarianceOperator(data.rows, z, plan)
    with sharing_cores(plan.workers):
        pairs = largest_eigenpairs(operator.times, size, search)
    data.passes += operator.passes
    return spectrum_of(pairs, z)


def _block(request: Request, precision: Precision) -> int:
    """Return the vectors per pass: more of them where a pass costs more than its arithmetic."""
    k = request.options.n_components
    if request.density is not None:
        # A sparse product is fast only while the vectors stay in a core's cache.
        is_small = request.n_features <= 8192 or request.kernels is not None
        block = 16 if precision == "float32" and is_small else 8
        # Reading a pass takes as long as the kernels need for that many.
        mostly_reads = request.kernels and not request.resident and isinstance(k, int) and k > block
        return 2 * block if mostly_reads else block
    return block_for(k) if request.kernels and request.resident and isinstance(k, int) else 24


def _usual_vectors(k: int) -> int:
    """Estimate the vectors that k components need on a decaying spectrum."""
    return 4 * k + 56


def _vector_cost(request: Request) -> float:
    n, d, density = request.rows, request.n_features, request.density
    each = 3 if density is None else _SPARSE_COST * density
    products = 4 * n * d * each / (2.5 if request.kernels else 1)
    # However few the vectors, each pass brings the values in from memory.
    products = max(products, 1.6 * n * d * (density or 1) * request.itemsize / (2 - request.narrow))
    reading = _READ_COST * n * d * (density or 1) / _block(request, precisions(request)[0])
    return (
        (products + (not request.resident) * reading) * (1 if request.narrow else 2)
        + 8000 * d
        + 4e6
    )


def _count(z: Standardised, values: Floats) -> int:
    """Ritz values are too small until they converge, so the count only falls as they improve."""
    wanted, total = z.request.options.n_components, float(z.variances.sum())
    count = count_wanted(values * z.unit**2, total * z.unit**2, z.stats, z.request.options)
    if count is not None:
        # Parallel analysis's count rises instead, until the first value below chance has converged.
        count += wanted == "parallel"
    elif not isinstance(wanted, float) or wanted == 1:
        count = z.max_rank
    else:
        # No eigenvalue still to be found is likely to exceed the ones in the middle of this list.
        typical = max(values[len(values) // 4], 1e-300)
        count = len(values) + math.ceil(min((wanted * total - values.sum()) / typical, 1e9))
    return min(count, z.max_rank)
