"""Follow the plans in turn until a spectrum's error bound meets the goal."""

import math
from dataclasses import replace

import numpy as np

from isotrope._base.errors import IsotropeError
from isotrope._base.threads import sharing_cores
from isotrope._math.spectrum import Spectrum, Tail
from isotrope._math.whitening import PROMISE, choose
from isotrope._passes.accumulate import Accumulation, Method, accumulate
from isotrope._passes.measure import measure_columns
from isotrope._rows.contract import Rows
from isotrope._solvers.gram import solve_gram
from isotrope._solvers.krylov import leading_eigenpairs
from isotrope._solvers.operator import Covariance
from isotrope._solvers.plan import Plan
from isotrope._solvers.problem import Goal, Problem, pose
from isotrope._solvers.qr import solve_factor
from isotrope._solvers.residuals import measure_residuals
from isotrope._solvers.scatter import solve_scatter
from isotrope._solvers.settle import Eigenpairs, along, complete_basis, safe_null_level, settle
from isotrope._solvers.sizing import krylov_block

_MOST_VECTORS_PER_DIMENSION = 20
_PROBES = 8
_SMALL_MATRIX = 400


def solve(rows: Rows, goal: Goal, plans: tuple[Plan, ...]) -> tuple[Spectrum, Plan]:
    """Return the first spectrum that meets the goal, or else the best, and the plan behind it."""
    attempts = _Attempts(rows, goal)
    best: tuple[float, Spectrum, Plan] | None = None
    for plan in plans:
        if plan.solver == "krylov" and attempts.krylov_gave_up:
            continue
        spectrum, problem = attempts.follow(plan)
        if best is not None and best[2].solver == plan.solver:
            plan = replace(plan, reason=f"{plan.reason}; float32 was not accurate enough")
        met = goal.is_met(spectrum)
        if not met and rows.repeatable and plan.precision == "float64" and plan.solver != "qr":
            spectrum = attempts.with_nulls_confirmed(spectrum, problem, plan)
            met = goal.is_met(spectrum)
        if met:
            return _with_residuals(spectrum, problem), attempts.counted(plan)
        error = choose(spectrum, goal.options).error
        if best is None or error <= best[0]:
            best = (error, spectrum, plan)
    assert best is not None
    return _with_residuals(best[1], problem), attempts.counted(best[2])


def _with_residuals(spectrum: Spectrum, problem: Problem) -> Spectrum:
    if problem.sample is None:
        return spectrum
    k = min(choose(spectrum, problem.options).k, len(spectrum.axes))
    residuals = measure_residuals(problem.sample.rows, spectrum, problem, k)
    return replace(spectrum, residuals=residuals)


def accumulation(plan: Plan, method: Method, goal: Goal, *, ranges: bool) -> Accumulation:
    """Return the pass that a plan describes."""
    return Accumulation(
        "qr" if plan.solver == "qr" else method,
        goal.options.center_rows,
        ranges,
        plan.block_rows,
        plan.workers,
        goal.tolerance / 4,
        plan.max_rows,
    )


def unresolved(spectrum: Spectrum, solver: str) -> IsotropeError:
    """Return the error for a spectrum that cannot keep the accuracy promise."""
    good = int(np.cumprod(spectrum.errors <= PROMISE * spectrum.eigenvalues).sum())
    other = "" if solver == "qr" else ', allow more memory, or use solver="auto"'
    return IsotropeError(
        f"The {solver} solver could resolve only the first {good:,} components to 0.1%: the rest "
        "are too small beside the largest.\nKeep fewer components (-k), standardise the columns "
        f"(--scale std), whiten with a larger eps (--eps){other}."
    )


