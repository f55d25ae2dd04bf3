"""What the page says of unusual rows: how many, which, and which of their values are off."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from isotrope._analysis.limits import Limits
from isotrope._api.findings import Finding
from isotrope._api.words import WHOLE, feature_name, number
from isotrope._base.errors import Spelling
from isotrope._base.wording import counted
from isotrope._report.survey import Survey
from isotrope._report.variants import prepared

# One wrong value leaves a residual in other columns too, but a far smaller one.
_WORTH_NAMING = 1 / 3


def row_findings(seen: Survey, spell: Spelling) -> Iterator[Finding]:
    """Yield all that applies to the surveyed rows."""
    if seen.k:
        yield _count(seen)
    for row in worst_rows(seen)[:1]:
        rows, excess = seen.extremes, seen.excess(seen.extremes)[row]
        name = f" ({seen.names.heading} “{rows['name'][row]}”)" if seen.names.source else ""
        how_far = f"at {number(excess)} times" if excess >= 1.1 else "just over"
        detail = f"Its {'Q' if _is_by_q(seen, row) else 'T²'} is {how_far} the limit."
        headline = f"The most unusual is row {rows['number'][row]}{name}."
        yield Finding(headline, f"{detail} {reasons(seen, row)}", excess > 10)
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


def worst_rows(seen: Survey) -> list[int]:
    """Return which of the survey's extremes are over a limit, worst first."""
    excess = seen.excess(seen.extremes)
    return [int(row) for row in np.argsort(-excess, kind="stable") if excess[row] > 1]


def reasons(seen: Survey, row: int) -> str:
    """Say which values of one of the extremes are too high or too low, and what is usual."""
    model, values, names = seen.monitored, seen.extremes["values"][row], seen.model.layout.names
    suspects = [names.index(column) if names else column for column in seen.extremes["blame"][row]]
    predicted = suspects[: max(model.spectrum.stats.n_features // 2, 1)]
    completion = Limits(model, seen.alpha, seen.training).completion()
    mended = values[None].copy()
    mended[0, predicted] = np.nan
    mended = replace(model.preprocess, missing="iterative", complete=completion).filled(mended)
    scores = model.components[: seen.k] @ prepared(model, mended)[0]
    if _is_by_q(seen, row) or 2 * sum(scores**2 / completion.variances) < seen.extremes["t2"][row]:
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
    return bool(seen.excess(seen.extremes)[row] > seen.extremes["t2"][row] / seen.limits[0])
