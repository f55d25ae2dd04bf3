"""What each column of an Arrow table holds, judged by its type, its name and its first cells."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.options import ReadOptions
from isotrope._io.tables import numbers
from isotrope._io.tables.doubts import are_years, runs_one_way
from isotrope._io.tables.numbers import is_text, join_text
from isotrope._io.tables.roles import Verdict, named_as_labels
from isotrope._io.tables.table import Table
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
# In a few rows, even steps may be chance. Short of many, they may be a series of doses.
_SOME_ROWS, _MANY_ROWS = 5, 20
_AXIS = re.compile(
    r"(?i)([\W_]*|.*[\W_])(year|month|week|day|time|period|step|epoch|frame|channel|row|obs|idx|"
    r"wave ?(length|number)|raman shift|frequency|nm|cm-1|hz)s?([\W_].*)?|t|no\.?|nr\.?|"
    r"(sample|run|trial)[\W_]?(number|no|nr)\.?|date|timestamp|"
)
_CLOCK = re.compile(r"(?i)|date|datetime|timestamp")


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
        column.verdict = Verdict.QUANTITY if is_number(kind) else Verdict.TEXT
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
        for index, verdict in zip(leading, _judge_leading(first), strict=False):
            # Where the samples are columns, a short axis is likely.
            is_doubtful = verdict == Verdict.EVEN and options.transpose
            columns[index].verdict = Verdict.DOUBT if is_doubtful else verdict
    return columns


def is_number(kind: Any) -> bool:
    """Whether an Arrow type holds single numbers or truth values."""
    is_plain = pa.types.is_floating(kind) or pa.types.is_integer(kind)
    return bool(is_plain or pa.types.is_boolean(kind) or pa.types.is_decimal(kind))


def _leading(columns: Sequence[Column], candidates: Set[int]) -> list[int]:
    numeric = [index for index, column in enumerate(columns) if column.verdict == Verdict.QUANTITY]
    return [index for index in numeric if index in candidates][:_MOST_LEADING]


def _describe_text(column: Column, sample: Any) -> Counter[str]:
    """Judge a column of text, and return the forms of its numbers."""
    starts = pc.utf8_slice_codeunits(join_text([sample]), 0, _LONGEST_NUMBER)
    forms = numbers.forms_of(cells := pc.utf8_trim_whitespace(starts)).to_pylist()
    plain, lettered, words, units = Counter[str](), Counter[str](), Counter[str](), {}
    for form, count in Counter(forms).items():
        value, units[form] = numbers.read_number(form, with_units=True)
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


def _judge_leading(columns: Mapping[str, Any]) -> list[Verdict]:
    """Judge the first numeric columns by their first values, as far as they may be an index."""
    verdicts = [Verdict.INDEX] * _date_parts(list(columns.values()))
    for name, values in list(columns.items())[len(verdicts) :]:
        verdict = _judge_index(name, values[np.isfinite(values)])
        if verdict == Verdict.QUANTITY:
            return verdicts
        follows_feature = verdicts and verdicts[-1] < Verdict.DOUBT
        verdicts.append(min(verdict, verdicts[-1]) if follows_feature else verdict)
    # Where every column is as regular, none is there to index the others.
    return [Verdict.FEW] * len(verdicts)


def _judge_index(name: str, values: Any) -> Verdict:
    """Judge whether values only index the rows, as a counter, dates in order or an axis do."""
    if len(values) < 3:
        return Verdict.FEW
    is_named, has_years = bool(_AXIS.fullmatch(name.strip())), are_years(values)
    values = _of_one_unit(values) if has_years else values
    if not (steps := np.diff(values)).all():
        return Verdict.QUANTITY
    is_ordered, months = runs_one_way(values), _months(values)
    is_series = is_ordered and len(values) >= _SOME_ROWS
    if is_series and (months is not None or (has_years and is_named)):
        return Verdict.INDEX
    if months is not None and values[0] < 1e6:
        steps = np.diff(months)
    step, is_long = np.sort(steps)[len(steps) // 2], len(values) >= _MANY_ROWS
    # An axis is printed rounded, and a long one may skip rows or start again for each group.
    slack = 0.1 if is_long else 0.02
    # A spectrometer's steps drift, but so do those of a smooth measurement, such as a population.
    # Its axis is named as one, or leads a file without a header.
    drift = np.abs(values - np.linspace(values[0], values[-1], len(values))).max()
    if not is_named and name != "1" and drift > slack * abs(step):
        slack = 0.005
    usual = np.isclose(steps, step, rtol=slack, atol=0)
    if usual.mean() < 0.8:
        return Verdict.DOUBT if is_series and _CLOCK.fullmatch(name.strip()) else Verdict.QUANTITY
    if months is not None or has_years or (is_named and (is_ordered or is_long)):
        return Verdict.INDEX
    if len(values) < _SOME_ROWS:
        return Verdict.EVEN
    if not (is_long or usual.all()):
        return Verdict.QUANTITY
    is_counter = step == 1 and values[0] in (0, 1)
    return Verdict.INDEX if is_ordered and (is_counter or is_long) else Verdict.DOUBT


def _of_one_unit(years: Any) -> Any:
    """Return each year once if all units of a panel have the same years, or else all of them."""
    _, firsts, counts = np.unique(years, return_index=True, return_counts=True)
    once = years[np.sort(firsts)]
    by_unit = np.array_equal(years, np.resize(once, len(years)))
    # The first and the last year may be incomplete.
    by_year = len(once) >= _SOME_ROWS and (counts[1:-1] == counts.max()).all()
    by_year = by_year and np.count_nonzero(np.diff(years)) < len(once)
    return once if len(once) >= 3 and (by_unit or by_year) else years


def _date_parts(columns: Sequence[Any]) -> int:
    """Count the columns that spell rising dates together: year, month or quarter, and day."""
    for order in ((0, 1), (1, 0), (0, 1, 2), (2, 1, 0), (2, 0, 1)):
        count = len(order)
        if len(columns) < count or len({len(part) for part in columns[:count]}) > 1:
            break
        parts = [columns[index] for index in order]
        if not all(map(_within, parts, (1800, 1, 1), (2100, 12, 31))):
            continue
        dates = np.polyval(parts, 100)
        repeats = len(np.unique(parts[0])) < len(dates) / 2
        if repeats and len(dates) >= _SOME_ROWS and (np.diff(dates) > 0).all():
            return count
    return 0


def _months(values: Any) -> Any:
    """Return the months since year 0 of dates such as 201912 or 20191231, or else None."""
    if values[0] > 1e6 and _within(values % 100, 1, 31):
        values = values // 100
    years, months = np.divmod(values, 100)
    return 12 * years + months if are_years(years) and _within(months, 1, 12) else None


def _within(values: Any, low: int, high: int) -> bool:
    return bool(((values >= low) & (values <= high) & (values == np.round(values))).all())
