"""A model's summary: one plain value that the terminal, notebooks and the report all render."""

from dataclasses import dataclass
from html import escape

import numpy as np

from isotrope._api.findings import Finding, by_chance, model_findings
from isotrope._api.fitted import Fitted
from isotrope._api.words import WHOLE, feature_name
from isotrope._backends import Array, Floats
from isotrope._base.errors import Remedy, Spelling, python_spelling
from isotrope._base.layout import Layout
from isotrope._base.options import Loadings
from isotrope._base.plan import PROMISE
from isotrope._base.wording import counted, percent, quoted, tabulated

_SMALL_LOADING = 0.3
_MEANINGS = {
    "weights": "weights",
    "pattern": "pattern coefficients",
    "correlations": "correlations with the components",
}
_SCALINGS = {
    "given": "divided by given scales",
    "std": "standardised",
    "maxabs": "scaled to at most 1",
}


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Numbers with named rows and columns. `headings` begins with the heading of the row names.

    `formats` has a format specification for each column of `values`. NaN is shown as a blank, and
    so is each value where `hidden` is true.
    """

    title: str
    headings: list[str]
    names: list[str]
    values: Floats
    formats: list[str]
    note: str = ""
    hidden: Array | bool = False

    def cells(self) -> list[list[str]]:
        """Return the headings and then each row, as they are shown."""
        shown = np.where(self.hidden, np.nan, self.values).tolist()
        return [self.headings] + [
            [name, *map(_formatted, row, self.formats)]
            for name, row in zip(self.names, shown, strict=True)
        ]

    def html(self, texts: dict[str, list[str]] | None = None, shaded: int = 0) -> str:
        """Return a table element, followed by columns of `texts`, with the first ones `shaded`.

        Each cell also holds its number to six digits, for the report's Copy button.
        """
        headings, *rows = self.cells()
        lines = [[_text_cell("th", heading) for heading in headings]]
        for (name, *cells), values in zip(rows, self.values.tolist(), strict=True):
            lines.append([_text_cell("th", name)])
            for column, (cell, value) in enumerate(zip(cells, values, strict=True)):
                exact = f"{100 * value:z.6g}%" if "%" in cell else _formatted(value, "z.6g")
                hue, opacity = "200 55 45" if value > 0 else "43 108 176", 0.4 * min(abs(value), 1)
                shade = f' style="background: rgb({hue} / {opacity:.0%})"'
                shade = shade if cell and column < shaded else ""
                lines[-1].append(f'<td data-copy="{exact}"{shade}>{cell}</td>')
        for heading, cells in (texts or {}).items():
            for line, text in zip(lines, [heading, *cells], strict=True):
                line.append(_text_cell("th" if line is lines[0] else "td", text))
        return f"<table>{''.join(f'<tr>{line}</tr>' for line in map(''.join, lines))}</table>"

    def __repr__(self) -> str:
        body = tabulated(self.cells(), right=range(1, len(self.headings)))
        return "\n".join(filter(None, [self.title, body, self.note]))

    def _repr_html_(self) -> str:
        title, note = escape(self.title), escape(self.note)
        return _for_notebook(f"<p><b>{title}</b></p>{self.html()}<p>{note}</p>")


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `Model.summary` returns. Print it, or show it in a notebook.

    Attributes
    ----------
    facts : dict of str
    eigenvalues : Table
    rotated, loadings, correlations : Table or None
        The variance that each rotated output explains; the loadings and communalities; and the
        correlations between the outputs, where a rotation lets them correlate.
    findings : list of Finding
    """

    facts: dict[str, str]
    eigenvalues: Table
    rotated: Table | None
    loadings: Table | None
    correlations: Table | None
    findings: list[Finding]

    @property
    def tables(self) -> list[Table]:
        """The tables that this model has."""
        tables = self.eigenvalues, self.rotated, self.loadings, self.correlations
        return [table for table in tables if table is not None]

    def __repr__(self) -> str:
        facts = tabulated(self.facts.items())
        findings = "".join(f"\n- {finding}" for finding in self.findings)
        return "\n\n".join([facts, *map(repr, self.tables), f"Findings{findings}"])

    def _repr_html_(self) -> str:
        facts = "".join(
            f"<tr><th>{name}</th><td>{escape(value)}</td></tr>"
            for name, value in self.facts.items()
        )
        tables = "".join(table._repr_html_() for table in self.tables)
        findings = "".join(f"<li>{escape(str(finding))}</li>" for finding in self.findings)
        return _for_notebook(f"<table>{facts}</table>{tables}<ul>{findings}</ul>")


