"""Work on many blocks at once, and take the results in order.

One single-threaded BLAS call per core beats BLAS's own threads on tall blocks, and the passes
around each product run in parallel too. Taking results in order makes sums repeatable.
"""

import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np  # noqa: F401  (its BLAS must be loaded before the controller looks for it)
from threadpoolctl import OpenBLASController, ThreadpoolController, register

T = TypeVar("T")
R = TypeVar("R")

_SHORT_JOB, _SHORT_KERNEL_JOB = 2e9, 2.5e8

WIDEST_THREADED = 12_000
"""Threaded OpenBLAS can crash in a symmetric product or a Cholesky factor that is much wider."""


class cached_property(functools.cached_property[T]):
    """Python 3.11's holds one lock for a whole class, which a fork can leave locked."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        super().__init__(compute)
        self.lock = nullcontext()


# Windows has no fork.
_at_fork = getattr(os, "register_at_fork", lambda **handlers: None)


def fork_safe_lock() -> threading.Lock:
    """Return a lock for a module to keep, which a child process never inherits locked."""
    lock = threading.Lock()
    _at_fork(after_in_child=lambda: lock.release() if lock.locked() else None)
    return lock


class SharedSetting:
    """A setting of the whole process, where the lowest request holds until the last user leaves.

    `change(level)` is a context with the setting at that level. What it yields is `replaced`.
    """

    def __init__(self, change: Callable[[int], AbstractContextManager[Any]]) -> None:
        self._change, self._changed = change, ExitStack()
        self._requests: list[tuple[int, int]] = []  # A thread's identifier, and its level.
        self._level: int | None = None
        self.replaced: Any = None
        self.lock = lock = threading.Lock()
        # A fork waits for the lock, since threadpoolctl takes locks of its own under it.
        _at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=self._in_child)

    @contextmanager
    def at_most(self, level: int) -> Iterator[None]:
        request = threading.get_ident(), level
        self._edit(list.append, request)
        try:
            yield
        finally:
            self._edit(list.remove, request)

    def _edit(self, edit: Callable[..., None], request: tuple[int, int]) -> None:
        with self.lock:
            edit(self._requests, request)
            self._apply()

    def _apply(self) -> None:
        level = min((level for _, level in self._requests), default=None)
        if level != self._level:
            self._changed.close()
            self.replaced = level and self._changed.enter_context(self._change(level))
            self._level = level

    def _in_child(self) -> None:
        """Other threads do not exist after a fork, so they would never leave."""
        self._requests = [item for item in self._requests if item[0] == threading.get_ident()]
        self._apply()
        self.lock.release()


class _WindowsOpenBlas(OpenBLASController):  # type: ignore[misc]
    """NumPy 2.6 for Windows gives its BLAS a file name that threadpoolctl 3.8 does not know."""

    filename_prefixes = ("scipy_openblas",)


if sys.platform == "win32":
    register(_WindowsOpenBlas)


@cache
def _libraries(package: str) -> list[Any]:
    """SciPy's BLAS is what was loaded after NumPy's: its own, unless it was imported first."""
    earlier = [blas.filepath for blas in _libraries("numpy")] if package == "scipy" else []
    loaded = ThreadpoolController().select(user_api="blas").lib_controllers
    return [blas for blas in loaded if blas.filepath not in earlier]


def _is_by_thread(blas: Any) -> bool:
    """MKL, and an OpenBLAS built on OpenMP such as faiss's, keep a limit for each thread."""
    is_on_openmp = blas.internal_api == "openblas" and blas.threading_layer == "openmp"
    return bool(is_on_openmp or blas.internal_api == "mkl")


def _current_limit() -> int:
    if counts := [blas.num_threads for blas in _libraries("numpy")]:
        return int(min(counts))
    # Apple's Accelerate cannot be asked.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"):
        limit = os.environ.get(name, "").partition(",")[0].strip()
        if limit.isdecimal() and int(limit):
            return min(int(limit), cores)
    return cores


def _set_threads(blas: Any, threads: int) -> None:
    blas.set_num_threads(threads)
    if not _is_by_thread(blas):
        # Or threadpoolctl would silently ignore every later change by another thread.
        OpenBLASController.clear_controlling_thread()


