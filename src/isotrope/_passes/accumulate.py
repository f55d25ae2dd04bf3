"""One pass that turns rows into a `Scatter`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from isotrope._arrays import DENSE, ROUNDOFF_32, Floats, library_of
from isotrope._base.errors import IsotropeError
from isotrope._passes.column_moments import Columns, pool
from isotrope._passes.products import Product, ProductSum, float64_noise, symmetric_product
from isotrope._passes.sample import Sample
from isotrope._passes.scan import scan
from isotrope._passes.scatter_matrix import Scatter, cholesky_factor, compress
from isotrope._passes.shifted import Shifted, without_weightless
from isotrope._rows.contract import Block, Rows

Method = Literal["float32", "float64", "adaptive", "qr"]

_PARTS_BEFORE_POOLING, _ROWS_BEFORE_POOLING = 256, 4096


@dataclass(frozen=True)
class Accumulation:
    """How to make the pass.

    Attributes
    ----------
    method : str
        Products in "float32" or "float64", "qr" factors, or "adaptive": a float64 product for
        each block that it resolves within `tolerance`, and a factor for each other block.
    max_rows : int or None
        How many rows fit in memory, where a d × d matrix does not.
    """

    method: Method
    center_rows: bool
    ranges: bool
    block_rows: int
    workers: int
    tolerance: float
    max_rows: int | None = None


def accumulate(rows: Rows, how: Accumulation) -> Scatter:
    """Return the scatter of the rows."""
    return rows.reduce(partial(_accumulate_part, how), Scatter.merge)


def _piece_rows(n_features: int) -> int | None:
    """Return the rows in one product: few enough to stay in the cache, if enough for full speed."""
    return max(4096, (1 << 18) // n_features) if n_features <= 384 else None


def _accumulate_part(how: Accumulation, rows: Rows) -> Scatter:
    total = _Total(rows.layout.size, how.max_rows)
    n_blocks = -(-(rows.n_rows or 32 * how.block_rows) // how.block_rows)

    def work(block: Block) -> tuple[Columns, Product | Floats | None]:
        block = without_weightless(block)
        if not block.values.shape[0]:
            return Columns.empty(rows.layout.size, block.dropped), None
        columns, moments = _summarise(how, n_blocks, block)
        return replace(columns, sample=Sample.of(block, rows.n_rows)), moments

    scan(rows, work, total.add, size=how.block_rows, workers=how.workers, task="Fitting")
    return total.finish(rows, center_rows=how.center_rows)


def _summarise(
    how: Accumulation, n_blocks: int, block: Block
) -> tuple[Columns, Product | Floats | None]:
    n_rows, n_features = block.values.shape
    dtype = np.float32 if how.method == "float32" else np.float64
    shifted = Shifted(block, dtype, center_rows=how.center_rows, ranges=how.ranges)
    if how.method == "qr" or (how.method == "adaptive" and n_rows <= n_features):
        return _factorise(shifted)
    whole = library_of(block.values).is_parallel
    pieces = shifted.pieces(None if whole else _piece_rows(n_features))
    product = symmetric_product(pieces, block.start // how.block_rows, n_blocks)
    columns = shifted.columns(product.diagonal)
    if columns is None:
        return _summarise(replace(how, method="float64"), n_blocks, block)
    if how.method == "adaptive":
        centred = product.matrix - np.outer(columns.weight * columns.offset, columns.offset)
        margin = float64_noise(product.diagonal) / how.tolerance
        if cholesky_factor(centred, margin, center_rows=how.center_rows) is None:
            return _factorise(shifted)
    return columns, product


def _factorise(shifted: Shifted) -> tuple[Columns, Floats]:
    values = shifted.centred()
    library = library_of(values)
    squares = library.column_squares(values)
    columns = shifted.columns(squares)
    assert columns is not None, "only float32 can run out of range"
    wide = values.shape[0] <= values.shape[1]
    factor = library.to_numpy(values) if wide else library.triangular_factor(values)
    return replace(columns, squares=squares), factor


class _Total:
    """The running result, in memory that does not grow with the number of blocks."""

    def __init__(self, n_features: int, max_rows: int | None) -> None:
        self._n_features, self._max_rows = n_features, max_rows
        self._parts: list[Columns] = []
        self._n_sampled = 0
        self._products: ProductSum | None = None
        self._factors: list[Floats] = []
        # Each product is about its block's origin, not its mean. These rows hold the difference.
        self._excess: list[Floats] = []

    def add(self, summary: tuple[Columns, Product | Floats | None]) -> None:
        columns, moments = summary
        self._parts.append(columns)
        if isinstance(moments, Product):
            self._products = self._products or ProductSum(self._n_features)
            self._products.add(moments)
            self._excess.append(np.sqrt(columns.weight) * columns.offset[None])
        elif moments is not None:
            self._factors.append(moments)
        self._n_sampled += len(columns.sample.keys) if columns.sample else 0
        if len(self._parts) >= _PARTS_BEFORE_POOLING or self._n_sampled > _ROWS_BEFORE_POOLING:
            self._pool()
        self._factors, self._excess = self._shortened(self._factors), self._shortened(self._excess)
        if self._max_rows is not None and sum(map(len, self._factors)) > self._max_rows:
            raise IsotropeError(
                f"Only {self._max_rows:,} rows of {self._n_features:,} features fit in memory when "
                "they can be read only once.\nPass an array or a file with a small n_components "
                "(-k), or raise memory (--memory)."
            )

    def finish(self, rows: Rows, *, center_rows: bool) -> Scatter:
        self._pool()
        columns = self._parts[0].completed(rows)
        product = None
        if self._products is None:
            noise = np.zeros(self._n_features)
        else:
            with np.errstate(all="ignore"):
                product, noise = self._products.total, self._products.noise()
                excess = np.concatenate(self._excess)
                product -= DENSE.symmetric_product(excess)
                if center_rows and self._products.is_narrow:
                    # float32 rounded each value while it still held its row's mean.
                    noise += (2 * ROUNDOFF_32 * columns.level_spread) ** 2 * columns.weight
        return Scatter(columns, product, noise, compress(self._factors))

    def _pool(self) -> None:
        whole, between = pool(self._parts or [Columns.empty(self._n_features)])
        self._parts, self._n_sampled = [whole], 0
        self._factors.append(between)

    def _shortened(self, factors: list[Floats]) -> list[Floats]:
        too_long = sum(map(len, factors)) > max(2 * self._n_features, _PARTS_BEFORE_POOLING)
        return [compress(factors)] if too_long else factors
