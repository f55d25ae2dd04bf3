import gzip
import io
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from isotrope import IsotropeError
from isotrope._core.rows import Wanted
from isotrope._io.formats import text_parser, text_source

pytestmark = pytest.mark.filterwarnings("ignore::isotrope.IsotropeWarning")

HEAD = "town,rain,sun\n"
BODY = "Ayr,1.5,20\nBath,2.25,31\nCork,-3,12\n"
CLEAN = HEAD + BODY
VALUES = [[1.5, 20], [2.25, 31], [-3, 12]]
TOWNS = {"town": ["Ayr", "Bath", "Cork"]}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "t[1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return isotrope.read(path, **options)

    return read


def encoded(content, encoding):
    if encoding != "utf-8":
        pytest.importorskip("chardetng_py")
    return content.encode(encoding)


def carried(rows):
    [block] = rows.blocks(10**6)
    return block.carried.to_pydict()


def lines(matrix, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in np.asarray(matrix).tolist())


SAVED_ANOTHER_WAY = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": HEAD + 'Ayr,"1,5",20\nBath,"2,25",31\nCork,-3,12\n',
    "pipes": CLEAN.replace(",", " | ").replace("Ayr ", "Ayr").replace("h ", "h").replace("k ", "k"),
    "aligned": "town  rain  sun\nAyr   1.5    20 \n Bath\t2.25 31\nCork  -3     12\n",
    "padded": CLEAN.replace(",", ",  "),
    "padded quotes": 'town, "rain", "sun"\n"Ayr", "1.5", 20\nBath, 2.25, 31\nCork, -3, 12\n',
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": HEAD + BODY.replace("\n", ",\n"),
    "blank rows": "\n" + CLEAN.replace("Bath", "\n  \n,,\nBath") + ",,\n\n",
    "title": "Weather in 2024, by town\n\n" + CLEAN,
    "padded title": "Weather,,\nStations,3,\n,,\nExported,today,\n" + CLEAN,
    "group names": ",Weather,Weather\n" + CLEAN,
    "years above the names": "code,A1,A2\nyear,2020,2021\n" + CLEAN,
    "units": HEAD + ",mm,h\n" + BODY,
    "units in brackets": HEAD + "(name),(mm),(hours)\n" + BODY,
    "dashes for units": HEAD + "-,-,-\n" + BODY,
    "comments": "# by, the, office\n" + CLEAN.replace("Bath", "# moved in 1990\nBath") + "# end\n",
    "joined files": CLEAN.replace("Cork", "\ufeff" + HEAD + "Cork"),
    "footer": CLEAN + "\nSource: the office, 2024\nAll rights reserved\n",
    "padded footer": CLEAN + ",,\nFigures are provisional,,\n",
    "total and mean": CLEAN + "Total,0.75,63\nMean,0.25,21\n",
    "ornaments": HEAD + "Ayr,$1.50,2000%\nBath,2.25 $,3100 %\nCork,−3,1200%\n",
    "pounds": (HEAD + "Ayr,£1.50,20\nBath,£2.25,31\nCork,-£3,12\n").encode("cp1252"),
    "accounting": CLEAN.replace("-3", "(3.00)"),
    "units in cells": HEAD + "Ayr,1.5 mm,20\nBath,2.25 mm,31\nCork,-3 mm,12\n",
}


@pytest.mark.parametrize("content", SAVED_ANOTHER_WAY.values(), ids=SAVED_ANOTHER_WAY)
def test_a_table_saved_another_way_reads_the_same(read, content):
    rows = read(content)
    assert rows.layout.names == ("rain", "sun")
    assert_array_equal(np.asarray(rows), VALUES)
    assert carried(rows) == TOWNS


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("utf-8", ["Gabès", "Köln", "東京"]),
        ("utf-8", ["€", "a", "b"]),
        ("cp1252", ["Zürich", "Köln", "Málaga"]),
        ("cp1252", ["20 °C", "a", "b"]),
        ("cp1252", ["µg/m3", "a", "b"]),
        ("cp1252", ["m³", "20 °C", "Gabès"]),
        ("cp1252", ["±5", "a", "b"]),
        ("cp1250", ["Łódź", "młyn", "Gdańsk"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1251", ["Москва", "Казань", "Самара"]),
        ("cp949", ["서울", "부산", "대구"]),
        ("cp874", ["กรุงเทพมหานคร", "เชียงใหม่", "ภูเก็ต"]),
        ("gbk", ["北京市", "内蒙古自治区", "黑龙江省"]),
        ("cp932", ["さいたま市", "北海道", "つくば市"]),
    ],
)
def test_labels_are_decoded(read, encoding, towns):
    content = HEAD + "".join(f"{town},{at},5\n" for at, town in enumerate(towns))
    assert carried(read(encoded(content, encoding))) == {"town": towns}


