"""The first step of a fit: shift a block of rows close to its own mean, sum it, and square it.

It is written with a library's primitives, and is the twin of the compiled kernel.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from isotrope._backends.dense import Array, Backend, Floats

Form = Literal["squares", "product", "factor"]

# Below these, a block's sum of squares may have lost terms to underflow.
_TINY_SQUARES = {"int16": 1e-25, "float32": 1e-25, "float64": 1e-290}


@dataclass(frozen=True)
class MomentsWanted:
    """Which moments to take of a block.

    Attributes
    ----------
    form : str
        Each column's "squares" alone, the symmetric "product", or a "factor" of it.
    checked : slice
        The columns whose squares are summed again in float64, to measure float32's rounding.
    seed : int
        For the dither of int16, which only a compiled kernel has. Here int16 means float32.
    """

    precision: str
    form: Form
    center_rows: bool
    ranges: bool
    checked: slice | None = None
    seed: int = 0


@dataclass(eq=False)
class Product:
    """A symmetric product on the host, with what tells its rounding.

    Attributes
    ----------
    checked, checked_squares : slice and array, or None
        In float32, some columns and the true diagonal there.
    largest_steps, summed_steps : (d,) arrays or None
        In int16, the largest square of the step that a column was rounded to, and its sum.
    """

    matrix: Array
    checked: slice | None = None
    checked_squares: Floats | None = None
    largest_steps: Floats | None = None
    summed_steps: Floats | None = None


@dataclass(eq=False)
class BlockMoments:
    """Moments of y = x − origin, after each row's own mean is removed if that was wanted.

    Attributes
    ----------
    origin, offset : (d,) arrays
        The shift, and the weighted mean of y.
    squares : (d,) array
        The weighted sums of y² or, beside a factor, of (y − offset)².
    varies : (d,) bool array
        Whether a column holds anything but zeros, even if their squares underflow.
    product : Product or None
        Σ w y yᵀ.
    factor : (r, d) array or None
        F with FᵀF = Σ w (y − offset)(y − offset)ᵀ.
    low, high : (d,) arrays or None
        The range of y.
    level, level_square : float
        The mean and the mean square of the row means that were removed.
    """

    weight: float
    origin: Floats
    offset: Floats
    squares: Floats
    varies: NDArray[np.bool_]
    product: Product | None = None
    factor: Floats | None = None
    low: Floats | None = None
    high: Floats | None = None
    level: float = 0.0
    level_square: float = 0.0


def block_moments(
    source: Backend, stored: Array, weights: Floats | None, wanted: MomentsWanted
) -> BlockMoments | None:
    """Return the moments, or None if a cell is not finite or float32 lacks the range."""
    n_rows, n_features = stored.shape
    shift = source.rough_mean(stored, wanted.precision)
    weight = float(n_rows if weights is None else weights.sum())
    sums, levels, bounds = np.zeros(n_features), [], []
    total: Array = None
    checked_squares = factor = None
    for backend, values, roots, means in _pieces(source, stored, weights, shift, wanted):
        levels.append(means)
        if wanted.ranges:
            bounds.append(backend.column_range(values))
        if weights is not None:
            values *= roots[:, None]
        sums += backend.to_numpy(roots @ values)
        if wanted.form == "factor":
            values -= roots[:, None] * backend.from_numpy(sums / weight)
            is_wide = n_rows <= n_features
            factor = backend.to_numpy(values) if is_wide else backend.triangular_factor(values)
        square = backend.symmetric_product if wanted.form == "product" else backend.column_squares
        total = square(values) if total is None else np.add(total, square(values), dtype=np.float64)
        if wanted.checked is not None and shift.itemsize == 4:
            again = backend.column_squares(values[:, wanted.checked])
            checked_squares = again if checked_squares is None else checked_squares + again

    product = Product(total, wanted.checked, checked_squares) if wanted.form == "product" else None
    squares = total if product is None else total.diagonal().astype(np.float64)
    varies = squares > _TINY_SQUARES[wanted.precision]
    if not (varies.all() and squares.max() < np.inf):
        varies = _varying_columns(source, stored, shift, wanted, squares)
        if varies is None:
            return None
    origin = shift.astype(np.float64)
    found = BlockMoments(weight, origin, sums / weight, squares, varies, product, factor)
    if wanted.ranges:
        found.low, found.high = np.min(bounds, (0, 1)), np.max(bounds, (0, 1))
    if wanted.center_rows:
        means = np.concatenate(levels, dtype=np.float64)
        add_levels(found, *(float(np.average(it, weights=weights)) for it in (means, means**2)))
    return found


def add_levels(found: BlockMoments, mean: float, mean_square: float) -> None:
    """Record the means of the shifted rows, and take the origin's own mean from it too."""
    origin_level = float(found.origin.mean())
    found.level = mean + origin_level
    found.level_square = mean_square + origin_level * (2 * mean + origin_level)
    found.origin = found.origin - found.origin[0]
    found.origin -= found.origin.mean()


def _pieces(
    source: Backend, stored: Array, weights: Floats | None, shift: Array, wanted: MomentsWanted
) -> Iterator[tuple[Backend, Array, Array, Array]]:
    """Yield shifted rows in one buffer that can stay in the cache, with √w and their own means."""
    size, n_features = stored.shape
    if wanted.form == "squares" and not source.is_parallel:
        size = max(1, (1 << 21) // n_features)
    elif wanted.form == "product" and not source.is_parallel and n_features <= 384:
        size = max(4096, (1 << 18) // n_features)
    values = means = None
    for start in range(0, stored.shape[0], size):
        values = source.shifted(source.row_range(stored, start, start + size), shift, values)
        backend = source.holding(values)
        if wanted.center_rows:
            # The two subtractions commute, and this order keeps a large offset out of the row sums.
            means = values @ backend.from_numpy(np.full_like(shift, 1 / n_features))
            values -= means[:, None]
            means = backend.to_numpy(means)
        roots = np.ones(len(values)) if weights is None else np.sqrt(weights[start : start + size])
        yield backend, values, backend.from_numpy(roots.astype(shift.dtype, copy=False)), means


def _varying_columns(
    source: Backend, stored: Array, shift: Array, wanted: MomentsWanted, squares: Floats
) -> Any:
    """Look at the cells where the squares are 0 or not finite; None if there is no going on."""
    is_narrow = shift.itemsize == 4
    if not np.isfinite(squares).all() and (is_narrow or not source.all_finite(stored)):
        return None
    varies = ~(squares <= _TINY_SQUARES[wanted.precision])
    quiet = (~varies).nonzero()[0]
    if not wanted.center_rows:
        stored, shift = stored[:, quiet], shift[quiet]
    for backend, values, _, _ in _pieces(source, stored, None, shift, wanted) if len(quiet) else ():
        cells = values[:, quiet] if wanted.center_rows else values
        varies[quiet] |= backend.to_numpy((cells != 0).any(0))
    return None if is_narrow and varies[quiet].any() else varies
