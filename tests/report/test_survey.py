import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import isotrope
from isotrope._report.survey import sample_values, survey
from tests.support import gaussian, in_blocks, reference_pca


def test_the_sample_is_uniform_and_depends_on_the_seed_alone(rng):
    X = gaussian(rng, 30_000, 4)
    model = isotrope.fit(X, 2)
    whole, streamed = survey(model, X), survey(model, in_blocks(X, 777))
    positions = whole.points["position"]
    assert np.array_equal(positions, streamed.points["position"])
    assert np.array_equal(whole.values, X[positions])
    assert np.array_equal(sample_values(model, X, 0), whole.values)
    assert np.bincount(positions // 10_000) == pytest.approx([1000] * 3, abs=100)
    assert not np.array_equal(positions, survey(model, X, seed=1).points["position"])


@pytest.mark.parametrize("whiten", [None, "zca", "pca-cor", "cholesky"])
def test_scores_are_those_of_the_rotation_whatever_the_whitening(rng, whiten):
    X = gaussian(rng, 80, 5) * [1, 10, 100, 1, 1]
    points = survey(isotrope.fit(X, whiten=whiten), X).points
    expected = reference_pca(X, scale="std" if whiten == "pca-cor" else None)
    scores = expected.standardised @ expected.components[:2].T
    assert points["scores"] == pytest.approx(scores[points["position"]])


@pytest.mark.parametrize("training", [True, False])
def test_all_rows_count_against_the_limits_that_suit_them(rng, training):
    fitted, fresh = gaussian(rng, 80, 8).reshape(2, 40, 8)
    model, X = isotrope.fit(fitted, 3), fitted if training else fresh
    control, expected = survey(model, X).control, isotrope.outliers(model, X, training=training)
    assert control.training == training
    assert (control.t2_limit, control.q_limit) == (expected.t2_limit, expected.q_limit)
    assert (control.n_over_t2, control.n_over_q) == (
        expected.t2_flags.sum(),
        expected.q_flags.sum(),
    )


def test_an_outlier_is_found_outside_the_sample_in_bounded_memory(rng):
    block = gaussian(rng, 10_000, 64, dtype=np.float32)
    model, odd = isotrope.fit(block, 4), block.copy()
    odd[123, 5] = 40
    tracemalloc.start()
    try:
        seen = survey(model, (odd if i == 50 else block for i in range(60)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert seen.extremes["position"][0] == 500_123
    assert 500_123 not in seen.points["position"]
    assert peak < 60 * block.size * 8 / 2


def test_incomplete_rows_keep_ids_and_colours_aligned(rng):
    frame = pd.DataFrame(gaussian(rng, 30, 3), columns=list("abc"))
    frame = frame.assign(kind=list("xyz") * 10, name=[f"n{i}" for i in range(30)])
    frame.loc[[2, 9], "b"] = np.nan
    seen = survey(isotrope.fit(frame, missing="drop"), frame, "kind", label="name")
    assert (seen.n_rows, seen.n_incomplete, seen.control.training) == (28, 2, True)
    assert list(seen.points["id"]) == list(frame.name[seen.points["position"]])
    assert list(seen.points["colour"]) == list(frame.kind[seen.points["position"]])
    assert survey(isotrope.fit(frame, missing="mean"), frame).n_rows == 30
    with pytest.raises(isotrope.IsotropeError, match=r'2 cells are missing.*column "b"'):
        survey(isotrope.fit(frame.dropna()), frame)


def test_sparse_rows_give_what_dense_ones_do(rng):
    X = sparse.random_array((200, 12), density=0.3, rng=rng).tocsr()
    model = isotrope.fit(X, 3)
    assert survey(model, X).points["q"] == pytest.approx(survey(model, X.toarray()).points["q"])
    assert np.array_equal(sample_values(model, X, 0), survey(model, X).values)


@pytest.mark.parametrize("count", [19, 21])
@pytest.mark.parametrize("streamed", [True, False])
def test_colours_must_pair_off_with_the_rows(rng, count, streamed):
    X = gaussian(rng, 20, 3)
    with pytest.raises(isotrope.IsotropeError, match="one value for each row"):
        survey(isotrope.fit(X), in_blocks(X, 7) if streamed else X, np.arange(count))
