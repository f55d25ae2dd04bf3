import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import isotrope
from isotrope import IsotropeError
from isotrope._io.formats import json_lines
from tests.cli.running import run

X = np.random.default_rng(0).normal(size=(40, 6))
X[:20] = X[:20].round()


@pytest.fixture(autouse=True, params=[200, json_lines._PIECE_BYTES], ids=["pieces", "whole"])
def folder(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(json_lines, "_PIECE_BYTES", request.param)
    monkeypatch.setattr(json_lines, "CACHE_BYTES", request.param)


def records():
    """Whole numbers lack their point, as JavaScript writes them."""
    return [{"embedding": [int(it) if it % 1 == 0 else it for it in x]} for x in X.tolist()]


def save(rows, name="a.jsonl", end="\n", encoding="utf-8"):
    content = end.join(map(json.dumps, rows)).encode(encoding)
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"name": "a.NDJSON", "end": "\r\n\r\n", "encoding": "utf-8-sig"},
        {"name": "a.jsonl.gz"},
        {"encoding": "utf-16"},
    ],
)
def test_vectors_are_read_exactly(how):
    assert_array_equal(isotrope.read(save(records(), **how)), X)
    assert_array_equal(isotrope.read(save(X.tolist(), **how)), X)
    scalars = [dict(zip("abcdef", it["embedding"], strict=True)) for it in records()]
    assert_array_equal(isotrope.read(save(scalars, **how)), X)


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        (None, 7, [None, 7]),
        (None, None, [None, None]),
        (1, 2.5, [1, 2.5]),
        (1, "x7", ["1", "x7"]),
        (True, 2, ["true", "2"]),
        (2**60 + 1, 3, [2**60 + 1, 3]),
        (2**60 + 1, 0.5, [str(2**60 + 1), "0.5"]),
        (1, 2**64 - 1, ["1", str(2**64 - 1)]),
        ("2024-01-02", "2024-01-02T03:04:05Z", ["2024-01-02", "2024-01-02T03:04:05Z"]),
        ("007", "naïve \u2028 \ud83d", ["007", "naïve \u2028 ?"]),
        ([], ["tag"], [[], ["tag"]]),
        ([None], [None, "tag"], [[None], [None, "tag"]]),
        ({}, {}, ["{}", "{}"]),
        ({"a": 1}, {"b": "x"}, [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ({"a": 1}, {"a": "x"}, ['{"a": 1}', '{"a": "x"}']),
    ],
)
def test_a_field_that_changes_late_is_carried_without_loss(early, late, expected):
    rows = [{**row, "id": early} for row in records()]
    rows[-1] |= {"id": late, "note": "new"}
    run(f"fit {save(rows)} -o model.safetensors")
    run("transform model.safetensors a.jsonl -o out.parquet")
    written = pq.read_table("out.parquet")
    assert written["id"].to_pylist() == [expected[0]] * 39 + [expected[1]]
    assert written["note"].to_pylist() == [None] * 39 + ["new"]


@pytest.mark.parametrize("cell", [None, [1, 2], "failed", [1, 2, 3, 4, 5, "x"], [None] * 6])
@pytest.mark.parametrize("at", [2, 30])
def test_a_bad_vector_is_named(cell, at):
    rows = records()
    rows[at]["embedding"] = cell
    with pytest.raises(IsotropeError, match=f'record {at + 1}, column "embedding"'):
        isotrope.fit(save(rows))


def test_a_file_that_is_cut_short_is_refused():
    for name, cause in {"a.jsonl": "line 40 is not", "a.jsonl.gz": "truncated"}.items():
        Path(name).write_bytes(Path(save(records(), name)).read_bytes()[:-9])
        with pytest.raises(IsotropeError, match=cause):
            isotrope.read(name)
    with pytest.raises(IsotropeError, match="is empty"):
        isotrope.read(save([]))
    with pytest.raises(IsotropeError, match="one JSON document"):
        isotrope.read(save([records()]))


def beside_numbers(cell):
    """Rows of two measurements and a field made of 40 numbers."""
    numbers = np.random.default_rng(1).normal(size=(len(X), 40)).tolist()
    return [{"a": x[0], "b": x[1], "more": cell(it)} for x, it in zip(X, numbers, strict=True)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize(
    "cell",
    [
        lambda it: {"status": 200, "body": {"data": [{"index": 0, "embedding": it}]}},
        lambda it: {"int8": [round(30 * x) for x in it]},
        lambda it: list(map(str, it)),
        lambda it: json.dumps({"vector": it}),
    ],
)
def test_nested_or_quoted_vectors_are_not_passed_over_for_other_numbers(cell, name):
    rows = beside_numbers(cell)
    rows[0]["more"] = None
    save(rows)
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    with pytest.raises(IsotropeError, match=r'(?s)"more" holds vectors of 40 .*keep=..more'):
        isotrope.fit(name)
    run(f"fit {name} --keep more -o m")
    run(f"transform m {name} -o out.parquet")
    assert pq.read_table("out.parquet").column_names == ["more", "pc1", "pc2"]


@pytest.mark.parametrize(
    "cell",
    [
        lambda it: {"box": it[:4], "outline": [it[at : at + 2] for at in range(0, 40, 2)]},
        lambda it: {"tokens": [101, *(round(abs(9000 * x)) for x in it), 102]},
        lambda it: [str(round(abs(1000 * x))) for x in it[:10]],
    ],
)
def test_other_nested_lists_are_carried(cell):
    assert_array_equal(isotrope.read(save(beside_numbers(cell))), X[:, :2])


def test_a_vector_is_not_confused_with_a_deeper_key_of_its_name():
    rows = [{"box": {"embedding": [9.5]}, **row} for row in records()]
    del rows[30]["box"]
    assert_array_equal(isotrope.read(save(rows), keep="box"), X)


def test_a_late_line_that_is_no_row_is_named():
    with pytest.raises(IsotropeError, match="line 31 is not"):
        isotrope.read(save([*records()[:30], None, *records()[30:]]))
