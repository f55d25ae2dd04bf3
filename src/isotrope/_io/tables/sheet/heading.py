"""Where the header and the data are, in the first rows of a file or a sheet.

1. A column is numeric if most of it is numbers.
2. The data starts by the first well-filled row that has numbers in those columns, and no caption.
3. Above that, the header is the row of words that has the most distinct cells.
   Rows above the header are titles, and sparser or captioned rows below it are units.
4. Where there is no such row, a captioned row or the first row of numbers may be the header.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._io.parts import NoRowsError
from isotrope._io.tables.roles import is_label
from isotrope._io.tables.sheet.preview import Labels, Preview, are_codes, are_years, run_one_way
from isotrope._io.tables.sheet.records import Record

_UNIT = re.compile(
    r"[(\[].*[)\]]|[%°$€£].{0,2}|\w{1,3}/\w{1,3}|:?-+:?|units?"
    r"|[kcmµμn]?(m|g|s|l|L|V|A|W|N|J|Pa|Hz|mol)[23²³]?|hPa|K|h|min|ppm|USD|EUR"
)
# A value beyond the limit of an instrument, such as <0.1, marks a row as data.
_BOUND = re.compile(r"[<>≤≥] ?[\d.,]+$")

# Fewer rows than this say little about the range of a column.
_ENOUGH_ROWS = 5


@dataclass(frozen=True)
class Heading:
    """The layout of a table.

    Attributes
    ----------
    names : tuple of str or None
    width : int
        The number of columns, without blank ones at the right.
    fields : int
        How many cells a row usually has, with those blank ones.
    first_line : int
        The line on which the data starts.
    numeric : tuple of int
        The columns that hold numbers.
    labels : Labels
    repeats : tuple of tuple of str
        The words of the header and its units, which come again where files were joined.
    titles, units : tuple of Record
        The rows above the header, and those between it and the data.
    """

    names: tuple[str, ...] | None
    width: int
    fields: int
    first_line: int
    numeric: tuple[int, ...]
    labels: Labels
    repeats: tuple[tuple[str, ...], ...]
    titles: tuple[Record, ...]
    units: tuple[Record, ...]

    @property
    def label_columns(self) -> list[int]:
        """Where a total may be labelled: in the first two columns, or in one of text near them."""
        columns = range(self.labels.column, self.width)
        return [*columns[:2], *(at for at in columns[2:8] if at not in self.numeric)]


def find_heading(records: Sequence[Record], options: ReadOptions, where: str) -> Heading:
    """Lay out a table from its first rows. `where` is the source and its word for a line."""
    rows = [row for row in records if row.extent]
    preview = Preview(rows)
    if options.header is False:
        preview.captions[:] = False
    data = preview.first_data()
    header = None if options.header is False else _find_header(preview, data, options, where)
    if header is None:
        start = int(
            (
                (preview.full | (preview.fits & preview.numbers.any(axis=1))) & ~preview.captions
            ).argmax()
        )
        while start < data and rows[start].is_comment:
            start += 1
    else:
        start = header + 1
        while start < len(rows) and _annotates(preview, start, header, data):
            start += 1
    if start == len(rows):
        raise NoRowsError(
            f"{where} {rows[-1].line} is a header with no rows below it.\n"
            "Check the export, or give --no-header if this is the only row.",
            _names(rows[-1], 0),
        )
    width = max([row.extent for row in rows[start:] if len(row.cells) == preview.width], default=0)
    names = None if header is None else _names(rows[header], width)
    width = width if names is None else len(names)
    numeric = tuple(np.flatnonzero(preview.numeric[:width]).tolist())
    repeats = () if header is None else tuple(row.words for row in rows[header:start])
    top = start if header is None else header
    # Rows of blank cells below the header are counted with those among the data.
    first_line = rows[start].line
    if header is not None:
        first_line = next(row.line for row in records if row.line > rows[start - 1].line)
    titles, units = tuple(rows[:top]), tuple(rows[top + 1 : start])
    labels = replace(preview.labels, column=min(preview.labels.column, width - 1))
    return Heading(names, width, preview.width, first_line, numeric, labels, repeats, titles, units)


def lines_to_skip(options: ReadOptions) -> int:
    """Return how many lines the user wants ignored."""
    if (options.skip or 0) < 0:
        raise IsotropeError(f"--skip takes a number of lines, not {options.skip}.")
    return options.skip or 0


def _find_header(preview: Preview, data: int, options: ReadOptions, where: str) -> int | None:
    rows = preview.rows
    candidates: list[int] = np.flatnonzero(preview.headers[:data]).tolist()
    if options.skip is not None and (options.header or 0 in candidates):
        return 0
    # A lone value after a caption is a setting of an instrument, not a row of names.
    if preview.width == 2 and preview.numeric.all() and not preview.labels.are_dates:
        candidates = [at for at in candidates if not _has_colon(rows[at])]
    header = [_best_header(preview, candidates, where)] if candidates else []
    captioned = preview.captions & preview.full & (preview.numbers.sum(axis=1) > 1)
    if header := header + np.flatnonzero(captioned[:data]).tolist():
        return max(header, key=lambda at: _variety(rows[at]))
    above = rows[data - 1]
    adjacent = data > 0 and above.line + 1 == rows[data].line and not above.is_comment
    if adjacent and not (preview.fits[data - 1] or _has_colon(above)) and above.extent > 1:
        raise IsotropeError(
            f"{where} {above.line} has {above.extent} fields, but the rows below it have "
            f"{preview.width}.\nIf it is the header, correct it or give --delimiter. If it is a "
            f"title, give --skip {above.line}."
        )
    if options.header or not preview.numeric.any():
        return data if preview.numeric.any() and preview.full[data] else int(preview.full.argmax())
    return data if _names_columns(preview, data, f"{where} {rows[data].line}") else None


def _best_header(preview: Preview, candidates: list[int], where: str) -> int:
    rows = preview.rows
    candidates = [at for at in candidates if not _has_colon(rows[at])] or candidates
    first, *later = [at for at in candidates if not rows[at].is_comment] or candidates[-1:]
    later = [at for at in later if not any(map(_BOUND.match, rows[at].words))]
    candidates = [first, *(at for at in later if not _are_units(rows, at))]
    most = max(_variety(rows[at]) for at in candidates)
    *rivals, header = [at for at in candidates if _variety(rows[at]) == most]
    may_be_data = preview.numeric.sum() <= 2 and not preview.captions[header]
    if rivals and may_be_data and rows[rivals[-1]].line + 1 == rows[header].line:
        cell = rows[header].cells[preview.numeric.argmax()]
        raise IsotropeError(
            f'{where} {rows[header].line}: "{cell[:60]}" is '
            "either a column's name or a cell that is not a number.\n"
            f"Give --skip {rows[header].line - 1} if this is the header, or correct the cell."
        )
    return header


def _annotates(preview: Preview, row: int, header: int, data: int) -> bool:
    """Whether a row below the header holds units, codes or remarks, not samples or bad data."""
    record = preview.rows[row]
    if preview.captions[row] or row >= data:
        return bool(preview.captions[row])
    if preview.captions[row:data].any() and not preview.numbers[row].any():
        return True
    if not preview.worded[row]:
        # A lone label such as "m" belongs to a row with no values.
        is_label = len(record.words) == 1 and record.words[0].isalpha()
        has_numbers = preview.numbers[row].any()
        return not (is_label or has_numbers) and all(map(_UNIT.fullmatch, record.words))
    labels = preview.filled[row + 1 :].any(axis=0) & ~preview.numeric
    if labels.any():
        lesser = not preview.filled[row, labels].any()
    else:
        lesser = len(record.words) < len(preview.rows[header].words)
    return lesser or record.is_comment or _are_units(preview.rows, row)


def _are_units(rows: Sequence[Record], at: int) -> bool:
    words = rows[at].words
    adjacent = rows[at].line == rows[at - 1].line + 1
    return adjacent and 2 * sum(bool(_UNIT.fullmatch(word)) for word in words) > len(words)


def _has_colon(row: Record) -> bool:
    return row.cells[0].rstrip().endswith(":")


def _variety(row: Record) -> int:
    return len(set(row.words))


def _names(header: Record, width: int) -> tuple[str, ...]:
    names = [cell.strip() for cell in header.cells[: max(width, header.extent)]]
    return tuple([""] * (width - len(names)) + names)


def _names_columns(preview: Preview, row: int, place: str) -> bool:
    """Whether a first row of numbers names the columns, as 0,1,2 or years or wavelengths do.

    There are two signs: the row is a sequence such as an axis has, and it is unlike the rows below.
    With both it is a header, and without the first it is data. Otherwise the user must say.
    """
    values = preview.values[row, preview.numbers[row]]
    below = preview.values[row + 1 :, preview.numbers[row]]
    below = below[np.isfinite(below).any(axis=1) & ~preview.captions[row + 1 :]]
    if not len(below) or not np.isfinite(values).all():
        return False
    words = preview.words[row].sum()
    corner = preview.rows[row].cells[0].strip()
    over_labels = is_label(corner) and bool(preview.filled[row + 1 :, 0].all())
    if words >= len(values) or (over_labels and (corner or not preview.numeric[0])):
        return True
    unlike = bool(words or over_labels) or _is_unlike(values, below)
    if len(values) > 1 and are_years(values) and not are_years(below[0]):
        is_axis, is_sure = True, unlike or _outside(values, below)
    elif (values == np.arange(len(values))).all():
        is_axis = len(values) > 1 or unlike
        is_sure = over_labels or (len(values) > 2 and (unlike or not _are_ordered(below)))
    else:
        is_axis, is_sure = _is_scale(values, below, unlike), unlike
    if is_axis and is_sure:
        return True
    if is_axis or words:
        raise IsotropeError(
            f"{place} could be a header or data: {', '.join(preview.rows[row].cells[:6])[:80]}\n"
            "Give --header if it names the columns, or --no-header if it is the first row."
        )
    return False


def _is_scale(values: Any, below: Any, unlike: bool) -> bool:
    """Whether values rise or fall in a way that chance does not explain."""
    if len(values) < 3 or not _are_ordered(values[None]):
        return False
    if np.allclose(np.diff(values), values[1] - values[0]):
        return unlike or not _are_ordered(below)
    stands_out = len(below) >= _ENOUGH_ROWS or _outside(values, below)
    return len(values) > 7 and stands_out and not _are_ordered(below)


def _is_unlike(values: Any, below: Any) -> bool:
    """Whether values are whole where their columns are not, or lie outside their columns."""
    if are_codes(values, below):
        return True
    # The first row of a trend lies outside too, but only just.
    spread = np.fmax.reduce(below) - np.fmin.reduce(below)
    far = np.fmin.reduce(np.abs(below - values)) > spread
    return len(below) >= _ENOUGH_ROWS and bool(far.mean() > 0.7)


def _outside(values: Any, below: Any) -> bool:
    return bool(((values < np.nanmin(below)) | (values > np.nanmax(below))).mean() > 0.7)


def _are_ordered(rows: Any) -> bool:
    return bool(run_one_way(rows).mean() >= 0.5)
