"""Take a figure apart into a drawing and its words.

The browser then sets the words, in whatever script they are and with fonts that matplotlib may
lack. They reach the page only through the template, which escapes them.
"""

import base64
import io
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from matplotlib import style
from matplotlib.backend_bases import FigureCanvasBase, GraphicsContextBase, RendererBase
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

from isotrope._report.canvas import Hover
from isotrope._report.words import is_wide

_POINTS_PER_INCH = 72
_ANCHORS = {"left": ("start", 0.0), "center": ("middle", 0.5), "right": ("end", 1.0)}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_SETTINGS_LOCK = threading.Lock()


@dataclass(frozen=True)
class Word:
    text: str
    x: float
    y: float
    angle: float
    anchor: str
    size: float
    bold: bool
    colour: str


@dataclass(frozen=True)
class Drawing:
    """A figure in points from its top left corner. `backdrop` is the address of all but words."""

    width: float
    height: float
    backdrop: str
    words: list[Word]
    hovers: list[tuple[float, float, str]]


@contextmanager
def page_settings() -> Iterator[None]:
    """Set aside the user's matplotlib settings, such as LaTeX or a dark style, and restore them."""
    # The fixed salt makes the same figure give the same bytes.
    with _SETTINGS_LOCK, style.context(["default", {"svg.hashsalt": "isotrope"}]):
        yield


def drawing_of(figure: Figure) -> Drawing:
    """Draw a figure, which is of no other use afterwards."""
    figure.set_dpi(_POINTS_PER_INCH)
    width, height = map(float, figure.bbox.size)
    source = io.StringIO()
    renderer = _WordlessRenderer(width, height, source)
    _Canvas(figure, renderer)
    figure.draw(renderer)
    renderer.finalize()  # type: ignore[no-untyped-call]
    hovers = [
        (x, height - y, words)
        for hover in figure.findobj(Hover)
        for (x, y), words in zip(
            hover.get_transform().transform(hover.points), hover.words, strict=True
        )
    ]
    encoded = base64.b64encode(source.getvalue().encode()).decode()
    return Drawing(width, height, f"data:image/svg+xml;base64,{encoded}", renderer.words, hovers)


class _WordlessRenderer(RendererSVG):
    def __init__(self, width: float, height: float, source: io.StringIO) -> None:
        super().__init__(width, height, source, metadata=_NO_METADATA)  # type: ignore[no-untyped-call]
        self.words: list[Word] = []

    def get_text_width_height_descent(
        self, s: str, prop: FontProperties, ismath: Any
    ) -> tuple[float, float, float]:
        stand_in = "".join(c if c.isascii() else "W" if is_wide(c) else "n" for c in s)
        return RendererBase.get_text_width_height_descent(self, stand_in, prop, False)

    def draw_text(
        self,
        gc: GraphicsContextBase,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: Any = False,
        mtext: Text | None = None,
    ) -> None:
        # The browser's font has other widths, so the text is held at the end that it is aligned by.
        anchor, share = _ANCHORS[mtext.get_horizontalalignment() if mtext else "left"]
        along = share * self.get_text_width_height_descent(s, prop, ismath)[0]
        x, y = x + along * math.cos(math.radians(angle)), y - along * math.sin(math.radians(angle))
        size, bold = prop.get_size_in_points(), prop.get_weight() == "bold"
        self.words.append(Word(s, x, y, -angle, anchor, size, bold, to_hex(gc.get_rgb())))


class _Canvas(FigureCanvasBase):
    """Has the layout measure text with the renderer that will draw it."""

    def __init__(self, figure: Figure, renderer: RendererSVG) -> None:
        super().__init__(figure)
        self._renderer = renderer

    def get_renderer(self) -> RendererSVG:
        return self._renderer
