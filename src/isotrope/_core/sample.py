"""A few rows from all over the data, for the limit of Q. They are never saved or pickled."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import Array, Floats, backend_of

_GOLDEN = (math.sqrt(5) - 1) / 2
_MANY = 1 << 40


class Sample(NamedTuple):
    """Pieces of stored rows with their keys. A row's key is as likely to be small in any block.

    So the sample of all the rows is the `size` rows with the smallest keys.
    """

    pieces: list[NDArray[Any]]
    keys: Floats
    size: int

    def rows(self) -> NDArray[Any]:
        return np.concatenate(self.pieces)[np.argsort(self.keys, kind="stable")[: self.size]]


def draw_sample(values: Array, start: int, length: int, n_rows: int | None) -> Sample:
    """Take a block's share of the sample of `n_rows` rows. `length` counts its dropped rows too."""
    n_kept, n_features = values.shape
    # Enough rows for quantiles, as long as they cost little beside the pass.
    share = (n_rows or _MANY) // 16
    cheap = max((1 << 17) // n_features, share, 128 * (share >= 48))
    size = max(8, min(cheap, 2048, (1 << 20) // n_features))
    count = min(n_kept, math.ceil(size * length / (n_rows or start + length)))
    # Steps of the golden ratio visit every row once, and fall in with no period of the data.
    step = round(n_kept * _GOLDEN)
    while math.gcd(step, n_kept) > 1:
        step += 1
    turns, phase = np.arange(count), (start + 1) * _GOLDEN % 1
    chosen = values[(turns * step + int(phase * n_kept)) % n_kept]
    return Sample([backend_of(chosen).to_numpy(chosen)], (turns + phase) / n_kept, size)


def merge_samples(samples: Sequence[Sample]) -> Sample:
    """Return the sample of all the rows together. Rows are copied only once many have gathered."""
    pieces = [piece for sample in samples for piece in sample.pieces]
    keys = np.concatenate([sample.keys for sample in samples])
    merged = Sample(pieces, keys, max(sample.size for sample in samples))
    if len(keys) <= 2 * merged.size:
        return merged
    return Sample([merged.rows()], np.sort(keys)[: merged.size], merged.size)
