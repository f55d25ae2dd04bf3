from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from tests.cli.running import facts, refusal, run


@pytest.fixture
def frame(rng):
    values = rng.normal(size=(60, 1)) * [1, 2, 3] + 0.2 * rng.normal(size=(60, 3))
    values[rng.random(values.shape) < 0.15] = np.nan
    a, b, c = values.T
    count = rng.integers(0, 5, 60)
    return pd.DataFrame({"a": a, "name": "x", "b": b.astype("f"), "count": count, "c": c})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_comes_back_filled_and_otherwise_as_it_was(frame, suffix):
    def read(name):
        return pd.read_csv(name, engine="pyarrow") if "csv" in name else pd.read_parquet(name)

    getattr(frame, f"to_{suffix}")(f"in.{suffix}", index=False)
    getattr(frame.iloc[:, ::-1], f"to_{suffix}")(f"new.{suffix}", index=False)
    summary = facts(run(f"fit in.{suffix} -o m -k 1 --missing iterative"))
    gaps = frame.isna().sum().sum()
    assert f"{gaps} missing cells filled iteratively (converged in" in summary["Preparation"]
    assert f"Filled {gaps} missing" in run(f"impute m new.{suffix} -o out.{suffix}").stderr
    given, filled = read(f"new.{suffix}"), read(f"out.{suffix}")
    pd.testing.assert_frame_equal(filled.mask(given.isna()), given, check_exact=True)
    pd.testing.assert_frame_equal(filled, isotrope.load("m").impute(given))
    assert "completed from the other cells" in run(f"transform m in.{suffix} -o z.csv").stderr
    run(f"report m in.{suffix} -o report.html")
    assert "a whole number of components" in refusal(f"fit in.{suffix} -o m --missing iterative")


WRITTEN = [["1.50", "+2"], ["1e1", "20.0"], ["3", "6.10000000000000000001"], ["-.5", "-1.0E0"]]


@pytest.mark.parametrize("header", ["a,b\n", ""])
@pytest.mark.parametrize("files", ["in.csv", "in.csv again.csv", "-"])
def test_known_cells_keep_their_spelling(header, files):
    text = header + "".join(f"{a},{b}\n" for a, b in [*WRITTEN, ["-999", "NA"]])
    for name in ("in.csv", "again.csv"):
        Path(name).write_text(text)
    run("fit in.csv -o m --missing mean --na=-999")
    run(f"impute m {files} -o out.csv --na=-999", input=text)
    *known, filled = (line.split(",") for line in Path("out.csv").read_text().split()[-5:])
    assert known == WRITTEN
    assert_allclose(np.array(filled, float), np.array(WRITTEN, float).mean(axis=0))


def test_another_notation_is_not_mixed_with_that_of_the_filled_cells():
    Path("in.csv").write_text("a;b\n1.500;2,5\n2.000,5;1\n;4\n7;1,5\n")
    run("fit in.csv -o m --missing mean --decimal ,")
    run("impute m in.csv -o out.csv --decimal ,")
    assert_allclose(pd.read_csv("out.csv").T, [[1500, 2000.5, 3507.5 / 3, 7], [2.5, 1, 4, 1.5]])


def test_a_field_with_land_and_a_file_of_scales(rng):
    field, scale = rng.normal(size=(40, 3, 4)), np.array([[1.0], [2.0], [4.0]])
    field[:, 1, 1:3] = np.nan
    np.save("field.npy", field)
    np.save("scale.npy", scale)
    summary = facts(run("fit field.npy -o m --scale scale.npy"))
    assert summary["Features left out"] == "2, missing in every row"
    assert_array_equal(isotrope.load("m").scale.reshape(3, 4)[:, :1], scale)
    run("transform m field.npy -o z.npy")
    run("inverse m z.npy -o back.npy")
    run("impute m field.npy -o filled.npy")
    run("report m field.npy -o report.html")
    assert_allclose(np.load("back.npy"), field)
    assert_array_equal(np.load("filled.npy"), field)


def test_a_table_of_scales_is_matched_by_name(frame):
    frame.to_csv("in.csv", index=False)
    pd.DataFrame({"c": [4], "b": [3], "count": [1], "a": [2]}).to_csv("scale.csv", index=False)
    run("fit in.csv -o m --scale scale.csv --missing drop")
    assert_array_equal(isotrope.load("m").scale, [2, 3, 1, 4])
    assert "not std, maxabs or an existing file" in refusal("fit in.csv -o m --scale sd")
