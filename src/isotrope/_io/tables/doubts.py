"""Signs that some numbers in a table are not measurements. They only ever stop a fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._core.rows import Block, Rows

AS_COVARIANCE = Remedy(
    "If it is one, use Moments.from_covariance, or give the number of samples behind it as",
    covariance=...,
)
PROBES = 8
"""A few columns are enough to show that a row is a total, or is neither blank nor a header."""

END_SAMPLES = 100
_MANY_FEATURES, _FEWEST_OTHERS = 10, 3
_DECIMALS = [round(10**digits - 10.0**-places, 3) for digits in range(2, 10) for places in range(4)]
_SURVEYS = [
    int(stem * size + last) for size in range(2, 7) for stem, last in ("77", "88", "97", "98")
]
# The limits of types, and the fill values of well logs, climate models and netCDF.
_FILLS = [32767, 32768, 65535, 2**31 - 1, 2**31, 999.25, 1e20, 1e30, 9.96921e36, 3.4028235e38]
# These are ordinary amounts and levels too, so they count only if they repeat, and the rest varies.
_ROUND = [-100, -200, -1000]
_CODES = np.sort([-9, -9.99, *_ROUND, *np.outer([1, -1], [*_DECIMALS, *_SURVEYS, *_FILLS]).flat])


def refusing_codes(blocks: Iterator[Block], rows: Rows) -> Iterator[Block]:
    """Pass on the blocks, and then stop at a code such as -999 far outside its column."""
    lows = highs = np.full(rows.layout.size, np.nan)
    codes, n_rows = _CODES.astype(np.promote_types(rows.dtype, np.float32)), 0
    # For each feature and code: its first row, and how often it occurs.
    found: dict[tuple[int, float], list[int]] = {}
    for block in blocks:
        low, high = np.array([np.fmin.reduce(block.values), np.fmax.reduce(block.values)], float)
        nearest = codes.take(np.searchsorted(codes, [low, high]), mode="clip")
        for feature in np.flatnonzero((nearest == [low, high]).any(axis=0)).tolist():
            rest = block.values[:, feature].astype(float)
            # A column may have several codes, each beyond the next.
            for extreme in (np.fmin, np.fmax):
                while (value := extreme.reduce(rest)) in codes:
                    hits, code = np.flatnonzero(rest == value), _CODES[codes == value][0]
                    found.setdefault((feature, code), [n_rows + int(hits[0]), 0])[1] += len(hits)
                    rest[hits] = np.nan
            low[feature], high[feature] = np.fmin.reduce(rest), np.fmax.reduce(rest)
        lows, highs, n_rows = np.fmin(lows, low), np.fmax(highs, high), n_rows + len(block.values)
        yield block
    far = []
    for (feature, code), (row, count) in found.items():
        low, high = lows[feature], highs[feature]
        # One large count may well happen to be 99 or 999, so it must lie further out.
        is_far = max(low - code, code - high) > (high - low) * (2 if count > 1 else 10)
        if code in _ROUND:
            is_code = is_far and count > 1 and high > low
        else:
            is_code = is_far or (code <= -99 and low >= 0)
        if is_code and n_rows - count > _FEWEST_OTHERS:
            far.append((f"{code:.12g}", row, feature))
    if far:
        raise IsotropeError(
            f"{far[0][0]} lies far outside the rest of its column.",
            Remedy("If it is a code for a missing value, give", na=sorted({hit[0] for hit in far})),
            Remedy("If it is a real value, name the features with", columns=...),
            place=rows.place(*far[0][1:]),
        )


def column_sums(samples: Any) -> Any:
    """Sum the first few features, so that a total can be told."""
    with np.errstate(all="ignore"):
        return np.nansum(samples[:, :PROBES], axis=0, dtype=float)


def doubtful_end(samples: Any, sums: Any) -> tuple[int, str]:
    """Say how many of the samples at one end are doubtful, and why. `sums` are those of all."""
    if len(samples) <= _FEWEST_OTHERS:
        return 0, ""
    probes = samples[:, :PROBES].astype(float)
    # Among few or sparse numbers, such a sum may be chance.
    tells = np.count_nonzero(probes[0]) > 1 and probes[1:].any(axis=1).sum() > _FEWEST_OTHERS
    if tells and np.allclose(probes[0], sums / 2, rtol=1e-3, atol=0):
        return 1, "is the sum of the other samples."
    return _count_unlike(samples), "holds most of the variance, and is unlike the others."


def _count_unlike(samples: Any) -> int:
    """Count the first samples that hold most of the variance and are unlike the others.

    Such a sample lies far from the others in most features, and is no mere multiple of their mean,
    as a large town among villages is. It is rather an axis, or the lengths of genes.
    """
    if samples.shape[1] < _MANY_FEATURES:
        return 0
    samples = samples[:, :: 1 + samples.shape[1] // 2000].astype(float)
    samples = samples[:, np.isfinite(samples[0])]
    samples = samples[np.isfinite(samples).mean(axis=1) > 0.5] if samples.size else samples[:0]
    # Two or three such samples would hide each other.
    for count in (3, 2, 1):
        others = samples[count:]
        if len(others) >= _FEWEST_OTHERS * count and _are_unlike(samples[:count], others):
            return count
    return 0


def _are_unlike(samples: Any, others: Any) -> bool:
    known = np.isfinite(others)
    n_known = np.maximum(known.sum(axis=0), 1)
    with np.errstate(all="ignore"):
        mean = others.sum(axis=0, where=known) / n_known
        variance = ((others - mean) ** 2).sum(axis=0, where=known) / n_known
        squares = (samples - mean) ** 2
        is_large = squares.sum(axis=1) > max(len(others), 25) * variance.sum()
        if not (is_large & ((squares > 9 * variance).mean(axis=1) > 0.5)).all():
            return False
        is_axis = runs_one_way(samples) & ~runs_one_way(mean)
        return bool((is_axis | ~(np.corrcoef(samples, mean)[-1, :-1] > 0.8)).all())


def runs_one_way(rows: Any) -> Any:
    """Which rows rise, or fall, from each cell to the next."""
    later, earlier = rows[..., 1:], rows[..., :-1]
    return (later > earlier).all(axis=-1) | (later < earlier).all(axis=-1)


def are_years(values: Any) -> bool:
    """Whether all the values are whole numbers that could be years."""
    return are_whole_within(values, 1800, 2100)


def are_whole_within(values: Any, low: int, high: int) -> bool:
    """Whether all the values are whole numbers from `low` to `high`."""
    return bool(((values >= low) & (values <= high) & (values == np.round(values))).all())
