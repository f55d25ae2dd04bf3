"""Turn columns of single values into a matrix, or say which cell is not a number."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.errors import IsotropeError
from isotrope._io.tables.columns import Column, is_text
from isotrope._io.tables.numbers import (
    blank_markers,
    is_missing,
    matches,
    parse_numbers,
    without_markers,
)
from isotrope._io.tables.text_columns import join_text, signs, unit_of, without_unit


@dataclass(frozen=True)
class ScalarReader:
    """Reads one pass over a table. Columns are known by their position in it.

    Attributes
    ----------
    markers : sequence of str
        Further cells that mean "missing".
    has_options : bool
        Whether messages may offer reading options.
    place : callable
        Names the cell in a row and a column.
    or_leave_out : callable
        Ends a remedy with the way to do without a column.
    """

    columns: Sequence[Column]
    dtype: np.dtype[Any]
    markers: Sequence[str]
    has_options: bool
    place: Callable[[int, int], str]
    or_leave_out: Callable[[int], str]
    _currencies: dict[int, str] = field(default_factory=dict)

    def matrix(self, cells: Mapping[int, Any], features: Sequence[int], start: int) -> Any:
        """Return the features of the rows that begin at `start`."""
        if self.dtype.kind != "f":
            return np.array([self._integers(cells[at], start, at) for at in features]).T
        values = np.empty((len(features), len(cells[features[0]])), self.dtype)
        written: dict[tuple[str | None, str | None], list[int]] = {}
        for feature, at in enumerate(features):
            column = cells[at]
            if not pa.types.is_floating(column.type):
                if is_text(column.type):
                    notation = (self.columns[at].decimal, self.columns[at].unit)
                    written.setdefault(notation, []).append(feature)
                    continue
                column = column.cast(pa.float64(), safe=False)
            values[feature] = blank_markers(column.to_numpy(zero_copy_only=False), self.markers)
        # Columns of one notation are parsed together, because there may be thousands.
        for group in written.values():
            values[group] = self._parsed(cells, [features[feature] for feature in group], start)
        return values.T

    def refusal(self, row: int, at: int, cell: str) -> IsotropeError:
        """Explain why a cell cannot be used."""
        place = f'{self.place(row, at)}: "{cell[:60]}"'
        unit = self.columns[at].unit or self._currencies.get(at)
        if unit is not None and unit_of(cell) not in (None, unit):
            return IsotropeError(
                f"{place} is not in {unit}, as the column's first value is.\n"
                f"Convert the column to one unit{self.or_leave_out(at)}."
            )
        if self.columns[at].length is not None:
            return IsotropeError(f"{place} is a vector.\nUse that column alone, or leave it out.")
        point, comma = (parse_numbers(pa.array([cell]), mark).values[0] for mark in ".,")
        if not np.isnan([point, comma]).any():
            remedy = "Name the decimal mark with --decimal . or --decimal ,"
            return IsotropeError(
                f"{place} could be {point:g} or {comma:g}.\n"
                + (remedy if self.has_options else "Convert the column to floats.")
            )
        doubt = "" if np.isnan([point, comma]).all() else " with this column's decimal mark"
        # Taking a cell such as <0.5 for missing would discard what it does say.
        is_word = self.has_options and not any(map(str.isdigit, cell))
        marker = f" If it means that there is no value, give --na={shlex.quote(cell[:60])}"
        return IsotropeError(
            f"{place} is not a number{doubt}.\n"
            f"Correct the cell{self.or_leave_out(at)}.{marker if is_word else ''}"
        )

    def _parsed(self, cells: Mapping[int, Any], group: list[int], start: int) -> Any:
        notation = self.columns[group[0]]
        text = without_markers(join_text([cells[at] for at in group]), self.markers)
        numbers = parse_numbers(without_unit(text, notation.unit), notation.decimal, truths=True)
        wrong = numbers.text.reshape(len(group), -1)
        if not numbers.plain:
            wrong = wrong | self._in_other_currency(text, group)
        if wrong.any():
            row, member = np.argwhere(wrong.T)[0].tolist()
            raise self.refusal(start + row, group[member], cells[group[member]][row].as_py())
        return blank_markers(numbers.values, self.markers).reshape(len(group), -1)

    def _in_other_currency(self, text: Any, group: list[int]) -> Any:
        """Mark the cells whose sign is not the first that their column showed."""
        signed = matches(text, r"[\p{Sc}%]").reshape(len(group), -1)
        for member in np.flatnonzero(signed.any(axis=1)).tolist():
            found = signs(text.slice(member * signed.shape[1], signed.shape[1]))
            first = self._currencies.setdefault(group[member], found.drop_null()[0].as_py())
            signed[member] = pc.not_equal(found, first).fill_null(False)
        return signed

    def _integers(self, cells: Any, start: int, at: int) -> Any:
        if is_text(cells.type) or self.markers:
            text = without_markers(cells.cast(pa.large_string()), self.markers)
            cells = pc.utf8_trim(pc.if_else(is_missing(text), None, text), "+ \t")
        remedy = f"Subtract a starting value from integers this long{self.or_leave_out(at)}."
        if cells.null_count:
            row = start + pc.index(cells.is_null(), True).as_py()
            raise IsotropeError(
                f"{self.place(row, at)} is missing, and {self.dtype} cannot mark a gap.\n{remedy}"
            )
        try:
            return cells.cast(pa.from_numpy_dtype(self.dtype)).to_numpy()
        except pa.ArrowInvalid as error:
            raise IsotropeError(
                f"{self.place(start, at)} or a later cell is no {self.dtype} ({error}).\n{remedy}"
            ) from error
