"""The eigenpairs of FᵀF from the singular values of F, which is never squared.

A plain SVD is accurate relative to the largest singular value. The Jacobi SVD is accurate relative
to each one when the columns differ only in their units, and is several times slower.
"""

from dataclasses import replace

import numpy as np

from isotrope._arrays import ROUNDOFF_64, Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.request import PROMISE, Plan, Request
from isotrope._base.threads import scipy_threads
from isotrope._math.components import choose, is_resolved
from isotrope._math.covariance import covariance_factor, covariance_noise
from isotrope._math.eigenpairs import Eigenpairs, along, null_spectrum, spectrum_of
from isotrope._math.rounding import float64_noise
from isotrope._math.scatter_matrix import Scatter, cholesky_factor, compress
from isotrope._math.spectrum import Spectrum
from isotrope._math.standardise import Standardised
from isotrope._solvers.eigh import SCIPY_WIDTH
from isotrope._solvers.fit_data import FitData
from isotrope._solvers.sizing import within_memory

_FAR = 1e3
_MOST_SWEEPS = 12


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


def factor_eigenpairs(factor: Floats, *, jacobi: bool) -> Eigenpairs:
    """Return the eigenpairs of FᵀF, for an F with no more rows than columns."""
    if jacobi:
        singular, axes = _jacobi_svd(factor)
        axes, leaks = _decoupled(factor, singular, axes)
    else:
        # LAPACK is much faster on the tall form.
        vectors, singular, _ = np.linalg.svd(factor.T, full_matrices=False)
        axes, leaks = vectors.T, np.zeros(len(singular))
    sizes = _sizes(factor, axes)
    perturbation = ROUNDOFF_64 * (8 * sizes + (0 if jacobi else 2 * singular[0])) + leaks
    return Eigenpairs(singular**2, perturbation * (2 * singular + perturbation), axes)


def _jacobi_svd(factor: Floats) -> tuple[Floats, Floats]:
    from scipy.linalg.lapack import dgejsv

    # The routine takes tall matrices, so columns in different units become rows. joba=2 pivots
    # rows as well as columns; jobr=0 and jobp=0 keep it from discarding or perturbing anything.
    with scipy_threads():
        singular, left, _, work, _, info = dgejsv(factor.T, joba=2, jobu=0, jobv=0, jobr=0, jobp=0)
    if info:
        raise IsotropeError('The Jacobi SVD did not converge. Try scale="std" (--scale std).')
    return singular * (work[0] / work[1]), left.T


def _decoupled(factor: Floats, singular: Floats, axes: Floats) -> tuple[Floats, Floats]:
    """Return axes whose scores are uncorrelated, and how much of larger scores each still holds.

    A loading of 1e-16 is rounding to the SVD, but on a column 1e16 times larger than the axis's
    own scores it is as large as they are. Regressing on the larger scores corrects it.
    """
    # Scores that are only rounding would make the corrections diverge.
    singular = np.where(singular > _FAR * ROUNDOFF_64 * _sizes(factor, axes), singular, 0)
    inverse = np.divide(1, singular, out=np.zeros(len(singular)), where=singular > 0)
    far_larger = singular > _FAR * singular[:, None]
    for _ in range(_MOST_SWEEPS):
        scores = axes @ factor.T
        leaks = (scores @ (scores * inverse[:, None]).T) * far_larger
        leaks *= (
            np.abs(leaks) > (1e-10 * singular + 8 * ROUNDOFF_64 * _sizes(factor, axes))[:, None]
        )
        sizes = np.linalg.norm(leaks, axis=1)
        if not sizes.any():
            break
        axes = axes - (leaks * inverse) @ axes
    return axes, sizes


def _sizes(factor: Floats, axes: Floats) -> Floats:
    """Return the size of the terms that each axis's scores add up."""
    return np.sqrt(along(axes, np.einsum("ij,ij->j", factor, factor)))
