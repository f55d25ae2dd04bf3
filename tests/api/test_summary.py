import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import isotrope
from tests.support import gaussian, unit, with_factors


def survey(rng, d=9):
    return pd.DataFrame(with_factors(rng, 500, d, 3), columns=[f"item{i}" for i in range(d)])


@pytest.mark.parametrize("rotate", [None, "varimax", "promax"])
def test_tables_hold_the_models_numbers_sorted_by_component(rng, rotate):
    model = isotrope.fit(survey(rng, 25), 3, scale="std", rotate=rotate)
    summary = model.summary()
    order = [model.feature_names.index(name) for name in summary.loadings.names]
    kind = "pattern" if rotate == "promax" else "correlations"
    assert kind in summary.loadings.title
    assert_allclose(
        summary.loadings.values, np.c_[model.loadings(kind), model.communalities][order]
    )
    sizes = np.abs(model.loadings(kind))[order]
    keys = list(zip(sizes.argmax(axis=1), -sizes.max(axis=1), strict=True))
    assert (len(keys), keys) == (25, sorted(keys))
    shown = np.array([row[1:-1] for row in summary.loadings.cells()[1:]]) != ""
    assert (shown == (sizes >= 0.3)).all()
    assert all(f"{share:.2%}" in str(summary) for share in model.explained_variance_ratio)
    assert (summary.correlations is not None) == (rotate == "promax")


def test_it_says_that_rows_were_samples_and_that_a_column_dominates(rng):
    text = str(isotrope.fit(survey(rng).assign(item4=lambda t: 100 * t.item4)).summary())
    assert "Rows were taken as samples" in text
    assert "transpose=True" in text
    assert "“item4” alone" in text
    assert 'fit with scale="std"' in text


def test_damping_is_told_only_where_it_happens(rng):
    X = rng.standard_normal((3000, 128))
    X[:, -2:] *= 1e-5
    assert "damped 2 empty directions" in str(isotrope.fit(unit(X), whiten="pca").summary())
    for model in isotrope.fit(X, whiten="pca"), isotrope.fit(unit(X), whiten="pca", eps=0):
        assert "damped" not in str(model.summary())


def test_a_large_model_is_cut_short_and_says_so(rng):
    model = isotrope.fit(gaussian(rng, 400, 150), 40, rotate="varimax")
    summary = model.summary()
    assert summary.loadings.values.shape == (20, 11)
    assert summary.eigenvalues.names[-1] == "PC40"
    assert "20 of 150 features" in summary.loadings.note
    assert model.summary(40, 150).loadings.values.shape == (150, 41)


def test_names_stay_text_and_columns_stay_aligned(rng):
    frame = survey(rng, 3).set_axis(["<b>x</b>", "身高", "a\x1b[2J\nb"], axis=1)
    summary = isotrope.fit(frame).summary()
    assert "<b>x" not in summary._repr_html_()
    assert "\x1b" not in str(summary)
    lines = str(summary.loadings).splitlines()[1:5]
    assert len({len(line) + 2 * ("身" in line) for line in lines}) == 1


@pytest.mark.parametrize(
    "options",
    [{}, {"whiten": "cholesky", "eps": 1.0}, {"whiten": "zca"}, {"rotate": "promax"}],
    ids=str,
)
@pytest.mark.parametrize("X", [np.ones((5, 3)), np.eye(2, 6), np.arange(4.0)[:, None]], ids=len)
def test_degenerate_models_have_a_summary(X, options):
    assert "nan" not in str(isotrope.fit(X, **options).summary())


def test_a_scikit_learn_attribute_is_answered_with_ours(rng):
    model = isotrope.fit(gaussian(rng, 20, 3))
    for name, advice in [("components_", "components,"), ("explained_variance_", "eigenvalues")]:
        with pytest.raises(AttributeError, match=rf"Use model\.{advice}"):
            getattr(model, name)
