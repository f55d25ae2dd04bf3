"""The solver for tall data: sum the d × d scatter in one pass, and decompose the covariance.

Σ = Σ w z zᵀ / (n − ddof), for the standardised rows z.

A product's relative error grows with κ = σ² / (λₖ + ε), where σ² is a column's variance. So a few
rows and columns are asked for κ before a pass is spent on a precision coarser than the data's.
"""

import math
from functools import partial

import numpy as np

from isotrope._backends import DENSE, Floats
from isotrope._base.plan import Plan, Precision
from isotrope._base.threads import on_one_thread
from isotrope._core.components import count_for_variance
from isotrope._core.eigenpairs import Eigenpairs, spectrum_of
from isotrope._core.moments import float64_noise
from isotrope._core.rounding import USUAL_NOISE, USUAL_STEP, dither_deviations
from isotrope._core.scatter import cholesky_factor
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import Standardised
from isotrope._solvers.accumulate import measure
from isotrope._solvers.eigh import decompositions, eigh_cost, threads_around
from isotrope._solvers.job import Job
from isotrope._solvers.qr import spectrum_of_factor
from isotrope._solvers.totals import NARROWEST, columns_to_see, least_share, one_pass_block_rows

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
        may_do = d >= _NARROWEST_FOR_FLOAT64_VALUES and _can_estimate(job, "float32")
        return ["float32", "float64"] if may_do else ["float64"]
    if d >= NARROWEST["int16"] and _can_estimate(job, "int16"):
        return ["int16", *job.floats]
    return job.floats if d >= NARROWEST["float32"] else ["float64"]


def _can_estimate(job: Job, precision: Precision) -> bool:
    """Tell whether the options bound κ, or else an estimate costs little beside the pass."""
    cost = 600 * columns_to_see(job.options, job.n_features) ** 3 + 5e8
    is_affordable = job.n_rows is not None and job.n_rows * job.n_features**2 >= cost
    return is_affordable or _is_enough(job, precision, least_share(job.options))


def _looks_promising(job: Job, precision: Precision) -> bool:
    """Tell whether to try a precision. Only one that is coarser than the data needs an estimate."""
    if precision != ("int16" if job.is_float32 else "float32") or job.itemsize == 1:
        return True
    if job.rows.distributed:
        return False  # No rows are at hand, and all parts would be dithered alike.
    is_sure = _is_enough(job, precision, least_share(job.options))
    return is_sure or _is_enough(job, precision, _sampled_share(job))


def _is_enough(job: Job, precision: Precision, share: float) -> bool:
    """Tell whether the usual rounding is within the tolerance, for κ = 1 / share."""
    condition = 1 / share if share > 0 else math.inf
    error = USUAL_NOISE * condition
    if precision == "int16":
        deviations = dither_deviations(job.n_features, job.options.n_components)
        error += deviations * math.sqrt(USUAL_STEP * condition / job.expected_rows)
    return error <= job.tolerance


def _sampled_share(job: Job) -> float:
    """Estimate 1 / κ, as λₖ of the correlations in a few rows and columns."""
    options, width = job.options, columns_to_see(job.options, job.n_features)
    count = 4 * width + 64
    # A matrix in memory can be sampled all over. Other rows show their first block.
    size = job.expected_rows if job.is_viewed else count
    values = next(iter(job.rows.as_stored().blocks(size))).values
    columns = np.arange(width) * job.n_features // width
    sample = DENSE.to_numpy(values[:: max(1, len(values) // count), columns]).astype(np.float64)
    if len(sample) <= width:
        return 0.0
    with np.errstate(all="ignore"):
        is_known = np.isfinite(sample)
        means = np.sum(sample, axis=0, where=is_known) / np.maximum(is_known.sum(axis=0), 1)
        sample = np.where(is_known, sample - means, 0)
        if options.center_rows:
            sample -= sample.mean(axis=1, keepdims=True)
        norms = np.linalg.norm(sample, axis=0)
        sample = np.nan_to_num(sample[:, norms > 0] / norms[norms > 0])
    eigenvalues = on_one_thread(lambda: np.linalg.eigvalsh(sample.T @ sample))[::-1]
    k, kept = options.n_components, len(eigenvalues) - options.center_rows
    if isinstance(k, float):
        k = count_for_variance(eigenvalues, len(eigenvalues), k, 0) if k < 1 and kept > 0 else None
    kept = min(k, kept) if isinstance(k, int) else kept
    # So few rows make small eigenvalues about half as large as they are.
    return 2 * float(eigenvalues[kept - 1]) if kept > 0 else 0.0


def solve(job: Job, plan: Plan) -> Spectrum | None:
    """Return the spectrum by the cheapest decomposition that is accurate enough, or the best."""
    with threads_around(job, plan):
        if not _looks_promising(job, plan.precision):
            return None
        z = measure(job, plan, "product")
        if (product := z.scatter.product) is None or not len(z.divisors):
            return spectrum_of_factor(job)
        matrix, noise = _covariance(product, z)
        rank_of = partial(_count_real_directions, matrix, z)
        is_rough = plan.precision != "float64" or z.scatter.measured is not None
        for pairs in decompositions(matrix, job, job.count_axes, is_rough=is_rough):
            own, from_products = pairs.errors, job.product_error(pairs, noise)
            pairs = Eigenpairs(pairs.values, own + from_products, pairs.axes, pairs.tail)
            spectrum = spectrum_of(pairs, z, rank_of)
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
