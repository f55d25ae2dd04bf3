import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import isotrope
from isotrope import IsotropeError
from tests.support import gaussian, in_blocks, reference_pca

SOLVERS = ["scatter", "qr", "gram", "krylov"]


@pytest.fixture
def X(rng):
    return gaussian(rng, 100, 5)


def traced_peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_float32_with_a_mean_of_a_thousand_spreads(rng):
    X = (gaussian(rng, 100_000, 128) + 1000).astype(np.float32)
    model = isotrope.fit(X)
    assert model.plan.precision == "float32"
    assert_allclose(model.eigenvalues, reference_pca(X).eigenvalues, rtol=1e-3)


def test_the_data_are_not_copied(rng):
    X = rng.standard_normal((600_000, 64), np.float32)
    assert traced_peak(lambda: isotrope.fit(X, memory="40MB")) < 40e6 < X.nbytes / 3


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_data_are_let_go_without_the_garbage_collector(rng, solver):
    X = rng.standard_normal((200, 40))
    reference = weakref.ref(X)
    gc.disable()
    try:
        model = isotrope.fit(X, 3, solver=solver)
        model.transform(X)
        del X
        assert reference() is None
    finally:
        gc.enable()


def test_sparse_data_are_not_made_dense():
    X = sparse.random_array((50_000, 20_000), density=2e-4, format="csr", rng=0)
    X = X @ sparse.diags_array(1 / np.arange(1, 20_001))
    assert traced_peak(lambda: isotrope.fit(X, 3, whiten="pca").transform(X)) < 400e6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_components": 0}, "out of range"),
        ({"n_components": -1}, "out of range"),
        ({"n_components": 1.5}, "out of range"),
        ({"n_components": True}, "out of range"),
        ({"n_components": "abc"}, "not a number"),
        ({"n_components": 6}, "at most 5"),
        ({"n_components": 2, "whiten": "cholesky"}, "keeps every dimension"),
        ({"whiten": "yes"}, "Choose from None, 'pca', 'zca'"),
        ({"scale": "max"}, "'maxabs'"),
        ({"solver": "svd"}, "'krylov'"),
        ({"eps": -1}, "eps is -1"),
        ({"eps": "ten%"}, "eps is 'ten%'"),
        ({"eps": float("nan")}, "eps is nan"),
        ({"ddof": 100}, "ddof=100"),
        ({"memory": "lots"}, "2GB"),
        ({"sample_weight": np.ones(99)}, "99 values, but there are 100 rows"),
        ({"sample_weight": -np.ones(100)}, r"sample_weight\[0\] is -1"),
        ({"sample_weight": np.zeros(100)}, "is zero"),
        ({"sample_weight": np.full(100, 0.01)}, "Rescale the weights to average 1"),
    ],
)
def test_bad_options_are_refused(X, options, cause):
    with pytest.raises(IsotropeError, match=cause):
        isotrope.fit(X, **options)


@pytest.mark.parametrize("n", [0, 1])
def test_fewer_than_two_rows_are_refused(X, n):
    for data in (X[:n], isotrope.Moments.of(X[:n])):
        with pytest.raises(IsotropeError, match="at least two rows"):
            isotrope.fit(data)


def test_complex_values_are_refused(X):
    with pytest.raises(IsotropeError, match=r"(?i)complex"):
        isotrope.fit(X + 1j)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_cells_that_are_not_finite_are_refused_with_their_place(X, solver, wrap):
    X[[61, 80], [4, 0]] = np.nan
    with pytest.raises(IsotropeError, match=r"(?s)2 cells .* row 61, column 4.*drop.*mean"):
        isotrope.fit(wrap(X), 2, solver=solver)
    X[70, 1] = np.inf
    for missing in ("error", "drop", "mean"):
        with pytest.raises(IsotropeError, match="row 70, column 1: the value is infinite"):
            isotrope.fit(wrap(X), 2, solver=solver, missing=missing)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_drop_fits_complete_rows_and_keeps_every_row_in_the_output(X, solver, wrap):
    X[[3, 3, 50], [0, 1, 2]] = np.nan
    model = isotrope.fit(wrap(X), missing="drop", solver=solver)
    assert (model.n_samples, model.n_dropped) == (98, 2)
    assert_allclose(model.eigenvalues, reference_pca(np.delete(X, [3, 50], 0)).eigenvalues)
    lost = np.isnan(model.transform(wrap(X)))
    assert (
        np.flatnonzero(lost.all(axis=1)).tolist()
        == np.flatnonzero(lost.any(axis=1)).tolist()
        == [3, 50]
    )


@pytest.mark.parametrize("options", [{}, {"center": False}, {"center_rows": True}])
@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_mean_fills_in_the_fitted_means_at_transform_too(X, options, wrap):
    X += np.arange(5)
    X[[3, 3, 50], [0, 1, 2]] = np.nan
    complete = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    expected = reference_pca(complete, **options)
    Z = isotrope.fit(wrap(X), 3, missing="mean", **options).transform(wrap(X[:4]))
    assert_allclose(Z, expected.standardised[:4] @ expected.components[:3].T, atol=1e-9)


def test_weights_follow_a_stream(rng, X):
    weights = rng.integers(4, size=100)
    model = isotrope.fit(in_blocks(X, 7), sample_weight=weights)
    assert_allclose(model.eigenvalues, reference_pca(np.repeat(X, weights, axis=0)).eigenvalues)
    for count in (99, 101):
        with pytest.raises(IsotropeError, match=f"has {count} values"):
            isotrope.fit(in_blocks(X, 7), sample_weight=np.ones(count))


def test_a_huge_row_of_tiny_weight_does_not_round_the_others_away(rng):
    X, weights = rng.standard_normal((300, 4)), np.r_[1e-70, np.ones(299)]
    X[0] = 1e30
    found = isotrope.fit(X, sample_weight=weights).eigenvalues
    np.testing.assert_allclose(found, np.linalg.eigvalsh(np.cov(X[1:].T))[::-1], rtol=1e-9)


def test_fractional_weights_give_the_weighted_covariance(rng, X):
    weights = rng.dirichlet(np.ones(100))
    expected = np.linalg.eigvalsh(np.cov(X.T, aweights=weights, ddof=0))[::-1]
    assert_allclose(isotrope.fit(X, sample_weight=weights, ddof=0).eigenvalues, expected)


def test_a_wide_stream_needs_no_square_matrix(rng):
    X = rng.standard_normal((12, 200_000))
    model = isotrope.fit(in_blocks(X, 5), 3)
    assert_allclose(model.eigenvalues[:11], reference_pca(X).eigenvalues[:11])
    with pytest.raises(IsotropeError, match="rows of 200,000 features fit in memory"):
        isotrope.fit(in_blocks(X, 5), 3, memory="100MB")


@pytest.mark.parametrize(("rank", "weight", "k"), [(50, 1000, 5), (10, 1, 15)])
def test_only_the_null_axes_that_are_kept_take_memory(rng, rank, weight, k):
    X = rng.standard_normal((50, rank)) @ rng.standard_normal((rank, 20_000))
    weights = np.full(50, weight)
    assert traced_peak(lambda: isotrope.fit(X, k, sample_weight=weights, memory="60MB")) < 60e6


def test_the_gram_solver_counts_the_rows_of_a_text_file(X, tmp_path):
    np.savetxt(tmp_path / "table.csv", X, delimiter=",")
    model = isotrope.fit(tmp_path / "table.csv", solver="gram")
    assert_allclose(model.eigenvalues, reference_pca(X).eigenvalues)
