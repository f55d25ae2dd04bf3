"""Features that are missing in every row, and scales that the caller gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from isotrope import IsotropeError, Moments

LAND = np.isin(np.arange(12), [0, 5, 6]).reshape(3, 4)


@pytest.fixture
def ocean(rng):
    X = rng.normal(size=(80, 3)) @ rng.normal(size=(3, 12)) + 0.3 * rng.normal(size=(80, 12)) + 5
    return np.where(LAND, np.nan, X.reshape(80, 3, 4))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"whiten": "zca", "eps": "10%", "center_rows": True},
        {"whiten": "zca-cor"},
        {"whiten": "cholesky"},
        {"missing": "drop", "n_components": 3},
        {"missing": "mean", "n_components": 3, "center_rows": True},
        {"missing": "iterative", "n_components": 3, "scale": "std"},
    ],
)
def test_a_field_with_land_gives_what_its_ocean_alone_gives(ocean, options, tmp_path):
    if "missing" in options:
        ocean[::7, 0, 1] = np.nan
    sea = ocean[:, ~LAND]
    isotrope.fit(ocean, **options).save(tmp_path / "m")
    model, expected = isotrope.load(tmp_path / "m"), isotrope.fit(sea, **options)
    assert_array_equal(model.empty_features, [0, 5, 6])
    assert_allclose(model.eigenvalues, expected.eigenvalues, atol=1e-9)
    assert_allclose(model.derive(2, whiten="pca").eps, expected.derive(2, whiten="pca").eps)
    outputs, wanted = model.transform(ocean), expected.transform(sea)
    pairs = [
        (model.inverse_transform(outputs), expected.inverse_transform(wanted)),
        (model.reconstruct(ocean), expected.reconstruct(sea)),
        (model.impute(ocean), expected.impute(sea)),
    ]
    if "whiten" in options:
        pairs.append((outputs.reshape(ocean.shape), wanted))
    else:
        assert_allclose(outputs, wanted, atol=1e-8)
    for field, flat in pairs:
        assert np.isnan(field[:, LAND]).all()
        assert_allclose(field[:, ~LAND], flat, atol=1e-8)
    assert_allclose(model.transform(np.where(LAND, 99.0, ocean)), outputs, atol=1e-8)
    ours, theirs = isotrope.outliers(model, ocean), isotrope.outliers(expected, sea)
    assert_allclose([ours.t2, ours.q], [theirs.t2, theirs.q], atol=1e-7)
    assert_array_equal(ours.flags, theirs.flags)


@pytest.mark.parametrize("missing", ["error", "drop"])
def test_land_is_left_out_of_every_source(ocean, missing, tmp_path):
    da = pytest.importorskip("dask.array")
    np.save(tmp_path / "x.npy", ocean)
    Moments.of(ocean[:30], missing=missing).save(tmp_path / "part")
    parts = [tmp_path / "part", Moments.of(iter([ocean[30:]]), missing=missing)]
    expected = np.linalg.eigvalsh(np.cov(ocean[:, ~LAND].T))[::-1]
    streams = iter(np.split(ocean, 8)), da.from_array(ocean, (30, 3, 4))
    for source in (tmp_path / "x.npy", *streams, parts):
        model = isotrope.fit(source, missing=missing)
        assert_allclose(model.eigenvalues, expected)
        assert model.n_samples == 80


def test_a_feature_that_starts_late_is_not_empty(rng):
    X = rng.normal(size=(400_000, 4))
    X[:, 0], X[:390_000, 2] = np.nan, np.nan
    expected = isotrope.fit(X[390_000:, 1:]).eigenvalues
    parts = [Moments.of(part, missing="drop") for part in np.split(X, 2)]
    for source in (X, iter(np.split(X, 40)), parts):
        model = isotrope.fit(source, missing="drop")
        assert_allclose(model.eigenvalues, expected)
        assert (model.n_dropped, list(model.empty_features)) == (390_000, [0])
    for source, place in (X, "row 0, column 2"), (iter(np.split(X, 40)), r"row \d+, column 2"):
        with pytest.raises(IsotropeError, match=place):
            isotrope.fit(source)
    with pytest.raises(IsotropeError, match="column 2 is missing"):
        Moments.of(X[:9]).merge(Moments.of(X[-9:]))


def test_a_gap_in_the_ocean_is_still_refused(ocean):
    model = isotrope.fit(ocean, 2)
    ocean[3, 2, 1] = np.nan
    for work in (isotrope.fit, model.transform, lambda X: isotrope.outliers(model, X)):
        with pytest.raises(IsotropeError, match=r"1 cell is missing \(NaN\), at row 3, column 9"):
            work(ocean)


def test_a_given_scale_divides_each_feature(ocean, tmp_path):
    by_latitude = np.array([[1.0], [2.0], [5.0]])
    whole = np.where(LAND, np.nan, by_latitude)
    expected = isotrope.fit((ocean / by_latitude)[:, ~LAND], 3)
    for scale in (by_latitude, whole, whole.ravel().tolist()):
        for source in (ocean, Moments.of(ocean)):
            isotrope.fit(source, 2, scale=scale).save(tmp_path / "m")
            model = isotrope.load(tmp_path / "m").derive(3)
            assert_allclose(model.eigenvalues, expected.eigenvalues)
    assert_allclose(model.transform(ocean), expected.transform((ocean / whole)[:, ~LAND]))
    assert {model.options: 1}[model.options]


def test_a_series_of_scales_is_matched_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(30, 3)), columns=list("abc"))
    scale = pd.Series({"c": 4, "a": 2, "b": 3})
    assert_array_equal(isotrope.fit(frame, scale=scale).scale, [2, 3, 4])
    assert_array_equal(isotrope.Whitening(scale=[2, 3, 4]).fit(frame).scale_, [2, 3, 4])
    for bad, reason in [
        (scale.drop("b"), '"b"'),
        ([1, 0, 1], 'is 0.0 for column "b"'),
        ([1, 2], r"has shape \(2,\)"),
        ("given", "not known"),
    ]:
        with pytest.raises(IsotropeError, match=reason):
            isotrope.fit(frame, scale=bad)


def test_a_data_array_of_scales_is_matched_by_its_dimensions(ocean):
    xr = pytest.importorskip("xarray")
    square = ocean[:, :, 1:]
    field = xr.DataArray(square, {"lat": [0, 30, 60]}, ("time", "lat", "lon"))
    scale = 1 / np.sqrt(np.cos(np.radians(field.lat)))
    model = isotrope.fit(field, 2, scale=scale[::-1])
    assert_allclose(model.eigenvalues, isotrope.fit(square / scale.values[:, None]).eigenvalues)
    gappy = field.where(field < 7).transpose("lon", "time", "lat")
    filled = model.impute(gappy)
    xr.testing.assert_identical(filled.where(gappy.notnull()), gappy)
    assert filled.isnull().sum() == field.isnull().sum() < gappy.isnull().sum()


@pytest.mark.parametrize("whiten", [None, "zca"])
def test_the_layer_and_onnx_leave_land_out_too(ocean, whiten, tmp_path):
    torch, runtime = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    model, given = isotrope.fit(ocean, whiten=whiten), torch.tensor(ocean, requires_grad=True)
    layer = isotrope.nn.Projection(model)
    outputs = layer(given)
    assert_allclose(outputs.detach(), model.transform(ocean), atol=1e-9)
    assert_allclose(layer.inverse(outputs).detach(), ocean)
    outputs.nansum().backward()
    assert given.grad.isfinite().all()
    isotrope.export(model, tmp_path / "m.onnx")
    session = runtime.InferenceSession(tmp_path / "m.onnx")
    assert_allclose(session.run(None, {"input": ocean.astype("f")})[0], outputs.detach(), atol=1e-4)
    with pytest.raises(IsotropeError, match="cannot leave out the 3 features"):
        isotrope.nn.Projection(isotrope.fit(ocean, center_rows=True))
    assert_allclose(model.transform(given.detach()), outputs.detach(), atol=1e-9)
