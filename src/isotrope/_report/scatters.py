"""Rows as points: scores, the biplot, the outlier plot, and each step of a whitening."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from isotrope._api.model import Model
from isotrope._arrays import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.wording import counted
from isotrope._report import canvas, variants
from isotrope._report.canvas import BLUE, FULL, GREY, HALF, INK, RED, Hover, Labels
from isotrope._report.survey import Survey
from isotrope._report.words import feature_name, number, shown

_MOST_ARROWS, _SHORTEST_ARROW = 12, 0.05
_MOST_LABELS = 60
_BACKING = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5}
_MOST_NAMED_OUTLIERS = 8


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
    Labels(axes, tips, names, size=8.5, weight="bold", color=INK, bbox=_BACKING)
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
    canvas.scatter(figure, axes, points, cells, survey.colour_name)
    axes.axhline(0, color=GREY, linewidth=0.5, zorder=0.9)
    axes.axvline(0, color=GREY, linewidth=0.5, zorder=0.9)
    axes.margins(0.08)
    pairs = zip(survey.points["id"], cells, strict=True)
    Hover(axes, points, [f"{name} · {shown(cell)}" if cell else name for name, cell in pairs])
    return figure, axes, points


def outliers(survey: Survey) -> Figure:
    """Plot Q against T², or T² alone where the components span every direction."""
    control, rows = survey.control, survey.worst_first()
    flagged = control.excess(rows) > 1
    t2 = "T², distance along the components"
    x, y = (t2, "Q, distance off them") if control.q_limit else ("Row", t2)
    figure, axes = canvas.new_plot(
        f"Outliers, with {counted(control.k, 'component')}", x, y, (HALF, 4.0)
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
            canvas.plain_numbers(axis)
    axes.margins(0.08)
    named = np.flatnonzero(flagged)[:_MOST_NAMED_OUTLIERS]
    Labels(axes, points[named], [shown(each, 18) for each in rows["id"][named]], size=8, color=INK)
    words = [
        f"{name}: T² = {number(t2)}, Q = {number(q)}" + (f" ({blame})" if blame else "")
        for name, t2, q, blame in zip(
            *(rows[key] for key in ("id", "t2", "q", "blame")), strict=True
        )
    ]
    Hover(axes, points[::-1], words[::-1])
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
