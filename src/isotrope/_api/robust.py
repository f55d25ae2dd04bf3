"""`robust=True`: find the rows that a fit should leave out, by a loop of weighted fits.

1. Start from rows that are shrunk to at most the median length, so that none can pull an axis.
   Keep the rows that are near both that fit's centre and its components.
2. Refit on the 75% of the rows that are nearest by T² and Q, until that set settles.
3. Take back the rows that are within limits set by the kept ones, until that set settles too.

Columns that are to be scaled keep one robust scale throughout. A scale that followed the kept rows
would shrink with each rare value that left, and drive out the next.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from isotrope._api.distances import Distances
from isotrope._api.model import Model
from isotrope._backends import Array, Floats, backend_of
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._core.rows import Rows, rows_per_block
from isotrope._solvers.job import Job

_CORE_SHARE = 0.75
# Only a few ordinary rows in 1,000 lie further out, so the final fit needs no rescaling.
_LIMIT = 3.09
_GAUSSIAN_QUARTILE = 0.6745
_STARTING_FITS, _MOST_FITS = 5, 20
# A set has settled once no more than this share of the rows enters or leaves it.
_SETTLED = 0.002
# Medians need whole columns in memory. A pass gathers this many of their values.
_MOST_VALUES = 1 << 24


def exclude_outliers(job: Job, fitted: Callable[[Job], Model]) -> int:
    """Give the job's outlying rows no weight, and return their number."""
    k, scale, weights = _checked_count(job), job.scale, job.preprocess.weights
    options = replace(
        job.options, whiten=None, rotate=None, normalize=False, scale=job.options.scaling, ddof=0
    )

    def refit(weights: Floats | None) -> Model:
        n_rows = job.n_rows if weights is None else len(weights)
        given = weights, scale, job.solver, job.memory_limit
        return fitted(Job(job.rows, job.layout, options, n_rows, *given))

    model = refit(weights)
    if model.n_samples < 2 * (k + 1):
        raise IsotropeError(
            f"A robust fit of {k:,} components needs at least {2 * (k + 1):,} rows, and there "
            f"are {model.n_samples:,}.",
            Remedy("Ask for fewer with", n_components=...),
        )
    # Incomplete rows keep their weight in the fit, which drops and counts them itself.
    unscored = np.isnan(_distances(model, job.rows, 0)[1])
    weights = np.ones(len(unscored)) if weights is None else weights
    counted = np.where(unscored, 0, weights)
    if options.scale in ("std", "maxabs"):
        scale, options = _robust_scale(job, counted), replace(options, scale="given")
        model = refit(weights)
    kept = _ordinary(model, lambda shares: refit(weights * shares), job.rows, counted, unscored)
    job.preprocess = replace(job.preprocess, weights=weights * kept)
    return int(np.count_nonzero(counted * ~kept))


def _checked_count(job: Job) -> int:
    """Return the number of components, or refuse what a robust fit cannot work with."""
    if not isinstance(k := job.options.n_components, int):
        raise IsotropeError(
            "A robust fit measures distances from a fixed number of components.",
            Remedy("Give a whole number, such as", n_components=2),
        )
    if not isinstance(job.source, Rows):
        fault = "these are moments"
    elif not job.source.repeatable:
        fault = "these can be read only once"
    elif job.source.distributed:
        fault = "these are on a cluster"
    else:
        return k
    raise IsotropeError(
        f"A robust fit weighs the rows themselves, in many passes, and {fault}.",
        Remedy("Give an array, a data frame or files, or leave out", robust=True),
    )


def _robust_scale(job: Job, weights: Floats) -> Floats:
    """Return each column's median distance from its median.

    Cells at the median do not count, so a column that is mostly zero gets the size of its values.
    """
    spreads = np.ones(job.n_features)
    width = max(1, min(_MOST_VALUES, job.memory // 32) // len(weights))
    for start in range(0, job.n_features, width):
        for feature, values in enumerate(_columns(job, slice(start, start + width)), start):
            if (known := weights * ~np.isnan(values)).any():
                sizes = np.abs(values - _quantile(values, known, 0.5))
                if (known := known * (sizes > 0)).any():
                    spreads[feature] = _quantile(sizes, known, 0.5) / _GAUSSIAN_QUARTILE
    return spreads


def _columns(job: Job, chosen: slice) -> Floats:
    """Return some columns as rows, with NaN for a missing cell unless that stands for 0."""
    parts = []
    for block in job.rows.blocks(rows_per_block(job.rows)):
        stored = block.values if job.options.center_rows else block.values[:, chosen]
        values = backend_of(stored).to_numpy(stored).astype(np.float64)
        values = np.nan_to_num(values) if job.options.missing == "zero" else values
        if job.options.center_rows:
            counts = np.maximum(np.count_nonzero(values == values, axis=1), 1)
            values = values[:, chosen] - (np.nansum(values, axis=1) / counts)[:, None]
        parts.append(values.T)
    return np.hstack(parts)


def _ordinary(
    model: Model, refit: Callable[[Array], Model], rows: Rows, counted: Floats, unscored: Array
) -> Array:
    """Return which rows to keep. `refit` takes the share of its weight that each row is to have."""
    lengths = _distances(model, rows, 0)[1]
    for _ in range(_STARTING_FITS):
        # Where most rows are the same, the weights would shrink the others to nothing.
        if (median := _quantile(lengths, counted, 0.5)) <= 1e-20 * np.nanmax(lengths):
            break
        model = refit(median / np.fmax(lengths, median))
        lengths = _distances(model, rows, 0)[1]
    # A tight cluster can draw an axis even so, and then looks ordinary by T² and Q alone.
    scores = _outlyingness(model, rows, counted)
    kept = unscored | (
        (scores <= _quantile(scores, counted, _CORE_SHARE))
        & (lengths <= _quantile(lengths, counted, _CORE_SHARE))
    )
    model = refit(kept)
    for limit in (-np.inf, _LIMIT):
        for _ in range(_MOST_FITS):
            scores = _outlyingness(model, rows, counted * kept)
            nearest = unscored | (scores <= max(limit, _quantile(scores, counted, _CORE_SHARE)))
            changed, kept = counted @ (nearest != kept), nearest
            model = refit(kept)
            if changed <= _SETTLED * counted.sum():
                break
    return np.asarray(kept)


def _outlyingness(model: Model, rows: Rows, fitted: Floats) -> Floats:
    """Return the larger of T² and Q, each in standard deviations above the fitted rows' median.

    The cube root of either is close to normal (Wilson and Hilferty).
    """
    t2, q = _distances(model, rows)
    # The axes lean towards each fitted row by its leverage, so estimate its distances without it.
    rest = np.where(fitted > 0, np.maximum(1 - (1 + t2) / fitted.sum(), 1e-9), 1)
    scores = []
    for distances, unit in (t2 / rest, 1), (q / rest**2, model.total_variance):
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
    values, weights = values[weights > 0], weights[weights > 0]
    # Equal weights need no sort.
    unequal = None if weights.min() == weights.max() else weights
    return float(np.quantile(values, share, weights=unequal, method="inverted_cdf"))
