"""Numbers as people write them: 1,234.5 or 1.234,5 or −12 % or ($3) or NA."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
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
    # One cell is read for all that have its form.
    others = cells.filter(~plain)
    alike = forms_of(others).dictionary_encode()
    index, forms = alike.indices.to_numpy(), alike.dictionary.to_pylist()
    numbers, units = zip(*(read_number(form, marks, with_units) for form in forms), strict=True)
    divisors = np.array(list(map(_divisor, forms, numbers)))[index]
    read, is_exact = np.array(numbers, float)[index], ~np.isnan(divisors)
    if (rest := np.isfinite(read) & ~is_exact).any():
        singles = others.filter(rest).tolist()
        read[rest] = [read_number(cell, marks, with_units)[0] for cell in singles]
    if is_exact.any():
        digits = pc.replace_substring_regex(others.filter(is_exact), r"\D+", "")
        read[is_exact] = floats(digits) / divisors[is_exact]
    values[~plain] = read
    text[~plain] = np.array([number is None for number in numbers])[index]
    if not any(units):
        return Numbers(values, text)
    all_units = np.full(len(cells), "", object)
    all_units[~plain] = np.array(units, object)[index]
    return Numbers(values, text, all_units)


def _divisor(form: str, value: float | None) -> float:
    """Return the signed power of ten that turns a cell's digits into its value exactly, or NaN."""
    if not value or not math.isfinite(value) or re.search(r"[\d.,][eEdD][-+−–]?\d", form):
        return math.nan
    if len(digits := re.sub(r"\D", "", form)) > 15 or not digits.isascii():
        return math.nan
    return math.copysign(10.0 ** round(math.log10(int(digits) / abs(value))), value)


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


def decimal_mark(numbers: Iterable[str] | Counter[str]) -> str | None:
    """Return the decimal mark that most of these numbers show, if any does."""
    votes = 0
    for number, count in Counter(numbers).items():
        if (marks := re.findall("[.,]", number)) and not re.match(AMBIGUOUS, number):
            # The last mark is the decimal one, unless it is repeated.
            votes += count if (marks[-1] == ".") == (marks.count(marks[-1]) == 1) else -count
    return None if votes == 0 else "." if votes > 0 else ","


def usual_decimal(numbers: Iterable[str], delimiter: str | None) -> str | None:
    """Return the decimal mark of numbers that show none, which is the point unless it is in doubt.

    It is between semicolons, which go with decimal commas, and for 1,234 except between commas.
    """
    return None if delimiter == ";" or (delimiter != "," and "," in "".join(numbers)) else "."


def values_of(cells: Any, marks: str, *, with_units: bool = False) -> NDArray[np.float64]:
    """Return the values of an array of numbers or of text, with NaN where there is no number."""
    if is_text(cells.type):
        return parse_numbers(join_text([cells]), marks, with_units=with_units).values
    return floats(cells)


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
    numbers = np.array([read_number(marker)[0] for marker in markers], float)
    with np.errstate(over="ignore"):  # A float32 column holds -99.9 as float32 rounds it.
        return np.where(np.isin(values, numbers.astype(values.dtype)), np.nan, values)


def forms_of(cells: Any) -> Any:
    """Make cells that differ only in their digits equal, because they are written alike."""
    # Zeros stay, because 0,123 and 007 are not written as 1,123 and 117 are.
    return translate(cells.fill_null(""), b"23456789", b"11111111")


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


def is_number(kind: Any) -> bool:
    """Whether an Arrow type holds single numbers or truth values."""
    is_plain = pa.types.is_floating(kind) or pa.types.is_integer(kind)
    return bool(is_plain or pa.types.is_boolean(kind) or pa.types.is_decimal(kind))


def floats(cells: Any) -> NDArray[np.float64]:
    """Convert an Arrow array, with NaN for null."""
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def matches(cells: Any, pattern: str) -> Mask:
    """Which cells hold the regular expression."""
    found = pc.match_substring_regex(cells, pattern)
    return np.asarray(found.fill_null(False) if found.null_count else found, bool)


def rare_matches(cells: Any, pattern: str) -> Mask:
    """Do as `matches` for a chunked column. One search of its joined text mostly settles it."""
    if len(cells) > 1000 and cells.num_chunks == 1:
        whole = pa.ListArray.from_arrays([0, len(cells)], cells.chunk(0))
        if not matches(pc.binary_join(whole, "\n"), f"(?m){pattern}")[0]:
            return np.zeros(len(cells), bool)
    return matches(cells, pattern)
