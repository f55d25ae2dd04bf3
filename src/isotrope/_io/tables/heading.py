"""Where the header and the samples are, in the first rows of a file or a sheet.

1. A column is numeric if most of it is numbers.
2. The samples start at the first well-filled row that has numbers there, and no caption.
   A caption is a label that stands out from those of the samples, such as "Multiplier:".
3. Above that, the header is the row of words that has the most distinct cells.
   Rows above the header are titles, and sparser or captioned rows below it are units.
4. Where there is no such row, a captioned row or the first row of numbers may be the header.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import ReadOptions
from isotrope._io.parts import NoRowsError
from isotrope._io.tables.doubts import are_years, runs_one_way
from isotrope._io.tables.numbers import (
    AMBIGUOUS,
    MISSING_WORDS,
    decimal_mark,
    matches,
    parse_numbers,
    usual_decimal,
    without_markers,
)
from isotrope._io.tables.roles import is_label
from isotrope._io.tables.vectors import WRITTEN

COMMENT = r"^\s*(#|%|//)"
_COMMENT = re.compile(COMMENT)
_DIGIT = re.compile(r"\d")
_CAPTION = re.compile(r"(?i).*([:：]|\((labels|codes)\))$")
_AXIS = re.compile(
    r"(?i)wave[ _]?(length|number)|raman shift|m/z|2[ -]?(theta|θ)|.*[(\[][kmgt]?(ev|hz)"
)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[%°$€£].{0,2}|\w{1,3}/\w{1,3}|:?-+:?|units?"
    r"|[kcmµμn]?(m|g|s|l|L|V|A|W|N|J|Pa|Hz|mol)[23²³]?|hPa|K|h|min|ppm|USD|EUR"
)
# A value beyond the limit of an instrument, such as <0.1, marks a row as a sample.
_BOUND = re.compile(r"[<>≤≥] ?[\d.,]+$")
# What float64 holds as it is written, unlike 007 and integers of 16 digits.
_ORDINARY = r"^([-+]?((0|[1-9]\d{{0,14}})([{0}]\d*)?|[{0}]\d+)([eE][-+]?\d+)?|NA|NaN|nan|)$"
# Fewer rows than this say little about the range of a column.
_ENOUGH_ROWS = 5


class Record(NamedTuple):
    """The cells of one row, and the number of the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """How many cells there are up to the last one that is not blank."""
        count = len(self.cells)
        while count and not self.cells[count - 1].strip():
            count -= 1
        return count

    @property
    def words(self) -> tuple[str, ...]:
        """The cells that are not blank, without padding."""
        return tuple(filter(None, map(str.strip, self.cells)))

    @property
    def is_comment(self) -> bool:
        """Whether it starts as a comment does. So may a label, such as #1."""
        return _COMMENT.match(self.cells[0]) is not None

    def padded(self, width: int) -> list[str]:
        """Return the cells, cut or padded to a width."""
        return self.cells if len(self.cells) == width else (self.cells + [""] * width)[:width]


@dataclass(frozen=True)
class Heading:
    """The layout of a table.

    Attributes
    ----------
    width, fields : int
        The number of columns without any blank ones at the right, and with them.
    first_line : int
        The line on which the samples start.
    numeric : tuple of int
        The columns that hold numbers.
    plain : frozenset of int
        Those whose first cells are all plain numbers with the table's `decimal` mark.
    label_column : int
    is_numbered, has_colons : bool
        Whether most labels in it start with a digit, as dates do, and whether most end in a colon.
    header : Record or None
    titles, units : tuple of Record
        The rows above the header, and those between it and the samples.
    """

    names: tuple[str, ...] | None
    width: int
    fields: int
    first_line: int
    numeric: tuple[int, ...]
    plain: frozenset[int]
    decimal: str | None
    label_column: int
    is_numbered: bool
    has_colons: bool
    header: Record | None
    titles: tuple[Record, ...]
    units: tuple[Record, ...]


def usual_width(records: Sequence[Record]) -> int:
    """Return the most common number of cells in rows that may be samples, the later on a tie."""
    rows = [row for row in records if not row.is_comment] or records
    rows = [row for row in rows if any(map(_DIGIT.search, row.cells))] or rows
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


