import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import PCA

import isotrope
from isotrope import IsotropeError

WINE = load_wine().data
OPTIONS = [
    {},
    {"scale": "std"},
    {"scale": "maxabs", "ddof": 0},
    {"whiten": "pca", "eps": "10%"},
    {"rotate": "random"},
    {"rotate": "random", "whiten": "pca-cor"},
    {"rotate": "random", "whiten": "pca", "eps": 5.0},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_loadings_describe_the_scores_that_transform_gives(options):
    model = isotrope.fit(WINE, 3, **options)
    Z, scores = (WINE - model.mean) / model.scale, model.transform(WINE)
    correlations = np.corrcoef(WINE.T, scores.T)[:13, 13:]
    assert_allclose(model.loadings("correlations"), correlations, atol=1e-9)
    assert_allclose(model.loadings("cos2"), correlations**2, atol=1e-9)
    along = Z @ model.loadings()
    assert_allclose(along / along.std(axis=0), scores / scores.std(axis=0), atol=1e-8)
    assert_allclose(np.linalg.norm(model.loadings(), axis=0), 1)
    squares = np.linalg.lstsq(scores, Z)[0].T ** 2
    assert_allclose(model.loadings("contributions"), squares / squares.sum(axis=0), atol=1e-9)


# R's FactoMineR 2.13: the first column of var$cor, var$contrib and var$cos2 of PCA(iris[, 1:4]).
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("correlations", [0.89016876, -0.46014271, 0.99155518, 0.96497896]),
        ("contributions", [0.271509687, 0.072548045, 0.336879362, 0.319062906]),
        ("cos2", [0.79240043, 0.21173131, 0.98318168, 0.93118439]),
    ],
)
def test_iris_as_factominer_gives_it(kind, expected):
    model = isotrope.fit(load_iris().data, 2, scale="std")
    assert_allclose(model.loadings(kind)[:, 0], expected, atol=1e-8)


def test_weights_and_ratios_are_scikit_learns():
    model, peer = isotrope.fit(WINE, 3, whiten="pca"), PCA(svd_solver="full").fit(WINE)
    assert_allclose(model.loadings(), peer.components_[:3].T, atol=1e-9)
    assert_allclose(model.variance_ratio, peer.explained_variance_ratio_)


@pytest.mark.parametrize("whiten", ["zca", "cholesky"])
@pytest.mark.parametrize("kind", ["weights", "correlations", "contributions"])
def test_other_whitenings_give_their_principal_components(whiten, kind):
    expected = isotrope.fit(WINE).loadings(kind)
    assert_allclose(isotrope.fit(WINE, whiten=whiten).loadings(kind), expected, atol=1e-9)


@pytest.mark.parametrize("center_rows", [False, True])
def test_without_centring_correlations_are_cosines(center_rows):
    model = isotrope.fit(WINE, 3, center=False, center_rows=center_rows, scale="std")
    X, scores = WINE - center_rows * WINE.mean(axis=1, keepdims=True), model.transform(WINE)
    cosines = (X / np.linalg.norm(X, axis=0)).T @ (scores / np.linalg.norm(scores, axis=0))
    assert_allclose(model.loadings("correlations"), cosines, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"whiten": "pca", "rotate": "random"}], ids=str)
def test_what_does_not_vary_has_no_correlation(options):
    model = isotrope.fit(np.c_[WINE[:, :2], np.full(len(WINE), 7.0)], **options)
    assert_allclose(model.loadings("correlations")[2], 0)
    assert_allclose(model.loadings("contributions").sum(axis=0), 1)
    assert_allclose(isotrope.fit(np.ones((5, 2))).variance_ratio, 0)


def test_a_frame_has_the_names():
    model = isotrope.fit(pd.DataFrame(WINE[:, :3], columns=["a", "b", "c"]), 2)
    frame = model.loadings("cos2", as_frame=True)
    assert (list(frame.index), list(frame.columns)) == (["a", "b", "c"], ["pc1", "pc2"])
    assert_allclose(frame, model.loadings("cos2"))
    assert list(isotrope.fit(WINE[:, :2]).loadings(as_frame=True).index) == ["x1", "x2"]


def test_an_unknown_kind_is_refused():
    with pytest.raises(IsotropeError, match="'correlations'"):
        isotrope.fit(WINE).loadings("cor")
