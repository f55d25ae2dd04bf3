"""What a sample says about columns of text: which hold numbers, and with what decimal mark."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._io.numbers import Mask, is_missing, matches, parse_numbers

_QUANTITY = r"^\s*[-+−]?\d[\d.,]*\p{Zs}?(?P<unit>[A-Za-zµμ°℃][A-Za-z/²³]{0,7})\s*$"


@dataclass(frozen=True)
class Survey:
    """One entry for each column.

    Attributes
    ----------
    numbers, texts : int array
        How many cells hold a number under either decimal mark, and how many hold other text.
    codes : bool array
        Whether the cells are strings of digits that a number would not keep, such as 007.
    lean : int array
        The cells that only a decimal point explains, less those that only a decimal comma does.
    commas : int array
        How many cells hold a comma.
    """

    numbers: Any
    texts: Any
    codes: Mask
    lean: Any
    commas: Any

    @property
    def numeric(self) -> Mask:
        """Whether at least half of what a column holds is numbers."""
        return np.asarray((self.numbers >= np.maximum(self.texts, 1)) & ~self.codes)

    def decimals(self, delimiter: str | None) -> list[str | None]:
        """Each column's decimal mark: its own, or else that of the table, or else the usual one.

        The usual one is the point. It is in doubt between semicolons, which go with decimal
        commas, and for 1,234 anywhere but between commas.
        """
        doubt = delimiter == ";" or (delimiter != "," and self.commas[self.numeric].any())
        marks = {1: ".", -1: ",", 0: None if doubt else "."}
        overall = np.sign(self.lean[self.numeric].sum())
        return [marks[sign or overall] for sign in np.sign(self.lean).tolist()]


def survey(columns: Sequence[Any]) -> Survey:
    """Look over Arrow arrays of strings, all in one go because there may be thousands."""
    cells = join_text(columns)
    owner = np.repeat(np.arange(len(columns)), [len(column) for column in columns])

    def count(chosen: Mask) -> Any:
        return np.bincount(owner[chosen], minlength=len(columns))

    point, comma = parse_numbers(cells, "."), parse_numbers(cells, ",")
    numbers = count(point.found | comma.found)
    digits = matches(cells, r"^\d+$")
    lengths = pc.binary_length(cells).fill_null(0).to_numpy()
    widest = np.zeros(len(columns), int)
    np.maximum.at(widest, owner[digits], lengths[digits])
    one_width = count(digits & (lengths == widest[owner])) == numbers
    lossy = count(matches(cells, r"^(0\d+|\d{17,})$"))
    return Survey(
        numbers=numbers,
        texts=count(point.text & comma.text),
        codes=(count(digits) == numbers) & (lossy > np.where(one_width, 0, numbers // 2)),
        lean=count(point.found & comma.text) - count(comma.found & point.text),
        commas=count(matches(cells, ",")),
    )


def common_unit(column: Any) -> str | None:
    """Return the unit, such as kg, that follows a number in nearly every cell of a column."""
    cells = join_text([column])
    cells = cells.filter(~is_missing(cells))
    units = pc.extract_regex(cells, _QUANTITY).drop_null().field("unit")
    nearly_all = len(units) > 0.9 * len(cells)
    return units[0].as_py() if nearly_all and len(units.unique()) == 1 else None


def without_unit(cells: Any, unit: str | None) -> Any:
    """Remove a unit from the end of each cell that has it."""
    if unit is None:
        return cells
    return pc.replace_substring_regex(join_text([cells]), rf"(\d)\p{{Zs}}?{unit}\s*$", r"\1")


def join_text(columns: Sequence[Any]) -> Any:
    """Join Arrow arrays of any string type into one."""
    if not all(pa.types.is_string(column.type) for column in columns):
        columns = [column.cast(pa.large_string()) for column in columns]
    return pa.concat_arrays(columns or [pa.array([], pa.string())])
