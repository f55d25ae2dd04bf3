"""All eigenpairs of a symmetric matrix, with a bound on what the eigensolver adds to their error.

That error is relative to the largest eigenvalue, which rules out float32 for the whole matrix. With
the largest few taken out in float64, float32 is often enough for the rest, and is twice as fast.
"""

import math

import numpy as np

from isotrope._arrays import ROUNDOFF_32, ROUNDOFF_64, Floats
from isotrope._base.threads import limiting_scipy
from isotrope._math.eigenpairs import Eigenpairs
from isotrope._solvers.lanczos import Search, largest_eigenpairs

SCIPY_WIDTH = 32_000
"""SciPy counts a workspace of 2d² in 32-bit integers, which overflow soon after this d."""

WIDTHS_TO_DEFLATE = range(1536, SCIPY_WIDTH)
_DEFLATED = 64
_LEADING = Search(
    lambda _: _DEFLATED, 1e-8, 1e-8, block=24, max_basis=640, max_vectors=576, with_tail=False
)


def eigh(matrix: Floats) -> Eigenpairs:
    """Return the eigenpairs in float64."""
    values, vectors = np.linalg.eigh(matrix)
    error = 4 * ROUNDOFF_64 * (4 + math.sqrt(len(values))) * values[-1]
    axes = np.ascontiguousarray(vectors.T[::-1])
    return Eigenpairs(values[::-1], np.full(len(values), error), axes)


def deflated_eigh(matrix: Floats) -> Eigenpairs:
    """Return the leading eigenpairs in float64 and the rest in float32, if the leading converge."""
    from scipy import linalg

    leading = largest_eigenpairs(lambda rows: rows @ matrix, len(matrix), _LEADING)
    if not (leading.errors <= _LEADING.tolerance * leading.values).all():
        return eigh(matrix)
    # In these units the rest lies between 0 and 1, and the leading pairs move to −1.
    unit = leading.values[-1]
    rest = matrix - (leading.axes.T * (leading.values + unit)) @ leading.axes
    rest = np.divide(rest, unit, out=np.empty(rest.shape, np.float32), casting="same_kind")
    with limiting_scipy():
        values, vectors = linalg.eigh(rest.T, driver="evd", overwrite_a=True, check_finite=False)
    axes = np.concatenate([leading.axes, vectors.T[: _DEFLATED - 1 : -1]])
    axes[_DEFLATED:] -= (axes[_DEFLATED:] @ leading.axes.T) @ leading.axes
    error = ROUNDOFF_32 * math.sqrt(len(matrix)) * unit
    return Eigenpairs(
        np.append(leading.values, np.minimum(values[: _DEFLATED - 1 : -1], 1) * unit),
        np.append(leading.errors, np.full(len(matrix) - _DEFLATED, error)),
        axes,
    )
