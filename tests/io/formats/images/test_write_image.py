import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from isotrope import IsotropeError, read
from isotrope._io.formats.images.writing import write_image


def read_image(path):
    return np.asarray(read(path))[0]


@pytest.mark.parametrize(
    "shape", [(9, 7), (9, 3), (1, 1), (9, 7, 3), (3, 3, 3), (1, 4, 3), (4, 1, 3)]
)
@pytest.mark.parametrize(("name", "load"), [("a.NPY", np.load), ("a.tif", read_image)])
def test_values_survive_exactly(tmp_path, rng, shape, name, load):
    pixels = np.asfortranarray(rng.normal(size=shape), np.float32)
    write_image(tmp_path / name, pixels)
    assert_array_equal(load(tmp_path / name), pixels, strict=True)


def test_pillow_reads_the_grey_tiff(tmp_path, rng):
    pixels = rng.normal(size=(9, 7)).astype(np.float32)
    write_image(tmp_path / "a.tiff", pixels)
    with Image.open(tmp_path / "a.tiff") as image:
        assert_array_equal(np.asarray(image), pixels, strict=True)


def test_png_is_stretched_whatever_the_outliers(tmp_path):
    ramp = np.linspace(-1e-3, 1e-3, 3000).reshape(25, 40, 3)
    ramp[-1, -1, -1] = 1e6
    write_image(tmp_path / "a.png", ramp)
    assert_allclose(read_image(tmp_path / "a.png").ravel(), np.linspace(0, 255, 3000), atol=2)


def test_flat_images_show_what_little_they_hold(tmp_path):
    pixels = np.zeros((40, 40))
    write_image(tmp_path / "a.png", pixels)
    assert (read_image(tmp_path / "a.png") == 128).all()
    pixels[3, 4] = 0.1
    write_image(tmp_path / "a.png", pixels)
    assert_array_equal(read_image(tmp_path / "a.png"), 255 * (pixels > 0))


@pytest.mark.parametrize(
    ("name", "pixels", "cause"),
    [
        ("a.jpg", np.ones((4, 4)), r"\.npy or \.tif"),
        ("a.tif", np.ones((4, 4, 5)), "shape"),
        ("a.png", np.full((4, 4), np.nan), "NaN"),
    ],
)
def test_a_refusal_leaves_no_file(tmp_path, name, pixels, cause):
    with pytest.raises(IsotropeError, match=cause):
        write_image(tmp_path / name, pixels)
    assert not list(tmp_path.iterdir())
