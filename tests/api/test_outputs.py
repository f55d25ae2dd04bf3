"""Rotation, unit length and narrow types."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import orthogonal_procrustes

import isotrope
from isotrope import IsotropeError
from tests.support import covariance, gaussian, in_blocks

DTYPES = ["float32", "float16", "int8", "int4", "bit"]


@pytest.fixture
def X(rng):
    return gaussian(rng, 400, 24) + rng.standard_normal(24)


def test_unit_length_is_the_last_step(X):
    plain = isotrope.fit(X, 7, whiten="pca").transform(X)
    model = isotrope.fit(X, 7, whiten="pca", normalize=True)
    assert_allclose(model.transform(X), plain / np.linalg.norm(plain, axis=1, keepdims=True))
    assert_allclose(model.reconstruct(X), isotrope.fit(X, 7).reconstruct(X))
    assert_allclose(isotrope.outliers(model, X).q, isotrope.outliers(isotrope.fit(X, 7), X).q)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("center", [False, True])
def test_a_zero_row_stays_zero(X, dtype, center):
    model = isotrope.fit(X.astype(dtype), 7, center=center, normalize=True, rotate="random")
    Z = model.transform(np.stack([model.mean, X[0]]).astype(dtype))
    assert_allclose(np.linalg.norm(Z, axis=1), [0, 1], rtol=1e-6)


@pytest.mark.parametrize("size", [1e-28, 1e28])
def test_lengths_whose_squares_are_out_of_range(X, size):
    rows = (X * size).astype(np.float32)
    Z = isotrope.fit(rows, 7, normalize=True).transform(rows)
    assert_allclose(Z, isotrope.fit(X, 7, normalize=True).transform(X), atol=1e-4)


def test_a_random_rotation_keeps_dot_products_and_spreads_the_variance(rng):
    X = gaussian(rng, 1000, 64, condition=1e3)
    plain = isotrope.fit(X)
    before, after = plain.transform(X), isotrope.fit(X, rotate="random", seed=3).transform(X)
    assert_allclose(after @ after.T, before @ before.T, atol=1e-10)
    assert after.var(axis=0).max() < 5 * after.var(axis=0).min()
    assert_allclose(plain.derive(rotate="random", seed=3).transform(X), after)
    assert not np.allclose(plain.derive(rotate="random", seed=4).transform(X), after)
    white = plain.derive(whiten="pca", rotate="random")
    assert_allclose(covariance(white.transform(X)), np.eye(64), atol=1e-9)
    assert_allclose(white.inverse_transform(white.transform(X)), X, atol=1e-10)


@pytest.mark.parametrize("earlier", [{}, {"rotate": "random"}, {"center": True}], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"whiten": "pca-cor"}, {"center": False}, {"center_rows": True}], ids=str
)
def test_lining_up_is_procrustes_on_the_new_rows(X, options, earlier):
    old, rows = isotrope.fit(X[:200], 6, **options | earlier), X[200:] * 1.5 + 0.3
    plain = isotrope.fit(rows, 6, ddof=0, **options).transform(rows)
    rotation, _ = orthogonal_procrustes(plain, old.transform(rows))
    model = isotrope.fit(rows, rotate=old, ddof=0, **options)
    assert_allclose(model.transform(rows), plain @ rotation, atol=1e-8)


def test_a_lined_up_model_shares_the_levels_and_stays_lined_up(X, tmp_path):
    old = isotrope.fit(X[:300], 6, rotate="random", normalize=True)
    isotrope.fit(X, rotate=old, normalize=True).save(tmp_path / "model")
    model = isotrope.load(tmp_path / "model")
    assert model.levels.int8_step == old.levels.int8_step
    assert_array_equal(model.levels.int4_start, old.levels.int4_start)
    assert_allclose(model.derive(normalize=False).matrix, model.matrix, atol=1e-12)
    assert model.derive(normalize=False).levels.int8_step != old.levels.int8_step
    assert_allclose(model.derive(rotate=None).matrix, isotrope.fit(X, 6).matrix)


@pytest.mark.parametrize("whiten", [None, "pca-cor", "zca", "cholesky"])
@pytest.mark.parametrize("center_rows", [False, True])
def test_the_matrix_is_the_linear_part(X, whiten, center_rows):
    model = isotrope.fit(X[:20], whiten=whiten, eps=0.1, center_rows=center_rows)
    assert_allclose((X - model.mean) @ model.matrix, model.transform(X), atol=1e-10)
    assert not model.matrix.flags.writeable


def test_a_matrix_that_no_memory_holds_is_refused(rng):
    with pytest.raises(IsotropeError, match="1,000,000 × 1,000,000"):
        _ = isotrope.fit(rng.random((3, 10**6)), whiten="zca").matrix


@pytest.mark.parametrize(
    "options",
    [{}, {"center": False}, {"rotate": "random"}, {"whiten": "zca"}, {"whiten": "cholesky"}],
    ids=str,
)
@pytest.mark.parametrize("normalize", [False, True])
def test_the_levels_cover_the_outputs_and_little_more(X, options, normalize):
    model = isotrope.fit(X, normalize=normalize, **options)
    Z, codes = model.transform(X), model.transform(X, dtype="int8")
    assert codes.dtype == np.int8
    assert abs(codes).max() > 64
    assert abs(codes * model.levels.int8_step - Z).max() <= 0.5001 * model.levels.int8_step


@pytest.mark.parametrize(("dtype", "error"), [("float16", 1e-3), ("int8", 0.03), ("int4", 0.13)])
@pytest.mark.parametrize("center", [False, True])
def test_the_inverse_decodes(X, dtype, error, center):
    model = isotrope.fit(X, 7, rotate="random", center=center)
    codes, expected = model.transform(X, dtype=dtype), model.reconstruct(X)
    restored = model.inverse_transform(codes)
    assert (restored - expected).std() < error * expected.std(axis=0).mean()
    assert_allclose(model.inverse_transform(codes[0]), restored[0], atol=1e-5)
    assert_allclose(model.inverse_transform(in_blocks(codes, 99)), restored, atol=1e-5)
    assert_allclose(model.inverse_transform(codes.tolist(), dtype=dtype), restored, atol=1e-5)
    frame = model.transform(pd.DataFrame(X), dtype=dtype)
    assert_allclose(model.inverse_transform(frame.astype(float)), restored, atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_container_gets_the_same_codes(X, dtype):
    dask, torch = pytest.importorskip("dask.array"), pytest.importorskip("torch")
    model = pickle.loads(pickle.dumps(isotrope.fit(X, 11, rotate="random", normalize=True)))
    expected = model.transform(X, dtype=dtype)
    names = [f"x{i}" for i in range(24)]
    results = [
        model.transform(in_blocks(X, 33), dtype=dtype),
        model.transform(sparse.csr_array(X), dtype=dtype),
        model.transform(X, np.empty_like(expected, order="F"), dtype),
        model.transform(torch.from_numpy(X), dtype=dtype).numpy(),
        model.transform(dask.from_array(X, (150, 24)), dtype=dtype).compute(),
        model.transform(pd.DataFrame(X, columns=names), dtype=dtype).to_numpy(),
        model.transform(pl.DataFrame(X, names), dtype=dtype).to_numpy(),
        np.stack(model.transform(pa.table({"v": list(X)}), dtype=dtype)["v"].to_numpy()),
        np.stack([model.transform(x, dtype=dtype) for x in X]),
    ]
    for result in results:
        assert_array_equal(result, expected, strict=True)


def test_small_integers_under_the_outputs_own_names_are_no_codes(X):
    model, scores = isotrope.fit(X, 2), pd.DataFrame({"pc1": [1, 0], "pc2": [0, 3]}, dtype="int8")
    assert_allclose(model.inverse_transform(scores), model.inverse_transform(scores * 1.0), 1e-5)


def test_a_missing_row_stays_missing_or_is_refused(X):
    X[5, 2] = np.nan
    model = isotrope.fit(X, 4, missing="drop", normalize=True)
    assert np.isnan(model.transform(X, dtype="float16")).any(axis=1).nonzero()[0] == [5]
    for dtype in DTYPES[2:]:
        with pytest.raises(IsotropeError, match="Row 5 has a missing cell"):
            model.transform(X, dtype=dtype)


def named(X, names):
    return pd.DataFrame(X[:, : len(names)], columns=list(names))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda m, X: m.transform(X, dtype="int16"), "dtype is 'int16'"),
        (lambda m, X: m.transform(X * 1e6, dtype=np.float16), "too large for its type"),
        (lambda m, X: m.transform(X, np.empty((400, 9)), "int8"), "writable int8"),
        (lambda m, X: m.inverse_transform(m.transform(X, dtype="bit")), "only the signs"),
        (lambda m, X: m.derive(2).inverse_transform(np.ones((3, 1), "u1")), "int4 or bit"),
        (lambda m, X: m.derive(normalize=True).inverse_transform(X[:, :9]), "Normalised outputs"),
        (lambda m, X: m.derive(rotate="model"), "not known"),
        (lambda m, X: m.derive(rotate=np.eye(9)), "not known"),
        (lambda m, X: m.derive(seed=-1), "seed must be"),
        (lambda m, X: m.derive(whiten="zca", rotate="random"), "rotation of its own"),
        (lambda m, X: isotrope.fit(X, 8, rotate=m), "has 9 outputs"),
        (lambda m, X: isotrope.fit(X[:, :20], rotate=m), r"shape \(24,\)"),
        (lambda m, X: isotrope.fit(named(X, "ab"), rotate=isotrope.fit(named(X, "ba"))), "order"),
        (
            lambda m, X: isotrope.fit(
                X.reshape(-1, 4, 6), whiten="zca", normalize=True
            ).transform_image(X),
            "convolution cannot",
        ),
    ],
)
def test_refusals(X, attempt, message):
    with pytest.raises(IsotropeError, match=message):
        attempt(isotrope.fit(X, 9), X)


@pytest.mark.parametrize(("factor", "center_rows"), [(1000, False), (1, True)])
def test_levels_are_not_taken_over_from_other_units(rng, factor, center_rows):
    X, scale = rng.normal(size=(300, 6)) + 100 * rng.normal(size=(300, 1)), np.arange(1.0, 7)
    old = isotrope.fit(X, 3, scale=scale)
    assert isotrope.fit(X[:200], scale=scale, rotate=old).levels.int8_step == old.levels.int8_step
    new = isotrope.fit(X, scale=factor * scale, center_rows=center_rows, rotate=old)
    assert np.abs(new.transform(X, dtype="int8")).max() > 50


def test_a_model_of_other_outputs_is_refused_before_a_stream_is_used_up(rng):
    X = rng.normal(size=(300, 6))
    stream = iter(np.split(X, 10))
    with pytest.raises(isotrope.IsotropeError, match="has 4 outputs, and this one would have 2"):
        isotrope.fit(stream, 2, rotate=isotrope.fit(X, 4))
    assert len(list(stream)) == 9


def test_a_mirrored_field_is_not_lined_up(rng):
    xarray = pytest.importorskip("xarray")
    field = xarray.DataArray(
        rng.normal(size=(50, 3, 4)), {"lat": [-10, 0, 10]}, ("time", "lat", "lon")
    )
    with pytest.raises(isotrope.IsotropeError, match="coordinates differ"):
        isotrope.fit(field.isel(lat=slice(None, None, -1)), rotate=isotrope.fit(field, 3))


@pytest.mark.parametrize("options", [{}, {"whiten": "cholesky"}])
@pytest.mark.parametrize("method", ["transform", "reconstruct"])
def test_a_dropped_row_is_missing_as_a_whole(options, method):
    X = np.random.default_rng(0).normal(size=(200, 40))
    X[0, -1] = np.nan
    is_missing = np.isnan(getattr(isotrope.fit(X, missing="drop", **options), method)(X))
    assert is_missing[0].all()
    assert not is_missing[1:].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"whiten": "pca"}, {"rotate": "random"}])
def test_a_sparse_row_at_the_mean_has_no_direction(dtype, options):
    rng = np.random.default_rng(0)
    rows = (rng.random((200, 30)) * (rng.random((200, 30)) < 0.4)).astype(dtype)
    model = isotrope.fit(rows, 9, missing="mean", normalize=True, **options)
    rows[0], rows[1], rows[2] = np.nan, model.mean, model.mean + 1e-4 * model.components[0]
    outputs = model.transform(sparse.csr_array(rows))
    assert not outputs[:2].any()
    assert_allclose(outputs, model.transform(rows), atol=1e-3)
