import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import isotrope
from isotrope import PCA, IsotropeError, Whitening
from tests.support import gaussian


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
    assert "ddof" not in remedy(PCA().fit, X, sample_weight=np.full(30, 1 / 30))
    assert 'method="zca"' in remedy(Whitening(method="cholesky", eps=0).fit, X[:, [0, 1, 1]])
    X[1:, 1], weights = np.nan, np.arange(30)
    assert remedy(Whitening(missing="mean").fit, X, None, weights) == "Leave that column out."
    X[0, 1] = np.nan
    for method in (PCA().fit, PCA().partial_fit):
        assert remedy(method, X).endswith("put a SimpleImputer first.")
