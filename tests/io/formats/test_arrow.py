from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from isotrope import IsotropeError
from tests.cli.running import run

X = np.random.default_rng(0).normal(size=(60, 5)).astype("f4")
TABLE = pa.table({"text": [f"t{i}" for i in range(60)], "embedding": list(X), "id": range(60)})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, table=TABLE, form=pa.ipc.new_stream, compression=None):
    with form(name, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as file:
        file.write_table(table, 25)


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("form", [pa.ipc.new_file, pa.ipc.new_stream])
def test_both_forms_are_read_unless_cut_short(form, compression):
    save("a.arrow", TABLE, form, compression)
    rows = isotrope.read("a.arrow")
    assert rows.shape == X.shape
    blocks = list(rows.blocks(7))
    assert_array_equal(np.concatenate([block.values for block in blocks]), X)
    assert pa.concat_tables(block.carried for block in blocks) == TABLE.drop_columns("embedding")
    whole = Path("a.arrow").read_bytes()
    # Among these are the places where one batch ends.
    for length in range(8, len(whole), 8):
        Path("b.arrow").write_bytes(whole[:length])
        with pytest.raises(IsotropeError, match="cut short"):
            isotrope.fit("b.arrow")


def test_streams_that_were_joined_are_refused():
    save("a.arrow")
    Path("a.arrow").write_bytes(2 * Path("a.arrow").read_bytes())
    with pytest.raises(IsotropeError, match="joined"):
        isotrope.fit("a.arrow")


def test_a_folder_of_hugging_face_is_read_without_its_caches():
    Path("set/train").mkdir(parents=True)
    for name in ("dataset_dict.json", "train/state.json", "train/dataset_info.json"):
        Path("set", name).write_text("{}")
    save("set/train/data-00000-of-00002.arrow", TABLE[:40])
    save("set/train/data-00001-of-00002.arrow", TABLE[40:])
    save("set/train/cache-0123456789abcdef.arrow")
    run("fit set -o model.safetensors -k 2")
    run("transform model.safetensors set -o out.parquet")
    written = pq.read_table("out.parquet")
    assert written["text"] == TABLE["text"]
    assert_allclose(written["embedding"].to_pylist(), isotrope.fit(X, 2).transform(X), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*feather")
def test_frames_that_pandas_and_polars_saved_are_read():
    pd.DataFrame(X, pd.Index(np.arange(60) ** 2, name="key"), list("abcde")).to_feather("a.feather")
    assert_array_equal(isotrope.read("a.feather"), X)
    assert_array_equal(isotrope.read("a.feather", columns=["d", "a"]), X[:, [3, 0]])
    pl.from_arrow(TABLE).write_ipc("a.ipc")
    pl.from_arrow(TABLE).write_ipc_stream("a.arrows")
    for name in ("a.ipc", "a.arrows"):
        assert_array_equal(isotrope.read(name), X)
