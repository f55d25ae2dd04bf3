import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import isotrope
from tests.cli.running import facts, read_csv, refusal, run, write_csv
from tests.support import with_factors

NAMES = ["a", "b, c", "d\x1b[2J", "e", "f", "feature"]


@pytest.fixture
def model(rng):
    write_csv("items.csv", NAMES, with_factors(rng, 300, 6, 2))
    result = run("fit items.csv -o model.safetensors -k parallel --scale std --seed 1")
    assert facts(result)["Components"] == "2, by parallel analysis"
    return isotrope.load("model.safetensors")


def test_files_have_a_row_for_each_feature_with_its_name_first(model):
    run("loadings model.safetensors -o out.csv --kind correlations")
    run("loadings model.safetensors -o out.parquet --kind correlations")
    for table in (read_csv("out.csv"), pq.read_table("out.parquet").to_pydict()):
        assert list(table) == ["feature", "pc1", "pc2"]
        assert table.pop("feature") == NAMES
        assert_allclose(np.array([*table.values()], float).T, model.loadings("correlations"))


def test_the_terminal_gets_a_table(model):
    lines = run("loadings model.safetensors").stdout.splitlines()
    assert lines[0].split() == ["feature", "pc1", "pc2"]
    assert lines[3].startswith(r"d\x1b[2J")
    printed = np.array([line.split()[-2:] for line in lines[1:]], float)
    assert_allclose(printed, model.loadings(), atol=5e-4)
    assert len(run("loadings model.safetensors -o -").stdout.splitlines()) == 7


def test_an_unknown_format_is_refused(model):
    assert ".parquet" in refusal("loadings model.safetensors -o out.doc")
