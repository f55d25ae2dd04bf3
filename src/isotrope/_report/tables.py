"""Numbers as tables that paste into a spreadsheet: six digits, a plain minus, no separators."""

from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from isotrope._api.model import Model
from isotrope._api.words import WHOLE, feature_name, number
from isotrope._backends import Floats
from isotrope._base.layout import Layout
from isotrope._base.plan import PROMISE
from isotrope._report.matrices import heaviest
from isotrope._report.survey import Survey
from isotrope._report.unusual import Unusual

_USUAL_ROWS, _MOST_ROWS, _MOST_COMPONENTS = 30, 200, 12
_OVER = "#fbe3e0"


@dataclass(frozen=True)
class Cell:
    text: str
    is_number: bool = False
    colour: str = ""

    @property
    def looks_like_formula(self) -> bool:
        """Whether a spreadsheet would take this text for more than text."""
        return not self.is_number and self.text.startswith(("=", "+", "-", "@", '"'))


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[Cell]]

    @property
    def header(self) -> list[Cell]:
        return [Cell(heading) for heading in self.headings]


def eigenvalues(model: Model) -> Table:
    """List the kept eigenvalues and some more that are accurate, with their shares."""
    accurate = np.cumprod(model.spectrum.errors <= PROMISE * model.eigenvalues).sum()
    count = min(max(model.n_components, min(accurate, _USUAL_ROWS)), _MOST_ROWS)
    parts = 100 * model.variance_ratio
    numbers = np.c_[model.eigenvalues, parts, parts.cumsum()][:count]
    rows = [
        [Cell(f"PC{i + 1}"), *map(_number, row), Cell("yes" if i < model.n_components else "no")]
        for i, row in enumerate(numbers)
    ]
    headings = ["Component", "Eigenvalue", "% of variance", "Cumulative %", "Kept"]
    return Table("Eigenvalues", headings, rows)


def loadings(title: str, layout: Layout, values: Floats, components: list[str]) -> Table:
    """List the heaviest rows of a (d, k) matrix by feature, shaded by sign and size."""
    values = values[:, :_MOST_COMPONENTS]
    features = heaviest(values, _MOST_ROWS if layout.names else _USUAL_ROWS)
    # Only the pale middle of the colours, so that dark digits stay legible.
    shades = colormaps["RdBu_r"](0.5 + 0.25 * values[features] / np.abs(values).max())
    rows = [
        [
            Cell(feature_name(layout, feature, WHOLE)),
            *map(_number, values[feature], map(to_hex, row)),
        ]
        for feature, row in zip(features, shades, strict=True)
    ]
    return Table(title, ["Column", *components[: values.shape[1]]], rows)


def unusual(survey: Survey, found: list[Unusual]) -> Table:
    """List rows with their labels, both distances and the reasons."""
    control, is_named = survey.control, survey.named_by is not None
    rows = [
        [
            Cell(str(row.number), is_number=True),
            *[Cell(row.label)] * is_named,
            _number(row.t2, _OVER if row.t2 > control.t2_limit else ""),
            _number(row.q, _OVER if row.q > control.q_limit else ""),
            Cell("; ".join(row.reasons)),
        ]
        for row in found
    ]
    limits = [f"T² (limit {number(control.t2_limit)})", f"Q (limit {number(control.q_limit)})"]
    headings = ["Row", *[survey.id_heading] * is_named, *limits, "Why"]
    return Table("The most unusual rows", headings, rows)


def _number(value: float, colour: str = "") -> Cell:
    return Cell(f"{value:z#.6g}".removesuffix("."), True, colour)
