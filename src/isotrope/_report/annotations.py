"""What names each row, and what colours it.

Pages and logs get passed on, and a table's other text may be private. So unless the user chooses a
column, a row is named only by its row name, an id or the first column, and never by an address.
"""

import os
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._api.words import WHOLE, shown
from isotrope._backends import backend_of
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import align
from isotrope._core.rows import Block, Rows
from isotrope._io.containers.frames import in_row_order, is_instance
from isotrope._io.tables.roles import is_label

_ROWS_TO_JUDGE = 200
_ADDRESS = re.compile(r"\S@[\w-]+\.\w")
_ADDRESS_COLUMN = re.compile(r"(?i)e.?mail|address|phone")
# Readers carry dates along as they do ids, but one may be a date of birth.
_DATE_COLUMN = re.compile(r"(?i)(date|datetime|timestamp)\s*$")


class Cells:
    """The cells of the column that an option names, or the values that it holds, as text.

    `name` is that of the column, if it has one.
    """

    def __init__(self, choice: Any, data: Any, rows: Rows, option: str) -> None:
        self.name, self._option = "", option
        self._values: NDArray[Any] | None = None
        self._position: int | None = None
        self._n_carried = len(rows.carried_names)
        names, index = (*rows.carried_names, *(rows.layout.names or ())), _index_of(data)
        levels = () if index is None else index.names
        if isinstance(choice, str) and choice not in names and choice in levels:
            choice = index.get_level_values(choice)
        if isinstance(choice, str):
            if not names:
                raise IsotropeError(
                    f'These data have no named columns, so no column "{choice}" for {option}.',
                    f"Use a table, or from Python give {option} one value for each row.",
                )
            self._position = align([choice], names, "The table")[0]
            self.name = shown(names[self._position], WHOLE)
        elif choice is not None:
            self._values = backend_of(choice).to_numpy(in_row_order(choice, data, option))
            if np.ma.is_masked(choice):
                self._values = np.where(choice.mask, "", self._values.astype(str))
            self.name = shown(getattr(choice, "name", None) or "", WHOLE)
            self.check_count(rows.n_rows)

    def check_count(self, n_rows: int | None) -> None:
        """Refuse values that do not pair off with this many rows."""
        values = self._values
        if values is not None and (values.ndim != 1 or n_rows not in (None, len(values))):
            raise IsotropeError(
                f"{self._option} has shape {values.shape}, which does not match the rows.",
                "Give the name of a column, or one value for each row.",
            )

    def of(self, block: Block, chosen: NDArray[np.intp]) -> NDArray[np.object_]:
        """Return the cells of some rows of a block. A missing one is empty."""
        if self._values is not None:
            self.check_count(max(len(self._values), block.start + block.values.shape[0]))
            cells = list(self._values[block.start + chosen])
        elif self._position is None:
            cells = [None] * len(chosen)
        elif self._position < self._n_carried:
            cells = [block.carried.column(self._position)[row].as_py() for row in chosen.tolist()]
        else:
            values = backend_of(block.values).to_numpy(block.values)
            cells = list(values[chosen, self._position - self._n_carried])
        return np.array(list(map(_text, cells)), object)


class RowNames(Cells):
    """The rows' names: as `label` chooses them, else by the rule above, else their numbers.

    `carried` is that of the first block. `source` says where the names come from, or is None for
    numbers.
    """

    def __init__(self, label: Any, data: Any, rows: Rows, carried: Any) -> None:
        # Rows of files have the numbers that `isotrope outliers` gives them.
        first = data[0] if isinstance(data, list | tuple) else data
        self._first_row = int(isinstance(first, str | os.PathLike | Rows))
        self._is_default, self._numbers = label is None, None
        if label is None and (index := _index_of(data)) is not None:
            if index.dtype.kind in "iu" and index.name is None:
                self._numbers = index
            elif not _is_private(str(index.names), list(index[:_ROWS_TO_JUDGE])):
                label = index
        if label is False or (isinstance(label, str) and label.lower() in ("none", "")):
            label = None
        elif label is None and (column := naming_column(rows, carried)) is not None:
            label = rows.carried_names[column]
        super().__init__(label, data, rows, "label")
        self.source = None
        if isinstance(label, str):
            self.source = f'the column "{self.name}"' if label else "their row names"
        elif label is not None:
            self.source = "the frame’s index" if self._is_default else "the values given"
        self.name = self.name or "Label"

    def of(self, block: Block, chosen: NDArray[np.intp]) -> NDArray[np.object_]:
        """Return the names of some rows of a block."""
        cells = super().of(block, chosen)
        names = map(unless_address, cells) if self._is_default else cells
        pairs = zip(names, self.numbers(block.start + chosen), strict=True)
        return np.array([shown(name or f"row {number}", WHOLE) for name, number in pairs], object)

    def numbers(self, places: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the numbers that the user knows these rows by."""
        if self._numbers is None:
            return places + self._first_row
        return np.array(self._numbers[places])


def naming_column(rows: Rows, carried: Any) -> int | None:
    """Return which of a block's carried columns names the rows by default, if any does."""
    for column, name in enumerate(rows.carried_names):
        if (column == 0 and rows.schema.carries_first) or (
            is_label(name) and not _DATE_COLUMN.search(name)
        ):
            cells = carried.column(column)[:_ROWS_TO_JUDGE].to_pylist()
            if 2 * len(set(map(str, cells))) > len(cells) and not _is_private(name, cells):
                return column
    return None


def unless_address(text: str) -> str:
    """Blank an address that turns up below the rows by which its column was judged."""
    return "" if _ADDRESS.search(text) else text


def _text(cell: Any) -> str:
    text = str(cell).strip()[:WHOLE]
    if cell is None or text in ("nan", "<NA>", "NaT"):
        return ""
    return text.removesuffix(".0") if isinstance(cell, float | np.floating) else text


def _is_private(name: str, cells: list[Any]) -> bool:
    return bool(_ADDRESS_COLUMN.search(name)) or any(_ADDRESS.search(str(cell)) for cell in cells)


def _index_of(data: Any) -> Any:
    return data.index if is_instance(data, "pandas", "DataFrame") else None
