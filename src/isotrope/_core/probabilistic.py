"""Probabilistic PCA (Tipping and Bishop, 1999): the Gaussian with covariance

C = Uᵀ diag(variances) U + noise (I − UᵀU).

Its likeliest number of components has the most Bayesian evidence (Minka, NIPS 2000, equation 30).
With v the mean of the d − k smallest eigenvalues, and m = dk − k(k + 1)/2,

p(data | k) ≈ p(U) (λ₁ ⋯ λₖ v^(d − k))^(−n/2) (2π)^((m + k)/2) |A|^(−1/2) n^(−k/2)
p(U) = 2^(−k) ∏ᵢ Γ((d − i + 1)/2) π^(−(d − i + 1)/2)
|A| = ∏ᵢ ∏ⱼ n (λᵢ − λⱼ)(1/λ̂ⱼ − 1/λ̂ᵢ)    for i ≤ k and j > i, where λ̂ⱼ is v beyond k
"""

import math
from dataclasses import dataclass

import numpy as np

from isotrope._backends import ROUNDOFF_64, Array, Floats
from isotrope._base.options import Options
from isotrope._core.completion import Completion
from isotrope._core.spectrum import Spectrum, drop_empty


def noise_variance(spectrum: Spectrum, k: int) -> float:
    """Return the mean of the min(n, d) − k eigenvalues that are left out."""
    if not (n_rest := spectrum.stats.width - k):
        return 0.0
    if spectrum.is_complete:
        return float(spectrum.eigenvalues[k:].sum()) / n_rest
    return max(spectrum.total_variance - float(spectrum.eigenvalues[:k].sum()), 0) / n_rest


def completion_of(spectrum: Spectrum, options: Options, k: int) -> Completion:
    """Return the completion from the first k components, over the features that are not empty.

    Regularised iterative PCA (Josse and Husson) takes the noise of an n × d table as
    σ² = min(λₖ₊₁, n d (λₖ₊₁ + λₖ₊₂ + …) / (min(d, n − 1) (n − 1 − k) (d − k))).
    """
    spectrum = drop_empty(spectrum)
    stats, values = spectrum.stats, spectrum.eigenvalues
    k, noise = int(np.count_nonzero(values[:k])), 0.0
    n, d = stats.n_effective, stats.n_features - options.center_rows
    if k < (rank := min(d, dof := n - options.center)):
        rest = spectrum.total_variance - values[:k].sum()
        rest = values[k:].sum() if spectrum.is_complete else max(rest, 0)
        following = [*values[k : k + 1], *spectrum.tail.first[:1], values[k - 1]][0]
        noise = float(min(following, rest * n * d / (rank * (dof - k) * (d - k))))
    return Completion(
        stats.mean, stats.scale, options.center_rows, spectrum.axes[:k], values[:k], noise
    )


def complete_by(
    spectrum: Spectrum, options: Options, k: int, rows: Array, missing: Array
) -> Floats:
    """Return the likeliest values of the missing cells. Few transforms ever ask for them."""
    return completion_of(spectrum, options, k)(rows, missing)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The terms of the formula above. `axes` is U, and every one of `variances` is positive."""

    mean: Floats
    axes: Floats
    variances: Floats
    noise: float

    def covariance(self) -> Floats:
        return self._matrix(self.variances, self.noise)

    def precision(self) -> Floats:
        """Return the inverse of C, or its pseudo-inverse where C is singular."""
        return self._matrix(1 / self.variances, 1 / self.noise if self.noise else 0.0)

    def _matrix(self, along_axes: Floats, elsewhere: float) -> Floats:
        matrix = (self.axes.T * (along_axes - elsewhere)) @ self.axes
        matrix.flat[:: len(matrix) + 1] += elsewhere
        return np.asarray(matrix)

    def log_densities(self, rows: Array, roundoff: float) -> Floats:
        """Return each row's log density. Where C is singular, that is −∞ off its subspace."""
        centred = rows - self.mean
        scores = centred @ self.axes.T
        deviance = scores**2 @ (1 / self.variances) + np.log(2 * math.pi * self.variances).sum()
        if n_rest := len(self.mean) - len(self.axes):
            residuals = centred - scores @ self.axes
            rest = np.vecdot(residuals, residuals)
            if self.noise:
                deviance += rest / self.noise + n_rest * math.log(2 * math.pi * self.noise)
            else:
                spread = np.vecdot(centred, centred) + self.variances.sum()
                rounding = roundoff * spread + (16 * roundoff) ** 2 * (self.mean @ self.mean)
                deviance[rest > rounding] = math.inf
        return np.asarray(-deviance / 2)


def likeliest_count(eigenvalues: Floats, n: float) -> int:
    """Return the best k from 1 to d − 1, given all d eigenvalues in descending order."""
    rank = int(np.count_nonzero(eigenvalues))
    if rank < max(len(eigenvalues), 2):
        # A model that leaves no noise has unbounded evidence.
        return max(rank, 1)
    return int(log_evidence(eigenvalues, n).argmax()) + 1


def log_evidence(eigenvalues: Floats, n: float) -> Floats:
    """Return log p(data | k) for k from 1 to d − 1, in time of order d²."""
    d, logs = len(eigenvalues), np.log(eigenvalues)
    evidence = np.empty(d - 1)
    log_prior = log_pairs = 0.0
    for k in range(1, d):
        kept, last, rest = eigenvalues[:k], eigenvalues[k - 1], eigenvalues[k:]
        v, m, half = rest.mean(), d * k - k * (k + 1) / 2, (d - k + 1) / 2
        log_prior += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
        # The factors of |A| that do not hold v carry over from k − 1.
        log_pairs += _log_differences(last, rest) + _log_differences(1 / last, 1 / kept[:-1])
        log_hessian = log_pairs + (d - k) * _log_differences(1 / v, 1 / kept) + m * math.log(n)
        log_volume = logs[:k].sum() + (d - k) * math.log(v)
        evidence[k - 1] = (
            log_prior
            + ((m + k) * math.log(2 * math.pi) - n * log_volume - log_hessian - k * math.log(n)) / 2
        )
    return evidence


def _log_differences(larger: float, smaller: Floats) -> float:
    """Return Σ log(larger − smaller), counting an exact tie as a difference of one rounding."""
    return float(np.log(np.maximum(larger - smaller, ROUNDOFF_64 * larger)).sum())
