"""One pass that turns rows into their moments."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from isotrope._backends import DENSE, ROUNDOFF_32, ROUNDOFF_64, Array, Floats, backend_of
from isotrope._backends.block_moments import BlockMoments, Form, MomentsWanted
from isotrope._base.errors import IsotropeError
from isotrope._base.request import Plan, Request
from isotrope._core.missing import NotFiniteError
from isotrope._core.rounding import ProductSum, columns_to_check, float64_noise
from isotrope._core.rows import Block, Rows
from isotrope._core.sample import Sample, float32_votes, unit_share
from isotrope._core.scan import scan
from isotrope._core.scatter_matrix import ColumnMoments, Scatter, cholesky_factor, compress, pool

_PARTS_BEFORE_POOLING, _SAMPLED_VALUES_BEFORE_POOLING = 256, 1 << 22


def accumulate(rows: Rows, request: Request, plan: Plan, form: Form) -> Scatter:
    """Return the moments of the rows: the columns' "squares", a "product" or a "factor".

    Rows that are read only once give a factor of each block that a product would not resolve.
    """
    return rows.reduce(partial(_accumulate_part, request, plan, form), Scatter.merge)


def _accumulate_part(request: Request, plan: Plan, form: Form, rows: Rows) -> Scatter:
    total = _Total(request, plan, form, rows)
    task = "Measuring" if form == "squares" else "Fitting"
    scan(rows, total.summarise, total.add, size=plan.block_rows, workers=plan.workers, task=task)
    return total.finish()


class _Total:
    """The running result, in memory that does not grow with the number of blocks."""

    def __init__(self, request: Request, plan: Plan, form: Form, rows: Rows) -> None:
        self._request, self._plan, self._form, self._rows = request, plan, form, rows
        self._n_blocks = -(-(rows.n_rows or 32 * plan.block_rows) // plan.block_rows)
        self._parts: list[ColumnMoments] = []
        self._held = 0
        self._products = ProductSum()
        self._factors: list[Floats] = []
        # Each product is about its block's origin, not its mean. These rows hold the difference.
        self._excess: list[Floats] = []

    def summarise(self, block: Block) -> tuple[ColumnMoments, BlockMoments | None]:
        """Return one block's moments. This runs on any thread."""
        request, plan, form = self._request, self._plan, self._form
        if block.weights is not None and not block.weights.all():
            block = _without_weightless(block)
        n_rows, n_features = block.values.shape
        if not n_rows:
            return ColumnMoments.empty(n_features, block.dropped), None
        is_only_chance = form == "product" and not request.repeatable
        if is_only_chance and n_rows <= n_features:
            form = "factor"
        checked = None
        if form == "product" and plan.precision != "float64":
            checked = columns_to_check(n_features, block.start // plan.block_rows, self._n_blocks)
        options, take = request.options, backend_of(block.values).block_moments
        ranges = options.scaling == "maxabs"
        wanted = MomentsWanted(
            plan.precision, form, options.center_rows, ranges, checked, block.start
        )
        found = take(block.values, block.weights, wanted)
        if found is None and plan.precision != "float64":
            found = take(block.values, block.weights, replace(wanted, precision="float64"))
        if found is not None and is_only_chance and not _resolves(found, request):
            found = take(block.values, block.weights, replace(wanted, form="factor"))
        if found is None:
            raise NotFiniteError(block)

        squares, offset = found.squares, found.offset
        if found.factor is None:
            squares = np.maximum(squares - found.weight * offset * offset, 0)
        columns = ColumnMoments(
            n_rows, n_rows, found.weight, found.origin, offset, squares, found.varies
        )
        columns.level, columns.level_square = found.level, found.level_square
        columns.n_dropped, columns.n_filled = block.dropped, block.filled
        columns.sample = Sample.of(block, self._rows.n_rows)
        if found.low is not None and found.high is not None:
            columns.below, columns.above = offset - found.low, found.high - offset
        return columns, found

    def add(self, summary: tuple[ColumnMoments, BlockMoments | None]) -> None:
        columns, found = summary
        n_features, max_rows = self._request.n_features, self._plan.max_rows
        self._parts.append(columns)
        if found is not None and found.product is not None:
            self._products.add(found.product)
            self._excess.append(math.sqrt(found.weight) * found.offset[None])
        elif found is not None and found.factor is not None:
            self._factors.append(found.factor)
        self._held += 8 * n_features + (columns.sample.rows.size if columns.sample else 0)
        if len(self._parts) >= _PARTS_BEFORE_POOLING or self._held > _SAMPLED_VALUES_BEFORE_POOLING:
            self._pool()
        for factors in (self._factors, self._excess):
            if len(factors) > 1 and sum(map(len, factors)) > max(2 * n_features, 256):
                factors[:] = [compress(factors)]
        if max_rows is not None and sum(map(len, self._factors)) > max_rows:
            raise IsotropeError(
                f"Only {max_rows:,} rows of {n_features:,} features fit in memory when they can be "
                "read only once.\nPass an array or a file with a small n_components (-k), or raise "
                "memory (--memory)."
            )

    def finish(self) -> Scatter:
        rows, n_features = self._rows, self._request.n_features
        if len(self._parts) != 1:
            self._pool()
        columns, product, noise = self._parts[0], None, np.zeros(n_features)
        columns.roundoff = rows.unit_roundoff
        columns.n_independent = min(columns.n_rows, rows.n_originals or columns.n_rows)
        if columns.sample is not None and columns.roundoff:
            _add_evidence(columns, columns.sample.rows)
        if not self._products.is_empty:
            with np.errstate(all="ignore"):
                product, noise = self._products.total, self._products.noise()
                product -= DENSE.symmetric_product(np.concatenate(self._excess))
            if self._request.options.center_rows and self._products.is_narrow:
                # float32 rounded each value while it still held its row's mean.
                noise += (2 * ROUNDOFF_32 * columns.level_spread) ** 2 * columns.weight
        factor = compress(self._factors) if self._factors else np.empty((0, n_features))
        return Scatter(columns, product, noise, factor, self._products.steps)

    def _pool(self) -> None:
        whole, between = pool(self._parts or [ColumnMoments.empty(self._request.n_features)])
        self._parts, self._held = [whole], 0
        if self._form != "squares":
            self._factors.append(between)


def _add_evidence(columns: ColumnMoments, rows: Array) -> None:
    """Keep what sampled rows tell of the stored values, in a form that pools and is saved."""
    rows = rows[:: -(-len(rows) // min(max((1 << 16) // rows.shape[1], 8), 64))]
    columns.float32_votes, columns.unit_share = float32_votes(rows), unit_share(rows)
    if columns.roundoff > ROUNDOFF_64 or columns.float32_votes is not None:
        columns.exponents = np.frexp(rows)[1].sum(axis=0, dtype=np.float64)
        columns.n_exponents = (rows != 0).sum(axis=0, dtype=np.float64)


def _without_weightless(block: Block) -> Block:
    """Leave out the rows of weight 0, which must not sway the shift or the range."""
    assert block.weights is not None
    if not backend_of(block.values).all_finite(block.values):
        raise NotFiniteError(block)
    kept = np.flatnonzero(block.weights)
    return replace(block, values=block.values[kept], weights=block.weights[kept])


def _resolves(found: BlockMoments, request: Request) -> bool:
    """Tell whether a float64 product holds every direction of its block within the tolerance."""
    if found.product is None:
        return True
    centred = found.product.matrix - np.outer(found.weight * found.offset, found.offset)
    margin = 4 * float64_noise(found.squares) / request.tolerance
    return cholesky_factor(centred, margin, center_rows=request.options.center_rows) is not None
