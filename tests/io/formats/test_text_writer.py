import csv
import datetime
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import isotrope
from isotrope._io.formats.text_writer import writer

FORMULAS = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", "-SUM(A1)", " =A1", "\t=A1", "'=A1"]
FORMULAS += ["+A1", "-a1", "-A1-B1", "-x_Y-z", "-5-3", "-1\n+A1", "+1 A1", "-E1"]
ORDINARY = ["-5", "+5", "-1.5e+10", "-24%", "-1,234.5", "-$5", "007", "a=b", "'tis", "'-5", "-"]


def written(*tables, **options):
    file = io.BytesIO()
    with writer(file, **options) as write:
        for table in tables:
            write(table)
    return file.getvalue()


def cells_of(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))


def read_back(folder, content):
    path = folder / "out.csv"
    path.write_bytes(content)
    return isotrope.read(path)


def test_formulas_stay_text_and_ordinary_cells_are_exact():
    header, *rows = cells_of(written(pa.table({"-name": FORMULAS + ORDINARY})))
    assert header == ["'-name"]
    assert [cell for [cell] in rows] == [f"'{cell}" for cell in FORMULAS] + ORDINARY


@pytest.mark.parametrize("delimiter", [",", "\t"])
@settings(max_examples=20)
@given(st.lists(st.text("=+-@'\"#,; \t\r\nab", max_size=5) | st.sampled_from(FORMULAS), min_size=1))
def test_any_carried_text_reads_back_unchanged(tmp_path_factory, delimiter, labels):
    scores = np.arange(len(labels)) + 0.5
    table = pa.table({"=user id": labels, "pc1": scores, "pc2": -scores})
    rows = read_back(tmp_path_factory.mktemp("csv"), written(table, delimiter=delimiter))
    [block] = rows.blocks(1000)
    assert rows.layout.names == ("pc1", "pc2")
    assert block.carried.to_pydict() == {"=user id": labels}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_round_trip_across_tables(tmp_path, rng, dtype):
    values = (rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500)).astype(dtype)
    content = written(*(pa.table({"pc1": part}) for part in np.split(values, [0, 200])))
    assert_array_equal(np.asarray(read_back(tmp_path, content))[:, 0].astype(dtype), values)


def test_other_types_are_written_as_text():
    columns = {
        "id": [2**63 - 1, None],
        "day": [datetime.date(2024, 1, 31), None],
        "tags": [["a", "b"], None],
        "kind": pa.array(["=x", "y"]).dictionary_encode(),
    }
    assert cells_of(written(pa.table(columns)))[1:] == [
        ["9223372036854775807", "2024-01-31", "['a', 'b']", "'=x"],
        ["", "", "", "y"],
    ]
