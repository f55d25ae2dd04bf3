"""How the features relate to the scores y = z Uᵀ B, where B = diag(gains) R.

    weights          the columns of Uᵀ B, at unit length
    correlations     cov(z, y) / (sd(z) sd(y)), with cov(z, y) = Uᵀ Λ B
    cos2             their squares
    pattern          the coefficients Uᵀ B⁻ᵀ that rebuild z from y, with both at unit variance
    contributions    the squares of the columns of Uᵀ B⁻ᵀ, at unit length

Without a rotation the gains cancel, and B may be taken as I.
"""

from dataclasses import dataclass, replace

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

    def first(self, count: int) -> "Scores":
        """Return the first scores alone, whose tables take less memory than those of all."""
        if self.rotation is not None:
            return replace(self, rotation=(self.rotation[0][:, :count], self.rotation[1][:count]))
        kept = slice(count)
        return replace(
            self,
            axes=self.axes[:, kept],
            eigenvalues=self.eigenvalues[kept],
            gains=self.gains[kept],
        )

    def loadings(self, kind: Loadings) -> Floats:
        """Return one of the (d, k) tables above. What does not vary has correlations of 0."""
        spreads, deviations = np.sqrt(self.eigenvalues), self.feature_deviations[:, None]
        if self.rotation is None:
            weights, rebuilding, covariances = self.axes.copy(), self.axes, self.axes * spreads
            pattern = covariances
        else:
            mixing = self.gains[:, None] * self.rotation[0]
            sizes = np.linalg.norm(spreads[:, None] * mixing, axis=0)
            unmixing = _over(self.rotation[1].T, self.gains[:, None])
            weights, rebuilding = self.axes @ _unit(mixing), self.axes @ _unit(unmixing)
            covariances = self.axes @ _over(self.eigenvalues[:, None] * mixing, sizes)
            pattern = self.axes @ ((spreads > 0)[:, None] * unmixing * sizes)
        if kind in ("weights", "contributions"):
            return weights if kind == "weights" else rebuilding**2
        if kind == "pattern":
            return _over(pattern, deviations)
        correlations = np.clip(_over(covariances, deviations), -1, 1)
        return correlations**2 if kind == "cos2" else correlations

    def variances(self) -> Floats:
        """Return the variance of z that each score explains, diag(R⁻¹ Λ R). They sum to trace Λ."""
        if self.rotation is None:
            return self.eigenvalues
        return self.eigenvalues @ (self.rotation[0] * self.rotation[1].T)

    def communalities(self) -> Floats:
        """Return the share of each feature's variance that the scores explain."""
        explained = np.einsum("ij,ij,j->i", self.axes, self.axes, self.eigenvalues)
        return np.minimum(_over(explained, self.feature_deviations**2), 1)

    def correlation(self) -> Floats:
        """Return the correlations between the scores."""
        if self.rotation is None:
            return np.eye(len(self.gains))
        mixing = _unit((np.sqrt(self.eigenvalues) * self.gains)[:, None] * self.rotation[0])
        correlation = mixing.T @ mixing
        np.fill_diagonal(correlation, 1)
        return correlation


def _unit(columns: Floats) -> Floats:
    return _over(columns, np.linalg.norm(columns, axis=0))


def _over(values: Floats, divisors: Floats) -> Floats:
    return np.divide(values, divisors, out=np.zeros(values.shape), where=divisors > 0)
