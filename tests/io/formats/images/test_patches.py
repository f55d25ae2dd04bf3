import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.stats import chisquare

import isotrope
from isotrope import IsotropeError, patches
from tests.cli.running import refusal, run

pairs = st.tuples(st.integers(1, 5), st.integers(1, 5))


def sliced(images, size, stride):
    return np.array(
        [
            image[y : y + size[0], x : x + size[1]]
            for image in images
            for y in range(0, image.shape[0] - size[0] + 1, stride[0])
            for x in range(0, image.shape[1] - size[1] + 1, stride[1])
        ]
    )


def numbered(*shapes):
    """Images in which every pixel has a value of its own."""
    return [1000 * i + np.arange(np.prod(shape)).reshape(shape) for i, shape in enumerate(shapes)]


@given(size=pairs, stride=pairs, channels=st.sampled_from([(), (3,), (6,)]))
def test_the_grid_equals_plain_slicing(size, stride, channels):
    images = numbered((5, 9, *channels), (11, 6, *channels))
    rows = patches(images, size, stride=stride)
    expected = sliced(images, size, stride)
    assert (rows.shape, rows.layout.kind) == (expected.shape, "patch")
    assert_array_equal(np.asarray(rows), expected, strict=True)


@given(block=st.integers(1, 60), count=st.none() | st.integers(1, 300))
def test_blocks_are_full_and_their_size_changes_nothing(block, count):
    rows = patches(numbered(*[(4, 5)] * 12), 2, count)
    blocks = list(rows.blocks(block))
    assert [part.start for part in blocks] == list(range(0, rows.n_rows, block))
    assert_array_equal(np.concatenate([part.values for part in blocks]), np.reshape(rows, (-1, 4)))


@pytest.mark.parametrize("count", [1, 20, 40, 51, 60, 150])
def test_no_patch_repeats_until_all_are_drawn(count):
    images = numbered((5, 7), (11, 6))
    every = [patch.tobytes() for patch in sliced(images, (3, 3), (1, 1))]
    drawn = [patch.tobytes() for patch in np.asarray(patches(images, 3, count))]
    tally = [drawn.count(patch) for patch in every]
    assert sum(tally) == len(drawn) == count
    assert max(tally) - min(tally) <= 1


@pytest.mark.parametrize("count", [10, 40])
def test_positions_are_uniform_over_all_images(count):
    images = numbered((5, 7), (11, 6))
    corners = [np.asarray(patches(images, 3, count, seed=seed))[:, 0, 0] for seed in range(200)]
    tally = np.unique(corners, return_counts=True)[1]
    assert len(tally) == 51
    assert chisquare(tally).pvalue > 0.001


def test_count_with_stride_draws_from_the_grid():
    corners = np.asarray(patches(numbered((6, 6)), 2, count=4, stride=4))[:, 0, 0]
    assert sorted(corners) == [0, 4, 24, 28]


def test_memory_does_not_grow_with_the_positions():
    vast = np.broadcast_to(np.uint8(7), (10**6, 10**6))
    drawn, grid = patches(vast, 4, count=1000), patches(vast, 4, stride=1)
    tracemalloc.start()
    totals = np.asarray(drawn).sum(), next(grid.blocks(1000)).values.sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert totals == (7 * 16 * 1000,) * 2
    assert peak < 5e6


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((8, 8), (4, 4, 4)),
        ((8, 8, 1), (4, 4, 4)),
        ((8, 8, 3), (4, 4, 4, 3)),
        ((8, 8, 4), (4, 4, 4, 4)),
        ((3, 8, 8), (12, 4, 4)),
        ((2, 8, 8, 5), (8, 4, 4, 5)),
    ],
)
def test_the_axes_of_an_array_are_read_as_documented(shape, expected):
    assert np.asarray(patches(np.zeros(shape), 4)).shape == expected


@pytest.mark.parametrize("tensor", [False, True])
def test_channels_first_images_give_the_patches_of_channels_last_ones(rng, tensor):
    convert = pytest.importorskip("torch").from_numpy if tensor else np.asarray
    images = rng.random((5, 8, 6, 3))
    first, expected = convert(images.transpose(0, 3, 1, 2)), sliced(images, (2, 2), (2, 2))
    for source in (first, list(first)):
        assert_array_equal(patches(source, 2), expected)
        assert_array_equal(patches(source, 2, channels_first=True), expected)
    assert_array_equal(patches(convert(images), 2), expected)
    assert_array_equal(patches(first[0], 2, channels_first=True), expected[:12])
    assert patches(first, 2, channels_first=False).shape == (20, 2, 2, 6)
    assert patches(first[0], 2, channels_first=False).shape == (36, 2, 2)


@pytest.mark.parametrize("shape", [(3, 8, 8), (2, 16, 8, 8), (2, 3, 4, 4)])
def test_a_tensor_whose_channels_are_in_doubt_is_refused(shape):
    tensor = pytest.importorskip("torch").zeros(shape)
    with pytest.raises(IsotropeError, match="channels_first=True"):
        patches(tensor, 2)
    assert patches(tensor, 2, channels_first=True).shape[1:] == (2, 2, shape[-3])


