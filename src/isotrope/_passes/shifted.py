"""A block of rows moved close to its own mean, so that its products do not cancel."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isotrope._arrays import Array, Floats, Library, library_of
from isotrope._passes.column_moments import Columns
from isotrope._rows.contract import Block
from isotrope._rows.missing import NotFiniteError

_SAMPLED_ROWS = 32
# Below these, a block's sum of squares may have lost terms to underflow.
_TINY_SQUARES = {4: 1e-25, 8: 1e-290}


class Shifted:
    """The rows √w (x − origin) in a working type, less their own means if that is asked for.

    `offset` and `columns` describe them once `pieces` has been read to its end.
    """

    def __init__(self, block: Block, dtype: DTypeLike, *, center_rows: bool, ranges: bool) -> None:
        self._block, self._center_rows, self._ranges = block, center_rows, ranges
        self._n_rows = n_rows = block.values.shape[0]
        self._weight = float(n_rows if block.weights is None else block.weights.sum())
        sampled = block.values[:: max(n_rows // _SAMPLED_ROWS, 1 if n_rows <= 16 else 8)]
        sampled = library_of(sampled).to_numpy(sampled)
        self._shift = _rough_mean(sampled.astype(np.float64, copy=False), dtype)

    def pieces(self, size: int | None = None) -> Iterator[Array]:
        """Yield the rows `size` at a time, in one buffer that can stay in the cache."""
        stored, weights, dtype = self._block.values, self._block.weights, self._shift.dtype
        source, size = library_of(stored), min(size or self._n_rows, self._n_rows)
        ones = source.from_numpy(np.ones(size, dtype))
        self._sums = np.zeros(len(self._shift))
        self._levels: list[Floats] = []
        self._bounds: list[tuple[Floats, Floats]] = []
        values = None
        for start in range(0, self._n_rows, size):
            values = source.shifted(
                source.row_range(stored, start, start + size), self._shift, values
            )
            library = library_of(values)
            if self._center_rows:
                self._remove_row_means(values, library)
            if self._ranges:
                self._bounds.append(library.column_range(values))
            if weights is None:
                self._sums += library.to_numpy(ones[: len(values)] @ values)
            else:
                roots = library.from_numpy(np.sqrt(weights[start : start + size]).astype(dtype))
                values *= roots[:, None]
                self._sums += library.to_numpy(roots @ values)
            yield values

    @property
    def offset(self) -> Floats:
        """The weighted mean of x − origin."""
        return self._sums / self._weight

    def centred(self) -> Array:
        """Return all the rows with nothing left of their mean, as a QR needs them."""
        (values,) = self.pieces()
        lift, weights = library_of(values).from_numpy, self._block.weights
        roots = 1.0 if weights is None else lift(np.sqrt(weights)[:, None])
        values -= roots * lift(self.offset)
        return values

    def columns(self, squares: Floats) -> Columns | None:
        """Return the statistics, given the pieces' sums of squares; None if float32 fell short."""
        block, narrow = self._block, self._shift.itemsize == 4
        if not np.isfinite(squares).all():
            if not library_of(block.values).all_finite(block.values):
                raise NotFiniteError(block)
            if narrow:
                return None
        varies = ~(squares <= _TINY_SQUARES[self._shift.itemsize])
        if len(quiet := (~varies).nonzero()[0]):
            varies[quiet] = self._any_nonzero(quiet)
            if narrow and varies[quiet].any():
                return None
        origin, offset = self._shift.astype(np.float64), self.offset
        extras: dict[str, Any] = {}
        if self._center_rows:
            levels = np.concatenate(self._levels, dtype=np.float64) + origin.mean()
            extras["level"] = float(np.average(levels, weights=block.weights))
            extras["level_square"] = float(np.average(levels**2, weights=block.weights))
            origin -= origin[0]
            origin -= origin.mean()
        below = above = None
        if self._ranges:
            below, above = (
                offset - np.min(self._bounds, (0, 1)),
                np.max(self._bounds, (0, 1)) - offset,
            )
        return Columns(
            self._n_rows,
            self._n_rows,
            self._weight,
            origin,
            offset,
            np.maximum(squares - self._weight * offset**2, 0),
            varies,
            below,
            above,
            n_dropped=block.dropped,
            n_filled=block.filled,
            **extras,
        )

    def _remove_row_means(self, values: Array, library: Library) -> None:
        # The two subtractions commute, and this order keeps a large offset out of the row sums.
        means = values @ library.from_numpy(np.full_like(self._shift, 1 / len(self._shift)))
        values -= means[:, None]
        self._levels.append(library.to_numpy(means))

    def _any_nonzero(self, columns: Array) -> NDArray[np.bool_]:
        if self._center_rows:
            (values,) = self.pieces()
            values = values[:, columns]
        else:
            stored = self._block.values
            values = library_of(stored).shifted(stored[:, columns], self._shift[columns])
        return library_of(values).to_numpy((values != 0).any(0))


def without_weightless(block: Block) -> Block:
    """Leave out the rows of weight 0, which must not sway the shift or the range."""
    if block.weights is None or block.weights.all():
        return block
    if not library_of(block.values).all_finite(block.values):
        raise NotFiniteError(block)
    kept = np.flatnonzero(block.weights)
    return replace(block, values=block.values[kept], weights=block.weights[kept])


def _rough_mean(sample: Floats, dtype: DTypeLike) -> Floats:
    # Averaging differences gives a constant column exactly its value, so it becomes exactly 0.
    first = sample[0]
    mean: Floats = first + np.add.reduce(sample - first) / len(sample)
    if np.dtype(dtype) == np.float64:
        return mean
    # A whole shift keeps whole numbers whole, so that their float32 products are exact.
    return np.where((sample == np.rint(sample)).all(axis=0), np.rint(mean), mean).astype(dtype)
