"""What a model's spectrum shows about its data, in plain sentences."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from isotrope._api.fitted import Fitted
from isotrope._api.words import listed, number, quoted_names
from isotrope._backends import Floats
from isotrope._base.errors import Remedy, Spelling
from isotrope._base.wording import counted, percent
from isotrope._core.components import auto_eps, count_for_variance, count_occupied
from isotrope._core.eigenpairs import with_null_axes
from isotrope._core.parallel_analysis import count_above_chance, parallel_thresholds
from isotrope._core.spectrum import drop_empty, with_empty

_MOST_DOMINANT = 3
_OVER_MEAN, _OVER_NEXT = 10, 4
# A column is part of a relation from this weight up, with all columns at one spread. An axis that
# was not resolved holds more noise, so it takes more.
_INVOLVED = 1e-4
_SURELY_INVOLVED = 0.05
_NEARLY_NULL = 1e-4
_MOST_TO_GROUP = 500
_MOST_TO_COMPLETE = 2048
_MOST_GROUPS = 4
_FILLINGS = {
    "mean": "They took their columns’ means, which weakens the correlations between columns.",
    "zero": "They were taken as zeros.",
    "iterative": "They were estimated from the rest of their rows, so they hold no noise.",
}


@dataclass(frozen=True)
class Finding:
    """A headline and its grounds. `caution` marks one that may call for action."""

    headline: str
    detail: str
    caution: bool = False

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}" if self.caution else self.headline


def model_findings(model: Fitted, spell: Spelling) -> list[Finding]:
    """Return all that applies, with options written as `spell` writes them."""
    found = [_widths(model, spell), _parallel(model), _nulls(model), _dominance(model, spell)]
    found += _whitening(model, spell) if model.whiten and model.rank else []
    return [finding for finding in [*found, *_rows(model)] if finding is not None]


def count_for(model: Fitted, fraction: float) -> int | None:
    """Return the k that retains a fraction of the variance; None if too few were computed."""
    roundoff = model.spectrum.stats.roundoff
    return count_for_variance(model.eigenvalues, model.total_variance, fraction, roundoff)


def by_chance(model: Fitted) -> Floats | None:
    """Return the thresholds of parallel analysis, if the columns could have been independent."""
    if model.options.center_rows or model.n_features < 2 or not model.rank:
        return None
    return parallel_thresholds(model.spectrum.stats, model.options)[: model.rank]


def _spreads(model: Fitted) -> Floats:
    """Return each column's root mean square about the point that the model rotates around."""
    return model.feature_deviations * model.scale


def _widths(model: Fitted, spell: Spelling) -> Finding:
    if not model.total_variance:
        return Finding("The data do not vary.", "There are no components to choose from.", True)
    k90, k95, k99 = (_width(model, share) for share in (0.9, 0.95, 0.99))
    noun = "component" if k90 == "1" else "components"
    headline = f"90% of the variance takes {k90} {noun}, 95% takes {k95}, and 99% takes {k99}."
    dimensions = counted(model.spectrum.stats.n_features, "dimension")
    detail = (
        f"The model keeps {model.n_components:,} of {dimensions}, "
        f"and with that {percent(model.variance_retained)} of the variance."
    )
    if count_for(model, 0.99) is None:
        computed = counted(len(model.eigenvalues), "component")
        remedy = Remedy("To go further, fit with", n_components=0.99)
        detail += f" The fit stopped at {computed}. {remedy.render(spell)}"
    if not model.options.center:
        detail += " Columns are not centred, so “variance” here is the mean square about zero."
    return Finding(headline, detail)


def _width(model: Fitted, share: float) -> str:
    """Write k, or bound it from below: no eigenvalue left out exceeds the last one computed."""
    if k := count_for(model, share):
        return f"{k:,}"
    values = model.eigenvalues + model.spectrum.errors
    more = math.ceil((share * model.total_variance - values.sum()) / values[-1])
    return f"at least {len(values) + max(more, 1):,}"


def _parallel(model: Fitted) -> Finding | None:
    if by_chance(model) is None:
        return None
    count = count_above_chance(model.eigenvalues, model.spectrum.stats, model.options)
    is_open = count == len(model.eigenvalues) and not model.spectrum.is_complete
    found = "at least " * is_open + counted(count, "component")
    return Finding(
        f"Parallel analysis finds {found} above chance.",
        "It counts the leading eigenvalues that exceed what unrelated columns of the same "
        "variances would give 19 times in 20.",
    )