def test_files_and_arrays_give_the_same_patches(tmp_path, rng):
    images = rng.integers(0, 256, (3, 9, 12, 3), dtype=np.uint8)
    images[1] = images[1, ..., :1]
    paths = [tmp_path / f"{index}.PNG" for index in range(3)]
    for path, pixels in zip(paths, [images[0], images[1, ..., 0], images[2]], strict=True):
        Image.fromarray(pixels).save(path)
    (tmp_path / "README.md").write_text("Three photos")
    for source in (images, list(images), tmp_path, str(tmp_path), paths, isotrope.read(paths)):
        rows = pickle.loads(pickle.dumps(patches(source, 3)))
        assert_array_equal(np.asarray(rows), sliced(images, (3, 3), (3, 3)), strict=True)


@pytest.mark.parametrize("count", [2, 200])
def test_gray_is_the_luma_of_the_same_patches(rng, count):
    image = rng.integers(0, 256, (20, 20, 3), dtype=np.uint8)
    luma = np.asarray(patches(image, 4, count, gray=True))
    assert luma.dtype == np.float32
    assert_allclose(luma, np.asarray(patches(image, 4, count)) @ [0.299, 0.587, 0.114], rtol=2**-24)


def test_gray_lays_an_rgba_array_over_white():
    assert (np.asarray(patches(np.zeros((4, 4, 4), np.uint8), 2, gray=True)) == 255).all()


@pytest.mark.parametrize("count", [None, 400])
def test_a_bad_value_is_traced_to_its_pixel(count):
    images = np.zeros((3, 10, 12))
    images[2, 7, 5] = np.nan
    rows = patches(images, (2, 3), count)
    row, feature = np.argwhere(np.isnan(np.asarray(rows).reshape(-1, 6)))[0]
    assert rows.place(row, feature) == "image 2 of the array, the pixel in row 7 and column 5"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"size": 0}, "size must be a whole number"),
        ({"size": 2.5}, "size must be a whole number"),
        ({"size": (2, 2, 3)}, "size must be one number or a pair"),
        ({"count": 0}, "count must be"),
        ({"count": 10**15}, "memory to draw"),
        ({"stride": -1}, "stride must be"),
        ({"seed": None}, "seed must be"),
        ({"images": []}, "no images"),
        ({"images": None}, "type object"),
        ({"images": np.zeros(9)}, r"shape of the array is \(9,\)"),
        ({"images": np.zeros((8, 8), complex)}, "complex"),
        ({"images": np.ma.masked_all((8, 8))}, "masked"),
        ({"images": [np.zeros((8, 8)), np.zeros((8, 1))]}, r"does not fit in images\[1\]"),
        ({"images": [np.zeros((8, 8), t) for t in ("u2", "u1", "u1")]}, r"images\[0\] is 16-bit"),
        ({"images": [np.zeros((8, 8, c)) for c in (3, 3, 5)]}, r"images\[2\] is 5-channel"),
        ({"images": [np.zeros((8, 8, 5))], "gray": True}, "5 channels"),
        ({"images": np.full((8, 8, 4), 255.0), "gray": True}, "alpha channel"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(IsotropeError, match=cause):
        patches(**{"images": np.zeros((8, 8)), "size": 2, **arguments})


def test_a_folder_passes_over_labels_but_not_unreadable_photos(tmp_path):
    (tmp_path / "labels.csv").write_text("file,label\n")
    with pytest.raises(IsotropeError, match="holds no images"):
        patches(tmp_path, 2)
    Image.new("L", (4, 4)).save(tmp_path / "a.png")
    assert patches(tmp_path, 2).n_rows == 4
    (tmp_path / "b.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(IsotropeError, match=r"b\.HEIC: it is not a PNG"):
        patches(tmp_path, 2)


def test_a_file_of_images_is_cut_from_the_command_line(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    images = rng.random((5, 8, 4, 3))
    np.save("a.npy", images.transpose(0, 3, 1, 2))
    run("fit a.npy --patch 2 --channels-first -o m")
    assert_allclose(isotrope.load("m").mean.ravel(), sliced(images, (2, 2), (2, 2)).mean(0).ravel())
    run("fit a.npy --patch 2 --no-channels-first -o m")
    assert isotrope.load("m").n_features == 16
    assert "--patch" in refusal("fit a.npy --channels-first")


@pytest.mark.parametrize("shape", [(4, 9, 8), (4, 9, 8, 3)])
def test_several_images_are_whitened_one_by_one(rng, shape):
    images = rng.integers(0, 256, shape, "u1")
    model = isotrope.fit(patches(images, 3, stride=1), whiten="zca")
    whitened = model.transform_image(images)
    assert whitened.shape == shape
    assert_allclose(whitened[2, 1, 1], model.transform(images[2, :3, :3])[1, 1], atol=1e-4)
    first, second = model.transform_image([images[0], images[1, :5]])
    assert_array_equal(first, whitened[0])
    assert_array_equal(second, model.transform_image(images[1, :5]))
