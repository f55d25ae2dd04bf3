"""The eigenvalues beyond the kept ones, estimated where a fit did not compute them."""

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
    return np.append(known, np.full(count, remainder / count))
