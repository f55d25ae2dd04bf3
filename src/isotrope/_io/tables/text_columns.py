"""What a sample says about columns of text: which hold numbers, and with what decimal mark."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._io.tables.numbers import ORNAMENT, Mask, is_missing, matches, parse_numbers

_QUANTITY = r"^\s*[-+−]?\d[\d.,]*\p{Zs}?(?P<unit>[A-Za-zµμ°℃][A-Za-z/²³]{0,7})\s*$"
# Numbers with various other endings, such as 12A and 3rd, are labels.
_KNOWN_UNIT = (
    r"(?i)^([kmµμunc]?(g|m|l|s|v|w|wh|j|pa|hz|mol)|[kmgt]i?b|[mg](hz|w|wh)|lbs?|oz|in|ft|yd|mi|"
    r"min|h|hrs?|k?cal|°[cf]|℃|km/h|m/s|mph|pp[mb]|[mµμun]?g/[dm]?l|usd|eur|gbp|jpy|cny|chf|[ca][au]d)$"
)


@dataclass(frozen=True)
class Census:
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
    whole, long, signed : bool array
        Whether all numbers are plain integers, whether one has 16 digits or more, and whether a
        cell has a currency or percent sign.
    """

    numbers: Any
    texts: Any
    codes: Mask
    lean: Any
    commas: Any
    whole: Mask
    long: Mask
    signed: Mask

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


def census(columns: Sequence[Any]) -> Census:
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
    integers = matches(cells, r"^\s*[-+]?\d+\s*$")
    return Census(
        numbers=numbers,
        texts=count(point.text & comma.text),
        codes=(count(digits) == numbers) & (lossy > np.where(one_width, 0, numbers // 2)),
        lean=count(point.found & comma.text) - count(comma.found & point.text),
        commas=count(matches(cells, ",")),
        whole=(count(integers) == numbers) & (numbers > 0),
        long=count(integers & (lengths >= 16)) > 0,
        signed=count(matches(cells, ORNAMENT)) > 0,
    )


def common_unit(column: Any) -> str | None:
    """Return the unit, such as kg, of a column in which nearly every number is followed by one.

    Of several true units it is the first, so that a cell with another one is refused.
    """
    cells = join_text([column])
    cells = cells.filter(~is_missing(cells))
    units = pc.extract_regex(cells, _QUANTITY).drop_null().field("unit")
    if len(units) <= 0.9 * len(cells):
        return None
    distinct = units.unique()
    return units[0].as_py() if len(distinct) == 1 or matches(distinct, _KNOWN_UNIT).all() else None


def unit_of(cell: str) -> str | None:
    """Return the unit or the currency of one cell."""
    return common_unit(pa.array([cell])) or signs(pa.array([cell]))[0].as_py()


def signs(cells: Any) -> Any:
    """Return the currency or percent sign of each cell, or null."""
    return pc.struct_field(pc.extract_regex(cells, f"(?P<sign>{ORNAMENT})"), "sign")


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
