"""The route for wide data: the Gram matrix Z Zᵀ / (n − ddof) is only n × n.

It has the eigenvalues of Σ, and Zᵀv is an axis for each of its eigenvectors v.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from isotrope._backends import ROUNDOFF_32, ROUNDOFF_64, Array, Floats, backend_of
from isotrope._backends.block_moments import Product
from isotrope._base.progress import progress_bar
from isotrope._base.request import Plan, Request
from isotrope._base.threads import for_each
from isotrope._core.eigenpairs import (
    Eigenpairs,
    null_spectrum,
    product_error,
    spectrum_of,
)
from isotrope._core.rounding import ProductSum, columns_to_check
from isotrope._core.rows import Rows, weighted_matrix
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import Standardised
from isotrope._solvers.eigh import decompositions, eigh_cost, threads_around
from isotrope._solvers.fit_data import FitData
from isotrope._solvers.sizing import FEWEST_ROWS, precisions, product_cost, within_memory

PANEL_COLUMNS = 2048


def cost(request: Request) -> float:
    return (
        math.inf
        if request.rows >= request.n_features
        else (product_cost(request) + eigh_cost(request, request.rows))
    )


def plans(request: Request, reason: str, budget: float) -> list[Plan]:
    n, d, k = request.rows, request.n_features, request.options.n_components
    axes = k if isinstance(k, int) else request.width
    loaded = 0 if request.resident else 2 * n * d * request.itemsize * (request.density or 1)
    fixed = 48 * n * n + 16 * axes * d + int(loaded)
    scan_rows = max(FEWEST_ROWS, (1 << 21) // d)
    rows, workers, memory = within_memory(request, scan_rows, fixed, 16 * n * (n + 2048), 8 * d)
    # Whitening the remaining subspace, and removing row means, need more than float32 gives.
    needs_float64 = k is None or k == request.width or request.options.center_rows
    usable = precisions(request)[-1 if needs_float64 else 0 :]
    return [Plan("gram", precision, 3, memory, reason, rows, workers) for precision in usable]


def solve(data: FitData, plan: Plan) -> Spectrum:
    """Return the eigenvalues, and the axes of those that are kept."""
    with threads_around(data.request, plan):
        return _solve(data, plan)


def _solve(data: FitData, plan: Plan) -> Spectrum:
    plan = data.measure(plan)
    if not (z := data.z).max_rank:
        return null_spectrum(z)
    data.passes += 2
    panels, total = _Panels.of(data.rows, z, plan), ProductSum()

    panels.for_each(panels.multiply, total.add, "Fitting")
    gram, noise = total.total, total.noise()
    if z.request.options.center:
        # The mean was rounded to the working type. Centring the matrix removes the remainder.
        direction = panels.root_weights / np.linalg.norm(panels.root_weights)
        gram -= np.outer(direction, direction @ gram)
        gram -= np.outer(gram @ direction, direction)
    gram /= z.dof
    request, roundoff = data.request, ROUNDOFF_32 if plan.precision == "float32" else ROUNDOFF_64
    count = len if request.thorough else data.count_axes
    for found in decompositions(gram, request, count, is_rough=plan.precision == "float32"):
        pairs = found.take(np.arange(min(z.max_rank, len(found.values))))
        values, own, k = pairs.values, pairs.errors, count(pairs.values)
        # An axis holds as much of the larger ones as the rounding of Zᵀv and of v leave in it.
        errors = product_error(pairs, noise / z.dof, gram.diagonal()) + 2 * roundoff * values[
            0
        ] / math.sqrt(len(gram))
        if (own <= np.maximum(request.tolerance / 2 * values, errors))[:k].all():
            break
    errors += own
    axes = panels.combine(pairs.axes[: min(k, int(np.cumprod(values > errors).sum()))])
    return spectrum_of(Eigenpairs(values, errors, axes, found.tail), z)


@dataclass(frozen=True, eq=False)
class _Panels:
    """The rows √w z, read a few columns at a time."""

    matrix: Array
    root_weights: Floats
    levels: Floats | None
    multipliers: Floats | None
    z: Standardised
    plan: Plan

    @classmethod
    def of(cls, rows: Rows, z: Standardised, plan: Plan) -> "_Panels":
        matrix, weights = weighted_matrix(rows)
        root_weights = np.ones(matrix.shape[0]) if weights is None else np.sqrt(weights)
        is_plain = z.unit == 1 and not z.request.options.scaling and isinstance(z.live, slice)
        multipliers = None if is_plain else z.spread_out(1 / z.divisors)
        levels = _row_levels(matrix, z) if z.request.options.center_rows else None
        return cls(matrix, root_weights, levels, multipliers, z, plan)

    @cached_property
    def width(self) -> int:
        """The columns in a panel. A device takes more, as it sends n × n values back for each."""
        planned = self.plan.block_rows * self.z.stats.n_features
        values = min(backend_of(self.matrix).block_values, planned)
        widest, d = max(PANEL_COLUMNS, values // len(self.root_weights)), self.z.stats.n_features
        # An even number of equal panels leaves no thread idle at the end.
        return widest if d <= widest else -(-d // (2 * -(-d // (2 * widest))))

    @property
    def count(self) -> int:
        return -(-self.z.stats.n_features // self.width)

    def read(self, index: int) -> Array:
        backend, dtype = backend_of(self.matrix), self.plan.precision
        columns = _columns(index, self.width)
        panel = backend.shifted(self.matrix[:, columns], self.z.centre[columns].astype(dtype))
        if self.levels is not None:
            panel -= backend.from_numpy(self.levels[:, None].astype(dtype))
        if self.multipliers is not None:
            panel *= backend.from_numpy(self.multipliers[columns].astype(dtype))
        if (self.root_weights != 1).any():
            panel *= backend.from_numpy(self.root_weights[:, None].astype(dtype))
        return panel

    def multiply(self, index: int) -> Product:
        """Return the Gram matrix of one panel."""
        values = self.read(index).T
        backend, checked = backend_of(values), columns_to_check(values.shape[1], index, self.count)
        product = Product(backend.symmetric_product(values), checked)
        if self.plan.precision == "float32":
            product.checked_squares = backend.column_squares(values[:, checked])
        return product

    def combine(self, vectors: Floats) -> Floats:
        """Return Zᵀv for each row v, over the live columns and of unit length."""
        backend = backend_of(self.matrix)
        axes = np.empty((len(vectors), self.z.stats.n_features))
        left = backend.from_numpy(np.ascontiguousarray(vectors, self.plan.precision))

        def fill(index: int) -> None:
            axes[:, _columns(index, self.width)] = backend.to_numpy(left @ self.read(index))

        self.for_each(fill, lambda _: None, "Finding axes")
        if len(self.z.divisors) < axes.shape[1]:
            axes = axes[:, self.z.live]
        axes /= np.sqrt(np.einsum("ij,ij->i", axes, axes))[:, None]
        return axes

    def for_each(
        self, work: Callable[[int], Array], take: Callable[[Array], object], task: str
    ) -> None:
        def guarded_work(index: int) -> Array:
            with backend_of(self.matrix).arithmetic():
                return work(index)

        with progress_bar(task, self.count, "panels") as advance:
            for_each(
                range(self.count),
                guarded_work,
                lambda result: (take(result), advance(1)),
                self.plan.workers,
            )


def _columns(index: int, width: int = PANEL_COLUMNS) -> slice:
    return slice(index * width, (index + 1) * width)


def _row_levels(matrix: Array, z: Standardised) -> Floats:
    backend, centre = backend_of(matrix), z.centre
    sums = np.zeros(matrix.shape[0])
    for index in range(-(-len(centre) // PANEL_COLUMNS)):
        panel = backend.shifted(matrix[:, _columns(index)], centre[_columns(index)])
        sums += backend.to_numpy(panel.sum(1))
    return sums / len(centre)
