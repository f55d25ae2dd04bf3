import re

import numpy as np
import pandas as pd
import pytest

import isotrope
from isotrope._base.errors import python_spelling
from isotrope._report.page import row_findings
from isotrope._report.survey import Survey
from tests.support import gaussian, with_exact_spectrum


def said(model, data=None):
    found = model.summary().findings
    found += [] if data is None else row_findings(Survey(model, data), python_spelling)
    return " ".join(f"{finding.headline} {finding.detail}" for finding in found)


def table(rng, names="abcdef", n=200):
    return pd.DataFrame(rng.standard_normal((n, len(names))), columns=list(names))


def test_the_widths_are_those_of_the_whole_spectrum_even_when_few_are_kept(rng):
    text = said(isotrope.fit(with_exact_spectrum(rng, 100, [80, 10, 4, 3, 2.5, 0.5]), 1))
    assert "90% of the variance takes 2 components, 95% takes 4, and 99% takes 5." in text
    assert "keeps 1 of 6 dimensions, and with that 80% of" in text
    assert "no null directions" in text


def test_a_partial_spectrum_claims_no_width_or_rank_that_it_does_not_know(rng):
    X = gaussian(rng, 400, 300, 10)
    model = isotrope.fit(X, 3, solver="krylov")
    text = said(model)
    bounds = [int(k) for k in re.findall(r"takes at least (\d+)", text)]
    truths = [isotrope.fit(X, share).n_components for share in (0.9, 0.95, 0.99)]
    assert all(true / 4 < bound <= true for bound, true in zip(bounds, truths, strict=True))
    assert "The rank is at least" in text
    assert "are null" not in text


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"scale": "std"}, {"n_components": 2}, {"center": False}])
def test_each_null_direction_is_traced_to_its_columns_in_any_units(rng, dtype, options):
    frame = table(rng).assign(mm=lambda t: 1e6 * t.a, total=lambda t: t.b + t.c, zero=0.0)
    text = said(isotrope.fit(frame.astype(dtype), **options))
    assert "3 directions are null: the rank is 6 of 9." in text
    assert ": “zero”." in text
    assert "offset: “a” and “mm”." in text
    assert "dependent: “b”, “c” and “total”." in text


def test_a_large_float32_fit_still_names_its_duplicates(rng):
    X = rng.standard_normal((150_000, 100), np.float32)
    X[:, 5], X[:, 9] = X[:, 3], 1
    model = isotrope.fit(X, 2)
    assert not model.rank_is_exact
    assert "Constant: column 9. Linearly dependent, or nearly so: column 3 and column 5." in said(
        model
    )


def test_a_constant_column_is_not_called_null_without_centring(rng):
    assert "no null directions" in said(isotrope.fit(table(rng).assign(one=1.0), center=False))


@pytest.mark.parametrize("scale", [None, "std"])
def test_removing_row_means_is_not_blamed_on_the_columns(rng, scale):
    frame = (table(rng) * np.arange(1, 7)).assign(copy_of_c=lambda t: t.c)
    text = said(isotrope.fit(frame, center_rows=True, scale=scale))
    assert "takes away one direction" in text
    assert "offset: “c” and “copy_of_c”." in text
    assert "dependent" not in text


def test_too_few_rows_are_not_blamed_on_the_columns(rng):
    text = said(isotrope.fit(table(rng, n=4)))
    assert "the rank is 3 of 6. 4 rows can span at most 3 directions." in text
    assert "dependent" not in text


def test_a_column_dominates_only_for_lack_of_scaling(rng):
    frame = table(rng).assign(salary=lambda t: 50 * rng.standard_normal(len(t)))
    share = frame.salary.var() / frame.var().sum()
    assert f"{share:.1%} of the variance is in “salary” alone" in said(isotrope.fit(frame))
    assert "alone" not in said(isotrope.fit(frame, whiten="zca-cor"))
    assert "alone" not in said(isotrope.fit(table(rng, "ab")))
    assert "alone" not in said(isotrope.fit(rng.random((99, 40)) * 0.7 ** np.arange(40)))