def _nulls(model: Fitted) -> Finding:
    n_features = model.spectrum.stats.n_features
    if not model.rank_is_exact:
        detail = "The fit did not resolve the smallest directions, so it cannot count null ones."
        headline, causes = f"The rank is at least {model.rank:,}.", null_causes(model)
        return Finding(headline, " ".join([detail, *causes]), bool(causes))
    if not (n_null := n_features - model.rank):
        return Finding("There are no null directions.", "No column is a combination of the others.")
    null = f"{counted(n_null, 'direction')} {'is' if n_null == 1 else 'are'} null"
    headline = f"{null}: the rank is {model.rank:,} of {n_features:,}."
    return Finding(headline, " ".join(null_causes(model)), n_null > model.options.center_rows)


def _dominance(model: Fitted, spell: Spelling) -> Finding | None:
    variances = _spreads(model) ** 2
    order = np.argsort(-variances, kind="stable")[: np.count_nonzero(variances)]
    if model.options.scaling or len(model.sample_shape) > 1 or len(order) < 2:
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
        remedy = Remedy("If their units differ, fit with", scale="std").render(spell)
    return Finding(
        f"{percent(share).capitalize()} of the variance is in {names} alone.",
        f"The columns are not {lack}, and {measure} {sizes}, "
        f"against at most {number(np.sqrt(ranked[count]))} for the others. {remedy}",
        caution=True,
    )


def _whitening(model: Fitted, spell: Spelling) -> Iterator[Finding]:
    kept = model.eigenvalues[: model.n_components]
    kept, n_rows, eps = kept[kept > 0], model.spectrum.stats.n_independent, number(model.eps)
    rows, directions = counted(n_rows, "row"), counted(len(kept), "direction")
    most, least = (number(value / (value + model.eps)) for value in (kept[0], kept[-1]))
    damping = f"Once whitened, their variances run from {most} down to {least}."
    occupied = count_occupied(model.spectrum, model.options)
    n_empty = int(np.count_nonzero(~model.spectrum.null[occupied : model.n_components]))
    if model.options.eps == "auto" and model.eps:
        yield Finding(
            f"ε was raised to {eps} for lack of rows.",
            f"{rows} cannot whiten {directions} exactly without inflating new rows. {damping} "
            "Exact whitening needs over twice as many rows as directions.",
            caution=True,
        )
    elif model.eps < (safe := auto_eps(kept, n_rows)):
        yield Finding(
            f"ε = {eps} is small for {rows}.",
            f"With {directions} to whiten, new rows will come out larger than the fitted ones. "
            f"A fit with {spell({'eps': 'auto'})} would choose {number(safe)}.",
            caution=True,
        )
    elif model.eps:
        place = f"above {count:,} of" if (count := (kept < model.eps).sum()) else "below all"
        yield Finding(f"ε = {eps} is {place} the {len(kept):,} whitened eigenvalues.", damping)
    elif not n_empty:
        yield Finding("Whitening is exact, with ε = 0.", f"There are enough rows for {directions}.")
    if n_empty:
        yield Finding(
            f"Whitening damped {counted(n_empty, 'empty direction')}.",
            "The rows are normalised embeddings, in which a direction with almost no variance "
            f"holds only rounding. To whiten every direction exactly, use {spell({'eps': 0})}.",
            caution=True,
        )
    gains = np.append(model.projection.gains, model.projection.rest_gain)
    yield Finding(
        f"The largest gain that whitening applies is {number(gains.max())}.",
        f"That is {number(gains.max() / gains[0])} times the gain of the first component, so noise "
        "in the faintest direction grows that much beside it. A larger ε lowers the gain.",
    )


