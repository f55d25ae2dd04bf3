"""Put findings and figures into one page of HTML."""

import base64
import hashlib
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from isotrope._model import Model
from isotrope._report import residuals
from isotrope._report.findings import findings
from isotrope._report.sections import panels
from isotrope._report.survey import Survey
from isotrope._report.svg import Drawing, drawing_of, page_settings
from isotrope._report.words import number, percent, shown

_LISTED_OUTLIERS = 10
_SCALINGS = {"std": "standardised", "maxabs": "scaled by their largest value"}


def render(model: Model, survey: Survey | None, title: str) -> str:
    """Return the page."""
    sections: dict[str, list[tuple[Drawing, str]]] = {}
    with page_settings():
        for panel in panels(model, survey):
            sections.setdefault(panel.section, []).append((drawing_of(panel.figure), panel.caption))
    style, template = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.html")
    )
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = number
    return environment.from_string(template).render(
        title=shown(title, 120),
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        recipe=_recipe(model),
        facts=_facts(model),
        findings=findings(model, survey),
        sections=sections,
        control=survey and survey.control,
        outliers=[] if survey is None else _outliers(survey),
        solver=model.plan.solver,
        version=version("isotrope"),
    )


def _recipe(model: Model) -> str:
    options = model.options
    steps = [
        f"samples of shape {' × '.join(map(str, model.sample_shape))}"
        if len(model.sample_shape) > 1
        else "",
        "each row’s mean removed" if options.center_rows else "",
        "columns centred" if options.center else "columns not centred",
        _SCALINGS.get(options.scaling or "", "not scaled"),
        "missing cells filled with means" if options.missing == "mean" else "",
        f"covariance over n − {options.ddof:g}" if options.ddof else "covariance over n",
    ]
    sentence = ", ".join(filter(None, steps))
    return f"{sentence[0].upper()}{sentence[1:]}."


def _facts(model: Model) -> dict[str, str]:
    facts = {
        "Rows fitted": f"{round(model.n_samples, 2):,.12g}",
        "Features": f"{model.n_features:,}",
        "Components": f"{model.n_components:,}",
        "Variance retained": percent(model.variance_retained),
        "Rank": f"{'' if model.rank_is_exact else '≥ '}{model.rank:,}",
        "Whitening": model.whiten or "none",
    }
    return facts | ({"Regulariser ε": number(model.eps)} if model.whiten else {})


def _outliers(survey: Survey) -> list[dict[str, object]]:
    rows = residuals.worst_first(survey)
    count = min(int((residuals.excess(rows, survey.control) > 1).sum()), _LISTED_OUTLIERS)
    return [{key: cells[i] for key, cells in rows.items()} for i in range(count)]
