"""The route for wide data: if A Aᵀ v = λ v, then Aᵀv / √λ is an axis, and A Aᵀ is only n × n."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from isotrope._arrays import ROUNDOFF_32, ROUNDOFF_64, Array, Floats, library_of
from isotrope._base.progress import progress_bar
from isotrope._base.threads import for_each
from isotrope._math.spectrum import Spectrum, count_for_variance
from isotrope._passes.products import Product, ProductSum, symmetric_product
from isotrope._rows.contract import Rows, weighted_matrix
from isotrope._solvers.eigh import eigh
from isotrope._solvers.plan import Plan
from isotrope._solvers.problem import Problem
from isotrope._solvers.settle import Eigenpairs, along, settle

PANEL_COLUMNS = 2048


def solve_gram(rows: Rows, problem: Problem, plan: Plan) -> Spectrum:
    """Return every eigenvalue, and the axes of those that are kept."""
    panels = _Panels.of(rows, problem, plan)
    total = ProductSum(len(panels.root_weights))

    def multiply(index: int) -> Product:
        return symmetric_product([panels.read(index).T], index, panels.count)

    panels.for_each(multiply, total.add, "Fitting")
    gram, noise = total.total, total.noise()
    if problem.options.center:
        # The mean was rounded to the working type. Centring the matrix removes the remainder.
        direction = panels.root_weights / np.linalg.norm(panels.root_weights)
        gram -= np.outer(direction, direction @ gram)
        gram -= np.outer(gram @ direction, direction)
    gram *= panels.factor**2
    pairs = eigh(gram).take(np.arange(problem.max_rank))
    values, vectors = pairs.values, pairs.axes
    roundoff = ROUNDOFF_32 if plan.precision == "float32" else ROUNDOFF_64
    from_axes = 2 * roundoff * values[0] / math.sqrt(len(gram))
    errors = along(vectors, noise * panels.factor**2) + pairs.errors + from_axes

    resolved = int(np.cumprod(values > errors).sum())
    axes = panels.combine(vectors[: min(_wanted(values, problem), resolved)])
    return settle(Eigenpairs(values, errors, axes), problem)


def _wanted(values: Floats, problem: Problem) -> int:
    wanted = None if problem.goal.thorough else problem.options.n_components
    if isinstance(wanted, float):
        total, roundoff = float(problem.variances.sum()), problem.basis.roundoff
        wanted = count_for_variance(values, total, wanted, roundoff) if wanted < 1 else None
    return wanted or len(values)


@dataclass(frozen=True, eq=False)
class _Panels:
    """A / factor, read a few columns at a time."""

    matrix: Array
    root_weights: Floats
    levels: Floats | None
    multipliers: Floats | None
    factor: float
    problem: Problem
    plan: Plan

    @classmethod
    def of(cls, rows: Rows, problem: Problem, plan: Plan) -> "_Panels":
        matrix, weights = weighted_matrix(rows)
        root_weights = np.ones(matrix.shape[0]) if weights is None else np.sqrt(weights)
        # Where all columns share an ordinary multiplier, it is applied to the result instead.
        factor = float(problem.multipliers[0])
        shared = problem.unit == 1 and problem.options.scaling is None
        if shared and len(problem.live) == problem.basis.n_features:
            multipliers = None
        else:
            multipliers, factor = problem.spread_out(problem.multipliers), 1.0
        levels = _row_levels(matrix, problem) if problem.options.center_rows else None
        return cls(matrix, root_weights, levels, multipliers, factor, problem, plan)

    @property
    def width(self) -> int:
        """The columns in a panel. A device takes more, as it sends n × n values back for each."""
        planned = self.plan.block_rows * self.problem.basis.n_features
        values = min(library_of(self.matrix).block_values, planned)
        return max(PANEL_COLUMNS, values // len(self.root_weights))

    @property
    def count(self) -> int:
        return -(-self.problem.basis.n_features // self.width)

    def read(self, index: int) -> Array:
        library, dtype = library_of(self.matrix), self.plan.precision
        columns = _columns(index, self.width)
        panel = library.shifted(self.matrix[:, columns], self.problem.centre[columns].astype(dtype))
        if self.levels is not None:
            panel -= library.from_numpy(self.levels[:, None].astype(dtype))
        if self.multipliers is not None:
            panel *= library.from_numpy(self.multipliers[columns].astype(dtype))
        if (self.root_weights != 1).any():
            panel *= library.from_numpy(self.root_weights[:, None].astype(dtype))
        return panel

    def combine(self, vectors: Floats) -> Floats:
        """Return Aᵀv for each row v, over the live columns and of unit length."""
        library = library_of(self.matrix)
        axes = np.empty((len(vectors), self.problem.basis.n_features))
        left = library.from_numpy(np.ascontiguousarray(vectors, self.plan.precision))

        def fill(index: int) -> None:
            axes[:, _columns(index, self.width)] = library.to_numpy(left @ self.read(index))

        self.for_each(fill, lambda _: None, "Finding axes")
        if len(self.problem.live) < axes.shape[1]:
            axes = axes[:, self.problem.live]
        axes /= np.sqrt(np.einsum("ij,ij->i", axes, axes))[:, None]
        return axes

    def for_each(
        self, work: Callable[[int], Array], take: Callable[[Array], object], task: str
    ) -> None:
        def guarded_work(index: int) -> Array:
            with library_of(self.matrix).arithmetic():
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


def _row_levels(matrix: Array, problem: Problem) -> Floats:
    library, centre = library_of(matrix), problem.centre
    sums = np.zeros(matrix.shape[0])
    for index in range(-(-len(centre) // PANEL_COLUMNS)):
        panel = library.shifted(matrix[:, _columns(index)], centre[_columns(index)])
        sums += library.to_numpy(panel.sum(1))
    return sums / len(centre)
