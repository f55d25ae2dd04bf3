from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.running import write_csv
from tests.support import gaussian


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table(rng):
    """The features a, b and c of table.csv, which also has ids and names."""
    X = gaussian(rng, 40, 3) + 5
    rows = [[f"{i:03}", *x, f"name {i}"] for i, x in enumerate(X.tolist())]
    write_csv("table.csv", ["id", "a", "b", "c", "name"], rows)
    return X


@pytest.fixture
def photos(rng):
    """Colour images of mixed sizes under photos/, by name."""
    Path("photos/inner").mkdir(parents=True)
    Path("photos/labels.txt").write_text("not an image")
    shapes = {"a.png": (20, 30, 3), "inner/a.png": (25, 18, 3)}
    pixels = {name: rng.integers(0, 256, shape, np.uint8) for name, shape in shapes.items()}
    for name, image in pixels.items():
        Image.fromarray(image).save(Path("photos", name))
    return pixels
