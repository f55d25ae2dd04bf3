"""`robust=True`: find the rows that a fit should leave out, by a loop of weighted fits.

1. Start from rows that are shrunk to at most the median length, so that none can pull an axis.
   Keep the rows that are near both that fit's centre and its components.
2. Refit on the 75% of the rows that are nearest by T² and Q, until that set settles.
3. Take back the rows that are within limits set by the kept ones, until that set settles too.
"""

from collections.abc import Callable

import numpy as np

from isotrope._api.distances import Distances
from isotrope._api.model import Model
from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import Options
from isotrope._core.rows import Rows

_CORE_SHARE = 0.75
# Only a few ordinary rows in 1,000 lie further out, so the final fit needs no rescaling.
_LIMIT = 3.09
_STARTING_FITS, _MOST_FITS = 5, 20
# A set has settled once no more than this share of the rows enters or leaves it.
_SETTLED = 0.002


def robust_weights(
    refit: Callable[[Floats | None], Model], rows: Rows, weights: Floats | None, options: Options
) -> tuple[Floats, int]:
    """Return the weights with 0 for each outlier, and the number of outliers.

    `refit` fits the rows with the weights that it is given: with the options' number of components,
    centring, scaling and missing values, with ddof=0, and without whitening or rotation.
    """
    if not isinstance(k := options.n_components, int):
        raise IsotropeError(
            "A robust fit measures distances from a fixed number of components.",
            Remedy("Give a whole number, such as", n_components=2),
        )
    if not rows.repeatable:
        raise IsotropeError(
            "A robust fit reads the rows many times, and these can be read only once.",
            "Give an array, a data frame or a file.",
        )
    if rows.distributed:
        raise IsotropeError(
            "A robust fit weighs each row, which cannot be done on a cluster.",
            "Give the files themselves, or an array on this machine.",
        )
    model = refit(weights)
    if model.n_samples < 2 * (k + 1):
        raise IsotropeError(
            f"A robust fit of {k:,} components needs at least {2 * (k + 1):,} rows, and there "
            f"are {model.n_samples:,}.",
            Remedy("Ask for fewer with", n_components=...),
        )
    lengths = _distances(model, rows, 0)[1]
    # Incomplete rows keep their weight in the fit, which drops and counts them itself.
    unscored = np.isnan(lengths)
    weights = np.ones(len(lengths)) if weights is None else weights
    counted = np.where(unscored, 0, weights)
    for _ in range(_STARTING_FITS):
        # Where most rows are the same, the weights would shrink the others to nothing.
        if (median := _quantile(lengths, counted, 0.5)) <= 1e-20 * np.nanmax(lengths):
            break
        model = refit(weights * median / np.fmax(lengths, median))
        lengths = _distances(model, rows, 0)[1]
    # A tight cluster can draw an axis even so, and then looks ordinary by T² and Q alone.
    scores = _outlyingness(model, rows, counted)
    kept = unscored | (
        (scores <= _quantile(scores, counted, _CORE_SHARE))
        & (lengths <= _quantile(lengths, counted, _CORE_SHARE))
    )
    model = refit(weights * kept)
    for limit in (-np.inf, _LIMIT):
        for _ in range(_MOST_FITS):
            scores = _outlyingness(model, rows, counted * kept)
            nearest = unscored | (scores <= max(limit, _quantile(scores, counted, _CORE_SHARE)))
            changed, kept = counted @ (nearest != kept), nearest
            model = refit(weights * kept)
            if changed <= _SETTLED * counted.sum():
                break
    return weights * kept, int(np.count_nonzero(counted * ~kept))


def _outlyingness(model: Model, rows: Rows, fitted: Floats) -> Floats:
    """Return the larger of T² and Q, each in standard deviations above the fitted rows' median.

    The cube root of either is close to normal (Wilson and Hilferty).
    """
    t2, q = _distances(model, rows)
    # The axes lean towards the fitted rows by their leverage, which would favour those rows.
    leverage = (1 + t2) / fitted.sum()
    factor = np.where(fitted > 0, np.maximum(1 - leverage, 1e-9), 1 + leverage)
    scores = []
    for distances, unit in (t2 / np.minimum(factor, 1), 1), (q / factor, model.total_variance):
        roots = np.cbrt(distances / (unit or 1))
        median, upper = (_quantile(roots, fitted, share) for share in (0.5, 0.8413))
        # Where the components explain the rows exactly, Q is only rounding.
        scores.append((roots - median) / max(upper - median, 1e-4))
    return np.asarray(np.maximum(*scores))


def _distances(model: Model, rows: Rows, k: int | None = None) -> Floats:
    distances, parts = Distances(model, rows, k), list[tuple[Floats, Floats]]()
    distances.scan(distances.of, lambda measured: parts.append(measured[:2]))
    return np.hstack(parts)


def _quantile(values: Floats, weights: Floats, share: float) -> float:
    used = weights > 0
    return float(np.quantile(values[used], share, weights=weights[used], method="inverted_cdf"))
