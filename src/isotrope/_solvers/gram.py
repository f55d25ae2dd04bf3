"""The route for wide data: the Gram matrix Z Zᵀ / (n − ddof) is only n × n.

It has the eigenvalues of Σ, and Zᵀv is an axis for each of its eigenvectors v.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from isotrope._arrays import ROUNDOFF_32, ROUNDOFF_64, Array, Floats, library_of
from isotrope._base.progress import progress_bar
from isotrope._base.request import Plan, Request
from isotrope._base.threads import for_each
from isotrope._math.components import count_for_variance
from isotrope._math.eigenpairs import Eigenpairs, along, null_spectrum, spectrum_of
from isotrope._math.parallel import count_above_chance
from isotrope._math.rounding import ProductSum, columns_to_check
from isotrope._math.spectrum import Spectrum
from isotrope._math.standardise import Standardised
from isotrope._rows.contract import Rows, weighted_matrix
from isotrope._solvers.eigh import eigh
from isotrope._solvers.fit_data import FitData
from isotrope._solvers.sizing import FEWEST_ROWS, direct_cost, precisions, within_memory

PANEL_COLUMNS = 2048


def cost(request: Request) -> float:
    return direct_cost(request) if request.rows < request.n_features else math.inf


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
    """Return every eigenvalue, and the axes of those that are kept."""
    plan = data.measure(plan)
    if not (z := data.z).max_rank:
        return null_spectrum(z)
    data.passes += 2
    panels, total = _Panels.of(data.rows, z, plan), ProductSum()

    def multiply(index: int) -> tuple[Array, slice, Floats | None]:
        values = panels.read(index).T
        library, checked = (
            library_of(values),
            columns_to_check(values.shape[1], index, panels.count),
        )
        again = library.column_squares(values[:, checked]) if plan.precision == "float32" else None
        return library.symmetric_product(values), checked, again

    panels.for_each(multiply, lambda product: total.add(*product), "Fitting")
    gram, noise = total.total, total.noise()
    if z.request.options.center:
        # The mean was rounded to the working type. Centring the matrix removes the remainder.
        direction = panels.root_weights / np.linalg.norm(panels.root_weights)
        gram -= np.outer(direction, direction @ gram)
        gram -= np.outer(gram @ direction, direction)
    gram /= z.dof
    pairs = eigh(gram).take(np.arange(z.max_rank))
    values, vectors = pairs.values, pairs.axes
    roundoff = ROUNDOFF_32 if plan.precision == "float32" else ROUNDOFF_64
    from_axes = 2 * roundoff * values[0] / math.sqrt(len(gram))
    errors = along(vectors, noise / z.dof) + pairs.errors + from_axes

    resolved = int(np.cumprod(values > errors).sum())
    axes = panels.combine(vectors[: min(_wanted(values, z), resolved)])
    return spectrum_of(Eigenpairs(values, errors, axes), z)


def _wanted(values: Floats, z: Standardised) -> int:
    wanted = None if z.request.thorough else z.request.options.n_components
    if wanted == "parallel":
        return max(1, count_above_chance(values * z.unit**2, z.stats, z.request.options))
    if isinstance(wanted, float):
        total, roundoff = float(z.variances.sum()), z.stats.roundoff
        wanted = count_for_variance(values, total, wanted, roundoff) if wanted < 1 else None
    return wanted or len(values)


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

    @property
    def width(self) -> int:
        """The columns in a panel. A device takes more, as it sends n × n values back for each."""
        planned = self.plan.block_rows * self.z.stats.n_features
        values = min(library_of(self.matrix).block_values, planned)
        return max(PANEL_COLUMNS, values // len(self.root_weights))

    @property
    def count(self) -> int:
        return -(-self.z.stats.n_features // self.width)

    def read(self, index: int) -> Array:
        library, dtype = library_of(self.matrix), self.plan.precision
        columns = _columns(index, self.width)
        panel = library.shifted(self.matrix[:, columns], self.z.centre[columns].astype(dtype))
        if self.levels is not None:
            panel -= library.from_numpy(self.levels[:, None].astype(dtype))
        if self.multipliers is not None:
            panel *= library.from_numpy(self.multipliers[columns].astype(dtype))
        if (self.root_weights != 1).any():
            panel *= library.from_numpy(self.root_weights[:, None].astype(dtype))
        return panel

    def combine(self, vectors: Floats) -> Floats:
        """Return Zᵀv for each row v, over the live columns and of unit length."""
        library = library_of(self.matrix)
        axes = np.empty((len(vectors), self.z.stats.n_features))
        left = library.from_numpy(np.ascontiguousarray(vectors, self.plan.precision))

        def fill(index: int) -> None:
            axes[:, _columns(index, self.width)] = library.to_numpy(left @ self.read(index))

        self.for_each(fill, lambda _: None, "Finding axes")
        if len(self.z.divisors) < axes.shape[1]:
            axes = axes[:, self.z.live]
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


def _row_levels(matrix: Array, z: Standardised) -> Floats:
    library, centre = library_of(matrix), z.centre
    sums = np.zeros(matrix.shape[0])
    for index in range(-(-len(centre) // PANEL_COLUMNS)):
        panel = library.shifted(matrix[:, _columns(index)], centre[_columns(index)])
        sums += library.to_numpy(panel.sum(1))
    return sums / len(centre)
