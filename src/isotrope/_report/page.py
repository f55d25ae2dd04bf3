"""`report`: the summary, the findings and the figures as one self-contained page of HTML."""

import base64
import hashlib
import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from importlib.resources import files
from itertools import combinations
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib import colormaps, style
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from isotrope._analysis.associations import Associations
from isotrope._api.findings import Finding
from isotrope._api.model import Model, as_model
from isotrope._api.summary import Table, column_format, eigenvalue_table, loadings_table, summarise
from isotrope._api.words import WHOLE, feature_name, number, shown
from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError, Remedy, Spelling, python_spelling
from isotrope._base.threads import fork_safe_lock
from isotrope._base.wording import counted, display_width, percent
from isotrope._io.storage.atomic import atomic_write, check_replaceable
from isotrope._io.storage.location import StrPath
from isotrope._io.target import refuse_overwrite
from isotrope._report import canvas, curves, pictures, variants
from isotrope._report.survey import Survey, worst_rows

_MOST_COMPONENTS, _MOST_ARROWS, _LISTED_OUTLIERS, _RANGES = 12, 12, 10, 8
# One wrong value leaves a residual in other columns too, but a far smaller one.
_WORTH_NAMING = 1 / 3
# Words stay text, so the browser sets them with fonts that matplotlib may lack. The fixed salt
# makes the same figure give the same bytes.
_SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "isotrope"}
_SETTINGS_LOCK = fork_safe_lock()


def report(
    model: Model,
    path: StrPath,
    data: Any = None,
    *,
    color: Any = None,
    label: Any = None,
    components: Sequence[int] | None = None,
    title: str | None = None,
    alpha: float = 0.05,
    seed: int = 0,
) -> None:
    """Write a page of findings, tables and plots about a model. It is one file that opens offline.

    Parameters
    ----------
    model : Model or fitted estimator
    path : path
        The HTML file to write.
    data : anything that `fit` takes, optional
        The fitted rows or new ones, for the plots that show rows. They are read once, in bounded
        memory. Outliers are sought among all of them, and at most 3,000 are plotted.
    color : str or (n,) array, optional
        The column that colours the scores, or a category or number for each row.
    label : str or (n,) array, optional
        The column that names the rows, a name for each, or "none" for their numbers. By default
        it is the row names, an id or the first column, unless that holds addresses.
    components : two ints, optional
        The pair that the scores plot opens on, counted from 1.
    title : str, optional
    alpha : float
        The share of ordinary Gaussian rows that each outlier limit flags.
    seed : int
        Chooses the sample of rows.
    """
    options: dict[str, Any] = {"color": color, "label": label, "alpha": alpha, "seed": seed}
    write_report(as_model(model, "report"), path, data, title, components, **options)


def write_report(
    model: Model,
    path: StrPath,
    data: Any,
    title: str | None,
    components: Sequence[int] | None,
    spell: Spelling = python_spelling,
    **options: Any,
) -> Survey | None:
    """Do the work of `report`, with the options in its advice written as `spell` writes them."""
    given = {"color": options["color"], "label": options["label"], "components": components}
    for option in (name for name, value in given.items() if data is None and value is not None):
        remedy = Remedy("Give the data too, or leave out", **{option: ...})
        raise IsotropeError("There are no rows to plot.", remedy)
    refuse_overwrite(path, data)
    check_replaceable(path, "page")
    # The summary lists all of this many features, and otherwise a fifth of that number.
    most_features, k = 1000 if model.layout.names else 150, model.n_components
    summary = summarise(model, _MOST_COMPONENTS, most_features, spell)
    page: dict[str, Any] = {"summary": summary, "findings": summary.findings, "seen": None}
    if known := variants.known_axes(model):
        unrotated = variants.principal(model, min(k, known))
        page["weights"] = loadings_table(unrotated, "weights", _MOST_COMPONENTS, most_features)
        page["eigenvalues"] = eigenvalue_table(model, min(max(k, 30), 200))
    if data is not None:
        page["seen"] = seen = Survey(model, data, components, **options)
        page["findings"] = [*summary.findings, *row_findings(seen, spell)]
        if known:
            page["plots"] = _plot_data(seen)
            # Numbers that the legend shows as groups are measured as groups too.
            if options["color"] is not None and canvas.colouring(seen.points["colour"])[1] is None:
                for column in seen.associations.columns:
                    column.may_be_numbers &= shown(column.name, WHOLE) != seen.colours.name
            page["associations"] = Associations(seen.associations)
            page["unusual"] = _unusual_table(seen)
    html = _render(model, shown(title or analysis_name(model), 5 * WHOLE), page)
    with atomic_write(path, "page") as file:
        file.write(html.encode())
    return None if data is None else seen