@contextmanager
def _limited(package: str, threads: int, *, by_thread: bool = False) -> Iterator[int]:
    """Limit the libraries that keep a count for each thread, or the others. Yield the old limit."""
    before = _current_limit()
    with ExitStack() as restore:
        for blas in _libraries(package):
            if _is_by_thread(blas) == by_thread and (original := blas.num_threads) > threads:
                restore.callback(_set_threads, blas, original)
                _set_threads(blas, threads)
        yield before


@contextmanager
def _at_most(threads: int, package: str = "numpy") -> Iterator[None]:
    with _LIMITS[package].at_most(threads), _limited(package, threads, by_thread=True):
        yield


_LIMITS = {name: SharedSetting(partial(_limited, name)) for name in ("numpy", "scipy")}
_ONE_CORE = ContextVar("one_core", default=False)


def allowed_threads() -> int:
    """Return how many threads the caller allows, by environment variable or threadpoolctl."""
    if _ONE_CORE.get():
        return 1
    with _LIMITS["numpy"].lock:
        return _LIMITS["numpy"].replaced or _current_limit()


def threads_for(cost: float | None, *, has_kernels: bool = False) -> int:
    """Return the workers for a job of about this many multiplications; None if that is unknown.

    BLAS's own threads spin for a tenth of a second after any use, and starve ours meanwhile. So a
    short job is left to them, unless our kernels do it, which have no threads of their own.
    """
    shortest = _SHORT_KERNEL_JOB if has_kernels else _SHORT_JOB
    return 1 if cost is not None and cost < shortest else allowed_threads()


@contextmanager
def scipy_threads(*, serial: bool = False) -> Iterator[None]:
    """Hold SciPy's BLAS to one thread, or to the caller's limit, which it may have missed."""
    import scipy.linalg  # noqa: F401  (which loads it)

    limit = 1 if serial else allowed_threads()
    with sharing_cores(2 if serial else 1), _at_most(limit, "scipy"):
        yield


def sharing_cores(workers: int) -> AbstractContextManager[None]:
    """Keep BLAS to one thread between passes too: its idle threads spin, and starve the workers."""
    return _at_most(1) if workers > 1 else nullcontext()


def on_one_thread(function: Callable[..., R], *arguments: Any) -> R:
    """Call a function while BLAS is held to one thread."""
    with _at_most(1):
        return function(*arguments)


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keep this thread's work to one core, because a scheduler runs other tasks on the others."""
    token = _ONE_CORE.set(True)
    try:
        with _at_most(1):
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
    pending: deque[futures.Future[R]] = deque()
    pool = _pool(workers)
    with _at_most(1):
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                while pending and (len(pending) >= 2 * workers or pending[0].done()):
                    take(pending.popleft().result())
            while pending:
                take(pending.popleft().result())
        finally:
            futures.wait([future for future in pending if not future.cancel()])


class Pool:
    """Worker threads. Once the main thread has ended, Python has none, and the caller works."""

    def __init__(self, workers: int, initializer: Callable[[], object] | None = None) -> None:
        self._executor = None
        with suppress(RuntimeError):  # From then on, the executor cannot even be imported.
            self._executor = futures.ThreadPoolExecutor(workers, "isotrope", initializer)

    def submit(self, work: Callable[..., R], *arguments: Any) -> futures.Future[R]:
        try:
            if self._executor:
                return self._executor.submit(work, *arguments)
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
        done: futures.Future[R] = futures.Future()
        done.set_result(work(*arguments))
        return done

    def close(self) -> None:
        """Wait for the work that has begun, and end the threads."""
        if self._executor:
            self._executor.shutdown(cancel_futures=True)


def _limit_this_thread() -> None:
    _ONE_CORE.set(True)  # Work that waited for its own pool would never end.
    for blas in filter(_is_by_thread, _libraries("numpy")):
        blas.set_num_threads(1)


@lru_cache(maxsize=2)
def _pool(workers: int) -> Pool:
    """Starting threads takes as long as a short pass, so they are kept, asleep."""
    return Pool(workers, _limit_this_thread)


_at_fork(after_in_child=_pool.cache_clear)
