"""Rows below the heading that are not data: blank rows, comments and remarks."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._tables.numbers import is_missing, parse_numbers
from isotrope._tables.sheet.heading import Heading
from isotrope._tables.sheet.records import COMMENT, COMMENT_MARK, Chunk, Record

FOOTER_ROWS = 30
# A few columns are enough to rule a row out.
_PROBES = 8
_REMARK = re.compile(r"(?i)[*©]|(sources?|notes?|quelle|fuente|注|出典|来源)\s*[:：]")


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
