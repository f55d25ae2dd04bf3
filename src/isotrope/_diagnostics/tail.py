"""The eigenvalues beyond the kept ones, estimated where a fit did not compute them."""

import numpy as np
from scipy.special import betainccinv

from isotrope._arrays import ROUNDOFF_32, ROUNDOFF_64, Floats
from isotrope._math.spectrum import Spectrum


def residual_eigenvalues(spectrum: Spectrum, k: int, rank: int) -> Floats:
    """Return the positive eigenvalues after the first k, of at most `rank` in all."""
    known = np.maximum(spectrum.eigenvalues, spectrum.errors)[k:rank]
    if spectrum.is_complete or rank <= len(spectrum.eigenvalues):
        return -np.sort(-known[known > 0])
    leading = np.append(spectrum.eigenvalues, spectrum.tail.first)[:rank]
    known = np.append(known, leading[len(spectrum.eigenvalues) :])
    if not (count := rank - len(leading)):
        return known
    total = spectrum.total_variance
    rounding = max(min(spectrum.basis.roundoff, ROUNDOFF_32), 64 * ROUNDOFF_64) * total
    remainder = max(total - float(leading.sum()), rounding)
    shares = _shares(count, spectrum.tail.norm / remainder, leading[-1] / remainder)
    return -np.sort(-np.append(known, remainder * shares))


def _shares(count: int, norm: float, ceiling: float) -> Floats:
    """Return descending shares of 1 with about this norm: quantiles of a Beta below `ceiling`."""
    # No share exceeds 1, however high the ceiling is.
    mean = 1 / (count * min(ceiling, 1))
    variance = (count * norm**2 - 1) * mean**2
    if mean >= 1 or variance <= 0:
        return np.full(count, 1 / count)
    # The norm is an estimate, which may be more than any shares below the ceiling can have.
    size = max(mean * (1 - mean) / variance - 1, 0.1 / (count * mean))
    values = betainccinv(mean * size, (1 - mean) * size, (np.arange(count) + 0.5) / count)
    return np.asarray(values[values > ROUNDOFF_64 * values[0]] / values.sum())