def analysis_name(model: Model) -> str:
    """Say what kind of analysis a model is, for the heading."""
    name = "Principal component analysis"
    if model.options.rotate in ("varimax", "promax"):
        name += f" with {model.options.rotate} rotation"
    elif model.whiten:
        kind = model.whiten.upper().replace("CHOLESKY", "Cholesky").replace("-COR", "-cor")
        name = f"{kind} whitening"
    return f"{name} (robust)" if model.options.robust else name


def _render(model: Model, title: str, page: dict[str, Any]) -> str:
    script, template = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("js", "html")
    )
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"default": _rounded}
    environment.filters.update(svg=_svg, counted=counted, percent=percent)
    # The user's own settings, such as LaTeX or a dark style, are set aside.
    with _SETTINGS_LOCK, style.context(["default", _SVG_SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        return environment.from_string(template).render(
            page,
            model=model,
            title=title,
            curves=curves,
            pictures=pictures,
            correlation=_correlation,
            is_rotated=variants.is_rotated(model),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            version=version("isotrope"),
        )


def _svg(figure: Figure) -> str:
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file := io.StringIO(), format="svg", dpi=192, metadata=metadata)
    # HTML has no place for the XML declaration before the element.
    return "<svg" + file.getvalue().partition("<svg")[2]


def _correlation(seen: Survey) -> tuple[Figure, Figure, list[str]]:
    """Draw each panel on its own, to fit a phone. Names too long for that are given in a key."""
    model, names = seen.model, seen.model.layout.names or ()
    key, widest = [], max(map(display_width, names), default=0)
    if len(names) <= pictures.MOST_NAMES and widest > pictures.NAME_WIDTH:
        key = [f"{i}: {feature_name(model.layout, i, WHOLE)}" for i in range(len(names))]
        model = replace(model, layout=replace(model.layout, names=None))
    (before, left), (after, right) = (canvas.panels(None, (canvas.HALF, 3.9)) for _ in range(2))
    pictures.correlation(model, seen, ax=left + right)
    return before, after, key


def row_findings(seen: Survey, spell: Spelling) -> Iterator[Finding]:
    """Yield all that applies to the surveyed rows."""
    if seen.k:
        yield _count(seen)
    for row in worst_rows(seen.extremes, 1):
        rows, excess = seen.extremes, seen.extremes["excess"][row]
        name = f" ({seen.names.name} “{rows['name'][row]}”)" if seen.names.source else ""
        how_far = f"at {number(excess)} times" if excess >= 1.1 else "just over"
        detail = f"Its {'Q' if _is_by_q(seen, row) else 'T²'} is {how_far} the limit."
        headline = f"The most unusual is row {rows['number'][row]}{name}."
        yield Finding(headline, f"{detail} {_reasons(seen, row)}", excess > 10)
    if count := seen.n_read - seen.n_rows:
        headline = f"The plots leave out {counted(count, 'incomplete row')}."
        yield Finding(headline, f"A fit with {spell({'missing': 'mean'})} would keep them.")


def _count(seen: Survey) -> Finding:
    (by_t2, by_q, by_either), expected = seen.n_over.tolist(), seen.alpha * seen.n_rows
    detail = (
        f"T² measures how extreme a row is along the first {counted(seen.k, 'component')}: "
        f"it is too high in {counted(by_t2, 'row')}."
    )
    if seen.limits[1]:
        detail += " Q measures how far a row breaks the usual pattern between columns: "
        detail += f"it is too high in {counted(by_q, 'row')}."
    detail += f" Each limit would flag about {counted(round(expected), 'Gaussian row')} by chance."
    if too_many := max(by_t2, by_q) > 1.5 * expected + 3 * expected**0.5:
        cause = "" if seen.training else ", or differ from the fitted ones"
        detail += f" This many suggests that the rows are far from Gaussian{cause}."
    verb = "is" if by_either == 1 else "are"
    headline = f"{by_either:,} of {counted(seen.n_rows, 'row')} {verb} unusual."
    return Finding(headline, detail, too_many)


def _reasons(seen: Survey, row: int) -> str:
    """Say which values of one of the extremes are too high or too low, and what is usual."""
    model, values, names = seen.monitored, seen.extremes["values"][row], seen.model.layout.names
    suspects = [names.index(column) if names else column for column in seen.extremes["blame"][row]]
    predicted = suspects[: max(model.spectrum.stats.n_features // 2, 1)]
    mended = values[None].copy()
    mended[0, predicted] = np.nan
    mended = replace(model.preprocess, missing="iterative").filled(mended)
    scores = model.components[: seen.k] @ variants.prepared(model, mended)[0]
    mended_t2 = sum(scores**2 / model.eigenvalues[: seen.k])
    if _is_by_q(seen, row) or 2 * mended_t2 < seen.extremes["t2"][row]:
        kind, usual, suspects = "expected", mended[0], predicted
    else:
        # The other values are as extreme, and so would predict these.
        kind, usual = "mean", model.spectrum.stats.column_means
    sizes, sentences = np.abs(values - usual) / model.scale, []
    for column in sorted(suspects, key=lambda column: -sizes[column]):
        if sizes[column] > _WORTH_NAMING * sizes[suspects].max():
            # The usual value is written to two digits of its difference from the actual one.
            offset = values[column] - usual[column]
            digits = max(1 - int(np.floor(np.log10(abs(offset)))), 0)
            sentences.append(
                f"{feature_name(model.layout, column, WHOLE)} is too "
                f"{'high' if offset > 0 else 'low'}: {round(values[column], digits + 2):z,.15g} "
                f"({kind} {round(usual[column], digits):z,.15g})."
            )
    return " ".join(sentences)


def _is_by_q(seen: Survey, row: int) -> bool:
    return bool(seen.extremes["excess"][row] > seen.extremes["t2"][row] / seen.limits[0])


def _unusual_table(seen: Survey) -> tuple[Table, dict[str, list[str]]]:
    """Return the distances of the most unusual rows, and the columns of text that follow them."""
    rows, worst = seen.extremes, worst_rows(seen.extremes, _LISTED_OUTLIERS)
    table = Table(
        "The most unusual rows",
        ["Row", f"T² (limit {number(seen.limits[0])})", f"Q (limit {number(seen.limits[1])})"],
        list(map(str, rows["number"][worst])),
        np.c_[rows["t2"], rows["q"]][worst],
        [column_format(rows[name][worst]) for name in ("t2", "q")],
        "An expected value is what the row’s other values predict. Where those are extreme too, "
        "the column’s mean is given.",
    )
    texts = {seen.names.name: list(rows["name"][worst])} if seen.names.source else {}
    return table, texts | {"Why": [_reasons(seen, row) for row in worst]}


def _plot_data(seen: Survey) -> dict[str, Any]:
    """Return what the page's script draws: the rows, their groups, and the axes to choose from."""
    rows, titles = seen.with_extremes(), variants.axis_titles(seen.shown)
    pair, offered = seen.pair, seen.offered
    groups, numbers = canvas.colouring(rows["colour"])
    if numbers is not None:
        groups = _ranges(numbers) | groups
    groups = {label: group for label, group in groups.items() if group[0].any()}
    membership = np.argmax([members for members, _, _ in groups.values()], axis=0)
    arrows, has_circle = variants.arrows(seen.shown)
    features: set[int] = set()
    for two in combinations(offered, 2):
        features.update(np.argsort(-np.hypot(*arrows[:, two].T), kind="stable")[:_MOST_ARROWS])
    listed, axes = sorted(features), [{"title": "Row", "values": rows["number"]}] * (len(pair) < 2)
    for i in offered:
        axis = {"name": titles[i].split()[0], "title": titles[i], "arrows": arrows[listed, i]}
        axes.append(axis | {"values": rows["scores"][:, i]})
    fields = {"number": rows["number"].astype(str), "name": rows["name"], "cell": rows["colour"]}
    fields |= {"group": membership, "isOutlier": rows["excess"] > 1}
    records = zip(*(column.tolist() for column in fields.values()), strict=True)
    return {
        "rows": [dict(zip(fields, record, strict=True)) for record in records],
        "sampled": len(seen.points["name"]),
        "named": bool(seen.names.source),
        "colour": seen.colours.name,
        "groups": [(shown(label, WHOLE), *look) for label, (_, *look) in groups.items()],
        "axes": axes,
        "pair": [offered.index(i) for i in pair] if len(pair) == 2 else [0, 1],
        "features": [feature_name(seen.model.layout, i, WHOLE) for i in listed],
        "circle": bool(has_circle),
        "outliers": seen.outlier_axes(rows),
    }


def _ranges(numbers: Floats) -> dict[str, canvas.Group]:
    """Cut a colour scale into equal ranges, each of which a click in the legend can hide."""
    is_known = np.isfinite(numbers)
    edges = np.linspace(numbers[is_known].min(), numbers[is_known].max(), _RANGES + 1)
    digits = 1 - int(np.floor(np.log10(edges[1] - edges[0] or 1)))
    steps, ends = np.digitize(numbers, edges[1:-1]), [f"{e:z,.12g}" for e in edges.round(digits)]
    hues = map(to_hex, colormaps["viridis"](np.linspace(0, 0.95, _RANGES)))
    return {
        f"{ends[i]} to {ends[i + 1]}": (is_known & (steps == i), hue, "o")
        for i, hue in enumerate(hues)
    }


def _rounded(values: Floats) -> list[float]:
    """Return an array for JSON, with no more digits than a plot can show."""
    return [float(f"{value:.9g}") for value in values.tolist()]
