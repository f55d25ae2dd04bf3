"""No numbers are dropped on a hunch, and a doubtful table stops with an option that settles it."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from isotrope import IsotropeError, IsotropeWarning, read
from isotrope._base.wording import shell_word
from tests.cli.running import refusal, run

X = (20 + np.random.default_rng(0).normal(size=(20, 12))).round(3)
NAMES = [f"c{at}" for at in range(12)]
HEAD = ",".join(["name", *NAMES]) + "\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(values, labels=None, delimiter=","):
    labels = [f"s{at}" for at in range(len(values))] if labels is None else labels
    rows = zip(labels, np.asarray(values).tolist(), strict=True)
    return "".join(delimiter.join(map(str, [label, *row])) + "\n" for label, row in rows)


def save(text, name="t.csv"):
    Path(name).write_text(text, "utf-8")
    return name


def with_column(cells):
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "m": np.resize(cells, 20)}).to_csv(
        "t.csv", index=False
    )
    return "t.csv"


@pytest.mark.parametrize("others", [["QC1", "QC2", "blank"], ["2", "control", "pool"]])
def test_samples_beside_ids_that_look_like_years_stay(others):
    years = list(range(2001, 2018))
    for labels in (years + others, others[::-1] + years):
        assert_array_equal(read(save(HEAD.replace("name", "id") + lines(X, labels))), X)


def test_a_sample_called_average_stays_unless_it_is_the_mean():
    values = np.r_[X + 980, [X.mean(axis=0).round(3) + 980.5]]
    assert_array_equal(
        read(save(HEAD + lines(values, [*"abcdefghijklmnopqrst", "Average"]))), values
    )


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_python_callers_are_warned_once_of_a_total(name):
    frame = pd.DataFrame(X[:, :3], [f"s{at}" for at in range(20)], list("abc"))
    frame.loc["Total"] = frame.sum()
    frame.to_csv(name) if name == "t.csv" else frame.to_excel(name)
    with pytest.warns(IsotropeWarning, match=r" 22 was left out.*Total") as caught:
        assert isotrope.fit(name, missing="mean").n_samples == 20
    assert len(caught) == 1
    assert_allclose(read(name, rows="2:"), frame)


def test_a_row_of_codes_is_left_out_with_a_warning_and_a_title_without():
    with pytest.warns(IsotropeWarning, match="line 2 was left out"):
        assert_array_equal(read(save(HEAD + lines([[1] * 12], ["Multiplier:"]) + lines(X))), X)
    assert_array_equal(read(save("Made in 2024\n" + HEAD + lines(X))), X)


@pytest.mark.parametrize("label", ["Total", "Highest:"])
def test_a_last_row_that_is_labelled_as_a_summary_but_is_not_proved_one_stops(label):
    days = [f"2024-05-{day:02}" for day in range(1, 21)]
    path = save(HEAD + lines(X, days) + lines([X.max(axis=0)], [label]))
    with pytest.raises(IsotropeError, match=r'(?s)line 22.*rows=":21".*rows="2:"'):
        isotrope.fit(path)
    assert_array_equal(read(path, rows=":21"), X)
    assert_array_equal(read(path, rows="2:"), [*X, X.max(axis=0)])


def test_fractions_are_features_whatever_their_name():
    frame = pd.DataFrame(X[:, :4], columns=["OD", "ID", "Days to date", "index"])
    frame.insert(2, "user_id", np.arange(20.0) ** 2)
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    for data in (frame, "t.csv", "t.parquet"):
        assert isotrope.fit(data).feature_names == ["OD", "ID", "Days to date", "index"]


def test_merged_header_cells_lose_no_column():
    values = X[:, :5].round()
    rows = read(save("site,Ca,,,pH,EC\n,,Mg,Na,,\n" + lines(values)))
    assert rows.layout.names == ("Ca", "Mg", "Na", "pH", "EC")
    assert_array_equal(rows, values)
    assert_array_equal(read(save("site,Ions,,,pH,EC\n" + lines(values))), values)


@pytest.mark.parametrize("name", ["inf", "nan", "Infinity"])
def test_a_column_may_be_named_like_a_number(name):
    rows = read(save(f"rownames,open,{name},land\n" + lines(X[:, :3], range(20))))
    assert rows.layout.names == ("open", name, "land")


@pytest.mark.parametrize(("name", "top", "end"), [("v.txt", "", "\n"), ("v.vec", "20 12\n", " \n")])
def test_word_vectors_have_no_quotes_comments_or_totals(name, top, end):
    words = ["#", '"new', "%", ",", 'york"', '"', "total", "//", *"abcdefghijk", "source:"]
    [block] = read(save(top + lines(X - 20, words, " ").replace("\n", end), name)).blocks(99)
    assert_array_equal(block.values, X - 20)
    assert block.carried[0].to_pylist() == words


@pytest.mark.parametrize("odd", [np.linspace(900, 400, 12), np.resize([7000, 90, 3100], 12)])
def test_a_first_or_last_sample_that_is_unlike_the_others_stops_a_fit(odd):
    model = isotrope.fit(pd.DataFrame(X, columns=NAMES))
    for values, without in [([odd, *X], "3:"), ([odd, 2 * odd, *X], "4:"), ([*X, odd], ":21")]:
        path = save(HEAD + lines(values))
        assert f"--rows {without}." in refusal(f"fit {path} -o m")
        assert_array_equal(read(path, rows=without), X)
        assert_array_equal(read(path, rows="2:"), values)
        assert len(model.transform(path)) == len(values)


def test_a_large_sample_of_the_same_kind_is_no_reason_to_stop():
    values = X * np.arange(1, 13) ** 2
    values[0] *= 50
    assert_array_equal(read(save(HEAD + lines(values))), values)


def test_a_column_of_lengths_stops_a_transposed_fit(rng):
    path = save(HEAD.replace("name", "gene,Length") + lines(np.c_[rng.integers(500, 9000, 20), X]))
    assert "--keep Length" in refusal(f"fit {path} --transpose -o m")
    assert_array_equal(read(path, transpose=True, keep="Length"), X.T)
    assert read(path, transpose=True, columns="Length:").n_rows == 13


@pytest.mark.parametrize(
    "cells",
    [
        [3, 1, -999, 5],
        [3, 1, 9999, 5],
        [3, 1, 99, 5],
        [20.5, -99.9, 18],
        [0, -999, 8000],
        [3, 1, 32767],
        [3, -888, 1],
        [2.5, -999.25, 4],
        [3, 1e30, 1],
        [2.6, -200, 11.9, 0.1],
    ],
)
def test_a_code_far_outside_its_column_stops_a_fit(cells):
    code = min(cells) if min(cells) < 0 else max(cells)
    with pytest.raises(IsotropeError, match=rf'(?s)column "m".*na=\["{re.escape(str(code))}"\]'):
        isotrope.fit(path := with_column(cells))
    column = np.resize(cells, 20)
    assert_array_equal(np.isnan(read(path, na=[str(code)]))[:, 2], column == code)
    assert_array_equal(np.asarray(read(path, columns="a:"))[:, 2], column)


@pytest.mark.parametrize(
    "cells",
    [
        [12, 99, 70, 45],
        [999, 450, 100],
        [-999, 800, -700],
        [1, 5000],
        [-200, 40, 900],
        [-200, -100, 0],
        [-200, *range(19)],
    ],
)
def test_nines_within_reach_of_their_column_are_values(cells):
    assert_array_equal(np.asarray(read(with_column(cells)))[:, 2], np.resize(cells, 20))


@pytest.mark.parametrize(
    "cells",
    [
        ["1.7B", "664M", "239.35M"],
        ["12K", "3M"],
        ["1.2M"] * 19 + ["950"],
        ["~4", "~7"],
        ["USD 1.50", "USD 2.25"],
        ["4*", "7**"],
        ["4.1 ± 0.2", "7.5 ± 1.1"],
        ["4.1 (0.2)", "7.5 (1.1)"],
        ["10,000+", "5,000+"],
        ["BDL", "BDL", "0.25"],
    ],
)
def test_numbers_with_an_unread_prefix_or_suffix_stop_a_fit(cells):
    with pytest.raises(IsotropeError, match=r'(?s)line 2, column "m".*keep=\["m"\]'):
        isotrope.fit(path := with_column(cells))
    assert_array_equal(read(path, keep="m"), X[:, :2])


@pytest.mark.parametrize(
    "cells",
    [
        ["w1", "w2"],
        ["12A", "3B"],
        ["v1.2", "v2.0"],
        ["<5", "5-9", "10-14"],
        [">50K", "<=50K"],
        ["15-24", "25-39", "40-"],
        ["18-64", "65+"],
    ],
)
def test_labels_with_digits_are_carried(cells):
    assert read(with_column(cells)).carried_names == ("m",)


@pytest.mark.parametrize("cells", [["0.4", "0.7", "<0.01"], ["<0.01", "<0.05", "0.7"]])
def test_values_below_a_limit_are_named_by_a_pattern(cells):
    message = refusal(f"fit {with_column(cells)} -o m")
    assert f"--na {shell_word('<*')} --missing zero" in message
    expected = np.resize([np.nan if "<" in cell else float(cell) for cell in cells], 20)
    assert_array_equal(np.asarray(read("t.csv", na=["<*"]))[:, 2], expected)


def test_a_row_of_words_among_the_first_rows_is_named():
    path = save(HEAD + lines([[*"abcde", 0, 0, *"fghij"]], [""]) + lines(X))
    assert "line 2: this is a row of words" in refusal(f"fit {path} -o m")
    run(f"fit {path} --rows 3: -o m")
    assert_allclose(isotrope.load("m").mean, X.mean(axis=0))
    assert isotrope.load("m").feature_names == NAMES


@pytest.mark.parametrize(
    ("rows", "chosen"),
    [("4:", np.s_[2:]), (":6", np.s_[:5]), ("3:5", np.s_[1:4]), ("21:,2,4:5", [0, 2, 3, 19])],
)
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_rows_are_lines_counted_from_one(rows, chosen, name):
    frame = pd.DataFrame(X, columns=NAMES)
    (frame.to_csv if name == "t.csv" else frame.to_excel)(name, index=False)
    assert read(name, rows=rows).layout.names == tuple(NAMES)
    assert_array_equal(read(name, rows=rows), X[chosen])


def test_rows_choose_one_of_two_tables_and_need_no_header():
    path = save("name,a,b\n" + lines(X[:, :2]) + "\nSecond\n" + HEAD + lines(X))
    assert_array_equal(read(path, rows=":21"), X[:, :2])
    assert read(path, rows="25:").layout.names == tuple(NAMES)
    assert_array_equal(read(path, rows="25:"), X)
    np.savetxt("n.txt", np.tile(X, (40, 1)))
    assert read("n.txt", rows="781:").layout.names is None
    assert_array_equal(read("n.txt", rows="781:"), X)


@pytest.mark.parametrize("rows", ["0:", "5:2", "a", "", "-3:", "99:"])
def test_a_bad_range_of_rows_is_refused(rows):
    with pytest.raises(IsotropeError, match="rows="):
        read(save(HEAD + lines(X)), rows=rows)


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_spss_and_stata_files_are_tables(suffix):
    pyreadstat = pytest.importorskip("pyreadstat")
    frame = pd.DataFrame({"town": list("abc"), "x": [1.5, np.nan, 4], "agree": [1.0, 9, 2]})
    declared = {"missing_ranges": {"agree": [9]}} if suffix == "sav" else {}
    labels = {"agree": {1: "no", 2: "yes"}}
    write = getattr(pyreadstat, f"write_{suffix}")
    write(frame, name := f"t.{suffix}", variable_value_labels=labels, **declared)
    assert read(name).carried_names == ("town",)
    assert_array_equal(read(name), [[1.5, 1], [np.nan, np.nan if declared else 9], [4, 2]])
    Path(name).write_bytes(Path(name).read_bytes()[:100])
    with pytest.raises(IsotropeError, match="damaged"):
        read(name)


def test_objects_with_keys_of_their_own_are_carried_as_text():
    records = [{"v": X[at % 20].tolist(), "weights": {f"w{at}": 1}} for at in range(1000)]
    [block] = read(save("\n".join(map(json.dumps, records)), "t.jsonl")).blocks(1000)
    assert_array_equal(block.values, np.tile(X, (50, 1)))
    assert block.carried["weights"][999].as_py() == '{"w999": 1}'


def test_tables_between_spaces_are_not_taken_for_word_vectors():
    assert_array_equal(read(save("7 1\n3 5\n4 2\n")), [[7, 1], [3, 5], [4, 2]])
    text = lines([range(2001, 2013)], ["land"], " ") + lines(X - 20, "abcdefghijklmnopqrst", " ")
    assert_array_equal(read(save(text)), X - 20)


def test_a_sample_that_equals_a_short_header_of_numbers_stays():
    values = [[2, 0, 1], [0, 1, 2], [1, 1, 0]]
    pd.DataFrame(values).to_csv("t.csv", index=False)
    assert_array_equal(read("t.csv", header=True), values)


@pytest.mark.parametrize("late", ["1,5", "7 kg", "x"])
def test_a_late_cell_that_is_no_plain_number_is_named(late):
    path = save("a\tb\n" + "1.5\t2.25\n2.5\t0.5\n" * 400 + f"4\t{late}\n")
    with pytest.raises(IsotropeError, match=f'line 802, column "b": "{late}"'):
        isotrope.fit(path)


def test_a_late_cell_in_another_notation_is_read():
    path = save("a\tb\n" + "1.5\t2.25\n2.5\t0.5\n" * 400 + "−4\t1,000.5\nn.d.\t(3)\n")
    assert_array_equal(np.asarray(read(path))[-2:], [[-4, 1000.5], [np.nan, -3]])


def test_lines_with_fields_of_their_own_are_not_spread_into_a_table():
    records = [{"a": at % 7, "b": at % 5, f"w{at}": "x"} for at in range(2100)]
    path = save("\n".join(map(json.dumps, records)), "t.jsonl")
    with pytest.raises(IsotropeError, match=r"(?s)2,102 fields.*columns="):
        isotrope.fit(path)
    assert_allclose(isotrope.fit(read(path, columns=["a", "b"])).mean, [3, 2])


def test_dashes_and_values_below_a_limit_can_be_zeros():
    path = save("a,b,c\n-,-,-\n1,2,3\n4,<2,1\n3,2,-\n")
    assert_allclose(isotrope.fit(read(path, na="<*", missing="zero")).mean, [2, 1, 1])


@pytest.mark.parametrize("first", ["NA,NA,NA", "NA,5,3"])
def test_a_first_sample_with_missing_values_stays(first):
    rows = read(save(f"a,b,c\n{first}\n7,2.5,3.5\n4,1.5,0.5\n4,0.5,1.5\n"))
    assert np.shape(np.asarray(rows)) == (4, 3)


def remedies(data):
    """The options that the error of a fit offers."""
    with pytest.raises(IsotropeError) as caught:
        isotrope.fit(data)
    return [dict(remedy.options) for remedy in caught.value.remedies if remedy.options]


def test_all_codes_are_named_at_once():
    values = X.copy()
    values[3, 1], values[8, 4] = -999, 9999
    path = save(HEAD + lines(values))
    assert np.isnan(read(path, **remedies(path)[0])).sum() == 2


@pytest.mark.parametrize("last", ["role" + ",in" * 12, "meta" + "," * 12, "meta"])
def test_one_remedy_passes_all_rows_of_words_and_keeps_the_header(last):
    path = save(HEAD + "type" + ",num" * 12 + f"\n{last}\n" + lines(X))
    rows = read(path, **remedies(path)[0])
    assert rows.layout.names == tuple(NAMES)
    assert_array_equal(rows, X)


@pytest.mark.filterwarnings("ignore::isotrope.IsotropeWarning")
def test_a_row_of_words_can_be_left_out_without_losing_samples_or_gaining_a_total():
    total = lines([X.sum(axis=0)], ["Total"])
    path = save(HEAD + lines(X[:2]) + "group" + ",a,b" * 6 + "\n" + lines(X[2:]) + total)
    below, around, *_ = remedies(path)
    assert_array_equal(read(path, **below), X[2:])
    assert_array_equal(read(path, **around), X)


@pytest.mark.filterwarnings("ignore::isotrope.IsotropeWarning")
@pytest.mark.parametrize(
    "summaries",
    [
        {"": X.sum(axis=0)},
        {"World": X.sum(axis=0)},
        {"Total": 1.1 * X.sum(axis=0)},
        {"Mean": X.mean(axis=0), "SD": X.std(axis=0)},
    ],
)
def test_last_rows_that_may_be_summaries_stop_a_fit(summaries):
    path = save(HEAD + lines(X) + lines(list(summaries.values()), summaries))
    without, within = remedies(path)
    assert_array_equal(read(path, **without), X)
    assert_array_equal(read(path, **within), [*X, [*summaries.values()][-1]])


def test_a_sparse_sample_that_occurs_twice_is_no_total():
    values = np.kron(np.eye(6), np.ones((2, 8)))
    assert_array_equal(read(save(lines(values))), values)


def test_all_columns_that_describe_genes_are_named_at_once(rng):
    counts, starts = rng.poisson(30, (40, 6)), rng.integers(10**6, 10**8, 40)
    about = np.c_[rng.integers(1, 23, 40), starts, starts + 900, rng.integers(500, 9000, 40)]
    path = save("gene,Chr,Start,End,Length,a,b,c,d,e,f\n" + lines(np.c_[about, counts]))
    assert "Chr,Start,End,Length" in refusal(f"fit {path} --transpose -o m").replace(
        " --keep ", ","
    )
    assert_array_equal(read(path, transpose=True, keep="Chr:Length"), counts.T)


def test_a_column_of_sums_stops_a_transposed_fit():
    path = save(HEAD.replace("\n", ",All\n") + lines(np.c_[X, X.sum(axis=1)]))
    assert "--keep All" in refusal(f"fit {path} --transpose -o m")


def test_a_first_row_with_a_caption_does_not_replace_a_header_without_a_corner():
    with pytest.warns(IsotropeWarning, match="line 2 was left out"):
        rows = read(save(HEAD.removeprefix("name") + lines(X[:1], ["Gain:"]) + lines(X)))
    assert rows.layout.names == tuple(NAMES)


def test_every_name_may_be_like_a_number():
    assert read(save("nan,inf\n1,2.5\n4,3.5\n2,1.5\n")).layout.names == ("nan", "inf")


def test_words_may_be_numbers_or_hold_spaces():
    words = [str(7 * node % 20) for node in range(20)] + [". . .", "at name@domain.com"]
    values = np.resize(X - 20, (22, 12))
    [block] = read(save("22 12\n" + lines(values, words, " "), "v.vec")).blocks(99)
    assert_array_equal(block.values, values)
    assert block.carried[0].to_pylist() == words
