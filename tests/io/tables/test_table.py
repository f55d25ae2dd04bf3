from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from isotrope import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Wanted
from isotrope._io.tables.roles import is_label, unique_names
from isotrope._io.tables.rows import TableRows
from isotrope._io.tables.table import MemoryTable


def rows_of(cells, **options):
    return TableRows(MemoryTable("t", pa.table(cells)), ReadOptions(**options))


COLUMNS = {"id": [1, 2], "rain": [1.5, None], "town": ["a", "b"], "sun": ["3", "4.5"]}


@pytest.mark.parametrize(
    "name",
    ["", "Unnamed: 0", "ID", "rownames", "__index_level_0__", "user_id", "PassengerId", "Due Date"],
)
def test_ids_and_row_names_are_labels(name):
    assert is_label(name)


@pytest.mark.parametrize("name", ["acid", "COVID", "width", "idle", "price index", "update"])
def test_words_that_only_contain_a_label_are_not_labels(name):
    assert not is_label(name)


def test_repeated_names_become_distinct():
    assert unique_names(["x", "x.1", "x", "", ""]) == ("x", "x.1", "x.2", "", "Unnamed: 4")


def test_numbers_are_features_however_they_are_stored():
    more = {"ok": [True, False], "fee": [Decimal("0.5"), None], "tweet": [2**60 + 1, 2**60]}
    rows = rows_of(COLUMNS | more)
    assert rows.layout.names == ("rain", "sun", "ok", "fee")
    assert rows.carried_names == ("id", "town", "tweet")
    assert_array_equal(np.asarray(rows), [[1.5, 3, 1, 0.5], [np.nan, 4.5, 0, np.nan]])


@pytest.mark.parametrize(
    ("other", "dtype"), [("float32", "f4"), ("int16", "f4"), ("int32", "f8"), ("string", "f8")]
)
def test_features_share_the_narrowest_type_that_holds_them(other, dtype):
    rows = rows_of({"a": pa.array([1.5], "float32"), "b": pa.array([2]).cast(other)})
    assert rows.dtype == np.asarray(rows).dtype == dtype


def test_options_override_the_roles():
    assert rows_of(COLUMNS, columns=["sun", "ID"]).layout.names == ("sun", "id")
    assert rows_of(COLUMNS, keep=["rain"]).carried_names == ("id", "rain", "town")


def test_features_are_matched_by_name_and_the_rest_carried():
    rows = rows_of(COLUMNS)
    matched = rows.with_columns(Wanted(["sun", "id"]))
    assert_array_equal(np.asarray(matched), [[3, 1], [4.5, 2]])
    assert matched.carried_names == ("rain", "town")
    assert rows.layout.names == ("rain", "sun")
    with pytest.raises(IsotropeError, match='no column "snow"'):
        rows.with_columns(Wanted(["snow"]))


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (COLUMNS, {"columns": ["rian"]}, 'Did you mean "rain"'),
        (COLUMNS, {"columns": ["sun", "sun"]}, "twice"),
        (COLUMNS, {"columns": ["sun"], "keep": ["sun"]}, "both name"),
        (COLUMNS, {"keep": ["sun", "rain"]}, "no numeric column"),
        ({"x": ["1", "2", "3o"]}, {}, 't, row 2, column "x": "3o" is not a number'),
        ({"x": ["[1, 2]", "[3, 4]"], "y": [1, 2]}, {"columns": ["x", "y"]}, "is a vector"),
        ({"x": [[1], [2]], "y": [1, 2]}, {"columns": ["x", "y"]}, "not numbers"),
    ],
)
def test_a_mistake_is_explained(columns, options, message):
    with pytest.raises(IsotropeError, match=message):
        np.asarray(rows_of(columns, **options))
