"""Which figures a model and its data call for, and what their captions say."""

from collections.abc import Iterator
from dataclasses import dataclass

from matplotlib.figure import Figure

from isotrope._errors import IsotropeError
from isotrope._model import Model
from isotrope._report import matrices, pictures, residuals, scores, spectrum, variants
from isotrope._report.survey import Survey
from isotrope._report.words import percent
from isotrope._wording import counted


@dataclass(frozen=True)
class Panel:
    """A figure, the section that it stands in, and how to read it."""

    section: str
    figure: Figure
    caption: str


def panels(model: Model, survey: Survey | None) -> Iterator[Panel]:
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
    yield Panel(section, spectrum.scree(model), caption)
    caption = "The share of the total variance in the first k components."
    yield Panel(section, spectrum.retained_variance(model), caption)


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
    caption = f"Each point is a row, before any whitening. Hover for its id.{sample}"
    yield Panel(section, scores.scores(model, survey), caption)
    if variants.known_axes(model) > 1:
        caption = "An arrow points where its column grows. Arrows are loadings, on a common scale."
        if (count := len(scores.arrowed_columns(model))) < model.n_features:
            caption += f" These are the {count} longest of {model.n_features:,}."
        yield Panel(section, scores.biplot(model, survey), caption + sample)
    if model.n_features > 1 and survey.n_points > 2:
        caption = (
            "Between the input’s columns, and between the output’s. Grey marks a constant one."
        )
        if (shown := survey.points["before"].shape[1]) < model.n_features:
            caption += f" Only the first {shown} columns are shown."
        yield Panel("Correlation", matrices.correlation(model, survey), caption + sample)


def _misfit(model: Model, survey: Survey) -> Iterator[Panel]:
    section, control = "What the components miss", survey.control
    caption = "How far a cell is from its reconstruction." + _sample(len(survey.values), survey)
    yield Panel(section, residuals.reconstruction_error(model, survey), caption)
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
    yield Panel(section, residuals.outliers(survey), caption)


def _sample(count: int, survey: Survey) -> str:
    if count == survey.n_rows:
        return ""
    return f" This shows a random sample of {count:,} of the {survey.n_rows:,} rows."
