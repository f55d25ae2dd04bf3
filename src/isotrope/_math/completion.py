"""The likeliest values of a row's missing cells, given its other cells and a model.

Under probabilistic PCA, a row with scores t and residual r has −2 log p = Σ tᵢ² / λᵢ + ‖r‖² / σ².
Conjugate gradients minimise that over the missing cells, for many rows at once.
"""

from collections.abc import Callable

import numpy as np

from isotrope._arrays import Array, Floats

_CONVERGED = 1e-24


def complete_rows(
    z: Floats, missing: Array, axes: Floats, variances: Floats, noise: float, level: Floats | None
) -> Floats:
    """Return standardised rows with their `missing` cells moved to the likeliest values.

    `noise` is σ², the mean variance outside the `axes`. Where row means are removed, `level` is
    1 / scale, along which a change in one cell moves them all.
    """

    def moved(change: Floats) -> Floats:
        if level is None:
            return change
        return np.asarray(change - (change / level).mean(axis=1, keepdims=True) * level)

    def slope(gradient: Floats) -> Floats:
        if level is not None:
            gradient = gradient - (gradient * level).mean(axis=1, keepdims=True) / level
        return np.asarray(gradient * missing)

    has_rest = len(axes) < z.shape[1] - (level is not None)
    rest_weight = has_rest / (noise or 1e-6 * variances.min(initial=1))
    outside = np.maximum(1 - np.einsum("ij,ij->j", axes, axes), 0)
    steps = 20 + 4 * min(int(missing.sum(axis=1).max()), len(axes))

    def precision(rows: Floats) -> Floats:
        along_axes = (rows @ axes.T * (1 / variances - rest_weight)) @ axes
        return np.asarray(rest_weight * rows + along_axes)

    diagonal = (1 / variances) @ axes**2 + rest_weight * outside
    z = _minimise(z, precision, diagonal, moved, slope, steps)
    if has_rest and not noise:
        # Exact relations between columns must hold exactly, and not just very nearly.
        z = _minimise(z, lambda rows: rows - rows @ axes.T @ axes, np.ones(1), moved, slope, steps)
    return z


def _minimise(
    z: Floats,
    times: Callable[[Floats], Floats],
    diagonal: Floats,
    moved: Callable[[Floats], Floats],
    slope: Callable[[Floats], Floats],
    steps: int,
) -> Floats:
    """Minimise z · times(z) for each row, in steps that are scaled by the matrix's `diagonal`."""
    diagonal = np.where(diagonal > 0, diagonal, 1)
    gradient, floor = slope(times(z)), _CONVERGED * np.vecdot(z, z * diagonal)
    direction, size = -gradient / diagonal, np.vecdot(gradient, gradient / diagonal)
    for _ in range(steps):
        if not (active := size > floor).any():
            break
        change = moved(direction)
        image = slope(times(change))
        curvature = np.vecdot(direction, image)
        active &= curvature > 1e-14 * np.vecdot(direction, direction * diagonal)
        length = np.divide(size, curvature, out=np.zeros(len(z)), where=active)[:, None]
        z, gradient = z + length * change, gradient + length * image
        size, before = np.vecdot(gradient, gradient / diagonal) * active, size
        kept = np.divide(size, before, out=np.zeros(len(z)), where=active)[:, None]
        direction = kept * direction - gradient / diagonal
    return z
