"""How the features relate to the scores y = z Uᵀ B, where B = diag(gains) R.

    weights          the columns of Uᵀ B, at unit length
    correlations     cov(z, y) / (sd(z) sd(y)), with cov(z, y) = Uᵀ Λ B
    cos2             their squares
    pattern          the coefficients Uᵀ B⁻ᵀ that rebuild z from y, with both at unit variance
    contributions    the squares of the columns of Uᵀ B⁻ᵀ, at unit length

Without a rotation the gains cancel, and B may be taken as I.
"""

from dataclasses import dataclass

import numpy as np

from isotrope._backends import Floats
from isotrope._base.options import Loadings


@dataclass(frozen=True, eq=False)
class Scores:
    """Uᵀ, Λ, sd(z) and the gains; and R with its inverse, or None without a rotation."""

    axes: Floats
    eigenvalues: Floats
    feature_deviations: Floats
    gains: Floats
    rotation: tuple[Floats, Floats] | None

    def loadings(self, kind: Loadings) -> Floats:
        """Return one of the (d, k) tables above. What does not vary has correlations of 0."""
        spreads = np.sqrt(self.eigenvalues)
        if kind == "weights":
            return self._combined(self.axes, self.gains)
        if kind == "contributions":
            return self._combined(self.axes, _over(np.ones(len(spreads)), self.gains), True) ** 2
        unrotated = _over(self.axes * spreads, self.feature_deviations[:, None])
        if kind == "pattern" and self.rotation is not None:
            sizes = spreads * self.gains
            deviations = np.linalg.norm(sizes[:, None] * self.rotation[0], axis=0)
            return np.asarray(_over(unrotated, sizes) @ self.rotation[1].T * deviations)
        correlations = np.clip(self._combined(unrotated, spreads * self.gains), -1, 1)
        return correlations**2 if kind == "cos2" else correlations

    def variances(self) -> Floats:
        """Return the variance of z that each score explains, diag(R⁻¹ Λ R). They sum to trace Λ."""
        if self.rotation is None:
            return self.eigenvalues
        return self.eigenvalues @ (self.rotation[0] * self.rotation[1].T)

    def communalities(self) -> Floats:
        """Return the share of each feature's variance that the scores explain."""
        return np.minimum(_over(self.axes**2 @ self.eigenvalues, self.feature_deviations**2), 1)

    def correlation(self) -> Floats:
        """Return the correlations between the scores."""
        mixing = self._combined(np.eye(len(self.gains)), np.sqrt(self.eigenvalues) * self.gains)
        correlation = mixing.T @ mixing
        np.fill_diagonal(correlation, 1)
        return correlation

    def _combined(self, columns: Floats, sizes: Floats, inverse: bool = False) -> Floats:
        """Combine the columns by diag(sizes) R or R⁻ᵀ, with each combination at unit length."""
        if self.rotation is None:
            return columns.copy()
        mixing = sizes[:, None] * (self.rotation[1].T if inverse else self.rotation[0])
        return columns @ _over(mixing, np.linalg.norm(mixing, axis=0))


def _over(values: Floats, divisors: Floats) -> Floats:
    return np.divide(values, divisors, out=np.zeros(values.shape), where=divisors > 0)
