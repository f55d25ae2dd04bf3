import json
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import isotrope
from tests.cli.running import facts, run, write_csv
from tests.support import with_factors


def write_survey(rng):
    X, batch = with_factors(rng, 200, 6, 2), np.arange(200) % 3
    X[:20] += 30
    write_csv("survey.csv", [*"abcdef", "batch"], np.c_[X, batch].tolist())
    return X, batch


def test_fit_without_an_output_only_prints_the_summary(rng):
    X = write_survey(rng)[0][20:]
    result = run("fit survey.csv -k 2 --keep batch --scale std --rotate promax --robust")
    assert [path.name for path in Path().iterdir()] == ["survey.csv"]
    assert "--transpose" in facts(result)["Samples"]
    assert "20 outliers left out" in facts(result)["Preparation"]
    expected = isotrope.fit(X, 2, scale="std", rotate="promax").summary()
    assert str(expected.rotated) in result.stdout
    assert str(expected.correlations) in result.stdout


def test_signs_come_from_a_saved_model(rng):
    X = rng.standard_normal((100, 1)) * [1, -0.9] + 0.01 * rng.standard_normal((100, 2))
    np.save("old.npy", X)
    np.save("new.npy", X * [0.8, 1])
    run("fit old.npy -k 1 -o old")
    run("fit new.npy -k 1 -o new --signs old")
    assert_allclose(isotrope.load("new").components, -isotrope.fit("new.npy", 1).components)


def test_adequacy_of_rows_and_of_their_correlations(rng):
    X = write_survey(rng)[0]
    write_csv("matrix.csv", [*"abcdef"], np.corrcoef(X.T).tolist())
    printed = run("adequacy survey.csv --keep batch").stdout
    assert f"{isotrope.adequacy(X).kmo:.6f}" in printed
    assert run("adequacy matrix.csv --covariance 200").stdout == printed


def test_associations_as_a_table_and_as_json(rng):
    X, batch = write_survey(rng)
    run("fit survey.csv -k 2 --keep batch -o model")
    scores = isotrope.load("model").transform(X)
    means = np.array([scores[batch == group].mean(axis=0) for group in range(3)])
    found = json.loads(run("associations model survey.csv --groups batch --json").stdout)
    assert_allclose(found["batch"], means[batch].var(axis=0) / scores.var(axis=0))
    assert "batch (numbers)" in run("associations model survey.csv").stdout
