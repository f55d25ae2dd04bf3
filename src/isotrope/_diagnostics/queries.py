"""Draw rows at random as they stream past, and see the other rows as a corpus."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isotrope._arrays import Array, library_of, output_type
from isotrope._base.layout import Layout
from isotrope._base.threads import allowed_threads
from isotrope._passes.scan import scan
from isotrope._rows.contract import Block, Rows, rows_per_block
from isotrope._rows.missing import NotFiniteError


@dataclass(frozen=True, eq=False)
class Drawn:
    """The positions and the values of some of `n_rows` rows, in random order."""

    positions: NDArray[np.intp]
    values: Array
    n_rows: int


def draw(rows: Rows, most: int, seed: int, *, skip_zeros: bool) -> Drawn:
    """Keep the rows with the lowest random keys, which do not depend on how the rows are cut up."""
    rng, n_rows, most = np.random.default_rng(seed), 0, min(most, rows.n_rows or most)
    keys, positions = np.full(most, np.inf), np.empty(most, np.intp)
    held = np.empty((most, rows.layout.size), output_type(rows.dtype))

    def checked(block: Block) -> Array:
        library = library_of(block.values)
        if not library.all_finite(block.values):
            raise NotFiniteError(block)
        return library.to_numpy(block.values)

    def take(values: Array) -> None:
        nonlocal n_rows
        new_keys = rng.random(len(values))
        at = np.flatnonzero(new_keys < keys.max())
        at = at[values[at].any(axis=1) | (not skip_zeros)]
        order = np.argpartition(np.append(keys, new_keys[at]), most - 1)
        entering, leaving = order[:most], order[most:]
        at, slots = at[entering[entering >= most] - most], leaving[leaving < most]
        keys[slots], positions[slots], held[slots] = new_keys[at], n_rows + at, values[at]
        n_rows += len(values)

    size, workers = rows_per_block(rows), allowed_threads()
    scan(rows, checked, take, size=size, workers=workers, task="Drawing queries")
    order = np.argsort(keys)[: np.isfinite(keys).sum()]
    return Drawn(positions[order], held[order], n_rows)


class Corpus(Rows):
    """The `n_rows` flat rows of a source that are not at the ascending positions `held_out`."""

    def __init__(self, source: Rows, held_out: NDArray[np.intp], n_rows: int) -> None:
        self._source, self._held_out, self.n_rows = source, held_out, n_rows
        self.layout = Layout((source.layout.size,), source.layout.names)
        self.dtype, self.density = source.dtype, source.density

    @property
    def unit_roundoff(self) -> float:
        return self._source.unit_roundoff

    def blocks(self, size: int) -> Iterator[Block]:
        read = 0
        for block in self._source.blocks(size):
            start, read = read, read + block.values.shape[0]
            first, last = np.searchsorted(self._held_out, [start, read])
            kept = np.delete(np.arange(read - start), self._held_out[first:last] - start)
            if len(kept):
                values = block.values[kept] if last > first else block.values
                yield Block(values, start - int(first))
