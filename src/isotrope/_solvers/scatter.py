"""The route for tall data: sum the d × d scatter in one pass, and decompose the covariance."""

import math
from functools import partial

import numpy as np

from isotrope._base.request import Plan, Precision, Request
from isotrope._core.components import is_resolved
from isotrope._core.covariance import count_real_directions, covariance, covariance_error
from isotrope._core.eigenpairs import Eigenpairs, spectrum_of
from isotrope._core.scatter_matrix import cholesky_factor
from isotrope._core.spectrum import Spectrum
from isotrope._solvers.condition_estimate import can_foresee, looks_promising
from isotrope._solvers.eigh import decompositions, eigh_cost, threads_around
from isotrope._solvers.fit_data import FitData
from isotrope._solvers.qr import spectrum_of_factor
from isotrope._solvers.sizing import precisions, product_cost, within_memory

# Below these widths, a cheaper product gains nothing: reading the rows takes as long.
_NARROWEST_FLOAT32, _NARROWEST_INT16, _NARROWEST_FOR_WIDE_TYPES = 24, 96, 128


def cost(request: Request) -> float:
    if request.rows < request.n_features + (not request.repeatable):
        return math.inf
    return product_cost(request) + eigh_cost(request, request.n_features)


def plans(request: Request, reason: str, budget: float) -> list[Plan]:
    d, found = request.n_features, []
    # Narrow blocks are long, to spread the cost of handling each, but leave work to share.
    shared = min((1 << 22) // d, request.rows // 16)
    wanted = max(4096, (1 << 19) // d, shared, min(3 * d // 2, 8192))
    if request.n_rows is None:
        wanted -= wanted % 4096  # The usual batches of a stream then need no cutting.
    elif request.kernels and request.is_viewed:
        # A kernel copies nothing, so its blocks are as long as still keeps every thread busy.
        wanted = min(-(-request.rows // request.threads), max(2 * wanted, 32_768, 8 * d))
    for precision in _precisions(request):
        size = 8 if precision == "float64" else 4
        each = 8 * d * d if precision == "int16" else 2 * size * d * d
        row_bytes = size * d * (not request.kernels or not request.is_viewed or d >= 1024)
        row_bytes += 16 * d * (request.options.missing != "error")
        rows, workers, memory = within_memory(request, wanted, 48 * d * d, each, row_bytes)
        found.append(Plan("scatter", precision, 1, memory, reason, rows, workers))
    return found


def _precisions(request: Request) -> list[Precision]:
    floats, d = precisions(request), request.n_features
    is_dense = request.density is None
    if not (request.kernels and is_dense and request.repeatable) or request.thorough:
        return floats
    if request.itemsize == 1:
        is_exact = not request.options.center_rows and request.options.missing == "error"
        return ["int16"] if is_exact else ["int16", "float64"]
    if not request.narrow:
        may_do = d >= _NARROWEST_FOR_WIDE_TYPES and can_foresee(request)
        return ["float32", "float64"] if may_do else floats
    if d < _NARROWEST_FLOAT32:
        return ["float64"]
    return ["int16", *floats] if d >= _NARROWEST_INT16 and can_foresee(request) else floats


def solve(data: FitData, plan: Plan) -> Spectrum | None:
    """Return the spectrum by the cheapest decomposition that is accurate enough, or the best."""
    request = data.request
    with threads_around(request, plan):
        if plan.precision != "float64" and not looks_promising(data, plan.precision):
            return None
        scatter = data.scatter(plan, "product")
        z = data.z
        if scatter.product is None or not len(z.divisors):
            return spectrum_of_factor(scatter, z)
        matrix = covariance(scatter, z)
        rank_of = partial(count_real_directions, matrix, z)
        is_rough = plan.precision != "float64"
        for pairs in decompositions(matrix, request, data.count_axes, is_rough=is_rough):
            n_kept = data.count_axes(pairs.values) if scatter.steps is not None else 0
            own, from_products = pairs.errors, covariance_error(scatter, z, pairs, n_kept)
            pairs = Eigenpairs(pairs.values, own + from_products, pairs.axes, pairs.tail)
            spectrum = spectrum_of(pairs, z, rank_of)
            to_blame = own > np.maximum(request.tolerance / 4 * pairs.values, from_products / 4)
            if not to_blame[: z.max_rank].any() or is_resolved(spectrum, request):
                return spectrum
        # The eigensolver falls short of the products, as it does on columns in different units.
        root = cholesky_factor(scatter.product, None, center_rows=request.options.center_rows)
        if root is None or scatter.steps is not None:
            return spectrum
        return spectrum_of_factor(scatter, z, root)
