"""Rows as points: scores, the biplot, the outlier plot, and each step of a whitening."""

from collections.abc import Sequence
from itertools import combinations
from numbers import Integral
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import FixedLocator

from isotrope._api.model import Model
from isotrope._api.words import WHOLE, feature_name, number, shown
from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.wording import counted
from isotrope._report import canvas, variants
from isotrope._report.canvas import BLUE, FULL, GREY, HALF, INK, PLAIN, RED, Hover, Labels
from isotrope._report.survey import Survey

Pair: TypeAlias = tuple[int, int]
"""The components across and up a plot, counted from 1."""

_MOST_ARROWS, _SHORTEST_ARROW = 12, 0.05
_MOST_LABELS = 60
_MOST_NAMED_OUTLIERS = 8
# A biplot's disc has this radius in inches. Names stand on a ring around it, a line apart.
_DISC, _RING, _LINES, _LETTER = 1.9, 1.1, 25, 0.075


def pairs(model: Model, components: Sequence[int] | None) -> list[Pair]:
    """Check the pair that is asked for, or else return those among the first three kept."""
    known = variants.n_plotted(model)
    if components is None:
        return list(combinations(range(1, max(min(known, model.n_components, 3), 2) + 1), 2))
    given = list(components) if np.ndim(components) == 1 else []
    if len(given) != 2 or not all(isinstance(each, Integral) for each in given):
        raise IsotropeError(
            f"components is {components!r}. Give two numbers, like (2, 3) or --components 2,3."
        )
    across, up = map(int, given)
    if given != [1, 2] and (across == up or min(given) < 1 or max(given) > known):
        raise IsotropeError(
            f"Components {across} and {up} cannot be plotted. The model holds "
            f"{counted(known, 'component')}, counted from 1.\n"
            "Give two different ones among those, or fit more."
        )
    return [(across, up)]


def scores(model: Model, survey: Survey, pair: Pair) -> Figure:
    """Plot the rows on two components, or on the only one against their position."""
    variants.require_axes(model)
    figure, axes, points = _plane("Scores", model, survey, pair, (HALF, 4.0))
    if survey.named_by and len(points) <= _MOST_LABELS:
        outermost = np.argsort(-survey.points["t2"])
        _name_rows(axes, points[outermost], survey.points["id"][outermost].tolist())
    return figure


def biplot(model: Model, survey: Survey, pair: Pair) -> Figure:
    """Plot the scores within a disc, the heaviest columns as arrows, and their names around it."""
    if variants.n_plotted(model) < 2:
        raise IsotropeError("A biplot needs two components, and this model has fewer. Use scores.")
    features, tips = arrows(model, pair)
    names = [feature_name(model.layout, feature) for feature in features]
    half_width = _RING + (0.1 + _LETTER * max(map(len, names))) / _DISC
    size = (0.7 + 2 * half_width * _DISC, 0.7 + 2 * (_RING + 0.05) * _DISC)
    figure, axes, points = _plane("Biplot", model, survey, pair, size)
    radius = np.hypot(*points.T).max() or 1.0
    # Angles between arrows mean something only if both axes have one unit.
    both_ways = np.array([-radius, radius])
    axes.set(xlim=half_width * both_ways, ylim=(_RING + 0.05) * both_ways, aspect=1)
    axes.grid(visible=False)
    if variants.has_circle(model):
        axes.add_patch(Circle((0, 0), radius, fill=False, color=GREY, linewidth=0.8))
    arrow = {"arrowstyle": "-|>", "color": INK, "linewidth": 1, "shrinkA": 0, "shrinkB": 0}
    for name, tip, place in zip(names, radius * tips, radius * _around(tips), strict=True):
        axes.annotate("", tip, (0, 0), arrowprops=arrow).set_in_layout(False)
        axes.plot(*np.c_[tip, place], color=INK, linewidth=0.7, linestyle=":")
        side, gap = ("left", 2) if place[0] > 0 else ("right", -2)
        label = axes.annotate(name, place, (gap, 0), textcoords="offset points", **PLAIN)
        label.set(ha=side, va="center", size=8.5, color=INK, in_layout=False)
    Hover(axes, radius * tips, [feature_name(model.layout, each, WHOLE) for each in features])
    return figure


