"""The page: its facts, findings and panels as one file of HTML."""

import base64
import hashlib
import io
import warnings
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from matplotlib import style
from matplotlib.figure import Figure

from isotrope._api.model import Model
from isotrope._api.words import shown
from isotrope._base.threads import fork_safe_lock
from isotrope._report.canvas import Hover
from isotrope._report.findings import row_findings
from isotrope._report.scatters import Pair
from isotrope._report.sections import panels
from isotrope._report.survey import Survey
from isotrope._report.tables import Table

# Words stay text, so the browser sets them with fonts that matplotlib may lack. The fixed salt
# makes the same figure give the same bytes.
_SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "isotrope"}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_CSS_PIXELS_PER_INCH = 96
_SETTINGS_LOCK = fork_safe_lock()


@dataclass(frozen=True)
class Drawing:
    """A figure as SVG, with its size and its hover texts in CSS pixels from the top left."""

    svg: str
    width: float
    height: float
    hovers: list[tuple[float, float, str]]


def render(model: Model, survey: Survey | None, pairs: list[Pair], title: str) -> str:
    """Return the page."""
    sections: dict[tuple[str, bool], list[tuple[Drawing | Table, str]]] = {}
    # The user's own settings, such as LaTeX or a dark style, are set aside.
    with _SETTINGS_LOCK, style.context(["default", _SVG_SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for panel in panels(model, survey, pairs):
            content = panel.content if isinstance(panel.content, Table) else _drawing(panel.content)
            sections.setdefault((panel.section, panel.folded), []).append((content, panel.caption))
    summary = model.summary()
    css, script, template = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8")
        for kind in ("css", "js", "html")
    )
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(template).render(
        title=shown(title, 120),
        style=css,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        facts=summary.facts,
        findings=summary.findings + row_findings(survey),
        sections=sections,
        whitens=bool(model.whiten),
        solver=model.plan.solver,
        version=version("isotrope"),
    )


def _drawing(figure: Figure) -> Drawing:
    figure.set_dpi(_CSS_PIXELS_PER_INCH)
    width, height = map(float, figure.bbox.size)
    file = io.StringIO()
    figure.savefig(file, format="svg", dpi=2 * _CSS_PIXELS_PER_INCH, metadata=_NO_METADATA)
    hovers = [
        (round(x, 2), round(height - y, 2), words)
        for hover in figure.findobj(Hover)
        for (x, y), words in zip(
            hover.get_transform().transform(hover.points).tolist(), hover.words, strict=True
        )
    ]
    # HTML has no place for the XML declaration before the element.
    svg = file.getvalue()
    return Drawing(svg[svg.index("<svg") :], width, height, hovers)
