"""Varimax and promax, which leave each component a few large loadings and many near 0.

Both rotate the loadings A = Uᵀ √Λ. With the rows of A at unit length (Kaiser's normalisation),
varimax is the orthogonal T that maximises

    V = Σ_j (Σ_i b_ij⁴ − (Σ_i b_ij²)² / d),    B = A T.

Promax then brings the varimax loadings nearest to their own signed fourth powers, by least squares.
"""

import numpy as np

from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import Options
from isotrope._core.eigenpairs import fix_signs

# R's varimax stops here too. Going on would move loadings by up to 0.01 from those that it prints.
_TOLERANCE, _MOST_STEPS = 1e-5, 1000
# Rotating two components that are 1° from their best raises V by about this share.
_WORTH_ROTATING = 1e-3
# Sums and variances this close are tied, even where the solver's error is far smaller.
_TIED = 1e-4
# Beyond this condition number, float32 outputs could not be inverted to 0.1%.
_MOST_OBLIQUE = 1e4


def simple_structure(
    axes: Floats, eigenvalues: Floats, options: Options, margin: float
) -> tuple[Floats, Floats]:
    """Return the matrix that rotates whitened scores, and its inverse. `margin` is that of ties.

    Without whitening, it also gives each score the variance that the score explains.
    """
    loadings = axes.T * np.sqrt(eigenvalues / eigenvalues[0])
    lengths = np.linalg.norm(loadings, axis=1)
    # A feature that the components do not reach has no direction to normalise.
    reached = lengths > 1e-12 * lengths.max()
    rows = loadings[reached] / lengths[reached, None]
    transform = _rotated_in_planes(rows, _ascended(rows))
    if options.rotate == "promax":
        transform = transform @ _promax(loadings @ transform)
    transform = transform @ _order_and_signs(loadings @ transform, max(margin, _TIED))
    rotation = np.linalg.inv(transform).T if options.rotate == "promax" else transform
    if options.whiten:
        return np.asarray(rotation), transform.T
    if (variances := eigenvalues @ (rotation * transform)).min() <= 0:
        raise _too_oblique(whiten="pca-cor")
    return rotation * np.sqrt(variances), (transform / np.sqrt(variances)).T


def _promax(loadings: Floats) -> Floats:
    relative = loadings / np.abs(loadings).max(axis=0)
    transform = np.linalg.lstsq(loadings, relative * np.abs(relative) ** 3)[0]
    transform /= np.linalg.norm(transform, axis=0)
    if not np.linalg.cond(transform) < _MOST_OBLIQUE:
        raise _too_oblique(scale="std")
    return np.asarray(transform * np.linalg.norm(np.linalg.inv(transform), axis=1))


def _too_oblique(**option: str) -> IsotropeError:
    return IsotropeError(
        "Promax gives components that are too strongly correlated to be told apart.",
        Remedy("Keep fewer components, or standardise the columns with", **option),
        Remedy("Or keep the components uncorrelated with", rotate="varimax"),
    )


def _order_and_signs(loadings: Floats, margin: float) -> Floats:
    """Return the signed permutation that puts large columns first, each with a positive sum."""
    sums, sizes = loadings.sum(axis=0), np.abs(loadings)
    # Loadings can sum to 0, as they do whenever row means are removed.
    by_largest = np.vecdot(fix_signs(loadings.T.copy(), margin), loadings.T)
    signs = np.where(np.abs(sums) > margin * sizes.sum(axis=0), sums, by_largest)
    squares = (loadings**2).sum(axis=0)
    order = np.argsort(-squares)
    ties = np.cumsum(np.append(False, squares[order[1:]] < (1 - margin) * squares[order[:-1]]))
    leading_features = (sizes >= (1 - margin) * sizes.max(axis=0)).argmax(axis=0)
    order = order[np.lexsort((leading_features[order], ties))]
    return np.diag(np.where(signs < 0, -1.0, 1.0))[:, order]


def _ascended(rows: Floats) -> Floats:
    """Step to the orthogonal matrix that is nearest to V's gradient, until that gains little."""
    rotation, last = np.eye(rows.shape[1]), 0.0
    for _ in range(_MOST_STEPS):
        rotated = rows @ rotation
        squares = rotated**2
        left, sizes, right = np.linalg.svd(rows.T @ (rotated * (squares - squares.mean(axis=0))))
        rotation = left @ right
        if sizes.sum() <= last * (1 + _TOLERANCE):
            break
        last = sizes.sum()
    return rotation


def _rotated_in_planes(rows: Floats, rotation: Floats) -> Floats:
    """Rotate pairs of components by Kaiser's angle, while one is clearly short of its best.

    On two clean groups of features, the steps above swing from side to side of the maximum.
    """
    while True:
        rotated = rows @ rotation
        spread = rotated**2 - (rotated**2).mean(axis=0)
        gradient = rotated.T @ (rotated * spread)
        overlap, inner = spread.T @ spread, rotated.T @ rotated
        # Rotating a pair by φ adds (sine sin 4φ + cosine (cos 4φ − 1)) / 4 to V.
        own, products = overlap.diagonal(), (rotated**2).T @ rotated**2 - inner**2 / len(rows)
        sine = 4 * (gradient.T - gradient)
        cosine = own + own[:, None] - 2 * overlap - 4 * products
        gains = np.triu(np.hypot(sine, cosine) - cosine, 1) / 4
        pair = np.unravel_index(gains.argmax(), gains.shape)
        if gains[pair] <= _WORTH_ROTATING * own.sum() + 1e-12 * len(rows):
            return rotation
        angle = np.arctan2(sine[pair], cosine[pair]) / 4
        plane = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        rotation[:, pair] = rotation[:, pair] @ plane