def arrows(model: Model, pair: Pair) -> tuple[list[int], Floats]:
    """Return the columns with the longest arrows that can be seen, and their tips in a unit disc.

    Within a circle these are correlations with the components, and otherwise weights.
    """
    at = np.array(pair) - 1
    shown, has_circle = variants.plotted(model, max(pair)), variants.has_circle(model)
    tips = shown.loadings("correlations" if has_circle else "weights")[:, at]
    if not has_circle:
        tips = 0.9 * tips / np.hypot(*tips.T).max()
    lengths = np.hypot(*tips.T)
    longest = np.argsort(-lengths, kind="stable")[:_MOST_ARROWS]
    longest = longest[lengths[longest] >= _SHORTEST_ARROW * lengths.max()]
    return longest.tolist(), tips[longest]


def _around(tips: Floats) -> Floats:
    """Give each tip a line on the ring. The links are shortest in total, so no two cross."""
    from scipy.optimize import linear_sum_assignment

    heights = np.linspace(-1, 1, _LINES) * (_RING - 0.02)
    across = np.sqrt(_RING**2 - heights**2)
    places = np.c_[np.r_[across, -across], np.r_[heights, heights]]
    return np.asarray(
        places[linear_sum_assignment(np.linalg.norm(tips[:, None] - places, axis=2))[1]]
    )


def _plane(
    title: str, model: Model, survey: Survey, pair: Pair, size: tuple[float, float]
) -> tuple[Figure, Axes, Floats]:
    rows, cells = survey.points, survey.points["colour"]
    at = [each - 1 for each in pair if each <= rows["scores"].shape[1]]
    points = rows["scores"][:, at]
    labels = [f"{variants.axis_name(model, i)} ({variants.axis_share(model, i)})" for i in at]
    if len(at) == 1:
        points, labels = np.c_[rows["position"], points], ["Row", *labels]
    width, height = size
    figure, axes = canvas.new_plot(title, labels[0], labels[1], (width, height + 0.6 * any(cells)))
    canvas.scatter(figure, axes, points, cells, survey.colour_name)
    axes.axhline(0, color=GREY, linewidth=0.5, zorder=0.9)
    axes.axvline(0, color=GREY, linewidth=0.5, zorder=0.9)
    axes.margins(0.08)
    named = zip(rows["id"], cells, strict=True)
    Hover(
        axes, points, [f"{name} · {shown(cell, WHOLE)}" if cell else name for name, cell in named]
    )
    return figure, axes, points


def _name_rows(axes: Axes, points: Floats, ids: list[str]) -> None:
    Labels(axes, points, [shown(each, 18, ids) for each in ids], size=8, color=INK)


