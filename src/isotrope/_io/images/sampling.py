"""Draw positions uniformly, in memory proportional to the number drawn."""

import numpy as np
from numpy.typing import NDArray

# The most that a draw holds at once for each position that it returns.
BYTES_PER_DRAW = 40


def draw_positions(rng: np.random.Generator, total: int, count: int) -> NDArray[np.int64]:
    """Return `count` sorted numbers below `total`. None repeats until all have been drawn."""
    rounds, rest = divmod(count, total)
    if not rounds and 2 * rest <= total:
        return _distinct(rng, total, rest)
    # Here `total` is below 2·count, so a tally of every position is affordable.
    if 2 * rest <= total:
        tally = np.full(total, rounds)
        tally[_distinct(rng, total, rest)] += 1
    else:
        tally = np.full(total, rounds + 1)
        tally[_distinct(rng, total, total - rest)] -= 1
    return np.repeat(np.arange(total), tally)


def _distinct(rng: np.random.Generator, total: int, count: int) -> NDArray[np.int64]:
    """Redraw repeats until none is left. With count ≤ total / 2, each round halves them."""
    # Generator.choice would list every position once count passes 5% of total.
    chosen = np.empty(0, np.int64)
    while len(chosen) < count:
        chosen = np.concatenate([chosen, np.sort(rng.integers(total, size=count - len(chosen)))])
        chosen.sort(kind="stable")
        chosen = chosen[np.append(True, chosen[1:] != chosen[:-1])]
    return chosen
