"""Signs that some numbers in a table are not measurements. They only ever stop a fit."""

from collections import Counter
from typing import Any

import numpy as np

from isotrope._base.errors import Remedy

AS_COVARIANCE = Remedy(
    "If it is one, use Moments.from_covariance, or give the number of samples behind it as",
    covariance=...,
)
END_SAMPLES = 100
"""How many samples at either end of a table its first and last ones are compared with."""

_MANY_FEATURES = 10
_FEWEST_OTHERS = 3
_NINES = [round(10**digits - 10.0**-places, 3) for digits in range(2, 10) for places in range(4)]
_CODES = np.array([-9, -9.99, *(sign * code for code in [*_NINES, 8888, 9998] for sign in (1, -1))])


class CodeSearch:
    """Looks in each column for a code for missing values, such as -999, far outside the rest."""

    def __init__(self, width: int) -> None:
        self._low, self._high = np.full(width, np.nan), np.full(width, np.nan)
        self._counts: Counter[tuple[int, float]] = Counter()
        self._first_rows: dict[tuple[int, float], int] = {}
        self._n_rows = 0

    def add(self, values: Any) -> None:
        """Take in the next rows."""
        codes = _CODES.astype(np.promote_types(values.dtype, np.float32))
        low, high = np.fmin.reduce(values).astype(float), np.fmax.reduce(values).astype(float)
        has_code = np.isin([low, high], codes).any(axis=0)
        for feature in np.flatnonzero(has_code).tolist():
            rest = values[:, feature].astype(float)
            # A column may have several codes, each beyond the next.
            for extreme in (np.fmin, np.fmax):
                while (value := extreme.reduce(rest)) in codes:
                    rows = np.flatnonzero(rest == value)
                    key = (feature, float(_CODES[codes == value][0]))
                    self._counts[key] += len(rows)
                    self._first_rows.setdefault(key, self._n_rows + int(rows[0]))
                    rest[rows] = np.nan
            low[feature], high[feature] = np.fmin.reduce(rest), np.fmax.reduce(rest)
        self._low, self._high = np.fmin(self._low, low), np.fmax(self._high, high)
        self._n_rows += len(values)

    def found(self) -> tuple[int, int, float] | None:
        """Return the row, the feature and the value of a code, if the rows held one."""
        for (feature, code), count in self._counts.items():
            low, high = self._low[feature], self._high[feature]
            distance = max(low - code, code - high)
            # One large count may well happen to be 99 or 999, so it must lie further out.
            is_far = distance > (high - low) * (2 if count > 1 else 10)
            if (is_far or (code <= -99 and low >= 0)) and self._n_rows - count > _FEWEST_OTHERS:
                return self._first_rows[feature, code], feature, code
        return None


def count_unlike(samples: Any) -> int:
    """Count the first samples that hold most of the variance and are unlike the others.

    Such a sample lies far from the others in most features, and is no mere multiple of their mean,
    as a large town among villages is. It is rather an axis, or the lengths of genes.
    """
    if samples.shape[1] < _MANY_FEATURES:
        return 0
    samples = samples[:END_SAMPLES, :: 1 + samples.shape[1] // 2000].astype(float)
    samples = samples[:, np.isfinite(samples[0])]
    samples = samples[np.isfinite(samples).mean(axis=1) > 0.5] if samples.size else samples[:0]
    # Two or three such samples would hide each other.
    for count in (3, 2, 1):
        others = np.ma.masked_invalid(samples[count:])
        if len(others) >= _FEWEST_OTHERS * count:
            with np.errstate(all="ignore"):
                mean, variance = others.mean(axis=0).filled(0), others.var(axis=0).filled(0)
                if all(_is_unlike(row, mean, variance, len(others)) for row in samples[:count]):
                    return count
    return 0


def runs_one_way(rows: Any) -> Any:
    """Which rows rise, or fall, from each cell to the next."""
    later, earlier = rows[..., 1:], rows[..., :-1]
    return (later > earlier).all(axis=-1) | (later < earlier).all(axis=-1)


def _is_unlike(sample: Any, mean: Any, variance: Any, n_others: int) -> bool:
    squares = (sample - mean) ** 2
    if not (
        squares.sum() > max(n_others, 25) * variance.sum() and (squares > 9 * variance).mean() > 0.5
    ):
        return False
    is_axis = runs_one_way(sample) and not runs_one_way(mean)
    return bool(is_axis or not np.corrcoef(sample, mean)[0, 1] > 0.8)
