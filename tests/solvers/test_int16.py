"""The int16 rung keeps its bound on data chosen against it, or gives way to a finer one."""

import numpy as np
import pytest

import isotrope
from isotrope._backends.compiled import VARIANT
from tests.support import covariance, distance, gaussian, with_spreads

pytestmark = pytest.mark.skipif(VARIANT is None, reason="only the compiled kernels work in int16")

N, D, K = 40_000, 128, 24


def power_law(rng, n=N):
    return with_spreads(rng, n, np.arange(1, D + 1) ** -0.5)


def with_cell(X, value):
    X[N // 3, 5] = value
    return X


DATA = {
    "gaussian": power_law,
    "an offset": lambda rng: power_law(rng) + 1000,
    "repeated rows": lambda rng: power_law(rng, 200)[rng.integers(200, size=N)],
    "long runs of one row": lambda rng: np.repeat(power_law(rng, 200), N // 200, axis=0),
    "heavy tails": lambda rng: power_law(rng) * rng.standard_t(2.5, (N, 1)),
    "one huge cell": lambda rng: with_cell(power_law(rng), 1e5),
    "mostly zeros": lambda rng: power_law(rng) * (rng.random((N, D)) < 0.01),
    "sorted rows": lambda rng: (X := power_law(rng))[X[:, 0].argsort()],
    "a late change of scale": lambda rng: power_law(rng) * (1 + 999 * (np.c_[:N] > N - 700)),
    "different units": lambda rng: power_law(rng) * np.geomspace(1e-4, 1e4, D),
}


@pytest.mark.parametrize("case", DATA)
@pytest.mark.parametrize("options", [{}, {"scale": "std", "center_rows": True}])
def test_the_bound_covers_the_error(rng, case, options):
    X = DATA[case](rng).astype(np.float32)
    model = isotrope.fit(X, K, whiten="pca", solver="scatter", **options)
    exact = isotrope.fit(X.astype(np.float64), K, solver="qr", **options).eigenvalues[:K]
    assert np.abs(model.eigenvalues[:K] / exact - 1).max() < model.error_bound < 1e-3
    whitened = model.transform(X.astype(np.float64))
    assert distance(covariance(whitened), np.eye(K)) < model.error_bound
    if case in ("gaussian", "an offset", "repeated rows", "sorted rows"):
        assert (model.plan.precision, model.plan.passes) == ("int16", 1)


def test_ill_conditioned_data_spend_no_pass_in_int16(rng):
    X = gaussian(rng, 130_000, D, 1e7, np.float32)
    assert isotrope.plan(X).precision == "int16"
    assert isotrope.fit(X).plan.passes == 2  # float32, and then float64


def test_the_dither_is_seeded(rng):
    X = power_law(rng).astype(np.float32)
    assert np.array_equal(isotrope.fit(X, K).components, isotrope.fit(X, K).components)


@pytest.mark.parametrize("center_rows", [False, True])
@pytest.mark.parametrize("held_as", [np.uint8, np.float32])
def test_bytes_are_exact(rng, center_rows, held_as):
    n, d = (20_000, 100) if held_as == np.uint8 else (1100, 1024)
    X = rng.integers(256, size=(n, d)).astype(held_as)
    found = isotrope.fit(isotrope.Moments.of(X, center_rows)) if held_as != np.uint8 else None
    model = found or isotrope.fit(X, center_rows=center_rows)
    centred = X - center_rows * X.mean(axis=1, keepdims=True, dtype=np.float64)
    exact = np.linalg.eigvalsh(covariance(centred))[::-1]
    np.testing.assert_allclose(model.eigenvalues[: d - 1], exact[: d - 1], rtol=1e-9)


def test_float64_data_keep_their_aim_in_float32_products(rng):
    X = with_spreads(rng, 100_000, np.arange(1, 161) ** -0.5) + 100
    model, exact = isotrope.fit(X, 20, solver="scatter"), np.linalg.eigvalsh(np.cov(X.T))[::-1]
    assert model.plan.precision == "float32"
    assert np.abs(model.eigenvalues[:20] / exact[:20] - 1).max() < model.error_bound <= 1e-6
