import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import isotrope
from isotrope import IsotropeError, Moments
from tests.support import gaussian, reference_pca


@pytest.fixture
def X(rng):
    return gaussian(rng, 300, 4) + 1e6


@pytest.mark.parametrize("center_rows", [False, True])
def test_saved_parts_fit_as_their_rows_would(X, tmp_path, center_rows):
    for number, part in enumerate(np.split(X, [1, 3, 3, 150])):
        Moments.of(part, center_rows).save(tmp_path / f"{number}.part")
    expected = reference_pca(X, center_rows=center_rows, scale="maxabs").eigenvalues[:3]
    files = sorted(tmp_path.iterdir())
    for source in (tmp_path, files, [isotrope.load(file) for file in files]):
        assert_allclose(isotrope.fit(source, scale="maxabs").eigenvalues[:3], expected, rtol=1e-8)


def test_columns_are_matched_by_name(X):
    frame = pd.DataFrame(X, columns=list("abcd"))
    merged = Moments.of(frame[:100]).merge(Moments.of(frame[100:][list("dbac")]))
    assert (merged.n_samples, merged.feature_names) == (300, list("abcd"))
    assert_allclose(isotrope.fit(merged).components, reference_pca(X).components, atol=1e-8)


def test_parts_that_disagree_are_refused(X):
    frame = pd.DataFrame(X, columns=list("abcd"))
    for other, cause in [
        (Moments.of(X[:, :3]), r"shape \(3,\), not \(4,\)"),
        (Moments.of(X, center_rows=True), "center_rows"),
        (Moments.of(frame.rename(columns={"c": "z"})), 'no column "c"'),
    ]:
        with pytest.raises(IsotropeError, match=cause):
            Moments.of(frame).merge(other)


def test_options_that_need_the_rows_are_refused(X):
    for options in ({"center_rows": True}, {"sample_weight": np.ones(300)}, {"solver": "gram"}):
        with pytest.raises(IsotropeError, match="moments"):
            isotrope.fit(Moments.of(X), **options)


def test_files_that_are_not_distinct_moments_are_refused(X, tmp_path):
    part, model, rows = (tmp_path / name for name in ("part", "model", "rows.npy"))
    Moments.of(X).save(part), isotrope.fit(X).save(model), np.save(rows, X)
    for other, cause in [(part, "twice"), (model, "is a model"), (rows, "not a moments file")]:
        with pytest.raises(IsotropeError, match=cause):
            isotrope.fit([part, other])


def test_a_model_remembers_that_its_moments_dropped_rows(rng, tmp_path):
    X = rng.standard_normal((40, 3))
    X[0, 1] = np.nan
    isotrope.Moments.of(X[:20], missing="drop").save(tmp_path / "part")
    model = isotrope.fit([isotrope.Moments.of(X[20:]), tmp_path / "part"])
    assert_allclose(model.transform(X), isotrope.fit(X, missing="drop").transform(X))


@pytest.mark.parametrize("n", [3, 30])
def test_saved_or_pickled_moments_do_not_tell_rows_with_the_same_moments_apart(rng, tmp_path, n):
    X = np.c_[np.ones(n), rng.normal(size=(n, 60)) * np.geomspace(1e-6, 1e6, 60)]
    # A reflection that leaves the mean alone gives other rows with the same scatter.
    normal = rng.normal(size=(n, 1))
    normal -= normal.mean()
    mirrored = X - 2 * normal @ (normal.T @ (X - X.mean(axis=0))) / (normal.T @ normal)
    Moments.of(X).save(tmp_path / "first")
    Moments.of(mirrored).save(tmp_path / "second")
    first, second = load_file(tmp_path / "first"), load_file(tmp_path / "second")
    sizes = np.abs(X).max(axis=0)
    for name in ("factor", "origin"):
        assert_allclose(first[name] / sizes, second[name] / sizes, atol=1e-9)
    assert (X[0] - X.mean(axis=0))[-1:].tobytes()[2:] not in pickle.dumps(Moments.of(X))
    expected = reference_pca(X).eigenvalues[: n - 1]
    assert_allclose(isotrope.fit(tmp_path / "first").eigenvalues[: n - 1], expected, rtol=1e-6)


def test_a_piece_without_weight_adds_nothing(X, tmp_path):
    Moments.of(X[:5] + 9, sample_weight=np.zeros(5)).save(tmp_path / "empty")
    model = isotrope.fit([tmp_path / "empty", Moments.of(X)], scale="maxabs")
    assert_allclose(model.eigenvalues, reference_pca(X, scale="maxabs").eigenvalues, rtol=1e-8)
