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


def test_usarrests_as_psych_rotates_it(reference):
    path = reference / "tables/usarrests_writecsv.csv"
    varimax, promax = (isotrope.fit(path, 2, scale="std", rotate=r) for r in ("varimax", "promax"))
    expected = [[0.938958, -0.061155], [0.920056, 0.178919], [0.072229, 0.969909]]
    assert_allclose(varimax.loadings("correlations")[:3], expected, atol=1e-6)
    assert promax.component_correlation[0, 1] == pytest.approx(0.357779, abs=1e-6)


def test_signs_do_not_depend_on_row_order_where_loadings_sum_to_zero(rng):
    X = rng.gamma(2, size=(300, 4)) @ rng.random((4, 12)) ** 4 + 0.05 * rng.random((300, 12))
    first, *rest = (
        isotrope.fit(rng.permutation(X).astype(dtype), 3, rotate="varimax", center_rows=True).matrix
        for dtype in [np.float64, np.float32] * 4
    )
    assert_allclose(rest, [first] * 7, atol=1e-3)


@pytest.mark.parametrize("whiten", [None, "pca-cor"])
def test_promax_scores_have_the_stated_correlations_and_invert(rng, tmp_path, whiten):
    X = with_factors(rng, 500, 9, 3) + 0.5 * rng.standard_normal((500, 1))
    isotrope.fit(X, 3, scale="std", whiten=whiten, rotate="promax").save(tmp_path / "model")
    model, plain = isotrope.load(tmp_path / "model"), isotrope.fit(X, 3, scale="std")
    scores, Z = model.transform(X), (X - model.mean) / model.scale
    assert model.component_correlation.min() > 0.1
    assert_allclose(model.component_correlation, np.corrcoef(scores.T))
    pattern = np.linalg.lstsq(scores / scores.std(axis=0, ddof=1), Z)[0].T
    assert_allclose(model.loadings("pattern"), pattern, atol=1e-10)
    structure = pattern @ model.component_correlation
    assert_allclose(model.communalities, (pattern * structure).sum(axis=1))
    assert_allclose(model.explained_variance_ratio, (pattern * structure).mean(axis=0))
    assert_allclose(model.inverse_transform(scores), plain.reconstruct(X), atol=1e-12)
    assert_allclose(isotrope.outliers(model, X).t2, isotrope.outliers(plain, X).t2)
    aligned = isotrope.fit(X, scale="std", whiten=whiten, rotate=model)
    assert_allclose(aligned.transform(X), scores, atol=1e-9)


def test_promax_is_exported_and_runs_in_torch(rng, tmp_path):
    runtime, torch = pytest.importorskip("onnxruntime"), pytest.importorskip("torch")
    X = (with_factors(rng, 500, 9, 3) + 0.5 * rng.standard_normal((500, 1))).astype(np.float32)
    model = isotrope.fit(X, 3, rotate="promax")
    isotrope.export(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    scores = session.run(None, {session.get_inputs()[0].name: X})[0]
    assert_allclose(scores, model.transform(X), atol=1e-4)
    layer = isotrope.nn.Projection(model)
    assert_allclose(layer.inverse(layer(torch.from_numpy(X))), model.reconstruct(X), atol=1e-4)


@pytest.mark.parametrize("rotate", [None, "varimax", "promax"])
def test_signs_follow_an_earlier_model_and_nothing_else_changes(rng, rotate):
    # The first factor's loadings nearly balance, so its own sign is left to chance.
    X = with_factors(rng, 4000, 6, 2) * [1.5, 1, -1.5, 1, 0.01, 1]
    earlier, flipped = isotrope.fit(X[:400], 2, rotate=rotate), []
    for window in np.split(X[400:], 9):
        own, model = (isotrope.fit(window, 2, rotate=rotate, signs=s) for s in (None, earlier))
        signs = np.sign((own.matrix * earlier.matrix).sum(axis=0))
        assert_allclose(model.matrix, own.matrix * signs, atol=1e-9)
        assert_allclose(model.derive(whiten=None).matrix, model.matrix, atol=1e-9)
        flipped.append(signs.min() < 0)
    assert any(flipped)
