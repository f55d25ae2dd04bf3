"""The look that all figures share, and two artists that matplotlib lacks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike

from isotrope._report.words import number

HALF, FULL = 4.9, 10.0
"""Widths in inches. Two half figures stand side by side on the page."""

INK, GREY, FAINT, BLUE, RED = "#1c2430", "#6b7480", "#e4e7eb", "#2b6cb0", "#c8372d"

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""The settings for users' text, in which a $ is a $."""

_SIDES = ((4, 0, "left", "center"), (-4, 0, "right", "center"))
_ENDS = ((0, 3, "center", "bottom"), (0, -3, "center", "top"))


def new_figure(width: float, height: float) -> Figure:
    """Return a figure that pyplot knows nothing of."""
    return Figure((width, height), layout="constrained", facecolor="white")


def new_plot(
    title: str, x: str, y: str, size: tuple[float, float] = (HALF, 3.4)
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


def dress_colour_bar(bar: Colorbar, label: str) -> None:
    bar.set_label(label, size=9, color=INK, **PLAIN)
    bar.ax.tick_params(labelsize=8.5, color=GREY, labelcolor=INK)
    bar.ax.spines[:].set_visible(False)
    bar.minorticks_off()
    bar.formatter = FuncFormatter(lambda value, _: f"{value:,.12g}")
    # matplotlib would turn the strip into pixels, which the page's renderer cannot do.
    if bar.solids:
        bar.solids.set(rasterized=False, edgecolor="face")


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
    """Words to show when the pointer is over a point. Only the page shows them."""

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
        self._frame = axes.bbox
        self._texts = [
            Annotation(word, (x, y), (0, 0), textcoords="offset points", **PLAIN, **style)
            for (x, y), word in zip(np.asarray(points), words, strict=True)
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
        for text in self._texts:
            # The side away from the origin comes first, so that a label clears its own arrow.
            x, y = text.xy
            sides, ends = _SIDES[:: 1 if x >= 0 else -1], _ENDS[:: 1 if y >= 0 else -1]
            for across, up, horizontal, vertical in (sides[0], *ends, sides[1]):
                text.set(position=(across, up), ha=horizontal, va=vertical)
                box = text.get_window_extent(renderer)
                inside = all(self._frame.contains(*corner) for corner in box.get_points())
                if inside and not box.count_overlaps(taken):
                    taken.append(box)
                    text.draw(renderer)
                    break
