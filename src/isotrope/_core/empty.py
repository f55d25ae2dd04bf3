"""Empty features, which are missing in every row: how they are found, and rows without them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from isotrope._backends import Array, backend_of
from isotrope._core.adapters import EditedRows
from isotrope._core.missing import missing_cells_error
from isotrope._core.rows import NO_FEATURES, Adapter, Block, Rows, rows_per_block


def find_empty(rows: Rows) -> Array:
    """Return the empty features. Reading stops as soon as each feature has shown a value."""
    return rows.empty if isinstance(rows, Resumable) else rows.reduce(_empty_in, np.intersect1d)


def _empty_in(rows: Rows) -> Array:
    empty = np.arange(rows.layout.size)
    for block in rows.blocks(max(1, rows_per_block(rows) // 16)):
        if not len(empty := _still_empty(empty, block)):
            break
    return empty


def _still_empty(features: Array, block: Block) -> Array:
    backend = backend_of(block.values)
    features = features[
        np.isnan(backend.to_numpy(backend.row_range(block.values, 0, 1))[0, features])
    ]
    if not len(features):
        return features
    return features[np.isnan(backend.to_numpy(block.values[:, features])).all(axis=0)]


class Resumable(Adapter):
    """Rows that can be read only once, whose pass fails whenever it finds other `empty` features.

    The next pass starts with the block that showed them. If a feature had no value until then,
    every earlier row was incomplete, so a pass that `drops` those has lost nothing.
    """

    def __init__(self, source: Rows, *, drops: bool) -> None:
        super().__init__(source)
        self.empty, self._drops, self.resident = NO_FEATURES, drops, source.resident
        self._unseen = np.arange(self.layout.size)
        self._rest: Iterator[Block] | None = None

    def blocks(self, size: int) -> Iterator[Block]:
        rest, self._rest = self._rest or self.source.blocks(size), None
        for index, block in enumerate(rest):
            if len(before := self._unseen):
                self._unseen = _still_empty(before, block)
            if len(self.empty) != len(self._unseen) < self.layout.size:
                # The first row stands for the cause, should nobody resume.
                first_row = np.zeros((1, self.layout.size))
                first_row[0, np.setxor1d(self.empty, self._unseen)] = np.nan
                if self._drops or not block.start:
                    self.empty, self._rest = self._unseen, chain([block], rest)
                raise missing_cells_error(self, Block(first_row, 0), has_model=False)
            yield block if index or not block.start else replace(block, dropped=block.start)


class KeptFeatures(EditedRows):
    """The rows of `source` with only the `kept` features, flat."""

    def __init__(self, source: Rows, kept: Array) -> None:
        super().__init__(source, partial(_only, kept))
        self._kept, self.layout = kept, source.layout.of_features(kept.tolist())
        self._of_part = partial(KeptFeatures, kept=kept)

    def place(self, row: int, feature: int) -> str:
        return self.source.place(row, int(self._kept[feature]))


def _only(kept: Array, _source: Rows, block: Block) -> Block:
    return replace(block, values=block.values[:, kept])
