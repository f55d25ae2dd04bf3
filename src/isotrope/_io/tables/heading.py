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
from collections.abc import Callable, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import LAST_LINE, ReadOptions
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

    @property
    def has_colon(self) -> bool:
        """Whether its first cell ends as a caption does."""
        return self.cells[0].rstrip().endswith(":")

    def padded(self, width: int) -> list[str]:
        """Return the cells, cut or padded to a width."""
        return self.cells if len(self.cells) == width else (self.cells + [""] * width)[:width]


class Heading:
    """The layout that a table's first `records` show. `where` is its name and its word for a line.

    Attributes
    ----------
    names : list of str
        Without a header, the columns are called 1, 2, 3 and so on.
    width, fields : int
        The number of columns without any blank ones at the right, and with them.
    first_line : int
        The line on which the samples start.
    numeric, plain : list of int
        The columns that hold numbers, and those whose first cells are all plain numbers with the
        table's `decimal` mark.
    is_numbered, has_colons : bool
        Whether most labels in the `label_column` start with a digit, as dates do, and whether most
        end in a colon.
    header : Record or None
    titles, units : list of Record
        The rows above the header, and those between it and the samples.
    """

    def __init__(self, records: Sequence[Record], options: ReadOptions, where: str) -> None:
        rows, given = [row for row in records if row.extent], named_lines(options)[0]
        top = sum(row.line < given for row in rows)
        if top == len(rows):
            cause = f"{where} {given} lies past the last row."
            raise IsotropeError(cause, Remedy("Check", rows=...))
        preview = _Preview(rows, top, options)
        data = preview.first_sample()
        if given and (top < data or preview.headers[data:top].any()):
            data = top
        header = None if options.header is False else preview.find_header(data, where)
        if given and header is not None and header >= top:
            header = None
        start = top if given else preview.first_row(header, data)
        if start == len(rows):
            cause = f"{where} {rows[-1].line} is a header with no rows below it."
            remedy = Remedy("Check the export or, if this is the only row, give", header=False)
            raise NoRowsError(cause, remedy, names=_names(rows[-1:], 0))
        self.fields, self.first_line = preview.width, rows[start].line
        if header is not None and not given:
            # Rows of blank cells below the header are counted with those among the samples.
            self.first_line = next(row.line for row in records if row.line > rows[start - 1].line)
        # Rows between the header and the given rows may be samples that are not wanted.
        end = min(start, data) if given else start
        extents = [row.extent for row in rows[start:] if len(row.cells) == self.fields]
        width = max(extents, default=0)
        if header is None:
            self.header, self.titles, self.units = None, rows[:end], []
            self.names = [str(index + 1) for index in range(width)]
        else:
            self.header, self.titles = rows[header], rows[:header]
            self.units = rows[header + 1 : end]
            self.names = _names([self.header, *self.units, *self.titles[-1:]], width)
        self.width = len(self.names)
        self.decimal, plain = preview.notation(start)
        self.numeric: list[int] = np.flatnonzero(preview.numeric[: self.width]).tolist()
        self.plain: list[int] = np.flatnonzero(plain[: self.width]).tolist()
        self.label_column = min(preview.label_column, self.width - 1)
        self.is_numbered, self.has_colons = preview.is_numbered, preview.has_colons


