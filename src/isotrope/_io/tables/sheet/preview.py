"""The first rows of a table: what their cells hold, and what their labels say about them.

A caption labels a row that describes the columns, such as a row of codes or a second axis, or that
sums them up. It is known by standing out from the labels of the samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._io.tables.numbers import Mask, is_missing, matches, parse_numbers
from isotrope._io.tables.sheet.records import Record, usual_width
from isotrope._io.tables.vectors import WRITTEN

_YEAR = r"(1[5-9]|2[01])\d\d"
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sept?(ember)?|"
    r"oct(ober)?|(nov|dec)(ember)?)"
)
_DATES = (
    rf"{_YEAR}((0[1-9]|1[0-2])(\d\d)?)?\s*$",  # 2019, 201912, 20191231
    rf"{_YEAR}([-/年]|[-.: ]?[mqw])\d\d?(\D|$)",  # 2019-12-31, 2019Q4, 2019-M12
    rf"{_YEAR}\. ?\d\d?\.",  # 2019.12.31
    r"\d\d?[-/.] ?\d\d?[-/.] ?(\d\d){1,2}([^.\d]|\.?$)",  # 31/12/2019, 12-31-19
    rf"(\d\d?|q[1-4])[-/ ]{_YEAR}\b",  # 12/2019, Q4 2019
    rf"(\d+[-. ]*)?{_MONTH}([-., ]*\d|\s*$)",  # 31 Dec 2019, Dec-19, December
    r"\d\d:[0-5]\d(\D|$)|\d:\d\d:\d\d",  # 09:30, 9:30:00
)
_DATE = rf"(?i)^\s*({'|'.join(_DATES)})"
# Other languages spell only some of their months as English does.
_OTHER_MONTH = r"(jan|fe[bv]|m[aä]r|mrz|mrt|maa|m[ae][ij]|ju[nl]|aug|okt|de[czs])\pL{0,5}\b"
# A label that begins as a date does, or that owns up to having none, belongs to a sample.
_UNDATED_SAMPLE = rf"(?i)^\s*(\d|{_OTHER_MONTH}|(nat|unknown|undated|pending|tb[acd])\s*$)"
COLON = r"[:：]\s*$"
_NAMES_A_HEADER = (
    r"(?i)^\s*((unit )?multiplier|scale( factor)?|transform|tcode|.*\((labels|codes)\))\s*$"
)
# These may also label measurements, so the row must also run one way, or hold years.
AXIS = (
    r"(?i)^\s*(wave[ _]?(length|number)|raman shift|m/z|2[ -]?(theta|θ)|"
    r"(\w+ )?(energy|frequency) ?[(\[][kmgt]?(ev|hz))"
)
TIME = r"(?i)^\s*(time|(time[ _])?period|years?)\s*$"


@dataclass(frozen=True)
class Labels:
    """The column that labels the rows, and what its usual labels are like."""

    column: int
    are_dates: bool = False
    marks: tuple[str, ...] = ()

    @classmethod
    def of(cls, column: int, cells: Any) -> "Labels":
        """Learn from the labels of some rows of numbers."""
        dates = np.flatnonzero(matches(cells, _DATE))
        are_dates = 2 * len(dates) > max(2, len(cells)) and len(dates) > 0.8 * np.ptp(dates)
        marks = (it for it in (COLON, _NAMES_A_HEADER) if 2 * matches(cells, it).sum() < len(cells))
        return cls(column, bool(are_dates), tuple(marks))

    def are_captions(self, cells: Any) -> Mask:
        """Which labels end in a colon, name a header row, or are no date among dates."""
        found = np.zeros(len(cells), bool)
        if self.are_dates:
            found = ~(matches(cells, f"{_DATE}|{_UNDATED_SAMPLE}") | is_missing(cells))
        for mark in self.marks:
            found |= matches(cells, mark)
        return found

    def is_caption(self, row: list[str]) -> bool:
        """Whether the cells of one row have a caption."""
        return bool(self.are_captions(pa.array([row[self.column]]))[0])


class Preview:
    """Rows that are not blank, cut or padded to their usual width.

    Attributes
    ----------
    values : (rows, width) array
        NaN where a cell is not a number.
    filled : (rows, width) bool array
    numeric : (width,) bool array
        The columns that are mostly numbers, in the rows that have any.
    numbers, words : (rows, width) bool array
        The cells of the numeric columns that hold numbers, and those that hold other text.
    fits, full, worded, headers : (rows,) bool array
        The rows that have the table's width; that also fill most of it; that have words and no
        numbers in the numeric columns; and that could name the columns.
    labels : Labels
    captions : (rows,) bool array
        The rows whose label says that they are not samples.
    """

    def __init__(self, rows: Sequence[Record]) -> None:
        self.rows = rows
        self.width = width = usual_width(rows)
        cells = [cell.strip() for row in rows for cell in (row.cells + [""] * width)[:width]]
        point, comma = (parse_numbers(pa.array(cells, pa.string()), mark) for mark in ".,")
        self.values = np.where(point.found, point.values, comma.values).reshape(-1, width)
        # A column of vectors is data as a column of numbers is.
        vectors = matches(pa.array(cells, pa.string()), WRITTEN).reshape(-1, width)
        self.values[vectors & (2 * vectors.sum(axis=0) > len(rows))] = 0.5
        self.filled = np.fromiter(map(bool, cells), bool).reshape(-1, width)
        found, text = ~np.isnan(self.values), (point.text & comma.text).reshape(-1, width)
        text &= ~found
        lengths, extents = np.array([(len(row.cells), row.extent) for row in rows]).T

        votes = found.any(axis=1) & (lengths == width)
        self.numeric = found[votes].sum(axis=0) >= np.maximum(text[votes].sum(axis=0), 1)
        self.numbers, self.words = found & self.numeric, text & self.numeric
        self.worded = self.words.any(axis=1) & ~self.numbers.any(axis=1)

        used = self.filled[lengths == width].any(axis=0)
        reach = np.flatnonzero(used)[-1] + 1
        count = self.filled.sum(axis=1)
        self.fits = (lengths >= reach) & (extents <= width)
        self.full = self.fits & (2 * count > used.sum())

        # A header may leave the name of the first column blank or, as R does, leave it out.
        corner = self.fits & ~self.filled[:, 0] & (2 * count >= used.sum())
        short = (lengths == reach - 1) & (count == lengths) & ~found.any(axis=1)
        short &= [not row.is_comment for row in rows]
        # Otherwise it may as well be a title, and the first column a feature.
        short &= not self.numeric[0] or _are_row_names(self.values[votes, 0], reach)
        self.headers = short | (self.worded & (self.full | corner))

        column = int(used.argmax())
        # pandas numbers the rows in a column without a name, and their labels come next.
        is_counter = (self.values[votes, column] == np.arange(votes.sum())).all()
        column += bool(is_counter and column + 2 < width)
        labels = pa.array(cells[column::width], pa.string())
        # A table that starts with its measurements may label its rows in the last column.
        if not self.numeric[reach - 1] and self.numeric[: reach - 1].all() and votes.any():
            last = pa.array(cells[reach - 1 :: width], pa.string())
            voting = last.filter(votes)
            is_unlabelled = found[votes, column].all() and not Labels.of(column, labels).are_dates
            if is_unlabelled and Labels.of(reach - 1, voting).are_captions(voting[:1])[0]:
                column, labels = int(reach - 1), last
        self.labels = Labels.of(column, labels.filter(votes))
        self.captions = self.labels.are_captions(labels)
        self.captions[votes] |= self._are_axes_or_codes(
            labels.filter(votes), self.values[votes][:, self.numeric]
        )

    def _are_axes_or_codes(self, labels: Any, values: Any) -> Any:
        """Which rows of numbers are headers, where it takes both label and values to tell."""
        found = np.zeros(len(labels), bool)
        axes, times = matches(labels, AXIS), matches(labels, TIME)
        if 2 * (axes | times).sum() < len(labels) and values.shape[1] > 1:
            found[axes] = run_one_way(values[axes])
            found[times] = [are_years(row[~np.isnan(row)]) for row in values[times]]
        if self.labels.are_dates and np.flatnonzero(~matches(labels, ".")).tolist() == [0]:
            # A first row without a label may just have lost its date.
            found[0] = are_codes(values[0], values[1:])
        return found

    def first_data(self) -> int:
        """Return the first row of numbers that is too full to be a title, and has no caption."""
        data = self.fits & self.numbers.any(axis=1) & ~self.captions
        for row in np.flatnonzero(data[:-1] & self.headers[1:]).tolist():
            # Above a row of names, years and "Rows, 150" are part of the heading.
            apart = self.rows[row + 1].line > self.rows[row].line + 1
            values = self.values[row, self.numbers[row]]
            data[row] = not (are_years(values) or (apart and len(values) == 1 and row < 10))
        return int((data & self.full if (data & self.full).any() else data).argmax())


def are_years(values: Any) -> bool:
    """Whether all of some numbers could be years."""
    return bool(np.isin(values, np.arange(1800, 2101)).all())


def are_codes(values: Any, below: Any) -> bool:
    """Whether some numbers are whole, where their columns are not."""
    values, below = values[np.isfinite(values)], below[np.isfinite(below)]
    return bool((values % 1 == 0).all() and (below % 1 != 0).mean() > 0.7)


def run_one_way(rows: Any) -> Any:
    """Which rows rise, or fall, from each cell to the next."""
    return (rows[:, 1:] > rows[:, :-1]).all(axis=1) | (rows[:, 1:] < rows[:, :-1]).all(axis=1)


def _are_row_names(values: Any, width: int) -> bool:
    if width == 2:
        return bool((values == np.arange(len(values)) + 1).all())
    return bool((values == np.round(values)).all()) and len(np.unique(values)) == len(values)
