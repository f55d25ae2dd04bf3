"""Rows that look like samples and are not, and samples that look like such rows."""

import csv
import io

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

import isotrope

pytestmark = pytest.mark.filterwarnings("ignore::isotrope.IsotropeWarning")

VALUES = [
    [1.2, 2.5, 3.1], [1.4, 2.4, 3.6], [1.1, 2.9, 3.3],
    [1.8, 2.7, 3.9], [1.5, 2.2, 3.0], [1.7, 2.8, 3.4],
]  # fmt: skip
HEAD = "name,a,b,c\n"
DATES = ["2021-03-0{}", "{}/1/1959", "2020-M0{}", "19260{}", "200{}", "{} Jan 2020", "10:0{}:00"]


def body(label="s{}", start=0, stop=6):
    return "".join(
        f"{label.format(at + 1)},{','.join(map(str, VALUES[at]))}\n" for at in range(start, stop)
    )


DAYS, NORTH, SOUTH = body(DATES[0]), body(stop=3), body(start=3)
NORTH_SUMS, SOUTH_SUMS, SUMS = "3.7,7.8,10.0\n", "5.0,7.7,10.3\n", "8.7,15.5,20.3\n"


@pytest.fixture(params=["csv", "semicolons", "xlsx"])
def read(request, tmp_path):
    def stored(cell):
        return float(cell) if cell.replace(".", "", 1).isdigit() else cell or None

    def read(content, **options):
        path = tmp_path / ("t.xlsx" if request.param == "xlsx" else "t.csv")
        if request.param == "xlsx":
            book = openpyxl.Workbook()
            for row in csv.reader(io.StringIO(content)):
                book.active.append([stored(cell) for cell in row])
            book.save(path)
        else:
            marks = str.maketrans(",.", ";," if request.param == "semicolons" else ",.")
            path.write_text(content.translate(marks), "utf-8")
        return isotrope.read(path, **options)

    return read


def last_three(rows):
    return np.asarray(rows)[:, -3:]


@pytest.mark.parametrize("label", DATES)
def test_a_label_that_is_no_date_among_dates_marks_a_header_row(read, label):
    rows = read(HEAD + "factors,1,0,1\ntransform,5,5,2\n" + body(label))
    assert_array_equal(last_three(rows), VALUES)
    assert [(it.kind, it.count, it.text) for it in rows.schema.left_out] == [
        ("units", 2, "factors 1 0 1")
    ]


BLOCK = "Unit:,Percent,Percent,Percent\nMultiplier:,1,1,1\nCurrency:,NA,NA,NA\nId: ,R/a,R/b,R/c\n"
NOT_SAMPLES = {
    "codes": (HEAD + "Transform:,5,5,2\n" + body(), "a"),
    "block above the names": ("Series,Short,Middle,Long\n" + BLOCK + HEAD + DAYS, "a"),
    "block below the names": (HEAD + BLOCK + body(), "a"),
    "two rows of numbers": ("months:,12,24,36\nyears:,1,2,3\n" + DAYS, "12"),
    "two axes": ("Wavelength (nm),1000,1250,2000\nWavenumber,10000,8000,5000\n" + body(), "1000"),
    "an axis with a unit": ("id,1000,1250,2000\nEnergy (eV),12.4,9.9,6.2\n" + body(), "1000"),
    "codes below years": ("name,2019,2020,2021\nMultiplier:,1,1,1\n" + body(), "2019"),
    "eurostat": ("TIME,2019,2020,2021\nGEO (Labels),,,\n" + body(), "2019"),
    "oecd": ("Measure,Index,Index,Index\nTime,2019,2020,2021\n" + body(), "2019"),
    "codes without a label": (HEAD + ",5,5,2\n" + DAYS, "a"),
    "settings": ("Scans:,16\nGain:,2\n" + HEAD + body(), "a"),
    "subtotals": (f"{HEAD}{NORTH}Subtotal,{NORTH_SUMS}{SOUTH}Subtotal,{SOUTH_SUMS}", "a"),
    "pivot table": (
        f"{HEAD}{NORTH}North Total,{NORTH_SUMS}{SOUTH}South Total,{SOUTH_SUMS}Grand Total,{SUMS}",
        "a",
    ),
    "totals first": (
        f"{HEAD}Total,{SUMS}Total north,{NORTH_SUMS}{NORTH}Total south,{SOUTH_SUMS}{SOUTH}",
        "a",
    ),
    "subtotals with a colon": (f"{HEAD}{NORTH}North:,{NORTH_SUMS}{SOUTH}South:,{SOUTH_SUMS}", "a"),
    "margins of pandas": (f"{HEAD}{body()}All,{SUMS}", "a"),
    "subtotals among dates": (
        HEAD + DAYS.replace("2021-03-04", f"First half,{NORTH_SUMS}2021-03-04"),
        "a",
    ),
    "codes labelled in the last column": (
        "a,b,c,day\n5,5,2,code\n"
        + "".join(f"{a},{b},{c},2021-03-0{at + 1}\n" for at, (a, b, c) in enumerate(VALUES)),
        "a",
    ),
    "means of groups": (f"{HEAD}{NORTH}Mean,1.23,2.6,3.33\n{SOUTH}Mean,1.67,2.57,3.43\n", "a"),
}


