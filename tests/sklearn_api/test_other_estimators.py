import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import decomposition

from isotrope import IncrementalPCA, IsotropeError, TruncatedSVD
from tests.support import gaussian, reference_pca


def assert_same_attributes(ours, theirs):
    for name in (name for name in vars(theirs) if name.endswith("_")):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_both_have_scikit_learns_attributes(rng, container):
    X = container(gaussian(rng, 80, 6) + 3)
    assert_same_attributes(IncrementalPCA().fit(X), decomposition.IncrementalPCA().fit(X))
    ours, theirs = TruncatedSVD(3).fit(X), decomposition.TruncatedSVD(3).fit(X)
    assert_same_attributes(ours, theirs)
    for svd in (ours, theirs):
        svd.components_ = -svd.components_[:2]
    assert_allclose(ours.transform(X), theirs.transform(X))


def test_batches_continue_a_fit_of_few_components_of_wide_data(rng):
    X = gaussian(rng, 300, 400)
    pca = IncrementalPCA(2).fit(X[:250]).partial_fit(sparse.csr_array(X[250:]), None, False)
    assert_allclose(pca.explained_variance_, reference_pca(X).eigenvalues[:2], rtol=1e-6)
    assert pca.fit(X[:9]).n_samples_seen_ == 9


def test_weighted_variances_of_an_svd_survive_a_large_mean(rng):
    X, weights = gaussian(rng, 60, 4) + 1e7, rng.integers(1, 4, 60)
    svd = TruncatedSVD(2).fit(X, sample_weight=weights)
    scores = X.repeat(weights, axis=0) @ svd.components_.T
    assert_allclose(svd.explained_variance_, scores.var(axis=0), rtol=1e-6)


def test_an_svd_keeps_at_most_one_component_for_each_row(rng):
    X = gaussian(rng, 5, 20)
    assert TruncatedSVD(10).fit_transform(X).shape == (5, 5)
    for estimator, most in (TruncatedSVD(21), "n_components=20"), (IncrementalPCA(21), "5"):
        with pytest.raises(IsotropeError, match=f"at most {most}"):
            estimator.fit(X)
