"""Draw queries from rows that stream past, and see the other rows as a corpus."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isotrope._arrays import Array, Floats, library_of
from isotrope._passes.scan import scan
from isotrope._rows.contract import Block, Rows, rows_per_block
from isotrope._rows.missing import NotFiniteError

# Queries take at most one row in this many, so that the corpus still stands for the data.
_ROWS_PER_QUERY = 5


@dataclass(frozen=True, eq=False)
class Queries:
    """The ascending positions and the values of some of `n_rows` rows."""

    positions: NDArray[np.intp]
    values: Floats
    n_rows: int


def draw_queries(rows: Rows, most: int, seed: int, *, skip_zeros: bool) -> Queries:
    """Keep the rows with the lowest random keys, which do not depend on how the rows are cut up."""
    rng = np.random.default_rng(seed)
    keys, positions = np.empty(0), np.empty(0, np.intp)
    chosen: dict[int, Array] = {}
    n_rows = 0

    def checked(block: Block) -> Array:
        library = library_of(block.values)
        if not library.all_finite(block.values):
            raise NotFiniteError(block)
        return library.to_numpy(block.values)

    def take(values: Array) -> None:
        nonlocal keys, positions, chosen, n_rows
        eligible = np.flatnonzero(values.any(axis=1) | (not skip_zeros))
        keys = np.append(keys, rng.random(len(values))[eligible])
        lowest = np.argsort(keys)[:most]
        keys, positions = keys[lowest], np.append(positions, n_rows + eligible)[lowest]
        chosen = {
            at: chosen[at] if at < n_rows else values[at - n_rows].astype(np.float64)
            for at in positions.tolist()
        }
        n_rows += len(values)

    scan(rows, checked, take, size=rows_per_block(rows), workers=1, task="Drawing queries")
    positions = np.sort(positions[: max(1, n_rows // _ROWS_PER_QUERY)])
    return Queries(positions, np.array([chosen[at] for at in positions.tolist()]), n_rows)


class Corpus(Rows):
    """The rows of a source other than the queries."""

    def __init__(self, source: Rows, queries: Queries) -> None:
        self._source, self._positions = source, queries.positions
        self.layout, self.dtype, self.density = source.layout, source.dtype, source.density
        self.n_rows = queries.n_rows - len(queries.positions)

    @property
    def unit_roundoff(self) -> float:
        return self._source.unit_roundoff

    def blocks(self, size: int) -> Iterator[Block]:
        read = 0
        for block in self._source.blocks(size):
            start, read = read, read + block.values.shape[0]
            first, last = np.searchsorted(self._positions, [start, read])
            kept = np.delete(np.arange(read - start), self._positions[first:last] - start)
            if len(kept):
                values = block.values[kept] if last > first else block.values
                yield Block(values, start - int(first))
