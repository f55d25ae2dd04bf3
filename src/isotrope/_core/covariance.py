"""The covariance of the standardised rows: Σ = Σ w z zᵀ / (n − ddof).

It is formed here, from the scatter S + FᵀF. Solvers that have no room for it apply the same
formula to vectors (`_passes/covariance_operator.py`) or to the rows (`_solvers/gram.py`).
"""

import math

import numpy as np

from isotrope._backends import DENSE, Floats
from isotrope._core.eigenpairs import Eigenpairs, along_each, product_error
from isotrope._core.rounding import dither_error, float64_noise
from isotrope._core.scatter_matrix import Scatter
from isotrope._core.standardise import Standardised


def covariance(scatter: Scatter, z: Standardised) -> Floats:
    """Return Σ, for a scatter that has a product."""
    assert scatter.product is not None
    product, options = scatter.product[z.live][:, z.live], z.request.options
    if options.center_rows:
        # Rounding left a little along the removed direction.
        product = product - product.mean(axis=0)
        product -= product.mean(axis=1, keepdims=True)
    matrix = product / z.dof
    if options.scaling or z.unit != 1:
        matrix /= z.divisors
        matrix /= z.divisors[:, None]
    if len(scatter.factor) or not options.center:
        matrix += DENSE.symmetric_product(covariance_factor(scatter, z))
    return matrix


def covariance_factor(scatter: Scatter, z: Standardised, root: Floats | None = None) -> Floats:
    """Return A with AᵀA = Σ, given a `root` of the scatter's product, or else F's part of Σ."""
    rows = [scatter.factor] if root is None else [root, scatter.factor]
    if not z.request.options.center:
        rows.append(math.sqrt(scatter.columns.weight) * scatter.columns.mean[None])
    return np.asarray(np.concatenate(rows)[:, z.live] / (z.divisors * math.sqrt(z.dof)))


def covariance_noise(scatter: Scatter, z: Standardised) -> Floats:
    """Return the bound on the products' rounding, in the units of Σ."""
    return np.asarray(scatter.noise[z.live] / z.dof / z.divisors / z.divisors)


def covariance_error(scatter: Scatter, z: Standardised, pairs: Eigenpairs, n_kept: int) -> Floats:
    """Bound what the rounding of the products adds to the error of each eigenvalue."""
    noise = covariance_noise(scatter, z)
    if len(scatter.factor) or not z.request.options.center:
        noise = noise + float64_noise(z.variances)
    errors = product_error(pairs, noise, z.variances)
    if scatter.steps is not None:
        steps = along_each(pairs, scatter.steps[z.live] / z.divisors**2 / z.dof)
        # As many eigenvalues again below the kept ones may be close enough to mix with them.
        errors += dither_error(pairs.values, steps, min(len(z.divisors), 2 * n_kept + 8))
    return errors


def count_real_directions(matrix: Floats, z: Standardised) -> int:
    """Count the directions in which the correlation matrix exceeds what rounding could give."""
    inverse = 1 / np.sqrt(z.variances)
    correlation = matrix * inverse * inverse[:, None]
    correlation.flat[:: len(inverse) + 1] -= z.rounding_variances / z.variances
    return int(np.count_nonzero(np.linalg.eigvalsh(correlation) > 0))
