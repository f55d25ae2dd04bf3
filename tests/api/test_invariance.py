"""A result depends only on exact statistics of all the rows, and on the options."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import isotrope
from tests.support import covariance, gaussian, in_blocks, reference_pca, unit


def indicators(rng, n, d):
    X = gaussian(rng, n, d) / 4
    X[:, 0] = rng.integers(2, size=n)
    X[:, 1] = 1 - X[:, 0]
    return X


def few_rare_rows(rng, n, d):
    X = gaussian(rng, d - 2, d)[rng.integers(d - 2, size=n)]
    X[-3:] = gaussian(rng, 3, d)
    return X


def one_wild_row(rng, n, d):
    X = gaussian(rng, n, d)
    X[n // 2] *= 1e6
    return X


KINDS = [
    gaussian,
    indicators,
    few_rare_rows,
    one_wild_row,
    lambda rng, n, d: unit(np.c_[gaussian(rng, n, d - 1), 1e-7 * rng.normal(size=n)]),
    lambda rng, n, d: (X := rng.gamma(2, size=(n, d))) / X.sum(axis=1, keepdims=True),
    lambda rng, n, d: np.c_[X := gaussian(rng, n, d - 2), X[:, :2].sum(axis=1), np.ones(n)],
    lambda rng, n, d: rng.poisson(np.geomspace(50, 1, d), (n, d)).astype(float),
    lambda rng, n, d: gaussian(rng, n, d).astype(np.float32).astype(float),
]


def accumulated(batches):
    accumulator = isotrope.Accumulator()
    for batch in batches:
        accumulator.update(batch)
    return accumulator


@pytest.mark.parametrize("seed", range(54))
def test_order_chunking_container_and_solver_change_nothing(seed):
    rng = np.random.default_rng(seed)
    n, d = [(300, 8), (70, 40), (900, 36)][seed // 9 % 3]
    X = KINDS[seed % 9](rng, n, d).astype([np.float32, np.float64][seed // 27])
    options = {
        "n_components": [3, 0.9, None][rng.integers(3)],
        "whiten": [None, "pca"][rng.integers(2)],
        "scale": [None, "std"][rng.integers(2)],
    }
    expected, shuffled = isotrope.fit(X, **options), rng.permutation(X)
    parts = np.split(shuffled, np.sort(rng.integers(n, size=4)))
    routes = [
        (shuffled, "auto"),
        (X[np.argsort(X[:, 0])], "qr"),
        (iter(parts), "auto"),
        (sum(map(isotrope.Moments.of, parts)), "auto"),
        (accumulated(in_blocks(shuffled, 7)), "auto"),
        (pd.DataFrame(shuffled), "auto"),
        (sparse.csr_array(shuffled), "auto"),
    ]
    if options["n_components"] == 3 and KINDS[seed % 9] is not one_wild_row:
        routes += [(X, "krylov"), (X, "gram")]
    for data, solver in routes:
        model, top = isotrope.fit(data, solver=solver, **options), min(expected.n_components, 3)
        assert model.n_components == expected.n_components
        assert model.rank == expected.rank or not model.rank_is_exact
        assert_allclose(model.eps, expected.eps, rtol=1e-5)
        assert_allclose(model.scale, expected.scale, rtol=1e-9)
        assert_allclose(model.components[:top], expected.components[:top], atol=1e-4)


@pytest.mark.parametrize("seed", range(18))
def test_standardised_results_ignore_the_unit_of_each_column(seed):
    rng = np.random.default_rng(seed)
    X = KINDS[seed % 9](rng, 400, 36).astype([np.float32, np.float64][seed // 9])
    # Powers of two change no digit of the data.
    in_other_units = X * np.exp2(rng.integers(-20, 20, 36)).astype(X.dtype)
    for options in {"scale": "std"}, {"whiten": "pca-cor"}, {"scale": "std", "whiten": "zca"}:
        first, second = (isotrope.fit(data, 1.0, **options) for data in (X, in_other_units))
        assert (first.rank, first.eps) == (second.rank, pytest.approx(second.eps))
        assert_allclose(first.eigenvalues, second.eigenvalues, rtol=1e-6)
        assert_allclose(first.transform(X), second.transform(in_other_units), atol=2e-3)


def test_tied_signs_do_not_follow_the_rounding_of_a_large_fit(rng):
    X = indicators(rng, 5000, 400).astype(np.float32)
    sources = [rng.permutation(X) for _ in range(8)] + [in_blocks(X, 999), isotrope.Moments.of(X)]
    models = [isotrope.fit(data, 2) for data in sources] + [isotrope.fit(X, 2, solver="krylov")]
    assert all(model.components[0, 0] > 0.5 for model in models)


def test_whole_numbers_are_never_taken_for_rounded_float32(rng):
    days = 86400.0 * rng.integers(19700, 20000, 2000)
    steps = np.float32(2**30 + 128 * rng.integers(1000, size=2000)).astype(float)
    for X in np.c_[days, days + rng.uniform(0, 120, 2000)], np.c_[steps, steps + 128 * (days % 7)]:
        assert_allclose(isotrope.fit(X).eigenvalues, reference_pca(X).eigenvalues, rtol=1e-6)


def test_rows_on_a_sphere_are_standardised_when_that_is_asked_for(rng):
    X = np.c_[6371e3 * unit(rng.normal(size=(5000, 3))), rng.normal(15, 10, (5000, 3))]
    model = isotrope.fit(X, scale="std", whiten="pca")
    assert_allclose(model.eigenvalues, np.linalg.eigvalsh(np.corrcoef(X.T))[::-1])
    assert_allclose(covariance(model.transform(X)), np.eye(6), atol=1e-9)


def test_an_unused_column_is_not_scaled_by_the_rounding_of_row_means(rng):
    counts = rng.poisson(5, (500, 12)) * (np.arange(12) > 2)
    X = counts / counts.sum(axis=1, keepdims=True)
    model = isotrope.fit(X, 2, center_rows=True, scale="std")
    assert_allclose(model.eigenvalues[:2], np.linalg.eigvalsh(np.corrcoef(X[:, 3:].T))[:-3:-1])


@pytest.mark.parametrize("n", [200, 170_000])
def test_rounding_in_large_columns_shifts_no_eigenvalue_of_small_ones(rng, n, tmp_path):
    large = 300 * rng.normal(size=(n, 12))
    X = np.c_[large, large[:, :2].sum(axis=1), 0.01 * rng.normal(size=(n, 12))].astype(np.float16)
    isotrope.fit(X).save(tmp_path / "model")
    model, whitened = isotrope.load(tmp_path / "model"), isotrope.fit(X, whiten="pca")
    assert_allclose(model.eigenvalues, reference_pca(X).eigenvalues, rtol=1e-3)
    assert model.rank == whitened.rank == 24
    assert_allclose(model.derive(whiten="pca").eigenvalues, whitened.eigenvalues, rtol=1e-3)


@pytest.mark.parametrize("total", [1, 1 + 1e-7, 1.9])
def test_weights_that_total_less_than_twice_ddof_are_refused(rng, total):
    X, weights = rng.normal(size=(250, 5)), rng.random(250)
    weights *= total / weights.sum()
    with pytest.raises(isotrope.IsotropeError, match=r"weights / weights.mean\(\)"):
        isotrope.fit(X, sample_weight=weights)
    for options in (
        {"sample_weight": weights / weights.mean()},
        {"sample_weight": weights, "ddof": 0},
    ):
        assert 1 < isotrope.fit(X, **options).eigenvalues[0] < 2
