import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.covariance import MinCovDet
from sklearn.datasets import load_digits

import isotrope
from isotrope import IsotropeError
from tests.support import gaussian, in_blocks


def with_clusters(rng):
    """Laid out like the Hawkins–Bradu–Kass data: clusters of 10 and 4, and 61 ordinary rows."""
    centres = np.repeat([[10, 20, 30], [11, 25, 35], [0, 0, 0]], [10, 4, 61], axis=0)
    return centres + rng.uniform(0, 3, (75, 3))


@pytest.mark.parametrize("k", [1, 2, 3])
@pytest.mark.parametrize("scale", [None, "std"])
def test_clustered_outliers_no_longer_hide_each_other(rng, tmp_path, k, scale):
    X = with_clusters(rng)
    assert isotrope.outliers(isotrope.fit(X, k, scale=scale), X, 0.01).flags.sum() < 7
    isotrope.fit(X, k, scale=scale, robust=True).save(tmp_path / "model")
    model = isotrope.load(tmp_path / "model")
    flags = isotrope.outliers(model, X, 0.001).flags
    assert flags.tolist() == (MinCovDet(random_state=0).fit(X).dist_ > 50).tolist()
    assert (model.n_excluded, model.options.robust) == (14, True)
    assert_allclose(model.eigenvalues, isotrope.fit(X[14:], k, scale=scale).eigenvalues)


def test_a_tight_cluster_along_the_first_component_is_found(rng):
    X = rng.standard_normal((500, 10)) / np.arange(1, 11) ** 0.7
    X[:100] = 0.1 * X[:100] + 6 * np.eye(10)[0]
    assert isotrope.outliers(isotrope.fit(X, 3, robust=True), X, 0.01).flags[:100].all()


def test_clean_rows_are_flagged_at_about_alpha(rng):
    X = gaussian(rng, 12_000, 10)
    found = isotrope.outliers(isotrope.fit(X[:2000], 3, robust=True), X[2000:])
    assert [found.t2_flags.mean(), found.q_flags.mean()] == pytest.approx([0.05] * 2, abs=0.015)


def test_clean_rows_of_many_features_are_kept(rng):
    X = rng.standard_normal((200, 300)) * np.geomspace(3, 0.5, 300)
    assert isotrope.fit(X, 20, robust=True).n_excluded <= 6


@pytest.mark.parametrize("offset", [0, 100])
def test_rare_values_of_scaled_columns_are_not_outliers(offset):
    """Many pixels at the edge of these pictures are blank in nearly all of them."""
    X = load_digits().data + offset
    assert isotrope.fit(X, 10, scale="std", robust=True).n_excluded < 0.02 * len(X)


def test_order_weights_and_incomplete_rows_change_nothing_else(rng):
    X = with_clusters(rng)
    expected = isotrope.fit(X, 2, robust=True).eigenvalues
    more = np.r_[X[::-1], [[np.nan, 1, 1], [500, 0, 0]]]
    model = isotrope.fit(more, 2, robust=True, missing="drop", sample_weight=[1] * 76 + [0])
    assert_allclose(model.eigenvalues, expected)
    assert (model.n_excluded, model.n_dropped) == (14, 1)


def test_a_majority_of_equal_rows_is_all_that_is_kept(rng):
    model = isotrope.fit(np.r_[np.ones((30, 3)), rng.standard_normal((5, 3))], 2, robust=True)
    assert (model.n_excluded, model.rank) == (5, 0)


def test_what_a_robust_fit_needs_is_named(rng):
    X = gaussian(rng, 50, 4)
    for data, k, need in [
        (X, None, "whole number"),
        (X, 0.9, "whole number"),
        (in_blocks(X, 10), 2, "only once"),
        (isotrope.Moments.of(X), 2, "rows themselves"),
        (X[:5], 2, "at least 6 rows"),
    ]:
        with pytest.raises(IsotropeError, match=need):
            isotrope.fit(data, k, robust=True)


def test_the_order_of_many_rows_changes_nothing(rng):
    X = rng.standard_t(4, (12_000, 4)) @ rng.standard_normal((4, 4))
    first, second = (isotrope.fit(rows, 2, scale="std", robust=True) for rows in (X, X[::-1]))
    assert first.n_excluded == second.n_excluded
    np.testing.assert_allclose(first.eigenvalues, second.eigenvalues, rtol=1e-9)


@pytest.mark.parametrize("memory", [None, "40kB"])
def test_huge_codes_do_not_hide_behind_the_scale(rng, memory):
    X = rng.standard_normal((300, 6)) @ rng.standard_normal((6, 6))
    clean = isotrope.fit(X[20:], 2, scale="std")
    X[:20, 5] = 1e30
    model = isotrope.fit(X, 2, scale="std", robust=True, memory=memory)
    np.testing.assert_allclose(model.scale, clean.scale, rtol=0.05)
