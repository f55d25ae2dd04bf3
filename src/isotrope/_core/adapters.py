"""Rows that pass through an edit, and rows with their weights attached."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from isotrope._backends import Floats, backend_of
from isotrope._base.errors import IsotropeError
from isotrope._core.rows import Adapter, Block, Rows

T = TypeVar("T")


def _unchanged(_source: Rows, block: Block) -> Block:
    return block


class EditedRows(Adapter):
    """A source whose blocks pass through `edit(source, block)`. `n_rows` is an upper bound.

    Several threads may be in the edit at once.
    """

    def __init__(self, source: Rows, edit: Callable[[Rows, Block], Block] = _unchanged) -> None:
        super().__init__(source)
        self._edit = partial(edit, source)
        self._of_part: Callable[[Rows], Rows] = partial(EditedRows, edit=edit)

    def blocks(self, size: int) -> Iterator[Block]:
        return map(self._edit, self.source.blocks(size))

    def unedited(self) -> tuple[Rows, tuple[Callable[[Block], Block], ...]]:
        stored, edits = self.source.unedited()
        return stored, (*edits, self._edit)

    def reduce(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        return self.source.reduce(partial(_summarise_edited, summarise, self._of_part), merge)


def _summarise_edited(
    summarise: Callable[[Rows], T], edited: Callable[[Rows], Rows], part: Rows
) -> T:
    return summarise(edited(part))


def check_weights(sample_weight: ArrayLike, rows: Rows) -> Floats:
    """Return the weights as float64, having checked that they suit the rows."""
    if rows.distributed:
        raise IsotropeError(
            "sample_weight cannot be used with data on a cluster.\n"
            "Fit on one machine, or give each part its weights in Moments.of and merge the parts."
        )
    if rows.schema.shuffled:
        raise IsotropeError(
            "sample_weight cannot be matched to the rows of a DataLoader that shuffles or samples."
            "\nUse shuffle=False, and no sampler."
        )
    if isinstance(sample_weight, np.ma.MaskedArray) and np.ma.is_masked(sample_weight):
        raise IsotropeError(
            "Some values of sample_weight are masked.\n"
            "Give every row a weight. sample_weight.filled(0) leaves those rows out."
        )
    given = backend_of(sample_weight).to_numpy(sample_weight)
    if given.ndim > 1 and rows.schema.grid and given.shape[1:] == rows.schema.grid.inner:
        given = given.ravel()
    if given.dtype.kind not in "biuf" or given.ndim != 1:
        raise IsotropeError(
            f"sample_weight has shape {given.shape} and type {given.dtype}. "
            "Give one real number for each row."
        )
    weights = given.astype(np.float64)
    if len(invalid := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise IsotropeError(
            f"sample_weight[{invalid[0]}] is {weights[invalid[0]]}. "
            "Weights count rows, so they must be finite and not negative."
        )
    if rows.n_rows not in (None, len(weights)):
        raise _weight_count_error(weights, f"{rows.n_rows:,}")
    return weights


class WeightedRows(Adapter):
    def __init__(self, source: Rows, weights: Floats) -> None:
        super().__init__(source)
        self._weights, self.n_rows = weights, len(weights)

    def blocks(self, size: int) -> Iterator[Block]:
        stop = 0
        for block in self.source.blocks(size):
            stop = block.start + block.values.shape[0]
            if stop > len(self._weights):
                raise _weight_count_error(self._weights, "more")
            yield replace(block, weights=self._weights[block.start : stop])
        if stop < len(self._weights):
            raise _weight_count_error(self._weights, f"{stop:,}")


def _weight_count_error(weights: Floats, n_rows: str) -> IsotropeError:
    return IsotropeError(
        f"sample_weight has {len(weights):,} values, but there are {n_rows} rows. "
        "Give one weight for each row."
    )
