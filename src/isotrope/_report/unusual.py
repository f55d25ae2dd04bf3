"""The rows that are furthest out, and which of their values are too high or too low."""

from dataclasses import dataclass, replace

import numpy as np

from isotrope._analysis.limits import Limits
from isotrope._api.model import Model
from isotrope._api.words import WHOLE, feature_name
from isotrope._backends import Floats
from isotrope._report import variants
from isotrope._report.survey import Control, Survey

# One wrong value leaves a residual in other columns too. Without it, their gaps are far smaller.
_WORTH_NAMING = 1 / 3


@dataclass(frozen=True)
class Unusual:
    """A row that is at `excess` times a limit: that of Q if `by_q`, and else that of T²."""

    number: int
    label: str
    t2: float
    q: float
    excess: float
    by_q: bool
    reasons: list[str]


def unusual_rows(survey: Survey, most: int) -> list[Unusual]:
    """Return the first rows of those that are over a limit, worst first."""
    model, control, rows = survey.monitored, survey.control, survey.extremes
    names, excess, found = model.layout.names, control.excess(rows), []
    for at in np.argsort(-excess, kind="stable")[: min(most, int((excess > 1).sum()))]:
        t2, q, values = rows["t2"][at], rows["q"][at], rows["values"][at]
        by_q = bool(excess[at] > t2 / control.t2_limit)
        suspects = [names.index(each) if names else each for each in rows["blame"][at]]
        gaps, t2_without = _gaps_to_expected(model, control, values, suspects)
        if by_q or t2_without < t2 / 2:
            reasons = _reasons(model, values, gaps, "expected")
        else:
            # The other values are as extreme, and so would predict these.
            offsets = (values - model.spectrum.stats.column_means) / model.scale
            reasons = _reasons(model, values, {each: offsets[each] for each in suspects}, "mean")
        found.append(Unusual(rows["number"][at], rows["id"][at], t2, q, excess[at], by_q, reasons))
    return found


def _gaps_to_expected(
    model: Model, control: Control, values: Floats, suspects: list[int]
) -> tuple[dict[int, float], float]:
    """Return how far suspects lie above what the rest predicts, scaled, and T² once mended."""
    suspects = suspects[: max(model.spectrum.stats.n_features // 2, 1)]
    completion = Limits(model, control.alpha, control.training).completion()
    mended = values[None].copy()
    mended[0, suspects] = np.nan
    mended = replace(model.preprocess, missing="iterative", complete=completion).filled(mended)
    gaps = (values - mended[0]) / model.scale
    scores = model.components[: control.k] @ variants.prepared(model, mended)[0]
    return {each: gaps[each] for each in suspects}, (scores**2 / completion.variances).sum()


def _reasons(model: Model, values: Floats, gaps: dict[int, float], usual: str) -> list[str]:
    ranked = sorted(gaps, key=lambda column: -abs(gaps[column]))
    reasons = []
    for column in ranked:
        if abs(gaps[column]) > _WORTH_NAMING * abs(gaps[ranked[0]]):
            value, gap = values[column], gaps[column] * model.scale[column]
            # The expected value is written to two digits of its difference from the actual one.
            digits = max(1 - int(np.floor(np.log10(abs(gap)))), 0)
            actual, expected = round(value, digits + 2), round(value - gap, digits)
            name, side = feature_name(model.layout, column, WHOLE), "high" if gap > 0 else "low"
            reasons.append(f"{name} is too {side}: {actual:z,.15g} ({usual} {expected:z,.15g})")
    return reasons
