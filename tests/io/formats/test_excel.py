import datetime
import pickle
import zipfile

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

import isotrope
from isotrope import IsotropeError

pytestmark = pytest.mark.filterwarnings("ignore::isotrope.IsotropeWarning")

TABLE = [["town", "rain", "sun"], ["Ayr", 1.234, 20], ["Bath", 2.5e-15, 31]]
VALUES = [[1.234, 20], [2.5e-15, 31]]
NOTES = [["About this workbook"], ["Version", 2]]


@pytest.fixture
def read(tmp_path):
    def read(*sheets, **options):
        book = openpyxl.Workbook(write_only=True)
        for number, rows in enumerate(sheets, 1):
            sheet = book.create_sheet(f"Page {number}")
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "t.xlsx")
        return isotrope.read(tmp_path / "t.xlsx", **options)

    return read


@pytest.mark.parametrize(
    "sheets",
    [
        [TABLE],
        [[], NOTES, TABLE],
        [[[], [None, "Weather"], [], *([None, *row] for row in TABLE)]],
        [[TABLE[0], [None, "mm", "h"], TABLE[1], [], TABLE[2], ["Total", 1.234, 51]]],
        [[*TABLE, [], ["Figures are provisional"]]],
        [[*TABLE[:2], ["Bath", 2.5e-15, " 31,0 "]]],
    ],
    ids=["clean", "later sheet", "offset", "units and total", "footer", "typed decimal comma"],
)
def test_a_sheet_laid_out_another_way_reads_the_same(read, sheets):
    rows = pickle.loads(pickle.dumps(read(*sheets)))
    assert (rows.layout.names, rows.n_rows) == (("rain", "sun"), 2)
    assert_array_equal(np.asarray(rows), VALUES)


@pytest.mark.parametrize("sheet", ["Page 2", "page 2", 2, "2"])
def test_a_sheet_is_chosen_by_name_or_number(read, sheet):
    assert_array_equal(np.asarray(read([["x"], [1], [2]], TABLE, sheet=sheet)), VALUES)


def test_ids_dates_and_truth_values_are_carried(read):
    day = datetime.datetime(2024, 1, 31, 9, 30)
    rows = read([["id", "code", "day", "ok", "x"], [123456789012345, "007", day, True, 1]])
    [block] = rows.blocks(9)
    assert block.carried.to_pylist() == [
        {"id": "123456789012345", "code": "007", "day": "2024-01-31 09:30:00", "ok": "true"}
    ]


def test_error_cells_are_missing_and_placed_by_their_row(read):
    rows = read([[], *TABLE, [], ["Cork", "#DIV/0!", 4]])
    assert np.isnan(np.asarray(rows)[2, 0])
    assert rows.place(2, 0).endswith('t.xlsx, sheet "Page 1", row 6, column "rain"')


@pytest.mark.parametrize("value", [b"#SPILL!", b"#CALC!", b"#BLOCKED!", b"#GETTING_DATA"])
def test_newer_error_values_are_refused_with_a_remedy(read, tmp_path, value):
    read([["Notes", "#DIV/0!"]], [*TABLE, ["Cork", "#DIV/0!", 4]])
    path = tmp_path / "new.xlsx"
    with zipfile.ZipFile(tmp_path / "t.xlsx") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"#DIV/0!", value))
    with pytest.raises(IsotropeError, match="Clear the cells that show errors"):
        isotrope.read(path)


@pytest.mark.parametrize(
    ("sheets", "options", "message"),
    [
        ([TABLE + [["Cork", 1, 2]] * 1600 + [["Derry", "wet", 2]]], {}, 'row 1604.*"wet"'),
        ([[*TABLE, ["Cork", "1.234", 2]]], {}, "row 4.*\n.*decimal="),
        ([TABLE[:1], TABLE], {}, "header with no rows"),
        ([[]], {}, "is empty"),
        ([TABLE], {"sheet": "Data"}, 'no sheet "Data".*"Page 1"'),
    ],
)
def test_a_bad_sheet_is_named_with_its_cause(read, sheets, options, message):
    with pytest.raises(IsotropeError, match=message):
        np.asarray(read(*sheets, **options))


def test_another_format_is_refused(tmp_path):
    path = tmp_path / "t.xlsx"
    path.write_text("x,y\n1,2\n")
    with pytest.raises(IsotropeError, match="not a readable workbook"):
        isotrope.read(path)


def test_a_workbook_past_the_limit_is_refused_unread(tmp_path):
    path = tmp_path / "t.xlsx"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "")
        archive.filelist[0].file_size = 3 << 30
    with pytest.raises(IsotropeError, match=r"3\.0 GiB, and the limit"):
        isotrope.read(path)


def test_a_stray_value_far_away_is_refused_but_far_formatting_is_not(tmp_path):
    book = openpyxl.Workbook()
    for row in TABLE:
        book.active.append(row)
    book.active["XFD9000"].number_format = "0.00"
    book.save(tmp_path / "t.xlsx")
    assert_array_equal(np.asarray(isotrope.read(tmp_path / "t.xlsx")), VALUES)
    book.active["XFD9000"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(IsotropeError, match="XFD9000"):
        isotrope.read(tmp_path / "t.xlsx")
