"""How many components to keep, ε, and whether the spectrum is accurate enough for them.

For a fraction, k is the smallest with (λ₁ + … + λₖ) / trace Σ ≥ fraction. For "parallel", it
is the number of leading eigenvalues that are above chance.
"""

import math
from dataclasses import dataclass

import numpy as np

from isotrope._backends import ROUNDOFF_32, Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import Options, share_of
from isotrope._base.plan import PROMISE
from isotrope._core.parallel_analysis import count_above_chance, parallel_thresholds
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import Statistics

# A direction is empty below the first share of the mean eigenvalue, and also below the second
# after a fall by the factor.
_EMPTY, _FAINT, _FALL = 1e-6, 1e-4, 100


@dataclass(frozen=True)
class Choice:
    """The k and ε that the options come to, and the bound on the kept λ + ε's relative error."""

    k: int
    eps: float
    error: float


def count_wanted(values: Floats, total: float, stats: Statistics, options: Options) -> int | None:
    """Return how many of these leading eigenvalues the options keep; None if there is no end yet.

    Solvers ask this of their estimates, to know how many axes to find.
    """
    if (wanted := options.n_components) == "parallel":
        return count_above_chance(values, stats, options)
    if isinstance(wanted, float):
        return count_for_variance(values, total, wanted, stats.roundoff) if wanted < 1 else None
    return wanted


def _count_real(spectrum: Spectrum, options: Options) -> int | None:
    """Return k by parallel analysis, which must also know the first eigenvalue that falls short."""
    values, errors = spectrum.eigenvalues, spectrum.errors
    k = count_above_chance(values - errors, spectrum.stats, options)
    if k == len(values):
        return k if spectrum.is_complete else None
    threshold = parallel_thresholds(spectrum.stats, options)[k]
    if errors[k] > max(PROMISE * values[k], threshold - values[k]):
        return None
    if not k:
        standardise = Remedy("If the columns are in different units, use", scale="std")
        raise IsotropeError(
            f"Parallel analysis finds no real component: the first eigenvalue is {values[0]:.4g}, "
            f"and independent columns reach {threshold:.4g} by chance.",
            Remedy("To keep some all the same, give a number such as", n_components=2),
            *[standardise] * (options.scaling != "std"),
        )
    return k


def count_for_variance(
    eigenvalues: Floats, total: float, fraction: float, roundoff: float
) -> int | None:
    """Return the smallest k with (λ₁ + … + λₖ) / total ≥ fraction, or None if there is none."""
    # An exact tie, such as two equal variances at 0.5, must not depend on rounding.
    allowance = 2 * min(roundoff, ROUNDOFF_32) + 1e-13
    reached = np.cumsum(eigenvalues) >= total * (fraction - min(allowance, (1 - fraction) / 2))
    return int(reached.argmax()) + 1 if reached.any() else None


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


def _regulariser(spectrum: Spectrum, k: int, options: Options) -> float:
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


def choose(spectrum: Spectrum, options: Options) -> Choice:
    """Choose k and ε. The error is infinite if the spectrum has too few axes."""
    if options.n_components == "parallel":
        k = _count_real(spectrum, options)
    elif isinstance(options.n_components, float):
        k = count_wanted(spectrum.eigenvalues, spectrum.total_variance, spectrum.stats, options)
        if k is None and spectrum.is_complete:
            k = max(1, int(np.count_nonzero(~spectrum.null)))
    else:
        k = options.n_components or spectrum.stats.width
    if k is None or k > len(spectrum.axes):
        return Choice(k or 0, 0.0, math.inf)
    eps = _regulariser(spectrum, k, options) if options.whiten else 0.0
    # ε cannot help to tell the rank, which is what a fraction of 1 keeps.
    keeps_rank = isinstance(options.n_components, float) and options.n_components == 1
    judged = k if keeps_rank or not options.whiten else min(k, count_occupied(spectrum, options))
    errors, values = spectrum.errors[:judged], spectrum.eigenvalues[:judged]
    # The floor makes the ratio 0 in a null direction, and keeps it finite in an unresolved one.
    values = np.maximum(values if keeps_rank else values + eps, 1e-9 * errors + math.ulp(0))
    relative = errors / values
    worst = relative.item(relative.argmax()) if judged else 0.0
    return Choice(k, eps, math.inf if math.isnan(worst) else worst)
