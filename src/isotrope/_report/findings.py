"""What the page says first, in plain words."""

import math
from dataclasses import dataclass

import numpy as np

from isotrope._api.model import Model
from isotrope._base.wording import counted, percent
from isotrope._core.parallel_analysis import count_above_chance
from isotrope._core.whitening import auto_eps
from isotrope._report import variants
from isotrope._report.null_causes import null_causes, partial_causes
from isotrope._report.pictures import is_pictorial
from isotrope._report.survey import Survey
from isotrope._report.unusual import unusual_rows
from isotrope._report.words import listed, number, quoted_names

_MOST_DOMINANT = 3
_OVER_MEAN, _OVER_NEXT = 10, 4


@dataclass(frozen=True)
class Finding:
    """A headline and its grounds. `caution` marks one that may call for action."""

    headline: str
    detail: str
    caution: bool = False


def findings(model: Model, survey: Survey | None) -> list[Finding]:
    """Return all that applies."""
    found = [_widths(model), _parallel(model), _nulls(model), _dominance(model)]
    found += [_eps(model), _gain(model), _dropped(model), _filled(model)]
    if survey is not None:
        found += [_outliers(survey), _most_unusual(survey), _incomplete(survey)]
    return [finding for finding in found if finding is not None]


def _widths(model: Model) -> Finding:
    if not model.total_variance:
        return Finding("The data do not vary.", "There are no components to choose from.", True)
    ks = {share: variants.count_for(model, share) for share in (0.9, 0.95, 0.99)}
    first, *others = (
        f"{k:,}" if k else f"at least {_fewest_beyond(model, share):,}" for share, k in ks.items()
    )
    noun = "component" if first == "1" else "components"
    headline = f"90% of the variance takes {first} {noun}, "
    headline += f"95% takes {others[0]}, and 99% takes {others[1]}."
    dimensions = counted(model.spectrum.stats.n_features, "dimension")
    detail = (
        f"The model keeps {model.n_components:,} of {dimensions}, "
        f"and with that {percent(model.variance_retained)} of the variance."
    )
    if None in ks.values():
        computed = counted(len(model.eigenvalues), "component")
        detail += f" The fit stopped at {computed}. One with -k 0.99 would go further."
    if not model.options.center:
        detail += " Columns are not centred, so “variance” here is the mean square about zero."
    return Finding(headline, detail)


def _fewest_beyond(model: Model, share: float) -> int:
    """Bound k from below: no eigenvalue that was left out exceeds the last one computed."""
    values, errors = model.eigenvalues, model.spectrum.errors
    missing = share * model.total_variance - (values + errors).sum()
    return len(values) + max(math.ceil(missing / (values[-1] + errors[-1])), 1)


def _parallel(model: Model) -> Finding | None:
    if variants.by_chance(model) is None:
        return None
    count = count_above_chance(model.eigenvalues, model.spectrum.stats, model.options)
    is_open = count == len(model.eigenvalues) and not model.spectrum.is_complete
    found = "at least " * is_open + counted(count, "component")
    return Finding(
        f"Parallel analysis finds {found} above chance.",
        "It counts the leading eigenvalues that exceed what unrelated columns of the same "
        "variances would give 19 times in 20.",
    )


def _nulls(model: Model) -> Finding | None:
    n_features = model.spectrum.stats.n_features
    n_null = n_features - model.rank
    if not model.rank_is_exact:
        causes = partial_causes(model)
        detail = "The fit did not resolve the smallest directions, so it cannot count null ones."
        headline = f"The rank is at least {model.rank:,}."
        return Finding(headline, " ".join([detail, *causes]), bool(causes))
    if not n_null:
        return Finding("There are no null directions.", "No column is a combination of the others.")
    headline = (
        f"{counted(n_null, 'direction')} {'is' if n_null == 1 else 'are'} null: "
        f"the rank is {model.rank:,} of {n_features:,}."
    )
    return Finding(headline, " ".join(null_causes(model)), n_null > model.options.center_rows)


