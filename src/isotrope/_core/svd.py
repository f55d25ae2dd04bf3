"""The eigenpairs of FᵀF from the singular values of F, which is never squared.

A plain SVD is accurate relative to the largest singular value. The Jacobi SVD is accurate relative
to each one when the columns differ only in their units, and is several times slower.
"""

import numpy as np

from isotrope._backends import ROUNDOFF_64, Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.threads import scipy_threads
from isotrope._core.eigenpairs import Eigenpairs, along

_FAR = 1e3
_MOST_SWEEPS = 12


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
        raise IsotropeError("The Jacobi SVD did not converge.", Remedy("Try", scale="std"))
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