@pytest.mark.parametrize(
    ("content", "names", "values"),
    [
        ("1.5,20\n2.25,31\n-3,12\n", None, VALUES),
        ("  1.5e0  2.0D+01\n  2.25  31\n -3  12\n", None, VALUES),
        ("Weather\n\n1,5;20\n2,25;31\n-3;12\n", None, VALUES),
        ("# x y\n1.5 20\n2.25 31\n-3 12\n", ("x", "y"), VALUES),
        ('"x" "y"\n"7" 1.5 20\n"8" 2.25 31\n"9" -3 12\n', ("x", "y"), VALUES),
        ("Rows,3\n\nx,y\n1.5,20\n2.25,31\n-3,12\n", ("x", "y"), VALUES),
        ("1,2,3\n4,5,6\n7,8,10\n", None, [[1, 2, 3], [4, 5, 6], [7, 8, 10]]),
        ("User:,Bo\nScans:,16\n1.5,20\n2.25,31\n-3,12\n", None, VALUES),
        ("1,2\n3,4\n", None, [[1, 2], [3, 4]]),
        ("3\n1\n2\n", None, [[3], [1], [2]]),
        ("x\n3\n1\n", ("x",), [[3], [1]]),
        ("x\n1,5\n2,5\n", ("x",), [[1.5], [2.5]]),
        ("x,y\n1,2\n", ("x", "y"), [[1, 2]]),
        ("x,y\n#CALC!,#SPILL!\n1,2\n", ("x", "y"), [[np.nan, np.nan], [1, 2]]),
        ("a,1.5,20\nb,2.25,31\nc,-3,12\n", None, VALUES),
        ("0,1,2\n.5,.1,.7\n.2,.9,.4\n", ("0", "1", "2"), [[0.5, 0.1, 0.7], [0.2, 0.9, 0.4]]),
        ("0,1,2\n9,3,7\n2,8,4\n", ("0", "1", "2"), [[9, 3, 7], [2, 8, 4]]),
        (",0,1\n0,1.5,20\n1,2.25,31\n2,-3,12\n", ("0", "1"), VALUES),
        ("town,2019,2020\n" + BODY, ("2019", "2020"), VALUES),
        ("Report\n\ntown,2019,2020\n" + BODY, ("2019", "2020"), VALUES),
        ("400,402,404\n.5,.1,.7\n.2,.9,.4\n", ("400", "402", "404"), [[.5, .1, .7], [.2, .9, .4]]),
        ("x,y\n2019,2020\n1,2\n", ("x", "y"), [[2019, 2020], [1, 2]]),
        ("n,x,y\na,NA,?\nb,1,2\n", ("x", "y"), [[np.nan, np.nan], [1, 2]]),
        ('x\n1\n""\n2\n', ("x",), [[1], [np.nan], [2]]),
        ("x,x,y\n1,2,inf\n4,3,5\n", ("x", "x.1", "y"), [[1, 2, np.inf], [4, 3, 5]]),
        ('x,y\n"1,234",5\n"2,500",6\n', ("x", "y"), [[1234, 5], [2500, 6]]),
        ("x;y\n1.234;5,5\n2.500;6\n", ("x", "y"), [[1234, 5.5], [2500, 6]]),
        ("x;y\n1\xa0234,5;1'000\n2;6\n", ("x", "y"), [[1234.5, 1000], [2, 6]]),
        ("x\ty\n1.234\t5\n2.500\t6\n", ("x", "y"), [[1.234, 5], [2.5, 6]]),
        ("firm,x\nBP,5\nShell,7\nTotal,4\n", ("x",), [[5], [7], [4]]),
        ("hue,x\n#f00,5\n# 2,7\n", ("x",), [[5], [7]]),
        ("day,x\n31 Jan 2024,5\n1 Feb 2024,7\n", ("x",), [[5], [7]]),
        ("31 Jan 2024,5\n1 Feb 2024,7\n", None, [[5], [7]]),
        ("Order day;Net sales\n31 Jan 2024;5\n1 Feb 2024;7\n", ("Net sales",), [[5], [7]]),
        ("Sample name,Mass\nA 1,5\nB 2,7\n", ("Mass",), [[5], [7]]),
        ("1,5 20\n2,25 31\n-3,0 12\n", None, VALUES),
        ("400,410\n500,123\n600,321\n", None, [[400, 410], [500, 123], [600, 321]]),
        ("firm,x\nBP,5\nShell,7\nMeander,6\n", ("x",), [[5], [7], [6]]),
        ("n,x\nm,\nf,1\nf,3\n", ("x",), [[np.nan], [1], [3]]),
        ('the .5 .1\n" .3 .2\n# .4 .9\n, .7 .6\n', None, [[.5, .1], [.3, .2], [.4, .9], [.7, .6]]),
        ("x,empty,ok\n1,,TRUE\n2,,FALSE\n", ("x",), [[1], [2]]),
    ],
)  # fmt: skip
def test_header_and_numbers_are_found(read, content, names, values):
    rows = read(content)
    assert rows.layout.names == names
    assert_array_equal(np.asarray(rows), values)


