import numpy as np
import pandas as pd
from click.testing import CliRunner
from PIL import Image

import isotrope
from isotrope._cli import main


def report(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)])


def test_a_table_is_coloured_by_a_carried_column(rng, tmp_path):
    data, model, page = tmp_path / "plants.csv", tmp_path / "m.safetensors", tmp_path / "r.html"
    frame = pd.DataFrame(rng.random((20, 3)), columns=list("abc"))
    frame.assign(id=range(100, 120), kind=["fern", "moss"] * 10).to_csv(data, index=False)
    isotrope.fit(data).save(model)

    mistaken = report(model, data, "--color", "genus", "-o", page)
    assert mistaken.exit_code == 1
    assert 'no column "genus"' in mistaken.stderr
    assert not page.exists()

    assert report(model, data, "--color", "kind", "-o", page).exit_code == 0
    assert "<title>103 · moss</title>" in page.read_text("utf-8")
    assert "<h1>PCA report: plants.csv</h1>" in page.read_text("utf-8")


def test_photographs_are_cut_into_the_models_patches(rng, tmp_path):
    photo, model, page = tmp_path / "p.png", tmp_path / "m.safetensors", tmp_path / "r.html"
    Image.fromarray(rng.integers(256, size=(20, 24, 3), dtype=np.uint8)).save(photo)
    isotrope.fit(isotrope.patches(photo, 4, count=200), whiten="zca").save(model)
    assert report(model, photo, "-o", page).exit_code == 0
    assert "Of 30 rows" in page.read_text("utf-8")
    assert ">ZCA whitening</text>" in page.read_text("utf-8")
