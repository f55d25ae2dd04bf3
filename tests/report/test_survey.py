import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import isotrope
from isotrope._report.survey import Survey
from tests.support import gaussian, in_blocks, reference_pca


def test_the_sample_is_uniform_and_depends_on_the_seed_alone(rng):
    X = gaussian(rng, 30_000, 4)
    model = isotrope.fit(X, 2)
    whole, streamed = Survey(model, X), Survey(model, in_blocks(X, 777))
    positions = whole.points["position"]
    assert np.array_equal(positions, streamed.points["position"])
    assert np.array_equal(whole.values, X[positions])
    assert np.bincount(positions // 10_000) == pytest.approx([1000] * 3, abs=100)
    assert not np.array_equal(positions, Survey(model, X, seed=1).points["position"])


@pytest.mark.parametrize("whiten", [None, "zca", "pca-cor", "cholesky"])
def test_scores_are_those_of_the_rotation_whatever_the_whitening(rng, whiten):
    X = gaussian(rng, 80, 5) * [1, 10, 100, 1, 1]
    model = isotrope.fit(X, whiten=whiten)
    points = Survey(model, X).points
    expected = reference_pca(X, scale="std" if whiten == "pca-cor" else None)
    scores = expected.standardised @ expected.components.T
    assert points["scores"] == pytest.approx(scores[points["position"]])


@pytest.mark.parametrize("training", [True, False])
def test_all_rows_count_against_the_limits_that_suit_them(rng, training):
    fitted, fresh = gaussian(rng, 80, 8).reshape(2, 40, 8)
    model, X = isotrope.fit(fitted, 3), fitted if training else fresh
    seen, expected = Survey(model, X), isotrope.outliers(model, X, training=training)
    assert seen.training == training
    assert tuple(seen.limits) == (expected.t2_limit, expected.q_limit)
    assert tuple(seen.n_over[:2]) == (
        expected.t2_flags.sum(),
        expected.q_flags.sum(),
    )


def test_an_outlier_is_found_outside_the_sample_in_bounded_memory(rng):
    block = gaussian(rng, 10_000, 64, dtype=np.float32)
    model, odd = isotrope.fit(block, 4), block.copy()
    odd[123, 5] = 40
    tracemalloc.start()
    try:
        seen = Survey(model, (odd if i == 50 else block for i in range(60)))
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
    seen = Survey(isotrope.fit(frame, missing="drop"), frame, color="kind", label="name")
    assert (seen.n_rows, seen.n_read, seen.training) == (28, 30, True)
    assert list(seen.points["name"]) == list(frame.name[seen.points["position"]])
    assert list(seen.points["colour"]) == list(frame.kind[seen.points["position"]])
    assert Survey(isotrope.fit(frame, missing="mean"), frame).n_rows == 30
    with pytest.raises(isotrope.IsotropeError, match=r'2 cells are missing.*column "b"'):
        Survey(isotrope.fit(frame.dropna()), frame)


def test_sparse_rows_give_what_dense_ones_do(rng):
    X = sparse.random_array((200, 12), density=0.3, rng=rng).tocsr()
    model = isotrope.fit(X, 3)
    assert Survey(model, X).points["q"] == pytest.approx(Survey(model, X.toarray()).points["q"])
    assert np.array_equal(Survey(model, X).values, Survey(model, X.toarray()).values)


@pytest.mark.parametrize("count", [19, 21])
@pytest.mark.parametrize("streamed", [True, False])
def test_colours_must_pair_off_with_the_rows(rng, count, streamed):
    X = gaussian(rng, 20, 3)
    with pytest.raises(isotrope.IsotropeError, match="one value for each row"):
        Survey(isotrope.fit(X), in_blocks(X, 7) if streamed else X, color=np.arange(count))
