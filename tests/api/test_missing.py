"""missing="iterative" and `impute`, against the algorithm as Josse and Husson (2016) give it."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import isotrope
from isotrope import IsotropeError


def with_missing_cells(rng, n=150, d=9, k=2, share=0.2, noise=0.3):
    whole = rng.normal(size=(n, k)) @ rng.normal(size=(k, d)) + noise * rng.normal(size=(n, d))
    whole = whole * rng.uniform(0.5, 3, d) + rng.normal(size=d)
    return np.where(rng.random((n, d)) < share, np.nan, whole), whole


def published(X, k, scale):
    """Fill with means, then refill from the SVD with shrunken singular values until it settles."""
    (n, d), gaps = X.shape, np.isnan(X)
    filled = np.where(gaps, np.nanmean(X, axis=0), X)
    for _ in range(20_000):
        mean, spread = filled.mean(axis=0), filled.std(axis=0) if scale else 1
        left, s, right = np.linalg.svd((filled - mean) / spread, full_matrices=False)
        noise = n * d / min(d, n - 1) * (s[k:] ** 2).sum() / ((n - 1 - k) * (d - k))
        shrunken = s[:k] - min(noise, s[k] ** 2) / s[:k]
        fitted = left[:, :k] * shrunken @ right[:k] * spread + mean
        before, filled = filled, np.where(gaps, fitted, X)
        if np.abs(filled - before).max() < 1e-9:
            return filled
    raise AssertionError


@pytest.mark.parametrize("scale", [None, "std"])
@pytest.mark.parametrize(
    ("shape", "solver"),
    [((150, 9), "auto"), ((150, 9), "qr"), ((25, 60), "auto"), ((200, 60), "krylov")],
)
def test_the_filled_table_is_that_of_the_published_algorithm(rng, shape, solver, scale):
    X, _ = with_missing_cells(rng, *shape)
    model = isotrope.fit(X, 2, missing="iterative", scale=scale, solver=solver)
    filled = model.impute(X)
    assert_allclose(filled, published(X, 2, scale), atol=1e-3)
    assert model.converged
    assert model.n_filled == np.isnan(X).sum()
    assert model.plan.passes < 20 * isotrope.fit(filled, 2, solver=solver).plan.passes
    complete = isotrope.fit(filled, 2, scale=scale)
    assert_allclose(model.eigenvalues[:2], complete.eigenvalues[:2], rtol=1e-6)
    assert_allclose(model.transform(X), model.transform(filled), atol=1e-9)
    assert_allclose(model.reconstruct(X), model.reconstruct(filled), atol=1e-9)
    assert_allclose(isotrope.outliers(model, X).q, isotrope.outliers(model, filled).q, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"center_rows": True}, {"center": False}])
def test_rows_without_noise_are_recovered(rng, options):
    whole = rng.normal(size=(120, 2)) @ rng.normal(size=(2, 14))
    whole += 10 * rng.normal(size=(120, 1)) * ("center_rows" in options)
    X = np.where(rng.random(whole.shape) < 0.15, np.nan, whole)
    model = isotrope.fit(X, 2, missing="iterative", **options)
    assert model.converged
    assert_allclose(model.impute(X), whole, atol=2e-3)


def test_every_source_gives_one_model(rng, tmp_path):
    da = pytest.importorskip("dask.array")
    X, _ = with_missing_cells(rng, 60)
    counts = rng.integers(1, 4, len(X))
    repeated = X.repeat(counts, axis=0)
    np.save(tmp_path / "x.npy", repeated)
    expected = isotrope.fit(repeated, 2, missing="iterative").impute(X)
    sources = [tmp_path / "x.npy", da.from_array(repeated, (50, 9)), sparse.csr_array(repeated)]
    models = [isotrope.fit(it, 2, missing="iterative") for it in (*sources, repeated.astype("f"))]
    for model in (*models, isotrope.fit(X, 2, missing="iterative", sample_weight=counts)):
        assert_allclose(model.impute(X), expected, atol=1e-3)
    assert_allclose(models[0].impute(da.from_array(X, (25, 9))).compute(), expected, atol=1e-3)
    assert_allclose(models[0].impute(sparse.csc_array(X)).toarray(), expected, atol=1e-3)


def test_the_completion_outlasts_saving_and_deriving(rng, tmp_path):
    X, _ = with_missing_cells(rng)
    model = isotrope.fit(X, 2, missing="iterative")
    model.save(tmp_path / "m")
    copies = isotrope.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))
    for other in (*copies, model.derive(5, whiten="pca-cor")):
        assert_array_equal(other.impute(X), model.impute(X))
    white = model.derive(5, whiten="pca").transform(X)
    assert_allclose(np.cov(white.T), np.eye(5), atol=1e-8)
    estimator = isotrope.Whitening(2, method="pca", missing="iterative")
    assert_allclose(estimator.fit_transform(X), white[:, :2], atol=1e-8)


def test_long_doubles_are_filled_as_doubles_are(rng):
    X = with_missing_cells(rng)[0]
    wide = X.astype(np.longdouble)  # On Windows this equals float64, yet numpy.linalg refuses it.
    expected = isotrope.fit(X, 2, missing="iterative").transform(X)
    assert_allclose(isotrope.fit(wide, 2, missing="iterative").transform(wide), expected, atol=1e-8)


def test_a_fit_that_is_cut_short_says_so(rng, monkeypatch, tmp_path):
    monkeypatch.setattr("isotrope._solvers.iterative._MOST_FITS", 2)
    isotrope.fit(with_missing_cells(rng)[0], 2, missing="iterative").save(tmp_path / "m")
    model = isotrope.load(tmp_path / "m")
    assert not model.converged
    assert "not converged" in repr(model)


def test_what_cannot_be_done_is_refused_with_the_reason(rng, tmp_path):
    X, whole = with_missing_cells(rng)
    for data, k, reason in [
        (X, None, "a whole number of components"),
        (X, 0.9, "a whole number of components"),
        (X, 9, "fewer than 9"),
        (iter([X]), 2, "only once"),
        (isotrope.Moments.of(whole), 2, "these are moments"),
    ]:
        with pytest.raises(IsotropeError, match=reason):
            isotrope.fit(data, k, missing="iterative")
    with pytest.raises(IsotropeError, match="cannot estimate a row"):
        isotrope.export(isotrope.fit(X, 2, missing="iterative"), tmp_path / "m.onnx")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("missing", ["drop", "mean", "iterative"])
def test_known_cells_keep_their_bits(rng, dtype, missing):
    X = with_missing_cells(rng)[0].astype(dtype).reshape(-1, 3, 3)
    X[0, 0, 0], X[1] = -0.0, np.nan
    before, known = X.copy(), ~np.isnan(X)
    model = isotrope.fit(X, 2, missing=missing)
    filled = model.impute(X)
    assert filled[known].tobytes() == X[known].tobytes()
    assert np.isfinite(filled).all()
    assert_array_equal(X, before)
    assert_allclose(filled[1].ravel(), model.mean, atol=1e-2)
    assert_allclose(model.impute(X[5]), filled[5], rtol=1e-3)


@pytest.mark.parametrize("container", [lambda it: it, pl.from_pandas, pa.Table.from_pandas])
def test_a_table_keeps_its_columns_their_order_and_their_types(rng, container):
    frame = pd.DataFrame(with_missing_cells(rng, d=4)[0], columns=list("abcd")).astype(
        {"b": "float32"}
    )
    frame["count"] = rng.integers(0, 9, len(frame))
    frame["d"] = frame["d"].round().astype("Int64")
    model = isotrope.fit(frame, 2, missing="iterative")
    expected = model.impute(frame.to_numpy(float, na_value=np.nan))
    given = container(frame.assign(name="x")[["d", "count", "name", "c", "b", "a"]])
    filled = model.impute(given)
    assert type(filled) is type(given)
    filled = filled if isinstance(filled, pd.DataFrame) else filled.to_pandas()
    assert list(filled) == ["d", "count", "name", "c", "b", "a"]
    assert list(filled.dtypes[["a", "b", "count", "d"]]) == [
        "float64",
        "float32",
        "int64",
        "float64",
    ]
    assert_allclose(filled[list(frame)], expected, rtol=1e-6)
    assert_array_equal(filled["a"][frame["a"].notna()], frame["a"].dropna())


def test_cells_are_filled_along_a_feature_axis(rng):
    X, _ = with_missing_cells(rng)
    recording = X.reshape(10, 15, 9).transpose(0, 2, 1)
    model = isotrope.fit(recording, 2, missing="iterative", axis=1)
    filled = model.impute(recording).transpose(0, 2, 1).reshape(X.shape)
    assert_allclose(filled, published(X, 2, None), atol=1e-3)
    assert_allclose(model.impute(X[0]), filled[0])


def test_memory_does_not_grow_with_the_rows(rng, tmp_path):
    def peak(copies):
        np.save(tmp_path / f"{copies}.npy", np.tile(X, (copies, 1)))
        tracemalloc.start()
        isotrope.fit(tmp_path / f"{copies}.npy", 1, missing="iterative", memory="1MB")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    X, _ = with_missing_cells(rng, 2500, 64, 1, share=0.002)
    assert peak(12) < 1.3 * peak(3)


def test_messages_keep_the_numbers_of_columns_after_an_empty_one(rng):
    X = rng.normal(size=(20, 4))
    X[:, 0] = np.nan
    with pytest.raises(isotrope.IsotropeError, match="for column 3"):
        isotrope.fit(X, scale=[1, 1, 1, 0])


def test_wide_sparse_rows_are_filled_with_their_weighted_means(rng):
    sparse = pytest.importorskip("scipy.sparse")
    X = rng.normal(size=(3000, 5)) * (rng.random((3000, 5)) < 0.2)
    X[:, 4] = 0.1
    X[rng.random(X.shape) < 0.05] = np.nan
    weights, wide = rng.uniform(1, 2, len(X)), sparse.csr_array(X)
    wide.resize(len(X), 100_000)
    model = isotrope.fit(wide, 1, missing="mean", sample_weight=weights, scale="std")
    expected = np.ma.average(np.ma.masked_invalid(X), axis=0, weights=weights)
    np.testing.assert_allclose(model.mean[:5], expected, rtol=1e-12)
    assert model.scale[4] == 1


@pytest.mark.parametrize("missing", ["drop", "mean", "iterative"])
def test_sparse_rows_with_an_empty_feature_give_what_dense_ones_do(rng, missing):
    sparse = pytest.importorskip("scipy.sparse")
    X = rng.normal(size=(200, 6)) * (rng.random((200, 6)) < 0.5)
    X[:, 2] = X[7, 0] = np.nan
    model, stored = isotrope.fit(X, 1, missing=missing), sparse.csr_array(X)
    np.testing.assert_allclose(model.transform(stored), model.transform(X), atol=1e-9)
    np.testing.assert_array_equal(stored.toarray(), X)


def test_a_model_remembers_the_codes_for_missing_values(rng, tmp_path):
    frame = pd.DataFrame(rng.integers(50, size=(30, 3)), columns=["height", "mass", "age"])
    frame.iloc[1, 2] = -999
    frame.to_csv(tmp_path / "all.csv", index=False)
    frame[:3].to_csv(tmp_path / "few.csv", index=False)
    frame[:3].to_parquet(tmp_path / "few.parquet")
    rows = isotrope.read(tmp_path / "all.csv", na=["-999"])
    isotrope.fit(rows, 2, missing="mean").save(tmp_path / "model")
    model = isotrope.load(tmp_path / "model")
    expected = model.transform(frame[:3].replace(-999, np.nan).to_numpy())
    for data in tmp_path / "few.csv", tmp_path / "few.parquet", frame[:3]:
        assert_allclose(model.transform(data), expected)
