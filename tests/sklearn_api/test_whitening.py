import numpy as np
import pytest
from numpy.testing import assert_allclose

from isotrope import IsotropeError, Whitening
from tests.support import covariance, gaussian


@pytest.mark.parametrize("method", ["zca", "pca", "zca-cor", "pca-cor", "cholesky"])
def test_each_method_whitens_and_inverts(rng, method):
    X = gaussian(rng, 100, 6) + 5
    whitening = Whitening(method=method)
    Z = whitening.fit_transform(X)
    assert whitening.model_.whiten == method
    assert_allclose(covariance(Z), np.eye(6), atol=1e-10)
    assert_allclose(whitening.inverse_transform(Z), X)


def test_images_keep_their_shape_and_come_out_as_float32(rng):
    images = rng.integers(0, 256, (200, 4, 4, 3), np.uint8)
    whitening = Whitening().fit(images)
    white = whitening.transform(images)
    assert (white.shape, white.dtype) == (images.shape, np.float32)
    assert_allclose(whitening.inverse_transform(white), images, atol=1e-2)


def test_missing_cells_can_be_filled(rng):
    X = gaussian(rng, 50, 3)
    X[4, 1] = np.nan
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    assert_allclose(Whitening(missing="mean").fit_transform(X), Whitening().fit_transform(filled))


@pytest.mark.parametrize("method", [None, "ZCA"])
def test_an_unknown_method_is_refused_by_its_own_name(rng, method):
    with pytest.raises(IsotropeError, match="method is"):
        Whitening(method=method).fit(gaussian(rng, 10, 2))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_any_axis_may_hold_the_features(rng, axis, method):
    rows = gaussian(rng, 120, 3)
    X = np.moveaxis(rows.reshape(6, 20, 3), -1, axis)
    whitening = getattr(Whitening(axis=axis), method)(X)
    white = np.moveaxis(Whitening().fit_transform(rows).reshape(6, 20, 3)[:2, :7], -1, axis)
    fewer = np.moveaxis(rows.reshape(6, 20, 3)[:2, :7], -1, axis)
    assert_allclose(whitening.transform(fewer), white)
    assert_allclose(whitening.inverse_transform(white), fewer)
    assert whitening.n_features_in_ == 3
