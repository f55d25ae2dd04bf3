import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import isotrope
from isotrope import IsotropeError
from tests.support import gaussian, in_blocks, reference_pca, with_spreads


def expected_statistics(X, k, **options):
    reference = reference_pca(X, **options)
    scores = reference.standardised @ reference.components.T
    return (scores[:, :k] ** 2 / reference.eigenvalues[:k]).sum(1), (scores[:, k:] ** 2).sum(1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": "std"},
        {"center": False},
        {"center_rows": True, "ddof": 0},
        {"scale": "maxabs"},
    ],
)
def test_statistics_match_an_svd(rng, options):
    X = gaussian(rng, 200, 8) * np.arange(1, 9) + 3
    result = isotrope.outliers(isotrope.fit(X, 3, **options), in_blocks(X, 37))
    np.testing.assert_allclose([result.t2, result.q], expected_statistics(X, 3, **options), 1e-8)


@pytest.mark.parametrize(("whiten", "k"), [("pca", 3), ("zca", 3), ("cholesky", None)])
def test_whitening_and_eps_play_no_part(rng, whiten, k):
    X = gaussian(rng, 100, 6)
    plain = isotrope.outliers(isotrope.fit(X, k), X)
    white = isotrope.outliers(isotrope.fit(X, k, whiten=whiten, eps=0.5), X)
    np.testing.assert_allclose([white.t2, white.q], [plain.t2, plain.q], 1e-8)
    assert (white.t2_limit, white.q_limit) == pytest.approx((plain.t2_limit, plain.q_limit))


def test_a_point_off_the_plane_ranks_first_by_q_and_its_column_is_named(rng):
    X = rng.standard_normal((500, 2)) @ rng.standard_normal((2, 20))
    X += 0.01 * rng.standard_normal(X.shape)
    frame = pd.DataFrame(X, columns=[f"s{i}" for i in range(20)]).assign(label="text")
    model = isotrope.fit(frame, 2)
    frame.loc[123, "s7"] += 0.3
    result = isotrope.outliers(model, frame[frame.columns[::-1]])
    assert result.q.argmax() == 123
    assert result.top_columns[123][0] == "s7"
    assert list(result.top_columns) == np.flatnonzero(result.flags).tolist()


def test_the_column_behind_a_large_t2_is_named_whatever_its_units(rng):
    units = np.array([1e6, 1, 1e-4, 10])
    model = isotrope.fit(rng.standard_normal((1000, 4)) * units)
    result = isotrope.outliers(model, np.array([1, -1, 12, 0.5]) * units)
    assert result.top_columns == {0: (2,)}
    assert result.t2_flags[0]


def test_q_does_not_cancel_in_float32(rng):
    X = with_spreads(rng, 500, [1e4, 1e4, 0.1, 0.1, 0.1]).astype(np.float32)
    result = isotrope.outliers(isotrope.fit(X, 2), X)
    np.testing.assert_allclose(result.q, expected_statistics(X, 2)[1], 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize(
    "options", [{}, {"scale": "std"}, {"n_components": 1.0}, {"whiten": "zca"}]
)
def test_a_full_model_flags_a_broken_relation_but_not_rounding(rng, dtype, offset, options):
    free = gaussian(rng, 2000, 4) + offset
    X = np.column_stack([free, free[:, 0] + free[:, 1], np.full(2000, 7.1)]).astype(dtype)
    model, new = isotrope.fit(X[:1000], **options), X[1000:].copy()
    new[5, 4] += 0.1
    new[9, 5] += 0.01
    result = isotrope.outliers(model, new)
    assert np.flatnonzero(result.q_flags).tolist() == [5, 9]
    assert set(result.top_columns[5]) == {0, 1, 4}
    assert result.top_columns[9] == (5,)
    assert result.t2.mean() == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize("options", [{}, {"center_rows": True}])
def test_a_model_that_spans_every_direction_flags_nothing_by_q(rng, options):
    X = gaussian(rng, 300, 6, dtype=np.float32) + 50
    assert not isotrope.outliers(isotrope.fit(X[:100], **options), X).q_flags.any()


def test_rows_that_span_a_wide_model_are_not_flagged(rng):
    X = gaussian(rng, 20, 100)
    assert not isotrope.outliers(isotrope.fit(X), X, training=True).flags.any()


def test_a_model_of_constant_data_flags_any_change():
    result = isotrope.outliers(isotrope.fit(np.ones((5, 3))), [[1, 1, 1], [1, 2, 1]])
    assert result.top_columns == {1: (1,)}


@pytest.mark.parametrize("options", [{}, {"scale": "std"}, {"center_rows": True}])
def test_sparse_rows_score_as_dense_ones(rng, options):
    X = sparse.random_array((400, 60), density=0.1, rng=rng, dtype=np.float32).tocsr()
    model = isotrope.fit(X, 5, **options)
    actual, expected = isotrope.outliers(model, X), isotrope.outliers(model, X.toarray())
    np.testing.assert_allclose([actual.t2, actual.q], [expected.t2, expected.q], 1e-9)
    assert actual.top_columns == expected.top_columns


def test_q_does_not_cancel_in_sparse_rows_with_an_offset(rng):
    X = gaussian(rng, 100, 5) + 1e7
    model = isotrope.fit(X, 2)
    result = isotrope.outliers(model, sparse.csr_array(X))
    np.testing.assert_allclose(result.q, expected_statistics(X, 2)[1], 1e-5)


def test_missing_cells_follow_the_model(rng):
    X = gaussian(rng, 100, 4)
    holed = X.copy()
    holed[7, 1] = np.nan
    with pytest.raises(IsotropeError, match="row 7, column 1"):
        isotrope.outliers(isotrope.fit(X, 2), holed)
    dropped = isotrope.outliers(isotrope.fit(X, missing="drop"), holed)
    assert np.flatnonzero(np.isnan(dropped.q)).tolist() == [7]
    assert not dropped.flags[7]


def test_t2_of_an_incomplete_row_is_the_distance_of_the_cells_that_it_has(rng):
    X = gaussian(rng, 200, 6) * np.geomspace(1e-3, 1e3, 6)
    seen = rng.random(X.shape) > 0.3
    seen[0], seen[1:, 0] = False, True
    result = isotrope.outliers(isotrope.fit(X, missing="mean"), np.where(seen, X, np.nan))
    expected = [
        row[at] @ np.linalg.solve(np.cov(X.T)[np.ix_(at, at)], row[at])
        for row, at in zip(X[1:] - X.mean(axis=0), seen[1:], strict=True)
    ]
    np.testing.assert_allclose(result.t2, [np.nan, *expected], 1e-6)
    assert result.n_filled == (~seen[1:]).sum()


@pytest.mark.parametrize("options", [{}, {"scale": "std"}, {"center_rows": True, "scale": "std"}])
@pytest.mark.parametrize(("noise", "k"), [(0.05, 2), (0, None)])
def test_a_gap_does_not_make_a_row_unusual_nor_hide_a_fault(rng, options, noise, k):
    X = rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 10)) + noise * rng.normal(size=(2000, 10))
    model, new = isotrope.fit(X[:1000], k, missing="mean", **options), X[1000:].copy()
    new[np.arange(1000), rng.integers(1, 10, 1000)] = np.nan
    new[0, 0] += 2
    result = isotrope.outliers(model, new)
    assert result.q_flags[1:].mean() <= (0.06 if noise else 0)
    assert result.q.argmax() == 0
    assert result.top_columns[0][0] == 0


