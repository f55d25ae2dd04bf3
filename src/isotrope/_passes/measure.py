"""One pass for each column's statistics alone, for solvers that form no d × d matrix."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from isotrope._arrays import is_sparse, library_of
from isotrope._passes.column_moments import Columns, pool
from isotrope._passes.sample import Sample
from isotrope._passes.scan import scan
from isotrope._passes.shifted import Shifted, without_weightless
from isotrope._rows.contract import Block, Rows
from isotrope._rows.missing import NotFiniteError

_PARTS_BEFORE_POOLING = 16


def measure_columns(
    rows: Rows, dtype: DTypeLike, *, center_rows: bool, ranges: bool, block_rows: int, workers: int
) -> Columns:
    """Return the statistics of the rows."""

    def measure_part(part: Rows) -> Columns:
        parts = [Columns.empty(part.layout.size)]

        def take(columns: Columns) -> None:
            parts.append(columns)
            if len(parts) >= _PARTS_BEFORE_POOLING:
                parts[:] = [pool(parts)[0]]

        def work(block: Block) -> Columns:
            block = without_weightless(block)
            if not block.values.shape[0]:
                return Columns.empty(part.layout.size, block.dropped)
            columns = _measure(dtype, center_rows, ranges, block)
            return replace(columns, sample=Sample.of(block, part.n_rows))

        scan(part, work, take, size=block_rows, workers=workers, task="Measuring")
        return pool(parts)[0].completed(part)

    return rows.reduce(measure_part, lambda left, right: pool([left, right])[0])


def _measure(dtype: DTypeLike, center_rows: bool, ranges: bool, block: Block) -> Columns:
    n_rows, n_features = block.values.shape
    if is_sparse(block.values) and not center_rows:
        return _measure_sparse(block, ranges=ranges)
    if is_sparse(block.values) and n_rows > max(1, (1 << 21) // n_features):
        return pool([_measure(dtype, center_rows, ranges, half) for half in _halves(block)])[0]
    shifted = Shifted(block, dtype, center_rows=center_rows, ranges=ranges)
    (values,) = shifted.pieces()
    columns = shifted.columns(library_of(values).column_squares(values))
    return columns or _measure(np.float64, center_rows, ranges, block)


def _halves(block: Block) -> list[Block]:
    """Split a sparse block, since removing its row means makes it dense."""
    n_rows = block.values.shape[0]
    return [
        Block(
            library_of(block.values).row_range(block.values, start, stop),
            block.start + start,
            weights=None if block.weights is None else block.weights[start:stop],
            dropped=0 if start else block.dropped,
            filled=0 if start else block.filled,
        )
        for start, stop in ((0, n_rows // 2), (n_rows // 2, n_rows))
    ]


def _measure_sparse(block: Block, *, ranges: bool) -> Columns:
    """Measure in time proportional to the stored values; each absent one is −mean from the mean."""
    library = library_of(block.values)
    if not library.all_finite(block.values):
        raise NotFiniteError(block)
    n_rows = block.values.shape[0]
    weights = np.ones(n_rows) if block.weights is None else block.weights
    weight = float(weights.sum())
    stored = library.cast(block.values, np.float64)
    pattern = library.row_range(stored, 0, n_rows)
    origin = (weights @ stored) / weight

    pattern.data = np.ones(len(stored.data))
    absent = n_rows - np.ones(n_rows) @ pattern
    if block.weights is not None:
        absent = np.maximum(weight - weights @ pattern, 0) * (absent > 0)
    pattern.data = stored.data - origin.take(stored.indices)
    offset = (weights @ pattern - absent * origin) / weight
    pattern.data *= pattern.data
    squares = np.maximum(weights @ pattern + absent * origin**2 - weight * offset**2, 0)
    varies = (squares > 0) | ((absent > 0) & (origin != 0))
    columns = Columns(n_rows, n_rows, weight, origin, offset, squares, varies)
    if ranges:
        low, high = library.column_range(block.values)
        columns = replace(columns, below=origin - low + offset, above=high - origin - offset)
    return replace(columns, n_dropped=block.dropped, n_filled=block.filled)
