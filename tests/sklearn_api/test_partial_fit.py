import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import NotFittedError

from isotrope import PCA, IsotropeError, Whitening
from tests.support import gaussian, in_blocks, reference_pca


def fed(estimator, X, size):
    for batch in in_blocks(X, size):
        estimator.partial_fit(batch)
    return estimator


@pytest.mark.parametrize("size", [1, 3, 17, 120])
@pytest.mark.parametrize("condition", [1e2, 1e14])
def test_batches_of_any_size_give_the_exact_result(rng, size, condition):
    X = gaussian(rng, 120, 8, condition) + 10
    pca, expected = fed(PCA(8), X, size), reference_pca(X)
    assert_allclose(pca.explained_variance_, expected.eigenvalues, rtol=1e-6)
    assert_allclose(pca.components_, expected.components, atol=1e-6)
    assert pca.n_samples_ == pca.n_samples_seen_ == 120


@pytest.mark.parametrize("shape", [(90, 6), (18, 40)])
@pytest.mark.parametrize("condition", [1e2, 1e14])
def test_partial_fit_continues_a_fit(rng, shape, condition):
    X = gaussian(rng, *shape, condition) + 10
    pca, expected = fed(PCA(6).fit(X[:10]), X[10:], 7), reference_pca(X)
    assert_allclose(pca.explained_variance_, expected.eigenvalues[:6], rtol=1e-6)
    assert pca.n_samples_seen_ == len(X)


@pytest.mark.parametrize("options", [{"method": "zca-cor"}, {"center_rows": True, "ddof": 0}])
def test_whitening_continues_a_fit_with_its_options(rng, options):
    X = gaussian(rng, 90, 6) * np.arange(1, 7) + 10
    continued = fed(Whitening(**options).fit(X[:30]), X[30:], 7)
    assert_allclose(continued.transform(X), Whitening(**options).fit_transform(X), atol=1e-9)


@pytest.mark.parametrize("options", [{"solver": "krylov"}, {"center": False}, {"scale": "maxabs"}])
def test_a_fit_that_cannot_be_continued_says_so_and_stays(rng, options):
    X = gaussian(rng, 600, 300, condition=1e8)
    whitening = Whitening(2, **options).fit(X)
    model = whitening.model_
    with pytest.raises(IsotropeError, match="Start with a new estimator"):
        whitening.partial_fit(X)
    assert whitening.model_ is model


def test_weighted_sparse_batches_count_as_repeated_rows(rng):
    X, weights = gaussian(rng, 40, 5), rng.integers(1, 4, 40)
    pca = PCA(3)
    for rows in np.array_split(np.arange(40), 6):
        pca.partial_fit(sparse.csr_array(X[rows]), sample_weight=weights[rows])
    expected = reference_pca(X.repeat(weights, axis=0))
    assert_allclose(pca.explained_variance_, expected.eigenvalues[:3])


def test_the_decomposition_waits_until_it_is_needed_and_follows_later_batches(rng):
    X = gaussian(rng, 40, 5)
    pca = PCA(2).partial_fit(X[:20])
    assert "model_" not in vars(pca)
    assert pca.model_ is pca.model_
    assert_allclose(pca.mean_, X[:20].mean(axis=0))
    assert_allclose(pca.partial_fit(X[20:]).mean_, X.mean(axis=0))


def test_too_few_rows_matter_only_when_a_model_is_needed(rng):
    X = gaussian(rng, 10, 6)
    pca = PCA(4).partial_fit(X[:2])
    assert not hasattr(pca, "components_")
    with pytest.raises(NotFittedError, match="give at most 2"):
        pca.transform(X)
    assert pca.partial_fit(X[2:]).transform(X).shape == (10, 4)


def test_a_refused_batch_changes_nothing_and_fit_starts_afresh(rng):
    X = gaussian(rng, 30, 4)
    pca = PCA().partial_fit(X[:15])
    for bad in (np.full((2, 4), np.nan), np.ones((2, 5))):
        with pytest.raises(IsotropeError):
            pca.partial_fit(bad)
    assert_allclose(pca.partial_fit(X[15:]).explained_variance_, reference_pca(X).eigenvalues)
    assert pca.fit(X[:5]).partial_fit(X[5:8]).n_samples_ == 8


def test_parameters_can_change_between_batches_but_row_centring_cannot(rng):
    X = gaussian(rng, 60, 5)
    whitening = Whitening(2).partial_fit(X[:30]).set_params(n_components=4, scale=True)
    expected = reference_pca(X / X.std(axis=0, ddof=1)).eigenvalues[:4]
    assert_allclose(whitening.partial_fit(X[30:]).explained_variance_, expected)
    with pytest.raises(IsotropeError, match="another center_rows"):
        whitening.set_params(center_rows=True).partial_fit(X)


def test_many_float32_batches_keep_the_accuracy_promise(rng):
    X = (gaussian(rng, 40_000, 100, condition=1e4) + 5).astype(np.float32)
    expected = np.linalg.eigvalsh(np.cov(X.T, dtype=np.float64))[::-1]
    assert_allclose(fed(PCA(8), X, 500).explained_variance_, expected[:8], rtol=1e-3)


def test_a_batch_can_be_overwritten_after_the_call(rng):
    X, pca, batch = gaussian(rng, 30, 4), PCA(), np.empty((10, 4))
    for batch[...] in in_blocks(X, 10):
        pca.partial_fit(batch)
    assert_allclose(pca.explained_variance_, reference_pca(X).eigenvalues)
