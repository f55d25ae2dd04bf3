"""Why a model has null directions, and which columns are behind them."""

import numpy as np

from isotrope._arrays import Floats
from isotrope._model import Model
from isotrope._report.variants import spreads
from isotrope._report.words import counted, quoted_names

# A column counts as part of a relation from this weight up, with all columns at one spread.
_INVOLVED = 1e-4
_MOST_TO_GROUP = 500
_MOST_GROUPS = 4


def null_causes(model: Model) -> list[str]:
    """Account for the d − rank null directions of a model whose rank is exact."""
    options, layout, n_rows = model.options, model.layout, model.spectrum.basis.n_effective
    spread, causes = spreads(model), []
    if len(dead := np.flatnonzero(spread == 0).tolist()):
        state = "Constant" if options.center else "Always zero"
        when = ", once each row’s mean is removed" if options.center_rows else ""
        causes.append(f"{state}{when}: {quoted_names(layout, dead)}.")
    possible = model.n_features - len(dead)
    if options.center_rows and possible:
        possible -= 1
        causes.append("Removing each row’s own mean takes away one direction, as intended.")
    most = n_rows - options.center
    if most < possible:
        causes.append(f"{counted(n_rows, 'row')} can span at most {counted(most, 'direction')}.")
    if model.rank < min(most, possible):
        count = min(most, possible) - model.rank
        if len(model.spectrum.axes) == model.n_features and possible <= most:
            return causes + _dependent_columns(model, spread, count)
        causes.append("Some rows or columns are copies or exact combinations of others.")
    return causes


def _dependent_columns(model: Model, spread: Floats, count: int) -> list[str]:
    live = np.flatnonzero(spread)
    relations = (model.spectrum.axes[model.spectrum.null] / model.scale)[:, live]
    if model.options.center_rows:
        relations -= relations.mean(axis=1, keepdims=True)
    # Units must not decide who is named: metres and millimetres are equal partners.
    relations = np.linalg.svd(relations * spread[live], full_matrices=False).Vh[:count]
    involved = np.flatnonzero(np.linalg.norm(relations, axis=0) > _INVOLVED)
    groups = [live[involved[group]].tolist() for group in _linked(relations[:, involved])]
    causes = [
        f"{'Copies, up to scale and offset' if len(group) == 2 else 'Linearly dependent'}: "
        f"{quoted_names(model.layout, group)}."
        for group in groups[:_MOST_GROUPS]
    ]
    if len(groups) > _MOST_GROUPS:
        causes.append(f"The same goes for {counted(len(groups) - _MOST_GROUPS, 'more group')}.")
    return causes


def _linked(relations: Floats) -> list[list[int]]:
    """Split the columns into groups that share no relation."""
    from scipy.sparse.csgraph import connected_components

    if relations.shape[1] > _MOST_TO_GROUP:
        return [list(range(relations.shape[1]))]
    unit = relations / np.linalg.norm(relations, axis=0)
    count, labels = connected_components(np.abs(unit.T @ unit) > _INVOLVED, directed=False)
    return [np.flatnonzero(labels == group).tolist() for group in range(count)]