def test_without_the_detector_unicode_is_read_and_other_encodings_must_be_named(read, monkeypatch):
    monkeypatch.setattr("isotrope._io.formats.text_source.detect", None)
    content = CLEAN.replace("Cork", "Köln")
    for encoding in "utf-8", "utf-8-sig", "utf-16":
        assert carried(read(content.encode(encoding)))["town"][2] == "Köln"
    with pytest.raises(IsotropeError, match="encoding="):
        read(content.encode("cp1252"))
    assert carried(read(content.encode("cp1252"), encoding="cp1252"))["town"][2] == "Köln"


@pytest.mark.parametrize(("encoding", "town"), [("utf-8", "Łódź"), ("cp1252", "München")])
def test_one_accent_among_many_figures_is_decoded(read, encoding, town):
    content = HEAD + BODY * 300 + f"{town},1,2\n" + BODY * 400
    assert carried(read(encoded(content, encoding)))["town"][900] == town


def test_uneven_wavelengths_are_a_header_and_random_rows_are_not(read, rng):
    spectra = rng.random((20, 30))
    wavelengths = np.sort(400 + 300 * rng.random((1, 30)))
    assert_array_equal(np.asarray(read(lines(wavelengths) + lines(spectra))), spectra)
    for width in (1, 2, 3, 30):
        assert_array_equal(np.asarray(read(lines(spectra[:, :width], " "))), spectra[:, :width])


