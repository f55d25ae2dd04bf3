import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import isotrope
from isotrope import IsotropeError
from tests.support import with_factors

FEATURES = list("abcdef")


def study(rng, n=300):
    frame = pd.DataFrame(with_factors(rng, n, 6, 2), columns=FEATURES)
    batch = rng.integers(0, 3, n)
    frame[["a", "c", "e"]] += (batch[:, None] == 1) * 2.0
    age = np.round(1e6 + 5 * frame.b + rng.standard_normal(n), 3)
    names = [f"s{i}" for i in range(n)]
    site = np.array(["north", "south", "none"])[batch]
    return frame.assign(name=names, sample_id=rng.permutation(n), site=site, run=batch, age=age)


def eta_squared(scores, labels):
    parts = [scores[labels == label] for label in set(labels)]
    ratio = stats.f_oneway(*parts).statistic * (len(parts) - 1) / (len(scores) - len(parts))
    return ratio / (1 + ratio)


def r_squared(scores, values):
    return [stats.linregress(values, score).rvalue ** 2 for score in scores.T]


@pytest.mark.parametrize("suffix", ["", ".csv", ".parquet"])
@pytest.mark.parametrize("options", [{}, {"rotate": "promax"}, {"center": False}], ids=str)
def test_shares_are_those_of_regression_and_anova(rng, tmp_path, suffix, options):
    data = frame = study(rng)
    frame.loc[:9, "age"], frame.loc[5:19, "site"] = np.nan, None
    model = isotrope.fit(frame[FEATURES], 2, **options)
    if suffix:
        data = tmp_path / f"study{suffix}"
        (frame.to_csv if suffix == ".csv" else frame.to_parquet)(data, index=False)
    found, scores = isotrope.associations(model, data), model.transform(frame[FEATURES].values)
    assert (list(found), found.skipped) == (["site", "run", "age"], ("name", "sample_id"))
    known = frame.site.notna().to_numpy()
    assert_allclose(found["site"], eta_squared(scores[known], frame.site[known].to_numpy()))
    assert_allclose(found["age"], r_squared(scores[10:], frame.age[10:]))
    assert_allclose(found["run"], r_squared(scores, frame.run))


def test_numbers_are_groups_if_typed_named_or_declared_so(rng):
    frame = study(rng).assign(batch_id=lambda t: t.run, kind=lambda t: t.run.astype("category"))
    found = isotrope.associations(isotrope.PCA(2).fit(frame[FEATURES]), frame, groups=["run"])
    assert_allclose([found["run"], found["batch_id"], found["kind"]], [found["site"]] * 3)
    with pytest.raises(IsotropeError, match=r'(?s)"Run".*"run"'):
        isotrope.associations(isotrope.fit(frame[FEATURES]), frame, groups=["Run"])


def test_groups_that_first_appear_in_later_blocks_and_incomplete_rows(rng):
    frame = study(rng, 120_000).sort_values("site", ignore_index=True)
    frame.loc[0, "a"] = np.nan
    model = isotrope.fit(frame[FEATURES], 2, missing="drop")
    found, scores = isotrope.associations(model, frame), model.transform(frame[FEATURES].values)
    assert_allclose(found["site"], eta_squared(scores[1:], frame.site[1:].to_numpy()))
    assert found.skipped == ("name", "sample_id")


@pytest.mark.parametrize("options", [{"whiten": "zca-cor"}, {"scale": "std", "normalize": True}])
def test_other_outputs_give_their_principal_components(rng, options):
    frame = study(rng)
    found, expected = (
        isotrope.associations(isotrope.fit(frame[FEATURES], 2, **chosen), frame)
        for chosen in (options, {"scale": "std"})
    )
    assert_allclose(found["site"], expected["site"])


def test_an_array_has_nothing_to_relate(rng):
    X = rng.standard_normal((20, 3))
    assert "no groups or numbers" in str(isotrope.associations(isotrope.fit(X), X))
