import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import isotrope
from tests.support import covariance, gaussian, reference_pca, with_exact_spectrum


@pytest.mark.parametrize(
    ("fraction", "k"), [(0.5, 1), (0.5001, 2), (0.75, 2), (0.99, 4), ("75%", 2)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tie_keeps_the_smaller_count(fraction, k, dtype):
    for seed in range(10):
        X = with_exact_spectrum(np.random.default_rng(seed), 100, [4, 2, 1, 1]).astype(dtype)
        assert isotrope.fit(X, fraction).n_components == k


def test_a_fraction_of_one_keeps_the_rank_and_a_count_of_one_keeps_one(rng):
    X = gaussian(rng, 100, 3) @ rng.normal(size=(3, 7))
    assert [isotrope.fit(X, k).n_components for k in (1.0, 1, None)] == [3, 1, 7]


def test_the_first_of_tied_loadings_is_positive(rng):
    for _ in range(20):
        assert (isotrope.fit(gaussian(rng, 50, 2), scale="std").components[:, 0] > 0).all()


@pytest.mark.parametrize("shape", [(100, 6), (5, 12)])
def test_zca_is_the_inverse_square_root(rng, shape):
    X, unseen = gaussian(rng, *shape), rng.normal(size=(4, shape[1]))
    root = linalg.sqrtm(covariance(X) + 0.1 * np.eye(shape[1]))
    model = isotrope.fit(X, whiten="zca", eps=0.1)
    assert_allclose(model.transform(unseen), (unseen - X.mean(0)) @ linalg.inv(root), atol=1e-10)
    assert_allclose(model.inverse_transform(model.transform(unseen)), unseen, atol=1e-10)


@pytest.mark.parametrize(("shape", "eps"), [((100, 6), 0), ((100, 6), 0.1), ((5, 12), 0.1)])
def test_cholesky_solves_with_the_lower_factor(rng, shape, eps, tmp_path):
    X, unseen = gaussian(rng, *shape), rng.normal(size=(4, shape[1]))
    lower = np.linalg.cholesky(covariance(X) + eps * np.eye(shape[1]))
    expected = linalg.solve_triangular(lower, (unseen - X.mean(0)).T, lower=True).T
    isotrope.fit(X, whiten="cholesky", eps=eps).save(tmp_path / "model")
    assert_allclose(isotrope.load(tmp_path / "model").transform(unseen), expected, atol=1e-10)


def test_cholesky_refuses_a_singular_covariance(rng):
    X = gaussian(rng, 100, 4)[:, [0, 1, 2, 3, 3]]
    with pytest.raises(isotrope.IsotropeError, match=r"(?s)rank 4 of 5.*eps"):
        isotrope.fit(X, whiten="cholesky")


def test_a_null_direction_has_gain_zero_or_that_of_eps(rng):
    X = np.c_[gaussian(rng, 100, 3), np.full(100, 0.1)]
    step = X.mean(axis=0) + np.eye(4)[3]
    assert_allclose(isotrope.fit(X, whiten="zca", eps=0).transform(step), 0, atol=1e-12)
    assert_allclose(
        isotrope.fit(X, whiten="zca", eps=0.04).transform(step), [0, 0, 0, 5], atol=1e-12
    )


def test_auto_eps_is_zero_with_enough_rows(rng):
    assert isotrope.fit(gaussian(rng, 41, 20), whiten="zca").eps == 0
    assert isotrope.fit(gaussian(rng, 21, 20), 10, whiten="pca").eps == 0


@pytest.mark.parametrize(("n", "d"), [(201, 200), (20, 300), (30, 20), (2, 3)])
def test_auto_eps_solves_its_equation_with_few_rows(rng, n, d):
    X = gaussian(rng, n, d, condition=1e6)
    eigenvalues, eps = reference_pca(X).eigenvalues, isotrope.fit(X, whiten="zca").eps
    assert (eigenvalues / (eigenvalues + eps)).sum() == pytest.approx((n - 1) / 2, rel=1e-9)


def test_auto_eps_keeps_unseen_rows_from_inflating(rng):
    X = gaussian(rng, 1201, 200)

    def inflation(eps):
        Z = isotrope.fit(X[:201], whiten="zca", eps=eps).transform(X)
        return Z[201:].std() / Z[:201].std()

    assert inflation("auto") < 1.6 < 10 < inflation(0)


def test_zca_of_fifty_large_colour_images_needs_little_memory(rng):
    images = rng.integers(256, size=(50, 250, 250, 3), dtype=np.uint8)
    tracemalloc.start()
    model = isotrope.fit(images, whiten="zca")
    whitened = model.transform(images)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6
    assert (model.plan.solver, whitened.shape) == ("gram", images.shape)
    flat, eigenvalues = whitened.reshape(50, -1).astype(float), model.eigenvalues
    expected = eigenvalues / (eigenvalues + model.eps)
    assert_allclose(np.linalg.eigvalsh(flat @ flat.T / 49)[::-1], expected, atol=1e-3)


@pytest.mark.parametrize("times", [3, 1000])
def test_auto_eps_counts_a_row_once_whatever_its_weight(rng, times):
    X = rng.normal(size=(41, 40))
    expected = isotrope.fit(X, whiten="pca", ddof=0).eps
    weights = np.full(41, times)
    for data, options in [
        (X, {"sample_weight": weights + 0.5}),
        (isotrope.Moments.of(X, sample_weight=weights), {}),
    ]:
        assert isotrope.fit(data, whiten="pca", ddof=0, **options).eps == pytest.approx(expected)


def test_auto_eps_counts_the_positions_of_repeated_patches(rng):
    image = rng.integers(256, size=(45, 45), dtype=np.uint8)
    once, often = (isotrope.patches(image, 24, count, stride=1) for count in (None, 20 * 22**2))
    expected = isotrope.fit(once, whiten="zca", ddof=0).eps
    assert isotrope.fit(often, ddof=0).derive(whiten="zca").eps == pytest.approx(expected, 1e-3)


def test_rows_that_coincide_all_count(rng):
    assert isotrope.fit(np.tile(rng.normal(size=(41, 40)), (3, 1)), whiten="pca").eps == 0
    one_hot = np.eye(12)[rng.integers(12, size=500)]
    assert isotrope.fit(one_hot / one_hot.std(axis=0), whiten="zca").eps == 0


def unit_rows(rng):
    """Embeddings with two dead columns, and a direction that a layer norm has all but emptied."""
    X = rng.normal(size=(3000, 32)) * np.geomspace(1, 0.3, 32)
    X -= (1 - 1e-4) * X.mean(axis=1, keepdims=True)
    X = np.c_[X, rng.normal(size=(3000, 2)) * [1e-7, 1e-32]]
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("whiten", ["pca", "zca", "cholesky"])
def test_empty_directions_of_unit_rows_are_not_magnified(rng, whiten, tmp_path):
    X = unit_rows(rng)
    isotrope.fit(X).save(tmp_path / "model")
    for model in (
        isotrope.fit(X, whiten=whiten),
        isotrope.fit(isotrope.Moments.of(X), whiten=whiten),
        isotrope.load(tmp_path / "model").derive(whiten=whiten),
    ):
        Z = model.transform(X)
        assert np.abs(model.transform(X + 1e-3 * rng.normal(size=34)) - Z).max() < 0.2
        assert_allclose(np.linalg.eigvalsh(covariance(Z)), np.arange(34) >= 3, atol=1e-3)


def test_small_units_and_an_eps_of_zero_are_whitened_exactly(rng):
    X = unit_rows(rng)
    intercept = np.c_[rng.choice([-1, 1], 3000), 1e-3 * X]
    for data, eps in [
        (X, 0),
        (X * rng.lognormal(size=(3000, 1)), "auto"),
        (X + 1e3 * (np.arange(34) < 2), "auto"),
        (intercept, "auto"),
    ]:
        Z = isotrope.fit(data, whiten="pca", eps=eps).transform(data)
        assert_allclose(covariance(Z), np.eye(Z.shape[1]), atol=1e-3)


@pytest.mark.parametrize("options", [{"whiten": "pca-cor"}, {"whiten": "pca", "scale": "std"}])
def test_scaling_that_was_asked_for_is_never_overridden(rng, options):
    X = unit_rows(rng)
    model = isotrope.fit(X, **options)
    assert_allclose(model.scale, X.astype(float).std(axis=0, ddof=1), rtol=1e-6)
    assert_allclose(covariance(model.transform(X)), np.eye(34), atol=1e-3)


def test_only_normalised_embeddings_are_damped(rng):
    faint = rng.normal(0, 1e-4, 3000)
    on_a_circle = np.exp(1j * rng.uniform(0, 7, 3000))
    for X in (
        np.c_[np.eye(40)[rng.integers(40, size=3000)], faint],
        np.c_[on_a_circle.real, on_a_circle.imag, faint],
    ):
        model = isotrope.fit(X, 1.0, whiten="pca")
        assert_allclose(covariance(model.transform(X)), np.eye(model.rank), atol=1e-3)
