import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import isotrope
from isotrope import IsotropeError
from tests.support import in_blocks, with_factors


def test_usarrests_as_psych_gives_it(reference):
    found = isotrope.adequacy(reference / "tables/usarrests_writecsv.csv")
    assert found.kmo == pytest.approx(0.653815, abs=1e-6)
    assert (found.bartlett_chi2, found.bartlett_df) == (pytest.approx(88.2881, abs=1e-4), 6)
    assert "UrbanPop  0.502386" in str(found)


def test_kmo_uses_the_correlations_of_regression_residuals(rng):
    X = with_factors(rng, 80, 5, 2) * [1, 1e6, 1e-6, 3, 1]
    correlations, partial = np.corrcoef(X.T) - np.eye(5), np.zeros((5, 5))
    for i, j in zip(*np.nonzero(1 - np.eye(5)), strict=True):
        Z = stats.zscore(X)
        others, pair = np.delete(Z, [i, j], axis=1), Z[:, [i, j]]
        partial[i, j] = np.corrcoef((pair - others @ np.linalg.lstsq(others, pair)[0]).T)[0, 1]
    whole, part = (correlations**2).sum(axis=0), (partial**2).sum(axis=0)
    for data in X, in_blocks(X, 7), isotrope.Moments.of(X):
        found = isotrope.adequacy(data)
        assert_allclose(found.kmo_by_feature, whole / (whole + part))
        assert found.kmo == pytest.approx(whole.sum() / (whole + part).sum())


def test_bartlett_p_is_uniform_for_unrelated_columns(rng):
    p = [isotrope.adequacy(rng.standard_normal((30, 4))).bartlett_p for _ in range(200)]
    assert stats.kstest(p, "uniform").pvalue > 0.01


def test_incomplete_rows_and_empty_features_are_left_out(rng):
    X = with_factors(rng, 100, 4, 1)
    holed = np.c_[X, np.full(100, np.nan)]
    holed[0, 1] = np.nan
    found, expected = isotrope.adequacy(holed, missing="drop"), isotrope.adequacy(X[1:])
    assert_allclose(found.kmo_by_feature, [*expected.kmo_by_feature, np.nan])
    assert found.bartlett_p == pytest.approx(expected.bartlett_p)


def test_a_singular_matrix_is_refused_with_its_cause(rng):
    frame = pd.DataFrame(rng.standard_normal((50, 4)), columns=list("abcd"))
    for data, cause in [
        (frame.assign(total=frame.a + frame.b), "dependent: “a”, “b” and “total”"),
        (frame.assign(one=1.5), "Constant: “one”"),
        (frame[:3], "3 rows can span at most 2"),
        (frame[["a"]], "at least two features"),
    ]:
        with pytest.raises(IsotropeError, match=cause):
            isotrope.adequacy(data)


def test_the_options_of_a_fit_do_no_harm(rng):
    X = rng.standard_normal((50, 4))
    assert isotrope.adequacy(X, scale=True).kmo == isotrope.adequacy(X).kmo
    with pytest.raises(isotrope.IsotropeError, match='missing="drop"'):
        isotrope.adequacy(X, missing="iterative")
