"""Varimax: the rotation that leaves each component a few large loadings and many near 0.

With Kaiser's normalisation, the rows of the loadings A have unit length, and R maximises

    V = Σ_j (Σ_i b_ij⁴ − (Σ_i b_ij²)² / d),    B = A R.
"""

import numpy as np

from isotrope._backends import Floats

# R's varimax stops here too. Going on would move loadings by up to 0.01 from those that it prints.
_TOLERANCE, _MOST_STEPS = 1e-5, 1000
# Turning two components that are 1° from their best raises V by about this share.
_WORTH_A_TURN = 1e-3


def varimax(pattern: Floats) -> Floats:
    """Return R for a (d, k) pattern, such that each column of `pattern @ R` has a positive sum."""
    lengths = np.linalg.norm(pattern, axis=1)
    # A feature that the components do not reach has no direction to normalise.
    reached = lengths > 1e-12 * lengths.max()
    rows = pattern[reached] / lengths[reached, None]
    rotation = _turned_in_planes(rows, _ascended(rows))
    return np.asarray(rotation * np.where((pattern @ rotation).sum(axis=0) < 0, -1, 1))


def _ascended(rows: Floats) -> Floats:
    """Step to the orthogonal matrix that is nearest to V's gradient, until that gains little."""
    rotation, last = np.eye(rows.shape[1]), 0.0
    for _ in range(_MOST_STEPS):
        turned = rows @ rotation
        squares = turned**2
        left, sizes, right = np.linalg.svd(rows.T @ (turned * (squares - squares.mean(axis=0))))
        rotation = left @ right
        if sizes.sum() <= last * (1 + _TOLERANCE):
            break
        last = sizes.sum()
    return rotation


def _turned_in_planes(rows: Floats, rotation: Floats) -> Floats:
    """Turn pairs of components by Kaiser's angle, for as long as one is clearly short of its best.

    On two clean groups of features, the steps above swing from side to side of the maximum.
    """
    while True:
        turned = rows @ rotation
        spread = turned**2 - (turned**2).mean(axis=0)
        gradient, overlap, inner = (
            turned.T @ (turned * spread),
            spread.T @ spread,
            turned.T @ turned,
        )
        # Turning a pair by φ adds (sine sin 4φ + cosine (cos 4φ − 1)) / 4 to V.
        own, products = overlap.diagonal(), (turned**2).T @ turned**2 - inner**2 / len(rows)
        sine = 4 * (gradient.T - gradient)
        cosine = own + own[:, None] - 2 * overlap - 4 * products
        gains = np.triu(np.hypot(sine, cosine) - cosine, 1) / 4
        pair = np.unravel_index(gains.argmax(), gains.shape)
        if gains[pair] <= _WORTH_A_TURN * own.sum() + 1e-12 * len(rows):
            return rotation
        angle = np.arctan2(sine[pair], cosine[pair]) / 4
        plane = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        rotation[:, pair] = rotation[:, pair] @ plane
