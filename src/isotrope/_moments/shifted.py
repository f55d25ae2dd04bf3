"""A block of rows moved close to its own mean, so that its products do not cancel."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from isotrope._arrays import Array, Floats, Library, library_of
from isotrope._moments.columns import Columns
from isotrope._rows import Block
from isotrope._scan import NotFiniteError

_SAMPLED_ROWS = 32
# Below these, a block's sum of squares may have lost terms to underflow.
_TINY_SQUARES = {4: 1e-25, 8: 1e-290}


@dataclass
class Shifted:
    """The rows √w (x − origin) in a working type. Their weighted mean is `offset`."""

    block: Block
    library: Library
    sample: Array
    values: Array
    origin: Floats
    offset: Floats
    levels: Floats | None
    bounds: tuple[Floats, Floats] | tuple[None, None]

    def columns(self, squares: Floats) -> Columns | None:
        """Return the statistics, given the sums of squares of `values`.

        Return None if they left float32's range.
        """
        narrow = self.values.dtype.itemsize == 4
        if not np.isfinite(squares).all():
            if not library_of(self.block.values).all_finite(self.block.values):
                raise NotFiniteError(self.block)
            if narrow:
                return None
        varies = ~(squares <= _TINY_SQUARES[self.values.dtype.itemsize])
        if not varies.all():
            quiet = np.flatnonzero(~varies)
            varies[quiet] = self.library.to_numpy((self.values[:, quiet] != 0).any(0))
            if narrow and varies[quiet].any():
                return None
        n_rows, weights = len(self.values), self.block.weights
        weight = float(n_rows if weights is None else weights.sum())
        level = level_square = 0.0
        if self.levels is not None:
            level = float(np.average(self.levels, weights=weights))
            level_square = float(np.average(self.levels**2, weights=weights))
        exponents = n_exponents = None
        if self.sample.dtype.char in "ef":
            exponents = np.frexp(self.sample)[1].sum(axis=0, dtype=np.float64)
            n_exponents = (self.sample != 0).sum(axis=0, dtype=np.float64)
        return Columns(
            n_rows,
            weight,
            self.origin,
            self.offset,
            np.maximum(squares - weight * self.offset**2, 0),
            varies,
            low=self.bounds[0],
            high=self.bounds[1],
            exponents=exponents,
            n_exponents=n_exponents,
            level=level,
            level_square=level_square,
            n_dropped=self.block.dropped,
        )

    def recentre(self) -> None:
        """Remove what is left of the mean from float64 `values`, which a QR must not see."""
        lift, weights = self.library.from_numpy, self.block.weights
        rooted = 1.0 if weights is None else lift(np.sqrt(weights)[:, None])
        self.values -= rooted * lift(self.offset)

    def sum_squares(self) -> Floats:
        """Return the sum of squares of each column of `values`."""
        return self.library.column_squares(self.values)


def without_weightless(block: Block) -> Block:
    """Leave out the rows of weight 0, which must not sway the shift or the range."""
    if block.weights is None or block.weights.all():
        return block
    if not library_of(block.values).all_finite(block.values):
        raise NotFiniteError(block)
    kept = np.flatnonzero(block.weights)
    return replace(block, values=block.values[kept], weights=block.weights[kept])


def shift(block: Block, dtype: DTypeLike, *, center_rows: bool, ranges: bool) -> Shifted:
    """Subtract an estimate of the block's mean, and each row's own mean if asked."""
    library = library_of(block.values)
    n_rows, n_features = block.values.shape
    sample = library.to_numpy(block.values[:: max(n_rows // _SAMPLED_ROWS, 8)])
    rough_mean = _rough_mean(sample.astype(np.float64)).astype(dtype)
    values = library.shifted(block.values, rough_mean)
    library = library_of(values)
    origin, levels = rough_mean.astype(np.float64), None
    if center_rows:
        # The two subtractions commute, and this order keeps a large offset out of the row sums.
        row_means = values @ library.from_numpy(np.full(n_features, 1 / n_features, dtype))
        values -= row_means[:, None]
        levels = library.to_numpy(row_means).astype(np.float64) + origin.mean()
        origin = origin - origin[0]
        origin -= origin.mean()
    bounds: tuple[Floats, Floats] | tuple[None, None] = (None, None)
    if ranges:
        low, high = library.column_range(values)
        bounds = (low + origin, high + origin)
    if (weights := block.weights) is None:
        offset = library.to_numpy(library.from_numpy(np.ones(n_rows, dtype)) @ values)
        offset = np.divide(offset, n_rows, dtype=np.float64)
    else:
        shares = library.from_numpy((weights / weights.sum()).astype(dtype))
        offset = library.to_numpy(shares @ values).astype(np.float64)
        values *= library.from_numpy(np.sqrt(weights).astype(dtype)[:, None])
    return Shifted(block, library, sample, values, origin, offset, levels, bounds)


def _rough_mean(sample: Floats) -> Floats:
    # Averaging differences gives a constant column exactly its value, so it becomes exactly 0.
    mean: Floats = sample[0] + (sample - sample[0]).sum(axis=0) / len(sample)
    # A whole shift keeps whole numbers whole, so that their products are exact.
    return np.where((sample == np.rint(sample)).all(axis=0), np.rint(mean), mean)
