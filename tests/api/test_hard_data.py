"""Ordinary and extreme data on which PCA tools go wrong without a word.

Whitened rows Z are judged by ZZᵀ, which no sign or rotation changes, so that one float64 SVD of
the equilibrated data is the reference for every method.
"""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import poisson

import isotrope
from tests.support import distance, gaussian, in_blocks, reference_pca

F32, F64 = np.float32, np.float64
N, D = 1000, 8


def plain(rng, n=N, d=D):
    return gaussian(rng, n, d, condition=16)


def edited(X, where, value):
    X[where] = value
    return X


def in_units(rng, span, n=N, d=D):
    return plain(rng, n, d) * rng.permutation(np.geomspace(1 / span, span, d))


def whole(X, dtype):
    limits = np.iinfo(dtype)
    return np.rint(X).clip(limits.min, limits.max).astype(dtype)


def family(name, build, *, float32=(), float64=()):
    return {
        f"{name} {size:g} {dtype.__name__}": lambda rng, s=size, t=dtype: build(rng, s).astype(t)
        for dtype, sizes in ((F32, float32), (F64, float64))
        for size in sizes
    }


def powers(*exponents):
    return [10.0**exponent for exponent in exponents]


FULL_RANK = {
    **family(
        "offset",
        lambda rng, by: plain(rng) + by,
        float32=[0, *powers(1, 2, 3, 4, 5, 6)],
        float64=[0, *powers(3, 4, 5, 6, 7, 8)],
    ),
    **family("offset, spread 1000", lambda rng, by: 1e3 * plain(rng) + by, float32=[1e8]),
    **family(
        "drift",
        lambda rng, to: plain(rng) + np.linspace(0, to, N)[:, None],
        float32=[1e3],
        float64=[1e8],
    ),
    **family("units", in_units, float32=powers(2, 4, 8), float64=powers(2, 4, 8, 30)),
    **family(
        "condition",
        lambda rng, ratio: gaussian(rng, N, D, ratio) * ratio**0.5,
        float32=powers(4, 6, 8, 10),
        float64=powers(4, 8, 12, 14, 16),
    ),
    **family(
        "magnitude",
        lambda rng, by: plain(rng) * by,
        float32=powers(-25, 25),
        float64=powers(-3, -25, -140, 140),
    ),
    "sorted rows": lambda rng: (X := plain(rng))[X[:, 0].argsort()].astype(F32),
    "wild first row": lambda rng: plain(rng) + 1e8 * (np.arange(N) == 0)[:, None],
    "one row over": lambda rng: plain(rng, N + 1),
    "uint8": lambda rng: whole(128 + 40 * plain(rng), np.uint8),
    "int16": lambda rng: whole(5000 * plain(rng), np.int16),
    "float16": lambda rng: (100 * plain(rng)).astype(np.float16),
    "timestamps": lambda rng: edited(
        whole(50 * plain(rng), np.int64), np.s_[:, 0], 1_700_000_000 + rng.integers(86_400, size=N)
    ),
}


def constant_column(rng):
    return edited(plain(rng), np.s_[:, 3], 0.1), edited(plain(rng, 50), np.s_[:, 3], 0.6), D - 1


def repeated_column(rng):
    X = plain(rng)
    X[:, 5] = X[:, 2]
    return X, X[:50] + 0.5 * np.eye(D)[5], D - 1


def one_hot(rng):
    return np.eye(D)[rng.integers(D, size=N)], np.zeros((1, D)), D - 1


def rows_sum_to_zero(rng):
    X = plain(rng)
    return X - X.mean(axis=1, keepdims=True), X[:50], D - 1


def fewer_rows_than_columns(rng):
    X = plain(rng, 70, 50)
    return X[:20], X[20:], 19


def repeated_rows_of_wide_data(rng):
    X = plain(rng, 70, 50)
    return X[np.arange(20) % 15], X[20:], 14


def all_rows_equal(rng):
    X = plain(rng, 51)
    return np.tile(X[0], (N, 1)), X[1:], 0


SINGULAR = [
    constant_column,
    repeated_column,
    one_hot,
    rows_sum_to_zero,
    fewer_rows_than_columns,
    repeated_rows_of_wide_data,
    all_rows_equal,
]


def merged_moments(X):
    first, *others = (isotrope.Moments.of(part) for part in np.array_split(X, 3))
    return first.merge(*others)


SOURCES = {"array": lambda X: X, "stream": lambda X: in_blocks(X, 250), "moments": merged_moments}
METHODS = ["pca", "zca", "pca-cor", "zca-cor"]


