import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import isotrope
from isotrope._base.threads import for_each


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.fixture
def X(rng):
    """Long enough for the fit and the transform to use threads of their own."""
    return rng.standard_normal((220_001, 128), np.float32)


def test_the_callers_limit_is_respected():
    if sys.platform == "darwin" and not blas_threads():
        pytest.skip("threadpoolctl cannot see Accelerate")
    used = set()
    with threadpool_limits(1):
        for_each(range(20), lambda _: threading.get_ident(), used.add, workers=8)
    assert used == {threading.get_ident()}


def test_limits_are_restored_after_success_failure_and_overlap(X):
    with threadpool_limits(2):
        before = blas_threads()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: isotrope.fit(X).transform(X), range(3)))
        X[60_000, 0] = np.nan
        with pytest.raises(isotrope.IsotropeError, match="row 60000"):
            isotrope.fit(X)
        assert blas_threads() == before


def test_results_come_in_order_and_reading_stays_close_behind():
    read, taken = [], []

    def take(item):
        assert len(read) - len(taken) <= 4
        taken.append(item)

    with threadpool_limits(2):
        for_each((read.append(i) or i for i in range(200)), lambda item: item, take, workers=2)
    assert taken == list(range(200))


def test_a_threaded_fit_repeats_exactly(X):
    assert np.array_equal(isotrope.fit(X).components, isotrope.fit(X).components)


def test_a_threaded_transform_puts_every_row_in_its_place(X):
    X += 100
    model = isotrope.fit(X)
    assert np.abs(model.transform(X) - (X - model.mean) @ model.components.T).max() < 1e-5


OVERLAP = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info
from isotrope._base.threads import on_one_core

def limits():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

before = limits()
first, last = on_one_core(), on_one_core()
with ThreadPoolExecutor(1) as other:
    with first:
        other.submit(last.__enter__).result()
        assert limits() == other.submit(limits).result() == [1] * len(before)
    other.submit(last.__exit__, None, None, None).result()
    assert limits() == other.submit(limits).result() == before
"""


@pytest.mark.parametrize("library", ["numpy", "faiss"])
def test_threads_that_overlap_each_get_their_limits_back(library):
    # faiss brings a BLAS that keeps a limit for each thread. It counts only if it is loaded first.
    pytest.importorskip(library)
    subprocess.run([sys.executable, "-c", f"import {library}{OVERLAP}"], check=True)


def python(code, **variables):
    """Return what a program prints, with two threads unless `variables` say otherwise."""
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"} | variables
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip() or done.stderr


@pytest.mark.parametrize("before", ["pass", "fit()"])
def test_a_thread_can_fit_after_the_main_one_has_ended(before):
    code = f"""
        import threading, numpy as np, isotrope
        X = np.random.default_rng(0).standard_normal((40_000, 128), "f4")
        fit = lambda: isotrope.fit(X, 8).transform(X).shape
        {before}
        threading.Thread(target=lambda: (threading.main_thread().join(), print(fit()))).start()"""
    assert python(code) == "(40000, 8)"


def test_overlapping_users_of_scipy_restore_its_limit():
    code = """
        from threadpoolctl import threadpool_info
        from isotrope._base.threads import allowed_threads, scipy_threads
        allowed_threads()
        import scipy.linalg
        limits = lambda: [pool["num_threads"] for pool in threadpool_info()]
        before, first, last = limits(), scipy_threads(serial=True), scipy_threads(serial=True)
        first.__enter__(), last.__enter__(), first.__exit__(None, None, None)
        assert set(limits()) <= {1}
        last.__exit__(None, None, None)
        print(limits() == before)"""
    assert python(code) == "True"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_child_inherits_no_lock_or_limit_of_another_thread():
    code = """
        import os, signal, threading
        from threadpoolctl import threadpool_info
        from isotrope._base.threads import cached_property, fork_safe_lock, on_one_core
        limits = lambda: [pool["num_threads"] for pool in threadpool_info()]
        before, lock, entered, parent = limits(), fork_safe_lock(), threading.Event(), os.getpid()

        class Slow:
            @cached_property
            def value(self):
                with lock, on_one_core():
                    entered.set()
                    threading.Event().wait(60 if os.getpid() == parent else 0)
                return limits()

        threading.Thread(target=lambda: Slow().value, daemon=True).start()
        entered.wait()
        if not os.fork():
            signal.alarm(30)
            print(Slow().value == before, flush=True)
            os._exit(0)
        os.wait()"""
    assert python(code) == "True"


@pytest.mark.parametrize(("limit", "threads"), [("2", 2), ("1", 1)])
def test_passes_use_the_cores_where_blas_is_invisible(limit, threads):
    if psutil.cpu_count() < 2:
        pytest.skip("there is one core")
    code = f"""
        import threading, threadpoolctl
        threadpoolctl.ThreadpoolController._load_libraries = lambda self: None  # As on a Mac.
        from isotrope._base.threads import allowed_threads, for_each
        together, used = threading.Barrier({threads}, timeout=30), set()
        work = lambda _: (together.wait(), threading.get_ident())[1]
        for_each(range(8), work, used.add, allowed_threads())
        print(len(used), threadpoolctl.threadpool_info())"""
    assert python(code, VECLIB_MAXIMUM_THREADS=limit) == f"{threads} []"
