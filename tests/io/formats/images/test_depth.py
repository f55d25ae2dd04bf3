import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import isotrope
from isotrope import IsotropeError, Moments, patches
from tests.cli.running import refusal, run


@pytest.fixture
def pixels(rng, tmp_path, monkeypatch):
    """One picture, which is also saved at three depths."""
    monkeypatch.chdir(tmp_path)
    pixels = rng.integers(0, 256, (24, 24), np.uint8)
    Image.fromarray(pixels).save("8.png")
    Image.fromarray(pixels.astype("u2") * 257).save("16.png")
    Image.fromarray(pixels / np.float32(255)).save("float.tif")
    return pixels


def test_a_saved_model_refuses_another_depth(pixels):
    isotrope.fit(patches("8.png", 3), whiten="zca").save("model")
    model, deep = isotrope.load("model"), pixels.astype("u2") * 257
    for image in ("16.png", "float.tif", deep, pixels / 255):
        with pytest.raises(IsotropeError, match="are 8-bit"):
            model.transform_image(image)
        with pytest.raises(IsotropeError, match="are 8-bit"):
            model.derive(2).transform(patches(image, 3))
    with pytest.raises(IsotropeError, match="are 16-bit"):
        model.transform(deep[:3, :3])


def test_values_on_the_models_scale_pass_in_any_type(pixels):
    model = isotrope.fit(patches("8.png", 3), whiten="zca")
    rescaled = np.asarray(isotrope.read("16.png"))[0] / 257
    for image in (pixels, pixels.astype("f4"), pixels.tolist(), rescaled):
        assert_allclose(model.transform_image(image), model.transform_image("8.png"), atol=1e-4)
    of_floats = isotrope.fit(patches(pixels.astype(float), 3), whiten="zca")
    assert_allclose(of_floats.transform_image("8.png"), model.transform_image("8.png"), atol=1e-4)


def test_a_model_of_fractions_refuses_an_8_bit_file(pixels):
    model = isotrope.fit(patches(pixels / 255, 3), whiten="zca")
    assert model.transform_image("float.tif").shape == pixels.shape
    with pytest.raises(IsotropeError, match=r"8\.png are 8-bit"):
        model.transform_image("8.png")


@pytest.mark.usefixtures("pixels")
def test_the_parts_of_one_fit_share_their_depth():
    parts = [patches("8.png", 3), patches("16.png", 3, gray=True)]
    for data in (parts, [Moments.of(part) for part in parts], ["8.png", "16.png"]):
        with pytest.raises(IsotropeError, match="16-bit"):
            isotrope.fit(data)


@pytest.mark.usefixtures("pixels")
@pytest.mark.parametrize("options", ["--patch 3 --whiten zca", "--patch 3", "other.png"])
def test_the_command_refuses_another_depth(options):
    Image.new("L", (24, 24)).save("other.png")
    run(f"fit 8.png {options} -o model")
    run("transform model 8.png -o fine.npy")
    assert "are 16-bit" in refusal("transform model 16.png -o out.npy")


def test_twelve_bits_are_not_sixteen(pixels, tmp_path):
    (tmp_path / "12.pgm").write_bytes(
        b"P5 24 24 4095\n" + (pixels.astype("u2") * 16).astype(">u2").tobytes()
    )
    rows = patches("12.pgm", 3)
    model = isotrope.fit(rows, whiten="zca")
    assert_allclose(model.transform(np.asarray(rows)), model.transform(rows))
    with pytest.raises(IsotropeError, match="are 12-bit"):
        model.transform_image("16.png")
