"""The first step of a fit: shift a block of rows close to its own mean, sum it, and square it.

A compiled kernel does that in one sweep. `_sweep` is the fallback, in any backend's primitives.
"""

import copy
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import (
    DENSE,
    ROUNDOFF_32,
    ROUNDOFF_64,
    Array,
    Backend,
    Floats,
    backend_of,
    compiled,
)
from isotrope._base.plan import Precision
from isotrope._core.rounding import measure_float32, measure_int16
from isotrope._core.scatter import Scatter

Form = Literal["squares", "product", "factor"]

# Below these, a sum of squares of 4-byte or 8-byte values may have lost terms to underflow.
_TINY_SQUARES = {4: 1e-25, 8: 1e-290}
_SAMPLED_ROWS = 32


class Summing(NamedTuple):
    """How to sum a block.

    Attributes
    ----------
    form : str
        Each column's "squares" alone, the symmetric "product", or a "factor" of it.
    precision : str
        Of the product. Only a kernel has int16, and the fallback takes float32 for it.
    ranges, exponents : bool
        Whether to find those of the columns.
    checked : slice
        The columns whose squares the fallback sums again in float64, to measure float32's rounding.
    seed : int
        For the dither of int16.
    """

    form: Form
    precision: Precision
    center_rows: bool = False
    ranges: bool = False
    exponents: bool = False
    checked: slice = slice(None)
    seed: int = 0


def block_scatter(
    values: Array,
    how: Summing,
    weights: Floats | None = None,
    fill: Floats | None = None,
    shift: Floats | None = None,
) -> Scatter | None:
    """Return the scatter of rows with positive weights, or None if a cell is not finite.

    `fill` replaces NaN in each column. `shift` is subtracted first, by default a rough mean.
    """
    backend = backend_of(values)
    keeps_zeros = backend.keeps_zeros and how.form == "squares" and not how.center_rows
    if shift is None:
        shift = np.zeros(values.shape[1]) if keeps_zeros else _shift(values, how, weights, fill)
    if math.isnan(shift @ shift) and not backend.all_finite(values):
        return None
    if how.form != "factor" and compiled.takes(values):
        is_exact = values.itemsize == 1 and weights is None
        is_exact &= not (how.center_rows and (how.ranges or how.precision == "float64"))
        precision: compiled.Precision = "exact" if is_exact else how.precision
        if how.form == "squares" or compiled.moments_pay(len(shift), precision):
            precision = precision if how.form == "product" else "float64"
            if scatter := _by_kernel(values, how, precision, weights, fill, shift):
                return scatter
            if fill is None and not backend.all_finite(values):
                return None
            # The fallback has float64's range, and can tell a constant from underflow.
            how = how._replace(precision="float64")
    filled, n_filled = values, 0
    if fill is not None and not backend.all_finite(values):
        at_rows, at_columns = backend.find(values, np.isnan)
        filled = backend.with_cells(values, at_rows, at_columns, fill[at_columns])
        n_filled = len(at_rows)
    scatter = (_sparse_squares if keeps_zeros else _sweep)(backend, filled, how, weights, shift)
    if scatter is None and how.precision != "float64" and backend.all_finite(filled):
        scatter = _sweep(backend, filled, how._replace(precision="float64"), weights, shift)
    if scatter is not None:
        scatter.n_filled = n_filled
        if how.exponents:
            scatter.exponents, scatter.n_exponents = backend.exponent_sums(values)
    return scatter


def float64_noise(diagonal: Floats) -> Floats:
    """Bound the rounding of a float64 product. There is room here to assume that it is biased."""
    return 32 * ROUNDOFF_64 * (2 + math.sqrt(len(diagonal))) * diagonal


