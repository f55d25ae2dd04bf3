import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from isotrope import IsotropeError, read
from isotrope._base.layout import Layout
from isotrope._io.recognise import as_rows
from isotrope._io.target import refuse_overwrite
from isotrope._io.write import write_rows
from tests.support import symlink

X = np.arange(24, dtype=np.float32).reshape(6, 4) / 7
SCORES = Layout((4,), ("pc1", "pc2", "pc3", "pc4"))
TABLE = pa.table(
    {"id": ["007", "-a1", "x,y", "d", "e", "f"], **dict(zip("abcd", X.T, strict=True))}
)


def copy(data, path, layout=SCORES, size=4):
    rows = as_rows(data)

    def produce(write):
        for block in rows.blocks(size):
            write(block)

    return write_rows(path, rows.schema, layout, np.float32, produce)


def test_npy_keeps_the_sample_shape_and_counts_rows_at_the_end(tmp_path):
    assert copy(iter([X] * 200), tmp_path / "x.NPY", Layout((2, 2))) == 1200
    assert_array_equal(
        np.load(tmp_path / "x.NPY"), np.tile(X, (200, 1)).reshape(-1, 2, 2), strict=True
    )


@pytest.mark.parametrize("name", ["x.parquet", "x.csv", "x.tsv", "x.csv.gz", "x.TSV.GZ"])
def test_a_table_gives_one_column_for_each_result(tmp_path, name):
    assert copy(TABLE, tmp_path / name) == 6
    if name == "x.parquet":
        frame = pd.read_parquet(tmp_path / name)
    else:
        frame = pd.read_csv(tmp_path / name, sep="\t" if "tsv" in name.lower() else ",")
    assert list(frame) == ["id", *SCORES.names]
    # In text, an apostrophe keeps a spreadsheet from taking -a1 for a formula.
    second = "-a1" if name == "x.parquet" else "'-a1"
    assert frame["id"].tolist() == ["007", second, "x,y", "d", "e", "f"]
    assert_array_equal(frame.iloc[:, 1:].to_numpy(np.float32), X)


@pytest.mark.parametrize(
    ("data", "names"),
    [(X, ["vector"]), (pa.table({"emb": X.tolist(), "id": range(6)}), ["id", "emb"])],
)
def test_vectors_and_arrays_give_one_list_column(tmp_path, data, names):
    copy(data, tmp_path / "x.parquet")
    table = pq.read_table(tmp_path / "x.parquet")
    assert table.column_names == names
    assert table.schema.types[-1] == pa.list_(pa.float32(), 4)
    assert_array_equal(read(tmp_path / "x.parquet"), X)


def test_parquet_is_written_in_several_row_groups(tmp_path):
    values = np.arange(10_000_000, dtype=np.float32).reshape(-1, 500)
    copy(values, tmp_path / "x.parquet", Layout((500,)), size=1000)
    assert pq.read_metadata(tmp_path / "x.parquet").num_row_groups > 1
    assert np.array_equal(read(tmp_path / "x.parquet"), values)


def test_no_rows_give_a_valid_file(tmp_path):
    for name in ("x.npy", "x.parquet", "x.csv"):
        assert copy(TABLE[:0], tmp_path / name) == 0
    assert np.load(tmp_path / "x.npy").shape == (0, 4)
    assert pd.read_parquet(tmp_path / "x.parquet").shape == (0, 5)
    assert pd.read_csv(tmp_path / "x.csv").shape == (0, 5)


def test_a_dash_is_standard_output(capsysbinary, tmp_path):
    copy(TABLE, "-")
    copy(TABLE, tmp_path / "x.csv")
    assert capsysbinary.readouterr().out == (tmp_path / "x.csv").read_bytes()


def test_an_unknown_suffix_is_refused_before_reading(tmp_path):
    with pytest.raises(IsotropeError, match=r"how to write .*x.xyz"):
        write_rows(tmp_path / "x.xyz", as_rows(X).schema, SCORES, np.float32, pytest.fail)


MISHAP = """
import os, resource, signal, sys
import numpy as np
from isotrope._io.recognise import as_rows
from isotrope._io.write import write_rows

path, mishap = sys.argv[1:]
rows = as_rows(np.random.default_rng(0).random((4000, 8)))
if mishap == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

def produce(write):
    for block in rows.blocks(500):
        write(block)
    if mishap != "full":
        signal.raise_signal(getattr(signal, mishap))

signal.signal(signal.SIGINT, signal.default_int_handler)
write_rows(path, rows.schema, rows.layout, rows.dtype, produce)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a limit on file size")
@pytest.mark.parametrize("name", ["x.npy", "x.parquet", "x.csv.gz"])
@pytest.mark.parametrize("mishap", ["SIGKILL", "SIGINT", "full"])
def test_a_mishap_leaves_the_old_file_whole(tmp_path, name, mishap):
    path = tmp_path / name
    path.write_bytes(b"old")
    run = subprocess.run([sys.executable, "-c", MISHAP, path, mishap], capture_output=True)
    assert path.read_bytes() == b"old"
    if mishap == "full":
        last_error = run.stderr.split(b"Exception ignored")[0].splitlines()[-2]
        assert b"IsotropeError: Could not write" in last_error
    else:
        assert run.returncode == -getattr(signal, mishap)
    if mishap != "SIGKILL":
        assert list(tmp_path.iterdir()) == [path]


@pytest.fixture
def shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for name in ("in/a.npy", "in/model.safetensors"):
        (tmp_path / name).touch()
    symlink(tmp_path / "soft.npy", "in/a.npy")
    (tmp_path / "hard.npy").hardlink_to("in/a.npy")
    symlink(tmp_path / "alias", "in")


@pytest.mark.usefixtures("shards")
@pytest.mark.parametrize("output", ["in/a.npy", "in/../in/a.npy", "soft.npy", "hard.npy"])
@pytest.mark.parametrize("inputs", ["in/a.npy", "in", "in/*.npy", ["-", "alias"]])
def test_an_input_is_not_overwritten(output, inputs):
    with pytest.raises(IsotropeError, match="would be lost"):
        refuse_overwrite(output, inputs)


@pytest.mark.usefixtures("shards")
def test_an_output_may_not_become_a_shard():
    for output in ("in/new.npy", "alias/new/b.csv"):
        with pytest.raises(IsotropeError, match="read as data next time"):
            refuse_overwrite(output, ["in"])
    for output in ("new.npy", "in/model.safetensors", "in/report.html", "in/.cache/b.npy", "-"):
        refuse_overwrite(output, ["in"])
