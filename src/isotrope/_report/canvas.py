"""The look that all figures share."""

import io
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from isotrope._api.words import number
from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError

Group: TypeAlias = tuple[NDArray[np.bool_], str, str]
"""Which points belong to a group, their colour and their marker."""

HALF, FULL = 3.9, 10.0
"""Widths in inches. Two half figures stand side by side on the page, and one fits a phone."""

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""The settings for users' text, in which a $ is a $."""

INK, GREY, FAINT, NEUTRAL = "#1c2430", "#6b7480", "#e4e7eb", "#b9c2cc"
BLUE, RED = "#2b6cb0", "#c8372d"
# Shapes differ as well as hues, for colour-blind readers and grey printers.
_HUES = (
    BLUE,
    "#e08a1e",
    "#1b9e77",
    RED,
    "#7b52ab",
    "#8c564b",
    "#e377c2",
    "#a3a81f",
    "#17becf",
    INK,
)
_MARKERS = 2 * "os^Dv"


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook, which a plain one does only through pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def panels(
    ax: Axes | Sequence[Axes] | None, size: tuple[float, float], grid: tuple[int, int] = (1, 1)
) -> tuple[Figure, list[Axes]]:
    """Return the user's axes and their figure, or new ones that pyplot knows nothing of."""
    if ax is None:
        ax = NotebookFigure(size, layout="constrained", facecolor="white").subplots(*grid)
    given, count = np.ravel(np.array(ax, object)).tolist(), grid[0] * grid[1]
    if len(given) != count or not all(isinstance(axes, Axes) for axes in given):
        raise IsotropeError(f"ax must hold {count} matplotlib Axes, one for each panel.")
    return given[0].figure.figure, given


def new_plot(
    ax: Axes | None, title: str, x: str, y: str, size: tuple[float, float] = (HALF, 3.1)
) -> tuple[Figure, Axes]:
    """Return labelled axes with a light grid and no box, and their figure."""
    figure, (axes,) = panels(ax, size)
    set_title(axes, title)
    axes.set_xlabel(x, size=9, color=INK, **PLAIN)
    axes.set_ylabel(y, size=9, color=INK, **PLAIN)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(which="both", labelsize=8.5, color=GREY, labelcolor=INK)
    axes.set_axisbelow(True)
    axes.grid(color=FAINT, linewidth=0.6)
    return figure, axes


def set_title(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", size=10.5, weight="bold", color=INK, **PLAIN)


def whole_numbers(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    plain_numbers(axis)


def plain_numbers(axis: Axis) -> None:
    """Label ticks without the formula typesetting that logarithmic axes use."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axis.set_minor_formatter(NullFormatter())


def colour_bar(axes: Axes, colours: ScalarMappable, label: str, ticks: Any = None) -> None:
    place = axes.inset_axes((1.03, 0.1, 0.03, 0.8))
    bar = axes.figure.colorbar(colours, place, ticks=ticks, format="{x:,.12g}", alpha=1)
    bar.set_label(label, size=9, color=INK, **PLAIN)
    place.tick_params(labelsize=8.5, color=GREY, labelcolor=INK)
    place.spines[:].set_visible(False)
    bar.minorticks_off()


def legend(axes: Axes, **place: Any) -> None:
    axes.legend(fontsize=8.5, labelcolor=INK, edgecolor="none", **place)


def colouring(cells: NDArray[Any]) -> tuple[dict[str, Group], Floats | None]:
    """Return the groups that cells form, and the cells as numbers if those get a colour scale."""
    counts = Counter(sorted(cells[cells != ""]))
    try:
        numbers = np.array([float(cell or "nan") for cell in cells])
    except ValueError:
        numbers = None
    if numbers is not None and len(counts) > len(_HUES):
        return {" (missing)": (~np.isfinite(numbers), NEUTRAL, "X")}, numbers
    named = [cell for cell, _ in counts.most_common(len(_HUES))]
    named.sort(key=str if numbers is None else float)
    groups = {cell: (cells == cell, _HUES[i], _MARKERS[i]) for i, cell in enumerate(named)}
    groups[f" ({len(counts) - len(named):,} more)"] = ~np.isin(cells, [*named, ""]), NEUTRAL, "o"
    groups[" (missing)"] = (cells == "", NEUTRAL, "X") if counts else (cells == "", BLUE, "o")
    return {label: group for label, group in groups.items() if group[0].any()}, None
