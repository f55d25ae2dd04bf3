import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import isotrope
from tests.support import covariance, with_factors

# R's psych 2.6.1: principal(iris[, 1:4], 3), its loadings and its first two rows of scores.
IRIS_LOADINGS = [
    [0.54751999, 0.83591252, 0.0076095],
    [-0.1753958, -0.03392036, 0.98375288],
    [0.79107557, 0.53244673, -0.27819841],
    [0.89626997, 0.3898552, -0.19757025],
]
IRIS_SCORES = [[-1.15056004, -0.33525389, 0.81870327], [-1.4024612, -0.47278051, -0.38717208]]


def criterion(loadings):
    return np.var(loadings**2 / (loadings**2).sum(axis=1, keepdims=True), axis=0).sum()


def test_loadings_order_signs_and_scores_are_those_of_psych(tmp_path):
    X = load_iris().data
    isotrope.fit(X).derive(3, whiten="pca-cor", rotate="varimax").save(tmp_path / "model")
    for model in (
        isotrope.fit(X, 3, whiten="pca-cor", rotate="varimax"),
        isotrope.load(tmp_path / "model"),
    ):
        assert_allclose(model.loadings("correlations"), IRIS_LOADINGS, atol=1e-7)
        assert_allclose(model.transform(X[:2]), IRIS_SCORES, atol=1e-7)
        assert_allclose(covariance(model.transform(X)), np.eye(3), atol=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_two_clean_groups_of_features_reach_the_maximum(seed):
    rng = np.random.default_rng(seed)
    X = with_factors(rng, 20_000, 8, 2) + 0.5 * rng.standard_normal((20_000, 1))
    found = isotrope.fit(X, 2, whiten="pca-cor", rotate="varimax").loadings("correlations")
    turns = ([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]] for a in np.linspace(0, 1.6, 200))
    assert criterion(found) >= 0.999 * max(criterion(found @ turn) for turn in turns)


def test_two_features_each_get_their_own_component(rng):
    X = with_factors(rng, 100, 2, 1)
    found = isotrope.fit(X, whiten="pca-cor", rotate="varimax").loadings("correlations")
    assert_allclose(np.sort(found), np.sort(found)[::-1])
    assert found.min() > 0
    assert sorted(found.argmax(axis=1)) == [0, 1]


def test_without_whitening_the_same_scores_keep_their_rotated_variances(rng):
    X = with_factors(rng, 2000, 9, 3) + 0.5 * rng.standard_normal((2000, 1))
    model, white = (isotrope.fit(X, 3, rotate="varimax", whiten=kind) for kind in (None, "pca"))
    variances = ((model.loadings("correlations").T * X.std(axis=0, ddof=1)) ** 2).sum(axis=1)
    assert_allclose(model.transform(X), white.transform(X) * np.sqrt(variances), atol=1e-10)
    assert_allclose(model.explained_variance_ratio * model.total_variance, variances)
    assert (np.diff(variances) < 0).all()
    expected = isotrope.fit(X, 3).reconstruct(X)
    assert_allclose(model.inverse_transform(model.transform(X)), expected, atol=1e-12)


def test_a_constant_column_and_its_null_direction_change_nothing():
    X, options = load_iris().data, {"whiten": "pca-cor", "rotate": "varimax"}
    found = isotrope.fit(np.c_[X, np.ones(150)], **options).loadings("correlations")
    expected = isotrope.fit(X, **options).loadings("correlations")
    assert_allclose(found, np.pad(expected, (0, 1)), atol=1e-9)


def test_one_component_is_only_given_a_positive_sum():
    X = load_iris().data * [-1, -1, 1, -1]
    model = isotrope.fit(X, 1, scale="std", rotate="varimax")
    assert_allclose(model.loadings(), -isotrope.fit(X, 1, scale="std").loadings())
