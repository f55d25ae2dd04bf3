"""Totals and subtotals: rows that are labelled so, and whose numbers add other rows up.

The label alone is too little, because Total is also a firm and Average a grade.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._tables.numbers import Mask, matches, parse_numbers
from isotrope._tables.sheet.heading import Heading
from isotrope._tables.sheet.labels import COLON
from isotrope._tables.sheet.records import Chunk

_WORDS = (
    r"(?i)((sub-?|sous-)?total(s|es?)?|sums?|(zwischen)?summe|summ?a|somm[ae]|means?|average|"
    r"(ins)?gesamt(summe|ergebnis)?|итого|всего|[小合总総][计計]|합계|소계)"
)
# One of those words begins or ends the label.
_TOTAL = rf"^[^a-zA-Z]*{_WORDS}([^a-zA-Z]|$)|^.{{0,40}}[^a-zA-Z]{_WORDS}[^a-zA-Z]*$"
# The margin of a pivot table in pandas.
_MARGIN = "All"
# A few columns are enough to check a total.
_PROBES = 8
# How many subtotals one of a higher level may span, unless it is the total of all.
_NESTING = 50


def labelled_as_totals(chunk: Chunk, heading: Heading) -> Mask:
    """Which rows may be totals, by their labels."""
    found = np.zeros(len(chunk.lines), bool)
    for at in heading.label_columns:
        found |= chunk.matching(at, _TOTAL, _WORDS)
    labels = heading.labels
    marked = rf"^{_MARGIN}$|{COLON}" if COLON in labels.marks else rf"^{_MARGIN}$"
    found |= chunk.matching(labels.column, marked, f"{_MARGIN}|[:：]")
    if labels.are_dates and chunk.matching(labels.column, r"^\s*\pL", r"\pL\pL").any():
        found |= labels.are_captions(chunk.batch.column(labels.column))
    return found


def find_totals(chunks: Iterable[Chunk], heading: Heading) -> Any:
    """Return the lines of a table's totals. Some row must be labelled as one."""
    columns = [at for at in heading.numeric if at != heading.labels.column][:_PROBES]
    lines, labels, stated, above = [], [], [], []
    # For each decimal mark and column: the sum and the count of the other rows so far.
    running = np.zeros((1, 2, 2, len(columns)))
    for chunk in chunks:
        labelled = labelled_as_totals(chunk, heading)
        values = np.empty((len(labelled), 2, len(columns)))
        for mark, probe in np.ndindex(values.shape[1:]):
            cells = chunk.batch.column(columns[probe])
            is_same = mark and not matches(cells, "[.,]").any()
            values[:, mark, probe] = (
                values[:, 0, probe] if is_same else parse_numbers(cells, ".,"[mark]).values
            )
        counted = np.isfinite(values) & ~labelled[:, None, None]
        running = running[-1] + np.stack([np.where(counted, values, 0), counted], 1).cumsum(axis=0)
        lines.append(chunk.lines[labelled])
        labels.append(chunk.batch.select(heading.label_columns).filter(labelled))
        stated.append(values[labelled])
        above.append(running[labelled])
    adds_up = _add_up(np.concatenate(stated), np.concatenate(above), running[-1:])
    return np.concatenate(lines)[_by_majority(adds_up, pa.Table.from_batches(labels), heading)]


def _add_up(stated: Any, above: Any, end: Any) -> Mask:
    """Which rows hold the sums or the means of a run of rows that ends or begins at them."""
    edges = np.concatenate([0 * end, above, end])
    _, firsts, places = np.unique(edges[:, 1].sum(axis=(1, 2)), True, True)
    edges, place = edges[firsts], places[1:-1]
    # Zeros agree too easily to be evidence.
    telling = np.isfinite(stated) & (stated != 0)

    def share(run: Any, *, means: bool) -> Any:
        sums, counts = run[:, 0], run[:, 1]
        agree = np.isclose(stated, sums, rtol=5e-3, atol=0)
        if means:
            agree |= np.isclose(stated, sums / counts.clip(1), rtol=5e-3, atol=0)
        return ((agree & telling).sum(axis=2) / telling.sum(axis=2).clip(1)).max(axis=1)

    found = (share(end, means=True) >= 0.5) & np.isin(place, [0, len(edges) - 1])
    found |= share(edges[(place + 1).clip(max=len(edges) - 1)] - above, means=False) > 0.5
    for back in range(1, min(_NESTING, len(edges))):
        found |= share(above - edges[(place - back).clip(0)], means=back == 1) > 0.5
    return np.asarray(found)


def _by_majority(adds_up: Mask, labels: Any, heading: Heading) -> Mask:
    """Judge all rows of one label alike, so that neither chance nor rounding picks some out."""
    names = np.array(labels.column(0).to_pylist(), object)
    for cells in labels.columns:
        chosen = matches(cells.combine_chunks(), _TOTAL)
        names[chosen] = cells.filter(chosen).to_pylist()
    _, group = np.unique(names, return_inverse=True)
    is_total = 2 * np.bincount(group, adds_up) > np.bincount(group)
    # Amid the data, a caption alone is too little: a sample may lose its date, and prose may end
    # in a colon.
    own = labels.column(0).combine_chunks()
    is_sure = heading.labels.are_captions(own)
    is_sure &= matches(own, f"{_TOTAL}|{COLON}" if heading.labels.are_dates else _TOTAL)
    return np.asarray(is_total[group] | is_sure)
