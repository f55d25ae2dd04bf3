"""What the components miss: reconstruction error against k, and the outlier plot."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from isotrope._arrays import Floats
from isotrope._model import Model
from isotrope._report import canvas, colours, variants
from isotrope._report.canvas import BLUE, GREY, HALF, INK, RED, Hover, Labels
from isotrope._report.reservoir import Columns
from isotrope._report.survey import Control, Survey
from isotrope._report.words import number, shown
from isotrope._wording import counted

_SIZE = (HALF, 4.0)
_MOST_WIDTHS = 200
_MOST_LABELS = 8


def reconstruction_error(model: Model, survey: Survey) -> Figure:
    """Plot the root mean square error per cell against k, on these rows and on the fitted ones."""
    squares = squared_errors(model, survey.values) / model.n_features
    known = squares.shape[1] - 1
    ks = np.unique(np.linspace(0, known, _MOST_WIDTHS).round().astype(int))
    units = "scaled units" if model.options.scaling else "the data’s units"
    figure, axes = canvas.new_plot(
        "Reconstruction error", "Components kept, k", f"RMS error, in {units}", _SIZE
    )
    errors = np.sqrt(squares[:, ks].mean(axis=0))
    axes.plot(ks, errors, c=BLUE, lw=2, marker="o" if known <= 30 else "", ms=4, label="These rows")
    band = np.sqrt(np.quantile(squares[:, ks], [0.05, 0.95], axis=0))
    axes.fill_between(ks, *band, color=BLUE, alpha=0.15, lw=0, label="The middle 90% of them")
    if not survey.control.training:
        left = model.total_variance - np.cumsum([0, *model.eigenvalues])[ks]
        per_cell = (1 - model.options.ddof / model.n_samples) / model.n_features
        fitted = np.sqrt(np.maximum(left, 0) * per_cell)
        axes.plot(ks, fitted, color=INK, linestyle="--", linewidth=1, label="The fitted rows")
    if model.n_components < known:
        axes.axvline(model.n_components, c=RED, ls=":", label=f"k = {model.n_components:,}")
    axes.legend(loc="upper right", fontsize=8.5, labelcolor=INK, edgecolor="none")
    axes.set_ylim(bottom=0)
    canvas.whole_numbers(axes.xaxis)
    words = [f"k = {k}: {number(error)}" for k, error in zip(ks, errors, strict=True)]
    Hover(axes, np.c_[ks, errors], words)
    return figure


def squared_errors(model: Model, values: Floats) -> Floats:
    """Return each row's squared distance from its reconstruction, for k = 0, 1, 2 …"""
    full = variants.rotation(model, variants.require_axes(model))
    samples = values.reshape(len(values), *model.sample_shape)
    beyond = (values - full.reconstruct(samples).reshape(values.shape)) / model.scale
    parts = np.c_[full.transform(samples) ** 2, np.vecdot(beyond, beyond)]
    return np.asarray(np.cumsum(parts[:, ::-1], axis=1)[:, ::-1])


def outliers(survey: Survey) -> Figure:
    """Plot Q against T², or T² alone where the components span every direction."""
    control, rows = survey.control, worst_first(survey)
    flagged = excess(rows, control) > 1
    t2 = "T², distance along the components"
    x, y = (t2, "Q, distance off them") if control.q_limit else ("Row", t2)
    figure, axes = canvas.new_plot(f"Outliers, with {counted(control.k, 'component')}", x, y, _SIZE)
    points = np.c_[(rows["t2"], rows["q"]) if control.q_limit else (rows["position"], rows["t2"])]
    limits = (control.t2_limit, control.q_limit) if control.q_limit else (0, control.t2_limit)
    axes.scatter(*points[~flagged].T, color=BLUE, **colours.point_style(len(points)))
    axes.scatter(*points[flagged].T, color=RED, marker="D", **colours.point_style(len(points)))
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
    named = np.flatnonzero(flagged)[:_MOST_LABELS]
    Labels(axes, points[named], [shown(each, 18) for each in rows["id"][named]], size=8, color=INK)
    words = [
        f"{name}: T² = {number(t2)}, Q = {number(q)}" + (f" ({blame})" if blame else "")
        for name, t2, q, blame in zip(
            *(rows[key] for key in ("id", "t2", "q", "blame")), strict=True
        )
    ]
    Hover(axes, points[::-1], words[::-1])
    return figure


def worst_first(survey: Survey) -> Columns:
    """Return the sampled rows together with the most extreme ones of all."""
    both = {key: np.r_[cells, survey.points[key]] for key, cells in survey.extremes.items()}
    distinct = np.unique(both["position"], return_index=True)[1]
    order = distinct[np.argsort(-excess(both, survey.control)[distinct], kind="stable")]
    return {key: cells[order] for key, cells in both.items()}


def excess(rows: Columns, control: Control) -> Floats:
    """Return T² or Q as a multiple of its limit, whichever is more."""
    with np.errstate(all="ignore"):
        return np.asarray(np.fmax(rows["t2"] / control.t2_limit, rows["q"] / control.q_limit))


def _decades(multiples: Floats) -> int:
    return int(np.log10(multiples.max())) + 2