@pytest.mark.parametrize(("content", "first_name"), NOT_SAMPLES.values(), ids=NOT_SAMPLES)
def test_further_header_rows_and_subtotals_are_not_samples(read, content, first_name):
    rows = read(content)
    assert rows.layout.names[0] == first_name
    assert_array_equal(np.asarray(rows), VALUES)


@pytest.mark.parametrize(
    ("label", "others"),
    [
        ("World", "s{}"),
        ("China (mainland)", "s{}"),
        ("Total", "s{}"),
        ("Average", "s{}"),
        ("All Saints", "s{}"),
        ("Okt 2020", "Sep 201{}"),
        ("s0:", "s{}:"),
        ("GDP (USD)", "s{}"),
        ("Units", "s{}"),
        ("Time", "s{}"),
        ("Control", "1:{}0"),
        ("Mass (g)", "Length {} (mm)"),
        ("2021-02-28", DATES[0]),
        ("2021-02-2o", DATES[0]),
        ("unknown", DATES[0]),
        ("", DATES[0]),
    ],
)
def test_a_row_that_is_merely_extreme_stays(read, label, others):
    row, extreme = f"{label},1000.5,2000,3000\n", [1000.5, 2000, 3000]
    rows = read(HEAD + row + body(others) + row)
    assert_array_equal(np.asarray(rows), [extreme, *VALUES, extreme])


@pytest.mark.parametrize(
    "data", [DAYS.replace("2021-03-04", "illegible"), body().replace("s4", "As follows:")]
)
def test_a_caption_amid_the_data_stays_unless_its_row_adds_up(read, data):
    rows = read(HEAD + data)
    assert_array_equal(np.asarray(rows), VALUES)


def test_a_grade_that_equals_a_mean_by_chance_stays(read, rng):
    values = rng.integers(1, 4, (300, 2))
    grades = rng.choice(["Good", "Average", "Poor"], 300)
    rows = read(
        "grade,a,b\n"
        + "".join(f"{it},{a},{b}\n" for it, (a, b) in zip(grades, values, strict=True))
    )
    assert_array_equal(np.asarray(rows), values)


def test_subtotals_are_found_throughout_a_long_file(tmp_path, rng):
    values = rng.integers(1, 99, (50, 100, 2))
    groups = (
        "".join(f"{'p' * 1000},{a},{b}\n" for a, b in group)
        + "{} total,{},{}\n".format(at, *group.sum(axis=0))
        for at, group in enumerate(values)
    )
    (tmp_path / "t.csv").write_text("name,a,b\n" + "".join(groups))
    assert_array_equal(np.asarray(isotrope.read(tmp_path / "t.csv")), values.reshape(-1, 2))


def test_a_second_table_is_refused_and_the_first_reads_without_it(read):
    first = "Made from the 2024 database\n\n,a,b,c\n" + body("19260{}")
    with pytest.raises(isotrope.IsotropeError, match='11 opens a second table: "Annual factors'):
        np.asarray(read(first + "\n Annual factors: January-December\n,a,b,c\n" + body("193{}")))
    assert_array_equal(np.asarray(read(first)), VALUES)
