"""Plots against the size that is kept: eigenvalues, retained variance, error and recall."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from isotrope._api.findings import by_chance, count_for
from isotrope._api.model import Model
from isotrope._api.words import number
from isotrope._report import canvas
from isotrope._report.canvas import BLUE, GREY, INK, NEUTRAL, RED
from isotrope._report.survey import surveyed
from isotrope._report.variants import drawable, known_axes, prepared
from isotrope._search.recall_table import Recall, Setting

_FEW, _MOST_POINTS = 30, 200


def scree(model: Model, *, ax: Axes | None = None) -> Figure:
    """Plot the eigenvalues that are known not to be null."""
    model = drawable(model, "scree")
    values, k = model.eigenvalues[: model.rank], model.n_components
    figure, axes = canvas.new_plot(ax, "Scree", "Component", "Eigenvalue λ")
    ks, marker = np.arange(1, len(values) + 1), "o" if len(values) <= _FEW else ""
    if marker and values[0] < 1000 * values[-1]:
        axes.bar(ks, values, 0.7, color=np.where(ks <= k, BLUE, NEUTRAL))
    else:
        axes.plot(ks, values, color=NEUTRAL, marker=marker, markersize=4)
        axes.plot(ks[:k], values[:k], color=BLUE, marker=marker, markersize=4, linewidth=2)
        if values[0] > 30 * values[-1]:
            axes.set(yscale="log", ylabel="Eigenvalue λ (logarithmic)")
            canvas.plain_numbers(axes.yaxis)
    if (chance := by_chance(model)) is not None:
        axes.plot(ks, chance, marker + "--", c=INK, lw=1, ms=2.5, label="Parallel analysis")
    if model.eps:
        axes.axhline(model.eps, c=RED, ls="--", lw=1, label=f"ε = {number(model.eps)}")
    if model.eps or chance is not None:
        canvas.legend(axes, loc="upper right")
    canvas.whole_numbers(axes.xaxis)
    return figure


def retained_variance(model: Model, *, ax: Axes | None = None) -> Figure:
    """Plot the retained share against k, and mark where it reaches 90, 95 and 99%."""
    model = drawable(model, "retained_variance")
    retained = np.minimum(np.cumsum(model.variance_ratio), 1)
    figure, axes = canvas.new_plot(ax, "Retained variance", "Components kept, k", "Share")
    ks = np.arange(1, len(retained) + 1)
    axes.plot(ks, retained, color=BLUE, marker="o" if len(ks) <= _FEW else "", markersize=4, lw=2)
    for fraction, marker in {0.9: "s", 0.95: "^", 0.99: "o"}.items():
        if k := count_for(model, fraction):
            axes.vlines(k, 0, retained[k - 1], color=GREY, linestyle=":", linewidth=1)
            axes.plot(k, retained[k - 1], marker, c=RED, label=f"{fraction:.0%} at k = {k:,}")
            canvas.legend(axes, loc="lower right")
    axes.set_ylim(0, 1.04)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    canvas.whole_numbers(axes.xaxis)
    return figure


def reconstruction_error(
    model: Model, data: Any, *, seed: int = 0, ax: Axes | None = None
) -> Figure:
    """Plot the root mean square error per cell against k, on these rows and on the fitted ones."""
    seen = surveyed(model, data, seed, "reconstruction_error")
    model, n_features = seen.model, seen.model.spectrum.stats.n_features
    known, z = known_axes(model), prepared(model, seen.values)
    z[:, model.empty_features] = 0
    scores = z @ model.spectrum.axes[:known].T
    z -= scores @ model.spectrum.axes[:known]
    # Summing from the smallest part up keeps the small errors accurate.
    parts = np.c_[scores**2, np.vecdot(z, z)] / n_features
    ks = np.unique(np.linspace(0, known, _MOST_POINTS).round().astype(int))
    squares = np.cumsum(parts[:, ::-1], axis=1)[:, ::-1][:, ks]

    y = f"RMS error, in {'scaled units' if model.options.scaling else 'the data’s units'}"
    figure, axes = canvas.new_plot(ax, "Reconstruction error", "Components kept, k", y)
    errors, band = np.sqrt(squares.mean(axis=0)), np.sqrt(np.quantile(squares, [0.05, 0.95], 0))
    axes.plot(ks, errors, "o-" if known <= _FEW else "-", c=BLUE, lw=2, ms=4, label="These rows")
    axes.fill_between(ks, *band, color=BLUE, alpha=0.15, lw=0, label="The middle 90% of them")
    if not seen.training:
        left = np.maximum(model.total_variance - np.cumsum([0, *model.eigenvalues])[ks], 0)
        per_cell = (1 - model.options.ddof / model.n_samples) / n_features
        axes.plot(ks, np.sqrt(left * per_cell), "--", c=INK, lw=1, label="The fitted rows")
    if model.n_components < known:
        axes.axvline(model.n_components, c=RED, ls=":", label=f"k = {model.n_components:,}")
    canvas.legend(axes, loc="upper right")
    axes.set_ylim(bottom=0)
    canvas.whole_numbers(axes.xaxis)
    return figure


def recall(result: Recall, *, ax: Axes | None = None) -> Figure:
    """Plot recall against bytes, with standard errors, for each type or else each method."""
    lines: dict[str, list[Setting]] = {}
    for setting in result.encodings or result.settings:
        lines.setdefault(setting.dtype if result.encodings else setting.method, []).append(setting)
    title = f"Recall among {result.n_corpus:,} rows"
    figure, axes = canvas.new_plot(ax, title, "Bytes a vector", f"Recall@{result.neighbours}")
    for (name, settings), marker in zip(lines.items(), "os^DvPX", strict=False):
        points = [(setting.bytes, setting.recall, setting.standard_error) for setting in settings]
        sizes, recalls, errors = zip(*points, strict=True)
        axes.errorbar(sizes, recalls, errors, marker=marker, markersize=4, label=name)
    axes.set_xscale("log", base=2)
    canvas.plain_numbers(axes.xaxis)
    axes.set_ylim(0, 1.04)
    canvas.legend(axes, loc="lower right")
    return figure
