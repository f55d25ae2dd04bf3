"""Turn columns of single values into a matrix, or say which cell is not a number."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.errors import Remedy
from isotrope._io.tables import numbers
from isotrope._io.tables.columns import Column
from isotrope._io.tables.numbers import blank_markers, is_text, join_text, matches, read_number
from isotrope._io.tables.table import CellError


def to_matrix(
    batch: Any, columns: Sequence[Column], dtype: np.dtype[Any], markers: Sequence[str]
) -> Any:
    """Return the values of a record batch of features. `markers` also mean "missing"."""
    if dtype.kind != "f":
        return np.array(
            [_integers(batch, index, dtype, markers) for index in range(len(columns))]
        ).T
    # Arrow copies the columns if it can, because there may be thousands.
    with suppress(pa.ArrowTypeError, pa.ArrowNotImplementedError):
        if dtype.itemsize > 2 and (not markers or len(set(batch.schema.types)) == 1):
            tensor = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
            return blank_markers(tensor, markers).astype(dtype, copy=False)
    values = np.empty(batch.shape, dtype, order="F")
    notations: dict[tuple[str | None, bool], list[int]] = {}
    for index, (cells, column) in enumerate(zip(batch.columns, columns, strict=True)):
        if is_text(cells.type):
            notations.setdefault((column.decimal, bool(column.unit)), []).append(index)
        else:
            read = np.asarray if pa.types.is_floating(cells.type) else numbers.floats
            values[:, index] = blank_markers(read(cells), markers)
    for group in notations.values():
        values[:, group] = _parsed(batch, group, columns, markers).T
    return values


def _parsed(batch: Any, group: list[int], columns: Sequence[Column], markers: Sequence[str]) -> Any:
    """Parse a group of columns of text that share one notation."""
    decimal, with_units = columns[group[0]].decimal, bool(columns[group[0]].unit)
    cells = numbers.without_markers(join_text(batch.select(group).columns), markers)
    parsed = numbers.parse_numbers(cells, decimal or ".,", with_units=with_units)
    values, wrong = parsed.values, parsed.text
    if wrong.any():
        true, false = (matches(cells, rf"(?i)^\s*{word}\s*$") for word in ("true", "false"))
        values, wrong = np.where(true | false, true, values), wrong & ~true & ~false
    wrong = (wrong if decimal else wrong | matches(cells, numbers.AMBIGUOUS)).reshape(
        len(group), -1
    )
    if parsed.units is not None:
        for index, units, flags in zip(
            group, parsed.units.reshape(wrong.shape), wrong, strict=True
        ):
            # A currency may first appear below the cells that described its column.
            columns[index].unit = columns[index].unit or next(filter(None, units), None)
            flags |= (units != "") & (units != columns[index].unit)
    if wrong.any():
        row, member = np.argwhere(wrong.T)[0].tolist()
        index = group[member]
        problem = explain(batch[index][row].as_py(), columns[index])
        in_words = "is not a number" in problem[0] and 2 * wrong[:, row].sum() > len(columns)
        raise CellError(*problem, row=row, column=index, in_words=in_words)
    return blank_markers(values, markers).reshape(wrong.shape)


def _integers(batch: Any, index: int, dtype: np.dtype[Any], markers: Sequence[str]) -> Any:
    cells, remedy = batch[index], "Subtract a starting value from integers this long."
    if is_text(cells.type) or markers:
        text = numbers.without_markers(cells.cast(pa.large_string()), markers)
        cells = pc.utf8_trim(pc.if_else(numbers.is_missing(text), None, text), "+ \t")
    if cells.null_count:
        cause = f"the cell is missing, which {dtype} cannot mark."
        raise CellError(cause, remedy, row=pc.index(cells.is_null(), True).as_py(), column=index)
    try:
        return cells.cast(pa.from_numpy_dtype(dtype)).to_numpy()
    except pa.ArrowInvalid as error:
        cause = f"this or a later cell is no {dtype} ({error})."
        raise CellError(cause, remedy, row=0, column=index) from error


def surplus_of_numbers(batch: Any) -> Any:
    """Estimate by how much numbers outnumber words in each column."""
    step = max(1, len(batch) // 100)
    found = numbers.parse_numbers(join_text([join_text([cells])[::step] for cells in batch]))
    # The margin covers sampling error.
    return step * (found.found - 1.25 * found.text).reshape(batch.num_columns, -1).sum(axis=1)


def explain(cell: str, column: Column) -> tuple[str, str | Remedy]:
    """Return the cause for which a cell cannot be used, and the remedy."""
    cell, unit = cell.strip(), column.unit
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
        cause = f"{shown} could be {point:g} or {comma:g}."
        return cause, Remedy("Name the mark with", decimal=...)
    if point is not None or comma is not None:
        return f"{shown} is not a number with this column's decimal mark.", "Correct the cell."
    cause = f"{shown} is not a number."
    if cell.startswith(("<", "≤")):
        below = [f"{cell[0]}*"]
        return cause, Remedy("To take values below a limit as zero, give", na=below, missing="zero")
    if cell.startswith((">", "≥")):
        return cause, Remedy("To take values above a limit as missing, give", na=[f"{cell[0]}*"])
    if re.search(r"\d", cell):
        return cause, "Write the column's cells as plain numbers."
    remedy = Remedy("Correct the cell or, if it means that there is no value, give", na=[cell[:60]])
    return cause, remedy
