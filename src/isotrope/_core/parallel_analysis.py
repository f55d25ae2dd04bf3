"""Horn's parallel analysis: the eigenvalues that independent columns give by chance.

The i-th threshold is the 95th percentile of λᵢ among normal data with the same number of rows and
the same variance in every column, which is what shuffling each column would give. No row is drawn:
the cost does not depend on n.
"""

import math
from functools import lru_cache

import numpy as np

from isotrope._backends import Array, Floats
from isotrope._base.options import Options
from isotrope._base.threads import on_one_thread
from isotrope._core.standardise import Statistics, column_variances

_LEVEL = 0.95
_DRAWS = 200
# A draw costs d³, and from about here the limit for large matrices is as good as the draws.
_MOST_SIMULATED = 100

# With x(r) the value that r eigenvalues are expected to exceed, the limit takes the threshold to be
# x(i − 0.9) + 1.36 (x(i − 0.9) − x(i − 0.5)). At the edge x(r) = −(3πr / 2)^⅔ in the units of the
# Tracy–Widom law, so for λ₁ that is the law's 95th percentile, 0.98.
_NEAR, _MIDDLE, _REACH = 0.9, 0.5, 1.36


def parallel_thresholds(stats: Statistics, options: Options) -> Floats:
    """Return a threshold for each of the min(n, d) eigenvalues, as a read-only array."""
    variances = np.sort(column_variances(stats, options))
    dof = stats.n_effective - options.center
    return _thresholds(variances[variances > 0].tobytes(), dof, stats.width, options.seed)


def count_above_chance(eigenvalues: Floats, stats: Statistics, options: Options) -> int:
    """Count the eigenvalues before the first that does not exceed its threshold."""
    thresholds = parallel_thresholds(stats, options)[: len(eigenvalues)]
    return int(np.cumprod(eigenvalues[: len(thresholds)] > thresholds).sum())


@lru_cache(maxsize=4)  # A fit asks at each of its steps.
def _thresholds(packed_variances: bytes, dof: int, width: int, seed: int) -> Floats:
    variances, thresholds = np.frombuffer(packed_variances)[::-1], np.zeros(width)
    if len(variances):
        # The floor is far below float64's rounding of the largest, and keeps fourth powers finite.
        relative, rank = np.maximum(variances / variances[0], 1e-40), min(dof, len(variances))
        is_small = len(variances) <= _MOST_SIMULATED
        found = _simulated(relative, dof, seed) if is_small else _in_the_limit(relative, dof)
        thresholds[:rank] = variances[0] * found[:rank]
    thresholds.flags.writeable = False
    return thresholds


def _simulated(variances: Floats, dof: int, seed: int) -> Floats:
    """Draw R of the QR of normal rows, whose entries are independent (Bartlett), and scale it."""
    rng, rank = np.random.default_rng(seed), min(dof, len(variances))
    factors = np.triu(rng.standard_normal((_DRAWS, rank, len(variances))))
    diagonal = np.arange(rank)
    factors[:, diagonal, diagonal] = np.sqrt(rng.chisquare(dof - diagonal, (_DRAWS, rank)))
    factors *= np.sqrt(variances) / np.linalg.norm(factors, axis=1, keepdims=True)
    # Threads only slow such small matrices down.
    eigenvalues = on_one_thread(lambda: np.linalg.eigvalsh(factors @ factors.mT))[:, ::-1]
    return np.asarray(np.quantile(eigenvalues, _LEVEL, axis=0))


def _in_the_limit(variances: Floats, dof: int) -> Floats:
    """Trace x(r) from the Marchenko–Pastur equation, more finely where it matters."""
    rank = min(dof, len(variances))
    # Variances that differ by far less than their sampling error count as one.
    _, group, counts = np.unique(
        np.round(4 * math.sqrt(dof) * np.log(variances)), return_inverse=True, return_counts=True
    )
    levels = np.bincount(group, variances) / counts

    def traced(positions: Floats) -> Floats:
        pieces = np.array_split(positions, 1 + len(positions) * len(levels) // 100_000)
        return np.hstack([_marchenko_pastur(piece, levels, counts, dof) for piece in pieces])

    reach = 2 * math.sqrt(variances @ variances / dof)
    curve = traced(np.array([-reach, 1 + reach]))
    while True:
        positions, values, ranks = curve
        steps, middles = -np.diff(np.minimum(ranks, rank)), (positions[:-1] + positions[1:]) / 2
        is_long = (steps > 0.02 * ranks[1:]) | (np.diff(values) > 0.01 * values[1:] + 1e-16)
        coarse = (steps > 0.02) & is_long & (positions[:-1] < middles) & (middles < positions[1:])
        if not coarse.any():
            break
        curve = np.insert(curve, np.flatnonzero(coarse) + 1, traced(middles[coarse]), axis=1)
    order, ranks = np.arange(1, rank + 1), np.maximum.accumulate(ranks[::-1])
    near, middle = (np.interp(order - back, ranks, values[::-1]) for back in (_NEAR, _MIDDLE))
    return np.asarray(np.maximum(near + _REACH * (near - middle), 0))


def _marchenko_pastur(positions: Floats, levels: Floats, counts: Array, n: int) -> Floats:
    """Return the rows a, x and r, with r eigenvalues expected above x, for each position a.

    With sums over the d variances t, and u = a + ib:

        Σ t² / |u − t|² = n, or else b = 0
        x = u + Σ t u / (u − t) / n
        π r = (n − d) arg u − n x b / |u|² + Σ arg(u − t)
    """
    distances, shares = positions[:, None] - levels, counts * levels**2 / n
    # One over the first sum is concave in b², so Newton's steps rise to the root from below.
    height = np.maximum((shares - distances**2).max(axis=1), 0)
    while True:
        inverse = 1 / (distances**2 + height[:, None])
        total = inverse @ shares
        if not (total > 1 + 1e-12).any():
            break
        height += np.maximum(total * (total - 1) / (inverse**2 @ shares), 0)
    b = np.sqrt(height)
    x = (
        positions
        + ((positions[:, None] * distances + height[:, None]) * inverse) @ (counts * levels) / n
    )
    angles = (n - counts.sum()) * np.arctan2(b, positions) + np.arctan2(
        b[:, None], distances
    ) @ counts
    pull = np.divide(n * x * b, positions**2 + height, out=np.zeros(len(b)), where=b > 0)
    return np.array([positions, x, (angles - pull) / np.pi])