def _rows(model: Fitted) -> Iterator[Finding]:
    if model.n_dropped:
        headline = f"The fit left out {counted(model.n_dropped, 'incomplete row')}."
        yield Finding(headline, f"It used {counted(model.n_samples, 'row')}.", caution=True)
    if count := model.n_excluded:
        headline = f"The robust fit left out {counted(count, 'row')} far from the others."
        yield Finding(headline, "Score the same rows for outliers to see which.", caution=True)
    if count := model.n_filled:
        share = count / model.n_samples / model.spectrum.stats.n_features
        how = model.options.missing
        headline = f"The fit filled in {counted(count, 'missing cell')}, {percent(share)} of all."
        unsettled = " The estimates had not converged: fit fewer components."
        detail = _FILLINGS.get(how, _FILLINGS["zero"]) + unsettled * (not model.converged)
        yield Finding(headline, detail, not model.converged or (how == "mean" and share > 0.05))


def null_causes(model: Fitted) -> list[str]:
    """Account for the null directions, as far as the fit has resolved them."""
    options, spectrum, causes = model.options, model.spectrum, []
    if dead := np.setdiff1d(np.flatnonzero(_spreads(model) == 0), model.empty_features).tolist():
        state = "Constant" if options.center else "Always zero"
        when = ", once each row’s mean is removed" if options.center_rows else ""
        causes.append(f"{state}{when}: {quoted_names(model.layout, dead)}.")
    n_rows, possible = spectrum.stats.n_effective, spectrum.stats.n_features - len(dead)
    if options.center_rows and possible:
        possible -= 1
        causes.append("Removing each row’s own mean takes away one direction, as intended.")
    most = n_rows - options.center
    if is_wide := most < possible:
        causes.append(f"{counted(n_rows, 'row')} can span at most {counted(most, 'direction')}.")
    if not model.rank_is_exact:
        faint = ~spectrum.null & (spectrum.eigenvalues <= spectrum.errors)
        if is_wide or not faint.any() or (axes := _all_axes(model)) is None:
            return causes
        # A direction may be faint only because its columns are in small units. That is no relation.
        if_independent = axes**2 @ model.feature_deviations**2
        faint &= spectrum.eigenvalues + spectrum.errors < _NEARLY_NULL * if_independent
        return causes + _relations(model, axes[faint], int(faint.sum()))
    if (count := min(most, possible) - model.rank) <= 0:
        return causes
    if is_wide or (axes := _all_axes(model)) is None:
        return [*causes, "Some rows or columns are copies or exact combinations of others."]
    return causes + _relations(model, axes[spectrum.null], count)


def _all_axes(model: Fitted) -> Floats | None:
    """Return all d axes, unless some are unknown or the null ones would dwarf the model."""
    if model.n_features > max(2 * len(model.spectrum.axes), _MOST_TO_COMPLETE):
        return None
    axes = with_null_axes(drop_empty(model.spectrum), None).axes
    return with_empty(axes, model.empty_features, 0) if len(axes) == axes.shape[1] else None


def _relations(model: Fitted, axes: Floats, count: int) -> list[str]:
    """Name the columns of the `count` relations that these axes hold, in groups that share none."""
    from scipy.sparse.csgraph import connected_components

    spread, least = _spreads(model), _INVOLVED if model.rank_is_exact else _SURELY_INVOLVED
    live = np.flatnonzero(spread)
    relations = (axes / model.scale)[:, live]
    if model.options.center_rows:
        relations -= relations.mean(axis=1, keepdims=True)
    # Units must not decide who is named: metres and millimetres are equal partners.
    relations = np.linalg.svd(relations * spread[live], full_matrices=False).Vh[:count]
    weights = np.linalg.norm(relations, axis=0)
    involved = np.flatnonzero(weights > least)
    labels = np.zeros(len(involved), int)
    if len(involved) <= _MOST_TO_GROUP:
        unit = relations[:, involved] / weights[involved]
        labels = connected_components(np.abs(unit.T @ unit) > least, directed=False)[1]
    groups, causes = np.flatnonzero(np.bincount(labels) > 1), []
    for group in groups[:_MOST_GROUPS]:
        columns = live[involved[labels == group]].tolist()
        exactly = "Copies, up to scale and offset" if len(columns) == 2 else "Linearly dependent"
        relation = exactly if model.rank_is_exact else "Linearly dependent, or nearly so"
        causes.append(f"{relation}: {quoted_names(model.layout, columns)}.")
    if len(groups) > _MOST_GROUPS:
        causes.append(f"The same goes for {counted(len(groups) - _MOST_GROUPS, 'more group')}.")
    return causes