def _dominance(model: Model) -> Finding | None:
    variances = variants.spreads(model) ** 2
    order = np.argsort(-variances, kind="stable")[: np.count_nonzero(variances)]
    if model.options.scaling or is_pictorial(model.layout) or len(order) < 2:
        return None
    ranked = variances[order]
    # The dominant columns are those above the widest gap near the top.
    top = min(_MOST_DOMINANT, len(ranked) // 2)
    count = int(np.argmax(np.sqrt(ranked[:top]) / np.sqrt(ranked[1 : top + 1]))) + 1
    share = ranked[:count].sum() / ranked.sum()
    bar = max(_OVER_MEAN * ranked[count:].mean(), _OVER_NEXT * ranked[count])
    if share <= 0.5 or ranked[count - 1] < bar:
        return None
    names = quoted_names(model.layout, order[:count].tolist())
    measure = "standard deviation" if model.options.center else "root mean square"
    measure = f"its {measure} is" if count == 1 else f"their {measure}s are"
    sizes = listed([number(size) for size in np.sqrt(ranked[:count])])
    if 2 * np.sum(model.spectrum.stats.std[order[:count]] ** 2) < ranked[:count].sum():
        lack, remedy = "centred", "That is mostly an offset, which centring would remove."
    else:
        lack = "scaled"
        remedy = 'If the columns are in different units, fit with --scale std (scale="std").'
    return Finding(
        f"{percent(share).capitalize()} of the variance is in {names} alone.",
        f"The columns are not {lack}, and {measure} {sizes}, "
        f"against at most {number(np.sqrt(ranked[count]))} for the others. {remedy}",
        caution=True,
    )


def _eps(model: Model) -> Finding | None:
    kept = model.eigenvalues[: model.n_components]
    kept, rows = kept[kept > 0], model.spectrum.stats.n_independent
    if not model.whiten or not len(kept):
        return None
    directions, safe = counted(len(kept), "direction"), auto_eps(kept, rows)
    most, least = (number(value / (value + model.eps)) for value in (kept[0], kept[-1]))
    damping = f"Once whitened, their variances run from {most} down to {least}."
    if model.options.eps == "auto" and model.eps:
        return Finding(
            f"ε was raised to {number(model.eps)} for lack of rows.",
            f"{counted(rows, 'row')} cannot whiten {directions} exactly without inflating new "
            f"rows. {damping} Exact whitening needs over twice as many rows as directions.",
            caution=True,
        )
    if model.eps < safe:
        return Finding(
            f"ε = {number(model.eps)} is small for {counted(rows, 'row')}.",
            f"With {directions} to whiten, new rows will come out larger than the fitted ones. "
            f'A fit with eps="auto" would choose {number(safe)}.',
            caution=True,
        )
    if not model.eps:
        return Finding(
            "Whitening is exact, with ε = 0.", f"There are enough rows for {directions}."
        )
    damped = int((kept < model.eps).sum())
    place = f"above {damped:,} of" if damped else "below all"
    return Finding(
        f"ε = {number(model.eps)} is {place} the {len(kept):,} whitened eigenvalues.", damping
    )


def _gain(model: Model) -> Finding | None:
    gains = np.append(model.projection.gains, model.projection.rest_gain)
    if not model.whiten or not gains.any():
        return None
    return Finding(
        f"The largest gain that whitening applies is {number(gains.max())}.",
        f"That is {number(gains.max() / gains[0])} times the gain of the first component, so noise "
        "in the faintest direction grows that much beside it. A larger ε lowers the gain.",
    )


def _dropped(model: Model) -> Finding | None:
    if not model.n_dropped:
        return None
    headline = f"The fit left out {counted(model.n_dropped, 'incomplete row')}."
    return Finding(headline, f"It used {counted(model.n_samples, 'row')}.", caution=True)


def _filled(model: Model) -> Finding | None:
    if not model.n_filled:
        return None
    share = model.n_filled / (model.n_samples * model.spectrum.stats.n_features)
    headline = (
        f"The fit filled in {counted(model.n_filled, 'missing cell')}, {percent(share)} of all."
    )
    if model.options.missing == "iterative":
        detail = (
            "They were estimated from the rest of their rows, so they hold no noise of their own."
        )
        detail += " The estimates had not converged: fit fewer components." * (not model.converged)
        return Finding(headline, detail, caution=not model.converged)
    detail = "They took their columns’ means, which weakens the correlations between columns."
    return Finding(headline, detail, caution=share > 0.05)


def _incomplete(survey: Survey) -> Finding | None:
    if not survey.n_incomplete:
        return None
    headline = f"The plots leave out {counted(survey.n_incomplete, 'incomplete row')}."
    return Finding(headline, 'A fit with --missing mean (missing="mean") would keep them.')


def _outliers(survey: Survey) -> Finding | None:
    control = survey.control
    if not control.k:
        return None
    expected = control.alpha * survey.n_rows
    detail = (
        f"T² measures how extreme a row is along the first {counted(control.k, 'component')}: "
        f"it is too high in {counted(control.n_over_t2, 'row')}."
    )
    if control.q_limit:
        detail += (
            " Q measures how far a row breaks the usual pattern between columns: "
            f"it is too high in {counted(control.n_over_q, 'row')}."
        )
    detail += (
        f" Among Gaussian rows, chance alone would flag about {counted(round(expected), 'row')}"
        f"{' by each measure' if control.q_limit else ''}."
    )
    too_many = max(control.n_over_t2, control.n_over_q) > 1.5 * expected + 3 * np.sqrt(expected)
    if too_many:
        cause = "" if control.training else ", or differ from the fitted ones"
        detail += f" This many suggests that the rows are far from Gaussian{cause}."
    verb = "is" if control.n_over_either == 1 else "are"
    headline = f"{control.n_over_either:,} of {counted(survey.n_rows, 'row')} {verb} unusual."
    return Finding(headline, detail, bool(too_many))


def _most_unusual(survey: Survey) -> Finding | None:
    if not (rows := unusual_rows(survey, 1)):
        return None
    row = rows[0]
    name = f" ({survey.id_heading} “{row.label}”)" if survey.named_by else ""
    how_far = f"at {number(row.excess)} times" if row.excess >= 1.1 else "just over"
    detail = f"Its {'Q' if row.by_q else 'T²'} is {how_far} the limit."
    reasons = [f"{reason}." for reason in row.reasons]
    headline = f"The most unusual is row {row.number}{name}."
    return Finding(headline, " ".join([detail, *reasons]), row.excess > 10)
