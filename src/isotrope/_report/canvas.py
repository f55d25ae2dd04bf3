"""The look that all figures share, and two artists that matplotlib lacks."""

import io
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike, NDArray

from isotrope._api.words import number, shown
from isotrope._backends import Floats

HALF, FULL = 4.4, 10.0
"""Widths in inches. Two half figures stand side by side on the page, and one fits a phone."""

INK, GREY, FAINT, BLUE, RED = "#1c2430", "#6b7480", "#e4e7eb", "#2b6cb0", "#c8372d"

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""The settings for users' text, in which a $ is a $."""

_SIDES = ((4, 0, "left", "center"), (-4, 0, "right", "center"))
_ENDS = ((0, 3, "center", "bottom"), (0, -3, "center", "top"))
# Shapes differ as well as hues, for colour-blind readers and grey printers.
_HUES = (
    *("#2b6cb0", "#e08a1e", "#1b9e77", "#c8372d", "#7b52ab"),
    *("#8c564b", "#e377c2", "#a3a81f", "#17becf", "#1c2430"),
)
_SHAPES = "os^Dv"
NEUTRAL = "#b9c2cc"


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook, which a plain one does only through pyplot."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def new_figure(width: float, height: float) -> Figure:
    """Return a figure that pyplot knows nothing of."""
    return NotebookFigure((width, height), layout="constrained", facecolor="white")


def new_plot(
    title: str, x: str, y: str, size: tuple[float, float] = (HALF, 3.1)
) -> tuple[Figure, Axes]:
    """Return a figure with one set of labelled axes."""
    figure = new_figure(*size)
    axes = figure.add_subplot()
    dress(axes, title, x, y)
    return figure, axes


