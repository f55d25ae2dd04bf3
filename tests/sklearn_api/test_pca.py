import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import decomposition
from sklearn.datasets import load_iris
from sklearn.decomposition._pca import _assess_dimension
from threadpoolctl import threadpool_limits

from isotrope import PCA, IsotropeError
from isotrope._core.probabilistic import log_evidence
from tests.support import gaussian, reference_pca, with_exact_spectrum, with_spreads

ATTRIBUTES = (
    *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"),
    *("mean_", "noise_variance_", "n_components_", "n_samples_", "n_features_in_"),
)


def assert_same(ours, theirs):
    assert np.asarray(ours).dtype == np.asarray(theirs).dtype
    assert np.shape(ours) == np.shape(theirs)
    assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("shape", "n_components"),
    [*(((200, 6), k) for k in (None, 0, 3, 0.9, "mle")), ((12, 30), 4)],
)
def test_attributes_and_methods_match_scikit_learn(rng, shape, n_components, whiten):
    X, new = gaussian(rng, *shape) + 3, rng.standard_normal((5, shape[1]))
    ours = PCA(n_components, whiten=whiten).fit(X)
    theirs = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    for name in ATTRIBUTES:
        assert_same(getattr(ours, name), getattr(theirs, name))
    for name in ("transform", "score_samples", "score"):
        assert_same(getattr(ours, name)(new), getattr(theirs, name)(new))
    assert_same(ours.get_covariance(), theirs.get_covariance())
    assert_same(ours.get_precision(), theirs.get_precision())
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    if n_components != 0:
        Z = theirs.transform(new)
        assert_same(ours.inverse_transform(Z), theirs.inverse_transform(Z))


def test_no_components_reconstruct_every_row_as_the_mean(rng):
    X = gaussian(rng, 20, 3)
    pca = PCA(0)
    assert_allclose(pca.inverse_transform(pca.fit_transform(X)), np.tile(X.mean(axis=0), (20, 1)))


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_matrix, pd.DataFrame])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16", "bool", "int64"])
def test_types_are_scikit_learns(rng, dtype, container):
    X = container(rng.integers(0, 2, (60, 5)).astype(dtype))
    ours, theirs = PCA(2).fit(X), decomposition.PCA(2, svd_solver="covariance_eigh").fit(X)
    assert ours.components_.dtype == ours.noise_variance_.dtype == theirs.components_.dtype
    Z, expected = ours.transform(X), theirs.transform(X)
    assert type(Z) is np.ndarray
    assert Z.dtype == expected.dtype
    assert_allclose(Z, expected, atol=1e-4 if dtype == "float32" else 1e-11)


@pytest.mark.parametrize("solver", ["auto", "full", "covariance_eigh", "arpack", "randomized"])
def test_every_svd_solver_keeps_the_promise_under_a_large_offset(rng, solver):
    X = (gaussian(rng, 3000, 20, condition=1e4) + 1000).astype(np.float32)
    pca = PCA(15, svd_solver=solver).fit(X)
    assert_allclose(pca.explained_variance_, reference_pca(X).eigenvalues[:15], rtol=1e-3)


def test_whitening_is_exact_with_few_rows_and_gives_zero_in_null_directions(rng):
    X = rng.standard_normal((10, 30))
    pca = PCA(whiten=True).fit(X)
    assert_allclose(pca.transform(X).var(axis=0, ddof=1)[:9], 1)
    assert not pca.transform(rng.standard_normal((4, 30)))[:, 9].any()


def test_a_fraction_that_is_met_exactly_is_enough(rng):
    X = with_exact_spectrum(rng, 50, [2, 1, 1])
    assert PCA(0.5).fit(X).n_components_ == 1


def test_the_evidence_is_scikit_learns(rng):
    eigenvalues = reference_pca(gaussian(rng, 80, 9)).eigenvalues
    expected = [_assess_dimension(eigenvalues, k, 80) for k in range(1, 9)]
    assert_allclose(log_evidence(eigenvalues, 80), expected)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_mle_finds_the_signal_in_any_units(rng, unit):
    X = with_spreads(rng, 500, [9, 7, 5, *[1] * 9]) * unit
    assert PCA("mle").fit(X).n_components_ == 3


def test_a_singular_model_scores_rows_on_its_subspace_only(rng):
    X = gaussian(rng, 50, 3) @ rng.standard_normal((3, 5))
    pca = PCA().fit(X)
    gaussian_on_subspace = stats.multivariate_normal(X.mean(0), np.cov(X.T), allow_singular=True)
    assert_allclose(pca.score_samples(X), gaussian_on_subspace.logpdf(X))
    assert_allclose(pca.get_precision(), np.linalg.pinv(np.cov(X.T), rtol=1e-10), atol=1e-9)
    assert pca.score(rng.standard_normal((2, 5))) == -np.inf


def test_sparse_rows_score_as_dense_ones(rng):
    X = sparse.random_array((80, 6), density=0.4, rng=rng)
    pca = PCA(2).fit(X)
    assert_allclose(pca.score_samples(X), pca.score_samples(X.toarray()))


def flip_a_sign(pca):
    pca.components_[0] *= -1


def keep_two(pca):
    pca.components_, pca.explained_variance_ = pca.components_[:2], pca.explained_variance_[:2]


def forget_the_mean(pca):
    pca.mean_ = np.zeros(4)


def stop_whitening(pca):
    pca.set_params(whiten=False)


@pytest.mark.parametrize("edit", [flip_a_sign, keep_two, forget_the_mean, stop_whitening])
def test_an_edit_after_the_fit_takes_effect_as_in_scikit_learn(edit):
    X = load_iris().data
    ours, theirs = PCA(3, whiten=True).fit(X), decomposition.PCA(3, whiten=True).fit(X)
    edit(ours)
    edit(theirs)
    Z = theirs.transform(X)
    assert_same(ours.transform(X), Z)
    assert_same(ours.inverse_transform(Z), theirs.inverse_transform(Z))


def test_the_model_knows_the_column_names():
    frame = load_iris(as_frame=True).data
    pca = PCA(2).fit(frame)
    assert_allclose(pca.model_.transform(frame[frame.columns[::-1]]), pca.transform(frame))


@pytest.mark.parametrize("kind", ["uint8", "frame"])
def test_large_input_is_neither_copied_nor_converted(rng, kind):
    X = data = rng.integers(0, 256, (600_000, 16), np.uint8)
    if kind == "frame":
        data = pd.DataFrame({f"x{j}": X[:, j].astype("f8" if j else "i4") for j in range(16)})
    with threadpool_limits(1):
        PCA(1).fit(data[:10])
        tracemalloc.start()
        Z = PCA(1).fit_transform(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * X.size / 2
    assert type(Z) is np.ndarray
    assert Z.dtype == np.float64


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 5}, "at most 4"),
        ({"n_components": -1}, "out of range"),
        ({"n_components": 0.0}, "out of range"),
        ({"svd_solver": "lapack"}, "svd_solver is 'lapack'"),
        ({"whiten": "zca"}, "whiten is 'zca'"),
    ],
)
def test_bad_parameters_are_refused(options, message):
    with pytest.raises(IsotropeError, match=message):
        PCA(**options).fit(load_iris().data)


@pytest.mark.parametrize("method", ["fit", "partial_fit", "transform", "score"])
def test_a_missing_cell_is_located(method):
    X = load_iris().data
    pca = PCA(2).fit(X)
    X[7, 2] = np.nan
    with pytest.raises(IsotropeError, match="row 7, column 2"):
        getattr(pca, method)(X)
