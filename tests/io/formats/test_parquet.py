import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from isotrope import IsotropeError, read
from isotrope._core.rows import Wanted

X = np.arange(40.0).reshape(10, 4)
IDS = [2**62 + row for row in range(10)]
LISTS = [pa.list_, pa.large_list, lambda kind: pa.list_(kind, 4), pa.list_view]


@pytest.fixture
def saved(tmp_path):
    def save(**columns):
        pq.write_table(pa.table(columns), tmp_path / "x.parquet", row_group_size=4)
        return tmp_path / "x.parquet"

    return save


@pytest.mark.parametrize("list_of", LISTS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1"])
def test_a_list_column_is_the_features_and_the_rest_is_carried(saved, list_of, dtype):
    vectors = pa.array(list(X.astype(dtype)), list_of(pa.from_numpy_dtype(dtype)))
    rows = pickle.loads(pickle.dumps(read(saved(id=IDS, emb=vectors, score=X[:, 0]))))
    assert (rows.shape, rows.dtype, rows.layout.names) == ((10, 4), dtype, None)
    assert rows.carried_names == ("id", "score")
    blocks = list(rows.blocks(3))
    assert [block.start for block in blocks] == [0, 3, 6, 9]
    assert_array_equal(np.concatenate([block.values for block in blocks]), X)
    assert [cell for block in blocks for cell in block.carried["id"].to_pylist()] == IDS


def test_spark_vectors_are_read_whether_dense_or_sparse(saved):
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]}
    sparse = {"type": 0, "size": 3, "indices": [0, 2], "values": [4.0, 5.0]}
    zero = {"type": 0, "size": 3, "indices": [], "values": []}
    rows = read(saved(label=X[:5, 0], features=[sparse, dense, zero, sparse, dense]))
    assert_array_equal(rows, [[4, 0, 5], [1, 2, 3], [0, 0, 0], [4, 0, 5], [1, 2, 3]])
    with pytest.raises(IsotropeError, match=r"row 1.*is null"):
        np.asarray(read(saved(features=[sparse, None, dense])))


def test_periods_are_carried_where_pandas_is_not_loaded(tmp_path):
    frame = pd.DataFrame({"month": pd.period_range("2024-01", periods=10, freq="M"), "x": X[:, 0]})
    metadata = pa.table(frame).schema.metadata
    # This is how the column reads until pandas has registered its types.
    plain = pa.table({"month": frame["month"].array.asi8, "x": X[:, 0]}, metadata=metadata)
    pq.write_table(plain, tmp_path / "x.parquet")
    assert read(tmp_path / "x.parquet").carried_names == ("month",)


def test_nested_lists_and_tensors_keep_their_shape(saved):
    images = X.reshape(10, 2, 2)
    assert_array_equal(read(saved(x=images.tolist())), images)
    assert_array_equal(read(saved(x=pa.FixedShapeTensorArray.from_numpy_ndarray(images))), images)


@pytest.mark.parametrize("list_of", LISTS)
@pytest.mark.parametrize("row", [0, 7])
def test_a_null_vector_is_named(saved, list_of, row):
    cells = X.tolist()
    cells[row] = None
    with pytest.raises(IsotropeError, match=f'x.parquet, row {row}, column "emb".* null'):
        list(read(saved(emb=pa.array(cells, list_of(pa.float32())))).blocks(3))


def test_ragged_vectors_are_caught_even_where_their_total_fits(saved):
    with pytest.raises(IsotropeError, match=r"row 1, .* 1 values, not 2"):
        np.asarray(read(saved(emb=[[1.0, 2.0], [3.0], [4.0, 5.0, 6.0]])))


@pytest.mark.parametrize("kind", [pa.float32(), pa.int8()])
def test_a_null_element_is_missing(saved, kind):
    rows = read(saved(emb=pa.array([[1, None], [3, 4]], pa.list_(kind))))
    assert_array_equal(rows, [[1, np.nan], [3, 4]])
    assert rows.place(0, 1).endswith('x.parquet, row 0, column "emb", element 1')


def test_options_choose_among_vectors_and_scalars(saved):
    path = saved(a=X.tolist(), b=(-X).tolist(), tokens=[[1] * n for n in range(10)], z=X[:, 0])
    with pytest.raises(IsotropeError, match='several columns of vectors: "a", "b"'):
        read(path)
    assert_array_equal(read(path, columns="b"), -X)
    assert_array_equal(read(path, keep=["b"]), X)
    assert_array_equal(read(path, columns=["z"]), X[:, :1])
    assert_array_equal(read(path, columns="a").with_columns(Wanted(["z"])), X[:, :1])


def test_scalar_columns_are_features_and_a_pandas_index_is_not(tmp_path):
    frame = pd.DataFrame(
        {"year": [1990, 2004, 2001], "a": [1.5, None, 2], "b": [2, 3, 4], "c": "x"}
    )
    frame.set_index("year").to_parquet(tmp_path / "x.parquet")
    rows = read(tmp_path / "x.parquet")
    assert (rows.layout.names, rows.carried_names) == (("a", "b"), ("c", "year"))
    assert_array_equal(rows, [[1.5, 2], [np.nan, 3], [2, 4]])


def test_one_large_row_group_is_read_in_bounded_memory(tmp_path, rng):
    values = rng.random(12_000_000, np.float32)
    table = pa.table({"emb": pa.FixedSizeListArray.from_arrays(values, 600)})
    pq.write_table(table, tmp_path / "x.parquet", use_dictionary=False)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in read(tmp_path / "x.parquet").blocks(256)]
    assert max(held) < values.nbytes / 4


def test_a_large_row_group_of_many_columns_is_read_in_bounded_memory(tmp_path, rng):
    values = rng.random((300, 60_000))
    labels = pa.array(np.arange(60_000) % 3).cast(pa.string()).dictionary_encode()
    columns = {f"c{at}": column for at, column in enumerate(values)}
    table = pa.table({**columns, "id": labels})
    pq.write_table(table, tmp_path / "x.parquet", use_dictionary=["id"], compression="none")
    before, stop = pa.total_allocated_bytes(), 0
    for block in read(tmp_path / "x.parquet").blocks(7000):
        start, stop = stop, stop + len(block.values)
        assert np.array_equal(block.values, values.T[start:stop])
        assert block.carried["id"].to_pylist() == labels[start:stop].to_pylist()
        assert pa.total_allocated_bytes() - before < values.nbytes / 2
    assert stop == 60_000


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: content[:-20], "cut short"),
        (lambda content: content[:4] + b"\xff" * 60 + content[64:], "damaged"),
        (lambda content: b"\x93NUMPY" + content[6:-4], "really a .npy"),
    ],
)
def test_damaged_files_are_named(saved, damage, message):
    path = saved(emb=X.tolist())
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(IsotropeError, match=f"x.parquet .*{message}"):
        np.asarray(read(path))
