"""Totals and subtotals: rows that are labelled so, and whose numbers add other rows up.

The label alone is too little, because Total is also a firm and Average a grade.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from isotrope._io.tables.doubts import PROBES
from isotrope._io.tables.heading import Heading
from isotrope._io.tables.numbers import Mask, is_text, rare_matches, values_of

_WORDS = (
    r"(?i:(sub-?|sous-)?total(s|es?)?|sums?|(zwischen)?summe|summ?a|somm[ae]|means?|average|"
    r"(ins)?gesamt(summe|ergebnis)?|итого|всего|[小合总総][计計]|합계|소계)"
)
# One of those words begins or ends the label. "All" is the margin of a pivot table in pandas.
TOTAL = rf"^[^a-zA-Z]*{_WORDS}([^a-zA-Z]|$)|[^a-zA-Z]{_WORDS}[^a-zA-Z]*$|^All$"
COLON = r"[:：]\s*$"
_LONGEST_LABEL = 100
# How many subtotals one of a higher level may span, unless it is the total of all.
_NESTING = 50


def total_labels(table: Any, heading: Heading) -> dict[int, str]:
    """Return the rows that may be totals, with their labels."""
    labels = {}
    for index in sorted({*range(min(PROBES, heading.width)), heading.label_column}):
        if not is_text(table[index].type) or (
            index in heading.numeric[2:] and index != heading.label_column
        ):
            continue
        cells, pattern = table[index], TOTAL
        if index == heading.label_column:
            pattern += ("" if heading.has_colons else f"|{COLON}") + r"|^\D+$" * heading.is_numbered
        for row in np.flatnonzero(rare_matches(cells, pattern)).tolist():
            if len(label := cells[row].as_py()) <= _LONGEST_LABEL:
                labels[row] = label
    return labels


def probed(table: Any, heading: Heading) -> Any:
    """Return the values of the first numeric columns, with NaN for other cells."""
    columns = [index for index in heading.numeric if index != heading.label_column][:PROBES]
    marks = ",." if heading.decimal == "," else ".,"
    values = [values_of(table[index].combine_chunks(), marks) for index in columns]
    return np.reshape(values, (len(columns), len(table))).T


def find_totals(tables: Iterable[tuple[Any, Any]], heading: Heading) -> list[int]:
    """Return the lines of the totals, given the rows and their lines. Some row has such a label."""
    lines, labels, stated, above = [], [], [], []
    # For each column: the sum and the count of the other rows so far.
    running = np.zeros((1, 1, 1))
    for table, table_lines in tables:
        labelled = total_labels(table, heading)
        rows, values = sorted(labelled), probed(table, heading)
        counted = np.isfinite(values)
        counted[rows] = False
        running = running[-1] + np.stack([np.where(counted, values, 0), counted], 1).cumsum(axis=0)
        lines.append(table_lines[rows])
        labels += [labelled[row] for row in rows]
        stated.append(values[rows])
        above.append(running[rows])
    adds_up = _add_up(np.concatenate(stated), np.concatenate(above), running[-1:])
    # All rows of one label are judged alike, so that neither chance nor rounding picks some out.
    _, group = np.unique(np.array(labels, object), return_inverse=True)
    are_totals = 2 * np.bincount(group, adds_up) > np.bincount(group)
    return list(np.concatenate(lines)[are_totals[group]])


def _add_up(stated: Any, above: Any, end: Any) -> Mask:
    """Which rows hold the sums or the means of a run of rows that ends or begins at them."""
    edges = np.concatenate([0 * end, above, end])
    _, firsts, places = np.unique(edges[:, 1].sum(axis=1), True, True)
    edges, place = edges[firsts], places[1:-1]
    # Zeros agree too easily to be evidence.
    telling = np.isfinite(stated) & (stated != 0)
    # Any sample may lie near a mean, so a mean must agree in every digit that it shows.
    digits = sum((stated.round(places) != stated).astype(int) for places in range(9))
    rounding = np.minimum(0.51 * 0.1**digits + 1e-9 * abs(stated), 5e-3 * abs(stated))

    def share(run: Any, *, means: bool) -> Any:
        sums, counts = run[:, 0], run[:, 1]
        agree = np.isclose(stated, sums, rtol=np.where(counts > 1, 5e-3, 1e-9), atol=0)
        if means:
            agree |= (counts > 1) & (abs(stated - sums / counts.clip(1)) <= rounding)
        return (agree & telling).sum(axis=1) / telling.sum(axis=1).clip(1)

    found = (share(end, means=True) >= 0.5) & np.isin(place, [0, len(edges) - 1])
    found |= share(edges[(place + 1).clip(max=len(edges) - 1)] - above, means=False) > 0.5
    for back in range(1, min(_NESTING, len(edges))):
        found |= share(above - edges[(place - back).clip(0)], means=back == 1) > 0.5
    return np.asarray(found)