def _shift(values: Array, how: Summing, weights: Floats | None, fill: Floats | None) -> Floats:
    """Return a rough mean of the rows."""
    n_rows = values.shape[0]
    chosen: Any = slice(None, None, max(n_rows // _SAMPLED_ROWS, 1 if n_rows <= 16 else 8))
    if weights is not None:
        # A row of little weight can lie far from the weighted mean.
        shares = (np.arange(_SAMPLED_ROWS) + 0.5) / _SAMPLED_ROWS
        chosen = np.searchsorted(totals := weights.cumsum(), shares * totals[-1])
    stored = backend_of(values).to_numpy(values[chosen])
    sample = stored.astype(np.float64, copy=False)
    sample = sample if fill is None else np.where(np.isnan(sample), fill, sample)
    # Averaging differences gives a constant column exactly its value, so it becomes exactly 0.
    mean: Floats = sample[0] + np.add.reduce(sample - sample[0]) / len(sample)
    if how.precision == "float64" and stored.itemsize > 1:
        return mean
    # A whole shift keeps whole numbers whole, so that their products are exact.
    return np.where((sample == np.rint(sample)).all(axis=0), np.rint(mean), mean)


def _by_kernel(
    values: Any,
    how: Summing,
    precision: compiled.Precision,
    weights: Floats | None,
    fill: Floats | None,
    shift: Floats,
) -> Scatter | None:
    swept = compiled.moments(
        values,
        shift,
        precision,
        weights=weights,
        fill=fill,
        center_rows=how.center_rows and precision != "exact",
        ranges=how.ranges,
        exponents=how.exponents,
        seed=how.seed,
        product=how.form == "product",
    )
    if swept is None:
        return None
    varies = swept.squares > _TINY_SQUARES[8]
    if values.itemsize == 8 and np.count_nonzero(varies) < len(varies):
        quiet = values[:, ~varies]
        if swept.squares[~varies].any() or not (quiet == quiet[0]).all():
            return None
    weight = float(len(values) if weights is None else weights.sum())
    scatter = Scatter(len(values), weight, shift, swept.sums / weight, swept.squares, varies)
    scatter.n_filled = swept.n_filled
    if how.exponents:
        scatter.exponents, scatter.n_exponents = swept.exponents, swept.n_nonzero
    if how.form == "product":
        scatter.product, scatter.noise = swept.product, float64_noise(swept.squares)
    if precision == "float32" and varies.any():
        scatter.measured = measure_float32(swept.product.diagonal(), slice(None), swept.squares)
    elif precision == "int16" and varies.any():
        scatter.measured = measure_int16(swept.product.diagonal(), swept.step_squares)
        scatter.steps = swept.largest_step_square
    levels = swept.row_mean_sum / weight, swept.row_mean_squares / weight
    if how.center_rows and precision == "exact":
        # Taking each row's mean from the rows takes the row and column means from their product.
        product, means = swept.product, swept.product.mean(axis=0)
        levels = float(scatter.offset.mean()), float(means.mean()) / weight
        product -= means
        product -= (means - means.mean())[:, None]
        scatter.offset, scatter.squares = scatter.offset - levels[0], product.diagonal().copy()
        scatter.varies = scatter.squares > 0
    return _about_mean(scatter, how, (swept.lowest, swept.highest), levels)


def _sweep(
    source: Backend, stored: Array, how: Summing, weights: Floats | None, origin: Floats
) -> Scatter | None:
    """Return None if a cell is not finite, or if float32 lacks the range."""
    n_rows, n_features = stored.shape
    shift = origin.astype(np.float64 if how.precision == "float64" else np.float32)
    weight = float(n_rows if weights is None else weights.sum())
    is_checked = how.form == "product" and shift.itemsize == 4
    sums, levels, bounds = np.zeros(n_features), [], []
    total: Any = None
    true_squares: Any = 0
    factor = None
    for backend, values, roots, means in _pieces(source, stored, weights, shift, how):
        levels.append(means)
        if how.ranges:
            bounds.append(backend.column_range(values))
        if weights is not None:
            values *= roots[:, None]
        sums += backend.to_numpy(roots @ values)
        if how.form == "factor":
            values -= roots[:, None] * backend.from_numpy(sums / weight)
            is_wide = n_rows <= n_features
            factor = backend.to_numpy(values) if is_wide else backend.triangular_factor(values)
        square = backend.symmetric_product if how.form == "product" else backend.column_squares
        total = square(values) if total is None else np.add(total, square(values), dtype=np.float64)
        if is_checked:
            true_squares += backend.column_squares(values[:, how.checked])

    total = np.asarray(total, np.float64)
    squares = total.diagonal().copy() if how.form == "product" else total
    if (varies := _varying_columns(source, stored, shift, how, squares)) is None:
        return None
    scatter = Scatter(n_rows, weight, shift.astype(np.float64), sums / weight, squares, varies)
    scatter.factor, level, level_square = factor, 0.0, 0.0
    if how.center_rows:
        means = np.concatenate(levels, dtype=np.float64)
        level, level_square = (float(np.average(means**power, weights=weights)) for power in (1, 2))
    if how.form == "product":
        # float32 rounded each value while it still held its row's mean.
        from_levels = is_checked * (2 * ROUNDOFF_32) ** 2 * level_square * weight
        scatter.product, scatter.noise = total, float64_noise(squares) + from_levels
    if is_checked and squares.any():
        scatter.measured = measure_float32(squares, how.checked, true_squares)
    extremes = (np.min(bounds, (0, 1)), np.max(bounds, (0, 1))) if bounds else (sums, sums)
    return _about_mean(scatter, how, extremes, (level, level_square))


def _about_mean(
    scatter: Scatter, how: Summing, extremes: tuple[Floats, Floats], levels: tuple[float, float]
) -> Scatter:
    """Move sums about the origin to the mean, given the extremes and the row means about it."""
    offset, scaled = scatter.offset, math.sqrt(scatter.weight) * scatter.offset
    if scatter.factor is None:
        scatter.squares = np.maximum(scatter.squares - scaled * scaled, 0)
    if scatter.product is not None:
        step = max(1, (1 << 15) // len(scaled))  # The outer product then stays in the cache.
        for start in range(0, len(scaled), step):
            scatter.product[start : start + step] -= scaled[start : start + step, None] * scaled
    if how.ranges:
        scatter.below, scatter.above = offset - extremes[0], extremes[1] - offset
    if how.center_rows:
        origin_level = float(scatter.origin.mean())
        scatter.level = levels[0] + origin_level
        scatter.level_square = levels[1] + origin_level * (2 * levels[0] + origin_level)
        scatter.origin = scatter.origin - scatter.origin[0]
        scatter.origin -= scatter.origin.mean()
    return scatter


def _pieces(
    source: Backend, stored: Array, weights: Floats | None, shift: NDArray[Any], how: Summing
) -> Iterator[tuple[Backend, Any, Any, Any]]:
    """Yield shifted rows in one buffer that can stay in the cache, with √w and their own means."""
    size, n_features = stored.shape
    if how.form == "squares" and not source.is_parallel:
        size = max(1, (1 << 21) // n_features)
    elif how.form == "product" and not source.is_parallel and n_features <= 384:
        size = max(4096, (1 << 18) // n_features)
    values: Any = None
    means = None
    for start in range(0, stored.shape[0], size):
        values = source.shifted(source.row_range(stored, start, start + size), shift, values)
        backend = DENSE if isinstance(values, np.ndarray) else source
        if how.center_rows:
            # The two subtractions commute, and this order keeps a large offset out of the row sums.
            means = values @ backend.from_numpy(np.full_like(shift, 1 / n_features))
            values -= means[:, None]
            means = backend.to_numpy(means)
        roots = np.ones(len(values)) if weights is None else np.sqrt(weights[start : start + size])
        yield backend, values, backend.from_numpy(roots.astype(shift.dtype, copy=False)), means


def _varying_columns(
    source: Backend, stored: Array, shift: NDArray[Any], how: Summing, squares: Floats
) -> NDArray[np.bool_] | None:
    """Look at the cells where the squares are 0 or not finite; None if there is no going on."""
    is_float32 = shift.itemsize == 4
    if not np.isfinite(squares).all() and (is_float32 or not source.all_finite(stored)):
        return None
    varies = ~(squares <= _TINY_SQUARES[shift.itemsize])
    if not len(quiet := np.flatnonzero(~varies)):
        return varies
    if not how.center_rows:
        stored, shift = stored[:, quiet], shift[quiet]
    for backend, values, _, _ in _pieces(source, stored, None, shift, how):
        cells = values[:, quiet] if how.center_rows else values
        varies[quiet] |= backend.to_numpy((cells != 0).any(0))
    return None if is_float32 and varies[quiet].any() else varies


def _sparse_squares(
    backend: Backend, stored: Array, how: Summing, weights: Floats | None, origin: Floats
) -> Scatter | None:
    """Take squares in time proportional to the stored values: an absent one is −origin."""
    if not backend.all_finite(stored):
        return None
    values: Any = backend.cast(stored, np.float64)
    n_rows, ones = values.shape[0], np.ones(values.shape[0])
    weights = ones if weights is None else weights
    weight, pattern = float(weights.sum()), copy.copy(values)
    mean = (weights @ values) / weight
    pattern.data = values.data * values.data
    squares = weights @ pattern
    low, high = backend.column_range(values) if how.ranges else (mean, mean)
    if (weight * mean**2 <= 0.9 * squares).all() and pattern.data.all():
        # Most columns are mostly 0, so that nothing cancels about an origin of 0.
        scatter = Scatter(n_rows, weight, origin, mean, squares, squares > 0)
    else:
        pattern.data = np.ones(len(values.data))
        absent = np.maximum(weight - weights @ pattern, 0) * (ones @ pattern < n_rows)
        # A constant column gets exactly its value as its origin.
        origin = np.clip(mean, *backend.column_range(values))
        pattern.data = values.data - origin.take(values.indices)
        offset = (weights @ pattern - absent * origin) / weight
        pattern.data *= pattern.data
        squares = weights @ pattern + absent * origin**2
        varies = (squares > weight * offset**2) | ((absent > 0) & (origin != 0))
        scatter = Scatter(n_rows, weight, origin, offset, squares, varies)
    return _about_mean(scatter, how, (low - origin, high - origin), (0, 0))


def float32_votes(values: Any) -> Floats:
    """Return 1 for each float64 column with a value that was rounded to float32, and else 0.

    If float32 cannot hold every value, all columns get −∞.
    """
    # Most tables settle this in their first cell.
    if isinstance(values, np.ndarray) and math.frexp(values.item(0))[0] * 2**24 % 1 > 0:
        return np.full(values.shape[1], -np.inf)
    votes, backend = np.zeros(values.shape[1]), backend_of(values)
    cells = values.data if backend.keeps_zeros else backend.to_numpy(values)
    for rows in cells[:8], cells:
        if ((combined := np.bitwise_or.reduce(_bits(rows))) << np.uint64(35)).any():
            return votes - np.inf
    if backend.keeps_zeros:
        votes[values.indices[_are_rounded(cells)]] = 1
        return votes
    for rows in cells[:64], cells[64:]:
        undecided = np.flatnonzero((combined << 31 != 0) & (votes == 0))
        votes[undecided] = _are_rounded(rows[:, undecided]).any(axis=0)
    return votes


def _bits(cells: NDArray[Any]) -> NDArray[np.uint64]:
    return cells.astype(np.float64, copy=False).view(np.uint64)


def _are_rounded(cells: Floats) -> NDArray[np.bool_]:
    """A rounded value fills float32's 24 bits. Whole numbers and quarters are exact if they do."""
    return np.asarray((_bits(cells) << 31 != 0) & (4 * cells != np.rint(4 * cells)))
