"""Scatter points in the colours of a column of categories or of numbers."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from isotrope._arrays import Floats
from isotrope._report import canvas
from isotrope._report.words import shown

# Shapes differ as well as hues, for colour-blind readers and grey printers.
_HUES = (
    *("#2b6cb0", "#e08a1e", "#1b9e77", "#c8372d", "#7b52ab"),
    *("#8c564b", "#e377c2", "#a3a81f", "#17becf", "#1c2430"),
)
_SHAPES = "os^Dv"
_NEUTRAL = "#b9c2cc"


def point_style(count: int) -> dict[str, Any]:
    """Return smaller and fainter points the more there are."""
    size, alpha = (24, 0.9) if count <= 200 else (12, 0.7) if count <= 1000 else (7, 0.55)
    return {"s": size, "alpha": alpha, "linewidths": 0}


def scatter(figure: Figure, axes: Axes, points: Floats, cells: NDArray[Any], name: str) -> None:
    """Draw the points, with a key to the colours. An empty cell is a missing one."""
    style = point_style(len(points))
    if not any(cells):
        axes.scatter(*points.T, color=canvas.BLUE, **style)
    elif (numbers := _as_numbers(cells)) is not None and len(set(cells) - {""}) > len(_HUES):
        known = np.isfinite(numbers)
        axes.scatter(*points[~known].T, color=_NEUTRAL, **style)
        across, up = points[known].T
        dots = axes.scatter(across, up, c=numbers[known], cmap="viridis", **style)
        bar = figure.colorbar(dots, location="bottom", shrink=0.7, aspect=35, pad=0.02, alpha=1)
        canvas.dress_colour_bar(bar, name)
    else:
        handles = []
        for label, (members, hue, shape) in (groups := _groups(cells)).items():
            layer = 1 if hue == _NEUTRAL else 2
            axes.scatter(*points[members].T, color=hue, marker=shape, zorder=layer, **style)
            handles.append(Line2D([], [], color=hue, marker=shape, ls="", ms=5, label=label))
        canvas.legend_below(figure, handles, [shown(label, 24) for label in groups], name)


def _as_numbers(cells: NDArray[Any]) -> Floats | None:
    try:
        return np.array([float(cell or "nan") for cell in cells])
    except ValueError:
        return None


def _groups(cells: NDArray[Any]) -> dict[str, tuple[NDArray[np.bool_], str, str]]:
    """Give the commonest categories a look each, and the others one between them."""
    counts = Counter(sorted(cells[cells != ""]))
    named = [cell for cell, _ in counts.most_common(len(_HUES))]
    named.sort(key=str if _as_numbers(np.array(named)) is None else float)
    groups = {
        cell: (cells == cell, _HUES[i], _SHAPES[i % len(_SHAPES)]) for i, cell in enumerate(named)
    }
    if others := len(counts) - len(named):
        groups[f" ({others:,} more)"] = (~np.isin(cells, [*named, ""]), _NEUTRAL, "o")
    if (cells == "").any():
        groups[" (missing)"] = (cells == "", _NEUTRAL, "X")
    return groups
