"""The blocks, threads and memory that each solver needs for a job. float32 plans come first."""

import math
from dataclasses import replace

from isotrope._solvers.plan import Job, Plan, Precision

_FEWEST_ROWS = 16


def _precisions(job: Job) -> list[Precision]:
    return ["float32", "float64"] if job.narrow and not job.thorough else ["float64"]


def scatter_plans(job: Job, reason: str) -> list[Plan]:
    return [blocked_plan(job, "scatter", precision, reason) for precision in _precisions(job)]


def qr_plan(job: Job, reason: str) -> Plan:
    return blocked_plan(job, "qr", "float64", reason)


def blocked_plan(job: Job, solver: str, precision: Precision, reason: str) -> Plan:
    d, size = job.n_features, 4 if precision == "float32" else 8
    if solver == "qr":
        fixed, per_worker, row_bytes = 64 * job.width * d, 16 * job.width * d, 24 * d
        rows = max(4096, 4 * d) if job.rows > d else (1 << 22) // d
    else:
        fixed, per_worker, row_bytes = 48 * d * d, 2 * size * d * d, size * d
        # Narrow blocks are long, to spread the cost of handling each, but leave work to share.
        shared = min((1 << 22) // d, job.rows // 16)
        rows = max(4096, (1 << 19) // d, shared, min(3 * d // 2, 8192))
        if job.n_rows is None:
            rows -= rows % 4096  # The usual batches of a stream then need no cutting.
    rows, workers, memory = _within_memory(job, rows, fixed, per_worker, row_bytes)
    return Plan(solver, precision, 1, memory, reason, rows, workers)


def gram_plans(job: Job, reason: str) -> list[Plan]:
    n, d, k = job.rows, job.n_features, job.n_components
    axes = k if isinstance(k, int) else job.width
    loaded = 0 if job.resident else 2 * n * d * job.itemsize * (job.density or 1)
    fixed = 48 * n * n + 16 * axes * d + int(loaded)
    scan_rows = max(_FEWEST_ROWS, (1 << 21) // d)
    rows, workers, memory = _within_memory(job, scan_rows, fixed, 16 * n * (n + 2048), 8 * d)
    # Whitening the remaining subspace, and removing row means, need more than float32 gives.
    precisions = _precisions(job)[-1 if k is None or k == job.width or job.center_rows else 0 :]
    return [Plan("gram", precision, 3, memory, reason, rows, workers) for precision in precisions]


def krylov_plans(job: Job, reason: str, max_vectors: float | None) -> list[Plan]:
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
        job, rows, basis * vector_bytes, 32 * job_block(job) * d, int(8 * stored)
    )
    plan = Plan(
        "krylov",
        "float64",
        1 + krylov_vectors(k) // job_block(job),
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


def job_block(job: Job) -> int:
    return krylov_block(job.n_features, job.density, _precisions(job)[0])


def krylov_vectors(k: int) -> int:
    """Estimate the vectors that Krylov needs on a decaying spectrum."""
    return 3 * k + 96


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
