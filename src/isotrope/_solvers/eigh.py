"""Eigenpairs of a symmetric matrix, with a bound on what the eigensolver adds to their error.

That error is relative to the largest eigenvalue, which rules out float32 for most whole matrices.
With the largest few taken out in float64, float32 is often enough for the rest, and twice as fast.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import DENSE, ROUNDOFF_32, ROUNDOFF_64, Floats
from isotrope._backends.affine import Affine
from isotrope._base.plan import Plan
from isotrope._base.threads import allowed_threads, for_each, scipy_threads, sharing_cores
from isotrope._core.eigenpairs import Eigenpairs
from isotrope._solvers.job import Job
from isotrope._solvers.lanczos import Search, block_for, largest_eigenpairs

SCIPY_WIDTH = 32_000
"""SciPy counts a workspace of 2d² in 32-bit integers, which overflow soon after this d."""

# Up to this width, no shortcut saves as much time as importing SciPy takes. A file is mostly fitted
# once in a process, so there one fit must repay the import.
_ALWAYS_WHOLE, _WHOLE_FOR_FILES = 256, 1024
_NARROWEST_TO_DEFLATE, _NARROWEST_THREADED = 640, 1000

_VALUES_PER_THREAD = 1 << 19

Count = Callable[[Floats], int]


def threads_around(job: Job, plan: Plan) -> AbstractContextManager[None]:
    """Return the context for a solver that makes its passes and then decomposes a matrix."""
    # NumPy's part of it gains less from BLAS's threads than their spinning costs the rest.
    is_serial = plan.workers > 1 and job.width**2 * plan.workers <= 2e7
    return sharing_cores(plan.workers) if is_serial else nullcontext()


def eigh_cost(job: Job, size: int) -> float:
    """Return the cost of the first of `decompositions`."""
    if size <= _ALWAYS_WHOLE or job.full_spectrum:
        return 20.0 * size**3
    return min(_tridiagonal_cost(job, size), _lanczos_cost(job, size))


def decompositions(
    matrix: Floats, job: Job, count: Count, *, is_rough: bool
) -> Iterator[Eigenpairs]:
    """Yield eigenpairs with at least `count(eigenvalues)` axes, each time at more cost and care.

    `is_rough` says that the matrix was only made for a result as accurate as float32.
    """
    size, k = len(matrix), job.options.n_components
    if _ALWAYS_WHOLE < size < SCIPY_WIDTH and not job.full_spectrum:
        keeps_few = k is not None and not (isinstance(k, float) and k == 1)
        if job.expected_rows > 100 * job.n_features:
            # Beside so long a pass all axes cost little, and they let `derive` keep more.
            count = len
        elif _lanczos_cost(job, size) < _tridiagonal_cost(job, size):
            assert isinstance(k, int)
            residual = 1e-4 if job.tolerance > 1e-4 else 1e-10
            yield _leading(matrix, min(k, size), residual, job.tolerance / 8, size // 3)
        if job.repeatable and not job.resident and size <= _WHOLE_FOR_FILES:
            yield eigh(matrix)
            return
        if job.is_float32 and (is_rough or keeps_few):
            ratio = _likely_ratio(matrix) * ROUNDOFF_32 * math.sqrt(size) / job.tolerance
            if ratio <= 1:
                yield _float32_eigh(matrix, count)
            if size >= _NARROWEST_TO_DEFLATE:
                yield deflated_eigh(matrix, count, min(8 + math.ceil(2 * ratio), size // 48, 64))
        yield _tridiagonal_eigh(matrix, count)
        if not keeps_few:
            return
    yield eigh(matrix)


def eigh(matrix: Floats) -> Eigenpairs:
    """Return all the eigenpairs, in float64."""
    values, vectors = np.linalg.eigh(matrix)
    errors = np.full(len(values), 4 * ROUNDOFF_64 * (4 + math.sqrt(len(values))) * values[-1])
    return Eigenpairs(values[::-1], errors, vectors.T[::-1].copy())


def _likely_ratio(matrix: Floats) -> float:
    """Guess λ₁ / λₖ. The norm is near λ₁, and λₖ seldom far below the mean of the rest."""
    trace = float(matrix.trace())
    norm = min(math.sqrt(np.vdot(matrix, matrix)) / trace, 1 - 1e-9)
    return 4 * len(matrix) * norm / (1 - norm)


def _float32_eigh(matrix: Floats, count: Count) -> Eigenpairs:
    unit = float(matrix.diagonal().max())
    pairs = _tridiagonal_eigh(_as_float32(matrix, unit), lambda values: count(values * unit))
    # Beside a lone large eigenvalue, the rounding is up to twice as large.
    return Eigenpairs(pairs.values * unit, 2 * pairs.errors * unit, pairs.axes)


def deflated_eigh(matrix: Floats, count: Count = len, n_leading: int = 64) -> Eigenpairs:
    """Return the leading eigenpairs in float64, and the rest in float32."""
    size = len(matrix)
    leading = _leading(matrix, n_leading, 1e-6, 1e-6, 12 * n_leading + 96)
    if not (leading.errors <= 1e-6 * leading.values).all():
        return _tridiagonal_eigh(matrix, count)
    # In these units the rest lies between 0 and 1, and the leading pairs move to −1.
    unit = leading.values[-1]
    rest = (leading.axes.T * -(leading.values + unit)) @ leading.axes
    rest += matrix

    def all_values(values: Floats) -> Floats:
        return np.append(leading.values, np.minimum(values[: size - n_leading], 1) * unit)

    def count_rest(values: Floats) -> int:
        return max(count(all_values(values)) - n_leading, 1)

    rest = _as_float32(rest, unit)
    pairs = _tridiagonal_eigh(rest, count_rest, n_spare=n_leading)
    axes = pairs.axes
    axes[:n_leading] = leading.axes
    errors = np.append(leading.errors, pairs.errors[: size - n_leading] * unit)
    # What float32 leaves of a leading axis in the others would be magnified by its eigenvalue.
    for start in range(n_leading, len(axes), 256):
        some = axes[start : start + 256]
        some -= (some @ leading.axes.T) @ leading.axes
    return Eigenpairs(all_values(pairs.values), errors, axes)


def _as_float32(matrix: Floats, unit: float) -> NDArray[np.float32]:
    return np.multiply(
        matrix, 1 / unit, out=np.empty(matrix.shape, np.float32), casting="same_kind"
    )


def _tridiagonal_eigh(matrix: NDArray[Any], count: Count, n_spare: int = 0) -> Eigenpairs:
    """Return every eigenvalue in the matrix's type, and the wanted axes after some spare rows."""
    from scipy.linalg import get_lapack_funcs

    names = ("sytrd", "sytrd_lwork", "stevd", "ormqr")
    reduce, workspace, decompose, reflect = get_lapack_funcs(names, (matrix,))
    size, is_float32 = len(matrix), matrix.itemsize == 4
    with scipy_threads(serial=size < _NARROWEST_THREADED):
        lwork = int(workspace(size, lower=1)[0])
        reflectors, diagonal, beside, factors, _ = reduce(
            matrix.T, 1, lwork, overwrite_a=is_float32
        )
        values, vectors, failed = decompose(diagonal, beside)
        if failed:
            return Eigenpairs(np.ones(size), np.full(size, np.inf), np.eye(1, size))
        values = values[::-1].astype(np.float64)
        axes = vectors.T[: -count(values) - 1 : -1].astype(matrix.dtype, order="F")
        del vectors
        axes[:, 1:] = reflect(
            "R", "T", reflectors[1:, :-1], factors, axes[:, 1:], 64 * size + 4160
        )[0]
    largest = max(values[0], -values[-1])
    errors = np.full(size, 4 * ROUNDOFF_64 * (4 + math.sqrt(size)) * largest)
    if is_float32:
        # Equal entries round alike, which moves an eigenvalue in proportion to itself and the size.
        errors = ROUNDOFF_32 * (math.sqrt(size) * largest + size / 4 * abs(values))
    rows = np.empty((n_spare + len(axes), size))
    rows[n_spare:] = axes
    return Eigenpairs(values, errors, rows)


