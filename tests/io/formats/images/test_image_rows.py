import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import isotrope
from isotrope import IsotropeError
from isotrope._io.formats.images.files import ImageRows


@pytest.fixture
def save(tmp_path):
    def save_all(images, names=None):
        paths = [tmp_path / name for name in names or (f"{i}.png" for i in range(len(images)))]
        for path, pixels in zip(paths, images, strict=True):
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(pixels).save(path)
        return paths

    return save_all


@pytest.fixture
def photos(rng):
    return rng.integers(0, 256, (5, 6, 8, 3), dtype=np.uint8)


def test_each_file_is_a_sample_that_carries_its_name(save, photos):
    rows = pickle.loads(pickle.dumps(isotrope.read(save(photos))))
    assert rows.layout.kind == "image"
    assert_array_equal(np.asarray(rows), photos, strict=True)
    names = [(block.start, block.carried["file"].to_pylist()) for block in rows.blocks(3)]
    assert names == [(0, ["0.png", "1.png", "2.png"]), (3, ["3.png", "4.png"])]
    assert rows.place(2, (1 * 8 + 5) * 3).endswith("2.png, the pixel in row 1 and column 5")


def test_equal_names_in_different_folders_stay_apart(save, photos):
    (block,) = isotrope.read(save(photos[:2], ["cat/1.png", "dog/1.png"])).blocks(9)
    assert block.carried["file"].to_pylist() == ["cat/1.png", "dog/1.png"]


def test_a_grey_file_among_colour_ones_is_read_as_colour(save, photos):
    photos[0] = photos[0, ..., :1]
    paths = save([photos[0, ..., 0], *photos[1:]])
    assert_array_equal(np.asarray(isotrope.read(paths)), photos, strict=True)
    luma = np.asarray(ImageRows(paths, gray=True))
    assert_allclose(luma, photos @ [0.299, 0.587, 0.114], rtol=2**-24)


@pytest.mark.parametrize("odd", [0, 3])
def test_the_file_of_another_size_is_named(save, photos, odd):
    images = list(photos)
    images[odd] = images[odd][:4]
    with pytest.raises(
        IsotropeError, match=rf"(?s){odd}\.png is 8 wide and 4 high, but.*isotrope\.patches"
    ):
        isotrope.read(save(images))


def test_the_file_of_another_depth_is_named(save, photos):
    with pytest.raises(IsotropeError, match=r"0\.png is 16-bit, but .* is 8-bit, like 3 more"):
        isotrope.read(save([photos[0, ..., 0].astype(np.uint16), *photos[1:]]))


def test_a_file_that_changes_after_opening_is_refused(save, photos):
    rows = ImageRows(save(photos))
    save([photos[0, :1]])
    with pytest.raises(IsotropeError, match=r"0\.png: its size or depth changed"):
        np.asarray(rows)


def test_three_full_hd_photographs_are_fitted(tmp_path, rng):
    for index in range(3):
        coarse = Image.fromarray(rng.integers(0, 256, (9, 16, 3), "u1"))
        coarse.resize((1920, 1080)).save(tmp_path / f"{index}.jpg")
    pixels = np.asarray(isotrope.read(tmp_path), float).reshape(3, -1)
    pixels -= pixels.mean(axis=0)
    expected = np.linalg.eigvalsh(pixels @ pixels.T / 2)[-1]
    assert isotrope.fit(tmp_path, 1).eigenvalues[0] == pytest.approx(expected, 1e-4)
