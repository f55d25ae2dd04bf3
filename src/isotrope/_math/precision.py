"""Whether a model's map can be applied in float32.

Output i sums terms of size spread_j · W_ji, and each is rounded relative to its own size. Against
an output of standard deviation √(λᵢ + ε), rounding is therefore magnified by
‖spread ∘ uᵢ‖ / √(λᵢ + ε).
"""

from dataclasses import replace

import numpy as np

from isotrope._arrays import ROUNDOFF_32, Floats
from isotrope._math.affine import Affine
from isotrope._math.projection import Projection
from isotrope._math.spectrum import Spectrum

_BUDGET = 1e-4
_FOLDING_BUDGET = 1e-5


def with_precision(
    affine: Affine, projection: Projection, spectrum: Spectrum, eps: float, *, whitens: bool
) -> Affine:
    """Mark a map from samples with the shortcuts that keep the accuracy promise."""
    basis = spectrum.basis
    variances = np.full(len(projection.axes), eps)
    variances[: len(spectrum.eigenvalues)] += spectrum.eigenvalues[: len(variances)]
    if whitens:
        variances = np.divide(1, projection.gains**2, out=variances, where=projection.gains > 0)

    def error(spread: Floats) -> float:
        squares = (spread / basis.scale) ** 2
        along = np.einsum("ij,ij,j->i", projection.axes, projection.axes, squares)
        magnified = along[variances > 0] / variances[variances > 0]
        overall = np.sqrt(magnified.sum() + projection.rest_gain**2 * squares.sum())
        return float(ROUNDOFF_32 * (overall + 8 * np.sqrt(magnified.max(initial=0))))

    with np.errstate(all="ignore"):
        unshifted = np.hypot(basis.std, basis.column_means)
        if projection.center_rows:
            shifted = np.hypot(basis.std, basis.column_means - basis.column_means.mean())
        else:
            shifted = np.hypot(basis.std, basis.column_means - basis.mean)
        can_fold = not projection.center_rows and error(unshifted) <= _FOLDING_BUDGET
        enough = can_fold or error(shifted) <= _BUDGET
    return replace(affine, float32_is_enough=enough, shift_can_fold=can_fold)
