"""Draw rows at random as they stream past, and see the other rows as a corpus."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import Array, backend_of, output_type
from isotrope._base.layout import Layout
from isotrope._core.missing import NotFiniteError
from isotrope._core.reservoir import Reservoir
from isotrope._core.rows import Block, DerivedRows, Rows, Schema, rows_per_block
from isotrope._core.scan import scan


@dataclass(frozen=True, eq=False)
class Drawn:
    """The positions and the values of some of `n_rows` rows, in random order."""

    positions: NDArray[np.intp]
    values: Array
    n_rows: int


def draw(rows: Rows, most: int, seed: int, *, skip_zeros: bool) -> Drawn:
    """Draw at most `most` rows, in one pass."""
    rng, n_rows, dtype = np.random.default_rng(seed), 0, output_type(rows.dtype)
    reservoir = Reservoir(min(most, rows.n_rows or most))

    def checked(block: Block) -> Array:
        backend = backend_of(block.values)
        if not backend.all_finite(block.values):
            raise NotFiniteError(block)
        return backend.to_numpy(block.values)

    def take(values: Array) -> None:
        nonlocal n_rows
        keys = rng.random(len(values))
        if skip_zeros:
            low = reservoir.candidates(keys)
            keys[low[~values[low].any(axis=1)]] = np.nan
        reservoir.offer(
            keys,
            lambda chosen: {
                "positions": n_rows + chosen,
                "values": values[chosen].astype(dtype, copy=False),
            },
        )
        n_rows += len(values)

    scan(rows, checked, take, size=rows_per_block(rows), task="Drawing queries")
    if not (held := reservoir.columns()):
        return Drawn(np.empty(0, np.intp), np.empty((0, rows.layout.size), dtype), n_rows)
    return Drawn(held["positions"], held["values"], n_rows)


def corpus(rows: Rows, held_out: NDArray[np.intp], n_rows: int) -> Rows:
    """Return the `n_rows` flat rows that are not at the ascending positions `held_out`."""

    def blocks(size: int) -> Iterator[Block]:
        read = 0
        for block in rows.blocks(size):
            start, read = read, read + block.values.shape[0]
            first, last = np.searchsorted(held_out, [start, read])
            kept = np.delete(np.arange(read - start), held_out[first:last] - start)
            if len(kept):
                yield Block(
                    block.values[kept] if last > first else block.values, start - int(first)
                )

    layout = Layout((rows.layout.size,), rows.layout.names)
    flat = {"layout": layout, "schema": Schema(), "n_originals": None, "distributed": False}
    return DerivedRows(rows, blocks).described(n_rows=n_rows, **flat)
