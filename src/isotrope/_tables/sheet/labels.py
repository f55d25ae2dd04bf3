"""What the label of a row says about it.

A caption labels a row that describes the columns, such as a row of codes or a second axis, or that
sums them up. It is known by standing out from the labels of the samples.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._tables.numbers import Mask, is_missing, matches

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
