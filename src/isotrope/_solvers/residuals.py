"""How Q = ‖z‖² − ‖Uₖᵀz‖² is spread over the fitted rows, measured on a sample of them."""

import numpy as np

from isotrope._arrays import DENSE, Array
from isotrope._math.spectrum import Q_LEVELS, Residuals, Spectrum
from isotrope._solvers.problem import Problem

_FEWEST_ROWS = 100


def measure_residuals(
    rows: Array, spectrum: Spectrum, problem: Problem, k: int
) -> Residuals | None:
    """Return quantiles of Q for 1, 2, 4, … and k components, from which `derive` interpolates."""
    basis, options = spectrum.basis, problem.options
    k = min(k, spectrum.rank, basis.n_features - 1)
    if len(rows) < _FEWEST_ROWS or k < 1:
        return None
    z = DENSE.shifted(rows, problem.centre)
    if not basis.roundoff:
        z -= problem.centre_remainder
    if options.center_rows:
        z -= z.mean(axis=1, keepdims=True)
    if options.scaling:
        z /= basis.scale
    counts = [1 << power for power in range((k - 1).bit_length())] + [k]
    scores, lengths = spectrum.axes[:k] @ z.T, np.vecdot(z, z)
    q = lengths - np.add.reduceat(scores * scores, [0, *counts[:-1]]).cumsum(axis=0)
    q.sort()
    quantiles = q[:, [int(len(rows) * (1 - level)) for level in Q_LEVELS]]
    # Where Q cancels, or most rows have none, its spread says nothing.
    known = quantiles[:, 0] > 1e-10 * lengths.mean()
    return Residuals(np.array(counts, np.float64)[known], quantiles[known], len(rows))
