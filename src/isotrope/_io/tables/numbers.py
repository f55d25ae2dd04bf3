"""Numbers as people write them: 1,234.5 or 1.234,5 or −12 % or ($3) or NA."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

_MISSING = (
    *("", "na", "n/a", "n.a.", "nan", "-nan", "<na>", "null", "none", "missing", "\\n"),
    *("nd", "n.d.", "n.d", "n/d", "n.a", "(na)", "(nd)", "nr", "no data", "not available"),
    *(":", "---", "?", "-", "--", "–", "—", ".", "..", "...", "…"),
    *("#n/a", "#null!", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#spill!", "#calc!"),
)
ORNAMENT = r"(?:[A-Z]{0,2}\p{Sc}|%)"
_SPACE = r"[\p{Zs}\t]"
# Cells that cannot be numbers: most words, dates and times, and lists.
_WORDS = r"[a-cghj-mo-su-xz:/;|]|\d-\d|^[^\d]*[^\dfFyY]$"
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class Numbers:
    """What each of some cells of text holds: a number, nothing, or else other text.

    `values` is NaN wherever there is no number. Where all are `plain`, none has a currency.
    """

    values: NDArray[np.float64]
    text: Mask
    plain: bool = False

    @property
    def found(self) -> Mask:
        """Which cells hold a number."""
        return ~np.isnan(self.values)


def parse_numbers(cells: Any, decimal: str | None, *, truths: bool = False) -> Numbers:
    """Read an Arrow array of strings, whose decimal mark is ".", "," or unknown.

    Under an unknown mark, a cell such as 1,234 that has two readings counts as text.
    With `truths`, true and false are 1 and 0.
    """
    numbers = _by_either_mark(cells) if decimal is None else _by_mark(cells, decimal)
    if not (truths and numbers.text.any()):
        return numbers
    true, false = (matches(cells, rf"(?i)^\s*{word}\s*$") for word in ("true", "false"))
    return Numbers(np.where(true | false, true, numbers.values), numbers.text & ~true & ~false)


def _by_mark(cells: Any, decimal: str) -> Numbers:
    written, cells = cells, translate(cells, b".,", b",.") if decimal == "," else cells
    # Arrow is slow to fail, so try it only where a spread of the cells is plain.
    if matches(cells.take(np.arange(0, len(cells), 97)), _PLAIN).all():
        with suppress(pa.ArrowInvalid):
            return Numbers(_floats(cells), np.zeros(len(cells), bool), plain=True)
    # Only the few cells that are not plain pay for the slow reading.
    plain = matches(cells, _PLAIN)
    values = np.full(len(cells), np.nan)
    values[plain] = _floats(cells.filter(plain))
    filled = ~plain
    filled[~plain] = ~is_missing(written.filter(~plain))
    hopeful = filled.copy()
    hopeful[filled] = ~matches(cells.filter(filled), _WORDS)
    values[hopeful] = _formatted(cells.filter(hopeful))
    return Numbers(values, filled & np.isnan(values), plain=not hopeful.any())


def is_missing(cells: Any) -> Mask:
    """Which cells are empty, or say that there is no value."""
    words = pc.ascii_lower(pc.utf8_trim_whitespace(cells.fill_null("")))
    return _mask(pc.is_in(words, pa.array(_MISSING)))


def without_markers(cells: Any, markers: Sequence[str]) -> Any:
    """Empty the cells of text that hold one of the user's markers, in any letter case."""
    if not markers:
        return cells
    words = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    marked = pc.is_in(words, pa.array([marker.strip().lower() for marker in markers]))
    return pc.if_else(marked, pa.scalar(None, cells.type), cells)


def blank_markers(values: Any, markers: Sequence[str]) -> Any:
    """Return floats with NaN for each that equals a marker, as -999.0 equals "-999"."""
    if not markers:
        return values
    numbers = parse_numbers(pa.array(markers), None).values
    with np.errstate(over="ignore"):  # A float32 column holds -99.9 as float32 rounds it.
        return np.where(np.isin(values, numbers.astype(values.dtype)), np.nan, values)


def _formatted(cells: Any) -> NDArray[np.float64]:
    cells = pc.utf8_trim_whitespace(cells)
    if matches(cells, _PLAIN).all():
        return _floats(cells)
    percent = _mask(pc.match_substring(cells, "%"))
    for pattern, replacement in (
        ("[−–]", "-"),
        (rf"^([-+(]?){_SPACE}*{ORNAMENT}{_SPACE}*|{_SPACE}*{ORNAMENT}(\)?)$", r"\1\2"),
        (r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2"),
        (r"^([-+]?\d*\.\d+)[dD]([-+]\d+)$", r"\1e\2"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    mark = r"[,'’\p{Zs}]"
    grouped = rf"^[-+]?[1-9](\d{{0,2}}({mark}\d{{3}})+|\d?(,\d\d)+,\d{{3}})(\.\d*)?$"
    valid = matches(cells, rf"{_PLAIN}|{grouped}|^(?i:[-+]?inf(inity)?)$")
    values = np.full(len(cells), np.nan)
    values[valid] = _floats(pc.replace_substring_regex(cells.filter(valid), mark, ""))
    values[percent] /= 100
    return values


def _by_either_mark(cells: Any) -> Numbers:
    point = _by_mark(cells, ".")
    if not matches(cells, "[.,]").any():
        return point
    comma = _by_mark(cells, ",")
    doubtful = point.found & comma.found & (point.values != comma.values)
    values = np.where(doubtful, np.nan, np.where(point.found, point.values, comma.values))
    return Numbers(values, doubtful | (point.text & comma.text))


def translate(cells: Any, old: bytes, new: bytes) -> Any:
    """Replace ASCII characters byte for byte, which is safe in UTF-8."""
    cells = pa.concat_arrays([cells.cast(pa.large_string())])  # A slice sheds the rest.
    validity, offsets, data = cells.buffers()
    swapped = (data.to_pybytes() if data else b"").translate(bytes.maketrans(old, new))
    buffers = [validity, offsets, pa.py_buffer(swapped)]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)


def _floats(cells: Any) -> NDArray[np.float64]:
    return np.asarray(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))


def matches(cells: Any, pattern: str) -> Mask:
    """Which cells hold the regular expression."""
    return _mask(pc.match_substring_regex(cells, pattern))


def _mask(flags: Any) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))
