import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from isotrope import IsotropeError, fit, read
from isotrope._base.layout import Layout
from isotrope._core.rows import Results, Wanted, restore
from isotrope._io.containers.frames import sample_rows
from isotrope._io.recognise import as_rows

X = np.arange(12.0).reshape(4, 3)
CONTAINERS = [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch]


def doubled(rows, names=None):
    layout = Layout(rows.layout.shape, names)
    return restore(
        rows, Results(lambda part: 2 * np.reshape(part, (-1, part.layout.size)), layout, rows.dtype)
    )


def cells(frame):
    frame = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    return list(pa.table(frame).to_pydict().items())


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_frame_comes_back_with_its_carried_columns_first(container):
    frame = container({"a": [1.0, 2.0], "name": ["007", "x"], "b": [3, 4], "id": [2**62 + 1, 5]})
    rows = as_rows(frame)
    assert (rows.layout.names, rows.carried_names) == (("a", "b"), ("name", "id"))
    assert [block.carried["id"].to_pylist() for block in rows.blocks(1)] == [[2**62 + 1], [5]]
    result = doubled(rows)
    assert type(result) is type(frame)
    carried = [("name", ["007", "x"]), ("id", [2**62 + 1, 5])]
    assert cells(result) == [*carried, ("x1", [2, 4]), ("x2", [6, 8])]


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_vector_column_comes_back_under_its_name(container):
    rows = as_rows(container({"emb": X.tolist(), "score": [1, 2, 3, 4]}))
    result = doubled(rows, ("pc1", "pc2", "pc3"))
    assert cells(result) == [("score", [1, 2, 3, 4]), ("emb", (2 * X).tolist())]


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_clash_of_names_loses_nothing(container):
    result = doubled(as_rows(container({"pc1": ["old"], "a": [1.0]})), ("pc1",))
    assert cells(result) == [("pc1.1", ["old"]), ("pc1", [2])]


@pytest.mark.parametrize("container", CONTAINERS)
def test_columns_are_matched_by_name(container):
    rows = as_rows(container({"a": [1.0], "b": [2.0], "c": [3.0]}))
    assert_array_equal(rows.with_columns(Wanted(["c", "a"])), [[3, 1]])
    with pytest.raises(IsotropeError, match='no column "d"'):
        rows.with_columns(Wanted(["a", "d"]))


def test_pandas_keeps_its_index_and_carried_types():
    index = pd.MultiIndex.from_tuples([("a", 1), ("a", 1), ("b", 2)], names=["p", "q"])
    carried = {
        "kind": pd.Categorical(["u", "v", "u"]),
        "when": pd.date_range("2020", periods=3, tz="UTC"),
        "odd": [object(), "text", {"a": 1}],
    }
    frame = pd.DataFrame({**carried, "a": [1.0, 2.0, 3.0]}, index=index)
    rows = as_rows(frame)
    assert next(rows.blocks(2)).carried.column_names == list(carried)
    pd.testing.assert_frame_equal(doubled(rows, ("a",)), frame.assign(a=2 * frame["a"]))


@pytest.mark.parametrize(
    "labels", [[0, 1, 2], [400.5, 1, 7], pd.MultiIndex.from_product([["a"], [1, 2, 3]])]
)
def test_labels_that_are_not_strings_are_matched_and_restored(labels):
    frame = pd.DataFrame(X, columns=labels)
    names = as_rows(frame).layout.names
    rows = as_rows(frame.iloc[:, ::-1]).with_columns(Wanted(names))
    pd.testing.assert_frame_equal(doubled(rows, names), 2 * frame)


def test_a_frame_without_labels_is_matched_by_position():
    assert_array_equal(as_rows(pd.DataFrame(X)).with_columns(Wanted(["a", "b", "c"])), X)


def test_a_frame_of_floats_is_not_copied():
    values = np.ones((20, 3000), np.float32)
    rows = as_rows(pd.DataFrame(values, copy=False))
    assert np.shares_memory(np.asarray(rows), values)
    assert all(np.shares_memory(block.values, values) for block in rows.blocks(7))


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "float64[pyarrow]", object, "Sparse[float]"])
def test_every_pandas_type_of_number_is_a_feature(dtype):
    frame = pd.DataFrame({"a": pd.Series([1, None, 3]).astype(dtype), "b": [True, False, True]})
    assert_array_equal(as_rows(frame), [[1, 1], [np.nan, 0], [3, 1]])


def test_a_mostly_numeric_column_is_not_taken_for_text():
    frame = pd.DataFrame({"a": [*range(20), "1o"], "b": 1.0})
    with pytest.raises(IsotropeError, match='row 20, column "a": "1o"'):
        np.asarray(as_rows(frame))


def test_polars_ids_of_128_bits_are_carried():
    frame = pl.DataFrame({"id": pl.Series([2**100], dtype=pl.Int128), "a": [1.0]})
    assert doubled(as_rows(frame)).to_dicts() == [{"id": 2**100, "x1": 2}]


def test_a_complex_column_is_refused():
    with pytest.raises(IsotropeError, match='column "a" holds complex'):
        as_rows(pd.DataFrame({"a": [1j], "b": [1.0]}))


def test_a_series_can_be_one_sample():
    row = pd.DataFrame({"name": ["x"], "b": [2], "a": [1.5]}, index=["first"]).iloc[0]
    result = doubled(sample_rows(row).with_columns(Wanted(["a", "b"])), ("pc1", "pc2"))
    assert (result.name, result.to_dict()) == ("first", {"name": "x", "pc1": 3, "pc2": 4})


def test_a_series_of_arrays_is_samples():
    series = pd.Series(list(X.reshape(4, 1, 3)), index=list("wxyz"), name="emb")
    assert sample_rows(series) is None
    assert as_rows(series).shape == (4, 1, 3)
    result = doubled(as_rows(series))
    assert result.name == "emb"
    assert_array_equal(result["z"], 2 * X[3])


def test_big_endian_columns_can_be_chosen_and_carried():
    native = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 5)), columns=list("abcde"))
    swapped = pd.DataFrame(native.to_numpy().astype(">f8"), columns=native.columns)
    model = fit(read(swapped, columns=["a", "c"]))
    expected = fit(read(native, columns=["a", "c"])).transform(native)
    pd.testing.assert_frame_equal(model.transform(swapped), expected)
    assert set(swapped.dtypes) == {np.dtype(">f8")}
