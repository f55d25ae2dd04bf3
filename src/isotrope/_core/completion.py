"""The likeliest values of a row's missing cells, given its other cells and a model.

Under probabilistic PCA, a row with scores t and residual r has −2 log p = Σ tᵢ² / λᵢ + ‖r‖² / σ².
At its minimum over the missing cells, they equal their own reconstruction with each score shrunk by
1 − σ² / λᵢ. For a few components, that is a k × k system for each row. Conjugate gradients do the
general case, for many rows at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from isotrope._backends import Array, Floats

_CONVERGED = 1e-24
# The systems cost k² for each cell, and are as ill-conditioned as λ₁ / σ².
_MOST_DIRECT_COMPONENTS, _LEAST_DIRECT_NOISE = 24, 1e-6
# The steps go over their rows many times, so those should stay in a core's cache.
_PIECE_VALUES, _PIECE_ROWS = 1 << 15, 64


@dataclass(frozen=True, eq=False)
class Completion:
    """A model of the rows z = (x − mean) / scale: λ is `variances`, and σ² is `noise`."""

    mean: Floats
    scale: Floats
    center_rows: bool
    axes: Floats
    variances: Floats
    noise: float

    def __call__(self, values: Array, missing: Array) -> Floats:
        """Return the likeliest values of the `missing` cells, row after row."""
        step = max(_PIECE_ROWS, _PIECE_VALUES // len(self.mean))
        incomplete = np.flatnonzero(missing.any(axis=1))
        pieces = (incomplete[start : start + step] for start in range(0, len(incomplete), step))
        return np.concatenate([[], *(self._cells(values[rows], missing[rows]) for rows in pieces)])

    def _cells(self, values: Array, missing: Array) -> Floats:
        is_few = 0 < len(self.axes) <= _MOST_DIRECT_COMPONENTS and not self.center_rows
        if is_few and self.noise > _LEAST_DIRECT_NOISE * self.variances[0]:
            return self._regressed(values, missing)

        def level_of(rows: Floats) -> Floats | float:
            if not self.center_rows:
                return 0.0
            counts = np.maximum((~missing).sum(axis=1, keepdims=True), 1)
            return np.asarray(np.where(missing, 0, rows).sum(axis=1, keepdims=True) / counts)

        centred = values - self.mean
        level = level_of(centred)
        start = np.where(missing, 0, centred - level) / self.scale
        ones = 1 / self.scale if self.center_rows else None
        found = self.scale * _likeliest(start, missing, self.axes, self.variances, self.noise, ones)
        # The known cells have moved only with their row's mean, which this takes back.
        return np.asarray((found + (level - level_of(found)) + self.mean)[missing])

    def _regressed(self, values: Array, missing: Array) -> Floats:
        """With W = Uᵀ √(Λ − σ²) over the known cells, the scores are (WᵀW + σ²I)⁻¹ Wᵀz."""
        loadings = self.axes.T * np.sqrt(np.maximum(self.variances - self.noise, 0))
        d, k = loadings.shape
        outer = (loadings[:, :, None] * loadings[:, None]).reshape(d, -1)
        systems = ((~missing).astype(float) @ outer).reshape(-1, k, k) + self.noise * np.eye(k)
        centred = np.subtract(values, self.mean, dtype=np.float64)
        centred[missing] = 0
        scores = np.linalg.solve(systems, (centred @ (loadings / self.scale[:, None]))[..., None])
        return np.asarray((scores[..., 0] @ (loadings.T * self.scale) + self.mean)[missing])


def _likeliest(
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
