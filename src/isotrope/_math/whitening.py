"""From a spectrum and the options to the number of components, ε and the gains.

Whitening divides the i-th rotated coordinate by √(λᵢ + ε).
"""

import math
from dataclasses import dataclass

import numpy as np

from isotrope._arrays import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Options, share_of
from isotrope._math.projection import Projection
from isotrope._math.spectrum import Spectrum, count_for_variance

PROMISE = 1e-3
"""The largest relative error that a kept λ + ε may have."""

# Shares of the mean eigenvalue: a direction is empty below the first, or below the second if the
# one before it is `_GAP` times larger.
_EMPTY, _FAINT, _GAP = 1e-6, 1e-4, 100


@dataclass(frozen=True)
class Choice:
    """The k and ε that the options come to, and the bound on the kept λ + ε's relative error."""

    k: int
    eps: float
    error: float


def choose(spectrum: Spectrum, options: Options) -> Choice:
    """Settle k and ε. The error is infinite if the spectrum has too few axes."""
    k = _count(spectrum, options.n_components)
    if k is None or k > len(spectrum.axes):
        return Choice(k or 0, 0.0, math.inf)
    eps = _eps(spectrum, k, options) if options.whiten else 0.0
    # ε cannot help to tell the rank, which is what a fraction of 1 keeps.
    keeps_rank = isinstance(options.n_components, float) and options.n_components == 1
    filled = k if keeps_rank else min(k, count_filled(spectrum, options))
    return Choice(k, eps, _relative_error(spectrum, filled, 0.0 if keeps_rank else eps))


def spares_empty(options: Options, *, unit_rows: bool) -> bool:
    """Tell whether whitening is to leave directions that are all but empty unmagnified.

    A tiny variance may be a small unit, but not where the rows have unit length.
    """
    return unit_rows and options.whiten is not None and options.eps == "auto"


def count_filled(spectrum: Spectrum, options: Options) -> int:
    """Count the eigenvalues before the first that whitening takes to be empty."""
    values = spectrum.eigenvalues
    if not spares_empty(options, unit_rows=spectrum.basis.unit_rows):
        return len(values)
    mean = spectrum.total_variance / spectrum.basis.n_features
    limits = np.clip(np.append(mean, values[:-1]) / _GAP, _EMPTY * mean, _FAINT * mean)
    return int(np.cumprod(values + spectrum.errors >= limits).sum())


def standard_scale(std: Floats, options: Options, *, unit_rows: bool) -> Floats:
    """Return what each column is divided by, unless the scaling is by largest values."""
    if options.scaling is None:
        return np.ones(len(std))
    least = _EMPTY * np.mean(std**2) if spares_empty(options, unit_rows=unit_rows) else 0.0
    return np.where(std > math.sqrt(least), std, 1.0)


def _relative_error(spectrum: Spectrum, k: int, eps: float) -> float:
    """Bound the relative error of the first k values of λ + ε that are not null."""
    errors = spectrum.errors[:k]
    # The floor makes the ratio 0 in a null direction, and keeps it finite in an unresolved one.
    floor = 1e-9 * errors + math.ulp(0)
    worst = float((errors / np.maximum(spectrum.eigenvalues[:k] + eps, floor)).max(initial=0))
    return math.inf if math.isnan(worst) else worst


def _count(spectrum: Spectrum, wanted: int | float | None) -> int | None:
    if not isinstance(wanted, float):
        return wanted or spectrum.basis.width
    rank = max(1, int(np.count_nonzero(~spectrum.null))) if spectrum.is_complete else None
    if wanted == 1:
        return rank
    total, roundoff = spectrum.total_variance, spectrum.basis.roundoff
    return count_for_variance(spectrum.eigenvalues, total, wanted, roundoff) or rank


def _eps(spectrum: Spectrum, k: int, options: Options) -> float:
    if options.eps == "auto":
        kept = spectrum.eigenvalues[: min(k, count_filled(spectrum, options))]
        return auto_eps(kept[kept > 0], spectrum.basis.n_independent)
    if isinstance(options.eps, str):
        return share_of(options.eps) * spectrum.total_variance / spectrum.basis.n_features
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


def project(spectrum: Spectrum, options: Options, choice: Choice) -> Projection:
    """Return the map that the options describe."""
    basis, k, eps = spectrum.basis, choice.k, choice.eps
    axes, variances = spectrum.axes[:k], spectrum.eigenvalues[:k] + eps
    gains, rest_gain, rotation = np.ones(k), 0.0, None
    if (filled := count_filled(spectrum, options)) < k:
        # An empty direction gets the gain of an average one, which keeps the map invertible.
        average = spectrum.total_variance / basis.n_features
        variances[filled:] += average * ~spectrum.null[filled:k]
    if options.whiten:
        gains = np.divide(1, np.sqrt(variances), out=np.zeros(k), where=variances > 0)
    keeps_all = not isinstance(options.n_components, float) and k == basis.width
    if options.rotates_back and keeps_all and eps > 0 and k < basis.n_features:
        rest_gain = 1 / math.sqrt(eps)
    if options.whiten == "cholesky":
        axes, gains, rotation = _cholesky(axes, variances, eps)
    return Projection(
        basis.mean,
        basis.mean_remainder,
        basis.scale,
        options.center_rows,
        axes,
        gains,
        rest_gain,
        options.rotates_back,
        rotation,
    )


def _cholesky(axes: Floats, variances: Floats, eps: float) -> tuple[Floats, Floats, Floats]:
    """Write L⁻¹ as PCA whitening and then a rotation: if √(Λ + ε) Uᵀ = QR, then L is Rᵀ."""
    k, n_features = axes.shape
    if eps == 0 and (k < n_features or not variances.all()):
        raise IsotropeError(
            f"Cholesky whitening needs a covariance of full rank, and this one has rank "
            f"{np.count_nonzero(variances):,} of {n_features:,}.\nGive eps (--eps) above 0, like "
            '"1%", leave out the redundant columns, or use whiten="zca".'
        )
    if k < n_features:
        rest = np.linalg.qr(axes.T, mode="complete").Q[:, k:].T
        axes, variances = np.vstack([axes, rest]), np.append(variances, np.full(len(rest), eps))
    spreads = np.sqrt(variances)
    rotation, upper = np.linalg.qr(spreads[:, None] * axes)
    return axes, 1 / spreads, rotation * np.sign(upper.diagonal())
