"""Why a model has null directions: constant columns, too few rows, or columns that are related."""

import numpy as np

from isotrope._api.model import Model
from isotrope._backends import Floats
from isotrope._base.wording import counted
from isotrope._core.eigenpairs import with_null_axes
from isotrope._core.gaps import narrowed, with_empty
from isotrope._report import variants
from isotrope._report.words import quoted_names

# A column is part of a relation from this weight up, with all columns at one spread. An axis that
# was not resolved holds more noise, so it takes more.
_INVOLVED = 1e-4
_SURELY_INVOLVED = 0.05
_NEARLY_NULL = 1e-4
_MOST_TO_GROUP = 500
_MOST_TO_COMPLETE = 2048
_MOST_GROUPS = 4


def null_causes(model: Model) -> list[str]:
    """Account for the d − rank null directions of a model whose rank is exact."""
    causes, possible, most = _evident(model)
    if (count := min(most, possible) - model.rank) <= 0:
        return causes
    if most < possible or (axes := _all_axes(model)) is None:
        return [*causes, "Some rows or columns are copies or exact combinations of others."]
    groups = _related(model, axes[model.spectrum.null], count, _INVOLVED)
    return causes + _named(model, groups, "Copies, up to scale and offset", "Linearly dependent")


def partial_causes(model: Model) -> list[str]:
    """Say what can be told of the null directions of a model whose rank is a lower bound."""
    causes, possible, most = _evident(model)
    if most < possible or (axes := _all_axes(model)) is None:
        return causes
    spectrum = model.spectrum
    # A direction may be faint only because its columns are in small units. That is no relation.
    if_independent = axes**2 @ (variants.spreads(model) / model.scale) ** 2
    faint = ~spectrum.null & (spectrum.eigenvalues <= spectrum.errors)
    faint &= spectrum.eigenvalues + spectrum.errors < _NEARLY_NULL * if_independent
    groups = _related(model, axes[faint], int(faint.sum()), _SURELY_INVOLVED)
    return causes + _named(model, groups, *["Linearly dependent, or nearly so"] * 2)


def _all_axes(model: Model) -> Floats | None:
    """Return all d axes, unless some are unknown or the null ones would dwarf the model."""
    if model.n_features > max(2 * len(model.spectrum.axes), _MOST_TO_COMPLETE):
        return None
    axes = with_null_axes(narrowed(model.spectrum), None).axes
    return with_empty(axes, model.empty_features, 0) if len(axes) == axes.shape[1] else None


def _evident(model: Model) -> tuple[list[str], int, int]:
    """Return the causes that need no axes, and the ranks that the columns and the rows allow."""
    options, n_rows, causes = model.options, model.spectrum.stats.n_effective, []
    if dead := np.setdiff1d(
        np.flatnonzero(variants.spreads(model) == 0), model.empty_features
    ).tolist():
        state = "Constant" if options.center else "Always zero"
        when = ", once each row’s mean is removed" if options.center_rows else ""
        causes.append(f"{state}{when}: {quoted_names(model.layout, dead)}.")
    possible = model.spectrum.stats.n_features - len(dead)
    if options.center_rows and possible:
        possible -= 1
        causes.append("Removing each row’s own mean takes away one direction, as intended.")
    most = n_rows - options.center
    if most < possible:
        causes.append(f"{counted(n_rows, 'row')} can span at most {counted(most, 'direction')}.")
    return causes, possible, most


def _related(model: Model, axes: Floats, count: int, least: float) -> list[list[int]]:
    """Group the columns of the `count` relations that these axes hold, so that none is shared."""
    from scipy.sparse.csgraph import connected_components

    spread = variants.spreads(model)
    live = np.flatnonzero(spread)
    relations = (axes / model.scale)[:, live]
    if model.options.center_rows:
        relations -= relations.mean(axis=1, keepdims=True)
    # Units must not decide who is named: metres and millimetres are equal partners.
    relations = np.linalg.svd(relations * spread[live], full_matrices=False).Vh[:count]
    weights = np.linalg.norm(relations, axis=0)
    involved = np.flatnonzero(weights > least)
    if len(involved) > _MOST_TO_GROUP:
        return [live[involved].tolist()]
    unit = relations[:, involved] / weights[involved]
    n_groups, labels = connected_components(np.abs(unit.T @ unit) > least, directed=False)
    groups = [live[involved[labels == group]].tolist() for group in range(n_groups)]
    return [group for group in groups if len(group) > 1]


def _named(model: Model, groups: list[list[int]], of_two: str, of_more: str) -> list[str]:
    causes = [
        f"{of_two if len(group) == 2 else of_more}: {quoted_names(model.layout, group)}."
        for group in groups[:_MOST_GROUPS]
    ]
    if len(groups) > _MOST_GROUPS:
        causes.append(f"The same goes for {counted(len(groups) - _MOST_GROUPS, 'more group')}.")
    return causes
