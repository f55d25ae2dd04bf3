"""A cheap look at whether a coarse product will be accurate enough, before a pass is spent on it.

A product's relative error grows with κ = σ² / (λₖ + ε), where σ² is a column's variance. By
interlacing, λₖ of a few more than k columns is no larger than λₖ of all, and a few rows show it.
"""

import math

import numpy as np

from isotrope._base.options import share_of
from isotrope._base.request import Precision, Request
from isotrope._base.threads import on_one_thread
from isotrope._core.components import count_for_variance
from isotrope._core.rounding import dither_error
from isotrope._solvers.fit_data import FitData

# The squared step of int16 beside a column's variance, and float32's usual bound beside it.
_STEP, _FLOAT32_NOISE = 3e-7, 4e-7


def can_foresee(request: Request) -> bool:
    """Tell whether the options bound κ, or else a look costs little beside the pass."""
    look = 600 * _columns_to_see(request) ** 3 + 5e8
    is_affordable = request.rows * request.n_features**2 >= look and request.n_rows is not None
    return is_affordable or _is_enough(request, _coarsest(request), _largest_condition(request))


def looks_promising(data: FitData, precision: Precision) -> bool:
    """Tell whether to try a precision. Only a plan that is coarser than the data needs a look."""
    request = data.request
    if precision != _coarsest(request) or request.itemsize == 1:
        return True
    if data.rows.distributed:
        return False  # No rows are at hand, and all parts would be dithered alike.
    is_sure = _is_enough(request, precision, _largest_condition(request))
    return is_sure or _is_enough(request, precision, _seen_condition(data))


def _coarsest(request: Request) -> Precision:
    return "int16" if request.narrow else "float32"


def _is_enough(request: Request, precision: Precision, condition: float) -> bool:
    error = _FLOAT32_NOISE * condition
    if precision == "int16":
        k = request.options.n_components
        order = min(2 * k + 8, request.n_features) if isinstance(k, int) else request.n_features
        steps = np.array([_STEP * condition / request.rows])
        error += float(dither_error(np.ones(1), steps, order)[0])
    return error <= request.tolerance


def _largest_condition(request: Request) -> float:
    """What is left of the variance, and a share of it as ε, are both floors under λₖ + ε."""
    options, k = request.options, request.options.n_components
    floor = 1 - k if isinstance(k, float) else 0.0
    if options.whiten and isinstance(options.eps, str) and options.eps != "auto":
        floor += share_of(options.eps)
    return 1 / floor if floor else math.inf


def _columns_to_see(request: Request) -> int:
    k = request.options.n_components
    return min(3 * k // 2 + 16, request.n_features) if isinstance(k, int) else request.n_features


def _seen_condition(data: FitData) -> float:
    request, rows, width = data.request, data.rows, _columns_to_see(data.request)
    count = 4 * width + 64
    # A matrix in memory can be sampled all over. Other rows show their first block.
    size = request.rows if request.is_viewed else count
    values = next(iter(rows.blocks(size))).values
    columns = np.arange(width) * request.n_features // width
    sample = values[:: max(1, len(values) // count), columns].astype(np.float64)
    if len(sample) <= width or not np.isfinite(sample).all():
        return math.inf
    with np.errstate(all="ignore"):
        if request.options.center_rows:
            sample -= sample.mean(axis=1, keepdims=True)
        sample -= sample.mean(axis=0)
        norms = np.linalg.norm(sample, axis=0)
        sample = np.nan_to_num(sample[:, norms > 0] / norms[norms > 0])
    eigenvalues = on_one_thread(lambda: np.linalg.eigvalsh(sample.T @ sample))[::-1]
    k, kept = request.options.n_components, len(eigenvalues) - request.options.center_rows
    if isinstance(k, float):
        k = count_for_variance(eigenvalues, len(eigenvalues), k, 0) if k < 1 and kept > 0 else None
    smallest = eigenvalues[(min(k, kept) if isinstance(k, int) else kept) - 1] if kept > 0 else 0.0
    # So few rows make small eigenvalues about half as large as they are.
    return min(0.5 / smallest if smallest > 0 else math.inf, _largest_condition(request))
