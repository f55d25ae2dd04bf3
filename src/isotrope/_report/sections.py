"""The figures and tables that a model and its data call for, and how to read each."""

from collections.abc import Iterator
from dataclasses import dataclass

from matplotlib.figure import Figure

from isotrope._api.findings import by_chance
from isotrope._api.model import Model
from isotrope._backends import Floats
from isotrope._base.wording import counted, percent
from isotrope._report import curves, matrices, pictures, scatters, tables, variants
from isotrope._report.scatters import Pair
from isotrope._report.survey import Survey
from isotrope._report.tables import Table
from isotrope._report.unusual import unusual_rows

_LISTED_OUTLIERS = 10


@dataclass(frozen=True)
class Panel:
    """A figure or table, its section, and how to read it. A `folded` section opens on a click."""

    section: str
    content: Figure | Table
    caption: str
    folded: bool = False


def panels(model: Model, survey: Survey | None, pairs: list[Pair]) -> Iterator[Panel]:
    """Yield the panels one at a time, in the order of the page."""
    if not variants.known_axes(model):
        return
    yield from _spectrum(model)
    if pictures.is_pictorial(model.layout):
        yield from _pictures(model, survey)
    else:
        yield from _loadings(model)
    if survey is not None:
        for pair in pairs:
            yield from _rows(model, survey, pair, folded=pair != pairs[0])
        yield from _correlation(model, survey)
        yield from _misfit(model, survey)


def _spectrum(model: Model) -> Iterator[Panel]:
    section = "How many components"
    caption = "The variance along each component. Those that the model keeps are blue."
    if by_chance(model) is not None:
        caption += " Unrelated columns would stay below the dashed line."
    if model.rank < model.n_features:
        caption += f" {'Null' if model.rank_is_exact else 'Unresolved'} directions are left out."
    yield Panel(section, curves.scree(model), caption)
    caption = "The share of the total variance in the first k components."
    yield Panel(section, curves.retained_variance(model), caption)
    table = tables.eigenvalues(model)
    caption = "An eigenvalue is the variance along its component."
    if len(table.rows) < len(model.eigenvalues):
        caption += f" These are the first {len(table.rows)}."
    yield Panel(section, table, caption)


def _loadings(model: Model) -> Iterator[Panel]:
    k = min(max(model.n_components, 2), variants.known_axes(model))
    weights, names = model.spectrum.axes[:k].T, [f"PC{i + 1}" for i in range(k)]
    caption = "The weight of each column in each component. A component’s sign is arbitrary."
    yield _by_feature(model, "Loadings", weights, names, caption)
    if variants.is_rotated(model):
        caption = "Each column’s loading on each rotated component (RC), which the model outputs."
        names = [variants.axis_name(model, i) for i in range(model.n_components)]
        values = variants.rotated_loadings(model)
        yield _by_feature(model, "Rotated loadings", values, names, caption)
    elif variants.is_standardised(model):
        caption = "The correlation of each column with each component."
        yield _by_feature(
            model, "Correlations", model.loadings("correlations")[:, :k], names, caption
        )


def _by_feature(model: Model, title: str, values: Floats, names: list[str], caption: str) -> Panel:
    table = tables.loadings(title, model.layout, values, names)
    if (shape := (len(table.rows), len(table.headings) - 1)) != values.shape:
        caption += (
            f" This shows {shape[0]} of {model.n_features:,} columns, the heaviest, in {shape[1]} "
            f"of {values.shape[1]:,} components. “isotrope loadings” writes all of them."
        )
    return Panel("What the components are", table, caption)


def _pictures(model: Model, survey: Survey | None) -> Iterator[Panel]:
    caption = "The first components with their shares of the variance. Mid-grey is a weight of 0."
    yield Panel("What the components are", pictures.components(model), caption)
    if survey is None:
        return
    section, values = "What k and ε do to the pictures", survey.values
    caption = "Pictures of high contrast from a random sample, rebuilt from k components."
    yield Panel(section, pictures.reconstructions(model, values, None), caption)
    caption = (
        "The same pictures, whitened. A small ε brings up fine detail and noise, and a large "
        "one changes little. Percentages are of the mean eigenvalue. Each row is stretched."
    )
    if stored := variants.partial_width(model):
        caption += f" The model holds {counted(stored, 'component')}, and only those are used."
    yield Panel(section, pictures.whitening(model, values, None), caption)


def _rows(model: Model, survey: Survey, pair: Pair, *, folded: bool) -> Iterator[Panel]:
    is_plane, sample = variants.n_plotted(model) > 1, _sample(survey.n_points, survey)
    across, up = (variants.axis_name(model, each - 1) for each in pair)
    section = f"The rows on {across} and {up}" if is_plane else "The rows"
    caption = "Each point is a row, on the principal axes and before any whitening."
    if variants.is_rotated(model):
        caption = "Each point is a row, as the model outputs it"
        caption += " before unit length." if model.options.normalize else "."
    caption += f" Hover or tap for its label.{sample}"
    yield Panel(section, scatters.scores(model, survey, pair), caption, folded)
    if not is_plane:
        return
    caption = "An arrow points where its column grows, and a dotted line leads on to its name. "
    if variants.has_circle(model):
        caption += (
            "Arrows are correlations with the two components, and the circle marks 1: a column "
            "that reaches it lies wholly in this plane."
        )
    else:
        caption += "Arrows are loadings, on a common scale."
    if (count := len(scatters.arrows(model, pair)[0])) < model.n_features:
        caption += f" These are the {count} longest of {model.n_features:,}."
    yield Panel(section, scatters.biplot(model, survey, pair), caption + sample, folded)


def _correlation(model: Model, survey: Survey) -> Iterator[Panel]:
    if model.n_features < 2 or survey.n_points < 3:
        return
    caption = "Between the input’s columns, and between the output’s. Grey marks a constant one."
    if (count := survey.points["before"].shape[1]) < model.n_features:
        caption += f" Only the first {count} columns are shown."
    caption += _sample(survey.n_points, survey)
    yield Panel("Correlation", matrices.correlation(model, survey), caption)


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
    if rows := unusual_rows(survey, _LISTED_OUTLIERS):
        caption = (
            "The furthest over a limit comes first. An expected value is what the row’s other "
            "values predict. Where those are extreme too, the column’s mean is given."
        )
        yield Panel(section, tables.unusual(survey, rows), caption)


def _sample(count: int, survey: Survey) -> str:
    if count == survey.n_rows:
        return ""
    return f" This shows a random sample of {count:,} of the {survey.n_rows:,} rows."