def summarise(
    model: Fitted,
    most_components: int = 10,
    most_features: int = 100,
    spell: Spelling = python_spelling,
) -> Summary:
    """Return the summary, with options written as `spell` writes them."""
    rotate, count = model.options.rotate, min(model.n_components, most_components)
    names = component_labels(model, count)
    rotated = loadings = correlations = None
    if rotate:
        shares = model.explained_variance_ratio[:count]
        rotated = Table(
            "Variance explained after rotation",
            ["Output", "Variance", "Share", "Cumulative"],
            names,
            np.c_[shares * model.total_variance, shares, shares.cumsum()],
            [column_format(shares * model.total_variance), ".2%", ".2%"],
            _first(count, model.n_components, "output"),
        )
    if rotate not in (None, "random"):
        between = model.leading_correlation(count)
        # ε makes whitened scores correlate a little, which is no reason for another table.
        if rotate == "promax" or np.abs(between - np.eye(count)).max() > 0.1:
            title = "Correlations between the components"
            correlations = Table(title, ["", *names], names, between, ["z.3f"] * count)
    if rotate != "random" and model.total_variance and len(model.sample_shape) < 2:
        kind: Loadings = "pattern" if correlations else "correlations"
        loadings = loadings_table(model, kind, count, most_features)
    eigenvalues, findings = eigenvalue_table(model, most_components), model_findings(model, spell)
    return Summary(_facts(model, spell), eigenvalues, rotated, loadings, correlations, findings)


def component_labels(model: Fitted, most: int) -> list[str]:
    """Name the first outputs: PC1 is a principal component, and RC1 a rotated one."""
    kind = "RC" if model.options.rotate else "PC"
    return [f"{kind}{i + 1}" for i in range(min(model.n_components, most))]


def eigenvalue_table(model: Fitted, most: int) -> Table:
    """List the leading eigenvalues that are accurate, and the last one that is kept."""
    values, k = model.eigenvalues, model.n_components
    accurate = np.cumprod(model.spectrum.errors <= PROMISE * values).sum()
    listed = sorted({*range(min(max(k, accurate), most)), k - 1})
    headings = ["Component", "Eigenvalue", "Share", "Cumulative"]
    columns, note = [values, model.variance_ratio, model.variance_ratio.cumsum()], ""
    if (chance := by_chance(model)) is not None:
        headings.append("By chance")
        columns.append(np.append(chance, np.full(len(values) - len(chance), np.nan)))
        note = "By chance (parallel analysis): unrelated columns stay below this 19 times in 20."
    names = [f"PC{i + 1}{'' if i < k else ' (not kept)'}" for i in listed]
    digits = column_format(values[listed])
    formats = [digits, ".2%", ".2%", digits][: len(columns)]
    return Table("Eigenvalues", headings, names, np.column_stack(columns)[listed], formats, note)


def column_format(variances: Floats) -> str:
    """Return one format for a column, so that its decimal points are aligned."""
    most, least = variances.max(initial=0), variances[variances > 0].min(initial=np.inf)
    if not 1e-4 <= least <= most < 1e9:
        return ".3e"
    return f".{max(3 - np.floor(np.log10(most)), 2 - np.floor(np.log10(least)), 0):.0f}f"


