import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import isotrope
from isotrope import figures
from isotrope._report.page import row_findings
from isotrope._report.survey import Survey
from tests.support import gaussian, in_blocks


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (lambda rng: rng.random((30, 1)), {}, "Outliers, with 1 component"),
        (lambda rng: rng.random((2, 5)), {}, "2 rows can span at most 1 direction"),
        (lambda rng: np.ones((9, 3)), {"whiten": "zca"}, "The data do not vary"),
        (lambda rng: rng.random((30, 1)) * [1, 2, 3], {}, "the rank is 1 of 3"),
        (lambda rng: rng.random((30, 4)), {"whiten": "cholesky"}, "keeps every direction"),
        (
            lambda rng: rng.random((4, 100, 100, 3), np.float32),
            {"whiten": "zca"},
            "Only the first 64 columns",
        ),
        (
            lambda rng: rng.random((300, 3, 10, 10)),
            {"n_components": 2, "solver": "krylov"},
            "only those are used",
        ),
    ],
    ids=["one feature", "two rows", "rank 0", "rank 1", "cholesky", "wide", "partial"],
)
def test_unusual_models_get_a_page(rng, page_text, tmp_path, make, options, words):
    X = make(rng)
    text = page_text(isotrope.fit(X, **options), X)
    assert words in text
    assert "nan" not in text.split()
    assert (tmp_path / "report.html").stat().st_size < 10e6


@pytest.mark.parametrize(
    ("options", "words"),
    [({"normalize": True}, "unit length"), ({"rotate": "random"}, "rotated at random")],
)
def test_steps_after_the_components_change_no_finding(rng, options, words):
    X = gaussian(rng, 100, 6)
    plain, model = isotrope.fit(X, 3, whiten="pca"), isotrope.fit(X, 3, whiten="pca", **options)
    seen, expected = (Survey(fitted, X) for fitted in (model, plain))
    assert list(row_findings(seen, str)) == list(row_findings(expected, str))
    assert model.summary().findings == plain.summary().findings
    assert seen.points["scores"] == pytest.approx(expected.points["scores"])
    assert seen.points["after"] == pytest.approx(model.transform(X)[seen.points["position"]])
    assert words in model._repr_html_()


@pytest.mark.parametrize("whiten", [None, "pca-cor"])
def test_two_planted_factors_stand_above_chance_and_are_shown_rotated(rng, page_text, whiten):
    X = rng.standard_normal((300, 2)).repeat([4, 3], axis=1) + rng.standard_normal((300, 7)) / 2
    model = isotrope.fit(X, "parallel", whiten=whiten, rotate="varimax")
    text = page_text(model)
    assert "Parallel analysis finds 2 components above chance." in text
    assert text.startswith("Principal component analysis with varimax rotation")
    assert text.index("Feature RC1 RC2") < text.index("Eigenvalue") < text.index("Feature PC1 PC2")
    assert (
        " ".join(model.summary().loadings.cells()[1]).split()
        == (text.partition("RC2 Communality")[2].split()[:4])
    )
    assert " ".join(model.summary().eigenvalues.cells()[1]) in text.partition("By chance")[2]
    correlations = np.corrcoef(X, model.transform(X), rowvar=False)[:7, 7:]
    assert figures.loadings(model).axes[0].images[0].get_array().data == pytest.approx(correlations)
    (line,) = figures.scree(model).axes[0].lines
    assert list(model.eigenvalues > line.get_ydata()) == [True] * 2 + [False] * 5


@pytest.mark.parametrize("axis", [0, 1])
def test_a_feature_axis_gives_the_page_of_the_same_samples_in_rows(rng, page_text, axis):
    X = gaussian(rng, 60, 4)
    cube = np.moveaxis(X.reshape(6, 10, 4), -1, axis)
    text = page_text(isotrope.fit(cube, 2, axis=axis), cube)
    assert text.replace(f" (along axis {axis})", "") == page_text(isotrope.fit(X, 2), X)


