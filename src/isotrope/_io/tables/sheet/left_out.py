"""Rows below the heading that are not data: blank rows, comments, remarks and totals.

Totals and subtotals are rows that are labelled so, and whose numbers add other rows up.
The label alone is too little, because Total is also a firm and Average a grade.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._io.tables.numbers import Mask, is_missing, matches, parse_numbers
from isotrope._io.tables.sheet.heading import Heading
from isotrope._io.tables.sheet.preview import COLON
from isotrope._io.tables.sheet.records import COMMENT, COMMENT_MARK, Chunk, Record

FOOTER_ROWS = 30
# A few columns are enough to rule a row out, or to check a total.
_PROBES = 8
_REMARK = re.compile(r"(?i)[*©]|(sources?|notes?|quelle|fuente|注|出典|来源)\s*[:：]")

_WORDS = (
    r"(?i)((sub-?|sous-)?total(s|es?)?|sums?|(zwischen)?summe|summ?a|somm[ae]|means?|average|"
    r"(ins)?gesamt(summe|ergebnis)?|итого|всего|[小合总総][计計]|합계|소계)"
)
# One of those words begins or ends the label.
_TOTAL = rf"^[^a-zA-Z]*{_WORDS}([^a-zA-Z]|$)|^.{{0,40}}[^a-zA-Z]{_WORDS}[^a-zA-Z]*$"
# The margin of a pivot table in pandas.
_MARGIN = "All"
# How many subtotals one of a higher level may span, unless it is the total of all.
_NESTING = 50


def filler_rows(chunk: Chunk, heading: Heading) -> dict[int, Record]:
    """Return the blank rows, the comments and the repeats of the header, by position."""
    rows = _suspects(chunk, heading)
    records = zip(rows, chunk.records(rows), strict=True)
    return {at: record for at, record in records if _is_filler(record, chunk.fields[at], heading)}


def second_title(chunk: Chunk, filler: dict[int, Record], heading: Heading) -> Record | None:
    """Return a title above a repeat of the header, where that opens another table."""
    for at, record in filler.items():
        if record.words in heading.repeats[:1]:
            above = next((row for row in range(at - 1, -1, -1) if row not in filler), None)
            for title in chunk.records([] if above is None else [above]):
                is_cut_off = chunk.fields[above] != heading.width
                if title.extent == 1 and (is_cut_off or heading.labels.is_caption(title.cells)):
                    return title
    return None


def filler_kind(record: Record, heading: Heading) -> str:
    """Say which kind of filler a row is."""
    if not record.words:
        return "blanks"
    return "headers" if record.words in heading.repeats else "comments"


def footer_rows(last: Chunk, heading: Heading) -> list[int]:
    """Return the remarks and the captioned rows at the end of a table's last chunk."""
    footer: list[int] = []
    for at in range(len(last.lines) - 1, 0, -1)[:FOOTER_ROWS]:
        [record] = last.records([at])
        apart = last.lines[at] > last.lines[at - 1] + 1
        is_remark = _is_remark(record, last.fields[at], heading, apart)
        is_summary = last.fields[at] == heading.width and heading.labels.is_caption(record.cells)
        if not is_remark and not is_summary:
            break
        footer.append(at)
    return footer


def _suspects(chunk: Chunk, heading: Heading) -> list[int]:
    """Narrow down which rows may be filler, without a loop over them."""
    suspect = np.ones(len(chunk.lines), bool)
    for at in range(min(_PROBES, heading.width)):
        words = pa.array(["", *(word for row in heading.repeats for word in row[: at + 1])])
        cells = pc.utf8_trim_whitespace(chunk.batch.column(at))
        suspect &= pc.is_in(cells, words).to_numpy(zero_copy_only=False)
        if not suspect.any():
            break
    return list(np.flatnonzero(suspect | chunk.matching(0, COMMENT, COMMENT_MARK)).tolist())


def _is_filler(record: Record, fields: int, heading: Heading) -> bool:
    if not record.words:
        # The blank cell of a single column is a missing value.
        return 1 < heading.width >= fields
    if record.is_comment and (fields != heading.width or _is_remark_in_row(record, heading)):
        return True
    return record.words in heading.repeats


def _is_remark_in_row(record: Record, heading: Heading) -> bool:
    """Tell "# a comment" in a row of the table's width from a label such as #1 or # 12."""
    if not re.match(r"\s*(#|%|//)(\s|$)", record.cells[0]):
        return False
    cells = pa.array([record.cells[at] for at in heading.numeric], pa.string())
    return 0 in heading.numeric or not parse_numbers(cells, None).found.any()


def _is_remark(record: Record, fields: int, heading: Heading, apart: bool) -> bool:
    words = record.words
    if not words:
        return fields <= heading.width
    cells = pa.array(words)
    has_numbers = any(parse_numbers(cells, mark).found.any() for mark in ".,")
    if fields != heading.width:
        # A last line that was cut short in its numbers must stay, to be reported.
        is_prose = not has_numbers and re.search(r"[^\W\d]|```", "".join(words))
        return bool(is_prose or _REMARK.match(words[0]))
    if heading.width == 1 or record.extent > 1 or has_numbers or is_missing(cells).all():
        return False
    # A lone cell may also be a mistyped number, or the label of a row with no values.
    is_prose = 0 in heading.numeric and re.search(r"[^\W\d]{3}", words[0])
    return bool(apart or is_prose or _REMARK.match(words[0]))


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
