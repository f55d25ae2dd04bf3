"""A cheap look at whether a coarse product will be accurate enough, before a pass is spent on it.

A product's relative error grows with κ = σ² / (λₖ + ε), where σ² is a column's variance. By
interlacing, λₖ of a few more than k columns is no larger than λₖ of all, and a few rows show it.
"""

import math

import numpy as np

from isotrope._backends import DENSE
from isotrope._base.options import Options, share_of
from isotrope._base.plan import Precision
from isotrope._base.threads import on_one_thread
from isotrope._core.components import count_for_variance
from isotrope._core.rounding import USUAL_NOISE, USUAL_STEP, dither_deviations
from isotrope._solvers.job import Job


def can_estimate(job: Job) -> bool:
    """Tell whether the options bound κ, or else an estimate costs little beside the pass."""
    cost = 600 * columns_to_see(job.options, job.n_features) ** 3 + 5e8
    is_affordable = job.n_rows is not None and job.n_rows * job.n_features**2 >= cost
    return is_affordable or _is_enough(job, _coarsest(job), _largest_condition(job.options))


def looks_promising(job: Job, precision: Precision) -> bool:
    """Tell whether to try a precision. Only one that is coarser than the data needs an estimate."""
    if precision != _coarsest(job) or job.itemsize == 1:
        return True
    if job.rows.distributed:
        return False  # No rows are at hand, and all parts would be dithered alike.
    is_sure = _is_enough(job, precision, _largest_condition(job.options))
    return is_sure or _is_enough(job, precision, _sampled_condition(job))


def least_share(options: Options) -> float:
    """Return a share of the mean eigenvalue that λₖ + ε is sure to reach.

    What a fraction leaves of the variance, and an ε that is given as a share, are both floors.
    """
    share = 1 - k if isinstance(k := options.n_components, float) else 0.0
    keeps_rank = isinstance(k, float) and k == 1
    if options.whiten and isinstance(options.eps, str) and options.eps != "auto" and not keeps_rank:
        share += share_of(options.eps)
    return share


def columns_to_see(options: Options, n_features: int) -> int:
    k = options.n_components
    return min(3 * k // 2 + 16, n_features) if isinstance(k, int) else n_features


def _coarsest(job: Job) -> Precision:
    return "int16" if job.is_float32 else "float32"


def _is_enough(job: Job, precision: Precision, condition: float) -> bool:
    error = USUAL_NOISE * condition
    if precision == "int16":
        deviations = dither_deviations(job.n_features, job.options.n_components)
        error += deviations * math.sqrt(USUAL_STEP * condition / job.expected_rows)
    return error <= job.tolerance


def _largest_condition(options: Options) -> float:
    return 1 / share if (share := least_share(options)) else math.inf


def _sampled_condition(job: Job) -> float:
    options, width = job.options, columns_to_see(job.options, job.n_features)
    count = 4 * width + 64
    # A matrix in memory can be sampled all over. Other rows show their first block.
    size = job.expected_rows if job.is_viewed else count
    values = next(iter(job.rows.as_stored().blocks(size))).values
    columns = np.arange(width) * job.n_features // width
    sample = DENSE.to_numpy(values[:: max(1, len(values) // count), columns]).astype(np.float64)
    if len(sample) <= width:
        return math.inf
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
    smallest = eigenvalues[(min(k, kept) if isinstance(k, int) else kept) - 1] if kept > 0 else 0.0
    # So few rows make small eigenvalues about half as large as they are.
    return min(0.5 / smallest if smallest > 0 else math.inf, _largest_condition(options))