def outliers(survey: Survey) -> Figure:
    """Plot Q against T², or T² alone where the components span every direction."""
    control, rows = survey.control, survey.worst_first()
    flagged = control.excess(rows) > 1
    t2 = "T², how extreme"
    x, y = (t2, "Q, how far off") if control.q_limit else ("Row", t2)
    figure, axes = canvas.new_plot(
        f"Outliers, with {counted(control.k, 'component')}", x, y, (HALF, 3.7)
    )
    points = np.c_[(rows["t2"], rows["q"]) if control.q_limit else (rows["position"], rows["t2"])]
    limits = (control.t2_limit, control.q_limit) if control.q_limit else (0, control.t2_limit)
    axes.scatter(*points[~flagged].T, color=BLUE, **canvas.point_style(len(points)))
    axes.scatter(*points[flagged].T, color=RED, marker="D", **canvas.point_style(len(points)))
    sides = (
        (axes.xaxis, axes.axvline, axes.set_xscale),
        (axes.yaxis, axes.axhline, axes.set_yscale),
    )
    for (axis, draw_line, set_scale), limit, values in zip(sides, limits, points.T, strict=True):
        if limit:
            draw_line(limit, color=GREY, linestyle="--", linewidth=1)
        if 0 < 30 * limit < values.max():
            # One wild row must not squeeze all the others into a corner.
            knee = 10 ** np.floor(np.log10(limit))
            set_scale("symlog", linthresh=knee)
            axis.set_major_locator(
                FixedLocator([0, *knee * 10.0 ** np.arange(_decades(values / knee))], 5)
            )
            canvas.logarithmic(axis, f"logarithmic above {number(knee)}")
    axes.margins(0.08)
    named = np.flatnonzero(flagged)[:_MOST_NAMED_OUTLIERS]
    _name_rows(axes, points[named], rows["id"][named].tolist())
    words = [
        f"{name}: T² = {number(t2)}, Q = {number(q)}"
        for name, t2, q in zip(rows["id"], rows["t2"], rows["q"], strict=True)
    ]
    Hover(axes, points, words)
    return figure


def _decades(multiples: Floats) -> int:
    return int(np.log10(multiples.max())) + 2


def steps(model: Model, points: Floats) -> Figure:
    """Show points raw, rotated, reduced, reconstructed and whitened in both ways."""
    if model.sample_shape != (2,) or variants.known_axes(model) < 2:
        raise IsotropeError(
            f"The steps are drawn in a plane, and this model has {model.n_features:,} features "
            f"and rank {model.rank:,}.\nFit two components to two columns that are not in a line."
        )
    rotated, reduced = variants.rotation(model, 2), variants.rotation(model, 1)
    zca = variants.zca(model, model.options.eps)
    scores = rotated.transform(points)
    panels = [
        ("1. Raw, with u₁ and u₂", "x", points),
        ("2. Rotated: z = Uᵀx", "z", scores),
        ("3. Reduced to k = 1", "z", np.c_[reduced.transform(points), np.zeros(len(points))]),
        ("4. Reconstructed from k = 1", "x", reduced.reconstruct(points)),
        ("5. PCA-whitened: z / √(λ + ε)", "w", zca.derive(whiten="pca").transform(points)),
        ("6. ZCA-whitened: rotated back", "y", zca.transform(points)),
    ]
    # A point keeps its colour, so the eye can follow it: ZCA leaves each nearest to where it was.
    colours = scores[:, 0].argsort().argsort()
    figure = canvas.new_figure(FULL, 7.1)
    grid = figure.subplots(2, 3).ravel()
    for axes, (title, letter, values) in zip(grid, panels, strict=True):
        canvas.dress(axes, title, f"{letter}₁", f"{letter}₂")
        axes.scatter(*values.T, 12, colours, cmap="viridis", alpha=0.85, linewidths=0)
        centre = model.mean if letter == "x" else np.zeros(2)
        reach = 1.05 * np.hypot(*((points if letter == "x" else values) - centre).T).max()
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
        axes.set(xlim=centre[0] + [-reach, reach], ylim=centre[1] + [-reach, reach], aspect=1)
    _draw_axes(grid[0], rotated)
    return figure


def _draw_axes(axes: Axes, model: Model) -> None:
    tips = model.inverse_transform(np.diag(np.sqrt(model.eigenvalues) * [2.6, 3.6]))
    arrow = {"arrowstyle": "-|>", "color": INK, "linewidth": 1.8, "shrinkA": 0, "shrinkB": 0}
    for tip in tips:
        axes.annotate("", tip, tuple(model.mean), arrowprops=arrow)
    canvas.Labels(axes, tips, ["u₁", "u₂"], size=12, weight="bold", color=INK)
