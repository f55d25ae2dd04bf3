"""One table of solvers, all of which must give the reference's answer, signs included."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import isotrope
from tests.support import covariance, distance, gaussian, reference_pca

SOLVERS = ["scatter", "qr", "gram", "krylov"]
CONTAINERS = {"dense": np.asarray, "sparse": sparse.csr_array}
OPTIONS = {
    "default": {},
    "uncentred": {"center": False, "ddof": 0},
    "std": {"scale": "std"},
    "maxabs": {"scale": "maxabs"},
    "row means": {"center_rows": True},
    "textbook images": {"center_rows": True, "center": False, "ddof": 0},
    "row means, std": {"center_rows": True, "scale": "std"},
    "uncentred maxabs": {"center": False, "scale": "maxabs"},
}

pytestmark = pytest.mark.parametrize("solver", SOLVERS)


def table(rng, n, d):
    X = gaussian(rng, n, d) * rng.uniform(1, 4, d) + rng.normal(0, 3, d)
    return X * (rng.random((n, d)) < 0.7)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("shape", [(200, 40), (30, 90)])
def test_eigenvalues_axes_and_scores_match_an_svd(rng, solver, shape, options, container):
    X, wrap = table(rng, *shape), CONTAINERS[container]
    expected = reference_pca(X, **OPTIONS[options])
    model = isotrope.fit(wrap(X), 6, solver=solver, **OPTIONS[options])
    assert model.plan.solver == solver
    assert_allclose(model.eigenvalues[:6], expected.eigenvalues[:6], rtol=1e-10)
    assert_allclose(model.total_variance, expected.eigenvalues.sum(), rtol=1e-10)
    assert_allclose(model.components, expected.components[:6], atol=1e-7)
    scores = expected.standardised @ expected.components[:6].T
    assert_allclose(model.transform(wrap(X)), scores, atol=1e-6)


@pytest.mark.parametrize("fraction", [0.5, 0.9, 1.0])
@pytest.mark.parametrize("shape", [(300, 150), (40, 200)])
def test_a_fraction_keeps_the_fewest_components(rng, solver, shape, fraction):
    X = gaussian(rng, *shape, condition=1e4)
    retained = np.cumsum(reference_pca(X).eigenvalues)
    expected = np.count_nonzero(retained < retained[-1] * (fraction - 1e-12)) + 1
    assert isotrope.fit(X, fraction, solver=solver).n_components == expected


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("options", ["default", "std", "maxabs", "textbook images"])
def test_whole_weights_equal_repeated_rows(rng, solver, options, container):
    X, weights = table(rng, 60, 12), rng.integers(0, 4, 60)
    expected = reference_pca(np.repeat(X, weights, axis=0), **OPTIONS[options])
    data = CONTAINERS[container](X)
    model = isotrope.fit(data, 8, sample_weight=weights, solver=solver, **OPTIONS[options])
    assert model.n_samples == weights.sum()
    assert_allclose(model.eigenvalues[:8], expected.eigenvalues[:8], rtol=1e-10)
    assert_allclose(model.components, expected.components[:8], atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_and_repeated_columns_are_null(rng, solver, dtype):
    X = gaussian(rng, 80, 10)
    X[:, 2], X[:, 7] = 0.1, X[:, 4]
    model = isotrope.fit(X.astype(dtype), whiten="pca", eps=0, solver=solver)
    assert (model.rank, model.n_components) == (8, 10)
    assert_allclose(model.components @ model.components.T, np.eye(10), atol=1e-9)
    whitened = covariance(model.transform(X.astype(dtype)))
    assert distance(whitened, np.diag([1] * 8 + [0] * 2)) < 1e-5


@pytest.mark.parametrize("offset", [0, 1e3])
@pytest.mark.parametrize("shape", [(1500, 300), (280, 1500)])
def test_float32_products_keep_the_promise(rng, solver, shape, offset):
    signal = (rng.standard_normal((shape[0], 60)) / np.arange(1, 61)) @ rng.normal(
        size=(60, shape[1])
    )
    X = (signal + 0.05 * rng.standard_normal(shape) + offset).astype(np.float32)
    if (solver == "scatter" and shape[0] < shape[1]) or (solver == "gram" and shape[0] > shape[1]):
        X = np.ascontiguousarray(X.T)
    model = isotrope.fit(X, 20, whiten="pca", solver=solver)
    assert (model.plan.precision == "float64") == (solver == "qr")
    errors = np.abs(model.eigenvalues[:20] / reference_pca(X).eigenvalues[:20] - 1)
    assert errors.max() <= max(model.error_bound, 1e-12) <= 1e-3
    assert distance(covariance(model.transform(X)), np.eye(20)) < 1e-3


def test_a_fit_repeats_exactly(rng, solver):
    X = gaussian(rng, 300, 120)
    first, second = (isotrope.fit(X, 5, solver=solver) for _ in range(2))
    assert np.array_equal(first.components, second.components)


def test_values_beyond_the_range_of_variances_are_refused(rng, solver):
    with pytest.raises(isotrope.IsotropeError, match="too large for float64"):
        isotrope.fit(1e160 * gaussian(rng, 40, 5), center_rows=True, solver=solver)
