import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import isotrope
from isotrope import IsotropeError

xr = pytest.importorskip("xarray")


@pytest.fixture
def field(rng):
    """Square, so that only names can tell its dimensions apart."""
    coords = {
        "time": pd.date_range("2020-01-01", periods=30),
        "lat": np.linspace(-60.1, 60.1, 4),
        "lon": np.array([0, 90, 180, 270]),
    }
    field = xr.DataArray(rng.normal(size=(30, 4, 4)), coords, name="sst")
    return field.assign_coords(season=("time", np.arange(30) % 4), area=field[0].drop_vars("time"))


def test_a_field_comes_back_with_its_coordinates_from_a_saved_model(field, tmp_path):
    isotrope.fit(field).save(tmp_path / "model")
    model = isotrope.load(tmp_path / "model")
    scores = model.transform(field)
    assert (scores.dims, set(scores.coords)) == (
        ("time", "component"),
        {"time", "season", "component"},
    )
    assert_allclose(
        scores.sel(component="pc2"),
        isotrope.PCA().fit_transform(field.values.reshape(30, -1))[:, 1],
    )
    xr.testing.assert_allclose(
        model.inverse_transform(scores.T).transpose(*field.dims), field.drop_vars("area")
    )
    xr.testing.assert_allclose(model.reconstruct(field), field)
    xr.testing.assert_allclose(model.transform(field[3]), scores[3])


CHANGES = {
    "swapped": lambda field: field.transpose("time", "lon", "lat"),
    "time last": lambda field: field.transpose("lat", "lon", "time"),
    "flipped": lambda field: field.isel(lat=slice(None, None, -1)),
    "rolled": lambda field: field.roll(lon=1, roll_coords=True),
    "float32 labels": lambda field: field.assign_coords(lat=field.lat.astype("f4")),
    "no labels": lambda field: field.drop_vars(["lat", "lon"]).T,
    "dask": lambda field: field.T.chunk(3),
}


@pytest.mark.parametrize("change", CHANGES)
def test_dimensions_and_labels_are_matched_by_name(field, change):
    model, changed = isotrope.fit(field, 3), CHANGES[change](field)
    xr.testing.assert_allclose(model.transform(changed), model.transform(field))
    xr.testing.assert_allclose(
        model.reconstruct(changed), CHANGES[change](model.reconstruct(field))
    )
    joined = isotrope.fit([field[:10], changed.isel(time=slice(10, None))], 3)
    assert_allclose(joined.components, model.components, atol=1e-9)


def test_further_dimensions_count_samples(field):
    model = isotrope.fit(field, 3)
    ensemble = xr.concat([field, -field], "member").transpose("lat", "member", "lon", "time")
    scores = model.transform(ensemble)
    assert scores.dims == ("member", "time", "component")
    xr.testing.assert_allclose(scores[1], model.transform(-field))


@pytest.mark.parametrize("chunked", [False, True])
def test_axis_names_a_dimension(rng, chunked):
    cube = xr.DataArray(rng.normal(size=(3, 5, 3)), {"band": ["r", "g", "b"]}, ("band", "y", "x"))
    model = isotrope.fit(cube.chunk(2) if chunked else cube, 2, axis="band")
    assert (model.axis, model.feature_names) == (0, ["r", "g", "b"])
    scores = model.transform(cube.chunk(2) if chunked else cube)
    assert scores.dims == ("component", "y", "x")
    assert (scores.chunks is not None) == chunked
    assert_allclose(scores, isotrope.fit(cube.values, 2, axis=0).transform(cube.values))
    xr.testing.assert_allclose(model.transform(cube[::-1].T), scores.T)
    assert list(model.inverse_transform(scores).band) == ["r", "g", "b"]


def test_times_as_features_survive_the_file(field, tmp_path):
    isotrope.fit(field, 2, axis="time").save(tmp_path / "model")
    model = isotrope.load(tmp_path / "model")
    assert (
        model.inverse_transform(model.transform(field[::-1]))
        .indexes["time"]
        .equals(field.indexes["time"])
    )


def test_a_model_of_plain_data_takes_a_data_array(rng):
    frame = pd.DataFrame(rng.normal(size=(20, 3)), columns=["a", "b", "c"])
    array = xr.DataArray(frame, dims=("row", "variable"))
    expected = isotrope.fit(frame, 2).transform(frame)
    assert_allclose(isotrope.fit(frame, 2).transform(array[:, ::-1]), expected)
    plain = isotrope.fit(frame.to_numpy(), 2)
    assert_allclose(plain.transform(array), expected)
    xr.testing.assert_allclose(plain.transform(array[4]), plain.transform(array)[4])
    assert plain.reconstruct(array).dims == array.dims
    assert plain.inverse_transform(plain.transform(array)).dims == ("row", "feature")


def test_a_variable_in_a_store_is_not_loaded(field, tmp_path):
    field.to_zarr(tmp_path / "field.zarr", consolidated=False)
    lazy = xr.open_dataarray(tmp_path / "field.zarr", engine="zarr", consolidated=False, cache=True)
    model = isotrope.fit(lazy, 3)
    assert_allclose(model.transform(lazy.T), isotrope.fit(field, 3).transform(field))
    assert not lazy.variable._in_memory


def test_weights_are_matched_by_name(field, rng):
    area, days = 2 + field.lat / 60, xr.DataArray(rng.random(30), [field.time])
    model = isotrope.fit(field, scale=area[::-1], sample_weight=days[::-1])
    plain = isotrope.fit(field.values, scale=area.values[:, None], sample_weight=days.values)
    assert_allclose(model.eigenvalues, plain.eigenvalues)
    noise = 1 + abs(field.area)
    assert_allclose(isotrope.fit(field, scale=noise.T).scale, noise.values.ravel())
    with pytest.raises(IsotropeError, match="scale has the dimensions"):
        isotrope.fit(field, scale=days)


@pytest.mark.parametrize("change", ["swapped", "flipped", "dask"])
def test_land_stays_missing_and_gaps_are_filled(field, change):
    ocean = field.where(field.area > -0.5)
    given = CHANGES[change](ocean).transpose("time", ...)
    model = isotrope.fit(given)
    assert len(model.empty_features) == ocean[0].isnull().sum() > 0
    xr.testing.assert_allclose(model.reconstruct(ocean), ocean)
    gappy = ocean.where(ocean < 2)
    filled = model.impute(gappy)
    xr.testing.assert_equal(filled.isnull(), ocean.isnull())
    xr.testing.assert_equal(filled.where(gappy.notnull()), gappy)


def test_the_layer_matches_by_name(field):
    model = isotrope.fit(field, 3)
    pytest.importorskip("torch")
    layer = isotrope.nn.Projection(model)
    assert_allclose(layer(field.T), model.transform(field))


def test_mistakes_are_named(field):
    model = isotrope.fit(field, 3)
    with pytest.raises(IsotropeError, match=r'"lon" lacks the label 180'):
        model.transform(field.assign_coords(lon=field.lon - 180))
    with pytest.raises(IsotropeError, match="overlaps"):
        model.reconstruct(field, out=field.values)
    with pytest.raises(IsotropeError, match="Rename"):
        model.transform(field.rename(lat="latitude", lon="longitude"))
    with pytest.raises(IsotropeError, match='"time", "lat"'):
        isotrope.fit(field, axis="band")
    with pytest.raises(IsotropeError, match=r"dataset\[name\]"):
        isotrope.fit(field.to_dataset())
    with pytest.raises(IsotropeError, match="dimensions"):
        isotrope.Moments.of(field).merge(isotrope.Moments.of(CHANGES["swapped"](field)))
