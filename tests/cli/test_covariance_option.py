from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import isotrope
from tests.cli.running import facts, refusal, run

MATRIX = np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]])
ABC = ["a", "b", "c"]
FULL = ",a,b,c\na,1,.5,-.3\nb,.5,1,.2\nc,-.3,.2,1\n"
LOWER = ",a,b,c\na,1,,\nb,.5,1,\nc,-.3,.2,1\n"
UPPER = "v,a,b,c\na,1,.5,-.3\nb,,1,.2\nc,,,1\n"


def check(file, names, options=""):
    assert facts(run(f"fit {file} --covariance 80 -o model {options}"))["Rows"] == "80"
    model = isotrope.load("model")
    assert model.feature_names == names
    assert_allclose(model.components.T * model.eigenvalues @ model.components, MATRIX)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (FULL, ABC),
        (LOWER, ABC),
        (UPPER, ABC),
        (",a,b,c\nc,-.3,.2,1\na,1,.5,-.3\nb,.5,1,.2\n", ABC),
        (",a,b,c\na,1\nb,.5,1\nc,-.3,.2,1\n", ABC),
        ("a,b,c\n1\n.5,1\n-.3,.2,1\n", ABC),
        ("  a b c\na 1 .5 -.3\nb   1 .2\nc     1\n", ABC),
        ('"a" "b" "c"\n"a" 1 NA NA\n"b" 0.5 1 NA\n"c" -0.3 0.2 1\n', ABC),
        (";a;b;c\r\na;1;;\r\nb;0,5;1;\r\nc;-0,3;0,2;1\r\n;;;\r\n", ABC),
        ("Table 2\n\n\t1\t2\t3\na\t1\nb\t.50**\t1\nc\t−.30*\t.20\t1\n* p < .05\n", ABC),
        (",400,410,420\n400,1,.5,-.3\n410,.5,1,.2\n420,-.3,.2,1\n", ["400", "410", "420"]),
        (",id,year,total\nid,1,,\nyear,.5,1,\ntotal,-.3,.2,1\n", ["id", "year", "total"]),
        (LOWER.replace(",,", ",-,-"), ABC),
        ("1\n.5 1\n-.3 .2 1\n", None),
        ("1,.5,-.3\n,1,.2\n,,1\n", None),
        ("1,.5,-.3\n.5,1,.2\n-.3,.2,1\n", None),
    ],
)
def test_text_as_people_save_it(text, names):
    Path("matrix.csv").write_text(text, "utf-8", newline="")
    check("matrix.csv", names)


def test_other_formats():
    frame = pd.DataFrame(np.where(np.tri(3), MATRIX, np.nan), ABC, ABC)
    frame.to_parquet("matrix.parquet")
    frame.to_excel("matrix.xlsx")
    np.save("matrix.npy", MATRIX)
    check("matrix.parquet", ABC)
    check("matrix.xlsx", ABC)
    check("matrix.npy", None)
    for file in ("matrix.parquet", "matrix.xlsx"):
        assert "--covariance" in refusal(f"fit {file} -o other")


def test_moments_and_standard_input():
    run("moments - --covariance 80 -o part", input=LOWER)
    assert isotrope.load("part").n_samples == 80


def test_a_workbook_is_read_as_text_is():
    printed = [["Table 2"], [None, 1, 2, 3], ["a", 1], ["b", ".50**", 1], ["c", -0.3, 0.2, 1]]
    with pd.ExcelWriter("paper.xlsx") as book:
        pd.DataFrame(np.eye(2)).to_excel(book, sheet_name="other")
        table = pd.DataFrame(dict(enumerate(row)) for row in [*printed, ["** p < .01"]])
        table.to_excel(book, sheet_name="r", header=False, index=False, startrow=1, startcol=2)
    check("paper.xlsx", ABC, "--sheet r")


@pytest.mark.parametrize(("file", "write"), [("m.csv", "to_csv"), ("m.xlsx", "to_excel")])
def test_a_total_score_is_a_variable(rng, file, write):
    items = pd.DataFrame(rng.normal(size=(80, 3)), columns=ABC)
    matrix = items.assign(Total=items.sum(axis=1)).cov()
    getattr(matrix, write)(file)
    run(f"fit {file} --covariance 80 -o model")
    assert_allclose(isotrope.load("model").eigenvalues[:3], np.linalg.eigvalsh(matrix)[:0:-1])
    assert "--covariance" in refusal(f"fit {file} -o other")


def test_ragged_samples_are_no_triangle():
    Path("rows.csv").write_text("a,b,c\n1,2,3\n4,5\n6,7,9\n3,1,2\n")
    assert "line 3 has 2 fields" in refusal("fit rows.csv -o model")


@pytest.mark.parametrize(
    "text",
    [
        FULL,
        LOWER,
        UPPER,
        ",a,b,c\na,1\nb,.5,1\nc,-.3,.2,1\n",
        "  a b c\na 1 .5 -.3\nb   1 .2\nc     1\n",
        "1\n.5 1\n-.3 .2 1\n",
        "Table 2\n\n\t1\t2\t3\na\t1\nb\t.50**\t1\nc\t−.30*\t.20\t1\n",
        ",M,SD,a,b,c\na,3,2,1,,\nb,4,1,.5,1,\nc,2,2,-.3,.2,1\n",
    ],
)
def test_a_matrix_given_as_samples_is_stopped(text):
    Path("matrix.csv").write_text(text, "utf-8")
    assert "--covariance" in refusal("fit matrix.csv -o model --missing mean")


def test_a_square_table_of_flows_is_samples():
    Path("flows.csv").write_text("from,a,b,c\na,9,1,2\nb,3,8,1\nc,0,4,7\n")
    assert facts(run("fit flows.csv -o model"))["Rows"] == "3"


def test_a_bad_cell_is_placed_and_its_remedy_works():
    Path("matrix.csv").write_text(LOWER.replace(".5,1,", ".5,1,x"))
    assert 'line 3: "x"' in refusal("fit matrix.csv --covariance 80 -o model")
    check("matrix.csv", ABC, "--na x")
