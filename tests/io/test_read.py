import pickle

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from isotrope import IsotropeError, fit, read
from isotrope._core.rows import Wanted
from isotrope._io.recognise import as_rows
from isotrope._io.storage.listing import list_files
from tests.support import symlink

X = np.arange(600.0).reshape(300, 2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def save(name, **columns):
    pq.write_table(pa.table(columns), name)


def test_folders_are_listed_in_order_without_their_clutter(folder):
    data = ["_first.npy", "a/z.npy", "b.NPY", "c/d/e.npy", "unknown.bin"]
    clutter = ["_SUCCESS", "README.txt", "b.crc", ".cache/x.npy", "_metadata", "m.safetensors"]
    touch(folder, *reversed(data), *clutter)
    symlink(folder / "c" / "up", folder)
    assert [path.as_posix() for path in list_files(".").files] == data


def test_patterns_are_expanded_unless_a_file_has_that_name(folder):
    touch(folder, "a1.npy", "a[1].npy", "a2.npy")
    assert [path.name for path in list_files(["a[1].npy", "a?.npy"]).files] == [
        "a[1].npy",
        "a1.npy",
        "a2.npy",
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["README.md"], "holds no data files"),
        (["a.npy", "b.parquet"], "different formats"),
        (["a.npy", "b.avro"], "b.avro has no suffix that isotrope reads"),
        (["a.npy.gz"], "Unpack"),
    ],
)
def test_a_folder_must_hold_one_known_format(folder, names, message):
    touch(folder, *names)
    with pytest.raises(IsotropeError, match=message):
        read(folder)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("absent.npy", {}, "no file or folder absent.npy"),
        ("a.npy", {"key": "x"}, "does not apply.*\n.*key="),
        ("a.npy", {"keep": ["x"]}, "does not apply.*\n.*keep="),
        ("a.parquet", {"skip": 0}, "does not apply.*\n.*skip="),
        ("a.parquet", {"header": False}, "does not apply.*\n.*header="),
        ("a.csv", {"sheet": 1}, "does not apply.*\n.*sheet="),
        ("a.png", {"transpose": True}, "does not apply.*\n.*transpose="),
        ("a.npy", {"missing": "none"}, "missing is 'none'"),
    ],
)
def test_mistaken_arguments_are_refused(folder, name, options, message):
    touch(folder, "a.npy", "a.parquet", "a.csv", "a.png")
    with pytest.raises(IsotropeError, match=message):
        read(name, **options)


@pytest.mark.parametrize(
    "write",
    [
        lambda name, part: np.save(f"{name}.npy", part),
        lambda name, part: save(f"{name}.parquet", emb=part.tolist()),
    ],
)
def test_many_small_shards_make_full_blocks_and_hold_no_descriptors(folder, write):
    for index, part in enumerate(np.split(X, 100)):
        write(f"{index:03}", part)
    before = len(psutil.Process().open_files())
    rows = pickle.loads(pickle.dumps(read(folder, missing="drop")))
    assert (rows.shape, len(rows.source.parts), rows.schema.missing) == ((300, 2), 100, "drop")
    for block in rows.blocks(128):
        assert len(psutil.Process().open_files()) <= before + 2
        assert_array_equal(block.values, X[block.start : block.start + 128])
    assert rows.place(31, 0).startswith(f"{rows.source.paths[10]}, row 1,")
    assert_array_equal(as_rows(iter(sorted(folder.iterdir()))), X)


def test_shards_are_matched_by_name_and_their_types_widened():
    save(
        "0.parquet", id=[1], note=[None], a=pa.array([1], pa.int8()), b=pa.array([2], pa.float32())
    )
    save("1.parquet", id=[], note=[], a=pa.array([], pa.int8()), b=[])
    save("2.parquet", b=[0.1], note=["x"], a=[3], id=["007"])
    rows = read(".")
    assert rows.dtype == np.float64
    assert rows.unit_roundoff**2 == pytest.approx(
        2.0**-48 / 2, rel=1e-12, abs=0
    )  # One row of two is float32.
    assert_array_equal(rows, [[1, 2], [3, 0.1]])
    assert_array_equal(rows.with_columns(Wanted(["b", "a"])), [[2, 1], [0.1, 3]])
    carried = pa.concat_tables(block.carried for block in rows.blocks(1))
    assert carried.to_pydict() == {"id": ["1", "007"], "note": [None, "x"]}


