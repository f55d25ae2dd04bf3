"""Whitening, which divides the i-th rotated coordinate by √(λᵢ + ε)."""

import math

import numpy as np

from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import Options, share_of
from isotrope._core.projection import Projection
from isotrope._core.spectrum import Spectrum, with_empty

# A direction is empty below the first share of the mean eigenvalue, and also below the second
# after a fall by the factor.
_EMPTY, _FAINT, _FALL = 1e-6, 1e-4, 100


def count_occupied(spectrum: Spectrum, options: Options) -> int:
    """Count the eigenvalues before the first that whitening takes to be empty, and damps.

    A tiny variance may come from a small unit, but the columns of embeddings share one unit.
    """
    values, is_automatic = spectrum.eigenvalues, options.whiten and options.eps == "auto"
    if not (is_automatic and spectrum.stats.unit_rows) or options.scaling:
        return len(values)
    mean = spectrum.total_variance / spectrum.stats.n_features
    limits = np.clip(np.append(mean, values[:-1]) / _FALL, _EMPTY * mean, _FAINT * mean)
    return int(np.cumprod(values + spectrum.errors >= limits).sum())


def regulariser(spectrum: Spectrum, k: int, options: Options) -> float:
    """Return ε for k components."""
    if options.eps == "auto":
        kept = spectrum.eigenvalues[: min(k, count_occupied(spectrum, options))]
        return auto_eps(kept[kept > 0], spectrum.stats.n_independent)
    if isinstance(options.eps, str):
        return share_of(options.eps) * spectrum.total_variance / spectrum.stats.n_features
    return options.eps


def auto_eps(eigenvalues: Floats, n: int) -> float:
    """Return the smallest ε ≥ 0 with Σ λ / (λ + ε) ≤ (n − 1) / 2, for positive λ."""
    limit = max(n - 1, 1) / 2
    if len(eigenvalues) <= limit:
        return 0.0
    # The sum is convex and falls with ε, so Newton's steps rise to the root from below.
    eps = float(eigenvalues.min()) * (len(eigenvalues) / limit - 1)
    while True:
        shares = eigenvalues / (eigenvalues + eps)
        step = float((shares.sum() - limit) / (shares @ (1 - shares)))
        if not step > 1e-14:
            return eps
        eps *= 1 + step


def project(spectrum: Spectrum, options: Options, k: int, eps: float) -> Projection:
    """Return the map that the options describe."""
    stats = spectrum.stats
    axes, variances = spectrum.axes[:k], spectrum.eigenvalues[:k] + eps
    gains, rest_gain, rotation = np.ones(k), 0.0, axes if options.rotates_back else None
    if options.whiten:
        if (occupied := count_occupied(spectrum, options)) < k:
            # An empty direction gets the gain of an average one, which keeps the map invertible.
            average = spectrum.total_variance / stats.n_features
            variances[occupied:] += average * ~spectrum.null[occupied:k]
        gains = np.divide(1, np.sqrt(variances), out=np.zeros(k), where=variances > 0)
    keeps_all = not isinstance(options.n_components, float) and k == stats.width
    if options.rotates_back and keeps_all and eps > 0 and k < stats.n_features:
        rest_gain = 1 / math.sqrt(eps)
    if options.whiten == "cholesky":
        axes, gains, rotation = _cholesky(np.delete(axes, stats.empty, axis=1), variances, eps)
        axes, rotation = with_empty(axes, stats.empty, 0), with_empty(rotation, stats.empty, 0)
    return Projection(spectrum, options, stats.mean, axes, gains, rest_gain, rotation)


def _cholesky(axes: Floats, variances: Floats, eps: float) -> tuple[Floats, Floats, Floats]:
    """Write L⁻¹ as PCA whitening and then a rotation: if √(Λ + ε) Uᵀ = QR, then L is Rᵀ."""
    k, n_features = axes.shape
    if eps == 0 and (k < n_features or not variances.all()):
        raise IsotropeError(
            f"Cholesky whitening needs a covariance of full rank, and this one has rank "
            f"{np.count_nonzero(variances):,} of {n_features:,}.",
            Remedy("Leave out the redundant columns, or regularise with", eps="1%"),
            Remedy("Or use", whiten="zca"),
        )
    if k < n_features:
        rest = np.linalg.qr(axes.T, mode="complete").Q[:, k:].T
        axes, variances = np.vstack([axes, rest]), np.append(variances, np.full(len(rest), eps))
    spreads = np.sqrt(variances)
    rotation, upper = np.linalg.qr(spreads[:, None] * axes)
    return axes, 1 / spreads, rotation * np.sign(upper.diagonal())