def dress(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    """Label axes, and give them a light grid and no box."""
    set_title(axes, title)
    axes.set_xlabel(x, size=9, color=INK, **PLAIN)
    axes.set_ylabel(y, size=9, color=INK, **PLAIN)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(which="both", labelsize=8.5, color=GREY, labelcolor=INK)
    for offset in (axes.xaxis.get_offset_text(), axes.yaxis.get_offset_text()):
        offset.set_fontsize(8.5)
    axes.set_axisbelow(True)
    axes.grid(color=FAINT, linewidth=0.6)


def set_title(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", size=10.5, weight="bold", color=INK, **PLAIN)


def whole_numbers(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    plain_numbers(axis)


def plain_numbers(axis: Axis) -> None:
    """Label ticks without the formula typesetting that logarithmic axes use."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axis.set_minor_formatter(NullFormatter())


def logarithmic(axis: Axis, words: str = "logarithmic") -> None:
    """Say in its label that an axis is logarithmic."""
    axis.label.set_text(f"{axis.label.get_text()} ({words})")
    plain_numbers(axis)


def dress_colour_bar(bar: Colorbar, label: str) -> None:
    bar.set_label(label, size=9, color=INK, **PLAIN)
    bar.ax.tick_params(labelsize=8.5, color=GREY, labelcolor=INK)
    bar.ax.spines[:].set_visible(False)
    bar.minorticks_off()
    bar.formatter = FuncFormatter(lambda value, _: f"{value:,.12g}")


def legend(axes: Axes, corner: Literal["upper right", "lower right"]) -> None:
    axes.legend(loc=corner, fontsize=8.5, labelcolor=INK, edgecolor="none")


def legend_below(
    figure: Figure, handles: Sequence[Artist], labels: Sequence[str], title: str
) -> None:
    """Add a legend under the figure, in as many columns as fit."""
    widest = max(len(label.encode()) for label in labels)
    legend = figure.legend(
        handles,
        # matplotlib would leave out a label that begins with an underscore.
        [" "] * len(labels),
        loc="outside lower center",
        ncols=max(1, min(5, int(14 * figure.get_figwidth()) // (min(widest, 24) + 6))),
        frameon=False,
        fontsize=8.5,
        title_fontsize=9,
        handletextpad=0.2,
        columnspacing=1,
    )
    legend.set_title(title)
    for text, label in zip([legend.get_title(), *legend.texts], [title, *labels], strict=True):
        text.set(text=label, color=INK, **PLAIN)


class Hover(Artist):
    """Words to show for the point that is nearest to the pointer. Only the page shows them."""

    def __init__(self, axes: Axes, points: ArrayLike, words: Sequence[str]) -> None:
        super().__init__()
        self.points, self.words = np.asarray(points, float).reshape(-1, 2), words
        self.set_in_layout(False)
        axes.add_artist(self)


class Labels(Artist):
    """Labels beside points. Each takes the first free side of its point, or is left out."""

    zorder = 5

    def __init__(self, axes: Axes, points: ArrayLike, words: Sequence[str], **style: Any) -> None:
        super().__init__()
        self._frame, self._to_pixels = axes.bbox, axes.transData
        self._points = np.asarray(points, float).reshape(-1, 2)
        self._texts = [
            Annotation(word, (x, y), (0, 0), textcoords="offset points", **PLAIN, **style)
            for (x, y), word in zip(self._points, words, strict=True)
        ]
        for text in self._texts:
            text.axes = axes
            text.set_figure(axes.figure)
        self.set_in_layout(False)
        axes.add_artist(self)

    def get_children(self) -> list[Artist]:
        return list(self._texts)

    def draw(self, renderer: RendererBase) -> None:
        taken: list[Bbox] = []
        anchors = self._to_pixels.transform(self._points)
        for text in self._texts:
            # The side away from the origin comes first, so that a label clears its own arrow.
            x, y = text.xy
            sides, ends = _SIDES[:: 1 if x >= 0 else -1], _ENDS[:: 1 if y >= 0 else -1]
            for across, up, horizontal, vertical in (sides[0], *ends, sides[1]):
                text.set(position=(across, up), ha=horizontal, va=vertical)
                box = text.get_window_extent(renderer)
                inside = all(self._frame.contains(*corner) for corner in box.get_points())
                if inside and not box.count_overlaps(taken) and not box.count_contains(anchors):
                    taken.append(box.padded(2))
                    text.draw(renderer)
                    break


def point_style(count: int) -> dict[str, Any]:
    """Return smaller and fainter points the more there are."""
    size, alpha = (24, 0.9) if count <= 200 else (12, 0.7) if count <= 1000 else (7, 0.55)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count > 1000}


def scatter(figure: Figure, axes: Axes, points: Floats, cells: NDArray[Any], name: str) -> None:
    """Draw the points, with a key to the colours. An empty cell is a missing one."""
    style = point_style(len(points))
    if not any(cells):
        axes.scatter(*points.T, color=BLUE, **style)
    elif (numbers := _as_numbers(cells)) is not None and len(set(cells) - {""}) > len(_HUES):
        known = np.isfinite(numbers)
        axes.scatter(*points[~known].T, color=NEUTRAL, **style)
        across, up = points[known].T
        dots = axes.scatter(across, up, c=numbers[known], cmap="viridis", **style)
        bar = figure.colorbar(dots, location="bottom", shrink=0.7, aspect=35, pad=0.02, alpha=1)
        dress_colour_bar(bar, name)
    else:
        handles = []
        for label, (members, hue, shape) in (groups := _groups(cells)).items():
            layer = 1 if hue == NEUTRAL else 2
            axes.scatter(*points[members].T, color=hue, marker=shape, zorder=layer, **style)
            handles.append(Line2D([], [], color=hue, marker=shape, ls="", ms=5, label=label))
        legend_below(figure, handles, [shown(label, 24, groups) for label in groups], name)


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
        groups[f" ({others:,} more)"] = (~np.isin(cells, [*named, ""]), NEUTRAL, "o")
    if (cells == "").any():
        groups[" (missing)"] = (cells == "", NEUTRAL, "X")
    return groups
