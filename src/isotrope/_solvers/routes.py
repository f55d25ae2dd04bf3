"""Which solvers to try, in which order: a pure function of shape, sparsity, k and memory.

Costs are in float32 operations of a large matrix product, and their constants are measured.
"""

from dataclasses import replace
from functools import lru_cache

from isotrope._base.errors import IsotropeError
from isotrope._base.options import Solver
from isotrope._base.wording import describe_bytes
from isotrope._solvers.plan import Job, Plan
from isotrope._solvers.sizing import (
    blocked_plan,
    gram_plans,
    job_block,
    krylov_plans,
    krylov_vectors,
    qr_plan,
    scatter_plans,
)

# Below this, the whole spectrum is worth more than the time that Krylov could save.
_NEGLIGIBLE_COST = 1e10
_EIGH_COST = 20
_SPARSE_COST = 16
_READ_COST = 200


@lru_cache(maxsize=64)  # Resampling repeats one small job many times.
def routes(job: Job, solver: Solver = "auto") -> tuple[Plan, ...]:
    """Return the plans that fit in memory, to be tried in turn until one is accurate enough."""
    plans = _automatic(job) if solver == "auto" else _forced(job, solver)
    floor = 24 * job.n_axes * job.n_features
    plans = [replace(plan, memory=floor) if floor > plan.memory else plan for plan in plans]
    possible = [plan for plan in plans if plan.memory <= job.memory]
    if not possible:
        shape = "" if job.n_rows is None else f"{job.n_rows:,} rows of "
        raise IsotropeError(
            f"Fitting {shape}{job.n_features:,} features needs about "
            f"{describe_bytes(min(plan.memory for plan in plans))} of memory, and the limit is "
            f"{describe_bytes(job.memory)}.\nRaise the limit (--memory) or ask for fewer "
            "components (-k)."
        )
    if possible[0].solver == "krylov" and possible[-1].solver == "krylov":
        return tuple(replace(plan, max_vectors=None) for plan in possible)
    return tuple(possible)


def single_pass(job: Job) -> Plan:
    """Return the plan for rows that are seen once, before it is known what will be asked."""
    reason = "the rows are read once, so each block that float64 cannot resolve is factorised"
    plan = blocked_plan(job, "scatter", "float64", reason)
    if job.n_rows is not None and job.n_rows <= job.n_features:
        return qr_plan(job, reason)
    if job.n_rows is None and plan.memory > job.memory:
        # The stream may yet turn out to have few rows, which need no d × d matrix.
        max_rows = job.memory // (128 * job.n_features)
        if max_rows >= 2:
            return replace(qr_plan(replace(job, n_rows=max_rows), reason), max_rows=max_rows)
    return plan


def from_moments(width: int, n_features: int, *, factored: bool, memory: int) -> Plan:
    """Return the plan for moments that were gathered already."""
    needed = 48 * width * n_features
    if needed > memory:
        raise IsotropeError(
            f"Fitting moments of {n_features:,} features needs about {describe_bytes(needed)} of "
            f"memory, and the limit is {describe_bytes(memory)}.\nRaise the limit (--memory)."
        )
    return Plan("qr" if factored else "scatter", "float64", 0, needed, "moments were given", 0, 1)


def _automatic(job: Job) -> list[Plan]:
    if not job.repeatable:
        return [single_pass(job)]
    n, d = job.rows, job.n_features
    wide = n < d
    size = n if wide else d
    cost = n * d * size + _EIGH_COST * size**3
    direct = (gram_plans if wide else scatter_plans)(
        job, f"there are {'fewer' if wide else 'more'} rows than features"
    )
    direct.append(qr_plan(job, "products in float64 could not resolve the smallest kept component"))
    k = job.n_components
    if k is None or (isinstance(k, float) and k == 1) or job.thorough:
        return direct
    vector_cost = _vector_cost(job)
    budget = cost if job.narrow else cost + n * d * size
    if not any(plan.memory <= job.memory for plan in direct[:-1]):
        return krylov_plans(job, "no other solver fits in memory", None)
    if budget < _NEGLIGIBLE_COST:
        return direct
    if isinstance(k, int) and krylov_vectors(k) * vector_cost < budget:
        return krylov_plans(job, "few components are wanted", 2 * budget / vector_cost) + direct
    if isinstance(k, float) and 10 * krylov_vectors(1) * vector_cost < budget:
        return krylov_plans(job, "few components may be enough", budget / vector_cost / 3) + direct
    return direct


def _forced(job: Job, solver: Solver) -> list[Plan]:
    reason = "it was asked for"
    if solver == "qr":
        return [qr_plan(job, reason)]
    if solver == "scatter":
        return scatter_plans(job, reason) if job.repeatable else [single_pass(job)]
    if not job.repeatable:
        raise IsotropeError(
            f'solver="{solver}" reads the data more than once, and this iterator can be read only '
            'once.\nPass an array or a file, or use solver="auto".'
        )
    return gram_plans(job, reason) if solver == "gram" else krylov_plans(job, reason, None)


def _vector_cost(job: Job) -> float:
    n, d = job.rows, job.n_features
    products = 4 * n * d * (3 if job.density is None else _SPARSE_COST * job.density)
    reading = 0 if job.resident else _READ_COST * n * d * (job.density or 1) / job_block(job)
    return (products + reading) * (1 if job.narrow else 2) + 20_000 * d
