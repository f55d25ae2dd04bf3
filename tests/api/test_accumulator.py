"""Rows that are read once: iterators, `Moments.of` and `Accumulator`."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import isotrope
from isotrope import Accumulator, IsotropeError, Moments
from tests.support import covariance, distance, gaussian, in_blocks


def accumulated(batches, **options):
    accumulator = Accumulator(**options)
    for batch in batches:
        accumulator.update(batch)
    return accumulator


def exact(X):
    return np.linalg.eigvalsh(covariance(X))[::-1]


@pytest.mark.parametrize("size", [1, 50, 40_000])
def test_batches_give_the_moments_of_all_their_rows(rng, size):
    X = gaussian(rng, 200 if size == 1 else 90_000, 6) + 1000
    moments = accumulated(in_blocks(X, size)).moments
    assert moments.n_samples == len(X)
    assert_allclose(moments.mean, X.mean(axis=0))
    assert_allclose(moments.covariance, np.cov(X.T), atol=1e-12)


def test_a_batch_may_be_reused_and_earlier_moments_stay_as_they_were(rng):
    X, accumulator, batch = gaussian(rng, 400, 5), Accumulator(), np.empty((100, 5))
    for part in np.split(X, 4):
        batch[:] = part
        accumulator.update(batch)
        if accumulator.n_samples == 200:
            half = accumulator.moments
    assert_allclose(half.covariance, np.cov(X[:200].T))
    assert_allclose((half + Moments.of(X[200:])).covariance, np.cov(X.T))
    assert_allclose(isotrope.fit(accumulator).eigenvalues, exact(X))


def test_weights_an_axis_and_row_means(rng):
    images = [rng.normal(size=(4, 3, size, size)) for size in (5, 8)]
    weights = [rng.integers(4, size=(4, size, size)) for size in (5, 8)]
    accumulator = Accumulator(axis=1, center_rows=True)
    for batch, weight in zip(images, weights, strict=True):
        accumulator.update(batch, weight)
    X = np.vstack([np.moveaxis(batch, 1, -1).reshape(-1, 3) for batch in images])
    counts = np.concatenate([weight.ravel() for weight in weights])
    expected = np.cov((X - X.mean(axis=1, keepdims=True)).T, fweights=counts)
    assert_allclose(accumulator.moments.covariance, expected)
    assert isotrope.fit(accumulator, 2).transform(images[0]).shape == (4, 2, 5, 5)


def test_the_columns_of_later_frames_are_matched_by_name(rng):
    frame = pd.DataFrame(gaussian(rng, 60, 3), columns=list("abc"))
    moments = accumulated([frame[:30], frame[30:][list("cab")]]).moments
    assert_allclose(moments.covariance, frame.cov())


def test_batches_of_every_kind_mix(rng):
    X = np.rint(10 * gaussian(rng, 400, 4))
    frame = pd.DataFrame(X, columns=list("abcd"))
    assert_allclose(
        accumulated([frame[:100], frame[100:][list("dcba")]]).moments.covariance, np.cov(X.T)
    )
    batches = [X[:99].astype(np.int8), X[:0], sparse.csr_array(X[99:200]), X[200:].astype("f4")]
    assert_allclose(accumulated(batches).moments.covariance, np.cov(X.T))


@pytest.mark.parametrize("n", [10, 70_000])
def test_a_refused_batch_changes_nothing(rng, n):
    X = gaussian(rng, 50, 4)
    accumulator, bad = accumulated([X]), rng.normal(size=(n, 4))
    for value, message in (np.nan, "missing"), (np.inf, "infinite"):
        bad[-1, 2] = value
        with pytest.raises(IsotropeError, match=message):
            accumulator.update(bad)
    bad[:, 2] = np.nan
    for batch, message in (bad, "missing"), (X[:, :3], "cannot be added"):
        with pytest.raises(IsotropeError, match=message):
            accumulator.update(batch)
    assert_allclose(accumulator.moments.covariance, np.cov(X.T))
    with pytest.raises(IsotropeError, match="no rows yet"):
        isotrope.fit(Accumulator())


@pytest.mark.parametrize("missing", ["drop", "zero"])
def test_missing_cells_are_dropped_or_taken_as_zeros(rng, missing):
    X = gaussian(rng, 300, 4)
    X[rng.random(X.shape) < 0.05] = np.nan
    used = np.nan_to_num(X) if missing == "zero" else X[~np.isnan(X).any(axis=1)]
    for source in accumulated(in_blocks(X, 30), missing=missing), Moments.of(X, missing=missing):
        assert_allclose(isotrope.fit(source).eigenvalues, exact(used))
    for source in X, in_blocks(X, 30), sparse.csr_array(X):
        model = isotrope.fit(source, missing=missing)
        assert_allclose(model.eigenvalues, exact(used))
    if missing == "zero":
        assert_allclose(model.transform(X), model.transform(used))
        assert_allclose(model.impute(X), used)


def test_a_copy_goes_its_own_way_and_a_pickle_holds_no_row(rng):
    X = gaussian(rng, 60, 4)
    accumulator = accumulated([X[:30]])
    content = pickle.dumps(accumulator)
    assert X[3].tobytes() not in content
    for other in copy.deepcopy(accumulator), pickle.loads(content):
        other.update(X[30:])
        assert_allclose(other.moments.covariance, np.cov(X.T))
    assert accumulator.n_samples == 30


def test_memory_does_not_grow_with_the_batches(rng):
    def peak(count):
        tracemalloc.start()
        accumulated(batch for _ in range(count))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    batch = gaussian(rng, 4000, 64, dtype=np.float32)
    assert peak(200) < 1.2 * peak(50)


LATE_CHANGES = {
    "none": lambda X: X,
    "one wild row": lambda X: X * np.where(np.arange(len(X)) == len(X) - 9, 1e5, 1)[:, None],
    "a far larger scale": lambda X: np.vstack([X[:50_000], 1e3 * X[50_000:]]),
    "one strong direction": lambda X: np.vstack([X[:50_000], X[50_000:] + 300 * X[50_000:, :1]]),
    "another mean": lambda X: np.vstack([X[:50_000], X[50_000:] + 1e3]),
}


@pytest.mark.parametrize("change", LATE_CHANGES)
def test_a_cheaper_precision_keeps_the_promise_whatever_comes_later(rng, change, tmp_path):
    X = LATE_CHANGES[change](gaussian(rng, 70_000, 100, 10)).astype(np.float32)
    expected = np.linalg.svd(np.linalg.qr(X - X.mean(axis=0, dtype=float), "r"))[1] ** 2 / 69_999
    Moments.of(X).save(tmp_path / "moments")
    for source, k in (tmp_path / "moments", None), (in_blocks(X, 700), 10), (accumulated([X]), 10):
        model = isotrope.fit(source, k, whiten="pca")
        error = np.abs(model.eigenvalues[:k] / expected[:k] - 1).max()
        assert error <= model.error_bound <= 1e-3
        assert distance(covariance(model.transform(X)), np.eye(k or 100)) < 1e-3


def test_well_conditioned_float32_rows_get_a_cheaper_precision(rng):
    X = gaussian(rng, 70_000, 100, 10, np.float32)
    first, second = (isotrope.fit(in_blocks(X, 500), 10) for _ in range(2))
    assert first.plan.precision in ("int16", "float32")
    assert np.array_equal(first.components, second.components)
    assert isotrope.fit(in_blocks(X.astype(float) / 3, 500), 10).plan.precision == "float64"


def test_the_bound_holds_for_parts_that_were_rounded_alike(rng):
    X = gaussian(rng, 70_000, 100, 2, np.float32)
    model = isotrope.fit([Moments.of(X)] * 64, ddof=0)
    expected = np.linalg.eigvalsh(covariance(X, 0))[::-1]
    assert np.abs(model.eigenvalues / expected - 1).max() <= model.error_bound <= 1e-3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_hook_collects_the_activations_of_a_network(dtype):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer, seen = torch.nn.Conv2d(3, 6, 3).to(getattr(torch, dtype)), []
    accumulator = Accumulator(axis=1)
    layer.register_forward_hook(lambda _, __, output: accumulator.update(output))
    layer.register_forward_hook(lambda _, __, output: seen.append(output.detach().clone()))
    for _ in range(5):
        layer(torch.randn(4, 3, 9, 9).to(layer.weight.dtype)).relu_().sum().backward()
    X = torch.cat(seen).movedim(1, -1).reshape(-1, 6).double().numpy()
    assert_allclose(accumulator.moments.covariance, np.cov(X.T), atol=1e-9)
