"""What each column of an Arrow table holds, judged by its type, its name and its first cells."""

import re
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.options import ReadOptions
from isotrope._io.tables.index_columns import judge_leading
from isotrope._io.tables.numbers import (
    MISSING_WORDS,
    Mask,
    decimal_votes,
    floats,
    is_missing,
    is_text,
    join_text,
    matches,
    parse_numbers,
    table_decimal,
    without_markers,
)
from isotrope._io.tables.roles import Verdict, named_as_labels
from isotrope._io.tables.vectors import buried_length, written_length

Select = Callable[[int, Sequence[int]], Iterator[Any]]

_SAMPLE_CELLS = 100_000
_LONGEST_NUMBER = 100
_MOST_PLACEHOLDERS = 5
_MOST_LEADING = 4
# Numbers with various other endings, such as 12A and 3rd, are labels.
_KNOWN_UNIT = re.compile(
    r"(?i)[kmµμunc]?(g|m|l|s|v|w|wh|j|pa|hz|mol)|[kmgt]i?b|[mg](hz|w|wh)|lbs?|oz|in|ft|yd|mi|min|"
    r"h|hrs?|k?cal|°[cf]|℃|km/h|m/s|mph|pp[mb]|[mµμun]?g/[dm]?l|usd|eur|gbp|jpy|cny|chf|[ca][au]d"
)
_AFFIXED = re.compile(r"([^\d.,]{1,4}?)?[-+]?(\d[\d,]*)?\.?\d+([eE][-+]?\d+)?([^\d.,]{1,9})?")
# What tells such cells from labels like w1 and 12A: a comparison, a magnitude, a mark, a fraction.
_MEASURED = re.compile(r"[<>≤≥~≈]=? ?[-\d.,eE]+$|[^\w<>=]?[\d,]+ ?([kKM]|bn|[*†]+)$|(.*\W)?\d+\.\d")


@dataclass
class Column:
    """What a column is taken for and, if it is stored as text, how its numbers are written.

    Attributes
    ----------
    decimal : str or None
        None where the decimal mark is in doubt.
    unit : str or None
        What goes with each number: a unit such as kg, a currency or a percent sign.
    words : (int, str) or None
        The first word and its row, where words may only stand in for numbers that come later.
    whole, long : bool
        Whether it holds integers, and whether float64 would round away their differences.
    length : int or None
        That of vectors written as text.
    buried : int
        That of vectors in a form that is not read, or 0.
    """

    verdict: Verdict
    decimal: str | None
    whole: bool
    unit: str | None = None
    words: tuple[int, str] | None = None
    long: bool = False
    length: int | None = None
    buried: int = 0

    def numbers(self, cells: Any) -> Any:
        """Return the values of some cells, with NaN for those that are not numbers."""
        if not is_text(cells.type):
            return floats(cells)
        marks = self.decimal or ".,"
        return parse_numbers(join_text([cells]), marks, with_units=bool(self.unit)).values


def describe_columns(
    names: Sequence[str],
    types: Sequence[Any],
    candidates: Set[int],
    select: Select,
    options: ReadOptions,
    *,
    decimal: str | None,
    find_index: bool,
) -> list[Column]:
    """Describe every column. Those that are not `candidates` for features count as labels.

    `decimal` is the table's decimal mark, if its reader has found one.
    """
    columns = [
        Column(
            Verdict.QUANTITY if is_number(kind) else Verdict.TEXT,
            decimal,
            pa.types.is_integer(kind),
        )
        for kind in types
    ]
    others = [index for index in sorted(candidates) if columns[index].verdict == Verdict.TEXT]
    texts = [index for index in others if is_text(types[index])]
    nested = [index for index in others if "list<" in str(types[index])]
    wide = [index for index in candidates if columns[index].whole and types[index].bit_width == 64]
    labels = named_as_labels(names) & candidates if options.columns is None else set()
    # Only the cells of a type that can hold fractions need a look.
    unsure = [index for index in labels if is_number(types[index]) and not columns[index].whole]
    leading = _leading(columns, candidates - labels) if find_index else []
    wanted = sorted({*texts, *wide, *leading, *nested, *unsure})
    starts, samples = _first_cells(wanted, candidates - labels, select, options.na)
    if texts:
        _describe_text(columns, {index: samples[index] for index in texts}, starts, options)
    for index in (*texts, *nested):
        if columns[index].verdict == Verdict.TEXT:
            columns[index].buried = buried_length(samples[index])
    for index in wide:
        _describe_integers(columns[index], samples[index])
    for index in labels | (set(range(len(columns))) - candidates):
        may_measure = (
            index in labels and index in samples and columns[index].verdict == Verdict.QUANTITY
        )
        if not (may_measure and _has_fractions(columns[index].numbers(samples[index]))):
            columns[index].verdict = Verdict.LABEL
    if find_index:
        leading = [index for index in _leading(columns, candidates) if index in samples]
        values = [columns[index].numbers(samples[index]) for index in leading]
        verdicts = judge_leading([names[index] for index in leading], values)
        for index, verdict in zip(leading, verdicts, strict=False):
            columns[index].verdict = verdict
    return columns


