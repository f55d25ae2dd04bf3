"""Dask arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isotrope._backends import Array, is_sparse
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.threads import on_one_core
from isotrope._core.rows import Results, Rows
from isotrope._io.axis import split_shape
from isotrope._io.containers.arrays import ArrayRows, layout_of
from isotrope._io.containers.distributed import DistributedRows, Opener, shared


@dataclass(frozen=True)
class _BlockOpener(Opener):
    layout: Layout

    def open(self, part: Any) -> Rows:
        rows = ArrayRows(part)
        if rows.layout != self.layout:
            raise IsotropeError(
                f"its samples have shape {rows.layout.shape}, but the array declares "
                f"{self.layout.shape}.\nCorrect the array's chunks."
            )
        return rows

    def name(self, index: int) -> str:
        return f"Block {index} of the Dask array"


class DaskArrayRows(DistributedRows):
    """The rows of a Dask array, in blocks that each hold whole samples."""

    def __init__(self, array: Any) -> None:
        if any(map(math.isnan, array.shape[1:])):
            raise IsotropeError(
                "The Dask array has an unknown number of columns. Call its compute_chunk_sizes()."
            )
        layout = layout_of(array.shape)
        if array.ndim == 2 and hasattr(array._meta, "to_scipy_sparse"):
            array = array.map_blocks(_to_csr, meta=_to_csr(array._meta))
        self._given, self._array = array, array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
        n_rows = None if math.isnan(array.shape[0]) else array.shape[0]
        like = ArrayRows(np.empty((0, *layout.shape), array.dtype))
        super().__init__(like, n_rows, _BlockOpener(layout))
        if is_sparse(array._meta):
            self.density = ArrayRows(self._array.blocks[0].compute()).density

    def delayed_parts(self) -> Sequence[Any]:
        return list(self._array.to_delayed().ravel())

    def split_axis(self, axis: int, rank: int) -> Rows:
        if self.n_rows is None and (len(self.shape) > 1 + rank or axis not in (1, -rank)):
            raise IsotropeError(
                "The Dask array has an unknown number of rows. Call its compute_chunk_sizes()."
            )
        layout, grid = split_shape(self, axis, rank)
        rows = DaskArrayRows(self._given if grid is None else grid.flattened(self._given, rank))
        rows.layout, rows.schema = layout, replace(self.schema, grid=grid)
        return rows

    def restore(self, rows: Rows, results: Results) -> Any:
        compute, layout, dtype = results.compute, results.layout, results.dtype
        samples = self._array.map_blocks(
            _map_block,
            shared((self._opener, compute, dtype)),
            drop_axis=list(range(1, self._array.ndim)),
            new_axis=list(range(1, 1 + len(layout.shape))),
            chunks=(self._array.chunks[0], *layout.shape),
            meta=np.empty((0,) * (1 + len(layout.shape)), dtype),
        )
        return samples if self.schema.grid is None else self.schema.grid.folded(samples)


def _to_csr(block: Any) -> Array:
    """Convert a block of the `sparse` package, which is the kind that Dask's manual teaches."""
    return block.to_scipy_sparse().tocsr()


def _map_block(block: Any, job: Any, block_id: tuple[int, ...] = (0,)) -> Array:
    opener, compute, dtype = job
    with on_one_core(), opener.opened(block, block_id[0]) as rows:
        return compute(rows).astype(dtype, copy=False)