class _Preview:
    """Rows that are not blank, cut or padded to their usual width. None above `top` is a sample.

    Attributes
    ----------
    values : (rows, width) array
        NaN where a cell is not a number.
    numeric : (width,) bool array
        The columns that are mostly numbers, in the rows that have any.
    numbers, words : (rows, width) bool array
        The cells of the numeric columns that hold numbers, and those that hold other text.
    fits, full, worded, headers : (rows,) bool array
        The rows that have the table's width; that also fill most of it; that have words and no
        numbers in the numeric columns; and that could name the columns.
    """

    def __init__(self, rows: Sequence[Record], top: int, markers: Sequence[str]) -> None:
        self.rows = rows
        self.width = width = usual_width(rows[top:])
        cells = list(map(str.strip, chain.from_iterable(row.padded(width) for row in rows)))
        self.cells = pa.array(cells, pa.string())
        parsed = parse_numbers(without_markers(self.cells, markers))
        # "inf" may as well be a name.
        self.values = np.where(np.isinf(parsed.values), np.nan, parsed.values).reshape(-1, width)
        if matches(self.cells.filter(parsed.text), r"[\[{]").any():
            # A column of vectors is data as a column of numbers is.
            vectors = matches(self.cells, WRITTEN).reshape(-1, width)
            self.values[vectors & (2 * vectors.sum(axis=0) > len(rows))] = 0.5
        self.filled = np.fromiter(map(bool, cells), bool).reshape(-1, width)
        found = ~np.isnan(self.values)
        text = parsed.text.reshape(-1, width) & ~found
        text |= np.isinf(parsed.values).reshape(-1, width) & ~found.any(axis=1, keepdims=True)
        lengths, extents = np.array([(len(row.cells), row.extent) for row in rows]).T

        votes = found.any(axis=1) & (lengths == width) & (np.arange(len(rows)) >= top)
        self.numeric = found[votes].sum(axis=0) >= np.maximum(text[votes].sum(axis=0), 1)
        self.numbers, self.words = found & self.numeric, text & self.numeric
        self.worded = self.words.any(axis=1) & ~self.numbers.any(axis=1)

        used = self.filled[lengths == width].any(axis=0)
        reach, count = np.flatnonzero(used)[-1] + 1, self.filled.sum(axis=1)
        self.fits = (lengths >= reach) & (extents <= width)
        self.full = self.fits & (2 * count > used.sum())

        # A header may leave the name of the first column blank or, as R does, leave it out.
        corner = self.fits & ~self.filled[:, 0] & (2 * count >= used.sum())
        short = (lengths == reach - 1) & (count == lengths) & ~found.any(axis=1)
        short &= [not row.is_comment for row in rows]
        # Otherwise it may as well be a title, and the first column a feature.
        short &= not self.numeric[0] or _are_row_names(self.values[votes, 0], reach)
        over_row_names = corner & ~found.any(axis=1) & (self.numeric.sum() == self.numeric[0])
        self.headers = short | over_row_names | (self.worded & (self.full | corner))

        first = int(used.argmax())
        worded = text[votes].any(axis=0) & (~self.numeric | (np.arange(width) == first))
        self.label_column = column = int(worded.argmax()) if worded.any() else first
        self.labels = cells[column::width]
        self._usual = [label for label, vote in zip(self.labels, votes, strict=True) if vote]
        self.has_colons, self._has_axes = self._most(_CAPTION), self._most(_AXIS)
        self.is_numbered = self._most(_DIGIT) and not (self.values[:, column] % 1 > 0).any()

    def _most(self, pattern: re.Pattern[str]) -> bool:
        return 2 * sum(map(bool, map(pattern.match, self._usual))) > len(self._usual)

    def has_caption(self, row: int) -> bool:
        """Whether a row's label, with its values, shows that it describes the columns."""
        label, values = self.labels[row], self.values[row, self.numbers[row]]
        if _CAPTION.match(label) and not self.has_colons:
            return True
        if _AXIS.match(label) and not self._has_axes and len(values) > 1:
            return bool(runs_one_way(values))
        if re.fullmatch(r"(?i)time|(time[ _])?period|years?", label) and len(values) > 1:
            return are_years(values)
        if not self.is_numbered or _DIGIT.search(label) or self.width < 3:
            return False
        is_word, among_numbers = label.lower() not in MISSING_WORDS, self.numeric[self.label_column]
        if not len(values):
            # One word alone in a column of numbers is rather a mistake.
            return bool(self.words[row].sum() > 1 or (is_word and not among_numbers))
        below = self.values[row + 1 :, self.numbers[row]]
        are_codes = len(values) > 1 and values.any() and _are_codes(values, below)
        return bool(are_codes and (is_word or not among_numbers))

    def first_sample(self, *, captions: bool) -> int:
        """Return the first row of numbers that is too full to be a title, and has no caption."""
        numeric = self.fits & self.numbers.any(axis=1)
        for row in [*np.flatnonzero(numeric & self.full), *np.flatnonzero(numeric)]:
            if row + 1 < len(self.rows) and self.headers[row + 1]:
                # Above a row of names, years and "Rows, 150" are part of the heading.
                apart = self.rows[row + 1].line > self.rows[row].line + 1
                values = self.values[row, self.numbers[row]]
                if are_years(values) or (apart and len(values) == 1 and row < 10):
                    continue
            if not (captions and self.has_caption(row)):
                return int(row)
        return 0

    def notation(self, start: int, options: ReadOptions) -> tuple[str | None, Any]:
        """Return the decimal mark of the rows from `start`, and which columns are plain numbers."""
        cells, found = self.cells[start * self.width :], self.numbers[start:]
        marked = cells.filter(found.ravel() & matches(cells, "[.,]"))
        telling = marked.filter(~matches(marked, AMBIGUOUS)) or marked
        shown = telling[:: 1 + len(telling) // 50].to_pylist()
        decimal = options.decimal or decimal_mark(shown) or usual_decimal(shown, options.delimiter)
        ordinary = matches(cells, _ORDINARY.format(decimal or "\n")).reshape(found.shape)
        return decimal, ordinary.all(axis=0) & found.any(axis=0)


def find_heading(records: Sequence[Record], options: ReadOptions, where: str) -> Heading:
    """Lay out a table from its first rows. `where` is the source and its word for a line."""
    rows = [row for row in records if row.extent]
    given = options.rows[0][0] if options.rows else 0
    top = sum(row.line < given for row in rows)
    if top == len(rows):
        raise IsotropeError(f"{where} {given} lies past the last row.", Remedy("Check", rows=...))
    preview = _Preview(rows, top, options.na)
    data = preview.first_sample(captions=options.header is not False)
    if given and (top < data or preview.headers[data:top].any()):
        data = top
    header = None if options.header is False else _find_header(preview, data, options, where)
    if given and header is not None and header >= top:
        header = None
    start = top if given else _first_row(preview, header, data, options)
    if start == len(rows):
        cause = f"{where} {rows[-1].line} is a header with no rows below it."
        remedy = Remedy("Check the export or, if this is the only row, give", header=False)
        raise NoRowsError(cause, remedy, names=_names(rows[-1:], 0))
    width = max([row.extent for row in rows[start:] if len(row.cells) == preview.width], default=0)
    # Rows between the header and the first of the given rows may be samples that are not wanted.
    end = min(start, data if header is None else max(data, header + 1)) if given else start
    units = () if header is None else tuple(rows[header + 1 : end])
    titles = tuple(rows[: end if header is None else header])
    names = None if header is None else _names([rows[header], *units, *titles[-1:]], width)
    width = width if names is None else len(names)
    # Rows of blank cells below the header are counted with those among the samples.
    first_line = rows[start].line
    if header is not None and not given:
        first_line = next(row.line for row in records if row.line > rows[start - 1].line)
    decimal, plain = preview.notation(start, options)
    return Heading(
        names=names,
        width=width,
        fields=preview.width,
        first_line=first_line,
        numeric=tuple(np.flatnonzero(preview.numeric[:width]).tolist()),
        plain=frozenset(np.flatnonzero(plain[:width]).tolist()),
        decimal=decimal,
        label_column=min(preview.label_column, width - 1),
        is_numbered=preview.is_numbered,
        has_colons=preview.has_colons,
        header=None if header is None else rows[header],
        titles=titles,
        units=units,
    )


def _first_row(preview: _Preview, header: int | None, data: int, options: ReadOptions) -> int:
    """Return where the samples start. Bad rows above `data` are among them, so as to be named."""
    rows = preview.rows
    if header is not None:
        below = range(header + 1, len(rows))
        return next((row for row in below if not _annotates(preview, row, header, data)), len(rows))
    usable = preview.full | (preview.fits & preview.numbers.any(axis=1))
    for row in np.flatnonzero(usable[:data]).tolist():
        if not rows[row].is_comment and (options.header is False or not preview.has_caption(row)):
            return row
    return data


def _find_header(preview: _Preview, data: int, options: ReadOptions, where: str) -> int | None:
    rows = preview.rows
    candidates: list[int] = np.flatnonzero(preview.headers[:data]).tolist()
    if options.skip is not None and (options.header or 0 in candidates):
        return 0
    # A lone value after a caption is a setting of an instrument, not a row of names.
    if preview.width == 2 and preview.numeric.all():
        candidates = [index for index in candidates if not _has_colon(rows[index])]
    header = [_best_header(preview, candidates, options)] if candidates else []
    numbered = np.flatnonzero((preview.full & (preview.numbers.sum(axis=1) > 1))[:data]).tolist()
    if header := header + [index for index in numbered if preview.has_caption(index)]:
        # The corner does not count, because a header may leave it blank.
        return max(header, key=lambda index: len(set(rows[index].cells[1:]) - {""}))
    above = rows[data - 1]
    adjacent = data > 0 and above.line + 1 == rows[data].line and not above.is_comment
    is_ragged = adjacent and not (preview.fits[data - 1] or _has_colon(above)) and above.extent > 1
    if is_ragged and not options.rows:
        raise IsotropeError(
            f"{where} {above.line} has {above.extent} fields, but the rows below it have "
            f"{preview.width}.",
            Remedy("If it is the header, correct it or give", delimiter=...),
            Remedy("If it is a title, give", skip=above.line),
        )
    if options.header or not preview.numeric.any():
        return data if preview.numeric.any() and preview.full[data] else int(preview.full.argmax())
    verdict = _names_columns(preview, data)
    if verdict is None and not (options.rows and options.rows[0][0]):
        raise IsotropeError(
            f"{where} {rows[data].line} could be a header or a sample: "
            f"{', '.join(rows[data].cells[:6])[:80]}",
            Remedy("If it names the columns, give", header=True),
            Remedy("If it is the first sample, give", header=False),
        )
    return None if verdict is False else data


def _best_header(preview: _Preview, candidates: list[int], options: ReadOptions) -> int:
    rows = preview.rows
    candidates = [index for index in candidates if not _has_colon(rows[index])] or candidates
    first, *later = [index for index in candidates if not rows[index].is_comment] or candidates[-1:]
    later = [index for index in later if not any(map(_BOUND.match, rows[index].words))]
    candidates = [first, *(index for index in later if not _are_units(rows, index))]
    most = max(_variety(rows[index]) for index in candidates)
    *rivals, header = [index for index in candidates if _variety(rows[index]) == most]
    # In a narrow table, the later row may be a sample. It stays, and is named if it is not one.
    may_be_sample = preview.numeric.sum() <= 2 and not (options.rows or preview.has_caption(header))
    is_adjacent = rivals and rows[rivals[-1]].line + 1 == rows[header].line
    return rivals[-1] if may_be_sample and is_adjacent else header


def _annotates(preview: _Preview, row: int, header: int, data: int) -> bool:
    """Whether a row below the header holds units, codes or remarks, not samples or bad data."""
    record = preview.rows[row]
    if preview.numbers[row].any() or row >= data:
        return preview.has_caption(row)
    if any(map(preview.has_caption, range(row, data))):
        return True
    if not preview.worded[row]:
        # A label such as "m" belongs to a sample with no values, and so may dashes alone.
        is_dashes = preview.numeric.all() and set(record.words) == {"-"}
        is_sample = is_dashes or preview.labels[row].isalnum()
        return not is_sample and all(map(_UNIT.fullmatch, record.words))
    labels = preview.filled[row + 1 :].any(axis=0) & ~preview.numeric
    if labels.any():
        lesser = not preview.filled[row, labels].any()
    else:
        lesser = len(record.words) < len(preview.rows[header].words)
    return lesser or record.is_comment or _are_units(preview.rows, row)


def _are_units(rows: Sequence[Record], index: int) -> bool:
    words = rows[index].words
    adjacent = rows[index].line == rows[index - 1].line + 1
    return adjacent and 2 * sum(bool(_UNIT.fullmatch(word)) for word in words) > len(words)


def _has_colon(row: Record) -> bool:
    return row.cells[0].rstrip().endswith(":")


def _variety(row: Record) -> int:
    return len(set(row.words))


def _names(rows: Sequence[Record], width: int) -> tuple[str, ...]:
    """Return the first row's cells. Where merged cells left one blank, the other rows name it."""
    header, *others = rows
    names = [cell.strip() for cell in header.cells[: max(width, header.extent)]]
    names = [""] * (width - len(names)) + names
    first = next((index for index, name in enumerate(names) if name), 0)
    for row in others:
        for index, cell in enumerate(row.padded(len(names))[first:], first):
            names[index] = names[index] or cell.strip()
    return tuple(names)


def _names_columns(preview: _Preview, row: int) -> bool | None:
    """Whether a first row of numbers names the columns, as 0,1,2 or years or wavelengths do.

    There are two signs: the row is a sequence such as an axis has, and it is unlike the rows below.
    With both it is a header, and without the first it is a sample. Otherwise the answer is None.
    """
    values = preview.values[row, preview.numbers[row]]
    below = preview.values[row + 1 :, preview.numbers[row]]
    below = below[np.isfinite(below).any(axis=1)]
    if len(below) > 1 and preview.has_caption(row + 1):
        below = below[1:]
    if not len(below):
        return False
    words, corner = preview.words[row].sum(), preview.rows[row].cells[0].strip()
    over_labels = is_label(corner) and bool(preview.filled[row + 1 :, 0].all())
    if words >= len(values) or (over_labels and (corner or not preview.numeric[0])):
        return True
    low, high = np.fmin.reduce(below), np.fmax.reduce(below)
    # The first row of a trend lies outside its columns too, but only just.
    far = (np.fmin.reduce(np.abs(below - values)) > high - low).mean() > 0.7
    is_long, others_run = len(below) >= _ENOUGH_ROWS, runs_one_way(below).mean() >= 0.5
    unlike = bool(words or over_labels or _are_codes(values, below) or (far and is_long))
    outside = ((values < np.nanmin(low)) | (values > np.nanmax(high))).mean() > 0.7
    if len(values) > 1 and are_years(values) and not are_years(below[0]):
        is_axis, is_sure = True, unlike or outside
    elif (values == np.arange(len(values))).all():
        is_axis = len(values) > 1 or unlike
        is_sure = over_labels or (len(values) > 2 and (unlike or not others_run))
    elif len(values) < 3 or not runs_one_way(values):
        is_axis = is_sure = False
    elif np.allclose(np.diff(values), values[1] - values[0]):
        is_axis, is_sure = unlike or not others_run, unlike
    else:
        is_axis, is_sure = len(values) > 7 and (is_long or outside) and not others_run, unlike
    return True if is_axis and is_sure else None if is_axis or words else False


def _are_codes(values: Any, below: Any) -> bool:
    """Whether some numbers are whole, where their columns are not."""
    below = below[np.isfinite(below)]
    return bool((values % 1 == 0).all() and len(below) and (below % 1 != 0).mean() > 0.7)


def _are_row_names(values: Any, width: int) -> bool:
    if width == 2:
        return bool((values == np.arange(len(values)) + 1).all())
    return bool((values == np.round(values)).all()) and len(np.unique(values)) == len(values)