@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinite"), (1e300, "too large")])
def test_a_row_without_a_finite_distance_is_refused(rng, value, message):
    model = isotrope.fit(gaussian(rng, 50, 3), 2)
    with pytest.raises(IsotropeError, match=message):
        isotrope.outliers(model, [value, 0, 0])


@pytest.mark.parametrize("alpha", [0, 1.0, 5, np.nan, "0.05"])
def test_alpha_must_be_a_share(rng, alpha):
    X = gaussian(rng, 50, 3)
    with pytest.raises(IsotropeError, match="alpha is"):
        isotrope.outliers(isotrope.fit(X), X, alpha)


def test_one_sample_may_be_a_tensor_or_a_list_of_numpy_numbers(rng):
    X = gaussian(rng, 50, 3, dtype=np.float32)
    model = isotrope.fit(X, 2)
    for sample in (list(X[4]), pytest.importorskip("torch").from_numpy(X[4])):
        q = isotrope.outliers(model, sample).q
        np.testing.assert_allclose(q, isotrope.outliers(model, X).q[4:5])


def test_a_fitted_estimator_stands_for_its_model(rng):
    X = gaussian(rng, 50, 3)
    found = isotrope.outliers(isotrope.PCA(2).fit(X), X)
    np.testing.assert_allclose([found.t2, found.q], expected_statistics(X, 2))
    with pytest.raises(IsotropeError, match="after its fit"):
        isotrope.outliers(isotrope.PCA(2), X)


@pytest.mark.parametrize("options", [{}, {"scale": "std"}, {"center_rows": True}], ids=str)
@pytest.mark.parametrize("offset", [0, 300])
@pytest.mark.parametrize("noise", [1, 0.1, 0.01, 1e-4])
def test_many_float32_rows_keep_four_digits(rng, noise, offset, options):
    X = (with_spreads(rng, 6000, [9, 5, 3, *[noise] * 27]) + offset).astype(np.float32)
    model = isotrope.fit(X.astype(np.float64), 3, **options)
    found, exact = isotrope.outliers(model, X), isotrope.outliers(model, X.astype(np.float64))
    np.testing.assert_allclose(found.q, expected_statistics(X, 3, **options)[1], 1e-4)
    np.testing.assert_allclose(found.t2, expected_statistics(X, 3, **options)[0], 1e-4, 1e-6)
    same = [found.top_columns.get(row) == top for row, top in exact.top_columns.items()]
    assert np.mean(same) > 0.99


@pytest.mark.parametrize("unit", [1e-25, 1, 1e25])
def test_top_columns_hold_where_float32_squares_would_overflow(rng, unit):
    X = (gaussian(rng, 20_000, 10) * unit).astype(np.float32)
    model, X[7, 4] = isotrope.fit(X, 3), 1e37
    found, exact = (isotrope.outliers(model, rows).top_columns for rows in (X, X.astype(float)))
    assert found[7] == exact[7]
    assert np.mean([found.get(row) == top for row, top in exact.items()]) > 0.99


def test_limits_do_not_depend_on_earlier_calls(rng):
    X = gaussian(rng, 80, 5)
    model = isotrope.fit(X, 2)
    for alpha, training in (0.05, False), (0.05, True), (0.01, True), (0.01, True):
        found = isotrope.outliers(model, X, alpha, training=training)
        fresh = isotrope.outliers(isotrope.fit(X, 2), X, alpha, training=training)
        assert (found.t2_limit, found.q_limit) == (fresh.t2_limit, fresh.q_limit)