def whitening_error(model, X, rank=None):
    chosen = np.linspace(0, len(X) - 1, min(len(X), 200)).astype(int)
    A = np.asfortranarray(X[:, np.ptp(X.astype(F64), axis=0) > 0], F64)
    for _ in range(2):
        A -= A.mean(axis=0)
    exact = np.linalg.svd(A / np.abs(A).max(axis=0), full_matrices=False).U[chosen, :rank]
    expected = (len(X) - 1) * exact @ exact.T
    Z = model.transform(X[chosen]).astype(F64)
    return distance(Z @ Z.T, expected) / max(np.linalg.norm(expected, 2), 1)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("case", FULL_RANK)
def test_data_of_full_rank_are_whitened(rng, case, source):
    X = FULL_RANK[case](rng)
    for method in [*METHODS, "cholesky"]:
        model = isotrope.fit(SOURCES[source](X), whiten=method, eps=0)
        assert model.rank == D
        assert whitening_error(model, X) < (1e-6 if X.dtype == F64 else 1e-3), method


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("case", SINGULAR)
def test_null_directions_get_no_gain(rng, case, dtype, source):
    X, unseen, rank = case(rng)
    X, unseen = X.astype(dtype), unseen.astype(dtype)
    for method in METHODS:
        model = isotrope.fit(SOURCES[source](X), whiten=method, eps=0)
        assert (model.rank, model.rank_is_exact) == (rank, True)
        assert whitening_error(model, X, rank) < 1e-3
        assert np.abs(model.transform(unseen)).max() < 100


@pytest.mark.parametrize("dtype", [F32, F64])
def test_wide_data_in_very_different_units(rng, dtype):
    X = in_units(rng, 1e8, 20, 50).astype(dtype)
    assert whitening_error(isotrope.fit(X, whiten="zca", eps=0), X, 19) < 1e-3


@pytest.mark.parametrize("span", [1, 1e3, 1e6])
def test_units_do_not_change_the_rank(rng, span):
    X = plain(rng)
    X = np.c_[X, X[:, 0] + X[:, 1]] * rng.permutation(np.geomspace(1 / span, span, D + 1))
    assert isotrope.fit(X.astype(F32)).rank == isotrope.fit(X).rank == D


def test_two_million_float32_pixels(rng):
    X = np.rint(200 + 15 * plain(rng, 2_000_000, 3)).clip(0, 255).astype(F32)
    assert whitening_error(isotrope.fit(X, whiten="zca"), X) < 1e-3


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize(
    ("change", "dtype"),
    [
        (lambda X, rng: X + 1e5, F32),
        (lambda X, rng: X * 1e20, F32),
        (lambda X, rng: X + 1e9, F64),
        (lambda X, rng: X + 1e8 * rng.standard_normal((len(X), 1)), F64),
    ],
)
def test_data_that_change_character_late(rng, change, dtype, once):
    X = plain(rng, 24_000, 100)
    X[-3000:] = change(X[-3000:], rng)
    X = X.astype(dtype)
    model = isotrope.fit(in_blocks(X, 1000) if once else X, whiten="zca")
    assert whitening_error(model, X) < 1e-3


@pytest.mark.parametrize(("by", "cause"), [(1e-170, "too small"), (1e170, "too large")])
@pytest.mark.parametrize("source", SOURCES)
def test_variances_beyond_float64_are_refused(rng, by, cause, source):
    with pytest.raises(isotrope.IsotropeError, match=f"column 0 is {cause}"):
        isotrope.fit(SOURCES[source](plain(rng) * by))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("origin", [np.int64(17 * 10**17), np.int64(-(2**62)), np.uint64(2**63)])
def test_large_integers_are_as_exact_as_small_ones(rng, source, origin):
    sent = rng.integers(10**9, size=N)
    X = np.c_[sent, sent + rng.integers(600, size=N), rng.integers(5, size=N), np.full(N, 77)]
    large = X.astype(origin.dtype) + origin
    model, expected = (
        isotrope.fit(SOURCES[source](large), whiten="zca"),
        isotrope.fit(X, whiten="zca"),
    )
    assert_allclose(model.eigenvalues, reference_pca(X).eigenvalues, rtol=1e-6, atol=1e-12)
    assert_allclose(model.transform(large), expected.transform(X), atol=1e-6)
    assert model.rank == 3


@pytest.mark.parametrize("scale", [None, "std"])
@pytest.mark.parametrize("k", [1, None])
def test_columns_near_rounding_still_count_in_a_real_direction(rng, scale, k):
    shared = 0.14 * rng.normal(size=(5000, 1)) * np.r_[np.ones(20), 4]
    X = (1000 + shared + 0.01 * rng.normal(size=shared.shape)).astype(np.float16)
    model = isotrope.fit(X, k, scale=scale)
    expected = reference_pca(X, scale=scale).eigenvalues[0]
    assert model.eigenvalues[0] == pytest.approx(expected, rel=model.error_bound)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("method", METHODS)
