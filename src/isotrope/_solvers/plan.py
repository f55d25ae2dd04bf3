"""Which solvers to try, in which order: a pure function of shape, sparsity, k and memory.

Costs are in float32 operations of a large matrix product, and their constants are measured.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from isotrope._errors import IsotropeError
from isotrope._options import Solver, describe_bytes

Precision = Literal["float32", "float64"]

_THOROUGH_COST = 1e9
# Below this, the whole spectrum is worth more than the time that Krylov could save.
_NEGLIGIBLE_COST = 1e10
_EIGH_COST = 20
_SPARSE_COST = 16
_READ_COST = 200
_FEWEST_ROWS = 16


@dataclass(frozen=True)
class Plan:
    """How a fit is done.

    A fit starts with the plan that `isotrope.plan` returns, and goes on to a more exact one if its
    error bound needs that. `Model.plan` is the one that gave the result.

    Attributes
    ----------
    solver : {"scatter", "qr", "gram", "krylov"}
    precision : {"float32", "float64"}
        The type of the products. Sums are always in float64.
    passes : int
        How often the data are read. For Krylov it is an estimate until the fit is done.
    memory : int
        An estimate of the working memory in bytes, beyond data that are in memory already.
    reason : str
    block_rows, workers : int
        The rows in a block, and the threads that work on blocks.
    max_rows : int or None
        The most rows of a one-shot stream that fit in memory, where there is such a limit.
    max_basis, max_vectors : int or None
        How many vectors Krylov may hold, and try before another solver would have been faster.
    """

    solver: str
    precision: Precision
    passes: int
    memory: int
    reason: str
    block_rows: int
    workers: int
    max_rows: int | None = None
    max_basis: int | None = None
    max_vectors: int | None = None


@dataclass(frozen=True)
class Job:
    """All that a plan depends on.

    `n_rows` is None where it is not known yet. `n_axes` is how many the model is sure to hold.
    """

    n_rows: int | None
    n_features: int
    itemsize: int
    narrow: bool
    density: float | None
    repeatable: bool
    resident: bool
    distributed: bool
    n_components: int | float | None
    center_rows: bool
    n_axes: int
    memory: int
    threads: int
    block_values: int = 0

    @property
    def rows(self) -> int:
        """The number of rows, or a stand-in for many."""
        return self.n_rows if self.n_rows is not None else max(100_000, 10 * self.n_features)

    @property
    def width(self) -> int:
        return min(self.rows, self.n_features)

    @property
    def thorough(self) -> bool:
        """Whether the job is too small for any shortcut to be worth its while."""
        values = self.n_features * self.width
        cheap = self.rows * values <= _THOROUGH_COST and self.width <= 512
        return cheap and 64 * values <= self.memory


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
    plan = _blocked(job, "scatter", "float64", reason)
    if job.n_rows is not None and job.n_rows <= job.n_features:
        return _qr(job, reason)
    if job.n_rows is None and plan.memory > job.memory:
        # The stream may yet turn out to have few rows, which need no d × d matrix.
        max_rows = job.memory // (128 * job.n_features)
        if max_rows >= 2:
            return replace(_qr(replace(job, n_rows=max_rows), reason), max_rows=max_rows)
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
    wide = n < d and not job.distributed
    size = n if wide else d
    cost = n * d * size + _EIGH_COST * size**3
    direct = (_gram if wide else _scatter)(
        job, f"there are {'fewer' if wide else 'more'} rows than features"
    )
    direct.append(_qr(job, "products in float64 could not resolve the smallest kept component"))
    k = job.n_components
    if k is None or (isinstance(k, float) and k == 1) or job.thorough:
        return direct
    vector_cost = _vector_cost(job)
    budget = cost if job.narrow else cost + n * d * size
    if not any(plan.memory <= job.memory for plan in direct[:-1]):
        return _krylov(job, "no other solver fits in memory", None)
    if budget < _NEGLIGIBLE_COST:
        return direct
    if isinstance(k, int) and _krylov_vectors(k) * vector_cost < budget:
        return _krylov(job, "few components are wanted", 2 * budget / vector_cost) + direct
    if isinstance(k, float) and 10 * _krylov_vectors(1) * vector_cost < budget:
        return _krylov(job, "few components may be enough", budget / vector_cost / 3) + direct
    return direct


def _forced(job: Job, solver: Solver) -> list[Plan]:
    reason = "it was asked for"
    if solver == "qr":
        return [_qr(job, reason)]
    if solver == "scatter":
        return _scatter(job, reason) if job.repeatable else [single_pass(job)]
    if not job.repeatable:
        raise IsotropeError(
            f'solver="{solver}" reads the data more than once, and this iterator can be read only '
            'once.\nPass an array or a file, or use solver="auto".'
        )
    return _gram(job, reason) if solver == "gram" else _krylov(job, reason, None)


def _precisions(job: Job) -> list[Precision]:
    return ["float32", "float64"] if job.narrow and not job.thorough else ["float64"]


def _scatter(job: Job, reason: str) -> list[Plan]:
    return [_blocked(job, "scatter", precision, reason) for precision in _precisions(job)]


def _qr(job: Job, reason: str) -> Plan:
    return _blocked(job, "qr", "float64", reason)


def _blocked(job: Job, solver: str, precision: Precision, reason: str) -> Plan:
    d, size = job.n_features, 4 if precision == "float32" else 8
    if solver == "qr":
        fixed, per_worker, row_bytes = 64 * job.width * d, 16 * job.width * d, 24 * d
        rows = max(4096, 4 * d) if job.rows > d else (1 << 22) // d
    else:
        fixed, per_worker, row_bytes = 48 * d * d, 2 * size * d * d, size * d
        # Narrow blocks are long, to spread the cost of handling each, but leave work to share.
        rows = max(4096, min((1 << 22) // d, job.rows // 16), min(3 * d // 2, 8192))
    rows, workers, memory = _within_memory(job, rows, fixed, per_worker, row_bytes)
    return Plan(solver, precision, 1, memory, reason, rows, workers)


def _gram(job: Job, reason: str) -> list[Plan]:
    n, d, k = job.rows, job.n_features, job.n_components
    axes = k if isinstance(k, int) else job.width
    loaded = 0 if job.resident else 2 * n * d * job.itemsize * (job.density or 1)
    fixed = 48 * n * n + 16 * axes * d + int(loaded)
    scan_rows = max(_FEWEST_ROWS, (1 << 21) // d)
    rows, workers, memory = _within_memory(job, scan_rows, fixed, 16 * n * (n + 2048), 8 * d)
    # Whitening the remaining subspace, and removing row means, need more than float32 gives.
    precisions = _precisions(job)[-1 if k is None or k == job.width or job.center_rows else 0 :]
    return [Plan("gram", precision, 3, memory, reason, rows, workers) for precision in precisions]


def _krylov(job: Job, reason: str, max_vectors: float | None) -> list[Plan]:
    d, wanted = job.n_features, job.n_components
    k = wanted if isinstance(wanted, int) else job.width if wanted in (None, 1.0) else 1
    # Vectors leave out empty columns, and hashed features have many.
    vector_bytes = 40 * min(d, math.ceil(job.rows * d * (job.density or 1)))
    least = min(d, 2 * k + 128)
    roomy = min(d, 4 * k + 512 if isinstance(wanted, int) else max(least, 4096))
    basis = max(least, min(roomy, job.memory // 2 // vector_bytes))
    stored = d * (job.density or 1)
    rows = max(512, int((1 << 20) / max(stored, 1)))
    rows, workers, memory = _within_memory(
        job, rows, basis * vector_bytes, 32 * _block(job) * d, int(8 * stored)
    )
    plan = Plan(
        "krylov",
        "float64",
        1 + _krylov_vectors(k) // _block(job),
        memory,
        reason,
        rows,
        workers,
        max_basis=basis,
        max_vectors=None if max_vectors is None else int(max_vectors),
    )
    return [replace(plan, precision=precision) for precision in _precisions(job)]


def krylov_block(n_features: int, density: float | None, precision: Precision) -> int:
    """Return the vectors per pass. Small blocks converge in fewer vectors, but in more passes."""
    if density is None:
        return 24
    # A sparse product is fast only while the vectors stay in a core's cache.
    return 16 if precision == "float32" and n_features <= 8192 else 8


def _block(job: Job) -> int:
    return krylov_block(job.n_features, job.density, _precisions(job)[0])


def _krylov_vectors(k: int) -> int:
    """Estimate the vectors that Krylov needs on a decaying spectrum."""
    return 3 * k + 96


def _vector_cost(job: Job) -> float:
    n, d = job.rows, job.n_features
    products = 4 * n * d * (3 if job.density is None else _SPARSE_COST * job.density)
    reading = 0 if job.resident else _READ_COST * n * d * (job.density or 1) / _block(job)
    return (products + reading) * (1 if job.narrow else 2) + 20_000 * d


def _within_memory(
    job: Job, rows: int, fixed: int, per_worker: int, row_bytes: int
) -> tuple[int, int, int]:
    """Return block rows, workers and bytes, giving up rows and then workers to fit the limit."""
    if not job.resident:
        row_bytes += math.ceil(3 * job.n_features * job.itemsize * (job.density or 1))
    rows = max(rows, job.block_values // job.n_features)
    if job.n_rows is not None and job.n_rows > rows:
        # An even number of equal blocks leaves no thread idle at the end.
        rows = -(-job.n_rows // (2 * -(-job.n_rows // (2 * rows))))
    rows = max(1, min(rows, job.rows))
    workers = job.threads
    while (memory := fixed + workers * (per_worker + rows * row_bytes)) > job.memory:
        if rows > 1024 or (workers == 1 and rows > _FEWEST_ROWS):
            rows //= 2
        elif workers > 1:
            workers -= 1
        else:
            break
    return rows, workers, memory
