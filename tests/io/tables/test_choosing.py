import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from isotrope import IsotropeError
from tests.cli.running import read_csv, run

NAMES = [
    "year",
    "Jan",
    "Feb",
    "Dec",
    "nm_400",
    "nm_500",
    "a:b",
    "a",
    "b",
    "x*",
    "xy",
    "m [kg] 1",
    "9:00",
    "9:30",
]


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(12, len(NAMES))), columns=NAMES)


@pytest.mark.parametrize(
    ("columns", "keep", "expected"),
    [
        ("nm_*", (), ["nm_400", "nm_500"]),
        ("NM_?00", (), ["nm_400", "nm_500"]),
        ("nm_[5-9]*", (), ["nm_500"]),
        ("m [kg]*", (), ["m [kg] 1"]),
        ("Jan:Dec", (), ["Jan", "Feb", "Dec"]),
        (["b", "jan:feb", ":Jan"], (), ["b", "Jan", "Feb", "year"]),
        ("9:00:9:30", (), ["9:00", "9:30"]),
        ("a:b", (), ["a:b"]),
        ("x*", (), ["x*"]),
        ("Jan:Dec", "Feb", ["Jan", "Dec"]),
        (["Feb", "nm_*"], ["Jan:Dec", "*500"], ["Feb", "nm_400"]),
        (None, ["year", "nm_400:"], ["Jan", "Feb", "Dec"]),
    ],
)
def test_patterns_and_ranges_choose_in_frames_and_files(frame, tmp_path, columns, keep, expected):
    frame.to_csv(tmp_path / "table.csv", index=False)
    frame.to_parquet(tmp_path / "table.parquet")
    for source in (frame, tmp_path / "table.csv", tmp_path / "table.parquet"):
        rows = isotrope.read(source, columns=columns, keep=keep)
        assert list(rows.layout.names) == expected
        assert_array_equal(rows, frame[expected])


@pytest.mark.parametrize(
    "kind",
    [
        lambda frame: frame,
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda frame: pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2),
    ],
)
def test_a_frame_comes_back_with_its_kept_columns(frame, kind):
    given = kind(frame[NAMES[:4]])
    rows = isotrope.read(given, keep="year")
    result = isotrope.fit(rows, 1).transform(rows)
    assert type(result) is type(given)
    assert_array_equal(np.asarray(result["year"]), frame.year)
    expected = isotrope.PCA(1).fit_transform(frame[NAMES[1:4]].to_numpy())
    assert_allclose(np.asarray(result["pc1"]), expected[:, 0])


def test_a_frame_that_was_read_keeps_its_index_and_its_markers(frame):
    frame.loc[3, "Jan"] = -999
    weights = pd.Series(np.arange(12.0))
    rows = isotrope.read(frame, columns="Jan:Dec", na="-999", missing="drop")
    model = isotrope.fit(rows, sample_weight=weights[::-1])
    assert_allclose(model.mean, np.average(frame[NAMES[1:4]].drop(3), 0, weights.drop(3)))


def test_the_command_line_takes_them_too(frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame[NAMES[:6]].to_csv("table.csv", index=False)
    run("fit table.csv --columns 'Jan:Dec,nm_*' --keep nm_500 -k 1 -o model")
    run("transform model table.csv -o out.csv")
    assert list(read_csv("out.csv")) == ["year", "nm_500", "pc1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "um_*"}, r'no column "um_\*"'),
        ({"keep": "Jan:Nov"}, 'no column "Jan:Nov"'),
        ({"columns": "Dec:Jan"}, "Write it as Jan:Dec"),
        ({"columns": ["a", "b"], "keep": "a"}, "both name"),
        ({"columns": ["a", "a"]}, "twice"),
        ({"sheet": 1}, "does not apply to a frame"),
    ],
)
def test_mistakes_are_named(frame, options, message):
    with pytest.raises(IsotropeError, match=message):
        isotrope.read(frame, **options)


def test_a_mask_is_refused_with_the_way_to_its_names():
    frame = pd.DataFrame(np.eye(3), columns=["a", "b", "c"])
    mask = frame.columns != "b"
    with pytest.raises(IsotropeError, match=r"frame\.columns\[mask\]"):
        isotrope.read(frame, columns=mask)
    assert isotrope.read(frame, columns=frame.columns[mask]).layout.names == ("a", "c")
