"""The solver for a few components of large or sparse data: block Lanczos on the rows themselves."""

import math
import operator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from isotrope._backends import ROUNDOFF_32, Floats, backend_of
from isotrope._backends.affine import Affine
from isotrope._backends.compiled import SPARSE_TERMS
from isotrope._base.plan import Plan, Precision
from isotrope._base.threads import sharing_cores
from isotrope._core.components import count_wanted
from isotrope._core.eigenpairs import null_spectrum, spectrum_of
from isotrope._core.preprocess import Preprocess
from isotrope._core.rows import Block, Rows
from isotrope._core.scan import scan
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import Standardised
from isotrope._solvers.accumulate import measure_columns
from isotrope._solvers.job import Job
from isotrope._solvers.lanczos import Search, block_for, largest_eigenpairs

_RESIDUAL = 5e-4
_FULL_SPECTRUM_RESIDUAL = 1e-10
_MOST_VECTORS_PER_DIMENSION = 20
_FAR_LARGER = 1e4
# Below this, axes with all of float64's digits are worth more than the time that Krylov saves.
_NEGLIGIBLE_COST = 3e9
_SPARSE_COST, _READ_COST = 16, 200


def cost(job: Job) -> float:
    k = job.options.n_components
    if k is None or (isinstance(k, float) and k == 1) or job.full_spectrum:
        return math.inf
    # A fraction may take many components, so it has to leave room for ten times the fewest.
    vectors = _usual_vectors(k) if isinstance(k, int) else 10 * _usual_vectors(1)
    return max(vectors * _vector_cost(job), 0 if job.is_float32 else _NEGLIGIBLE_COST)


