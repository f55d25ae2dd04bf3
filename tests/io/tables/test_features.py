"""Which columns of a file become features, and what their cells mean."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from isotrope import IsotropeError, read

X = np.random.default_rng(0).normal(size=(60, 3)).round(6)
ORIGIN = 1_700_000_000_000_000_000


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["csv", "parquet"])
def save(request):
    def save(columns, name="t"):
        frame, path = pd.DataFrame(columns), f"{name}.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return save


def beside(**leading):
    count = len(next(iter(leading.values())))
    return leading | dict(zip("abc", X[:count].T, strict=True))


def dates(frequency, spelling, count):
    days = pd.date_range("2019-10-01", periods=count, freq=frequency)
    return days.strftime(spelling).astype(int)


INDEXES = {
    "counter": {"n": range(1, 7)},
    "counter with gaps": {"n": np.delete(np.arange(43), [5, 6, 30])},
    "years": {"X": range(2021, 2017, -1)},
    "every fifth year": {"X": range(1950, 1980, 5)},
    "years of each country": {"X": np.tile(range(2000, 2010), 3)},
    "three years of each country": {"X": np.tile(range(2000, 2003), 9)},
    "countries of each year": {"X": np.repeat(range(2000, 2006), 4)[1:]},
    "named years with gaps": {"Year": [1990, 2000, 2005, 2010, 2011, 2012]},
    "month and year": {"M": dates("MS", "%m", 30), "Y": dates("MS", "%Y", 30)},
    "day, month and year": {it: dates("5D", f"%{it}", 40) for it in "dmY"},
    "numbers that start again": {"Sample Number": np.tile(range(1, 21), 3)},
    "drifting named axis": {"nm": np.geomspace(400, 440, 50).round(3)},
    "months": {"X": dates("MS", "%Y%m", 4)},
    "working days": {"X": dates("B", "%Y%m%d", 40)},
    "year and month": {"Y": dates("MS", "%Y", 30), "M": dates("MS", "%m", 30)},
    "rounded axis": {"X": (4000 - 1.928 * np.arange(40)).round(1)},
    "named axis": {"Time (s)": [0, 0.1, 0.2]},
    "counter and axis": {"n": range(30), "X": np.arange(30) / 8},
}
MEASUREMENTS = {
    "sorted": np.sort(X[:, 0] ** 2),
    "sorted ages": np.sort((40 + 10 * X[:, 1]).astype(int)),
    "years in no order": (1990 + 9 * X[:, 1]).astype(int),
    "sorted years": np.sort((2015 + 3 * X[:, 1]).astype(int)),
    "smooth growth": (2e5 * 1.003 ** np.arange(50)).round(),
    "smooth decay": 0.997 ** np.arange(40),
    "classes": np.arange(30) % 3,
    "groups": np.arange(30) // 10,
    "doubling doses": 2 ** np.arange(8),
    "constant": np.full(9, 2020),
    "too few to tell": [1, 2, 3],
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_a_leading_index_is_carried_unless_claimed_or_in_a_frame(save, index):
    columns = beside(**index)
    assert read(save(columns)).carried_names == tuple(index)
    assert_array_equal(read(save(columns), columns=list(columns)), pd.DataFrame(columns))
    assert isotrope.fit(pd.DataFrame(columns)).feature_names == list(columns)


@pytest.mark.parametrize("values", MEASUREMENTS.values(), ids=MEASUREMENTS)
def test_a_leading_measurement_stays_a_feature(save, values):
    assert isotrope.fit(save(beside(m=values))).feature_names == list("mabc")


def test_regular_columns_stay_features_unless_they_lead_others(save):
    assert read(save({"a": X[:, 0], "n": range(60)})).layout.names == ("a", "n")
    assert read(save({"n": range(60), "m": range(0, 120, 2)})).layout.names == ("n", "m")


def test_a_doubtful_index_stops_a_fit_but_not_a_transform(save):
    path = save(beside(dose=range(10, 70, 10)))
    with pytest.raises(IsotropeError, match=r"(?s)evenly spaced.*columns=.*keep=..dose"):
        isotrope.fit(path)
    for options, width in [({"keep": "dose"}, 3), ({"columns": ["dose", *"abc"]}, 4)]:
        model = isotrope.fit(read(path, **options))
        assert model.transform(path).shape == (6, width)


def test_a_model_with_or_without_the_counter_transforms_a_file_without_a_header():
    values = np.c_[np.arange(1, 61), X]
    for name, part in zip("ab", np.split(values, 2), strict=True):
        np.savetxt(f"{name}.txt", part)
    for paths, rows in [("a.txt", values[:30]), ("?.txt", values)]:
        assert (read(paths).schema.feature_columns, read(paths).carried_names) == (
            tuple("234"),
            ("1",),
        )
        for features in (rows, rows[:, 1:]):
            model = isotrope.fit(features)
            assert_allclose(model.transform(paths), model.transform(features), atol=1e-12)


def test_an_axis_names_the_features_of_a_transposed_table(save):
    rows = read(save(beside(index=range(3), nm=[900, 950, 1000])), transpose=True)
    assert rows.layout.names == ("900", "950", "1000")
    assert_array_equal(rows, X[:3].T)
    with pytest.raises(IsotropeError, match=r"keep=..q"):
        read(save(beside(q=[900, 950, 1000])), transpose=True)


SPELLINGS = {
    "pgvector": lambda row: json.dumps(row.tolist(), separators=(",", ":")),
    "list": lambda row: str(row.tolist()),
    "list of NumPy scalars": lambda row: str(list(row)),
    "NumPy": lambda row: np.array2string(row, max_line_width=20),
    "NumPy's repr": lambda row: np.array_repr(row, max_line_width=20),
    "torch": lambda row: f"tensor({row.tolist()}, device='cuda:0')",
    "PostgreSQL array": lambda row: "{" + ",".join(map(str, row)) + "}",
}


@pytest.mark.parametrize("separator", [",", ", ", " "])
def test_many_joined_numbers_are_a_vector_and_a_few_are_not(save, separator):
    vectors = X.reshape(5, 36)
    joined = [separator.join(map(str, row)) for row in vectors]
    assert_array_equal(read(save({"id": list("vwxyz"), "age": X[:5, 0], "emb": joined})), vectors)
    places = [separator.join(map(str, row)) for row in X]
    assert read(save({"age": X[:, 0], "place": places})).carried_names == ("place",)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("others", [{}, {"id": "u"}, {"year": 2020, "title": "A b, c"}])
def test_vectors_written_as_text_are_the_features(save, spell, others):
    rows = read(save({**others, "emb": list(map(spell, X))}))
    assert (rows.schema.vector_name, rows.carried_names) == ("emb", tuple(others))
    assert_array_equal(rows, X)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize(("delimiter", "header"), [("\t", True), (";", False), (",", False)])
def test_vectors_in_text_need_no_header_and_no_commas(spell, delimiter, header):
    frame = pd.DataFrame({"word": "a b", "emb": list(map(spell, X))})
    frame.to_csv("t.txt", sep=delimiter, header=header, index=False)
    assert_array_equal(read("t.txt"), X)


@pytest.mark.parametrize(
    ("row", "cell", "message"),
    [
        (0, "[0.1 0.2 ... 0.3]", "abbreviated"),
        (0, "[0.1, 0.2, 0...", "abbreviated"),
        (55, "[0.1 ... 0.3]", "abbreviated"),
        (55, "[0.1,0.2]", "2 values, not 3"),
        (55, "[0.1,0.2,0.3", "no closing bracket"),
        (55, "[0.1,x,0.3]", '"x" is not a number'),
        (0, None, "null"),
        (55, None, "null"),
    ],
)
def test_a_broken_vector_is_named(save, row, cell, message):
    cells = [cell if at == row else str(vector) for at, vector in enumerate(X.tolist())]
    with pytest.raises(IsotropeError, match=rf'({row}|{row + 2}), column "emb".*{message}'):
        isotrope.fit(save({"year": 2020, "emb": cells}))


@pytest.mark.parametrize(
    "cells", [["[3]", "[4]"], ["[28, 12, 5]", "[7]"], ["[0.1, 0.5]", "[0.2, 0.7]"], ["[a]", "{}"]]
)
def test_references_tags_and_intervals_are_carried(save, cells):
    assert read(save(beside(note=cells * 5))).layout.names == ("a", "b", "c")


def test_markers_mean_missing(save):
    cells = {
        "a": ["1.5", "ND", "bdl", "BDL", "BDL", "-999.00"],
        "b": [-999, 1, 2, 7, 4, 3],
        "c": np.float32([3, 1, -99.9, 2, 8, 5]),
    }
    missing = np.isnan(read(save(cells), na=["BDL", "-999", "-99.9"]))
    assert np.argwhere(missing.T).tolist() == [*([0, row] for row in range(1, 6)), [1, 0], [2, 2]]
    assert_array_equal(read(save({"v": [[1, -999, 3]] * 2}), na=["-999"]), [[1, np.nan, 3]] * 2)


@pytest.mark.parametrize(
    ("first", "second", "is_feature"),
    [
        ([None] * 6, X[:6, 1], True),
        (range(6), [6, 7], False),
        (range(6), [4, 9, 1, 1, 7], True),
        (["007", "012"], ["123", "456"], False),
    ],
)
def test_the_order_of_files_does_not_change_the_features(save, first, second, is_feature):
    paths = [save(beside(m=first), "1"), save(pd.DataFrame(beside(m=second))[list("mcba")], "2")]
    for order in (paths, paths[::-1]):
        assert read(order).layout.names == (*"m"[:is_feature], *"abc")


@pytest.mark.parametrize(("one", "other"), [("{} kg", "{} g"), ("${}", "€{}"), ("{}%", "US${}")])
def test_units_that_differ_are_refused(save, one, other):
    ones, others = ([unit.format(n) for n in (4, 1, 9)] for unit in (one, other))
    files = [save(beside(w=ones), "1"), save(beside(w=others), "2")]
    for paths in (files, save(beside(w=ones + others))):
        with pytest.raises(IsotropeError, match=r"one unit.\n.*keep=..w"):
            isotrope.fit(paths)
        assert isotrope.fit(read(paths, keep="w")).feature_names == list("abc")


@pytest.mark.parametrize("row", [",{},s", "Unit:,{} per metre,s"])
def test_rows_of_units_must_agree_between_files(row):
    for name, unit in [("1", "kg"), ("2", "kg"), ("3", "lb")]:
        Path(f"{name}.csv").write_text(f"name,w,t\n{row.format(unit)}\na,4,2\nb,1,5\nc,9,1\n")
    assert isotrope.fit("[12].csv").n_samples == 6
    with pytest.raises(IsotropeError, match=r'3.csv, column "w" is in lb.*, but in kg.* in 1.csv'):
        read("?.csv")


def test_columns_may_differ_in_currency_and_labels_in_their_endings(save):
    rows = read(save({"seat": ["12A", "3B"], "a": ["$1", "$5"], "b": ["€3", "2"]}))
    assert_array_equal(rows, [[1, 3], [5, 2]])


def test_a_remedy_is_one_that_the_caller_has(save):
    frame = pd.DataFrame({"a": ["1", "5", "none given"], "b": X[:3, 0]})
    model = isotrope.fit(frame[:2])
    for job, offered, absent in [
        (lambda: isotrope.fit(frame), "keep=..a", "--"),
        (lambda: model.transform(save(frame)), "na=..none given", "keep="),
        (lambda: isotrope.fit(read(save(frame), columns=["a"])), "out of .*columns=", "keep="),
    ]:
        with pytest.raises(IsotropeError, match=offered) as caught:
            job()
        assert absent not in str(caught.value)


def test_long_integers_are_handed_on_exactly_or_refused(save):
    times = ORIGIN + (1000 * X[:, :2]).astype("i8")
    columns = {"sent": times[:, 0], "seen": times[:, 1]}
    assert np.asarray(read(save(columns), columns=list(columns))).tolist() == times.tolist()
    path = save(columns | {"x": X[:, 0]})
    assert read(path).layout.names == ("x",)
    with pytest.raises(IsotropeError, match=r'"sent".* last digits'):
        isotrope.fit(read(path, columns=["sent", "x"]))
    gap = pd.array([*times[1:, 0], None], "Int64")
    with pytest.raises(IsotropeError, match=r'"sent": the cell is missing'):
        np.asarray(read(save(columns | {"sent": gap}), columns=list(columns)))


def test_large_amounts_that_are_far_apart_are_ordinary_numbers(save):
    amounts = [3 * 10**16 + 1, 5, 10**12, 7 * 10**9, 40]
    rows = read(save(beside(gdp=amounts)), columns=["gdp", "a"])
    assert_array_equal(np.asarray(rows)[:, 0], np.float64(amounts))


@pytest.mark.parametrize("permutation", [(1, 0), (1, 2, 0), (2, 0, 1)])
def test_a_tensor_is_read_in_its_logical_order(permutation):
    shape = (2, 3, 4)[: len(permutation)]
    stored = np.arange(5.0 * np.prod(shape)).reshape(5, *shape)
    kind = pa.fixed_shape_tensor(pa.float64(), shape, permutation=permutation)
    lists = pa.FixedSizeListArray.from_arrays(stored.ravel(), stored[0].size)
    pq.write_table(pa.table({"t": pa.ExtensionArray.from_storage(kind, lists)}), "t.parquet")
    assert_array_equal(read("t.parquet"), [sample.transpose(permutation) for sample in stored])


def test_blocks_are_bounded_in_bytes_even_where_the_file_stores_repeats_once():
    count = 8000
    text = pa.array(["lorem ipsum " * 1700]).take(np.zeros(1000, int))
    values = np.resize(X[:, 0], count)
    pq.write_table(pa.table({"a": values, "text": pa.chunked_array([text] * 8)}), "t.parquet")
    before, start = pa.total_allocated_bytes(), 0
    for block in read("t.parquet").blocks(count):
        assert block.start == start
        assert block.carried.nbytes < 10e6
        assert pa.total_allocated_bytes() - before < 120e6
        start += len(block.values)
    assert start == count


def test_a_fit_does_not_read_the_columns_that_it_does_not_use():
    for name in ("1.parquet", "2.parquet"):
        pq.write_table(pa.table({"text": ["some words"] * 60, "emb": X.tolist()}), name)
    column = pq.read_metadata("2.parquet").row_group(0).column(0)
    with Path("2.parquet").open("r+b") as file:
        file.seek(column.dictionary_page_offset)
        file.write(b"\xff" * column.total_compressed_size)
    for paths in ("2.parquet", "?.parquet"):
        model = isotrope.fit(paths)
        assert_allclose(model.mean, X.mean(axis=0))
        with pytest.raises(IsotropeError, match="damaged"):
            list(read(paths).blocks(10))
