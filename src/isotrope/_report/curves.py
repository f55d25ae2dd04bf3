"""Plots against the size that is kept: eigenvalues, retained variance, error and recall."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from isotrope._api.findings import by_chance, count_for
from isotrope._api.model import Model, as_model
from isotrope._api.words import number
from isotrope._backends import Floats
from isotrope._base.wording import percent
from isotrope._report import canvas
from isotrope._report.canvas import BLUE, GREY, HALF, INK, RED, Hover
from isotrope._report.survey import Survey
from isotrope._report.variants import require_axes, rotation
from isotrope._search.recall_table import Recall, Setting

_FEW = 30
_MOST_POINTS = 200


def scree(model: Model) -> Figure:
    """Plot the eigenvalues that are known not to be null."""
    model = as_model(model, "scree")
    require_axes(model)
    values, parts = model.eigenvalues[: model.rank], model.variance_ratio
    figure, axes = canvas.new_plot("Scree", "Component", "Eigenvalue λ")
    ks, marker = np.arange(1, len(values) + 1), "o" if len(values) <= _FEW else ""
    if len(values) <= _FEW and values[0] < 1000 * values[-1]:
        axes.bar(ks, values, 0.7, color=np.where(ks <= model.n_components, BLUE, canvas.NEUTRAL))
        axes.grid(visible=False, axis="x")
    else:
        axes.plot(ks, values, color="#9aa5b1", marker=marker, markersize=4)
        kept = slice(model.n_components)
        axes.plot(ks[kept], values[kept], color=BLUE, marker=marker, markersize=4, linewidth=2)
        if values[0] > 30 * values[-1]:
            axes.set_yscale("log")
            canvas.logarithmic(axes.yaxis)
    if (chance := by_chance(model)) is not None:
        axes.plot(
            ks, chance, c=INK, ls="--", lw=1, marker=marker, ms=2.5, label="Parallel analysis"
        )
        canvas.legend(axes, "upper right")
    if model.eps:
        axes.axhline(model.eps, color=RED, linestyle="--", linewidth=1)
        place = axes.get_yaxis_transform()
        label = f"ε = {number(model.eps)}"
        axes.text(0.02, model.eps, label, transform=place, va="bottom", c=RED, size=9)
    canvas.whole_numbers(axes.xaxis)
    at = _spaced(len(values))
    words = [f"PC{i + 1}: λ = {number(values[i])}, {percent(parts[i])}" for i in at]
    Hover(axes, np.c_[at + 1, values[at]], words)
    return figure


def retained_variance(model: Model) -> Figure:
    """Plot the retained share against k, and mark where it reaches 90, 95 and 99%."""
    model = as_model(model, "retained_variance")
    require_axes(model)
    retained = np.minimum(np.cumsum(model.variance_ratio), 1)
    figure, axes = canvas.new_plot("Retained variance", "Components kept, k", "Share of the total")
    ks = np.arange(1, len(retained) + 1)
    axes.plot(ks, retained, color=BLUE, marker="o" if len(ks) <= _FEW else "", markersize=4, lw=2)
    marks: dict[int, list[str]] = {}
    for fraction in (0.9, 0.95, 0.99):
        if k := count_for(model, fraction):
            marks.setdefault(k, []).append(f"{fraction:.0%}")
    for (k, reached), marker in zip(marks.items(), "s^o"[-len(marks) :], strict=False):
        axes.vlines(k, 0, retained[k - 1], color=GREY, linestyle=":", linewidth=1)
        label = f"{', '.join(reached)} at k = {k:,}"
        axes.plot(k, retained[k - 1], marker, color=RED, markersize=6, label=label)
    if marks:
        axes.legend(loc="lower right", fontsize=9, labelcolor=INK, edgecolor="none", framealpha=1)
    axes.set_ylim(0, 1.04)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    canvas.whole_numbers(axes.xaxis)
    at = _spaced(len(ks))
    Hover(axes, np.c_[at + 1, retained[at]], [f"k = {i + 1}: {percent(retained[i])}" for i in at])
    return figure


def reconstruction_error(model: Model, survey: Survey) -> Figure:
    """Plot the root mean square error per cell against k, on these rows and on the fitted ones."""
    squares = _squared_errors(model, survey.values) / model.spectrum.stats.n_features
    known = squares.shape[1] - 1
    ks = _spaced(known + 1)
    units = "scaled units" if model.options.scaling else "the data’s units"
    figure, axes = canvas.new_plot(
        "Reconstruction error", "Components kept, k", f"RMS error, in {units}", (HALF, 3.7)
    )
    errors = np.sqrt(squares[:, ks].mean(axis=0))
    axes.plot(ks, errors, c=BLUE, lw=2, marker="o" if known <= 30 else "", ms=4, label="These rows")
    band = np.sqrt(np.quantile(squares[:, ks], [0.05, 0.95], axis=0))
    axes.fill_between(ks, *band, color=BLUE, alpha=0.15, lw=0, label="The middle 90% of them")
    if not survey.control.training:
        left = model.total_variance - np.cumsum([0, *model.eigenvalues])[ks]
        per_cell = (1 - model.options.ddof / model.n_samples) / model.spectrum.stats.n_features
        fitted = np.sqrt(np.maximum(left, 0) * per_cell)
        axes.plot(ks, fitted, color=INK, linestyle="--", linewidth=1, label="The fitted rows")
    if model.n_components < known:
        axes.axvline(model.n_components, c=RED, ls=":", label=f"k = {model.n_components:,}")
    canvas.legend(axes, "upper right")
    axes.set_ylim(bottom=0)
    canvas.whole_numbers(axes.xaxis)
    words = [f"k = {k}: {number(error)}" for k, error in zip(ks, errors, strict=True)]
    Hover(axes, np.c_[ks, errors], words)
    return figure


def _squared_errors(model: Model, values: Floats) -> Floats:
    """Return each row's squared distance from its reconstruction, for k = 0, 1, 2 …"""
    full = rotation(model, require_axes(model))
    samples = values.reshape(len(values), *model.sample_shape)
    beyond = (values - full.reconstruct(samples).reshape(values.shape)) / model.scale
    beyond[:, model.empty_features] = 0
    parts = np.c_[full.transform(samples) ** 2, np.vecdot(beyond, beyond)]
    return np.asarray(np.cumsum(parts[:, ::-1], axis=1)[:, ::-1])


def _spaced(count: int) -> NDArray[np.int_]:
    return np.unique(np.linspace(0, count - 1, _MOST_POINTS).round().astype(int))


def recall(result: Recall) -> Figure:
    """Plot recall against bytes, with standard errors, for each type or else each method."""
    lines: dict[str, list[Setting]] = {}
    for setting in result.encodings or result.settings:
        lines.setdefault(setting.dtype if result.encodings else setting.method, []).append(setting)
    title = f"Recall among {result.n_corpus:,} rows"
    figure, axes = canvas.new_plot(title, "Bytes a vector", f"Recall@{result.neighbours}")
    for (name, settings), marker in zip(lines.items(), "os^Dv", strict=False):
        points = [(each.bytes, each.recall, each.standard_error) for each in settings]
        sizes, recalls, errors = zip(*points, strict=True)
        axes.errorbar(sizes, recalls, errors, marker=marker, markersize=4, label=name)
    axes.set_xscale("log", base=2)
    canvas.plain_numbers(axes.xaxis)
    axes.set_ylim(0, 1.04)
    canvas.legend(axes, "lower right")
    return figure