@pytest.mark.parametrize(
    ("content", "message", "options", "values"),
    [
        ("0,1\n5,3\n2,8\n", "header=True", {"header": True}, [[5, 3], [2, 8]]),
        ("0,1\n5,3\n2,8\n", "header=False", {"header": False}, [[0, 1], [5, 3], [2, 8]]),
        ("x,7,1\n5,3,4\n2,8,1\n", "header=True", {"header": True}, [[5, 3, 4], [2, 8, 1]]),
        ("x;y\n1,234;5\n", "1234 or 1.234", {"decimal": ","}, [[1.234, 5]]),
        ("x;y\n1.234;5\n", "decimal=", {"decimal": ","}, [[1234, 5]]),
        ("x\ty\n1,234\t5\n", "decimal=", {"decimal": "."}, [[1234, 5]]),
        ("My little table of things\n1 5\n3 2\n", "skip=1", {"skip": 1}, [[1, 5], [3, 2]]),
        ("TITLE,x\nPOINTS,2\nXYDATA\n1,5\n3,2\n", "skip=3", {"skip": 3}, [[1, 5], [3, 2]]),
        ("Title\nx\n1\n2\n", 'rows="3:"', {"rows": "3:"}, [[1], [2]]),
        ("x,y\n1,2\n3,4\n5,z\n", "keep=..y", {"keep": ["y"]}, [[1], [3], [5]]),
        ("x:y\n1:2\n3:4\n", "delimiter=", {"delimiter": ":"}, [[1, 2], [3, 4]]),
        ("x\n1\n2\n".encode("utf-16-le"), "utf-16-le", {"encoding": "utf-16-le"}, [[1], [2]]),
        ("a,b\nx,TRUE\ny,false\n", "columns=", {"columns": ["b"]}, [[1], [0]]),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(read, content, message, options, values):
    with pytest.raises(IsotropeError, match=message):
        np.asarray(read(content))
    assert_array_equal(np.asarray(read(content, **options)), values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        (HEAD, "header with no rows"),
        (CLEAN.replace("1.5", "about 1.5"), 'line 2, column "rain": "about 1.5" is not a number'),
        ("n,x\na,oops\nb,1\nc,2\n", 'line 2: .*"oops"'),
        (CLEAN.replace("Bath,2.25", "Bath"), "line 3 has 2 fields"),
        (CLEAN.replace("Bath", "Bath, Avon"), "line 3 has 4 fields"),
        ("n,x,y,z\na,BDL,BDL,BDL\nb,1,2,4\nc,2,1,1\n", 'line 2: this is a row of words.*"BDL"'),
        ("n,x,y,z\na,<1,<2,<3\nb,1,2,4\nc,2,1,1\n", 'line 2: .*"<1"'),
        ("n,x,y\na,err,\nb,1,2\nc,3,5\n", 'line 2, column "x": "err"'),
        ("x,y\n1,2\n3,4\n5o,\n", 'line 4, column "x": "5o"'),
        ("x,y,note\n1,2\n3,4\n", "line 1 has 3 fields"),
        ("My data\n1.5 2 3\n2.5 1 7\n", "line 1 has 2 fields"),
        (CLEAN + "Derry,4", "line 5 has 2 fields"),
        ('x,y,n\n1,2,a\n3,4,"b\n5,6,c\n', "line 3 opens a quote"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated gzip"),
        (np.random.default_rng(0).bytes(2000), "not text"),
        (b"PAR1" + bytes(500), "really a .parquet file"),
        (b"DATA" + bytes(500), "not text"),
        ("1," * 100_000 + "1\n", "100,000 columns"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named_with_its_cause(read, content, message):
    with pytest.raises(IsotropeError, match=rf"t\[1\].csv.*{message}"):
        np.asarray(read(content))


@pytest.mark.parametrize(
    "options", [{"encoding": "utf-9"}, {"delimiter": "ab"}, {"decimal": ";"}, {"skip": -1}]
)
def test_a_bad_option_is_refused(read, options):
    [value] = options.values()
    with pytest.raises(IsotropeError, match=str(value)):
        read(CLEAN, **options)


def test_carried_cells_are_exact(read):
    cells = {
        "id": ["1234567890123456789", "2", "3"],
        "agent": ["007", "120", "033"],
        "tweet": ["1234567890123456789", "1234567890123456781", "1234567890123456782"],
        "note": ["NA", " two\r\nlines ", 'a "b", c'],
    }
    quoted = [['"' + cell.replace('"', '""') + '"' for cell in it] for it in cells.values()]
    body = "".join(",".join(row) + ",1.5\n" for row in zip(*quoted, strict=True))
    assert carried(read("id,agent,tweet,note,x\n" + body)) == cells


def test_rows_left_out_are_counted_once_however_often_they_are_read(read):
    body = ",,\n" + BODY + "# moved\n" + HEAD + ",,\n" + "Total,0.75,63\nSource: us\n"
    rows = read("Weather\n\n" + HEAD + ",mm,h\n" + body)
    for _ in range(2):
        assert_array_equal(np.asarray(rows.with_columns(Wanted(["rain", "sun"]))), VALUES)
    assert {it.kind: (it.count, it.place.split()[-1], it.text) for it in rows.schema.left_out} == {
        "titles": (1, "1", "Weather"),
        "units": (1, "4", "mm h"),
        "blanks": (2, "5", ""),
        "comments": (1, "9", "# moved"),
        "headers": (1, "10", "town rain sun"),
        "totals": (1, "12", "Total 0.75 63"),
        "footers": (1, "13", "Source: us"),
    }


def test_a_place_is_the_line_in_the_file(read):
    rows = read('Title\n\ntown,rain,sun\n"A\nyr",1,2\n\n# note\nBath,3,\n')
    assert rows.place(1, 1).endswith('t[1].csv, line 8, column "sun"')


LONG = 50_000
PADDING = "p" * 90


def test_a_long_file_streams_in_full_blocks(read, rng):
    values = rng.integers(0, 99, (LONG, 2))
    text = "".join(f'{a},{b},"{PADDING}\n{at}"\n' for at, (a, b) in enumerate(values.tolist()))
    blocks = list(read("x,y,note\n" + text).blocks(15_000))
    assert [block.start for block in blocks] == [0, 15_000, 30_000, 45_000]
    assert_array_equal(np.concatenate([block.values for block in blocks]), values)
    assert blocks[-1].carried["note"][-1].as_py() == f"{PADDING}\n{LONG - 1}"


def test_cells_of_several_lines_do_not_need_the_slow_parser(read, monkeypatch):
    monkeypatch.delattr(text_parser, "_chunk_of")
    note = f"{PADDING}\n" * 20
    assert_array_equal(read("x,note\n" + f'1,"{note}end"\n' * 2000), np.ones((2000, 1)))


def test_what_comes_late_in_a_long_file_is_not_missed(read):
    early = "n,x,y\n" + f"{PADDING},1,\n" * LONG
    assert_array_equal(np.asarray(read(early + "b,1.6,7\n"))[-2:], [[1, np.nan], [1.6, 7]])
    with pytest.raises(IsotropeError, match=f'line {LONG + 2}, column "x": "12,5o"'):
        np.asarray(read(early + 'b,"12,5o",7\n'))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_after_megabytes(read, encoding):
    content = "n,x\n" + f"{PADDING * 10},1\n" * 5000 + "München,2\n"
    assert carried(read(encoded(content, encoding)))["n"][-1] == "München"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [3, 40, 10_000])
def test_rows_and_their_lines_are_the_same_wherever_pieces_end(read, rng, monkeypatch, end, size):
    for name in ("_FIRST_PIECE", "_PIECE", "_LARGEST_PIECE"):
        monkeypatch.setattr(text_parser, name, size)
    monkeypatch.setattr(text_source, "_SHORTEST_PIECE", 2)
    meanings = {"": "", " é": " é", 'a"b': 'a"b', '"a,b"': "a,b", '"a""b"': 'a"b', '"a"b': "ab"}
    meanings[f'"a{end}{end}b"'] = f"a{end}{end}b"
    notes, values = rng.choice(list(meanings), 60), rng.normal(size=60)
    text, starts = f"x,note{end}", []
    for value, note in zip(values, notes, strict=True):
        starts.append(text.count(end) + 1)
        text += f"{value},{note}{end * rng.choice([1, 1, 1, 2])}"
    rows = read(text)
    assert_array_equal(rows, values[:, None])
    assert carried(rows) == {"note": [meanings[note] for note in notes]}
    assert all(f"line {starts[row]}," in rows.place(row, 0) for row in (0, 7, 31, 59))


def test_a_column_that_only_begins_with_words_is_not_carried(read):
    with pytest.raises(IsotropeError, match='"y" is mostly numbers, but "pending"'):
        np.asarray(read("x,y\n" + "1,pending\n" * 6000 + "2,3\n" * 20_000))


def test_a_wide_file_keeps_every_digit(read, rng):
    values = rng.normal(size=(12, 3000))
    assert_array_equal(np.asarray(read(lines(values))), values)


def test_standard_input_can_be_read_again_and_sent_elsewhere(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    rows = isotrope.read(Path("-"))
    assert_array_equal(np.asarray(rows), VALUES)
    assert_array_equal(np.asarray(pickle.loads(pickle.dumps(rows))), VALUES)
    assert rows.place(0, 0) == 'standard input, line 2, column "rain"'


def test_real_tables_need_no_option(reference):
    tables = json.loads((reference / "expected.json").read_text("utf-8"))["tables"]
    # Its first column holds the years, which index the rows.
    trade = tables["trade_utf16.txt"]
    trade["features"] = trade["features"][-2:]
    trade["top3_correlation_eigenvalues"] = [1.997458059, 0.002541940858]
    for name, expected in tables.items():
        rows = isotrope.read(reference / "tables" / name)
        percents = ("Change in Daily Circulation, 2004-2013",)
        assert [it for it in rows.layout.names if it not in percents] == expected["features"]
        values = np.asarray(rows.with_columns(Wanted(expected["features"])))
        complete = values[~np.isnan(values).any(axis=1)]
        assert (len(values), len(complete)) == (expected["rows"], expected["complete_rows"])
        eigenvalues = np.linalg.eigvalsh(np.corrcoef(complete.T))[::-1]
        assert_allclose(eigenvalues[:3], expected["top3_correlation_eigenvalues"], rtol=1e-9)


def test_real_files_without_a_header_read_as_numpy_reads_them(reference):
    for name, skip in [("ufldl/pcaData.txt", None), ("nist/NumAcc4.dat", 44)]:
        rows = isotrope.read(reference / name, skip=skip)
        assert rows.layout.names is None
        assert_array_equal(
            np.asarray(rows), np.loadtxt(reference / name, skiprows=skip or 0, ndmin=2)
        )


@pytest.mark.parametrize("form", ["${:,.2f}", "{:,.3f} kg", "({:,.1f})", "−{:.16f}", "{:.3e} €"])
def test_formatted_numbers_are_read_to_the_last_digit(read, rng, form):
    cells = [form.format(value) for value in [0, *10 ** rng.uniform(-3, 9, 300)]]
    sign = -1 if form[0] in "(−" else 1
    expected = [sign * float(cell.strip("$kg()−€ ").replace(",", "")) for cell in cells]
    rows = read("name\tx\n" + "".join(f"a\t{cell}\n" for cell in cells))
    assert np.asarray(rows)[:, 0].tolist() == expected


def test_a_stray_quote_does_not_join_rows(read):
    with pytest.raises(IsotropeError, match="line 602 opens a quote"):
        np.asarray(read("n,x\n" + "a,1\nb,2\n" * 300 + '"Best,3\nc,4\n"Worst,5\nd,6\n'))


def test_a_large_file_is_not_held_in_memory(read):
    rows = read("x,y,z\n" + "1,5,2\n3,1,4\n" * 800_000)
    before = pa.total_allocated_bytes()
    assert sum(len(block.values) for block in rows.blocks(100_000)) == 1_600_000
    assert pa.total_allocated_bytes() - before < 10e6


@pytest.mark.parametrize("late", ["00123", '"7a"'])
@pytest.mark.parametrize("form", ["{code},{x}\n", "{x},{code}\n"])
def test_a_late_line_of_another_form_still_counts_for_the_layout(read, rng, late, form):
    codes = [*rng.integers(10_000, 99_999, 150), *[late] * 250]
    values = rng.normal(size=400)
    body = [form.format(code=code, x=x) for code, x in zip(codes, values, strict=True)]
    assert_array_equal(read(form.format(code="code", x="x") + "".join(body)), values[:, None])


def test_a_long_padded_preamble_is_not_taken_for_the_table(read, rng):
    values = rng.normal(size=(600, 4))
    preamble = "".join(f"key {index},{index},,,\n" for index in range(120))
    body = "".join(f"s,{line}" for line in lines(values).splitlines(keepends=True))
    assert_array_equal(read(preamble + "name,400,410,420,430\n" + body), values)


def test_a_late_mark_among_whole_numbers_is_not_guessed(read):
    text = "x;y\n" + "1;5\n3;2\n" * 400
    assert np.asarray(read(text + "1,5;2\n"))[-1].tolist() == [1.5, 2]
    with pytest.raises(IsotropeError, match=r"line 802.*could be 1\.5 or 1500"):
        np.asarray(read(text + "1.500;2\n"))
