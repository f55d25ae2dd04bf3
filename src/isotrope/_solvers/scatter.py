"""The solver for tall data: sum the d × d scatter in one pass, and decompose the covariance.

Σ = Σ w z zᵀ / (n − ddof), for the standardised rows z.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from isotrope._backends import DENSE, Floats
from isotrope._base.plan import Plan, Precision
from isotrope._core.eigenpairs import spectrum_of
from isotrope._core.moments import float64_noise
from isotrope._core.scatter import cholesky_factor
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import Standardised
from isotrope._solvers.accumulate import measure
from isotrope._solvers.condition_estimate import can_estimate, looks_promising
from isotrope._solvers.eigh import decompositions, eigh_cost, threads_around
from isotrope._solvers.job import Job
from isotrope._solvers.qr import spectrum_of_factor
from isotrope._solvers.totals import NARROWEST, one_pass_block_rows

# Below this width, float32 products of float64 values gain nothing.
_NARROWEST_FOR_FLOAT64_VALUES = 128


def cost(job: Job) -> float:
    return job.product_cost + eigh_cost(job, job.n_features)


def plans(job: Job) -> list[Plan]:
    d, n, found = job.n_features, job.expected_rows, []
    # Narrow blocks are long, to spread the cost of handling each, but leave work to share.
    block_rows = max(4096, (1 << 19) // d, min((1 << 22) // d, n // 16), min(3 * d // 2, 8192))
    if not job.repeatable:
        block_rows = one_pass_block_rows(d)
    elif job.n_rows is None:
        block_rows -= block_rows % 4096  # The usual batches of a stream then need no cutting.
    elif job.kernels and job.is_viewed:
        # A kernel copies nothing, so its blocks are as long as still keeps every thread busy.
        block_rows = min(-(-n // job.threads), max(2 * block_rows, 32_768, 8 * d))
    precisions: list[Precision] = ["float64"] if job.full_spectrum else _precisions(job)
    for precision in precisions:
        size = 8 if precision == "float64" else 4
        per_row = size * d * (not job.kernels or not job.is_viewed or d >= 1024)
        per_row += 16 * d * (job.options.missing != "error")
        needs = 48 * d * d, 16 * d * d if precision == "float64" else 8 * d * d, per_row
        reason = "there are more rows than features"
        found.append(job.plan("scatter", precision, reason, block_rows, needs))
    return found


def _precisions(job: Job) -> list[Precision]:
    d = job.n_features
    if not (job.kernels and job.density is None and job.repeatable):
        return job.floats
    if job.itemsize == 1:
        is_exact = not job.options.center_rows and job.preprocess.weights is None
        return ["int16"] if is_exact else ["int16", "float64"]
    if not job.is_float32:
        may_do = d >= _NARROWEST_FOR_FLOAT64_VALUES and can_estimate(job)
        return ["float32", "float64"] if may_do else ["float64"]
    if d < NARROWEST["float32"]:
        return ["float64"]
    return ["int16", *job.floats] if d >= NARROWEST["int16"] and can_estimate(job) else job.floats


def solve(job: Job, plan: Plan) -> Spectrum | None:
    """Return the spectrum by the cheapest decomposition that is accurate enough, or the best."""
    with threads_around(job, plan):
        if plan.precision != "float64" and not looks_promising(job, plan.precision):
            return None
        z = measure(job, plan, "product")
        if (product := z.scatter.product) is None or not len(z.divisors):
            return spectrum_of_factor(job)
        matrix, noise = _covariance(product, z)
        rank_of = partial(_count_real_directions, matrix, z)
        is_rough = plan.precision != "float64" or z.scatter.measured is not None
        for pairs in decompositions(matrix, job, job.count_axes, is_rough=is_rough):
            own, from_products = pairs.errors, job.product_error(pairs, noise)
            spectrum = spectrum_of(replace(pairs, errors=own + from_products), z, rank_of)
            to_blame = own > np.maximum(job.tolerance / 4 * pairs.values, from_products / 4)
            if not np.count_nonzero(to_blame[: z.max_rank]) or job.judge(spectrum)[1]:
                return spectrum
        # The eigensolver falls short of the products, as it does on columns in different units.
        root = cholesky_factor(product, None, center_rows=z.options.center_rows)
        needs_next_plan = job.repeatable and (root is None or z.scatter.steps is not None)
        return spectrum if needs_next_plan else spectrum_of_factor(job)


def _covariance(product: Floats, z: Standardised) -> tuple[Floats, Floats]:
    """Return Σ, and the bound on the rounding of the products in it."""
    product, options = product[z.live][:, z.live], z.options
    if options.center_rows:
        # Rounding left a little along the removed direction.
        product = product - product.mean(axis=0)
        product -= product.mean(axis=1, keepdims=True)
    matrix, noise = product / z.dof, z.rescaled(z.scatter.total_noise())
    if options.scaling or z.unit != 1:
        matrix /= z.divisors
        matrix /= z.divisors[:, None]
    if z.scatter.factor is not None or not options.center:
        matrix += DENSE.symmetric_product(z.factor())
        noise = noise + float64_noise(z.variances)
    return matrix, noise


def _count_real_directions(matrix: Floats, z: Standardised) -> int:
    """Count the directions in which the correlation matrix exceeds what rounding could give."""
    inverse = 1 / np.sqrt(z.variances)
    correlation = matrix * inverse * inverse[:, None]
    correlation.flat[:: len(inverse) + 1] -= z.rounding_variances / z.variances
    return int(np.count_nonzero(np.linalg.eigvalsh(correlation) > 0))
