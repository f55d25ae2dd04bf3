"""The route for tall data: sum the d × d scatter in one pass, and decompose the covariance."""

import math
from contextlib import nullcontext
from functools import partial

import numpy as np

from isotrope._base.request import Plan, Request
from isotrope._base.threads import sharing_cores
from isotrope._math.components import is_resolved
from isotrope._math.covariance import count_real_directions, covariance, covariance_noise
from isotrope._math.eigenpairs import Eigenpairs, along, spectrum_of
from isotrope._math.rounding import float64_noise
from isotrope._math.scatter_matrix import cholesky_factor
from isotrope._math.spectrum import Spectrum
from isotrope._solvers.eigh import WIDTHS_TO_DEFLATE, deflated_eigh, eigh
from isotrope._solvers.fit_data import FitData
from isotrope._solvers.qr import spectrum_of_factor
from isotrope._solvers.sizing import direct_cost, precisions, within_memory

# A small eigensolver gains less from BLAS's threads than their spinning costs after it.
_SMALL_MATRIX = 400


def cost(request: Request) -> float:
    return (
        direct_cost(request)
        if request.rows >= request.n_features + (not request.repeatable)
        else math.inf
    )


def plans(request: Request, reason: str, budget: float) -> list[Plan]:
    d, found = request.n_features, []
    # Narrow blocks are long, to spread the cost of handling each, but leave work to share.
    shared = min((1 << 22) // d, request.rows // 16)
    wanted = max(4096, (1 << 19) // d, shared, min(3 * d // 2, 8192))
    if request.n_rows is None:
        wanted -= wanted % 4096  # The usual batches of a stream then need no cutting.
    for precision in precisions(request):
        size = 8 if precision == "float64" else 4
        rows, workers, memory = within_memory(
            request, wanted, 48 * d * d, 2 * size * d * d, size * d
        )
        found.append(Plan("scatter", precision, 1, memory, reason, rows, workers))
    return found


def solve(data: FitData, plan: Plan) -> Spectrum:
    """Return the spectrum by the cheapest decomposition that is accurate enough, or the best."""
    is_shared = plan.workers > 1 and data.request.n_features <= _SMALL_MATRIX
    with sharing_cores(plan.workers) if is_shared else nullcontext():
        scatter = data.scatter(plan, "product")
        z, request = data.z, data.request
        if scatter.product is None or not len(z.divisors):
            return spectrum_of_factor(scatter, z)
        matrix, noise = covariance(scatter, z), covariance_noise(scatter, z)
        deflates = plan.precision == "float32" and len(matrix) in WIDTHS_TO_DEFLATE
        for decompose in (deflated_eigh, eigh) if deflates else (eigh,):
            pairs = decompose(matrix)
            from_products, own = along(pairs.axes, noise), pairs.errors
            if len(scatter.factor) or not request.options.center:
                own = own + along(pairs.axes, float64_noise(z.variances))
            pairs = Eigenpairs(pairs.values, from_products + own, pairs.axes)
            spectrum = spectrum_of(pairs, z, partial(count_real_directions, matrix, z))
            to_blame = own > np.maximum(request.tolerance / 2 * pairs.values, from_products / 4)
            if not to_blame[: z.max_rank].any() or is_resolved(spectrum, request):
                return spectrum
        # The eigensolver falls short of the products, as it does on columns in different units.
        root = cholesky_factor(scatter.product, None, center_rows=request.options.center_rows)
        return spectrum if root is None else spectrum_of_factor(scatter, z, root)
