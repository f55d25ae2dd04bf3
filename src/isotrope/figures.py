"""Figures of a model and its data, drawn with matplotlib.

Each function returns a `Figure`, to show in a notebook or to `savefig`. It draws into `ax` if that
is given, which takes one `Axes` for each panel. None of them uses pyplot or changes a global
setting. `data` is anything that `isotrope.fit` takes. It is read once, and a sample of at most
3,000 rows, chosen by `seed`, is drawn. `color`, `label` and `alpha` are as in `isotrope.report`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Ellipse
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from isotrope._api.model import Model
from isotrope._api.words import feature_name, shown
from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.wording import counted, display_width
from isotrope._report import canvas, variants
from isotrope._report.canvas import BLUE, FULL, GREY, INK, NEUTRAL, PLAIN, RED
from isotrope._report.curves import recall, reconstruction_error, retained_variance, scree
from isotrope._report.pictures import (
    components,
    correlation,
    images,
    loadings,
    matrices,
    reconstructions,
    samples,
    whitening,
)
from isotrope._report.survey import Survey, worst_rows
from isotrope._report.variants import drawable, principal

__all__ = [
    "biplot",
    "components",
    "correlation",
    "images",
    "loadings",
    "matrices",
    "outliers",
    "recall",
    "reconstruction_error",
    "reconstructions",
    "retained_variance",
    "samples",
    "scores",
    "scree",
    "steps",
    "whitening",
]

_MOST_ARROWS, _MOST_NAMES, _MOST_NAMED_OUTLIERS = 12, 60, 8
_ARROW = {"arrowstyle": "-|>", "color": INK, "shrinkA": 0, "shrinkB": 0}
# A biplot's disc has this radius in inches. Names stand on a ring around it, a line apart.
_DISC, _RING, _LINES, _LETTER = 1.9, 1.1, 25, 0.075
# 95% of a Gaussian in the plane lies within this many standard deviations.
_ELLIPSE_RADIUS = np.sqrt(-2 * np.log(0.05))


def scores(
    model: Model,
    data: Any,
    *,
    components: Sequence[int] = (1, 2),
    color: Any = None,
    label: Any = None,
    ellipses: bool = True,
    seed: int = 0,
    ax: Axes | None = None,
) -> Figure:
    """Plot rows on two principal components before any whitening, or on two rotated outputs.

    `components` are counted from 1. With `ellipses`, each group of `color` gets the ellipse that
    holds 95% of a Gaussian with the group's mean and covariance.
    """
    seen = Survey(drawable(model, "scores"), data, components, color=color, label=label, seed=seed)
    figure, axes, points = _plane(ax, "Scores", seen, (5.4, 4.4))
    for members, hue, _ in canvas.colouring(seen.points["colour"])[0].values():
        is_group = hue != NEUTRAL and members.sum() > 2 and any(seen.points["colour"])
        if ellipses and is_group and len(seen.pair) == 2:
            variances, directions = np.linalg.eigh(np.cov(points[members].T))
            sides = 2 * _ELLIPSE_RADIUS * np.sqrt(np.abs(variances))
            angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
            centre = points[members].mean(axis=0)
            axes.add_patch(Ellipse(centre, *sides, angle=angle, fc=(hue, 0.08), ec=hue))
    if seen.names.source and len(points) <= _MOST_NAMES:
        _Names(axes, points, seen.points["name"], np.argsort(-seen.points["t2"]))
    return figure


def biplot(
    model: Model,
    data: Any,
    *,
    components: Sequence[int] = (1, 2),
    color: Any = None,
    seed: int = 0,
    ax: Axes | None = None,
) -> Figure:
    """Plot `scores` with the heaviest columns as arrows, or correlations if standardised."""
    from scipy.optimize import linear_sum_assignment

    seen = Survey(drawable(model, "biplot"), data, components, color=color, seed=seed)
    if len(pair := seen.pair) < 2:
        raise IsotropeError("A biplot needs two components, and this model has one.", "Use scores.")
    arrows, has_circle = variants.arrows(seen.shown)
    lengths = np.hypot(*arrows[:, pair].T)
    features = np.argsort(-lengths, kind="stable")[:_MOST_ARROWS]
    features = features[lengths[features] >= 0.05 * lengths.max()]
    tips = arrows[features][:, pair] * (1 if has_circle else 0.9 / lengths.max())
    names = [feature_name(seen.model.layout, feature) for feature in features]
    reach = np.array([_RING + (0.1 + _LETTER * max(map(display_width, names))) / _DISC, 1.15])
    figure, axes, points = _plane(ax, "Biplot", seen, 0.7 + 2 * _DISC * reach)
    radius = np.hypot(*points.T).max() or 1.0
    # Angles between arrows mean something only if both axes have one unit.
    axes.set(xlim=radius * reach[0] * np.r_[-1, 1], ylim=radius * reach[1] * np.r_[-1, 1], aspect=1)
    axes.grid(visible=False)
    if has_circle:
        axes.add_patch(Circle((0, 0), radius, fill=False, color=GREY, linewidth=0.8))
    heights = np.linspace(-1, 1, _LINES) * (_RING - 0.02)
    across = np.sqrt(_RING**2 - heights**2)
    places = np.c_[np.r_[across, -across], np.r_[heights, heights]]
    # The links are the shortest in total, so no two cross.
    places = places[linear_sum_assignment(np.linalg.norm(tips[:, None] - places, axis=2))[1]]
    for name, tip, place in zip(names, radius * tips, radius * places, strict=True):
        axes.annotate("", tip, (0, 0), arrowprops=_ARROW, in_layout=False)
        axes.plot(*np.c_[tip, place], color=INK, linewidth=0.7, linestyle=":")
        side = "left" if place[0] > 0 else "right"
        axes.annotate(name, place, ha=side, va="center", size=8.5, color=INK, **PLAIN)
    return figure


def outliers(
    model: Model,
    data: Any,
    *,
    label: Any = None,
    alpha: float = 0.05,
    seed: int = 0,
    ax: Axes | None = None,
) -> Figure:
    """Plot Q against T² with their limits, for the sample and the 100 rows furthest out of all.

    A model that keeps every direction is cut to 90% of the variance, to leave something to Q.
    """
    seen = Survey(drawable(model, "outliers"), data, label=label, alpha=alpha, seed=seed)
    rows = seen.with_extremes()
    excess, (x, y) = rows["excess"], seen.outlier_axes(rows)
    title = f"Outliers, with {counted(seen.k, 'component')}"
    figure, axes = canvas.new_plot(ax, title, x["title"], y["title"], (4.6, 3.9))
    points, style = np.c_[x["values"], y["values"]], _point_style(len(excess))
    axes.scatter(*points[excess <= 1].T, color=BLUE, **style)
    axes.scatter(*points[excess > 1].T, color=RED, marker="D", **style)
    for axis, draw_line in ((x, axes.axvline), (y, axes.axhline)):
        if axis["limit"]:
            draw_line(axis["limit"], color=GREY, linestyle="--", linewidth=1)
    axes.margins(0.08)
    _Names(axes, points, rows["name"], worst_rows(rows, _MOST_NAMED_OUTLIERS))
    return figure


def steps(model: Model, data: Any, *, seed: int = 0, ax: Sequence[Axes] | None = None) -> Figure:
    """Follow points in a plane: raw, rotated, reduced, reconstructed, PCA- and ZCA-whitened."""
    model = drawable(model, "steps")
    if model.sample_shape != (2,) or variants.known_axes(model) < 2:
        raise IsotropeError(
            f"The steps are drawn in a plane, and this model has {model.n_features:,} features "
            f"and rank {model.rank:,}.",
            "Fit two components to two columns that are not in a line.",
        )
    points = Survey(model, data, seed=seed).values
    rotated, zca = principal(model, 2), principal(model, None, whiten="zca", eps=model.options.eps)
    stages = {
        "1. Raw, with u₁ and u₂": ("x", points),
        "2. Rotated: z = Uᵀx": ("z", z := rotated.transform(points)),
        "3. Reduced to k = 1": ("z", z * [1, 0]),
        "4. Reconstructed from k = 1": ("x", principal(model, 1).reconstruct(points)),
        "5. PCA-whitened: z / √(λ + ε)": ("w", zca.derive(whiten="pca").transform(points)),
        "6. ZCA-whitened: rotated back": ("y", zca.transform(points)),
    }
    figure, panels = canvas.panels(ax, (FULL, 7.1), (2, 3))
    for axes, (title, (letter, values)) in zip(panels, stages.items(), strict=True):
        canvas.new_plot(axes, title, f"{letter}₁", f"{letter}₂")
        # A point keeps its colour, so the eye can follow it.
        axes.scatter(values[:, 0], values[:, 1], 12, z[:, 0].argsort().argsort(), cmap="viridis")
        centre = model.mean if letter == "x" else np.zeros(2)
        reach = 1.05 * np.hypot(*((points if letter == "x" else values) - centre).T).max()
        axes.set(xlim=centre[0] + [-reach, reach], ylim=centre[1] + [-reach, reach], aspect=1)
    tips = rotated.inverse_transform(np.diag(np.sqrt(rotated.eigenvalues) * [2.6, 3.6]))
    for name, tip in zip(("u₁", "u₂"), tips, strict=True):
        panels[0].annotate("", tip, tuple(model.mean), arrowprops=_ARROW | {"linewidth": 1.8})
        panels[0].annotate(name, tip, size=12, weight="bold", color=INK, va="bottom", ha="right")
    return figure


def _plane(ax: Axes | None, title: str, seen: Survey, size: Any) -> tuple[Figure, Axes, Floats]:
    """Draw the rows on a pair of components, or on the only one against their numbers."""
    rows, (x, y) = seen.points, ["Row", *np.take(variants.axis_titles(seen.shown), seen.pair)][-2:]
    points = np.c_[rows["number"], rows["scores"][:, seen.pair]][:, -2:]
    (groups, numbers), style = canvas.colouring(rows["colour"]), _point_style(len(points))
    has_key = any(rows["colour"])
    figure, axes = canvas.new_plot(ax, title, x, y, (size[0] + 1.4 * has_key, size[1]))
    dots = [
        axes.scatter(
            *points[members].T, fc=hue, marker=marker, zorder=1 + (hue != NEUTRAL), **style
        )
        for members, hue, marker in groups.values()
    ]
    if numbers is not None:
        colours = axes.scatter(points[:, 0], points[:, 1], c=numbers, cmap="viridis", **style)
        canvas.colour_bar(axes, colours, seen.colours.name)
    elif has_key:
        # The user's figure may have no room beside the axes.
        place: dict[str, Any] = {} if ax else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        labels = [shown(label, 24, groups) for label in groups]
        # matplotlib would leave out a label that begins with an underscore.
        key = axes.legend(dots, [" "] * len(dots), edgecolor="none", title=" ", **place)
        texts = zip([key.get_title(), *key.texts], [shown(seen.colours.name), *labels], strict=True)
        for text, words in texts:
            text.set(text=words, color=INK, size=8.5, **PLAIN)
    axes.margins(0.08)
    return figure, axes, points


def _point_style(count: int) -> dict[str, Any]:
    """Return smaller and fainter points the more there are."""
    size, alpha = (24, 0.9) if count <= 200 else (12, 0.7) if count <= 1000 else (7, 0.55)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count > 1000}


class _Names(Artist):
    """Names above or below chosen points. One that could be taken for another's is left out."""

    def __init__(self, axes: Axes, points: Floats, names: Any, chosen: Any) -> None:
        super().__init__()
        self._plot, self._points = axes, points
        style = {"textcoords": "offset points", "ha": "center", "size": 8, "c": INK, **PLAIN}
        self._texts: dict[int, Annotation] = {
            row: axes.annotate(shown(names[row], 24, names), points[row], (0, 0), **style)
            for row in chosen
        }
        axes.add_artist(self).set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        """Place the names once the layout is final. Their higher zorder draws them after this."""
        taken: list[Bbox] = []
        dots = self._plot.transData.transform(self._points)
        for row, text in self._texts.items():
            for up, edge in ((3, "bottom"), (-3, "top")):
                text.set(position=(0, up), va=edge, visible=True, in_layout=False)
                box = text.get_window_extent(renderer)
                spots = (np.clip(dots, box.min, box.max), box.get_points().mean(axis=0))
                is_own = all(np.hypot(*(dots - spot).T).argmin() == row for spot in spots)
                is_inside = self._plot.bbox.count_contains(box.get_points()) == 2
                if is_own and is_inside and not box.count_overlaps(taken):
                    taken.append(box.padded(2))
                    break
                text.set_visible(False)
