"""AnnData, in memory or in a file: genes name the features, and the cells' names are carried."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout, align
from isotrope._base.options import ReadOptions
from isotrope._base.wording import quoted
from isotrope._core.rows import Block, DerivedRows, Rows, Wanted
from isotrope._io.containers.arrays import ArrayRows, as_array
from isotrope._io.containers.hdf5_dataset import decoded
from isotrope._io.formats.stored_sparse import CompressedRows, Opener
from isotrope._io.parts import coalesce
from isotrope._io.tables.roles import choose_columns, unique_names

_CELL_COLUMN = "cell"


def anndata_rows(data: Any, options: ReadOptions) -> Rows:
    """Return the rows of X, or of the layer that `options.key` names. Backed ones stay on disk."""
    key = options.key or "X"
    layer = key.removeprefix("layers/")
    owner = data.raw if key == "raw/X" else data
    is_main = owner is not None and key in ("X", "raw/X")
    matrix = owner.X if is_main else data.layers.get(layer)
    if matrix is None:
        raise IsotropeError(
            f'The AnnData has no matrix "{key}".',
            Remedy(f"Choose among {quoted(['X', *data.layers])} with", key=...),
        )
    rows: Rows
    if hasattr(matrix, "group"):
        opener, by_rows = partial(nullcontext, matrix.group), matrix.format == "csr"
        rows = CompressedRows("The AnnData", opener, matrix.shape, key, by_rows=by_rows)
    else:
        rows = ArrayRows(decoded(matrix))
    cells = partial(nullcontext, data.obs_names)
    return CellRows(rows, "The AnnData", list(owner.var_names), cells, options)


class CellRows(DerivedRows):
    """The rows of a matrix of cells by genes. The context of `cells` can be sliced for names."""

    _chosen: list[int] | None = None

    def __init__(
        self,
        source: Rows,
        name: str,
        genes: Sequence[str] | None,
        cells: Opener | None,
        options: ReadOptions,
    ) -> None:
        super().__init__(source)
        self._name, self._cells, self.resident = name, cells, source.resident
        self.schema = replace(
            self.schema, carried_names=(_CELL_COLUMN,) if cells else (), carries_first=bool(cells)
        )
        self._genes = unique_names(list(map(str, genes or ())))
        # AnnData numbers the genes that were given no names.
        if self._genes != tuple(map(str, range(len(self._genes)))):
            self.layout = Layout(self.layout.shape, self._genes)
        if options.columns is not None:
            self._choose(choose_columns(self._genes, options.columns, (), name)[0] or [])

    def with_columns(self, wanted: Wanted) -> Rows:
        rows = copy.copy(self)
        if wanted.names is not None and self.layout.names not in (None, wanted.names):
            rows._choose(align(wanted.names, self._genes, self._name))
        if not wanted.carried:
            rows.schema = replace(self.schema, carried_names=(), carries_first=False)
        return rows

    def blocks(self, size: int) -> Iterator[Block]:
        if self._chosen is None:
            blocks = self.source.blocks(size)
        else:
            # A block of all genes may be many times as large as the one that was planned.
            whole = self.source.blocks(max(1, size * self.layout.size // self.source.layout.size))
            chosen = (Block(as_array(block.values[:, self._chosen]), 0) for block in whole)
            blocks = coalesce(chosen, size)
        return _with_cells(blocks, self._cells) if self._cells and self.carried_names else blocks

    def load(self) -> Array:
        return self.source.load() if self._chosen is None else super().load()

    def place(self, row: int, feature: int) -> str:
        return f"{self._name}, row {row}, {self.layout.describe(feature)}"

    def _choose(self, positions: list[int]) -> None:
        if not positions:
            raise IsotropeError(
                f"No gene of {self._name} is chosen.", Remedy("Name some with", columns=...)
            )
        self._chosen, self.resident = positions, False
        self.layout = Layout((len(positions),), tuple(self._genes[index] for index in positions))


def _with_cells(blocks: Iterator[Block], open_cells: Opener) -> Iterator[Block]:
    import pyarrow as pa

    with open_cells() as cells:
        for block in blocks:
            names = cells[block.start : block.start + block.values.shape[0]]
            yield replace(block, carried=pa.table({_CELL_COLUMN: list(map(str, names))}))
