"""The table of solvers, and which to try in which order: a pure function of the request."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from isotrope._base.errors import IsotropeError
from isotrope._base.request import Plan, Request
from isotrope._base.wording import describe_bytes
from isotrope._core.spectrum import Spectrum
from isotrope._solvers import gram, krylov, qr, scatter
from isotrope._solvers.fit_data import FitData


@dataclass(frozen=True)
class Solver:
    """One way from data to a spectrum.

    Attributes
    ----------
    solve : callable
        Follows a plan, or returns None if it can tell at once that the next plan is needed.
    cost : callable
        In float32 operations of a large matrix product; infinite where it does not apply.
    plans : callable
        Its plans, with their memory, given a reason and the cost of the next best solver.
    reason : str
        Why it would be chosen.
    rereads : bool
        Whether it needs rows that can be read more than once.
    finds_all : bool
        Whether it finds every eigenvalue, and so can take over from another solver.
    squares : bool
        Whether it squares the condition number, which can hide small directions in rounding.
    """

    solve: Callable[[FitData, Plan], Spectrum | None]
    cost: Callable[[Request], float]
    plans: Callable[[Request, str, float], list[Plan]]
    reason: str
    rereads: bool = False
    finds_all: bool = True
    squares: bool = True


SOLVER_TABLE = {
    "scatter": Solver(
        scatter.solve, scatter.cost, scatter.plans, "there are more rows than features"
    ),
    "gram": Solver(
        gram.solve, gram.cost, gram.plans, "there are fewer rows than features", rereads=True
    ),
    "krylov": Solver(
        krylov.solve,
        krylov.cost,
        krylov.plans,
        "few components are wanted",
        rereads=True,
        finds_all=False,
    ),
    "qr": Solver(
        qr.solve,
        qr.cost,
        qr.plans,
        "products might not resolve the smallest kept component",
        squares=False,
    ),
}


@lru_cache(maxsize=64)  # Resampling repeats one small job many times.
def plans_for(request: Request) -> tuple[Plan, ...]:
    """Return the plans that fit in memory, to be tried in turn until one is accurate enough."""
    if request.solver == "auto":
        usable = [it for it in SOLVER_TABLE.values() if request.repeatable or not it.rereads]
        solvers = sorted(
            (it for it in usable if it.cost(request) < math.inf), key=lambda it: it.cost(request)
        )
    else:
        solvers = [_forced(request)]
    affordable = [it for it in solvers if _needs(it, request) <= request.memory]
    if not affordable:
        shape = "" if request.n_rows is None else f"{request.n_rows:,} rows of "
        needed = min(_needs(it, request) for it in solvers)
        raise IsotropeError(
            f"Fitting {shape}{request.n_features:,} features needs about {describe_bytes(needed)} "
            f"of memory, and the limit is {describe_bytes(request.memory)}.\n"
            "Raise the limit (--memory) or ask for fewer components (-k)."
        )
    first, rest = (
        affordable[0],
        [it for it in affordable[1:] if it.finds_all and request.repeatable],
    )
    plans = _plans(first, request, rest[0].cost(request) if rest else math.inf)
    plans += [plan for it in rest for plan in _plans(it, request, math.inf)]
    return tuple(plan for plan in plans if plan.memory <= request.memory)


def _needs(solver: Solver, request: Request) -> int:
    """Return the memory of the first plan that is no coarser than the data, and so is tried."""
    usual = ("float32", "float64") if request.narrow else ("float64",)
    plans = _plans(solver, request, math.inf)
    return next((plan for plan in plans if plan.precision in usual), plans[0]).memory


def _plans(solver: Solver, request: Request, budget: float) -> list[Plan]:
    reason = solver.reason if request.solver == "auto" else "it was asked for"
    plans = solver.plans(request, "moments were given" if request.summarised else reason, budget)
    if request.summarised:
        plans = [replace(plans[0], passes=0, memory=48 * request.width * request.n_features)]
    # Cholesky whitening has all d axes, and a rotation as large.
    n_axes = 2 * request.n_features if request.options.whiten == "cholesky" else request.n_axes
    model = 24 * n_axes * request.n_features
    return [
        replace(plan, memory=max(plan.memory, model), kernels=request.kernels) for plan in plans
    ]


def _forced(request: Request) -> Solver:
    solver = SOLVER_TABLE[request.solver]
    if solver.rereads and not request.repeatable:
        given = "these are moments" if request.summarised else "this iterator can be read only once"
        raise IsotropeError(
            f'solver="{request.solver}" reads the rows more than once, and {given}.\n'
            'Pass an array or a file, or use solver="auto".'
        )
    return solver
