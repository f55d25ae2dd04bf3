"""Draw rows at random as they stream past, and see the other rows as a corpus."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isotrope._arrays import Array, library_of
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
    rng, n_rows, highest_key = np.random.default_rng(seed), 0, 1.0
    held = [(np.empty(0), np.empty(0, np.intp), np.empty((0, rows.layout.size), rows.dtype))]

    def checked(block: Block) -> Array:
        library = library_of(block.values)
        if not library.all_finite(block.values):
            raise NotFiniteError(block)
        return library.to_numpy(block.values)

    def keep_lowest() -> float:
        keys, positions, values = map(np.concatenate, zip(*held, strict=True))
        lowest = np.argsort(keys)[:most]
        held[:] = [(keys[lowest], positions[lowest], values[lowest])]
        return float(keys[lowest].max(initial=0))

    def take(values: Array) -> None:
        nonlocal n_rows, highest_key
        keys = rng.random(len(values))
        at = np.flatnonzero(keys < highest_key)
        at = at[values[at].any(axis=1) | (not skip_zeros)]
        if len(at):
            held.append((keys[at], n_rows + at, values[at]))
        if sum(len(part[0]) for part in held) > 1.5 * most:
            highest_key = keep_lowest()
        n_rows += len(values)

    size, workers = rows_per_block(rows), allowed_threads()
    scan(rows, checked, take, size=size, workers=workers, task="Drawing queries")
    keep_lowest()
    return Drawn(*held[0][1:], n_rows)


class Corpus(Rows):
    """The `n_rows` rows of a source that are not at the ascending positions `held_out`."""

    def __init__(self, source: Rows, held_out: NDArray[np.intp], n_rows: int) -> None:
        self._source, self._held_out, self.n_rows = source, held_out, n_rows
        self.layout, self.dtype, self.density = source.layout, source.dtype, source.density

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
