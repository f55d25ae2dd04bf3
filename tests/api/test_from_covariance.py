import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine

import isotrope
from isotrope import IsotropeError, Moments
from tests.support import gaussian, with_factors

WINE = load_wine(as_frame=True).data

# Harman, "Modern Factor Analysis" (1976), table 2.3: eight measurements of 305 girls.
HARMAN = """\
height 1
arm.span .846 1
forearm .805 .881 1
lower.leg .859 .826 .801 1
weight .473 .376 .380 .436 1
bitro.diameter .398 .326 .319 .329 .762 1
chest.girth .301 .277 .237 .327 .730 .583 1
chest.width .382 .415 .345 .365 .629 .577 .539 1
"""
# R's psych 2.6.1: principal(Harman23.cor$cov, 2).
HARMAN_LOADINGS = [
    [0.9020639, 0.9315043, 0.9204538, 0.9011546, 0.2584920, 0.1879782, 0.1141794, 0.2574457],
    [0.2519942, 0.1873271, 0.1557839, 0.2215759, 0.8849020, 0.8388370, 0.8393176, 0.7473613],
]


def test_a_printed_triangle_gives_what_psych_gives(tmp_path):
    (tmp_path / "harman.txt").write_text(HARMAN)
    moments = Moments.from_covariance(tmp_path / "harman.txt", 305)
    model = isotrope.fit(moments, "parallel", whiten="pca-cor", rotate="varimax")
    assert model.feature_names[:2] == ["height", "arm.span"]
    assert_allclose(model.loadings("correlations").T, HARMAN_LOADINGS, atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [{}, {"whiten": "zca-cor"}, {"center": False}, {"ddof": 0}, {"solver": "qr"}],
    ids=str,
)
def test_the_model_is_that_of_the_rows(options, tmp_path):
    shuffled = WINE.cov().iloc[np.roll(np.arange(13), 3)]
    Moments.from_covariance(shuffled, len(WINE), WINE.mean()[::-1]).save(tmp_path / "moments")
    model, expected = isotrope.fit(tmp_path / "moments", **options), isotrope.fit(WINE, **options)
    assert_allclose(model.eigenvalues, expected.eigenvalues, rtol=1e-7)
    assert_allclose(model.transform(WINE), expected.transform(WINE), atol=1e-6)


def test_it_merges_with_other_moments():
    first, second = WINE[:100], WINE[100:]
    merged = Moments.from_covariance(first.cov(), 100, first.mean()).merge(Moments.of(second))
    assert_allclose(isotrope.fit(merged).eigenvalues, isotrope.fit(WINE).eigenvalues)
    with pytest.raises(IsotropeError, match='scale="std"'):
        isotrope.fit(merged, scale="maxabs")


def test_frames_name_the_features_whatever_the_names_are():
    names = ["date", "b", "id"]
    frame = pd.DataFrame([[4, 1, 2], [1, 5, 1], [2, 1, 6.0]], names, names)
    for table in (frame, frame.reset_index(), pl.from_pandas(frame.reset_index())):
        assert Moments.from_covariance(table, 50).feature_names == names


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [6, 200])
def test_a_singular_matrix_keeps_its_rank(rng, n, dtype):
    X = gaussian(rng, n, 8) @ rng.standard_normal((8, 12)) * np.r_[0, np.geomspace(1, 1e3, 11)]
    model = isotrope.fit(Moments.from_covariance(np.cov(X.T).astype(dtype), n))
    assert model.rank == min(n - 1, 8)
    assert_allclose(model.eigenvalues[:3], isotrope.fit(X).eigenvalues[:3], rtol=1e-5)


@pytest.mark.parametrize(("digits", "spread"), [(".2f", 1), (".3g", 100), (".0f", 40)])
@pytest.mark.parametrize("n", [8, 100])
def test_rounding_to_printed_digits_is_excused(rng, digits, spread, n):
    X = gaussian(rng, n, 5) @ rng.standard_normal((5, 15))
    exact = np.cov((X / X.std(axis=0, ddof=1) * np.geomspace(spread**0.8, spread, 15)).T)
    printed = np.array([[float(format(value, digits)) for value in row] for row in exact])
    assert np.linalg.eigvalsh(printed)[0] < 0
    model = isotrope.fit(Moments.from_covariance(printed, n), 2)
    assert_allclose(model.eigenvalues[:2], np.linalg.eigvalsh(exact)[:-3:-1], rtol=0.01)


@pytest.mark.parametrize(
    ("matrix", "n", "cause"),
    [
        ([[1, 0.45], [0.46, 1]], 50, "not symmetric.*0.45 and 0.46"),
        ([[1e8, 0, 0], [0, 1e-8, 1e-9], [0, 2e-9, 1e-8]], 50, "not symmetric"),
        ([[1, 2], [2, 1]], 50, "not positive semidefinite"),
        ([[1, 0.9, 0.2], [0.9, 1, 0.7], [0.2, 0.7, 1]], 50, "not positive semidefinite"),
        ([[1, 1.0012], [1.0012, 1]], 50, "not positive semidefinite"),
        ([[1e6, 0, 0], [0, 1, 2], [0, 2, 1]], 50, "not positive semidefinite"),
        ([[-1, 0], [0, 1]], 50, "variance of -1"),
        ([[0, 3], [3, 0]], 50, "variance of 0"),
        ([[1, np.nan], [np.nan, 1]], 50, "column 0 with column 1"),
        ([[np.nan, np.nan], [0.3, np.nan]], 50, "with itself"),
        ([[1, np.inf], [np.inf, 1]], 50, "no finite number"),
        (np.ones((3, 2)), 50, r"shape \(3, 2\)"),
        (np.eye(5), 4, "rank 5"),
        (np.eye(2), 1, "n_samples"),
    ],
)
def test_what_is_no_covariance_is_refused(matrix, n, cause):
    with pytest.raises(IsotropeError, match=cause):
        Moments.from_covariance(matrix, n)


def test_a_variance_that_was_rounded_to_zero_is_a_constant():
    printed = [[2.513, 0.731, 0.012], [0.731, 1.208, 0.004], [0.012, 0.004, 0]]
    model = isotrope.fit(Moments.from_covariance(printed, 50))
    assert model.rank == 2
    assert_allclose(model.eigenvalues, np.linalg.eigvalsh(printed)[::-1], atol=5e-4)


def test_a_mean_of_another_length_is_refused():
    with pytest.raises(IsotropeError, match="2 finite numbers"):
        Moments.from_covariance(np.eye(2), 9, [1, 2, 3])


def test_a_labelled_matrix_is_not_fitted_as_samples(rng):
    matrix = WINE.corr()
    with pytest.raises(IsotropeError, match="from_covariance"):
        isotrope.fit(matrix)
    flows = matrix + with_factors(rng, 13, 13, 2) ** 2
    for table in (matrix.reset_index(drop=True), pd.DataFrame(np.eye(13)), 1 - matrix, flows):
        assert isotrope.fit(table).n_samples == 13
    assert isotrope.PCA(2).fit(matrix).n_samples_ == 13
