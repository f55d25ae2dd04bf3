"""What each column of an Arrow table holds, judged by its first cells, and its values."""

import math
import re
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.errors import Remedy
from isotrope._base.options import ReadOptions
from isotrope._io.tables import numbers
from isotrope._io.tables.numbers import blank_markers, is_text, join_text, matches, read_number
from isotrope._io.tables.roles import Verdict, judge_leading, named_as_labels
from isotrope._io.tables.table import CellError, Table
from isotrope._io.tables.vectors import buried_length, written_length

_SAMPLE_CELLS = 100_000
_LONGEST_NUMBER = 100
_MOST_PLACEHOLDERS = 5
_MOST_LEADING = 4
# Numbers with various other endings, such as 12A and 3rd, are labels.
_KNOWN_UNIT = re.compile(
    r"(?i)[kmµμunc]?(g|m|l|s|v|w|wh|j|pa|hz|mol)|[kmgt]i?b|[mg](hz|w|wh)|lbs?|oz|in|ft|yd|mi|min|"
    r"h|hrs?|k?cal|°[cf]|℃|km/h|m/s|mph|pp[mb]|[mµμun]?g/[dm]?l|usd|eur|gbp|jpy|cny|chf|[ca][au]d"
)
_AFFIXED = re.compile(
    r"([^\d.,]{1,4}?)?[-+]?(\d[\d,]*)?\.?\d+([eE][-+]?\d+)?"
    r"([^\d.,]{1,9}|[a-z]+1| ?(±|\+/-|[(\[]|[x×] ?10).{1,20})?"
)
# What tells such cells from labels like w1 and 12A: a comparison, a magnitude, a mark, a fraction.
_MEASURED = re.compile(
    r"[<>≤≥~≈]=? ?[-\d.,eE]+$|[^\w<>=]?[\d,]+ ?([kKM]|bn|[*†]+|,\d+\+|±.*)$|(.*\W)?\d+\.\d"
)


