import numpy as np
import pytest
from scipy import stats

import isotrope
from isotrope._analysis.held_out import draw_held_out
from tests.support import in_blocks, with_exact_spectrum, with_spreads

# Jackson and Mudholkar's h₀ is negative for what follows the first two of these.
ONE_ABOVE_A_FLOOR = np.r_[100, 50, 5, np.full(97, 0.1)]


def power_law(d):
    return 1 / np.arange(1, d + 1)


def spikes(d):
    return np.r_[60, 50, 40, np.ones(d - 3)]


def flagged_shares(rng, n, variances, k, *, fits=1, offset=0, alpha=0.05, **options):
    """The shares of new rows over each limit, averaged over independent fits."""
    n_new = 12_000 // fits if fits < 12 else 1000
    X = with_spreads(rng, n_new + fits * n, np.sqrt(variances)) + offset
    models = (isotrope.fit(part, k, **options) for part in np.split(X[n_new:], fits))
    results = [isotrope.outliers(model, X[:n_new], alpha) for model in models]
    return np.mean([[each.t2_flags.mean(), each.q_flags.mean()] for each in results], axis=0)


@pytest.mark.parametrize(
    ("n", "variances", "k", "options"),
    [
        (5000, np.geomspace(1, 0.01, 10), 3, {}),
        (5000, np.geomspace(1, 1e-8, 10), 9, {"whiten": "zca", "eps": 0.1}),
        (5000, ONE_ABOVE_A_FLOOR, 2, {}),
        (5000, power_law(30), 5, {"scale": "std"}),
        (5000, power_law(30), 5, {"center_rows": True}),
        (5000, power_law(10), 2, {"center": False, "offset": 5}),
        (5000, power_law(10), 1, {"center": False, "offset": 1e4}),
        (2000, np.ones(50), 5, {"fits": 3}),
        (3000, power_law(200), 10, {"solver": "krylov"}),
        (3000, spikes(200), 3, {"solver": "krylov"}),
    ],
)
def test_each_limit_flags_alpha_of_new_rows(rng, n, variances, k, options):
    assert flagged_shares(rng, n, variances, k, **options) == pytest.approx([0.05] * 2, abs=0.015)


@pytest.mark.parametrize(
    ("n", "variances", "k", "options"),
    [
        (100, power_law(100), 30, {}),
        (60, spikes(200), 3, {"scale": "std"}),
        (50, power_law(200), None, {}),
    ],
)
def test_limits_hold_on_average_with_few_rows(rng, n, variances, k, options):
    shares = flagged_shares(rng, n, variances, k, fits=16, **options)
    assert shares == pytest.approx([0.05] * 2, abs=0.015)


@pytest.mark.parametrize("n_large", [12, 40])
def test_a_saved_krylov_model_has_the_q_limit_of_the_whole_spectrum(rng, tmp_path, n_large):
    variances = np.r_[np.linspace(200, 100, n_large), np.ones(600 - n_large)]
    X = with_spreads(rng, 2000, np.sqrt(variances))
    isotrope.fit(X, 10, solver="krylov").save(tmp_path / "model")
    found = isotrope.outliers(isotrope.load(tmp_path / "model"), X[:1]).q_limit
    exact = isotrope.outliers(isotrope.fit(X, 10, solver="scatter"), X[:1]).q_limit
    assert found == pytest.approx(exact, rel=0.01)


def test_limits_hold_at_another_level(rng):
    shares = flagged_shares(rng, 5000, power_law(20), 3, alpha=0.01)
    assert shares == pytest.approx([0.01] * 2, abs=0.004)


@pytest.mark.parametrize("unit", [1e-140, 1e140])
def test_flags_do_not_depend_on_the_unit(rng, unit):
    X = with_spreads(rng, 300, power_law(6))
    expected = isotrope.outliers(isotrope.fit(X, 2), X)
    result = isotrope.outliers(isotrope.fit(X * unit, 2), X * unit)
    assert result.top_columns == expected.top_columns