def named_lines(options: ReadOptions) -> tuple[int, int]:
    """Return the first and the last line that may be samples. The first is 0 if none is named."""
    return (options.rows[0][0], options.rows[-1][1]) if options.rows else (0, LAST_LINE)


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

    def __init__(self, rows: Sequence[Record], top: int, options: ReadOptions) -> None:
        self.rows, self.options = rows, options
        self.width = width = usual_width(rows[top:])
        cells = list(map(str.strip, chain.from_iterable(row.padded(width) for row in rows)))
        self.cells = pa.array(cells, pa.string())
        parsed = parse_numbers(without_markers(self.cells, options.na))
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
        usual = list(compress(self.labels, votes))
        self.has_colons, self._has_axes = _most(_CAPTION.match, usual), _most(_AXIS.match, usual)
        self.is_numbered = _most(_DIGIT.match, usual) and not (self.values[:, column] % 1 > 0).any()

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

    def first_sample(self) -> int:
        """Return the first row of numbers that is too full to be a title, and has no caption."""
        numeric = self.fits & self.numbers.any(axis=1)
        for row in [*np.flatnonzero(numeric & self.full), *np.flatnonzero(numeric)]:
            if row + 1 < len(self.rows) and self.headers[row + 1]:
                # Above a row of names, years and "Rows, 150" are part of the heading.
                values = self.values[row, self.numbers[row]]
                if are_years(values) or (
                    len(values) == 1 and row < 10 and not self._follows(row + 1)
                ):
                    continue
            if self.options.header is False or not self.has_caption(row):
                return int(row)
        return 0

    def notation(self, start: int) -> tuple[str | None, Any]:
        """Return the decimal mark of the rows from `start`, and which columns are plain numbers."""
        cells, found = self.cells[start * self.width :], self.numbers[start:]
        marked = cells.filter(found.ravel() & matches(cells, "[.,]"))
        telling = marked.filter(~matches(marked, AMBIGUOUS)) or marked
        shown = telling[:: 1 + len(telling) // 50].to_pylist()
        decimal = self.options.decimal or decimal_mark(shown)
        decimal = decimal or usual_decimal(shown, self.options.delimiter)
        ordinary = matches(cells, _ORDINARY.format(decimal or "\n")).reshape(found.shape)
        return decimal, ordinary.all(axis=0) & found.any(axis=0)

    def first_row(self, header: int | None, data: int) -> int:
        """Return where the samples start. Bad rows above `data` are among them, to be named."""
        if header is not None:
            below = range(header + 1, end := len(self.rows))
            return next((row for row in below if not self._annotates(row, header, data)), end)
        usable = self.full | (self.fits & self.numbers.any(axis=1))
        for row in np.flatnonzero(usable[:data]).tolist():
            is_caption = self.options.header is not False and self.has_caption(row)
            if not (is_caption or self.rows[row].is_comment):
                return row
        return data

    def find_header(self, data: int, where: str) -> int | None:
        """Return the row that names the columns, given the first row of numbers."""
        rows, options = self.rows, self.options
        candidates: list[int] = np.flatnonzero(self.headers[:data]).tolist()
        if options.skip is not None and (options.header or 0 in candidates):
            return 0
        names = [row for row in candidates if not rows[row].has_colon]
        # A lone value after a caption is a setting of an instrument, not a row of names.
        candidates = names if names or (self.width == 2 and self.numeric.all()) else candidates
        header = [self._best_header(candidates)] if candidates else []
        numbered = np.flatnonzero((self.full & (self.numbers.sum(axis=1) > 1))[:data]).tolist()
        if header := header + list(filter(self.has_caption, numbered)):
            # The corner does not count, because a header may leave it blank.
            return max(header, key=lambda row: len(set(rows[row].cells[1:]) - {""}))
        above = rows[data - 1]
        is_ragged = not (self.fits[data - 1] or above.has_colon or above.is_comment)
        if is_ragged and self._follows(data) and above.extent > 1 and not options.rows:
            raise IsotropeError(
                f"{where} {above.line} has {above.extent} fields, but the rows below it have "
                f"{self.width}.",
                Remedy("If it is the header, correct it or give", delimiter=...),
                Remedy("If it is a title, give", skip=above.line),
            )
        if options.header or not self.numeric.any():
            return data if self.numeric.any() and self.full[data] else int(self.full.argmax())
        verdict = self._names_columns(data)
        if verdict is None and not named_lines(options)[0]:
            raise IsotropeError(
                f"{where} {rows[data].line} could be a header or a sample: "
                f"{', '.join(rows[data].cells[:6])[:80]}",
                Remedy("If it names the columns, give", header=True),
                Remedy("If it is the first sample, give", header=False),
            )
        return None if verdict is False else data

    def _best_header(self, candidates: list[int]) -> int:
        rows = self.rows
        first, *later = [row for row in candidates if not rows[row].is_comment] or candidates[-1:]
        later = [row for row in later if not any(map(_BOUND.match, rows[row].words))]
        candidates = [first, *(row for row in later if not self._are_units(row))]
        variety = {row: len(set(rows[row].words)) for row in candidates}
        *rivals, header = [row for row in candidates if variety[row] == max(variety.values())]
        # In a narrow table, the later row may be a sample. It stays, and is named if it is not one.
        may_be_sample = self.numeric.sum() <= 2 and not (
            self.options.rows or self.has_caption(header)
        )
        is_adjacent = header - 1 in rivals and self._follows(header)
        return header - 1 if may_be_sample and is_adjacent else header

    def _annotates(self, row: int, header: int, data: int) -> bool:
        """Whether a row below the header holds units, codes or remarks, not samples or bad data."""
        record = self.rows[row]
        if self.numbers[row].any() or row >= data:
            return self.has_caption(row)
        if any(map(self.has_caption, range(row, data))):
            return True
        if not self.worded[row]:
            # A label such as "m" belongs to a sample with no values, and so may dashes alone.
            is_dashes = self.numeric.all() and set(record.words) == {"-"}
            is_sample = is_dashes or self.labels[row].isalnum()
            return not is_sample and all(map(_UNIT.fullmatch, record.words))
        labels = self.filled[row + 1 :].any(axis=0) & ~self.numeric
        if labels.any():
            lesser = not self.filled[row, labels].any()
        else:
            lesser = len(record.words) < len(self.rows[header].words)
        return lesser or record.is_comment or self._are_units(row)

    def _are_units(self, row: int) -> bool:
        return self._follows(row) and _most(_UNIT.fullmatch, self.rows[row].words)

    def _follows(self, row: int) -> bool:
        """Whether no blank line parts a row from the one above."""
        return self.rows[row].line == self.rows[row - 1].line + 1

    def _names_columns(self, row: int) -> bool | None:
        """Whether a first row of numbers names the columns, as 0,1,2 or years or wavelengths do.

        There are two signs: the row is a sequence such as an axis has, and is unlike those below.
        With both it is a header, and without the first a sample. Otherwise the answer is None.
        """
        values = self.values[row, self.numbers[row]]
        below = self.values[row + 1 :, self.numbers[row]]
        below = below[np.isfinite(below).any(axis=1)]
        if len(below) > 1 and self.has_caption(row + 1):
            below = below[1:]
        if not len(below):
            return False
        words, corner = self.words[row].sum(), self.rows[row].cells[0].strip()
        over_labels = is_label(corner) and bool(self.filled[row + 1 :, 0].all())
        if words >= len(values) or (over_labels and (corner or not self.numeric[0])):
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


def _names(rows: Sequence[Record], width: int) -> list[str]:
    """Return the first row's cells. Where merged cells left one blank, the other rows name it."""
    header, *others = rows
    names = [cell.strip() for cell in header.cells[: max(width, header.extent)]]
    names = [""] * (width - len(names)) + names
    first = next((index for index, name in enumerate(names) if name), 0)
    for row in others:
        for index, cell in enumerate(row.padded(len(names))[first:], first):
            names[index] = names[index] or cell.strip()
    return names


def _most(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    return 2 * sum(map(bool, map(test, cells))) > len(cells)


def _are_codes(values: Any, below: Any) -> bool:
    """Whether some numbers are whole, where their columns are not."""
    below = below[np.isfinite(below)]
    return bool((values % 1 == 0).all() and len(below) and (below % 1 != 0).mean() > 0.7)


def _are_row_names(values: Any, width: int) -> bool:
    if width == 2:
        return bool((values == np.arange(len(values)) + 1).all())
    return bool((values == np.round(values)).all()) and len(np.unique(values)) == len(values)
