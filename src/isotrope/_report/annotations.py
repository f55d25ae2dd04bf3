"""What names each row, and what colours it."""

import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._arrays import library_of
from isotrope._errors import IsotropeError
from isotrope._io.roles import find_columns, is_label
from isotrope._report.words import shown
from isotrope._rows import Block, Rows

_ROWS_TO_JUDGE = 200
_COLUMNS_TO_JUDGE = 20


class Ids:
    """A pandas index, or the carried column that best tells rows apart, or else the position."""

    def __init__(self, data: Any) -> None:
        pandas = sys.modules.get("pandas")
        is_indexed = pandas and isinstance(data, pandas.DataFrame)
        self._index = data.index if is_indexed and data.index.dtype.kind not in "iu" else None
        self._fallback = data.index if is_indexed else None
        self._column: int | None = None
        # Rows of files have the numbers that `isotrope outliers` gives them.
        first = data[0] if isinstance(data, list | tuple) else data
        self._first_row = int(isinstance(first, str | os.PathLike | Rows))

    @property
    def are_names(self) -> bool:
        return self._index is not None or self._column is not None

    def of(self, block: Block, at: NDArray[np.intp]) -> NDArray[np.object_]:
        """Return the ids of some rows of a block."""
        if self._index is not None:
            ids = list(self._index[block.start + at])
        elif self._column is not None:
            ids = block.carried.column(self._column).take(at).to_pylist()
        else:
            places = block.start + at + self._first_row
            ids = [
                f"row {i}" for i in (places if self._fallback is None else self._fallback[places])
            ]
        return np.array([shown("" if each is None else each, 80) for each in ids], object)

    def choose(self, carried: Any) -> None:
        """Pick the column from the first block's carried table."""
        if carried is None:
            return
        head, merits = carried.slice(0, _ROWS_TO_JUDGE), {}
        for at, name in enumerate(head.column_names[:_COLUMNS_TO_JUDGE]):
            cells = [str(cell) for cell in head.column(at).to_pylist()]
            distinct, in_words = len(set(cells)), any(map(str.isalpha, cells[0]))
            could_name = in_words or is_label(name) or cells[0].isdigit()
            if could_name and 2 * distinct > len(cells):
                is_short = sum(map(len, cells)) <= 40 * len(cells)
                merits[at] = (distinct >= 0.9 * len(cells), in_words and is_short, is_label(name))
        self._column = max(merits, key=merits.__getitem__, default=None)


class Colours:
    """The cells of the column that `color` names, or the values that it holds, as text."""

    def __init__(self, color: Any, rows: Rows) -> None:
        self.name = ""
        self._values: NDArray[Any] | None = None
        self._position: int | None = None
        self._n_carried = len(rows.carried_names)
        if isinstance(color, str):
            names = (*rows.carried_names, *(rows.layout.names or ()))
            if not names:
                raise IsotropeError(
                    f'These data have no named columns, so no column "{color}" to colour by.\n'
                    "Use a table, or from Python give color one value for each row."
                )
            self._position = find_columns(names, [color], "The table")[0]
            self.name = shown(names[self._position])
        elif color is not None:
            self._values = library_of(color).to_numpy(color)
            self.name = shown(getattr(color, "name", None) or "")
            self.check_count(rows.n_rows)

    def check_count(self, n_rows: int | None) -> None:
        """Refuse values that do not pair off with this many rows."""
        values = self._values
        if values is not None and (values.ndim != 1 or n_rows not in (None, len(values))):
            raise IsotropeError(
                f"color has shape {values.shape}, which does not match the rows.\n"
                "Give the name of a column, or one value for each row."
            )

    def of(self, block: Block, at: NDArray[np.intp]) -> NDArray[np.object_]:
        """Return the colour values of some rows of a block. A missing one is empty."""
        if self._values is not None:
            self.check_count(max(len(self._values), block.start + block.values.shape[0]))
            cells = list(self._values[block.start + at])
        elif self._position is None:
            cells = [None] * len(at)
        elif self._position < self._n_carried:
            cells = block.carried.column(self._position).take(at).to_pylist()
        else:
            values = library_of(block.values).to_numpy(block.values)
            cells = list(values[at, self._position - self._n_carried])
        texts = ("" if cell is None else str(cell).strip()[:200] for cell in cells)
        return np.array(["" if text in ("nan", "<NA>", "NaT") else text for text in texts], object)