def plans(job: Job, budget: float = math.inf) -> list[Plan]:
    """The `budget` is what the next best solver would cost, and limits the vectors."""
    d, wanted = job.n_features, job.options.n_components
    k = wanted if isinstance(wanted, int) else job.width if wanted in (None, 1.0) else 1
    # Vectors leave out empty columns, and hashed features have many.
    stored = d * (job.density or 1)
    vector_bytes = 40 * min(d, math.ceil(job.expected_rows * stored))
    least = min(d, 2 * k + 128)
    roomy = min(d, 4 * k + 512 if isinstance(wanted, int) else max(least, 4096))
    basis = max(least, min(roomy, job.memory // 2 // vector_bytes))
    block = _block(job, job.floats[0])
    rows = max(512, int((1 << 20) / max(stored, 1)))
    if job.kernels and job.resident and job.expected_rows * stored < 1 << 22:
        rows = -(-job.expected_rows // job.threads)
    elif job.kernels and job.resident:
        rows *= 8 if job.density is None else 2
    patience = budget / _vector_cost(job) * (2 if isinstance(wanted, int) else 1 / 3)
    max_vectors = int(patience) if patience < math.inf else None
    needs = basis * vector_bytes, 32 * block * d, int(8 * stored)
    passes, reason = 1 + _usual_vectors(k) // block, "few components are wanted"
    found = (job.plan("krylov", precision, reason, rows, needs, passes) for precision in job.floats)
    return [replace(plan, max_basis=basis, max_vectors=max_vectors) for plan in found]


def solve(job: Job, plan: Plan) -> Spectrum:
    """Return the pairs that the options keep."""
    plan = measure_columns(job, plan)
    if not (z := job.z).max_rank:
        return null_spectrum(z)
    size = len(z.divisors)
    # The search cannot measure rounding along a vector itself: that of a dominant entry on its way
    # in and out, and that of a sparse column's equal terms, which round alike.
    roundings = 4 if job.density is None else SPARSE_TERMS
    bias = roundings * ROUNDOFF_32 * (plan.precision == "float32")
    search = Search(
        partial(_count, z),
        _FULL_SPECTRUM_RESIDUAL if job.full_spectrum else _RESIDUAL,
        job.tolerance - bias,
        _block(job, plan.precision),
        # A basis that may grow to the whole space never needs a restart.
        plan.max_basis if plan.max_basis and plan.max_basis < size else 3 * size + 64,
        plan.max_vectors or _MOST_VECTORS_PER_DIMENSION * size,
        graded=bool(z.variances.max() > _FAR_LARGER * np.median(z.variances)),
    )
    with sharing_cores(plan.workers):
        pairs = largest_eigenpairs(partial(_times_covariance, job, plan), size, search)
    return spectrum_of(replace(pairs, errors=pairs.errors + bias * abs(pairs.values)), z)


def _block(job: Job, precision: Precision) -> int:
    """Return the vectors per pass: more of them where a pass costs more than its arithmetic."""
    k = job.options.n_components
    if job.density is not None:
        # A sparse product is fast only while the vectors stay in a core's cache.
        is_small = job.n_features <= 8192 or job.kernels is not None
        block = 16 if precision == "float32" and is_small else 8
        # Reading a pass takes as long as the kernels need for that many.
        mostly_reads = job.kernels and not job.resident and isinstance(k, int) and k > block
        return 2 * block if mostly_reads else block
    return block_for(k) if job.kernels and job.resident and isinstance(k, int) else 24


def _usual_vectors(k: int) -> int:
    """Estimate the vectors that k components need on a decaying spectrum."""
    return 4 * k + 56


def _vector_cost(job: Job) -> float:
    n, d, density = job.expected_rows, job.n_features, job.density
    per_value = 3 if density is None else _SPARSE_COST * density
    products = 4 * n * d * per_value / (2.5 if job.kernels else 1)
    # However few the vectors, each pass brings the values in from memory.
    products = max(products, 1.6 * n * d * (density or 1) * job.itemsize / (2 - job.is_float32))
    reading = _READ_COST * n * d * (density or 1) / _block(job, job.floats[0])
    return (products + (not job.resident) * reading) * (1 if job.is_float32 else 2) + 8000 * d + 4e6


def _count(z: Standardised, values: Floats) -> int:
    """Ritz values are too small until they converge, so the count only falls as they improve."""
    wanted, total = z.options.n_components, float(z.variances.sum())
    count = count_wanted(values * z.unit**2, total * z.unit**2, z.stats, z.options)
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


def _times_covariance(job: Job, plan: Plan, vectors: Floats) -> Floats:
    """Return Σv = Σ w z (zᵀv) / (n − ddof) for each row v, in one pass over the stored rows."""
    z, directions = job.z, _directions(job, vectors)
    rounded = directions.astype(plan.precision)
    multiply = partial(_normal_product, rounded, z.centre, job.preprocess, plan)
    products: Floats = job.rows.reduce(multiply, operator.add).T
    if z.stats.mean_remainder.any() or z.options.center_rows:
        # The pass subtracted a rounded centre, which adds these terms.
        lost, mean = z.centre_remainder, z.scatter.mean * (not z.options.center)
        moved = np.outer(directions.T @ lost, mean + lost) + np.outer(directions.T @ mean, lost)
        products -= z.scatter.weight * moved
    if z.options.center_rows:
        products -= products.mean(axis=1, keepdims=True)
    return np.asarray(np.divide(products[:, z.live], z.divisors * math.sqrt(z.dof), order="C"))


def variances_along(job: Job, plan: Plan, vectors: Floats) -> Floats:
    """Return the variance along each row v, accurately even where vᵀΣv is lost in rounding."""
    directions = _directions(job, vectors)
    scoring = Affine(job.z.centre, (directions,), None, -job.z.centre_remainder @ directions)
    return job.rows.reduce(partial(_sums_of_squares, scoring, job.preprocess, plan), np.add)


def _directions(job: Job, vectors: Floats) -> Floats:
    """Count a pass, and return the vectors as columns that apply to the stored values."""
    job.passes += 1
    # Half of the division comes before the pass, which keeps its sums within float32's range.
    directions = job.z.spread_out(vectors / (job.z.divisors * math.sqrt(job.z.dof)))
    if job.options.center_rows:
        directions -= directions.mean(axis=1, keepdims=True)
    return np.ascontiguousarray(directions.T)


def _normal_product(
    directions: Any, centre: Floats, preprocess: Preprocess, plan: Plan, rows: Rows
) -> Floats:
    total, sums = np.zeros(directions.shape), np.zeros(directions.shape[1])
    multiplier = cache(lambda backend: backend.normal_product(directions, centre))

    def work(block: Block) -> Any:
        values, weights, *_ = preprocess.for_fit(rows, block)
        return multiplier(backend_of(values))(values, weights) if values.shape[0] else (0, None)

    def take(result: tuple[Any, Any]) -> None:
        total[...] += result[0]
        sums[...] += 0 if result[1] is None else result[1]

    scan(rows, work, take, size=plan.block_rows, workers=plan.workers, task="Refining")
    return total - np.outer(centre, sums) if sums.any() else total


def _sums_of_squares(scoring: Affine, preprocess: Preprocess, plan: Plan, rows: Rows) -> Floats:
    total = np.zeros(scoring.n_out)
    applier = cache(lambda backend: backend.applier(scoring, np.float64))

    def work(block: Block) -> Any:
        values, weights, *_ = preprocess.for_fit(rows, block)
        backend = backend_of(values)
        scores = backend.empty((values.shape[0], len(total)), np.float64)
        if values.shape[0]:
            applier(backend)(values, scores)
        squares = backend.to_numpy(scores) ** 2
        return squares.sum(axis=0) if weights is None else weights @ squares

    scan(rows, work, total.__iadd__, size=plan.block_rows, workers=plan.workers, task="Refining")
    return total
