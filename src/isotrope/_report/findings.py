"""What the page says first: the model's findings, and those about the rows."""

import numpy as np

from isotrope._api.findings import Finding
from isotrope._api.words import number
from isotrope._base.wording import counted
from isotrope._report.survey import Survey
from isotrope._report.unusual import unusual_rows


def row_findings(survey: Survey | None) -> list[Finding]:
    """Return all that applies to the surveyed rows."""
    if survey is None:
        return []
    found = [_outliers(survey), _most_unusual(survey), _incomplete(survey)]
    return [finding for finding in found if finding is not None]


def _incomplete(survey: Survey) -> Finding | None:
    if not survey.n_incomplete:
        return None
    headline = f"The plots leave out {counted(survey.n_incomplete, 'incomplete row')}."
    return Finding(headline, 'A fit with --missing mean (missing="mean") would keep them.')


def _outliers(survey: Survey) -> Finding | None:
    control = survey.control
    if not control.k:
        return None
    expected = control.alpha * survey.n_rows
    detail = (
        f"T² measures how extreme a row is along the first {counted(control.k, 'component')}: "
        f"it is too high in {counted(control.n_over_t2, 'row')}."
    )
    if control.q_limit:
        detail += (
            " Q measures how far a row breaks the usual pattern between columns: "
            f"it is too high in {counted(control.n_over_q, 'row')}."
        )
    detail += (
        f" Among Gaussian rows, chance alone would flag about {counted(round(expected), 'row')}"
        f"{' by each measure' if control.q_limit else ''}."
    )
    too_many = max(control.n_over_t2, control.n_over_q) > 1.5 * expected + 3 * np.sqrt(expected)
    if too_many:
        cause = "" if control.training else ", or differ from the fitted ones"
        detail += f" This many suggests that the rows are far from Gaussian{cause}."
    verb = "is" if control.n_over_either == 1 else "are"
    headline = f"{control.n_over_either:,} of {counted(survey.n_rows, 'row')} {verb} unusual."
    return Finding(headline, detail, bool(too_many))


def _most_unusual(survey: Survey) -> Finding | None:
    if not (rows := unusual_rows(survey, 1)):
        return None
    row = rows[0]
    name = f" ({survey.id_heading} “{row.label}”)" if survey.named_by else ""
    how_far = f"at {number(row.excess)} times" if row.excess >= 1.1 else "just over"
    detail = f"Its {'Q' if row.by_q else 'T²'} is {how_far} the limit."
    reasons = [f"{reason}." for reason in row.reasons]
    headline = f"The most unusual is row {row.number}{name}."
    return Finding(headline, " ".join([detail, *reasons]), row.excess > 10)
