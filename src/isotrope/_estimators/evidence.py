"""The number of components with the most Bayesian evidence (Minka, NIPS 2000, equation 30).

With v the mean of the d − k smallest eigenvalues, and m = dk − k(k + 1)/2,

p(data | k) ≈ p(U) (λ₁ ⋯ λₖ v^(d − k))^(−n/2) (2π)^((m + k)/2) |A|^(−1/2) n^(−k/2)
p(U) = 2^(−k) ∏ᵢ Γ((d − i + 1)/2) π^(−(d − i + 1)/2)
|A| = ∏ᵢ ∏ⱼ n (λᵢ − λⱼ)(1/λ̂ⱼ − 1/λ̂ᵢ)    for i ≤ k and j > i, where λ̂ⱼ is v beyond k
"""

import math

import numpy as np

from isotrope._arrays import ROUNDOFF_64, Floats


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
        log_pairs += _log_gaps(last, rest) + _log_gaps(1 / last, 1 / kept[:-1])
        log_hessian = log_pairs + (d - k) * _log_gaps(1 / v, 1 / kept) + m * math.log(n)
        log_volume = logs[:k].sum() + (d - k) * math.log(v)
        evidence[k - 1] = (
            log_prior
            + ((m + k) * math.log(2 * math.pi) - n * log_volume - log_hessian - k * math.log(n)) / 2
        )
    return evidence


def _log_gaps(larger: float, smaller: Floats) -> float:
    """Return Σ log(larger − smaller), counting an exact tie as a gap of one rounding."""
    return float(np.log(np.maximum(larger - smaller, ROUNDOFF_64 * larger)).sum())