class _Attempts:
    """What one attempt can hand to the next."""

    def __init__(self, rows: Rows, goal: Goal) -> None:
        self._rows, self._goal = rows, goal
        self._ranges = goal.options.scaling == "maxabs"
        self._problems: dict[str, Problem] = {}
        self.passes = 0
        self.krylov_gave_up = False

    def counted(self, plan: Plan) -> Plan:
        """Return the plan with the number of passes that were really made."""
        return plan if plan.passes == self.passes else replace(plan, passes=self.passes)

    def follow(self, plan: Plan) -> tuple[Spectrum, Problem]:
        if plan.solver in ("scatter", "qr"):
            # A small eigensolver gains less from BLAS's threads than their spinning costs after it.
            is_small = self._rows.layout.size <= _SMALL_MATRIX
            with sharing_cores(plan.workers if is_small else 1):
                return self._by_scatter(plan)
        problem = self._measured(plan)
        if not problem.max_rank:
            nothing = np.empty((0, len(problem.live)))
            return solve_factor(nothing, problem.variances, problem), problem
        if not _suits_float32(problem):
            plan = replace(plan, precision="float64")
        if plan.solver == "krylov":
            return self._by_krylov(problem, plan), problem
        self.passes += 2
        return solve_gram(self._rows, problem, plan), problem

    def _measured(self, plan: Plan) -> Problem:
        if plan.precision not in self._problems:
            self.passes += 1
            columns = measure_columns(
                self._rows,
                plan.precision,
                center_rows=self._goal.options.center_rows,
                ranges=self._ranges,
                block_rows=plan.block_rows,
                workers=plan.workers,
            )
            self._problems[plan.precision] = pose(columns, self._goal)
        return self._problems[plan.precision]

    def _by_scatter(self, plan: Plan) -> tuple[Spectrum, Problem]:
        self.passes += 1
        method = plan.precision if self._rows.repeatable else "adaptive"
        scatter = accumulate(
            self._rows, accumulation(plan, method, self._goal, ranges=self._ranges)
        )
        problem = pose(scatter.columns, self._goal)
        return solve_scatter(scatter, problem, narrow=method == "float32"), problem

    def _by_krylov(self, problem: Problem, plan: Plan) -> Spectrum:
        covariance, size = Covariance(self._rows, problem, plan), len(problem.live)
        max_vectors = plan.max_vectors or _MOST_VECTORS_PER_DIMENSION * size
        # A basis that may grow to the whole space never needs a restart.
        max_basis = plan.max_basis if plan.max_basis and plan.max_basis < size else 3 * size + 64
        block = krylov_block(size, self._rows.density, plan.precision)
        with sharing_cores(plan.workers):
            pairs = leading_eigenpairs(covariance.times, problem, block, max_basis, max_vectors)
        self.passes += covariance.passes
        self.krylov_gave_up = bool(pairs.errors[0] >= pairs.values[0])
        tail = Tail(pairs.tail.first * problem.unit**2, pairs.tail.norm * problem.unit**2)
        return replace(settle(pairs, problem), tail=tail)

    def with_nulls_confirmed(self, spectrum: Spectrum, problem: Problem, plan: Plan) -> Spectrum:
        """Measure the variance along axes that are lost in a float64 product's rounding.

        They usually come from redundant columns or rows, and this pass costs far less than a QR.
        """
        real = ~spectrum.null
        values = spectrum.eigenvalues[real] / problem.unit**2
        errors = spectrum.errors[real] / problem.unit**2
        lost = values <= 1e3 * errors
        found = int(np.argmax(lost))
        if not 0 < found <= len(spectrum.axes) or not lost[found:].all():
            return spectrum
        # Gram has no axes for lost directions. A few random ones would show their variance.
        count = min(len(values), max(len(spectrum.axes), found + _PROBES))
        axes = complete_basis(spectrum.axes[:count, problem.live], count)
        self.passes += 1
        measured = Covariance(self._rows, problem, plan).variances(axes[found:])
        levels = np.minimum(along(axes[found:], problem.resolutions), safe_null_level(problem))
        if (measured > levels).any():
            return spectrum
        values[found:], errors[found:] = 0, 0
        return settle(Eigenpairs(values[:count], errors[:count], axes), problem)


def _suits_float32(problem: Problem) -> bool:
    """Tell whether products of the unscaled values stay within float32's range."""
    largest = float(np.abs(problem.basis.column_means).max()) * math.sqrt(problem.basis.n_samples)
    multipliers = problem.multipliers
    return bool(largest < 1e12 and multipliers.min() > 1e-12 and multipliers.max() < 1e12)
