import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import isotrope
from isotrope import figures
from isotrope._report.survey import Survey
from tests.support import gaussian

N = 30
TEXT = {
    "town": [f"town{i}" for i in range(N)],
    "notes": [f"secret{i}" for i in range(N)],
    "kind": ["a", "b"] * (N // 2),
    "contact": [f"P {i} <p{i}@example.org>" for i in range(N)],
    "user_id": [f"p{i}@example.org" for i in range(N)],
    "Home address": [f"{i} High St" for i in range(N)],
    "birth date": [f"1980-01-{i + 1:02}" for i in range(N)],
    "sample_id": [f"S{i}" for i in range(N)],
    "": [f"name{i}" for i in range(N)],
}


@pytest.fixture
def frame(rng):
    return pd.DataFrame(gaussian(rng, N, 2), columns=["x", "y"]).assign(**TEXT)


def first_label(data, **options):
    points = Survey(isotrope.fit(data), data, **options).points
    return points["name"][points["position"].argmin()]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (["town", "x", "y", "notes"], "town0"),
        (["", "x", "y", "notes"], "name0"),
        (["x", "y", "notes"], "row 1"),
        (["kind", "notes", "x", "y", "birth date"], "row 1"),
        (["x", "y", "notes", "sample_id"], "S0"),
        (["contact", "x", "y", "user_id", "sample_id"], "S0"),
        (["Home address", "x", "y"], "row 1"),
    ],
    ids=str,
)
def test_only_row_names_an_id_or_the_first_column_label_rows(
    frame, tmp_path, suffix, columns, expected
):
    path = tmp_path / f"table{suffix}"
    (frame[columns].to_csv if suffix == ".csv" else frame[columns].to_parquet)(path, index=False)
    assert first_label(path) == expected


def test_an_index_labels_rows_unless_it_holds_addresses(frame):
    assert first_label(frame.set_index("town")) == "town0"
    assert first_label(frame.set_index(["kind", "town"])) == "('a', 'town0')"
    assert first_label(frame.set_index("user_id")) == "S0"
    assert first_label(frame.set_index(["kind", "user_id"])) == "S0"
    assert first_label(frame[["x", "y"]].set_axis(range(70, 70 + N))) == "row 70"
    phones = pd.Index(range(5550100, 5550100 + N), name="phone")
    assert first_label(frame[["x", "y"]].set_axis(phones)) == "row 0"


def test_an_address_far_down_a_column_is_left_out(rng, tmp_path):
    frame = pd.DataFrame({"id": [*map(str, range(300)), "p@example.org"], "x": rng.random(301)})
    isotrope.report(isotrope.fit(frame), tmp_path / "report.html", frame)
    text = (tmp_path / "report.html").read_text("utf-8")
    assert "row 300" in text
    assert "example.org" not in text


def test_label_chooses_any_column_or_none(frame):
    assert first_label(frame, label="user_id") == "p0@example.org"
    assert first_label(frame.set_index("user_id"), label="user_id") == "p0@example.org"
    assert first_label(frame, label=frame["notes"][::-1]) == "secret0"
    assert first_label(frame.set_index("town"), label="none") == "row 0"
    drawn = figures.scores(isotrope.fit(frame), frame, label="town").findobj(Text)
    assert set(TEXT["town"]) <= {text.get_text() for text in drawn}


def test_colours_follow_their_index_and_their_mask(frame):
    model = isotrope.fit(frame)
    points = Survey(model, frame, color=frame["kind"][::-1]).points
    assert list(points["colour"]) == list(frame["kind"][points["position"]])
    points = Survey(model, frame, color=np.ma.masked_equal(np.arange(N), 7)).points
    assert list(points["position"][points["colour"] == ""]) == [7]
    with pytest.raises(isotrope.IsotropeError, match="The index of color"):
        figures.scores(model, frame, color=frame["kind"].set_axis(range(1, N + 1)))
