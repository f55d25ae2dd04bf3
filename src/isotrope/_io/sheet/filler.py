"""Rows below the heading that are not data: blank rows, comments, remarks and totals."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._io.numbers import is_missing, matches, parse_numbers
from isotrope._io.sheet.heading import Heading
from isotrope._io.sheet.records import COMMENT, Chunk, Record

FOOTER_ROWS = 30
# A few columns are enough to rule a row out, or to check a total.
_PROBES = 8
_REMARK = re.compile(r"(?i)[*©]|(sources?|notes?|quelle|fuente|注|出典|来源)\s*[:：]")
_TOTAL = (
    r"(?i)^\s*((grand |sub)?total|(sums?|summe|summ?a|somm[ae]|means?)\b|gesamt|insgesamt|average|"
    r"итого|合计|总计|合計|総計|합계)"
)


def filler_rows(chunk: Chunk, heading: Heading) -> dict[int, Record]:
    """Return the blank rows, the comments and the repeats of the header, by position."""
    rows = _suspects(chunk, heading)
    records = zip(rows, chunk.records(rows), strict=True)
    return {at: record for at, record in records if _is_filler(record, chunk.fields[at], heading)}


def filler_kind(record: Record, heading: Heading) -> str:
    """Say which kind of filler a row is."""
    if not record.words:
        return "blanks"
    return "headers" if record.words in heading.repeats else "comments"


def footer_rows(last: Chunk, heading: Heading, table: Callable[[], Iterator[Chunk]]) -> list[int]:
    """Return the remarks and totals at the end of the last chunk of `table`."""
    footer: list[int] = []
    for at in range(len(last.lines) - 1, 0, -1)[:FOOTER_ROWS]:
        [record] = last.records([at])
        apart = last.lines[at] > last.lines[at - 1] + 1
        is_remark = _is_remark(record, last.fields[at], heading, apart)
        if not is_remark and not _is_total(record, heading, table):
            break
        footer.append(at)
    return footer


def _suspects(chunk: Chunk, heading: Heading) -> list[int]:
    """Narrow down which rows may be filler, without a loop over them."""
    suspect = np.ones(len(chunk.lines), bool)
    for at in range(min(_PROBES, heading.width)):
        words = {word for row in heading.repeats for word in row[: at + 1]}
        spelled = "|".join(rf"\Q{word}\E" for word in words if "\\E" not in word)
        suspect &= matches(chunk.batch.column(at), rf'^[\s\x{{feff}}"]*({spelled})?[\s"]*$')
        if not suspect.any():
            break
    return list(np.flatnonzero(suspect | matches(chunk.batch.column(0), COMMENT)).tolist())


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


def _is_total(record: Record, heading: Heading, table: Callable[[], Iterator[Chunk]]) -> bool:
    """Whether a row is labelled as a total, and its numbers are the sums or means of the others."""
    if not any(re.match(_TOTAL, word) for word in record.words[:2]):
        return False
    columns = [at for at in heading.numeric if record.cells[at].strip()][:_PROBES]
    for mark in ".,":
        stated = parse_numbers(pa.array([record.cells[at] for at in columns], "string"), mark)
        sums, counts = _sums_above(record, columns, mark, table())
        agree = [np.isclose(stated.values, it, rtol=5e-3) for it in (sums, sums / counts.clip(1))]
        if 2 * np.any(agree, axis=0).sum() >= max(1, int(stated.found.sum())):
            return True
    return False


def _sums_above(record: Record, columns: list[int], mark: str, chunks: Iterator[Chunk]) -> Any:
    sums, counts = totals = np.zeros((2, len(columns)))
    for chunk in chunks:
        above = chunk.lines < record.line
        for labels in chunk.batch.columns[:2]:
            above &= ~(matches(labels, _TOTAL) & (chunk.lines > record.line - 5))
        for index, at in enumerate(columns):
            values = parse_numbers(chunk.batch.column(at).filter(above), mark).values
            sums[index] += values[np.isfinite(values)].sum()
            counts[index] += np.isfinite(values).sum()
    return totals
