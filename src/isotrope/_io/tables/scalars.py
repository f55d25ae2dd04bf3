"""Turn columns of single values into a matrix, or say which cell is not a number."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._io.tables.columns import Column
from isotrope._io.tables.numbers import (
    AMBIGUOUS,
    blank_markers,
    floats,
    is_missing,
    is_text,
    join_text,
    matches,
    parse_numbers,
    read_number,
    without_markers,
)


@dataclass(frozen=True)
class ScalarReader:
    """Reads the features in one pass over a table.

    Attributes
    ----------
    columns : sequence of Column
        One for each feature.
    markers : sequence of str
        Further cells that mean "missing".
    refusal : callable
        Makes the error for a row and a feature from its cause and remedies.
    """

    columns: Sequence[Column]
    dtype: np.dtype[Any]
    markers: Sequence[str]
    refusal: Callable[..., IsotropeError]
    _units: dict[int, str] = field(default_factory=dict)

    def matrix(self, batch: Any, start: int) -> Any:
        """Return the values of a record batch of the features, which begins at row `start`."""
        if self.dtype.kind != "f":
            return np.array(
                [self._integers(cells, start, index) for index, cells in enumerate(batch)]
            ).T
        kinds, own = batch.schema.types, pa.from_numpy_dtype(self.dtype).id
        # Arrow copies the columns that have the right type, because there may be thousands.
        ready = [
            index for index, kind in enumerate(kinds) if kind.id == own and self.dtype.itemsize > 2
        ]
        if len(ready) == len(kinds):
            return blank_markers(_tensor(batch), self.markers)
        values = np.empty(batch.shape, self.dtype, order="F")
        if ready:
            values[:, ready] = blank_markers(_tensor(batch.select(ready)), self.markers)
        notations: dict[tuple[str | None, bool], list[int]] = {}
        for index in sorted(set(range(len(kinds))).difference(ready)):
            if is_text(kinds[index]):
                column = self.columns[index]
                notations.setdefault((column.decimal, bool(column.unit)), []).append(index)
            else:
                is_float = pa.types.is_floating(kinds[index])
                numbers = np.asarray(batch[index]) if is_float else floats(batch[index])
                values[:, index] = blank_markers(numbers, self.markers)
        for notation, group in notations.items():
            values[:, group] = self._parsed(batch, group, start, *notation).T
        return values

    def _parsed(
        self, batch: Any, group: list[int], start: int, decimal: str | None, with_units: bool
    ) -> Any:
        """Parse columns of text that share one notation."""
        cells = without_markers(join_text(batch.select(group).columns), self.markers)
        numbers = parse_numbers(cells, decimal or ".,", with_units=with_units)
        values, wrong = numbers.values, numbers.text
        if wrong.any():
            true, false = (matches(cells, rf"(?i)^\s*{word}\s*$") for word in ("true", "false"))
            values, wrong = np.where(true | false, true, values), wrong & ~true & ~false
        wrong = (wrong if decimal else wrong | matches(cells, AMBIGUOUS)).reshape(len(group), -1)
        if numbers.units is not None:
            for index, units, flags in zip(
                group, numbers.units.reshape(wrong.shape), wrong, strict=True
            ):
                if first := self.columns[index].unit or next(filter(None, units), None):
                    flags |= (units != "") & (units != self._units.setdefault(index, first))
        if wrong.any():
            row, member = np.argwhere(wrong.T)[0].tolist()
            index = group[member]
            problem = explain(
                batch[index][row].as_py(), self.columns[index], self._units.get(index)
            )
            is_heading = wrong[:, row].sum() > len(self.columns) / 2
            raise self.refusal(start + row, index, *problem, whole_row=is_heading)
        return blank_markers(values, self.markers).reshape(wrong.shape)

    def _integers(self, cells: Any, start: int, index: int) -> Any:
        if is_text(cells.type) or self.markers:
            text = without_markers(cells.cast(pa.large_string()), self.markers)
            cells = pc.utf8_trim(pc.if_else(is_missing(text), None, text), "+ \t")
        remedy = "Subtract a starting value from integers this long."
        if cells.null_count:
            row = start + pc.index(cells.is_null(), True).as_py()
            raise self.refusal(
                row, index, f"the cell is missing, which {self.dtype} cannot mark.", remedy
            )
        try:
            return cells.cast(pa.from_numpy_dtype(self.dtype)).to_numpy()
        except pa.ArrowInvalid as error:
            cause = f"this or a later cell is no {self.dtype} ({error})."
            raise self.refusal(start, index, cause, remedy) from error


def _tensor(batch: Any) -> Any:
    return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()


def explain(cell: str, column: Column, unit: str | None = None) -> tuple[str | Remedy, ...]:
    """Return the cause for which a cell cannot be used, and then the remedies."""
    cell = cell.strip()
    shown = f'"{cell[:60]}"'
    point, comma = (read_number(cell, mark, bool(unit))[0] for mark in ".,")
    if unit and read_number(cell, with_units=True)[1] not in ("", unit):
        return (
            f"{shown} is not in {unit}, as the first value is.",
            "Convert the column to one unit.",
        )
    if column.length is not None:
        return f"{shown} is a vector.", "Use that column alone, or leave it out."
    if point is not None and comma is not None:
        return f"{shown} could be {point:g} or {comma:g}.", Remedy(
            "Name the mark with", decimal=...
        )
    if point is not None or comma is not None:
        return f"{shown} is not a number with this column's decimal mark.", "Correct the cell."
    if limit := re.match("[<≤]", cell):
        zero = Remedy(
            "To take values below a limit as zero, give", na=[f"{limit[0]}*"], missing="zero"
        )
        return f"{shown} is not a number.", zero
    if re.search(r"\d", cell):
        return f"{shown} is not a number.", "Write the column's cells as plain numbers."
    marker = Remedy("Correct the cell or, if it means that there is no value, give", na=[cell[:60]])
    return f"{shown} is not a number.", marker
