"""Work on many blocks at once, and take the results in order.

One single-threaded BLAS call per core beats BLAS's own threads on tall blocks, and the passes
around each product run in parallel too. Taking results in order makes sums repeatable.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np  # noqa: F401  (its BLAS must be loaded before the controller looks for it)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_SHORT_JOB, _SHORT_KERNEL_JOB = 2e9, 2.5e8

WIDEST_THREADED = 12_000
"""Threaded OpenBLAS can crash in a symmetric product or a Cholesky factor that is much wider."""


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def _blas_limited(*, by_thread: bool) -> Any:
    """MKL, and an OpenBLAS built on OpenMP such as faiss's, keep a limit for each thread."""
    paths = [
        blas.filepath
        for blas in _blas().lib_controllers
        if by_thread == (blas.internal_api == "mkl" or _is_openblas_on_openmp(blas))
    ]
    return _blas().select(filepath=paths)


def _is_openblas_on_openmp(blas: Any) -> bool:
    return bool(blas.internal_api == "openblas" and blas.threading_layer == "openmp")


def _give_up_control() -> None:
    """Let another thread restore the limit.

    A thread that sets OpenBLAS's limit through threadpoolctl is the only one that can change it,
    until it leaves a `with` block. Calls from the others silently do nothing.
    """
    with _blas_limited(by_thread=False).limit(limits=None):
        pass


def _limit_this_thread() -> None:
    _ONE_CORE.set(True)  # Work that waited for its own pool would never end.
    _blas_limited(by_thread=True).limit(limits=1)


class _BlasLimit:
    """Where BLAS's thread count is global, overlapping users must share one saved value."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._allowed = 1
        self._restore = ExitStack()

    def allowed(self) -> int:
        with self._lock:
            return self._allowed if self._users else self._current()

    @contextmanager
    def one_thread(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._allowed = self._current()
                self._restore.callback(_give_up_control)
                shared = _blas_limited(by_thread=False).limit(limits=1)
                self._restore.callback(shared.restore_original_limits)
                _give_up_control()
            self._users += 1
        own = _blas_limited(by_thread=True)
        try:
            with own.limit(limits=1) if own else nullcontext():
                yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._restore.close()

    @staticmethod
    def _current() -> int:
        # A BLAS that cannot be limited, such as Apple's Accelerate, keeps its own threading.
        return int(min((blas.num_threads for blas in _blas().lib_controllers), default=1))


_LIMIT = _BlasLimit()
_ONE_CORE = ContextVar("one_core", default=False)


def allowed_threads() -> int:
    """Return how many threads the caller allows, by environment variable or threadpoolctl."""
    return 1 if _ONE_CORE.get() else _LIMIT.allowed()


def threads_for(cost: float | None, *, has_kernels: bool = False) -> int:
    """Return the workers for a job of about this many multiplications; None if that is unknown.

    BLAS's own threads spin for a tenth of a second after any use, and starve ours meanwhile. So a
    short job is left to them, unless our kernels do it, which have no threads of their own.
    """
    shortest = _SHORT_KERNEL_JOB if has_kernels else _SHORT_JOB
    return 1 if cost is not None and cost < shortest else allowed_threads()


@cache
def _scipy_blas() -> Any:
    import scipy.linalg  # noqa: F401  (which loads it)

    ours = {blas.filepath for blas in _blas().lib_controllers}
    loaded = ThreadpoolController().select(user_api="blas")
    others = [blas.filepath for blas in loaded.lib_controllers if blas.filepath not in ours]
    return loaded.select(filepath=others)


@contextmanager
def scipy_threads(*, serial: bool = False) -> Iterator[None]:
    """Hold SciPy's BLAS to one thread, or to the caller's limit, which it may have missed."""
    limit = 1 if serial else allowed_threads()
    with sharing_cores(2 if serial else 1), _scipy_blas().limit(limits=limit):
        yield


def sharing_cores(workers: int) -> AbstractContextManager[None]:
    """Keep BLAS to one thread between passes too: its idle threads spin, and starve the workers."""
    return _LIMIT.one_thread() if workers > 1 else nullcontext()


def on_one_thread(function: Callable[..., R], *arguments: Any) -> R:
    """Call a function while BLAS is held to one thread."""
    with _LIMIT.one_thread():
        return function(*arguments)


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keep this thread's work to one core, because a scheduler runs other tasks on the others."""
    token = _ONE_CORE.set(True)
    try:
        with _LIMIT.one_thread():
            yield
    finally:
        _ONE_CORE.reset(token)


def for_each(
    items: Iterable[T], work: Callable[[T], R], take: Callable[[R], object], workers: int
) -> None:
    """Call `take(work(item))` for each item, in order.

    `work` runs on up to `workers` threads, while the calling thread reads ahead and takes.
    """
    remaining = iter(items)
    head = deque(islice(remaining, 2 if workers > 1 else 0))
    alone = len(head) < 2
    items = chain((head.popleft() for _ in range(len(head))), remaining)
    workers = 1 if alone else min(workers, allowed_threads())
    if workers == 1:
        for item in items:
            take(work(item))
        return
    pending: deque[Future[R]] = deque()
    pool = _pool(workers)
    with _LIMIT.one_thread():
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                while pending and (len(pending) >= 2 * workers or pending[0].done()):
                    take(pending.popleft().result())
            while pending:
                take(pending.popleft().result())
        finally:
            wait([each for each in pending if not each.cancel()])


@lru_cache(maxsize=2)
def _pool(workers: int) -> ThreadPoolExecutor:
    """Starting threads takes as long as a short pass, so they are kept, asleep."""
    return ThreadPoolExecutor(workers, "isotrope", _limit_this_thread)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
