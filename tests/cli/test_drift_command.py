import json

import numpy as np
import pytest

import isotrope
from tests.cli.running import refusal, run, write_csv
from tests.support import gaussian


def drift(model, X):
    model.save("m")
    np.save("new.npy", X)
    return json.loads(run("drift m new.npy --json").stdout)


@pytest.mark.parametrize(
    "options",
    [{}, {"center": False}, {"scale": "std"}, {"center_rows": True}, {"whiten": "zca"}],
    ids=str,
)
def test_the_training_data_have_not_drifted(rng, options):
    X = gaussian(rng, 500, 12) + rng.random(12)
    found = drift(isotrope.fit(X, 4, **options), X)
    assert found["variance_retained"] == pytest.approx(found["training_variance_retained"])
    assert found["mean_shift"] == pytest.approx(0, abs=1e-12)
    assert found["fits"]


def test_the_figures_match_numpy_over_many_blocks(rng):
    X, new = gaussian(rng, 900, 300) + 1e6, gaussian(rng, 4000, 300) + 1e6
    new[2000:] += 0.5
    model = isotrope.fit(X, 30)
    found = drift(model, new)
    share = (new @ model.components.T).var(axis=0).sum() / new.var(axis=0).sum()
    assert found["variance_retained"] == pytest.approx(share)
    assert found["mean_shift"] == pytest.approx(np.linalg.norm(new.mean(axis=0) - X.mean(axis=0)))
    assert found["training_spread"] == pytest.approx(np.sqrt(X.var(axis=0, ddof=1).sum()))
    assert "less of their variance, and their mean has moved" in run("drift m new.npy").stdout


@pytest.mark.parametrize("n_rows", [10, 100, 2000])
def test_new_rows_of_the_same_kind_still_fit(rng, n_rows):
    X = gaussian(rng, 4000, 24)
    model = isotrope.fit(X[2000:], 8)
    assert drift(model, X[:n_rows])["fits"]
    moved = drift(model, X[:n_rows] + 1)
    assert (moved["variance_fell"], moved["mean_moved"], moved["fits"]) == (False, True, False)


def test_columns_are_matched_by_name_and_gaps_follow_the_option(table):
    run("fit table.csv -o m -k 2")
    write_csv("new.csv", ["c", "b", "a"], [*table[:, ::-1].tolist(), [1, "", 2]])
    assert "--missing drop" in refusal("drift m new.csv")
    found = json.loads(run("drift m new.csv --missing drop --json").stdout)
    assert (found["n_samples"], found["mean_shift"]) == (40, pytest.approx(0, abs=1e-12))
    write_csv("one.csv", ["a", "b", "c"], table[:1].tolist())
    assert "at least two" in refusal("drift m one.csv")


def test_a_feature_that_the_model_leaves_out_plays_no_part(rng):
    X = gaussian(rng, 200, 5)
    X[:, 2] = np.nan
    found = drift(isotrope.fit(X, 2), X)
    assert found["variance_retained"] == pytest.approx(found["training_variance_retained"])
    assert found["mean_shift"] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"center": False, "normalize": True, "rotate": "random"},
        {"whiten": "pca", "eps": "10%", "scale": "std", "center_rows": True},
        {"whiten": "pca-cor"},
    ],
    ids=str,
)
def test_the_printed_refit_gives_the_old_outputs_on_the_old_rows(rng, options):
    X = gaussian(rng, 500, 12) + 1
    model = isotrope.fit(X, 4, **options)
    drift(model, 3 * X + rng.random(12))
    line = run("drift m new.npy").stdout.splitlines()[-1].removeprefix("  isotrope ")
    np.save("old.npy", X)
    run(line.replace("DATA", "old.npy"))
    np.testing.assert_allclose(isotrope.load("NEW").transform(X), model.transform(X), atol=1e-8)
