"""Formats that are not read are named, and the conversion in the message is run."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_array_equal

import isotrope
from isotrope import IsotropeError

X = np.array([[0, 1, 2], [2, 2, 0], [1, 0, 1], [2, 1, 1], [2, 2, 2]])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def advice(path, name):
    with pytest.raises(IsotropeError, match=f"is an? {name} file") as caught:
        isotrope.read(path)
    return str(caught.value)


def run_python(message, **names):
    exec(re.search(r"pandas\..*", message)[0], {"pandas": pd, "scipy": scipy, **names})


def run_program(command):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"needs {command.split()[0]} to run the conversion")
    subprocess.run(command.split(), check=True, capture_output=True)


@pytest.mark.parametrize("name", ["a.arff", "a.txt"])
def test_arff(name):
    attributes = "".join(f"@attribute {column} numeric\n" for column in "abc")
    rows = "".join(f"{a},{b},{c},yes\n" for a, b, c in X + 0.5)
    text = f"% Notes\n\n@RELATION x\n{attributes}@attribute class {{yes,no}}\n@data\n{rows}"
    Path(name).write_text(text)
    run_python(advice(name, "ARFF"), FILE=name)
    (block,) = isotrope.read("NEW.parquet").blocks(10)
    assert_array_equal(block.values, X + 0.5)
    assert block.carried["class"].to_pylist() == ["yes"] * 5


@pytest.mark.parametrize(
    ("start", "annotations"),
    [("#1.2\n3\t5\n", ""), ("#1.3\n3\t5\t1\t1\n", "dose\tna\t1\t2\t4\t8\t16\n")],
)
def test_gct(start, annotations):
    genes = pd.DataFrame(X.T + 0.5, ["TP53", "MYC", "EGFR"], list("abcde"))
    genes.insert(0, "Description", "na")
    header, rows = genes.to_csv(sep="\t", index_label="Name", lineterminator="\n").split("\n", 1)
    Path("a.gct").write_text(f"{start}{header}\n{annotations}{rows}")
    run_python(advice("a.gct", "GCT"), FILE="a.gct", GENES=3, SAMPLES=5)
    assert_array_equal(isotrope.read("NEW.csv"), X + 0.5)
    assert isotrope.read("NEW.csv").layout.names == ("TP53", "MYC", "EGFR")


def test_plink():
    # Two bits for each person, with the first person lowest: 00, 10 and 11 are 0, 1 and 2.
    codes = [sum(int([0, 2, 3][n]) << 2 * i for i, n in enumerate(variant)) for variant in X.T]
    Path("NAME.bed").write_bytes(b"\x6c\x1b\1" + np.array(codes, "<u2").tobytes())
    Path("NAME.bim").write_text("".join(f"1\trs{i}\t0\t{i + 1}\tA\tG\n" for i in range(3)))
    Path("NAME.fam").write_text("".join(f"f{i} p{i} 0 0 1 -9\n" for i in range(5)))
    *_, message = (advice(path, "PLINK") for path in ("NAME.bim", "NAME.fam", ".", "NAME.bed"))
    run_program(re.search(r"plink2 .*? --out NAME", message)[0])
    run_python(message)
    assert_array_equal(isotrope.read("NAME.parquet"), X)


@pytest.mark.parametrize("version", [1, 2])
def test_netcdf_3(version):
    with scipy.io.netcdf_file("a.nc", "w", version=version) as file:
        file.createDimension("time", 5)
        file.createDimension("station", 3)
        file.createVariable("x", "f4", ("time", "station"))[:] = X
    run_program(re.search("nccopy.*", advice("a.nc", "netCDF-3"))[0].replace("FILE", "a.nc"))
    assert_array_equal(isotrope.read("NEW.nc"), X)
