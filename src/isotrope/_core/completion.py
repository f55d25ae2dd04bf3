"""The likeliest values of a row's missing cells, given its other cells and a model.

Under probabilistic PCA, a row with scores t and residual r has −2 log p = Σ tᵢ² / λᵢ + ‖r‖² / σ².
At its minimum over the missing cells, they equal their own reconstruction with each score shrunk by
1 − σ² / λᵢ. For a few components, that is a k × k system for each row. Conjugate gradients do the
general case, for many rows at once.
"""

from dataclasses import dataclass

import numpy as np

from isotrope._backends import Array, Floats

_CONVERGED = 1e-24
# The systems cost k² for each cell, and are as ill-conditioned as λ₁ / σ².
_MOST_DIRECT_COMPONENTS, _LEAST_DIRECT_NOISE = 24, 1e-6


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
        is_few = 0 < len(self.axes) <= _MOST_DIRECT_COMPONENTS and not self.center_rows
        if is_few and self.noise > _LEAST_DIRECT_NOISE * self.variances[0]:
            return self._regressed(values, missing)
        centred, level = values - self.mean, 0
        if self.center_rows:
            counts = np.maximum((~missing).sum(axis=1, keepdims=True), 1)
            level = np.where(missing, 0, centred).sum(axis=1, keepdims=True) / counts
        z, axes = np.where(missing, 0, centred - level) / self.scale, self.axes
        has_rest = len(axes) < len(self.mean) - self.center_rows
        rest_weight = has_rest / (self.noise or 1e-6 * self.variances.min(initial=1))
        outside = np.maximum(1 - np.einsum("ij,ij->j", axes, axes), 0)
        diagonal = (1 / self.variances) @ axes**2 + rest_weight * outside
        z = self._minimise(z, missing, 1 / self.variances, rest_weight, diagonal)
        if has_rest and not self.noise:
            # Exact relations between columns must hold exactly, and not just very nearly.
            z = self._minimise(z, missing, np.zeros(1), 1, np.ones(1))
        return np.asarray((self.scale * z + level + self.mean)[missing])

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

    def _minimise(
        self, z: Floats, missing: Array, weights: Floats, rest_weight: float, diagonal: Floats
    ) -> Floats:
        """Move each row's `missing` cells to minimise Σ weightsᵢ tᵢ² + rest_weight ‖r‖².

        The steps are scaled by the `diagonal` of that quadratic form.
        """

        def slope(rows: Floats) -> Floats:
            if self.center_rows:  # A change in one cell then moves them all.
                rows = rows - (rows * self.scale).mean(axis=1, keepdims=True) / self.scale
            rows = rest_weight * rows + (rows @ self.axes.T * (weights - rest_weight)) @ self.axes
            if self.center_rows:
                rows -= (rows / self.scale).mean(axis=1, keepdims=True) * self.scale
            return np.asarray(rows * missing)

        diagonal = np.where(diagonal > 0, diagonal, 1)
        gradient, floor = slope(z), _CONVERGED * np.vecdot(z, z * diagonal)
        direction, size = -gradient / diagonal, np.vecdot(gradient, gradient / diagonal)
        for _ in range(20 + 4 * min(int(missing.sum(axis=1).max()), len(self.axes))):
            if not (active := size > floor).any():
                break
            image = slope(direction)
            curvature = np.vecdot(direction, image)
            active &= curvature > 1e-14 * np.vecdot(direction, direction * diagonal)
            length = np.divide(size, curvature, out=np.zeros(len(z)), where=active)[:, None]
            z, gradient = z + length * direction, gradient + length * image
            size, before = np.vecdot(gradient, gradient / diagonal) * active, size
            kept = np.divide(size, before, out=np.zeros(len(z)), where=active)[:, None]
            direction = kept * direction - gradient / diagonal
        return z
