import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from sklearn.datasets import load_sample_image

import isotrope


@pytest.fixture(scope="module")
def photo():
    return load_sample_image("china.jpg")


def neighbour_correlation(image):
    return np.corrcoef(image[:, 1:].ravel(), image[:, :-1].ravel())[0, 1]


@pytest.mark.parametrize("size", [(5, 5), (4, 6)])
@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(
    ("count", "options"),
    [(2000, {}), (2000, {"center_rows": True}), (2000, {"n_components": 4}), (8, {"scale": "std"})],
)
def test_each_pixel_is_the_centre_of_its_whitened_patch(photo, size, colour, count, options):
    image = (photo if colour else photo[..., 1])[200:240, 100:150].astype(float)
    model = isotrope.fit(isotrope.patches(image, size, count), whiten="zca", eps="1%", **options)
    windows = sliding_window_view(image, model.sample_shape)
    whitened = model.transform(windows.reshape(-1, *model.sample_shape))
    top, left = size[0] // 2, size[1] // 2
    expected = whitened[:, top, left].reshape(windows.shape[:2] + image.shape[2:])
    result = model.transform_image(image)
    assert result.shape == image.shape
    inner = result[top : top + len(expected), left : left + expected.shape[1]]
    assert_allclose(inner, expected, atol=1e-9)


def test_whitening_decorrelates_a_photographs_neighbouring_pixels(photo):
    model = isotrope.fit(isotrope.patches(photo, 12, 10_000, gray=True), whiten="zca")
    assert neighbour_correlation(photo.mean(axis=2)) > 0.9
    assert abs(neighbour_correlation(model.transform_image(photo))) < 0.3


def test_images_of_any_size_are_whitened_without_seams(photo):
    model = isotrope.fit(isotrope.patches(photo[..., 0], 5, 500), whiten="zca")
    tall = np.tile(photo[:100, :, 0], (40, 1))
    result = model.transform_image(tall)
    assert_allclose(result[100:-200], result[200:-100], atol=1e-4)
    assert model.transform_image(tall[:1, :2]).shape == (1, 2)


def test_unsuitable_models_and_images_are_refused(photo):
    model = isotrope.fit(isotrope.patches(photo, 4, 500), whiten="zca")
    with pytest.raises(isotrope.IsotropeError, match="Only a ZCA model"):
        model.derive(whiten="pca").transform_image(photo)
    with pytest.raises(isotrope.IsotropeError, match="row 0, column 0 is NaN"):
        model.transform_image(photo * np.nan)
    with pytest.raises(isotrope.IsotropeError, match="3 channels"):
        model.transform_image(photo.transpose(2, 0, 1))
