import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import isotrope
from isotrope import PCA, IncrementalPCA, IsotropeError, TruncatedSVD, Whitening
from tests.support import gaussian, reference_pca


def remedy(method, *arguments, **options):
    with pytest.raises(IsotropeError) as caught:
        method(*arguments, **options)
    return str(caught.value).partition("\n")[2]


@pytest.mark.parametrize("cell", [np.nan, np.inf])
def test_pca_offers_no_option_for_missing_cells(rng, cell):
    X = gaussian(rng, 30, 3)
    pca = PCA().fit(X)
    X[4, 1] = cell
    for method in (PCA().fit, PCA().partial_fit, pca.transform, pca.inverse_transform, pca.score):
        assert remedy(method, X).endswith("put a SimpleImputer first.")
    X[4, 1] = np.nan
    imputed = make_pipeline(SimpleImputer(), PCA()).fit(X)[-1]
    assert_allclose(imputed.explained_variance_, isotrope.fit(X, missing="mean").eigenvalues)
    assert 'missing="drop"' in remedy(Whitening().fit, X)


def test_remedies_name_the_estimators_own_parameters(rng):
    X = gaussian(rng, 30, 3)
    assert 'method="zca"' in remedy(Whitening(method="cholesky", eps=0).fit, X[:, [0, 1, 1]])
    assert 'method="pca"' in remedy(Whitening(2, method="cholesky").fit, X)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, Whitening])
def test_the_remedy_for_light_weights_works(rng, kind):
    X, weights = gaussian(rng, 30, 3), np.full(30, 1 / 30)
    assert remedy(kind().fit, X, None, weights).endswith("weights / weights.mean().")
    fitted = kind().fit(X, sample_weight=weights / weights.mean())
    assert_allclose(fitted.explained_variance_, reference_pca(X).eigenvalues)


@pytest.mark.parametrize("n_rows", [2, 30])
def test_pca_refuses_a_column_of_nan_in_any_batch(rng, n_rows):
    X = gaussian(rng, 30, 3)
    pca, bad = PCA().partial_fit(X), X[:n_rows] * [1, np.nan, 1]
    for method in (PCA().fit, TruncatedSVD().fit, PCA().partial_fit, pca.partial_fit):
        assert remedy(method, bad).endswith("put a SimpleImputer first.")
    assert_allclose(pca.explained_variance_, reference_pca(X).eigenvalues)


def test_partial_fit_offers_only_what_batches_allow(rng):
    X = gaussian(rng, 30, 3)
    X[4, 1] = np.nan
    offered = re.findall(r'missing="(\w+)"', remedy(Whitening().partial_fit, X))
    assert offered == ["drop", "zero"]
    for missing in offered:
        expected = Whitening(missing=missing).fit(X).mean_
        assert_allclose(Whitening(missing=missing).partial_fit(X).mean_, expected)
