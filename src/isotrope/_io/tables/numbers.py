"""Numbers as people write them: 1,234.5 or 1.234,5 or −12 % or ($3) or NA."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

MISSING_WORDS = frozenset({
    *("", "na", "n/a", "n.a.", "nan", "-nan", "<na>", "null", "none", "missing", "\\n"),
    *("nd", "n.d.", "n.d", "n/d", "n.a", "(na)", "(nd)", "nr", "no data", "not available"),
    *(":", "---", "?", "-", "--", "–", "—", ".", "..", "...", "…"),
    *("#n/a", "#null!", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#spill!", "#calc!"),
})  # fmt: skip
PLAIN = r"^[-+]?(\d+[{0}]?\d*|[{0}]\d+)([eE][-+]?\d+)?$"
# The mark in 1,234 may stand for decimals or for thousands.
AMBIGUOUS = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}[^\d.,]*$"
SYMBOL = r"[A-Z]{0,2}[$¢-¥֏؋৲৳฿៛₠-⃀﷼＄￠￡￥￦]|%"
_FORMATTED = re.compile(
    rf"([-+(]?)\s*({SYMBOL})?\s*([-+(]?)([0-9.,]+(?:['’\s]\d[0-9.,]*)*)([eE][-+]?\d+|[dD][-+]\d+)?"
    rf"([-)]?)\s*(?:({SYMBOL})|([A-Za-zµμ°℃][A-Za-z/²³]{{0,7}}))?(\)?)"
)
_INFINITIES = {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")}
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_SEPARATOR = re.compile(r"['’\s]")
_GROUPED = re.compile(
    r"(?:[1-9]\d{0,2}(?:(?:,\d{3})+|(?:['’\s]\d{3})+)|\d+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?|\.\d+"
)
_SWAP_MARKS = str.maketrans(".,", ",.")
_TEXT_TYPES = {pa.string().id, pa.large_string().id, pa.string_view().id}


@dataclass(frozen=True)
class Numbers:
    """What each of some cells holds: a number, a missing value, or other `text`.

    `values` is NaN wherever there is no number. `units` holds each number's unit, currency or
    percent sign, and is None where no cell has one.
    """

    values: NDArray[np.float64]
    text: Mask
    units: Any = None

    @property
    def found(self) -> Mask:
        """Which cells hold a number."""
        return ~np.isnan(self.values)


def parse_numbers(cells: Any, marks: str = ".,", *, with_units: bool = False) -> Numbers:
    """Read an Arrow array of strings, with the first of the decimal `marks` that suits each cell.

    A number before a unit in letters, such as 12 kg, counts as text unless `with_units` is set.
    """
    # Arrow is slow to fail, so a long array is cast whole only if a spread of its cells is plain.
    if marks == "." and len(cells) > 1000 and matches(cells[::97], PLAIN.format(marks)).all():
        with suppress(pa.ArrowInvalid):
            return Numbers(floats(cells), np.zeros(len(cells), bool))
    plain = matches(cells, PLAIN.format(marks))
    values, text = np.full(len(cells), np.nan), np.zeros(len(cells), bool)
    digits = cells.filter(plain)
    values[plain] = floats(digits if marks == "." else translate(digits, b",", b"."))
    if plain.all():
        return Numbers(values, text)
    # The other cells are read one by one, and each spelling only once.
    others = cells.filter(~plain).fill_null("").dictionary_encode()
    index, spellings = others.indices.to_numpy(), others.dictionary.to_pylist()
    numbers, units = zip(*(read_number(cell, marks, with_units) for cell in spellings), strict=True)
    values[~plain] = np.array(numbers, float)[index]
    text[~plain] = np.array([number is None for number in numbers])[index]
    if not any(units):
        return Numbers(values, text)
    all_units = np.full(len(cells), "", object)
    all_units[~plain] = np.array(units, object)[index]
    return Numbers(values, text, all_units)


def read_number(cell: str, marks: str = ".,", with_units: bool = False) -> tuple[float | None, str]:
    """Return a cell's value and its unit. The value is NaN if missing, and None for other text."""
    cell = cell.strip()
    if (word := cell.lower()) in MISSING_WORDS:
        return math.nan, ""
    if not (found := _FORMATTED.fullmatch(cell.replace("−", "-").replace("–", "-"))):
        return float(word) if word in _INFINITIES else None, ""
    first, before, second, digits, exponent, third, after, letters, last = found.groups("")
    sign, unit = _SIGNS.get(first + second + third + last), before or after or letters
    if not sign or (letters and not with_units):
        return None, ""
    for mark in marks:
        number = digits if mark == "." else digits.translate(_SWAP_MARKS)
        if _GROUPED.fullmatch(number):
            number = number.replace(",", "") if "," in number else _SEPARATOR.sub("", number)
            value = sign * float(f"{number}e{exponent[1:]}" if exponent else number)
            return value / 100 if unit == "%" else value, unit
    return None, ""


