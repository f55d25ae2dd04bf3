"""Keep the rows with the lowest keys as they stream past: with random keys, a uniform sample."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import Floats

Columns: TypeAlias = dict[str, NDArray[Any]]


class Reservoir:
    """At most `size` rows. Which they are does not depend on how the rows are cut into blocks."""

    def __init__(self, size: int) -> None:
        # The keys ascend, and each has a slot in the columns, so that a held row never moves.
        self._keys, self._slots = np.full(size, np.inf), np.arange(size)
        self._held: Columns = {}

    def candidates(self, keys: Floats) -> NDArray[np.intp]:
        """Return the positions of the keys that are low enough to enter. NaN never is."""
        return np.flatnonzero(keys < self._keys[-1])

    def offer(self, keys: Floats, describe: Callable[[NDArray[np.intp]], Columns]) -> None:
        """Take what `describe` says of the rows that enter. On a tie, the earlier row wins."""
        size, low = len(self._keys), self.candidates(keys)
        if not len(low):
            return
        merged = np.append(self._keys, keys[low])
        staying = np.argsort(merged, kind="stable")[:size]
        entering = staying[staying >= size]
        # Those with the highest keys make room.
        freed = self._slots[size - len(entering) :]
        slots = np.append(self._slots, np.zeros_like(low))
        slots[entering] = freed
        self._keys, self._slots = merged[staying], slots[staying]
        for name, cells in describe(low[entering - size]).items():
            held = self._held.get(name)
            if held is None:
                held = np.zeros((size, *cells.shape[1:]), cells.dtype)
            self._held[name] = held.astype(np.result_type(held, cells), copy=False)
            self._held[name][freed] = cells

    def columns(self) -> Columns:
        """Return the rows in the order of their keys. There are no columns without rows."""
        return {name: held[self._slots[self._keys < np.inf]] for name, held in self._held.items()}