def test_the_page_says_when_it_shows_a_sample(rng, page_text):
    X = gaussian(rng, 5000, 2)
    assert "a random sample of 3,000 of the 5,000 rows" in page_text(
        isotrope.fit(X), in_blocks(X, 999)
    )


def test_the_users_settings_neither_change_the_page_nor_are_changed(rng, tmp_path):
    model = isotrope.fit(gaussian(rng, 20, 3))
    isotrope.report(model, tmp_path / "plain.html")
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        before = matplotlib.rcParams.copy()
        isotrope.report(model, tmp_path / "styled.html")
        assert dict.items(matplotlib.rcParams) == dict.items(before)
    assert (tmp_path / "plain.html").read_bytes() == (tmp_path / "styled.html").read_bytes()


def test_a_mistake_leaves_the_files_as_they_were(rng, tmp_path):
    data, X = tmp_path / "data.csv", gaussian(rng, 20, 2)
    pd.DataFrame(X, columns=["a", "b"]).assign(kind="x").to_csv(data, index=False)
    model, content = isotrope.fit(data), data.read_bytes()
    for arguments, options, message in [
        ((model, data, data), {}, "would be lost"),
        ((model, tmp_path / "r.html", data), {"color": "kinds"}, 'Did you mean "kind"'),
        ((model, tmp_path / "r.html", X), {"color": "kind"}, "no named columns"),
        ((model, tmp_path / "r.html"), {"color": "kind"}, "Give the data"),
        ((model, tmp_path / "r.html", X[:, :1]), {}, "expects samples of shape"),
        ((X, tmp_path / "r.html"), {}, "needs a Model"),
    ]:
        with pytest.raises(isotrope.IsotropeError, match=message):
            isotrope.report(*arguments, **options)
    assert list(tmp_path.iterdir()) == [data]
    assert data.read_bytes() == content


def test_associations_come_from_the_same_single_pass(rng, page_text):
    frame = pd.DataFrame(gaussian(rng, 90, 3), columns=list("abc")).assign(batch=list("xyz") * 30)
    frame["a"] += 5 * (frame["batch"] == "x")
    frame.loc[4, "b"] = np.nan
    model = isotrope.fit(frame, 2, missing="drop")
    scores = model.transform(frame.dropna()[list("abc")])
    means = scores.groupby(frame.dropna()["batch"]).transform("mean")
    expected = " ".join(f"{share:.3f}" for share in means.var() / scores.var())
    assert f"batch (3 groups) {expected}" in page_text(model, iter([frame[:40], frame[40:]]))


def test_numbers_that_colour_groups_are_measured_as_groups(rng, page_text):
    frame = pd.DataFrame(gaussian(rng, 60, 3), columns=list("abc"))
    model = isotrope.fit(frame, 2)
    frame = frame.assign(origin=np.arange(60) % 3, doors=np.arange(60) % 4)
    text = page_text(model, frame, color="origin")
    assert "origin (3 groups)" in text
    assert "doors (numbers)" in text


def test_text_that_is_stored_as_views_names_colours_and_groups_the_rows(rng, page_text):
    frame = pd.DataFrame(gaussian(rng, 60, 3), columns=list("abc"))
    frame.loc[4, "b"] = np.nan
    model, tables = isotrope.fit(frame, 2, missing="drop"), []
    for text in (pa.string(), pa.string_view()):
        kinds = pa.DictionaryArray.from_arrays([0, 1] * 30, pa.array(["p", "q"], text))
        ids, sites = (pa.array(cells, text) for cells in (map(str, range(60)), list("xyz") * 20))
        tables.append(pa.table({"id": ids, **frame, "site": sites, "kind": kinds}))
    plain, viewed = (page_text(model, table, color="site") for table in tables)
    assert viewed == plain
    assert "site (3 groups)" in viewed
    assert isotrope.associations(model, tables[1]).n_groups == {"site": 3, "kind": 2}
