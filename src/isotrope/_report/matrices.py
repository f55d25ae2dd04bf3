"""Matrices as heat maps: loadings, correlations and covariances."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, SymLogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike, NDArray

from isotrope._api.model import Model, as_model
from isotrope._api.words import feature_name
from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.plan import PROMISE
from isotrope._report import canvas
from isotrope._report.canvas import FAINT, FULL, INK, PLAIN
from isotrope._report.survey import Survey
from isotrope._report.variants import (
    axis_name,
    axis_share,
    is_rotated,
    require_axes,
    rotated_loadings,
)

_MOST_LOADINGS = 24
_SLANTED: dict[str, Any] = {"rotation": 45, "rotation_mode": "anchor", "ha": "right"}
_MOST_COMPONENTS = 10
_MOST_NAMES, _MOST_NUMBERS = 26, 10


def loadings(model: Model) -> Figure:
    """Show the weight of each column in the first components, or the rotated loadings."""
    model = as_model(model, "loadings")
    weights = model.spectrum.axes[: require_axes(model)].T
    if is_rotated(model):
        weights = rotated_loadings(model)
    weights = weights[:, :_MOST_COMPONENTS]
    features = heaviest(weights, _MOST_LOADINGS)
    n_rows, k = len(features), weights.shape[1]
    figure = canvas.new_figure(min(FULL, 3.6 + 0.75 * k), 1.2 + 0.25 * max(n_rows, 4))
    axes = figure.add_subplot()
    image = _heat_map(axes, "Loadings", weights[features], np.abs(weights).max())
    axes.set_aspect("auto")
    _write_cells(axes, image, weights[features])
    axes.set_xticks(range(k), [f"{axis_name(model, i)}\n{axis_share(model, i)}" for i in range(k)])
    axes.set_yticks(range(n_rows), [feature_name(model.layout, i, 32) for i in features], **PLAIN)
    return figure


def correlation(model: Model, survey: Survey) -> Figure:
    """Show the correlations of the first columns, before and after the model's transform."""
    layouts = (model.layout, model.forward.target)
    # An output with nothing but rounding in it correlates with nothing.
    before, after = survey.points["before"], survey.points["after"].copy()
    if not model.options.rotates_back and model.projection.rotation is None:
        ranges = np.ptp(after, axis=0)
        after[:, model.spectrum.null[: len(ranges)] & (ranges < PROMISE * ranges.max())] = 0
    titles = ("Before", "After whitening" if model.whiten else "After rotation")
    figure = canvas.new_figure(FULL, 4.5 if before.shape[1] > 6 else 3.7)
    figure.set_layout_engine("compressed")
    panels = figure.subplots(1, 2)
    for axes, title, values, layout in zip(panels, titles, (before, after), layouts, strict=True):
        matrix = correlations(values)
        image = _heat_map(axes, title, matrix, 1)
        _name_sides(axes, layout, len(matrix))
        if len(matrix) <= _MOST_NUMBERS:
            _write_cells(axes, image, matrix)
    _colour_bar(figure, image, panels, "Correlation", [-1, -0.5, 0, 0.5, 1])
    return figure


def correlations(values: Floats) -> Floats:
    """Return the correlations between columns, with NaN for a constant one."""
    varies = np.ptp(values, axis=0) > 0
    matrix = np.full((len(varies), len(varies)), np.nan)
    if varies.any():
        moving = values[:, varies] - values[0, varies]
        matrix[np.ix_(varies, varies)] = np.corrcoef(
            moving / np.abs(moving).max(axis=0), rowvar=False
        )
    return matrix


def matrices(named: Mapping[str, ArrayLike], *, log: bool = False) -> Figure:
    """Show matrices side by side under their names, on one scale, which `log` makes logarithmic."""
    arrays = [np.asarray(matrix, float) for matrix in named.values()]
    if not arrays or any(a.ndim != 2 or not a.size or not np.isfinite(a).all() for a in arrays):
        raise IsotropeError("Give at least one matrix, each with two axes and finite values.")
    most = max(np.abs(matrix).max() for matrix in arrays) or 1.0
    figure = canvas.new_figure(FULL, min(4.6, 0.5 + 8.6 / len(arrays)))
    panels = figure.subplots(1, len(arrays), squeeze=False)[0]
    for axes, title, matrix in zip(panels, named, arrays, strict=True):
        image = _heat_map(axes, title, matrix, most)
        if log:
            image.set_norm(SymLogNorm(most / 1e4, vmin=-most, vmax=most))
    powers = 10 ** np.floor(np.log10(most)) / np.array([1, 10, 100, 1000])
    _colour_bar(figure, image, panels, "", [*-powers, 0, *powers] if log else None)
    return figure


def heaviest(weights: Floats, most: int) -> NDArray[np.intp]:
    """Choose the columns to show, giving each component its heaviest ones in turn."""
    ranked = np.argsort(-np.abs(weights), axis=0, kind="stable")[:most]
    return np.sort(list(dict.fromkeys(ranked.ravel()))[:most])


def _heat_map(axes: Axes, title: str, matrix: Floats, most: float) -> AxesImage:
    colours = colormaps["RdBu_r"].with_extremes(bad=canvas.NEUTRAL)
    image = axes.imshow(matrix, colours, Normalize(-most, most), interpolation="none")
    canvas.set_title(axes, title)
    axes.spines[:].set_color(FAINT)
    axes.tick_params(length=0, labelsize=8.5, labelcolor=INK)
    return image


def _write_cells(axes: Axes, image: AxesImage, matrix: Floats) -> None:
    for (row, column), value in np.ndenumerate(matrix):
        if not np.isnan(value):
            colour = "white" if abs(value) > 0.6 * image.get_clim()[1] else INK
            text = f"{value:z.2f}".replace("-", "−")
            axes.text(
                column, row, text, ha="center", va="center", size=8, c=colour, in_layout=False
            )


def _name_sides(axes: Axes, layout: Layout, count: int) -> None:
    if layout.names and count <= _MOST_NAMES:
        names = [feature_name(layout, feature, 16) for feature in range(count)]
        axes.set_xticks(range(count), names, size=8, **_SLANTED, **PLAIN)
        axes.set_yticks(range(count), names, size=8, **PLAIN)
    else:
        canvas.whole_numbers(axes.xaxis)
        canvas.whole_numbers(axes.yaxis)


def _colour_bar(
    figure: Figure, image: AxesImage, panels: Sequence[Axes], label: str, ticks: list[float] | None
) -> None:
    bar = figure.colorbar(image, ax=panels, shrink=0.8, pad=0.02, ticks=ticks)
    canvas.dress_colour_bar(bar, label)
