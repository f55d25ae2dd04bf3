"""The page: its facts and findings, and the figures that a model and its data call for."""

import io
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from matplotlib import style
from matplotlib.figure import Figure

from isotrope._api.model import Model
from isotrope._base.errors import IsotropeError
from isotrope._base.wording import counted
from isotrope._report import curves, matrices, pictures, scatters, variants
from isotrope._report.canvas import Hover
from isotrope._report.findings import findings
from isotrope._report.survey import Survey
from isotrope._report.words import number, percent, shown

_LISTED_OUTLIERS = 10
_SCALINGS = {"std": "standardised", "maxabs": "scaled by their largest value"}

# Words stay text, so the browser sets them with fonts that matplotlib may lack. The fixed salt
# makes the same figure give the same bytes.
_SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "isotrope"}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_CSS_PIXELS_PER_INCH = 96
_SETTINGS_LOCK = threading.Lock()


@dataclass(frozen=True)
class Drawing:
    """A figure as SVG, with its size and its hover texts in CSS pixels from the top left."""

    svg: str
    width: float
    height: float
    hovers: list[tuple[float, float, str]]


def render(model: Model, survey: Survey | None, title: str) -> str:
    """Return the page."""
    sections: dict[str, list[tuple[Drawing, str]]] = {}
    # The user's own settings, such as LaTeX or a dark style, are set aside.
    with _SETTINGS_LOCK, style.context(["default", _SVG_SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for panel in _panels(model, survey):
            sections.setdefault(panel.section, []).append((_drawing(panel.figure), panel.caption))
    css, template = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.html")
    )
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = number
    return environment.from_string(template).render(
        title=shown(title, 120),
        style=css,
        recipe=_recipe(model),
        facts=_facts(model),
        findings=findings(model, survey),
        sections=sections,
        control=survey and survey.control,
        outliers=[] if survey is None else _outliers(survey),
        solver=model.plan.solver,
        version=version("isotrope"),
    )


def _drawing(figure: Figure) -> Drawing:
    figure.set_dpi(_CSS_PIXELS_PER_INCH)
    width, height = map(float, figure.bbox.size)
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata=_NO_METADATA)
    hovers = [
        (x, height - y, words)
        for hover in figure.findobj(Hover)
        for (x, y), words in zip(
            hover.get_transform().transform(hover.points), hover.words, strict=True
        )
    ]
    # HTML has no place for the XML declaration before the element.
    svg = file.getvalue()
    return Drawing(svg[svg.index("<svg") :], width, height, hovers)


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
    rows = survey.worst_first()
    count = min(int((survey.control.excess(rows) > 1).sum()), _LISTED_OUTLIERS)
    return [{key: cells[i] for key, cells in rows.items()} for i in range(count)]


@dataclass(frozen=True)
class Panel:
    """A figure, the section that it stands in, and how to read it."""

    section: str
    figure: Figure
    caption: str


def _panels(model: Model, survey: Survey | None) -> Iterator[Panel]:
    """Yield the figures one at a time, in the order of the page."""
    if not variants.known_axes(model):
        return
    yield from _spectrum(model)
    if pictures.is_pictorial(model.layout):
        yield from _pictures(model, survey)
    else:
        yield _loadings(model)
    if survey is not None:
        yield from _rows(model, survey)
        yield from _misfit(model, survey)


def _spectrum(model: Model) -> Iterator[Panel]:
    section = "How many components"
    caption = "The variance along each component. Those that the model keeps are blue."
    if model.rank < model.n_features:
        caption += f" {'Null' if model.rank_is_exact else 'Unresolved'} directions are left out."
    yield Panel(section, curves.scree(model), caption)
    caption = "The share of the total variance in the first k components."
    yield Panel(section, curves.retained_variance(model), caption)


def _loadings(model: Model) -> Panel:
    caption = "The weight of each column in the first components. A component’s sign is arbitrary."
    if model.n_features > matrices.MOST_LOADINGS:
        caption += f" These are the {matrices.MOST_LOADINGS} heaviest of {model.n_features:,}."
    return Panel("What the components are", matrices.loadings(model), caption)


def _pictures(model: Model, survey: Survey | None) -> Iterator[Panel]:
    caption = "The first components with their shares of the variance. Mid-grey is a weight of 0."
    yield Panel("What the components are", pictures.components(model), caption)
    if survey is None:
        return
    section, values = "What k and ε do to the pictures", survey.values
    caption = "Pictures of high contrast from a random sample, rebuilt from k components."
    yield Panel(section, pictures.reconstructions(model, values, None), caption)
    if eps := _derivable_eps(model):
        caption = (
            "The same pictures, whitened. A small ε brings up fine detail and noise, and a large "
            "one changes little. Percentages are of the mean eigenvalue. Each row is stretched."
        )
        if stored := variants.partial_width(model):
            caption += f" The model holds {counted(stored, 'component')}, and only those are used."
        yield Panel(section, pictures.whitening(model, values, eps), caption)


def _derivable_eps(model: Model) -> list[float | str]:
    """Return the model's own ε and a range of others, less those that it is too coarse for."""
    found: dict[float, float | str] = {}
    own: list[float | str] = [model.eps] if model.whiten else []
    for eps in [*pictures.USUAL_EPS, *own]:
        try:
            found.setdefault(variants.zca(model, eps).eps, eps)
        except IsotropeError:
            continue
    return [found[value] for value in sorted(found)]


def _rows(model: Model, survey: Survey) -> Iterator[Panel]:
    section, sample = "The rows", _sample(survey.n_points, survey)
    caption = f"Each point is a row, before any whitening. Hover for its label.{sample}"
    yield Panel(section, scatters.scores(model, survey), caption)
    if variants.known_axes(model) > 1:
        caption = "An arrow points where its column grows. Arrows are loadings, on a common scale."
        if (count := len(scatters.arrowed_columns(model))) < model.n_features:
            caption += f" These are the {count} longest of {model.n_features:,}."
        yield Panel(section, scatters.biplot(model, survey), caption + sample)
    if model.n_features > 1 and survey.n_points > 2:
        caption = (
            "Between the input’s columns, and between the output’s. Grey marks a constant one."
        )
        if (count := survey.points["before"].shape[1]) < model.n_features:
            caption += f" Only the first {count} columns are shown."
        yield Panel("Correlation", matrices.correlation(model, survey), caption + sample)


def _misfit(model: Model, survey: Survey) -> Iterator[Panel]:
    section, control = "What the components miss", survey.control
    caption = "How far a cell is from its reconstruction." + _sample(len(survey.values), survey)
    yield Panel(section, curves.reconstruction_error(model, survey), caption)
    caption = (
        f"{percent(control.alpha).capitalize()} of {'fitted' if control.training else 'new'} "
        "Gaussian rows would lie beyond each dashed limit."
    )
    if control.k < min(model.n_components, model.rank):
        caption += (
            " The model keeps every direction, which leaves nothing to Q, so this uses "
            f"k = {control.k:,}."
        )
    if sample := _sample(survey.n_points, survey):
        caption += f"{sample} The {len(survey.extremes['id'])} furthest out of all rows are added."
    yield Panel(section, scatters.outliers(survey), caption)


def _sample(count: int, survey: Survey) -> str:
    if count == survey.n_rows:
        return ""
    return f" This shows a random sample of {count:,} of the {survey.n_rows:,} rows."