def _leading(matrix: Floats, k: int, residual: float, tolerance: float, most: int) -> Eigenpairs:
    """Return the first k pairs by Lanczos, which gives up after the `most` vectors."""
    search = Search(lambda _: k, residual, tolerance, block_for(k), len(matrix), most)
    return largest_eigenpairs(partial(_times, matrix), len(matrix), search)


def _times(matrix: Floats, rows: Floats) -> Floats:
    """Return rows @ matrix. BLAS would copy the whole matrix for so few rows."""
    apply = DENSE.applier(Affine(None, (rows.T,), None, None), np.float64)
    images = np.empty((len(matrix), len(rows)))
    workers = min(allowed_threads(), 1 + matrix.size // _VALUES_PER_THREAD)
    parts = zip(np.array_split(matrix, workers), np.array_split(images, workers), strict=True)
    for_each(parts, lambda part: apply(*part), lambda _: None, workers)
    return images.T.copy()


def _tridiagonal_cost(job: Job, size: int) -> float:
    return (4.5 if job.is_float32 else 8.0) * size**3 + 1500 * size**2


def _lanczos_cost(job: Job, size: int) -> float:
    k = job.options.n_components
    if not isinstance(k, int):
        return math.inf
    vectors = (4 * k + 56) * (1 if job.is_float32 else 1.8)
    return vectors * (8.0 * size**2 + 40 * vectors * size + 60 * vectors**2 + 4e6)
