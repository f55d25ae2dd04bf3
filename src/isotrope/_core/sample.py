"""A few rows from all over the data, for what sums cannot tell.

They are gathered during a pass, and are never saved or pickled.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isotrope._backends import Array, Floats, backend_of
from isotrope._core.rows import Block

_GOLDEN = (math.sqrt(5) - 1) / 2
_MANY = 1 << 40


@dataclass(frozen=True, eq=False)
class Sample:
    """Stored rows with keys. A row's key is as likely to be small in any block.

    So samples merge by keeping the `size` rows with the smallest keys.
    """

    rows: Array
    keys: Floats
    size: int

    @classmethod
    def of(cls, block: Block, n_rows: int | None) -> "Sample":
        """Take a block's share of the sample of `n_rows` rows."""
        values, (length, n_features) = block.values, block.values.shape
        # Enough rows for quantiles, as long as they cost little beside the pass.
        share = (n_rows or _MANY) // 16
        cheap = max((1 << 17) // n_features, share, 128 * (share >= 48))
        size = max(8, min(cheap, 2048, (1 << 20) // n_features))
        if n_rows == length <= size and isinstance(values, np.ndarray):
            return cls(values.copy(), np.arange(length) * _GOLDEN % 1, size)
        seen = block.start + length + block.dropped if n_rows is None else n_rows
        count = min(length, math.ceil(size * (length + block.dropped) / seen))
        # Steps of the golden ratio visit every row once, and fall in with no period of the data.
        step = round(length * _GOLDEN)
        while math.gcd(step, length) > 1:
            step += 1
        turns, phase = np.arange(count), (block.start + 1) * _GOLDEN % 1
        chosen = values[(turns * step + int(phase * length)) % length]
        return cls(backend_of(chosen).to_numpy(chosen), (turns + phase) / length, size)


def merge_samples(samples: Sequence[Sample]) -> Sample:
    """Return the sample of all the rows together."""
    keys, size = np.concatenate([each.keys for each in samples]), max(s.size for s in samples)
    chosen = np.argsort(keys, kind="stable")[:size]
    return Sample(np.concatenate([each.rows for each in samples])[chosen], keys[chosen], size)


def float32_votes(rows: Array) -> Floats | None:
    """Count each column's float64 values that were rounded to float32; −inf where none were.

    Such a value fills float32's 24 bits and stops there. Counts, halves and quarters are exact,
    even if they do. One value that stops a little further on shows that the others are exact too.
    """
    if rows.dtype != np.float64:
        return None
    fractions = rows.view(np.uint64)
    if (beyond := fractions << (12 + 35)).all():
        return None
    in_float32 = fractions << (12 + 23) == 0
    fills_it = in_float32 & (fractions << (12 + 19) != 0)
    is_exact = (np.abs(rows) < 2**24) & (4 * rows == np.rint(4 * rows))
    votes = (fills_it & ~is_exact).sum(axis=0, dtype=np.float64)
    votes[((beyond == 0) & ~in_float32).any(axis=0)] = -np.inf
    return np.asarray(votes) if votes.any() else None


def unit_share(rows: Array) -> float:
    """Return the share of rows of one length, as after normalising them or a layer norm.

    A large offset, an intercept or a one-hot code gives rows one length too, and does not count.
    """
    values = rows.astype(np.float64, copy=False)
    squares = np.einsum("ij,ij->i", values, values)
    ordered = sorted(squares.tolist())
    usual = ordered[len(ordered) // 2]
    if not 0.98 * ordered[-1 - len(ordered) // 4] < ordered[len(ordered) // 4] < 1e300:
        return 0.0
    is_one_cell = np.median(np.abs(values).max(axis=1)) > 0.99 * math.sqrt(usual)
    if is_one_cell or values.var(axis=0).sum() < 1e-3 * usual:
        return 0.0
    return float((np.abs(squares / usual - 1) < 0.02).mean())


def count_originals(rows: Array, n_rows: int) -> int:
    """Return how many rows there are apart from copies, if they are too few to whiten exactly.

    Rows of categories coincide by chance. Rows with many levels in one column are copies.
    """
    n_features = rows.shape[1]
    most = min(2 * n_features, len(rows) - 1 if len(rows) == n_rows else len(rows) // 2)
    head = rows[: 2 * most + 8].astype(np.float64, copy=False)
    # Rows of different lengths are different rows, which settles it for nearly all data.
    if len(set(np.einsum("ij,ij->i", head, head).tolist())) > most:
        return n_rows
    copies: dict[bytes, list[int]] = {}
    for at, row in enumerate(rows):
        copies.setdefault(row.tobytes(), []).append(at)
        if len(copies) > 2 * n_features:
            return n_rows
    # Rows that were met only once stand for others that were not met (Good and Turing).
    n_single = sum(len(each) == 1 for each in copies.values())
    if len(copies) == n_rows or (len(rows) < n_rows and 10 * n_single > len(copies)):
        return n_rows
    ordered = np.sort(rows[[each[0] for each in copies.values()]], axis=0)
    n_levels = 1 + (ordered[1:] != ordered[:-1]).sum(axis=0).max()
    return len(copies) if n_levels >= 8 else n_rows