def test_a_column_that_is_constant_but_for_rounding_gets_no_gain(rng, dtype, method):
    X = plain(rng).astype(dtype)
    X[:, 3] = np.where(rng.random(N) < 0.3, np.nextafter(dtype(0.3), dtype(1)), dtype(0.3))
    model = isotrope.fit(X, whiten=method)
    assert model.rank == D - 1
    assert np.abs(model.transform(X + np.eye(D)[3])).max() < 100


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("offset", [0, 1000])
def test_float32_values_have_one_rank_however_they_are_held(rng, source, offset):
    X = (rows_sum_to_zero(rng)[0] + offset).astype(F32).astype(F64)
    with_counts = np.c_[X, rng.integers(9, size=N)]
    assert isotrope.fit(SOURCES[source](X)).rank == D - 1
    assert isotrope.fit(SOURCES[source](with_counts)).rank == D
    # One value that float32 cannot hold shows that the table did not come from float32.
    with_counts[-1, -1] = 0.1
    assert isotrope.fit(SOURCES[source](with_counts)).rank == D + 1


@pytest.mark.parametrize(("largest", "step"), [(16e6, 1), (3e7, 1), (8e6, 0.5)])
def test_exact_values_that_float32_could_hold_are_not_taken_for_rounded(rng, largest, step):
    parts = rng.integers(largest / 4, largest / 2, (N, 2))
    X = np.c_[parts, parts.sum(axis=1) + (rng.random(N) < 0.1)] * float(step)
    assert isotrope.fit(X).rank == 3


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("row", [0, 501])
def test_a_wild_float32_row_hides_no_direction(rng, source, row):
    X = edited(plain(rng), row, 1e8).astype(F32)
    model = isotrope.fit(SOURCES[source](X), whiten="zca")
    assert model.rank == D
    assert whitening_error(model, X) < 1e-3


def test_a_few_narrow_rows_do_not_set_the_resolution_of_all(rng):
    X = gaussian(rng, 20_000, 20, condition=1e7)
    parts = [X[:-10], X[-10:].astype(np.float16)]
    assert isotrope.fit([isotrope.Moments.of(part) for part in parts]).rank == 20
    assert isotrope.fit(iter(parts)).rank == 20


@pytest.mark.parametrize("source", SOURCES)
def test_smooth_curves_whose_spectrum_runs_into_rounding(rng, source):
    X = np.exp(-np.linspace(0, 1, 300) * rng.integers(1, 60, (200, 1)))
    model = isotrope.fit(SOURCES[source](X))
    singular = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[: model.rank]
    assert model.rank > 15
    assert np.abs(model.eigenvalues[: model.rank] * 199 / singular**2 - 1).max() < 1e-3
    assert distance(model.components @ model.components.T, np.eye(200)) < 1e-9


@pytest.mark.parametrize(("n_rows", "n_features"), [(100, 20), (300, 40), (15, 30)])
def test_smooth_curves_that_fade_into_rounding_are_fitted(n_rows, n_features):
    from scipy.stats import poisson

    X = poisson.pmf(np.arange(n_features), np.linspace(0.5, 2, n_rows)[:, None])
    model = isotrope.fit(X)
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2 / (n_rows - 1)
    real = np.count_nonzero(model.eigenvalues)
    np.testing.assert_allclose(model.eigenvalues[:real], expected[:real], rtol=1e-3)
    assert expected[real] < 1e-23 * expected[0]
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-12)


@pytest.mark.parametrize("whiten", ["pca", "zca", "cholesky"])
def test_a_whitening_beyond_float64_is_refused_with_values_that_work(whiten):
    X = poisson.pmf(np.arange(20), np.linspace(0.5, 2, 100)[:, None])
    with pytest.raises(isotrope.IsotropeError, match="could resolve only") as refusal:
        isotrope.fit(X, whiten=whiten)
    eps = float(re.search(r"eps=(\S+\d)", str(refusal.value))[1])
    assert isotrope.fit(X, whiten=whiten, eps=eps).error_bound <= 1e-3
    counts = re.findall(r"at most n_components=(\d+)", str(refusal.value))
    assert len(counts) == (whiten != "cholesky")
    for k in map(int, counts):
        white = isotrope.fit(X, k, whiten=whiten).transform(X)
        assert_allclose(np.linalg.eigvalsh(np.cov(white.T))[-k:], 1, rtol=1e-3)
