"""The eigenvalues beyond the kept ones, estimated where a fit did not compute them."""

import math

import numpy as np

from isotrope._arrays import ROUNDOFF_32, ROUNDOFF_64, Floats
from isotrope._spectrum import Spectrum


def residual_eigenvalues(spectrum: Spectrum, k: int, rank: int) -> Floats:
    """Return the positive eigenvalues after the first k, of at most `rank` in all."""
    known = np.maximum(spectrum.eigenvalues, spectrum.errors)[k:rank]
    count = rank - len(spectrum.eigenvalues)
    if spectrum.is_complete or count <= 0:
        return -np.sort(-known[known > 0])
    total = spectrum.total_variance
    rounding = max(min(spectrum.basis.roundoff, ROUNDOFF_32), 64 * ROUNDOFF_64) * total
    remainder = max(total - float(spectrum.eigenvalues.sum()), rounding)
    return np.append(known, _power_law(spectrum.eigenvalues, count, remainder))


def _power_law(computed: Floats, count: int, remainder: float) -> Floats:
    """Continue the eigenvalues as λⱼ ∝ j⁻ᵖ, with the p that gives them this sum.

    Text, images and embeddings decay much like that. After a cliff, it overstates the spread of Q.
    """
    from scipy.optimize import brentq

    steps = np.log1p(np.arange(1, count + 1) / len(computed))
    share = min(remainder / computed[-1], count)
    steepest = (math.log(count / share) + 1) / steps[0]
    power = brentq(lambda p: np.exp(-p * steps).sum() - share, 0, steepest)
    values = computed[-1] * np.exp(-power * steps)
    return np.asarray(values[values > ROUNDOFF_64 * values[0]])
