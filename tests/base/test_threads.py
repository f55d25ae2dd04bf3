import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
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