def decimal_votes(cells: Any) -> Any:
    """Return 1 for each number that only a decimal point explains, -1 for a comma, and else 0."""
    point = matches(cells, r"^[^.]*\.[^.,]*$|^[^.]*,[^.]*,[^.]*$")
    comma = matches(cells, r"^[^,]*,[^.,]*$|^[^,]*\.[^,]*\.[^,]*$")
    return (point.astype(int) - comma) * ~matches(cells, AMBIGUOUS)


def table_decimal(numbers: Any, delimiter: str | None) -> str | None:
    """Return the decimal mark that most of these numbers show, or else the usual one.

    The usual one is the point. It is in doubt, and None is returned, between semicolons, which go
    with decimal commas, and for 1,234 anywhere but between commas.
    """
    numbers = numbers[:: 1 + len(numbers) // 20_000]
    if votes := decimal_votes(numbers).sum():
        return "." if votes > 0 else ","
    return None if delimiter == ";" or (delimiter != "," and matches(numbers, ",").any()) else "."


def is_missing(cells: Any) -> Mask:
    """Which cells are empty, or say that there is no value."""
    words = pc.ascii_lower(pc.utf8_trim_whitespace(cells.fill_null("")))
    return np.asarray(pc.is_in(words, pa.array(list(MISSING_WORDS))))


def without_markers(cells: Any, markers: Sequence[str]) -> Any:
    """Empty the cells that match a marker in any letter case, where * stands for any text.

    A marker of stars alone, as Fortran and Minitab write, stands for itself.
    """
    if not markers:
        return cells
    patterns = (
        re.escape(marker.strip()).replace(r"\*", ".*" if marker.strip("* ") else r"\*")
        for marker in markers
    )
    marked = matches(pc.utf8_trim_whitespace(cells), f"(?is)^({'|'.join(patterns)})$")
    return pc.if_else(marked, pa.scalar(None, cells.type), cells)


def blank_markers(values: Any, markers: Sequence[str]) -> Any:
    """Return floats with NaN for each that equals a marker, as -999.0 equals "-999"."""
    if not markers:
        return values
    numbers = parse_numbers(pa.array(markers)).values
    with np.errstate(over="ignore"):  # A float32 column holds -99.9 as float32 rounds it.
        return np.where(np.isin(values, numbers.astype(values.dtype)), np.nan, values)


def translate(cells: Any, old: bytes, new: bytes) -> Any:
    """Replace ASCII characters byte for byte, which is safe in UTF-8."""
    cells = join_text([cells])  # A slice sheds the rest.
    validity, offsets, data = cells.buffers()
    swapped = (data.to_pybytes() if data else b"").translate(bytes.maketrans(old, new))
    buffers = [validity, offsets, pa.py_buffer(swapped)]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)


def join_text(columns: Sequence[Any]) -> Any:
    """Join Arrow arrays of any string type into one."""
    if not all(pa.types.is_string(column.type) for column in columns):
        columns = [column.cast(pa.large_string()) for column in columns]
    return pa.concat_arrays(columns or [pa.array([], pa.string())])


def is_text(kind: Any) -> bool:
    """Whether an Arrow type is one of the string types."""
    return kind.id in _TEXT_TYPES


def floats(cells: Any) -> NDArray[np.float64]:
    """Convert an Arrow array, with NaN for null."""
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def matches(cells: Any, pattern: str) -> Mask:
    """Which cells hold the regular expression."""
    found = pc.match_substring_regex(cells, pattern)
    return np.asarray(found.fill_null(False) if found.null_count else found, bool)