def is_number(kind: Any) -> bool:
    """Whether an Arrow type holds single numbers or truth values."""
    types = pa.types
    return bool(
        types.is_floating(kind)
        or types.is_integer(kind)
        or types.is_boolean(kind)
        or types.is_decimal(kind)
    )


def _has_fractions(values: Any) -> bool:
    return bool((values[np.isfinite(values)] % 1).any())


def _leading(columns: Sequence[Column], candidates: Set[int]) -> list[int]:
    numeric = [index for index, column in enumerate(columns) if column.verdict == Verdict.QUANTITY]
    return [index for index in numeric if index in candidates][:_MOST_LEADING]


def _describe_text(
    columns: Sequence[Column], samples: dict[int, Any], starts: dict[int, int], options: ReadOptions
) -> None:
    """Look over all columns of text in one go, because there may be thousands."""
    cells = pc.utf8_slice_codeunits(join_text(list(samples.values())), 0, _LONGEST_NUMBER)
    sizes = [len(sample) for sample in samples.values()]
    owner, ends = np.repeat(np.arange(len(samples)), sizes), np.cumsum(sizes)

    def count(chosen: Mask) -> Any:
        return np.bincount(owner, chosen, len(samples))

    parsed = parse_numbers(cells, with_units=True)
    units = np.full(len(cells), "", object) if parsed.units is None else parsed.units
    lettered = parsed.found & (
        parsed.units is not None and matches(pa.array(units), r"^[^\p{Sc}%]+$")
    )
    numbers, words = count(parsed.found & ~lettered), count(parsed.text | lettered)
    digits = matches(cells, r"^\d+$")
    lengths = pc.binary_length(cells).fill_null(0).to_numpy()
    widest = np.zeros(len(samples), int)
    np.maximum.at(widest, owner[digits], lengths[digits])
    # Digits that a number would not keep, such as 007, are codes.
    has_one_width = count(digits & (lengths == widest[owner])) == numbers
    lossy = count(matches(cells, r"^(0\d+|\d{17,})$"))
    are_codes = (count(digits) == numbers) & (lossy > np.where(has_one_width, 0, numbers // 2))
    are_whole = (count(matches(cells, r"^\s*[-+]?\d+\s*$")) == numbers) & (numbers > 0)
    are_long = are_whole & (count(lengths >= 16) > 0)
    is_numeric = numbers >= np.maximum(words, 1)
    votes = count(decimal_votes(cells) * parsed.found) if parsed.found.any() else 0 * numbers
    usual = columns[0].decimal or table_decimal(
        cells.filter(parsed.found & (is_numeric[owner] | lettered)), options.delimiter
    )
    for slot, (index, sample) in enumerate(samples.items()):
        column, own = columns[index], slice(ends[slot] - sizes[slot], ends[slot])
        column.decimal = options.decimal or {1: ".", -1: ",", 0: usual}[np.sign(votes[slot])]
        column.whole = bool(are_whole[slot])
        if is_numeric[slot]:
            column.unit = next(filter(None, units[own][~lettered[own]]), None)
        else:
            column.unit = _common_unit(units[own][lettered[own]], numbers[slot] + words[slot])
            column.length = written_length(sample)
        if are_codes[slot]:
            column.verdict = Verdict.LABEL
        elif is_numeric[slot] or column.unit:
            column.verdict = Verdict.QUANTITY
        elif len(rows := np.flatnonzero((parsed.text | lettered)[own])):
            _describe_words(
                column, cells[own].take(rows), starts[index] + int(rows[0]), numbers[slot]
            )
        if are_long[slot]:
            _describe_integers(column, sample)


def _common_unit(units: Any, n_cells: int) -> str | None:
    """Return the unit, such as kg, of a column in which nearly every number is followed by one.

    Of several true units it is the first, so that a cell with another one is refused.
    """
    is_unit = len(set(units)) == 1 or all(map(_KNOWN_UNIT.fullmatch, set(units)))
    # Beside 1.2M, a plain 950 is not in millions.
    least = n_cells if {*units} & {"k", "K", "M", "B"} else 0.9 * n_cells
    return units[0] if is_unit and len(units) >= max(least, 1) else None


def _describe_words(column: Column, words: Any, first_row: int, n_numbers: int) -> None:
    """Tell labels from numbers that are not read, and from placeholders for later numbers."""
    shown = [word.strip() for word in words[:200].to_pylist()]
    affixed = list(filter(_AFFIXED.fullmatch, shown))
    share = (n_numbers + len(words) * len(affixed) / len(shown)) / (n_numbers + len(words))
    if share > 0.5 and 3 * sum(bool(_MEASURED.match(word)) for word in affixed) > len(affixed):
        column.verdict = Verdict.AFFIXED
    elif (n_numbers or len(words.unique()) <= _MOST_PLACEHOLDERS) and len(
        shown[0]
    ) < _LONGEST_NUMBER:
        column.words = (first_row, shown[0])


def _describe_integers(column: Column, sample: Any) -> None:
    sizes = np.abs(column.numbers(sample))
    sizes = np.sort(sizes[np.isfinite(sizes)])
    if not len(sizes) or sizes[-1] <= 2**53:
        return
    # Rounding is harmless unless the values lie close together, far from zero.
    column.long = bool(2 * sizes[len(sizes) // 4] > sizes[3 * len(sizes) // 4] > 2**53)
    if column.long or not is_text(sample.type):
        column.verdict = Verdict.LONG


def _first_cells(
    wanted: list[int], pursued: Set[int], select: Select, markers: Sequence[str]
) -> tuple[dict[int, int], dict[int, Any]]:
    """Return the row at which each column's sample starts, and the sample.

    A column that is `pursued` is read for as long as it stays empty.
    """
    starts = dict.fromkeys(wanted, 0)
    samples = dict.fromkeys(wanted, pa.array([], pa.string()))
    size = min(max(_SAMPLE_CELLS // max(1, len(wanted)), 20), 5000)
    start, unseen = 0, set(wanted)
    for batch in filter(len, select(max(size, 1000), wanted)) if wanted else ():
        for index, cells in zip(wanted, batch.columns, strict=True):
            if index not in unseen:
                continue
            is_marked = markers and is_text(cells.type)
            sample = without_markers(join_text([cells]), markers) if is_marked else cells
            # A sample that begins at the column's first value says the most.
            first = int(_empty_cells(sample).argmin()) if _begins_empty(sample) else 0
            starts[index], samples[index] = start + first, sample[first : first + size]
        unseen = {index for index in unseen if index in pursued and _begins_empty(samples[index])}
        start += batch.num_rows
        if not unseen:
            break
    return starts, samples


def _empty_cells(cells: Any) -> Any:
    return is_missing(join_text([cells])) if is_text(cells.type) else np.asarray(cells.is_null())


def _begins_empty(cells: Any) -> bool:
    if not is_text(cells.type):
        return pa.types.is_nested(cells.type) and not cells[0].is_valid
    return (cells[0].as_py() or "").strip().lower() in MISSING_WORDS
