"""Rows in the plane of the first two components, alone and with the columns as arrows."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from isotrope._arrays import Floats
from isotrope._errors import IsotropeError
from isotrope._model import Model
from isotrope._report import canvas, colours, variants
from isotrope._report.canvas import GREY, HALF, INK, Hover, Labels
from isotrope._report.survey import Survey
from isotrope._report.words import feature_name, shown

_MOST_ARROWS, _SHORTEST_ARROW = 12, 0.05
_MOST_LABELS = 60


def scores(model: Model, survey: Survey) -> Figure:
    """Plot the rows on the first two components, or on the only one against their position."""
    variants.require_axes(model)
    figure, axes, points = _plane("Scores", model, survey)
    if survey.named_by and len(points) <= _MOST_LABELS:
        outermost = np.argsort(-survey.points["t2"])
        ids = [shown(each, 18) for each in survey.points["id"][outermost]]
        Labels(axes, points[outermost], ids, size=7, color="#49525e")
    return figure


def biplot(model: Model, survey: Survey) -> Figure:
    """Plot the scores with the loadings of the heaviest columns as arrows, on one common scale."""
    if variants.known_axes(model) < 2:
        raise IsotropeError("A biplot needs two components, and this model has fewer. Use scores.")
    figure, axes, points = _plane("Biplot", model, survey)
    heaviest = arrowed_columns(model)
    weights = model.spectrum.axes[:2, heaviest].T
    reach = 0.65 * np.hypot(*(points - points.mean(axis=0)).T).max() or 1.0
    tips = weights * reach / np.hypot(*weights[0])
    arrow = {"arrowstyle": "-|>", "color": INK, "linewidth": 1, "shrinkA": 0, "shrinkB": 0}
    for tip in tips:
        axes.annotate("", tip, (0, 0), arrowprops=arrow).set_in_layout(False)
    axes.update_datalim(np.vstack([1.3 * tips, [0, 0]]))
    # Angles between arrows mean something only if both axes have one unit.
    axes.set_aspect(1, adjustable="datalim")
    names = [feature_name(model.layout, feature, 20) for feature in heaviest]
    Labels(axes, tips, names, size=8.5, weight="bold", color=INK)
    Hover(axes, tips, [feature_name(model.layout, feature, 80) for feature in heaviest])
    return figure


def arrowed_columns(model: Model) -> list[int]:
    """Return the columns with the longest arrows, less any that would be too short to see."""
    lengths = np.hypot(*model.spectrum.axes[:2])
    longest = np.argsort(-lengths, kind="stable")[:_MOST_ARROWS]
    return [int(i) for i in longest if lengths[i] >= _SHORTEST_ARROW * lengths[longest[0]]]


def _plane(title: str, model: Model, survey: Survey) -> tuple[Figure, Axes, Floats]:
    points, cells = survey.points["scores"], survey.points["colour"]
    labels = [variants.axis_label(model, i) for i in range(points.shape[1])]
    if len(labels) == 1:
        points, labels = np.c_[survey.points["position"], points], ["Row", *labels]
    figure, axes = canvas.new_plot(title, labels[0], labels[1], (HALF, 4.9 if any(cells) else 4.4))
    colours.scatter(figure, axes, points, cells, survey.colour_name)
    axes.axhline(0, color=GREY, linewidth=0.5, zorder=0.9)
    axes.axvline(0, color=GREY, linewidth=0.5, zorder=0.9)
    axes.margins(0.08)
    pairs = zip(survey.points["id"], cells, strict=True)
    Hover(axes, points, [f"{name} · {shown(cell)}" if cell else name for name, cell in pairs])
    return figure, axes, points
