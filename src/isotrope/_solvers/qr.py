"""The route that never squares: merge triangular factors of the blocks, and take their SVD."""

from dataclasses import replace

import numpy as np

from isotrope._backends import Floats
from isotrope._base.request import PROMISE, Plan, Request
from isotrope._core.components import choose, is_resolved
from isotrope._core.covariance import covariance_factor, covariance_noise
from isotrope._core.eigenpairs import along, null_spectrum, spectrum_of
from isotrope._core.rounding import float64_noise
from isotrope._core.scatter_matrix import Scatter, cholesky_factor, compress
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import Standardised
from isotrope._core.svd import factor_eigenpairs
from isotrope._solvers.eigh import SCIPY_WIDTH
from isotrope._solvers.fit_data import FitData
from isotrope._solvers.sizing import within_memory


def cost(request: Request) -> float:
    return 20.0 * request.rows * request.n_features * request.width + 50.0 * request.width**3


def plans(request: Request, reason: str, budget: float) -> list[Plan]:
    d, width, max_rows = request.n_features, request.width, None
    if request.n_rows is None and not request.repeatable and 80 * width * d > request.memory:
        # The stream may yet turn out to have few rows, which need no d × d matrix.
        width = max_rows = max(2, request.memory // (128 * d))
        request = replace(request, n_rows=max_rows)
    wanted = max(4096, 4 * d) if request.rows > d else (1 << 22) // d
    rows, workers, memory = within_memory(request, wanted, 64 * width * d, 16 * width * d, 24 * d)
    return [Plan("qr", "float64", 1, memory, reason, rows, workers, max_rows)]


def solve(data: FitData, plan: Plan) -> Spectrum:
    """Merge triangular factors of the blocks, and decompose the result."""
    scatter, root = data.scatter(plan, "factor"), None
    if scatter.product is not None:  # Moments may come with one.
        root = cholesky_factor(scatter.product, None, center_rows=data.request.options.center_rows)
        if root is None:
            values, vectors = np.linalg.eigh(scatter.product)
            root = (vectors * np.sqrt(np.maximum(values, 0))).T
            scatter = replace(scatter, noise=scatter.noise + float64_noise(0 * values + values[-1]))
    return spectrum_of_factor(scatter, data.z, root)


def spectrum_of_factor(scatter: Scatter, z: Standardised, root: Floats | None = None) -> Spectrum:
    """Return the spectrum of a scatter's factor, and of the `root` of its product if it has one."""
    if not z.max_rank:
        return null_spectrum(z)
    factor, noise = compress([covariance_factor(scatter, z, root)]), covariance_noise(scatter, z)

    def rank_of() -> int:
        equilibrated = factor / np.sqrt(z.rounding_variances)
        return int(np.count_nonzero(np.linalg.svd(equilibrated, compute_uv=False) > 1))

    for jacobi in (False, True) if factor.size < SCIPY_WIDTH**2 else (False,):
        pairs = factor_eigenpairs(factor, jacobi=jacobi)
        pairs = replace(pairs, errors=pairs.errors + along(pairs.axes, noise))
        spectrum = spectrum_of(pairs, z, rank_of)
        if is_resolved(spectrum, z.request):
            return spectrum
    options = z.request.options
    if options.whiten is None and choose(spectrum, options).error > PROMISE:
        # Tiny columns can add to the rank, while each axis that holds them also holds more of the
        # large columns' rounding. Such axes are null, unless whitening is to magnify them.
        return spectrum_of(pairs, z)
    return spectrum