@dataclass(slots=True)
class Column:
    """What a column is taken for and, if it is stored as text, how its numbers are written.

    Attributes
    ----------
    decimal : str or None
        None where the decimal mark is in doubt.
    unit : str or None
        What goes with each number: a unit such as kg, a currency or a percent sign.
    first_word : str or None
        Where words may only stand in for numbers that come later.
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
    first_word: str | None = None
    long: bool = False
    length: int | None = None
    buried: int = 0

    def values(self, cells: Any) -> Any:
        """Return the values of some cells, with NaN for those that are not numbers."""
        return numbers.values_of(cells, self.decimal or ".,", with_units=bool(self.unit))


def describe_columns(
    table: Table, names: Sequence[str], candidates: Set[int], options: ReadOptions
) -> list[Column]:
    """Describe every column. Those that are not `candidates` for features count as labels."""
    types = table.schema.types
    columns = [Column(Verdict.LABEL, table.decimal, pa.types.is_integer(kind)) for kind in types]
    labels = named_as_labels(names) & candidates if options.columns is None else set()
    sampled = set(labels)
    for index in candidates:
        kind, column = types[index], columns[index]
        column.verdict = Verdict.QUANTITY if numbers.is_number(kind) else Verdict.TEXT
        is_unread = column.verdict == Verdict.TEXT and (is_text(kind) or "list<" in str(kind))
        if is_unread or (column.whole and kind.bit_width == 64):
            sampled.add(index)
    finds_index = table.in_file and options.columns is None
    sampled.update(_leading(columns, candidates - labels) if finds_index else ())
    samples = _first_cells(table, sorted(sampled), labels, options.na)

    written: Counter[str] = Counter()
    for index, cells in samples.items():
        if is_text(types[index]):
            written.update(_describe_text(columns[index], cells))
    usual = table.decimal or numbers.decimal_mark(written)
    usual = usual or numbers.usual_decimal(written, options.delimiter)
    for column in columns:
        column.decimal = options.decimal or column.decimal or usual
    for index, cells in samples.items():
        column = columns[index]
        if column.verdict == Verdict.TEXT:
            column.buried = buried_length(cells)
        if column.whole:
            _describe_integers(column, cells)
        if index in labels:
            values = column.values(cells) if column.verdict == Verdict.QUANTITY else np.empty(0)
            if not (values[np.isfinite(values)] % 1).any():
                column.verdict = Verdict.LABEL

    if finds_index:
        leading = [index for index in _leading(columns, candidates) if index in samples]
        first = {names[index]: columns[index].values(samples[index]) for index in leading}
        for index, verdict in zip(leading, judge_leading(first), strict=False):
            # Where the samples are columns, a short axis is likely.
            is_doubtful = verdict == Verdict.EVEN and options.transpose
            columns[index].verdict = Verdict.DOUBT if is_doubtful else verdict
    return columns


def _leading(columns: Sequence[Column], candidates: Set[int]) -> list[int]:
    numeric = [index for index, column in enumerate(columns) if column.verdict == Verdict.QUANTITY]
    return [index for index in numeric if index in candidates][:_MOST_LEADING]


def _describe_text(column: Column, sample: Any) -> Counter[str]:
    """Judge a column of text, and return the forms of its numbers."""
    starts = pc.utf8_slice_codeunits(join_text([sample]), 0, _LONGEST_NUMBER)
    forms = numbers.forms_of(cells := pc.utf8_trim_whitespace(starts)).to_pylist()
    plain, lettered, words, units = Counter[str](), Counter[str](), Counter[str](), {}
    for form, count in Counter(forms).items():
        value, units[form] = read_number(form, with_units=True)
        if value is None:
            words[form] = count
        elif units[form] and not re.fullmatch(numbers.SYMBOL, units[form]):
            words[form] = lettered[form] = count
        elif not math.isnan(value):
            plain[form] = count
    column.decimal = numbers.decimal_mark(plain + lettered) or column.decimal
    column.whole = bool(plain) and all(re.fullmatch(r"[-+]?\d+", form) for form in plain)
    if plain.total() >= max(words.total(), 1):
        column.verdict = Verdict.QUANTITY
        column.unit = next(filter(None, map(units.get, plain)), None)
    else:
        column.length = written_length(sample)
        share = lettered.total() / max(1, plain.total() + words.total())
        if unit := _common_unit([units[form] for form in lettered], share):
            column.verdict, column.unit = Verdict.QUANTITY, unit
        elif _are_affixed(words, plain):
            column.verdict = Verdict.AFFIXED
        elif words and (plain or (~numbers.is_missing(cells.unique())).sum() <= _MOST_PLACEHOLDERS):
            column.first_word = cells[forms.index(next(iter(words)))].as_py()
    if _are_codes(plain):
        column.verdict, column.first_word = Verdict.LABEL, None
    return lettered + plain if column.verdict == Verdict.QUANTITY else lettered


def _are_codes(forms: Counter[str]) -> bool:
    """Whether these are digits that a number would not keep, such as 007."""
    lossy = sum(count for form, count in forms.items() if re.fullmatch(r"0\d+|\d{17,}", form))
    has_one_width = len(set(map(len, forms))) == 1
    return all(map(str.isdigit, forms)) and lossy > (0 if has_one_width else forms.total() // 2)


def _common_unit(units: list[str], share: float) -> str | None:
    """Return the unit, such as kg, of a column in which nearly every number is followed by one.

    Of several true units it is the first, so that a cell with another one is refused.
    """
    is_unit = len(set(units)) == 1 or all(map(_KNOWN_UNIT.fullmatch, units))
    # Beside 1.2M, a plain 950 is not in millions.
    least = 1 if {*units} & {"k", "K", "M", "B"} else 0.9
    return units[0] if is_unit and share >= least else None


def _are_affixed(words: Counter[str], plain: Counter[str]) -> bool:
    """Whether a column is mostly numbers, once those with an unread prefix or suffix count.

    So do one or two words that stand in for most values of a column of fractions, such as <LOD.
    """
    fractions = sum(count for form, count in plain.items() if re.search(r"[.,]\d", form))
    if len(words) <= 2 < fractions:
        return True
    affixed = Counter({word: count for word, count in words.items() if _AFFIXED.fullmatch(word)})
    measured = sum(count for word, count in affixed.items() if _MEASURED.match(word))
    return plain.total() + 2 * affixed.total() > words.total() and 3 * measured > affixed.total()


def _describe_integers(column: Column, sample: Any) -> None:
    sizes = np.abs(column.values(sample))
    sizes = np.sort(sizes[np.isfinite(sizes)])
    if not len(sizes) or sizes[-1] <= 2**53:
        return
    # Rounding is harmless unless the values lie close together, far from zero.
    column.long = bool(2 * sizes[len(sizes) // 4] > sizes[3 * len(sizes) // 4] > 2**53)
    if column.long or not is_text(sample.type):
        column.verdict = Verdict.LONG


def _first_cells(
    table: Table, wanted: list[int], labels: Set[int], markers: Sequence[str]
) -> dict[int, Any]:
    """Return some cells of each column, from its first value on.

    A column is read for as long as it stays empty, unless it is one of the `labels`.
    """
    samples, unseen = dict.fromkeys(wanted, pa.array([], pa.string())), set(wanted)
    size = min(max(_SAMPLE_CELLS // max(1, len(wanted)), 20), 5000)
    for batch in filter(len, table.select(max(size, 1000), wanted)) if wanted else ():
        for index, cells in zip(wanted, batch.columns, strict=True):
            if index in unseen:
                is_marked = markers and is_text(cells.type)
                shown = numbers.without_markers(join_text([cells]), markers) if is_marked else cells
                empty = _empty_cells(shown)
                samples[index] = shown[int(empty.argmin()) :][:size]
                if not empty.all() or index in labels:
                    unseen.remove(index)
        if not unseen:
            break
    return samples


def _empty_cells(cells: Any) -> Any:
    """Which texts or lists are missing, as far as it takes to find one that is not."""
    if is_text(cells.type) and (cells[0].as_py() or "").strip().lower() in numbers.MISSING_WORDS:
        return numbers.is_missing(join_text([cells]))
    return np.asarray(cells.is_null() if pa.types.is_nested(cells.type) else [False])


def to_matrix(
    batch: Any, columns: Sequence[Column], dtype: np.dtype[Any], markers: Sequence[str]
) -> Any:
    """Return the values of a record batch of features. `markers` also mean "missing"."""
    if dtype.kind != "f":
        exact = [_integers(batch, index, dtype, markers) for index in range(len(columns))]
        return np.array(exact).T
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
    wrong = wrong if decimal else wrong | matches(cells, numbers.AMBIGUOUS)
    wrong = wrong.reshape(len(group), -1)
    if parsed.units is not None:
        all_units = parsed.units.reshape(wrong.shape)
        for index, units, flags in zip(group, all_units, wrong, strict=True):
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
        cause = f"{shown} is not in {unit}, as the first value is."
        return cause, "Convert the column to one unit."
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