def loadings_table(model: Fitted, kind: Loadings, most_components: int, most: int) -> Table:
    """List the features by the component that each loads on most, with the largest first."""
    components = component_labels(model, most_components)
    values = model.leading_loadings(kind, len(components))
    sizes, is_cut = np.abs(values), model.n_features > most
    features = heaviest(values, max(most // 5, 1)) if is_cut else np.arange(model.n_features)
    sizes = sizes[features]
    order = np.lexsort((-sizes.max(axis=1), sizes.argmax(axis=1)))
    features, small = features[order], 0 if kind == "weights" else _SMALL_LOADING
    notes = [
        f"Loadings between -{small} and {small} are hidden." * bool(small),
        _first(len(components), model.n_components, "component"),
        f"Shown: the {len(features):,} of {model.n_features:,} features that load most." * is_cut,
    ]
    return Table(
        f"Loadings ({_MEANINGS[kind]})",
        ["Feature", *components, "Communality"],
        [feature_name(model.layout, feature, WHOLE) for feature in features.tolist()],
        np.c_[values[features], model.communalities[features]],
        ["z.3f"] * (len(components) + 1),
        " ".join(filter(None, notes)),
        np.c_[sizes[order] < small, np.zeros(len(features), bool)],
    )


def heaviest(loadings: Floats, most: int) -> Array:
    """Choose the features to show, giving each component its heaviest ones in turn."""
    ranked = np.argsort(-np.abs(loadings), axis=0, kind="stable")[:most]
    return np.array(list(dict.fromkeys(ranked.ravel()))[:most])


def _first(count: int, total: int, noun: str) -> str:
    return f"Shown: the first {count:,} of {counted(total, noun)}." * (count < total)


def _facts(model: Fitted, spell: Spelling) -> dict[str, str]:
    options, retained, empty = model.options, model.variance_retained, model.empty_features.tolist()
    agreement = model.projection.agreement
    how = ", by parallel analysis" * (options.n_components == "parallel")
    seeded = f"rotated at random (seed {options.seed})"
    rotations = {"random": seeded, "model": "aligned with a model"}
    n_bytes = len(model.levels.pq.groups) if options.pq_bytes else 0
    facts = data_facts(model.layout, model.n_samples, model.n_dropped, empty, spell) | {
        "Preparation": _preparation(model),
        "Components": f"{model.n_components:,}{how}",
        "Variance retained": "over 99.99%" if 0.9999 < retained < 1 - 1e-9 else f"{retained:.2%}",
        "Rank": f"{'' if model.rank_is_exact else 'at least '}{model.rank:,}",
        "Whitening": _whitening(model),
        "Outputs": _steps(
            options.rotate and rotations.get(options.rotate, f"rotated by {options.rotate}"),
            options.signs and "signs aligned with a model",
            options.normalize and "unit length",
            n_bytes > 0 and f"pq codes of {counted(n_bytes, 'byte')}",
        ),
        "Agreement": ""
        if agreement is None
        else f"{percent(agreement)} of the outputs' variance is along the earlier model's axes",
        "Solver": f"{model.plan.solver}, in {model.plan.precision}",
    }
    return {name: value for name, value in facts.items() if value}


def data_facts(
    layout: Layout, n_samples: float, n_dropped: int, empty: list[int], spell: Spelling
) -> dict[str, str]:
    """Describe the samples and features behind a model or some moments."""
    dropped = f" ({counted(n_dropped, 'incomplete row')} dropped)" * bool(n_dropped)
    facts = {"Rows": f"{round(n_samples, 2):,.12g}{dropped}"}
    if layout.kind == "array":
        advice = "Rows were taken as samples. If columns are the samples, use"
        facts["Samples"] = Remedy(advice, transpose=True).render(spell)
    facts["Features"] = f"{layout.size:,}{_shape(layout)}"
    if empty:
        names = f": {quoted([layout.names[i] for i in empty])}" if layout.names else ""
        facts["Features left out"] = f"{len(empty):,}, missing in every row{names}"
    return facts


def _shape(layout: Layout) -> str:
    if layout.axis is not None:
        return f" (along axis {layout.axis})"
    if layout.kind == "array":
        return f" (samples of shape {layout.shape})" if len(layout.shape) > 1 else ""
    height, width, *channels = layout.shape
    things = "patches" if layout.kind == "patch" else "images"
    return f" ({'colour' if channels else 'grey'} {things}, {width} wide and {height} high)"


def _preparation(model: Fitted) -> str:
    options, filled = model.options, f"{counted(model.n_filled, 'missing cell')} filled"
    state = "converged" if model.converged else "NOT converged"
    passes = f"{state} in {model.plan.passes:,} passes"
    fillings = {"mean": "with means", "zero": "with zeros", "iterative": f"iteratively ({passes})"}
    return _steps(
        options.missing in fillings and f"{filled} {fillings[options.missing]}",
        options.robust and f"{counted(model.n_excluded, 'outlier')} left out",
        options.center_rows and "row means removed",
        "centred" if options.center else "not centred",
        options.scaling and _SCALINGS[options.scaling],
        options.ddof != 1 and f"ddof {options.ddof:g}",
    )


def _whitening(model: Fitted) -> str:
    asked, text = model.options.eps, f"{model.whiten or 'none'}, eps = {model.eps:.4g}"
    if model.whiten is None or not isinstance(asked, str):
        return text
    if asked != "auto":
        return f"{text} ({asked} of the mean eigenvalue)"
    return f"{text} (auto{': too few rows to whiten new ones exactly' if model.eps else ''})"


def _steps(*steps: str | bool | None) -> str:
    return ", ".join(step for step in steps if isinstance(step, str))


def _formatted(value: float, specification: str) -> str:
    return "" if np.isnan(value) else format(value, specification)


def _text_cell(tag: str, text: str) -> str:
    # This apostrophe is unseen, but is copied, and tells a spreadsheet that a name is no formula.
    mark = """<span style="font-size: 0">'</span>""" * text.startswith(("=", "+", "-", "@", '"'))
    return f"<{tag}>{mark}{escape(text)}</{tag}>"


def _for_notebook(html: str) -> str:
    """Keep a notebook from typesetting names with dollar signs as formulas."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
