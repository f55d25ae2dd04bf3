"""The mean of each column's known cells, from a pass before the one that fills the others."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isotrope._backends import Floats, backend_of, compiled
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import Missing
from isotrope._core.missing import refuse_infinite
from isotrope._core.preprocess import Preprocess
from isotrope._core.rows import Block, Rows, edited, rows_per_block
from isotrope._core.scan import scan


def complete_rows(rows: Rows, missing: Missing) -> Rows:
    """Return the rows with their missing cells filled or dropped. Blocks may then be empty."""
    if missing == "drop":
        prepare = Preprocess(missing).for_fit
        return edited(rows, lambda _, block: Block(prepare(rows, block).values, block.start))
    if missing in ("mean", "zero"):
        return with_means(Preprocess(missing), rows, rows_per_block(rows)).applied(rows)
    return rows


def with_means(
    preprocess: Preprocess, rows: Rows, size: int, workers: int | None = None
) -> Preprocess:
    """Return the preprocessing with the means to fill in, and the features that have none."""
    if preprocess.missing == "zero":
        return replace(preprocess, means=np.zeros(rows.layout.size))
    if not rows.repeatable:
        raise IsotropeError(
            "Filling in missing cells reads the data more than once, and this iterator can be read "
            "only once.",
            Remedy("Give an array or a file, or use", missing="drop"),
        )
    observe = partial(_observe_part, preprocess, size, workers)
    weights, means = rows.reduce(observe, _merge_observed)
    if not weights.any():
        raise IsotropeError("Every cell is missing.", "Give rows that hold some numbers.")
    return replace(preprocess, means=means, empty=np.flatnonzero(weights == 0))


def _observe_part(preprocess: Preprocess, size: int, workers: int | None, rows: Rows) -> Floats:
    """Return two rows: the weight and the mean of each feature's known cells."""
    total = np.zeros((2, rows.layout.size))

    def work(block: Block) -> Floats:
        values, weights = block.values, preprocess.weights_of(block)
        if weights is not None and not weights.all():
            values, weights = values[np.flatnonzero(weights)], weights[weights > 0]
        found = _observe(values, weights) if values.shape[0] else np.zeros_like(total)
        if found is None:
            refuse_infinite(rows, block)
            raise IsotropeError(
                "The values are too large for float64 to sum.",
                "Multiply the data by a constant that brings them between 1e-140 and 1e140.",
            )
        return found

    def take(part: Floats) -> None:
        total[:] = _merge_observed(total, part)

    if rows.density is None and not rows.backend.kernels:
        size = min(size, 1 + rows_per_block(rows) // 16)  # Each block is copied several times over.
    scan(rows.as_stored(), work, take, size=size, workers=workers, task="Measuring")
    return total


def _observe(values: Any, weights: Floats | None) -> Floats | None:
    backend, (n_rows, d) = backend_of(values), values.shape
    row_weights = np.ones(n_rows) if weights is None else weights
    if backend.keeps_zeros:
        known, missing = backend.cast(values, np.float64).copy(), backend.find(values, np.isnan)
        known.data[np.isnan(known.data)] = 0
        counts = np.bincount(missing[1], minlength=d)
        weight = (row_weights.sum() - np.bincount(missing[1], row_weights[missing[0]], d)) * (
            counts < n_rows
        )
        shift, sums, (low, high) = np.zeros(d), row_weights @ known, backend.column_range(values)
    else:
        # Sums about one of the values lose nothing to a large offset.
        shift = np.nan_to_num(np.fmax.reduce(backend.to_numpy(values[:16]), dtype=np.float64))
        if (found := compiled.observed(values, shift, weights)) is not None:
            weight, sums, low, high = found.weights, found.sums, found.lowest, found.highest
        else:
            shifted = backend.to_numpy(backend.shifted(values, shift))
            is_known = ~np.isnan(shifted)
            weight, sums = row_weights @ is_known, row_weights @ np.where(is_known, shifted, 0)
            low, high = np.fmin.reduce(shifted), np.fmax.reduce(shifted)
    means = shift + np.divide(sums, weight, out=np.zeros(d), where=weight > 0)
    # Within its range, the mean of a constant column is exactly its value.
    means = np.where(weight > 0, np.clip(means, shift + low, shift + high), 0)
    return np.array([weight, means]) if np.isfinite(sums).all() else None


def _merge_observed(first: Floats, second: Floats) -> Floats:
    weights = first[0] + second[0]
    shares = np.divide(second[0], weights, out=np.zeros(len(weights)), where=weights > 0)
    return np.array([weights, first[1] + shares * (second[1] - first[1])])