def test_shards_that_disagree_are_named():
    save("a.parquet", x=[1.0], y=[2.0])
    save("b.parquet", x=[1.0], z=[2.0])
    with pytest.raises(IsotropeError, match=r'b.parquet .* a.parquet: it lacks "y" and adds "z"'):
        read("*.parquet")
    np.save("a.npy", X)
    np.save("b.npy", X.T)
    with pytest.raises(IsotropeError, match=r"b.npy has samples of shape \(300,\)"):
        read("*.npy")


def test_sparse_shards_are_not_kept_in_memory():
    for name in ("a.npz", "b.npz"):
        sparse.save_npz(name, sparse.csr_array(X))
    rows = read(".")
    assert read("a.npz").resident
    assert not any(part.resident for part in rows.source.parts)
    assert rows.density == pytest.approx(599 / 600)
    assert_array_equal(rows, np.vstack([X, X]))


def test_text_shards_place_a_cell_in_its_own_file(folder):
    (folder / "a.csv").write_text("x,y\n1,2\n3,4\n")
    (folder / "b.CSV").write_text("y,x\n6,5\n8,7\n")
    rows = read(".")
    assert_array_equal(rows, [[1, 2], [3, 4], [5, 6], [7, 8]])
    assert rows.place(3, 0) == read("b.CSV").place(1, 1)


def test_a_transposed_table_takes_its_names_from_its_first_text_column():
    save("t.parquet", id=[7, 8, 9], gene=["p", "q", "p"], s1=[1, 2, 3], s2=[4, 5, 6])
    rows = read("t.parquet", transpose=True)
    assert rows.layout.names == ("p", "q", "p.1")
    assert_array_equal(rows, [[1, 2, 3], [4, 5, 6]])
    (block,) = rows.with_columns(Wanted(["q", "p"])).blocks(5)
    assert_array_equal(block.values, [[2, 1], [5, 4]])
    assert block.carried.to_pydict() == {"sample": ["s1", "s2"]}
    assert rows.with_columns(Wanted(["q", "p"])).place(1, 0) == 't.parquet, row 1, column "s2"'


@pytest.mark.parametrize("ids", [{}, {"id": list("abcd")}])
def test_columns_in_folder_names_are_carried(ids):
    cells = {"x": [1.0, 2.0, 3.0, 4.0], **ids, "city": ["A/B", "A/B", "São", None]}
    pq.write_to_dataset(pa.table(cells), "data", partition_cols=["city"])
    rows = read("data")
    assert rows.carried_names == (*ids, "city")
    for parts in ([rows], rows.split()):
        blocks = [block for part in parts for block in part.blocks(3)]
        assert_array_equal(np.concatenate([block.values[:, 0] for block in blocks]), cells["x"])
        carried = pa.concat_tables(block.carried for block in blocks)
        assert {"x": cells["x"], **carried.to_pydict()} == cells


def test_empty_text_shards_are_skipped_only_where_they_are_known_to_be_complete(folder):
    for name, text in {"0": "x,y\n", "1": "x,y\n1,2\n3,5\n", "2": ""}.items():
        (folder / f"{name}.csv").write_text(text)
    with pytest.raises(IsotropeError, match=r"2\.csv is empty"):
        read(folder)
    touch(folder, "_SUCCESS")
    assert_array_equal(read(folder), [[1, 2], [3, 5]])
    with pytest.raises(IsotropeError, match="no rows"):
        read(["0.csv", "2.csv"])
    (folder / "0.csv").write_text("pending,pending\n")
    with pytest.raises(IsotropeError, match="no rows"):
        read(folder)


def test_a_table_that_changed_after_it_was_opened_is_not_transformed():
    pd.DataFrame(X, columns=["a", "b"]).to_csv("t.csv", index=False)
    rows, model = read("t.csv"), fit("t.csv")
    pd.DataFrame(X[:9], columns=["a", "b"]).to_csv("t.csv", index=False)
    with pytest.raises(IsotropeError, match="changed or was removed"):
        model.transform(rows)


def test_one_number_can_be_the_missing_marker(tmp_path):
    path = tmp_path / "answers.csv"
    path.write_text("a,b\n3,2\n-999,5\n4,1\n")
    model = fit(read(path, na=-999), missing="drop")
    assert model.n_dropped == 1


def test_a_range_that_includes_the_header_is_corrected_and_keeps_its_end(tmp_path):
    path = tmp_path / "answers.csv"
    path.write_text("a,b\n3,2\n1,5\n4,1\n9,7\n2,8\n")
    with pytest.raises(IsotropeError, match='rows="2:4"'):
        fit(read(path, rows="1:4"))
    assert fit(read(path, rows="2:4")).n_samples == 3


def test_an_array_is_not_read_but_passed_directly():
    with pytest.raises(IsotropeError, match=r"X\.T"):
        read(np.eye(3), transpose=True)
