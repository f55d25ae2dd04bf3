"""Rows with their missing cells filled. No arithmetic touches the known ones."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isotrope._backends import Array, backend_of, is_sparse, is_tensor, output_type
from isotrope._base.layout import Layout
from isotrope._core.missing import refuse_infinite
from isotrope._core.preprocess import Preprocess
from isotrope._core.rows import Block, Results, Rows, restore, rows_per_block
from isotrope._io.matching import batch_of_one, matched


def impute(preprocess: Preprocess, layout: Layout, data: Any) -> Any:
    """Return one sample or a batch, filled, in the kind of container that it came in."""
    if (batch := batch_of_one(data, layout)) is not None:
        return impute(preprocess, replace(layout, axis=None), batch)[0]
    rows = matched(data, layout)
    compute = partial(_collect, preprocess.for_rows(rows), layout.shape)
    result = restore(rows, Results(compute, layout, output_type(rows.dtype), completes=True))
    if is_sparse(data):
        return type(data)(result) if rows.n_rows else data.copy()
    if isinstance(data, np.ndarray) and not np.ma.is_masked(data) and data.dtype.kind in "biuf":
        return result.astype(data.dtype, copy=False) if data.dtype.kind == "f" else np.array(data)
    return result.to(data.dtype) if is_tensor(data) and data.is_floating_point() else result


def imputed_blocks(preprocess: Preprocess, rows: Rows) -> Iterator[tuple[Block, int]]:
    """Yield each block as floats, and how many cells were filled: all but in empty features."""
    if not preprocess.fills:
        preprocess = replace(preprocess, missing="iterative")
    for block in rows.blocks(rows_per_block(rows)):
        refuse_infinite(rows, block)
        backend = backend_of(block.values)
        at_rows, at_features = backend.find(block.values, np.isnan)
        wanted = ~np.isin(at_features, preprocess.empty)
        at_rows, at_features = at_rows[wanted], at_features[wanted]
        cells = preprocess.cells(block.values, at_rows, at_features).astype(output_type(rows.dtype))
        values = backend.with_cells(block.values, at_rows, at_features, cells)
        yield replace(block, values=values), len(cells)


def _collect(preprocess: Preprocess, shape: tuple[int, ...], rows: Rows) -> Array:
    parts = [block.values for block, _ in imputed_blocks(preprocess, rows)]
    if not parts:
        return rows.backend.empty((0, *shape), output_type(rows.dtype))
    backend = backend_of(parts[0])
    joined = backend.concatenate(parts)
    return joined if backend.keeps_zeros else joined.reshape(-1, *shape)