def test_training_limits_flag_alpha_of_the_training_rows(rng):
    X = with_spreads(rng, 3000, np.sqrt(power_law(200)))
    result = isotrope.outliers(isotrope.fit(X, 100), X, training=True)
    assert [result.t2_flags.mean(), result.q_flags.mean()] == pytest.approx([0.05] * 2, abs=0.015)


@pytest.mark.parametrize("k", [3, 5])
def test_t2_limits_are_the_textbook_f_and_beta(rng, k):
    n = 40
    X = with_exact_spectrum(rng, n, [90, 80, 70, 0.2, 0.1])
    model = isotrope.fit(X, k)
    new = k * (n * n - 1) / (n * (n - k)) * stats.f.isf(0.05, k, n - k)
    fitted = (n - 1) ** 2 / n * stats.beta.isf(0.05, k / 2, (n - k - 1) / 2)
    assert isotrope.outliers(model, X).t2_limit == pytest.approx(new)
    assert isotrope.outliers(model, X, training=True).t2_limit == pytest.approx(fitted)


def test_one_residual_direction_gives_a_t_test(rng):
    n = 25
    X = with_exact_spectrum(rng, n, [1e6, 1e5, 2.0])
    # As in regression, the variance has n − 3 degrees of freedom, and leverage adds about 2 / n.
    expected = 2 * (n - 1) / (n - 3) * (1 + 1 / n) * (1 + 2 / (n - 4)) * stats.f.isf(0.05, 1, n - 3)
    assert isotrope.outliers(isotrope.fit(X, 2), X).q_limit == pytest.approx(expected, rel=0.03)


def test_simulated_rows_match_refits_without_them(rng):
    values, dof, k = np.array([9, 5, 4, 2, 0.5]), 12, 2
    v = rng.standard_normal((20_000, dof))
    rows = np.sqrt(values) * v[:, :5] / np.linalg.norm(v, axis=1, keepdims=True)
    roots, axes = np.linalg.eigh(np.diag(values) - rows[:, :, None] * rows[:, None, :])
    squares = np.einsum("ni,nij->nj", rows, axes) ** 2
    refitted = (squares / roots)[:, -k:].sum(1), squares[:, :-k].sum(1), roots[:, :-k].sum(1)
    draws = draw_held_out(values[:k], values[k:], dof)
    for simulated, expected in zip((draws.t2, draws.q, draws.residual), refitted, strict=True):
        assert stats.ks_2samp(simulated, expected).statistic < 0.02


def of_unit_length(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


NOT_GAUSSIAN = {
    "rows of many sizes": lambda rng, X: X * rng.lognormal(0, 0.25, (len(X), 1)),
    "heavy tails": lambda rng, X: X / np.sqrt(rng.chisquare(8, (len(X), 1))),
    "unit length": lambda rng, X: of_unit_length(X),
    "counts": lambda rng, X: rng.poisson(np.exp(X - 1)),
}


@pytest.mark.parametrize("kind", NOT_GAUSSIAN)
@pytest.mark.parametrize("alpha", [0.05, 0.01])
def test_the_q_limit_follows_rows_that_are_not_gaussian(rng, tmp_path, kind, alpha):
    X = NOT_GAUSSIAN[kind](rng, rng.normal(size=(10_000, 100)) * np.geomspace(1, 0.2, 100))
    old, new = X[:6000], X[6000:]
    isotrope.fit(in_blocks(old, 500)).save(tmp_path / "model")
    for model in (isotrope.fit(old, 10), isotrope.load(tmp_path / "model").derive(10)):
        assert alpha / 2 < isotrope.outliers(model, new, alpha).q_flags.mean() < 2 * alpha
    shifted = new[:200] + 2 * old.std(axis=0).mean() * rng.choice([-1, 1], 100)
    assert isotrope.outliers(model, shifted, alpha).q_flags.mean() > 0.9


def test_outliers_among_the_fitted_rows_do_not_hide_each_other(rng):
    X = with_spreads(rng, 3000, np.sqrt(spikes(30)))
    X[:90] += 3 * rng.normal(size=(90, 30))
    assert isotrope.outliers(isotrope.fit(X, 3), X, 0.01, training=True).q_flags[:90].all()
