import json

import numpy as np
import pytest

import isotrope
from isotrope._analysis.drift import compare
from isotrope._io.recognise import as_rows
from tests.cli.running import facts, refusal, run, write_csv
from tests.support import gaussian, overlap, searched, unit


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


def test_columns_are_matched_by_name_and_missing_values_follow_the_option(table):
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


@pytest.mark.parametrize("options", [{}, {"whiten": "pca"}, {"center": False}], ids=str)
@pytest.mark.parametrize("factor", [1e-3, 0.4, 2.54, 1e3])
def test_a_change_of_units_is_drift(rng, options, factor):
    X = gaussian(rng, 2000, 20)
    found = drift(isotrope.fit(X[1000:], 8, **options), factor * X[:1000])
    assert (found["spread_changed"], found["unrelated"], found["fits"]) == (True, False, False)
    assert found["spread"] == pytest.approx(factor * np.sqrt(X[:1000].var(axis=0, ddof=1).sum()))
    assert "units have changed" in run("drift m new.npy").stdout


def test_a_change_in_one_feature_s_unit_is_named(rng):
    X = gaussian(rng, 2000, 20)
    model = isotrope.fit(X[1000:], scale="std")
    assert not drift(model, X[:1000] / np.where(np.arange(20) == 7, 100, 1))["fits"]
    assert "column 7 is on another scale" in run("drift m new.npy").stdout


def test_rare_counts_and_uncorrelated_features_are_no_drift(rng):
    X = np.c_[rng.standard_normal((3000, 30)), rng.poisson(0.002, (3000, 5)), np.full(3000, 0.1)]
    X[0, 30] = 40
    assert drift(isotrope.fit(X[1000:]), X[:1000])["fits"]


def printed_refit():
    run(run("drift m new.npy").stdout.splitlines()[-1].removeprefix("  isotrope "))
    return isotrope.load("refitted.safetensors")


@pytest.mark.parametrize(
    "options",
    [
        {"center": False, "normalize": True, "rotate": "random"},
        {"whiten": "pca", "eps": "10%", "scale": "std", "center_rows": True},
        {"center": False, "center_rows": True, "ddof": 0},
        {"whiten": "zca-cor", "missing": "mean"},
        {"whiten": "cholesky", "scale": np.arange(1, 13)},
    ],
    ids=str,
)
def test_the_printed_refit_is_the_fit_of_the_old_and_the_new_rows(rng, options):
    X = gaussian(rng, 800, 12) + 1
    old, new = X[:500], X[500:] + rng.random(12)
    model = isotrope.fit(old, **options)
    drift(model, new)
    aligned = {} if model.whiten in ("zca-cor", "cholesky") else {"rotate": model}
    expected = isotrope.fit(np.r_[old, new], **options | aligned)
    np.testing.assert_allclose(printed_refit().transform(X), expected.transform(X), atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"center": False, "pq_bytes": 8}], ids=str)
def test_the_printed_refit_of_a_few_axes_keeps_an_old_index(rng, options):
    X = gaussian(rng, 3000, 96) + 0.05
    old, queries, new = X[:2000], X[2000:2200], X[2200:] + gaussian(rng, 800, 96) / 2 + 0.1
    model, dtype = isotrope.fit(old, 24, **options), "pq" if options else "int8"
    stored = model.decode(model.transform(old, dtype=dtype), dtype)
    assert not drift(model, new)["fits"]
    refitted, exact = printed_refit(), isotrope.fit(np.r_[old, new], rotate=model, **options)
    assert refitted.n_samples == 2800
    np.testing.assert_allclose(refitted.eigenvalues[:24], exact.eigenvalues[:24], rtol=0.04)
    np.testing.assert_array_equal(refitted.decode(model.transform(old, dtype=dtype), dtype), stored)
    true = searched(old, queries, "float32")
    found, best, of_new_rows_alone = (
        overlap(searched(stored, fitted.transform(queries), "float32"), true)
        for fitted in (refitted, exact, isotrope.fit(new, rotate=model, **options))
    )
    assert found == pytest.approx(best, abs=0.015)
    assert of_new_rows_alone < best - 0.015


@pytest.mark.parametrize("options", [{"n_components": 12}, {"center": False}], ids=str)
def test_vectors_from_another_encoder_get_no_refit(rng, options):
    found = drift(isotrope.fit(gaussian(rng, 900, 64), **options), gaussian(rng, 900, 64))
    assert (found["unrelated"], found["fits"]) == (True, False)
    assert "isotrope " not in run("drift m new.npy").stdout
    assert "another encoder" in refusal("drift m new.npy -o refitted")


def test_a_related_encoder_is_told_from_a_new_topic_by_its_mean(rng):
    X = gaussian(rng, 3000, 128)
    mean, other = 6 * unit(rng.standard_normal((2, 128)))
    model = isotrope.fit(X[1500:] + mean, 32)
    new = np.sqrt(0.2) * X[:1500] + np.sqrt(0.8) * gaussian(rng, 1500, 128)
    assert drift(model, new + other)["unrelated"]
    assert not drift(model, new + mean + other / 3)["unrelated"]


def test_an_aligned_model_says_how_well_the_two_agree(rng):
    X, Y = gaussian(rng, 500, 30), gaussian(rng, 500, 30)
    old = isotrope.fit(X, 5)
    old.save("m")
    np.save("new.npy", Y)
    new = isotrope.fit(Y, 5)
    kept = new.reconstruct(Y) - new.mean
    share = (kept @ old.components.T).var(axis=0).sum() / kept.var(axis=0).sum()
    assert facts(run("fit new.npy -o n --rotate m"))["Agreement"].startswith(f"{share:.1%}")
    assert facts(run("info n"))["Agreement"].startswith(f"{share:.1%}")


def test_many_components_of_few_rows_have_not_drifted(rng):
    X = rng.normal(size=(1200, 200)) / np.arange(5, 205) ** 0.8
    model = isotrope.fit(X[:400], 90)
    assert not compare(model, as_rows(X[400:])).signs
    assert compare(model, as_rows(X[400:, ::-1])).variance_fell
