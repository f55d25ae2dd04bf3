"""Work on many blocks at once, and take the results in order.

One single-threaded BLAS call per core beats BLAS's own threads on tall blocks, and the passes
around each product run in parallel too. Taking results in order makes sums repeatable.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np  # noqa: F401  (its BLAS must be loaded before the controller looks for it)
from threadpoolctl import OpenBLASController, ThreadpoolController, register

T = TypeVar("T")
R = TypeVar("R")

_SHORT_JOB, _SHORT_KERNEL_JOB = 2e9, 2.5e8

WIDEST_THREADED = 12_000
"""Threaded OpenBLAS can crash in a symmetric product or a Cholesky factor that is much wider."""


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Python 3.11's holds one lock for a whole class, which a fork can leave locked."""

        def __init__(self, compute):
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def fork_safe_lock() -> threading.Lock:
    """Return a lock for a module to keep, which a child process never inherits locked."""
    lock = threading.Lock()
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: lock.release() if lock.locked() else None)
    return lock


class _WindowsOpenBlas(OpenBLASController):  # type: ignore[misc]
    """NumPy 2.6 for Windows gives its BLAS a file name that threadpoolctl 3.8 does not know."""

    filename_prefixes = ("scipy_openblas",)


if sys.platform == "win32":
    register(_WindowsOpenBlas)


@cache
def _numpy_blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def _scipy_blas() -> Any:
    """Return the libraries that were loaded since: SciPy's own, unless it was imported first."""
    earlier = {blas.filepath for blas in _numpy_blas().lib_controllers}
    loaded = ThreadpoolController().select(user_api="blas")
    others = [blas.filepath for blas in loaded.lib_controllers if blas.filepath not in earlier]
    return loaded.select(filepath=others)


@cache
def _select(libraries: Callable[[], Any], *, by_thread: bool) -> Any:
    """MKL, and an OpenBLAS built on OpenMP such as faiss's, keep a limit for each thread."""
    paths = [
        blas.filepath
        for blas in libraries().lib_controllers
        if by_thread == (blas.internal_api == "mkl" or _is_openblas_on_openmp(blas))
    ]
    return libraries().select(filepath=paths)


def _is_openblas_on_openmp(blas: Any) -> bool:
    return bool(blas.internal_api == "openblas" and blas.threading_layer == "openmp")


def _usable_cores() -> int:
    """Return the caller's limit where no BLAS can be asked for it, as with Apple's Accelerate."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"):
        limit = os.environ.get(name, "").partition(",")[0].strip()
        if limit.isdecimal() and int(limit):
            return min(int(limit), cores)
    return cores


class _BlasLimit:
    """Where BLAS's thread count is global, the lowest request holds until the last user leaves."""

    def __init__(self, libraries: Callable[[], Any]) -> None:
        self._libraries = libraries
        self._lock = threading.Lock()
        self._requests: list[tuple[int, int]] = []  # A thread's identifier, and its limit.
        self._applied: int | None = None
        self._allowed = 1
        self._original: list[int] = []
        if sys.platform != "win32":
            # A fork waits for the lock, since threadpoolctl takes locks of its own under it.
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._forget_other_threads,
            )

    def allowed(self) -> int:
        """Return the caller's own limit, whatever has been requested here."""
        with self._lock:
            return self._current() if self._applied is None else self._allowed

    @contextmanager
    def at_most(self, threads: int) -> Iterator[None]:
        request = threading.get_ident(), threads
        with self._lock:
            own = _select(self._libraries, by_thread=True)
            self._requests.append(request)
            self._apply()
        try:
            with own.limit(limits=threads) if own else nullcontext():
                yield
        finally:
            with self._lock:
                self._requests.remove(request)
                self._apply()

    def _apply(self) -> None:
        lowest = min((threads for _, threads in self._requests), default=None)
        if lowest == self._applied:
            return
        shared = _select(self._libraries, by_thread=False)
        if self._applied is None:
            self._allowed = self._current()
            self._original = [blas.num_threads for blas in shared.lib_controllers]
        self._applied = lowest
        for blas, original in zip(shared.lib_controllers, self._original, strict=True):
            blas.set_num_threads(min(lowest or original, original))
        # threadpoolctl lets only the thread that set OpenBLAS's limit change it again, until that
        # thread leaves a `with` block. Calls from the others silently do nothing.
        with shared.select(filepath=[]).limit(limits=None):
            pass

    def _current(self) -> int:
        counts = [blas.num_threads for blas in self._libraries().lib_controllers]
        return int(min(counts)) if counts else _usable_cores()

    def _forget_other_threads(self) -> None:
        self._requests = [item for item in self._requests if item[0] == threading.get_ident()]
        self._apply()
        self._lock.release()


_LIMIT, _SCIPY_LIMIT = _BlasLimit(_numpy_blas), _BlasLimit(_scipy_blas)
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


@contextmanager
def scipy_threads(*, serial: bool = False) -> Iterator[None]:
    """Hold SciPy's BLAS to one thread, or to the caller's limit, which it may have missed."""
    import scipy.linalg  # noqa: F401  (which loads it)

    limit = 1 if serial else allowed_threads()
    with sharing_cores(2 if serial else 1), _SCIPY_LIMIT.at_most(limit):
        yield


def sharing_cores(workers: int) -> AbstractContextManager[None]:
    """Keep BLAS to one thread between passes too: its idle threads spin, and starve the workers."""
    return _LIMIT.at_most(1) if workers > 1 else nullcontext()


def on_one_thread(function: Callable[..., R], *arguments: Any) -> R:
    """Call a function while BLAS is held to one thread."""
    with _LIMIT.at_most(1):
        return function(*arguments)


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keep this thread's work to one core, because a scheduler runs other tasks on the others."""
    token = _ONE_CORE.set(True)
    try:
        with _LIMIT.at_most(1):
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
    with _LIMIT.at_most(1):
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
        try:
            self._executor = futures.ThreadPoolExecutor(workers, "isotrope", initializer)
        except RuntimeError:  # From then on, the executor cannot even be imported.
            self._is_open = False
        else:
            self._is_open = True

    def submit(self, work: Callable[..., R], *arguments: Any) -> futures.Future[R]:
        try:
            if self._is_open:
                return self._executor.submit(work, *arguments)
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
        done: futures.Future[R] = futures.Future()
        done.set_result(work(*arguments))
        return done

    def close(self) -> None:
        """Wait for the work that has begun, and end the threads."""
        if self._is_open:
            self._executor.shutdown(cancel_futures=True)


def _limit_this_thread() -> None:
    _ONE_CORE.set(True)  # Work that waited for its own pool would never end.
    _select(_numpy_blas, by_thread=True).limit(limits=1)


@lru_cache(maxsize=2)
def _pool(workers: int) -> Pool:
    """Starting threads takes as long as a short pass, so they are kept, asleep."""
    return Pool(workers, _limit_this_thread)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.cache_clear)
