"""The solver for wide data: the Gram matrix Z Zᵀ / (n − ddof) is only n × n.

It has the eigenvalues of Σ, and Zᵀv is an axis for each of its eigenvectors v. It is the scatter of
the transposed data, so the same block step sums it, from panels of columns.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from isotrope._backends import ROUNDOFF_32, ROUNDOFF_64, Floats, backend_of, compiled
from isotrope._base.plan import Plan, Precision
from isotrope._base.progress import progress_bar
from isotrope._base.threads import for_each
from isotrope._core.eigenpairs import Eigenpairs, null_spectrum, product_error, spectrum_of
from isotrope._core.moments import Summing, block_scatter
from isotrope._core.rounding import columns_to_check
from isotrope._core.rows import in_memory, rows_per_block
from isotrope._core.scatter import Scatter
from isotrope._core.spectrum import Spectrum
from isotrope._solvers.accumulate import measure_columns
from isotrope._solvers.eigh import decompositions, eigh_cost, threads_around
from isotrope._solvers.job import FEWEST_ROWS, Job, even_size

_PANEL_COLUMNS = 2048


def cost(job: Job) -> float:
    return job.product_cost + eigh_cost(job, job.expected_rows)


def plans(job: Job) -> list[Plan]:
    n, d, k = job.expected_rows, job.n_features, job.options.n_components
    n_axes = k if isinstance(k, int) else job.width
    loaded = 0 if job.resident else 2 * n * d * job.itemsize * (job.density or 1)
    needs = 48 * n * n + 16 * n_axes * d + int(loaded), 16 * n * (n + _PANEL_COLUMNS), 8 * d
    # A kernel copies nothing, so its blocks can be long enough to repay their cost of order d.
    fewest = 256 if job.kernels and job.is_viewed else FEWEST_ROWS
    block_rows, reason = max(fewest, (1 << 21) // d), "there are fewer rows than features"
    # Whitening the remaining subspace, and removing row means, need more than float32 gives.
    needs_float64 = k is None or k == job.width or job.options.center_rows
    precisions: list[Precision] = ["float64"] if needs_float64 else job.floats
    return [job.plan("gram", precision, reason, block_rows, needs, 3) for precision in precisions]


def solve(job: Job, plan: Plan) -> Spectrum:
    """Return the eigenvalues, and the axes of those that are kept."""
    with threads_around(job, plan):
        if not job.rows.resident and job.options.missing == "error":
            job.source = in_memory(job.rows)  # The panels need that anyway, so read only once.
        plan = measure_columns(job, plan)
        if not (z := job.z).max_rank:
            return null_spectrum(z)
        job.passes += 2
        panels, is_rough = _Panels(job, plan), plan.precision != "float64"
        gram, noise = panels.gram()
        roundoff = ROUNDOFF_32 if is_rough else ROUNDOFF_64
        count = len if job.full_spectrum else job.count_axes
        for found in decompositions(gram, job, count, is_rough=is_rough):
            pairs = found.take(np.arange(min(z.max_rank, len(found.values))))
            values, own, k = pairs.values, pairs.errors, count(pairs.values)
            errors = product_error(pairs, noise, gram.diagonal())
            # An axis holds as much of the larger ones as the rounding of Zᵀv and v leaves in it.
            errors += 2 * roundoff * values[0] / math.sqrt(len(gram))
            if (own <= np.maximum(0.99 * job.tolerance * values - errors, errors))[:k].all():
                break
        errors += own
        axes = panels.combine(pairs.axes[: min(k, int(np.cumprod(values > errors).sum()))])
        return spectrum_of(Eigenpairs(values, errors, axes, found.tail), z)


class _Panels:
    """The rows √w z, read a few columns at a time."""

    def __init__(self, job: Job, plan: Plan) -> None:
        z, (self._matrix, weights) = job.z, _prepared_matrix(job)
        self._z, self._plan, self._backend = z, plan, backend_of(self._matrix)
        n, d = self._matrix.shape
        self._root_weights = None if weights is None else np.sqrt(weights)
        is_unscaled = z.unit == 1 and not z.options.scaling
        self._multipliers = None if is_unscaled else z.spread_out(1 / z.divisors)
        # A device takes more columns, as it sends n × n values back for each panel.
        values = min(self._backend.block_values, plan.block_rows * d)
        self._widest = max(_PANEL_COLUMNS, values // n)
        # A kernel centres the stored values as it reads them, so its panels can be long.
        is_plain = is_unscaled and weights is None and not z.options.center_rows
        pays = compiled.moments_pay(n, "exact" if job.itemsize == 1 else plan.precision)
        self._is_stored = is_plain and pays and compiled.takes(self._matrix)
        self._levels = None
        if z.options.center_rows:
            sums = [self._centred(columns, "float64").sum(1) for columns in self._slices()]
            self._levels = sum(map(self._backend.to_numpy, sums)) / d

    def gram(self) -> tuple[Floats, Floats]:
        """Return Z Zᵀ / (n − ddof), and the bound on its rounding."""
        z, n, parts = self._z, self._matrix.shape[0], list[Scatter]()
        slices = self._slices(8 if self._is_stored else 1)
        is_exact = self._is_stored and self._matrix.itemsize == 1
        center = self._is_stored and z.options.center
        how = Summing("product", "int16" if is_exact else self._plan.precision, center)

        def multiply(columns: slice) -> Scatter | None:
            panel = self._matrix[:, columns] if self._is_stored else self._read(columns)
            checked = columns_to_check(n, slices.index(columns), len(slices))
            return block_scatter(panel.T, how._replace(checked=checked), shift=np.zeros(n))

        def add(part: Scatter) -> None:
            parts[:] = [part.merge(*parts, same_pass=True)]

        self._for_each(slices, multiply, add, "Fitting")
        whole = parts[0]
        assert whole.product is not None
        gram, noise = whole.product, whole.total_noise()
        mean = math.sqrt(whole.weight) * whole.mean[None]
        rest = mean if whole.factor is None else np.vstack([whole.factor, mean])
        gram += rest.T.copy() @ rest
        if z.options.center:
            # The mean was rounded to the working type. Centring the matrix removes the remainder.
            roots = np.ones(n) if self._root_weights is None else self._root_weights
            direction = roots / np.linalg.norm(roots)
            along = gram @ direction
            along -= direction * (along @ direction / 2)
            gram -= np.array([direction, along]).T @ np.array([along, direction])
        gram /= z.dof
        return gram, noise / z.dof

    def combine(self, vectors: Floats) -> Floats:
        """Return Zᵀv for each row v, over the live columns and of unit length."""
        axes = np.empty((len(vectors), self._matrix.shape[1]))
        left = self._backend.from_numpy(np.ascontiguousarray(vectors, self._plan.precision))

        def fill(columns: slice) -> None:
            axes[:, columns] = self._backend.to_numpy(left @ self._read(columns))

        self._for_each(self._slices(), fill, lambda _: None, "Finding axes")
        if len(self._z.divisors) < axes.shape[1]:
            axes = axes[:, self._z.live]
        axes /= np.sqrt(np.einsum("ij,ij->i", axes, axes))[:, None]
        return axes

    def _slices(self, stretch: int = 1) -> list[slice]:
        """Cut the columns into panels. Stretched ones still come to two, for threads to share."""
        d = self._matrix.shape[1]
        width = d if d <= self._widest else even_size(d, min(stretch * self._widest, d - 1))
        return [slice(start, start + width) for start in range(0, d, width)]

    def _centred(self, columns: slice, dtype: str) -> Any:
        centre = self._z.centre[columns].astype(dtype)
        return self._backend.shifted(self._matrix[:, columns], centre)

    def _read(self, columns: slice) -> Any:
        dtype, lift = self._plan.precision, self._backend.from_numpy
        panel = self._centred(columns, dtype)
        if self._levels is not None:
            panel -= lift(self._levels[:, None].astype(dtype))
        if self._multipliers is not None:
            panel *= lift(self._multipliers[columns].astype(dtype))
        if self._root_weights is not None:
            panel *= lift(self._root_weights[:, None].astype(dtype))
        return panel

    def _for_each(
        self,
        slices: list[slice],
        work: Callable[[slice], Any],
        take: Callable[[Any], object],
        task: str,
    ) -> None:
        def guarded_work(columns: slice) -> Any:
            with self._backend.arithmetic():
                return work(columns)

        with progress_bar(task, len(slices), "panels") as advance:
            for_each(
                slices, guarded_work, lambda result: (take(result), advance(1)), self._plan.workers
            )


def _prepared_matrix(job: Job) -> tuple[Any, Floats | None]:
    """Return all the rows as one matrix, and their weights. Only missing cells need a copy."""
    rows, preprocess = job.rows, job.preprocess
    if preprocess.missing == "error" and not len(preprocess.empty):
        return rows.load(), preprocess.weights
    parts = [preprocess.for_fit(rows, block) for block in rows.blocks(rows_per_block(rows))]
    matrix = backend_of(parts[0].values).concatenate([part.values for part in parts])
    weights = [part.weights for part in parts if part.weights is not None]
    return matrix, np.concatenate(weights) if weights else None
