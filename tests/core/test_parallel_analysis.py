import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import isotrope
from isotrope import IsotropeError
from isotrope._core.parallel_analysis import parallel_thresholds
from tests.support import in_blocks, with_factors


def thresholds(X, **options):
    model = isotrope.fit(X, 1, **options)
    return parallel_thresholds(model.spectrum.stats, model.options)


@pytest.mark.parametrize(
    ("n", "d", "last_spread", "tolerance"),
    [(60, 12, 1, 0.06), (60, 12, 0.1, 0.06), (12, 40, 1, 0.06), (400, 110, 0.5, 0.03)],
)
def test_thresholds_are_those_of_shuffled_columns(rng, n, d, last_spread, tolerance):
    X = with_factors(rng, n, d, 2) * np.geomspace(1, last_spread, d)
    shuffled = [np.linalg.eigvalsh(np.cov(rng.permuted(X, axis=0).T))[::-1] for _ in range(200)]
    assert_allclose(thresholds(X)[:8], np.quantile(shuffled, 0.95, axis=0)[:8], rtol=tolerance)


@pytest.mark.parametrize(("n", "d"), [(500, 20), (600, 150), (80, 300)])
@pytest.mark.parametrize("solver", ["scatter", "qr", "gram", "krylov"])
@pytest.mark.parametrize("scale", [None, "std"])
def test_every_solver_finds_the_planted_factors(rng, n, d, solver, scale):
    X = (with_factors(rng, n, d, 4) * np.geomspace(1e8, 5e7, d)).astype(np.float32)
    assert isotrope.fit(X, "parallel", scale=scale, solver=solver).n_components == 4


@pytest.mark.parametrize(
    ("shape", "solver"), [((3000, 700), "krylov"), ((600, 2000), "gram")], ids=str
)
def test_large_fits_find_only_the_axes_that_they_need(rng, shape, solver):
    X = with_factors(rng, *shape, 30).astype(np.float32)
    model = isotrope.fit(sparse.csr_array(X * (X > 1)), "parallel", solver=solver)
    assert (model.n_components, model.plan.solver) == (30, solver)
    assert len(model.spectrum.axes) <= 31


@pytest.mark.parametrize("d", [10, 120])
def test_columns_in_larger_units_are_not_taken_for_components(rng, d):
    found = 0
    for _ in range(20):
        try:
            isotrope.fit(rng.standard_normal((300, d)) * np.geomspace(30, 1, d), "parallel")
            found += 1
        except IsotropeError as error:
            assert "no real component" in str(error)  # noqa: PT017
    assert found <= 3


def test_streams_moments_and_saved_models_need_no_second_reading(rng, tmp_path):
    X = np.c_[with_factors(rng, 400, 12, 3), np.ones(400)]
    assert isotrope.fit(in_blocks(X, 50), "parallel").n_components == 3
    assert isotrope.fit(isotrope.Moments.of(X), "parallel", whiten="zca").n_components == 3
    isotrope.fit(X, 1).derive("parallel", whiten="pca-cor", seed=3).save(tmp_path / "model")
    model = isotrope.load(tmp_path / "model")
    assert (model.n_components, model.options.n_components) == (3, "parallel")


def test_the_seed_fixes_the_thresholds(rng):
    X = rng.standard_normal((50, 5))
    assert_allclose(thresholds(X, seed=1), thresholds(2 * X, seed=1) / 4)
    assert (thresholds(X, seed=1) != thresholds(X, seed=2)).all()


@pytest.mark.parametrize("d", [25, 400])
def test_the_cost_does_not_grow_with_the_rows(rng, d):
    X = rng.standard_normal((10, d))
    first = thresholds(X, scale="std", sample_weight=np.full(10, 1e11))[0]
    assert first - 1 == pytest.approx(2 * np.sqrt(d / 1e12), rel=0.06)


def test_rows_without_their_means_are_refused(rng):
    with pytest.raises(IsotropeError, match="leave out center_rows"):
        isotrope.fit(with_factors(rng, 100, 8, 2), "parallel", center_rows=True)


@pytest.mark.parametrize("X", [np.ones((5, 3)), np.arange(5.0)[:, None], np.eye(2)])
def test_tiny_tables_have_no_real_component(X):
    with pytest.raises(IsotropeError, match="no real component"):
        isotrope.fit(X, "parallel")
