"""The solver that never squares: merge triangular factors of the blocks, and take their SVD."""

from dataclasses import replace

import numpy as np

from isotrope._base.plan import PROMISE, Plan
from isotrope._core.eigenpairs import null_spectrum, spectrum_of
from isotrope._core.moments import float64_noise
from isotrope._core.scatter import cholesky_factor, compress
from isotrope._core.spectrum import Spectrum
from isotrope._core.svd import factor_eigenpairs
from isotrope._solvers.accumulate import measure
from isotrope._solvers.eigh import SCIPY_WIDTH
from isotrope._solvers.job import Job


def cost(job: Job) -> float:
    return 20.0 * job.expected_rows * job.n_features * job.width + 50.0 * job.width**3


def plans(job: Job) -> list[Plan]:
    d, width, max_rows = job.n_features, job.width, None
    if job.n_rows is None and not job.repeatable and not job.fits(80 * width * d):
        # The stream may yet turn out to have few rows, which need no d × d matrix.
        width = max_rows = max(2, job.memory // (128 * d))
    n = max_rows or job.expected_rows
    block_rows = min(n, max(4096, 4 * d) if n > d else max(1, (1 << 22) // d))
    reason = "products might not resolve the smallest kept component"
    plan = job.plan("qr", "float64", reason, block_rows, (64 * width * d, 16 * width * d, 24 * d))
    return [replace(plan, max_rows=max_rows)]


def solve(job: Job, plan: Plan) -> Spectrum:
    """Merge triangular factors of the blocks, and decompose the result."""
    measure(job, plan, "factor")
    return spectrum_of_factor(job)


def spectrum_of_factor(job: Job) -> Spectrum:
    """Return the spectrum of the scatter's factor, and of a root of its product if it has one."""
    if not (z := job.z).max_rank:
        return null_spectrum(z)
    root, added = None, np.zeros(len(z.scatter.squares))
    if (product := z.scatter.product) is not None:
        # A product that holds only the kept directions accurately need not be positive definite.
        while (root := cholesky_factor(product, -added, center_rows=z.options.center_rows)) is None:
            added = 10 * added + float64_noise(np.abs(product.diagonal()))
    factor, noise = compress(z.factor(root)), z.rescaled(z.scatter.total_noise() + added)

    def rank_of() -> int:
        equilibrated = factor / np.sqrt(z.rounding_variances)
        return int(np.count_nonzero(np.linalg.svd(equilibrated, compute_uv=False) > 1))

    for jacobi in (False, True) if factor.size < SCIPY_WIDTH**2 else (False,):
        pairs = factor_eigenpairs(factor, jacobi=jacobi)
        pairs = replace(pairs, errors=pairs.errors + job.product_error(pairs, noise))
        choice, is_resolved = job.judge(spectrum := spectrum_of(pairs, z, rank_of))
        if is_resolved:
            return spectrum
    if z.options.whiten is None and choice.error > PROMISE:
        # Tiny columns can add to the rank by less than float64 can measure beside the large ones.
        # Such directions are null, unless whitening is to magnify them.
        return spectrum_of(pairs, z)
    return spectrum