def test_an_offset_is_not_blamed_on_the_units(rng):
    text = said(isotrope.fit(table(rng).assign(a=lambda t: t.a + 100), center=False))
    assert "“a” alone. The columns are not centred" in text
    assert "--scale" not in text


def test_rows_are_counted_from_1_in_files_and_from_0_in_arrays(rng, tmp_path):
    X = gaussian(rng, 100, 4)
    model, X[17] = isotrope.fit(X, 2), 100
    np.save(tmp_path / "rows.npy", X)
    assert "unusual is row 17." in said(model, X)
    assert "unusual is row 18." in said(model, tmp_path / "rows.npy")
    assert "unusual is row 18." in said(model, isotrope.read(tmp_path / "rows.npy"))


def test_assault_dominates_usarrests(reference):
    text = said(isotrope.fit(reference / "tables/usarrests_writecsv.csv"))
    assert "95.6% of the variance is in “Assault” alone" in text


def test_eps_is_said_to_be_raised_only_when_it_was(rng):
    X = gaussian(rng, 41, 20)
    assert "Whitening is exact" in said(isotrope.fit(X, whiten="zca"))
    few = isotrope.fit(X[:40], whiten="zca")
    assert "for lack of rows" in said(few)
    assert "40 rows cannot whiten 20 directions" in said(few)
    assert "ε = 0 is small for 40 rows" in said(few.derive(eps=0))
    assert "raised" not in said(few.derive(eps=1.0))


@pytest.mark.parametrize(
    "options", [{}, {"scale": "std"}, {"center_rows": True}, {"center": False}]
)
@pytest.mark.parametrize(("error", "side"), [(30, "high"), (-30, "low")])
def test_a_wrong_value_is_set_beside_the_one_that_was_lost(rng, options, error, side):
    X = 10 * rng.standard_normal((200, 2)) @ rng.standard_normal((2, 12)) + 50
    frame = table(rng, "abcdefghijkl") / 10 + X
    frame.index = pd.Index([f"s{i}" for i in range(200)], name="site")
    model, true = isotrope.fit(frame, 3, **options), frame.loc["s17", "e"]
    frame.loc["s17", "e"] += error
    text = said(model, frame)
    assert "The most unusual is row 17 (site “s17”)." in text
    ((name, actual, expected),) = re.findall(rf"(\w) is too {side}: (\S+) \(expected (\S+)\)", text)
    assert (name, text.count("(expected")) == ("e", 1)
    assert float(actual) == pytest.approx(true + error, abs=0.01)
    assert float(expected) == pytest.approx(true, abs=1)


def test_an_extreme_row_is_set_beside_the_means(rng):
    frame = table(rng) + 100 * rng.standard_normal((200, 1)) * [2, 1, 1, 1, 1, 1] + 500
    model, mean = isotrope.fit(frame, 1), frame.a.mean()
    frame.loc[5] = model.mean - 3000 * model.components[0]
    assert re.search(rf"Its T² .* a is too low: \S+ \(mean {mean:.0f}\)", said(model, frame))


def test_the_counts_of_unusual_rows_are_those_of_outliers(rng):
    X = gaussian(rng, 300, 6)
    model = isotrope.fit(X, 2)
    found, text = isotrope.outliers(model, X, training=True), said(model, X)
    assert f"{found.flags.sum()} of 300 rows are unusual." in text
    counts = re.findall(r"too high in (\d+) rows", text)
    assert list(map(int, counts)) == [found.t2_flags.sum(), found.q_flags.sum()]


@pytest.mark.parametrize("whiten", ["pca", "zca", "cholesky"])
@pytest.mark.parametrize("n_rows", [5, 100])
def test_the_largest_gain_is_the_norm_of_the_map(rng, whiten, n_rows):
    model = isotrope.fit(gaussian(rng, n_rows, 8), whiten=whiten, eps=0.01)
    norm = np.linalg.norm(model.transform(model.mean + np.eye(8)), 2)
    assert f"The largest gain that whitening applies is {norm:.3g}." in said(model)


def test_filled_cells_are_counted(rng):
    frame = table(rng)
    frame.iloc[:60, 2] = np.nan
    assert "filled in 60 missing cells, 5% of all" in said(isotrope.fit(frame, missing="mean"))
