"""What each column of an Arrow table holds, judged by its type and its first cells.

The leading columns of a file may only index its rows: a counter, dates or an axis.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._tables.numbers import is_missing, parse_numbers, without_markers
from isotrope._tables.roles import Verdict
from isotrope._tables.text_columns import common_unit, join_text, signs, survey, without_unit
from isotrope._tables.vectors import written_length

Select = Callable[[int, Sequence[int]], Iterator[Any]]

_SAMPLE_CELLS = 100_000
_LONGEST_NUMBER = 100
_MOST_PLACEHOLDERS = 5

_MOST_LEADING = 4
# In a few rows, even steps may be chance. Short of many, they may be a series of doses.
_SOME_ROWS, _MANY_ROWS = 5, 20
_AXIS = re.compile(
    r"(?i)([\W_]*|.*[\W_])(year|month|week|day|time|period|step|epoch|frame|channel|row|obs|idx|"
    r"wave ?(length|number)|raman shift|frequency|nm|cm-1|hz)s?([\W_].*)?|t|no\.?|nr\.?|"
    r"(sample|run|trial)[\W_]?(number|no|nr)\.?"
)


@dataclass
class Column:
    """What a column is taken for and, if it is stored as text, how its numbers are written.

    Attributes
    ----------
    unit, sign : str or None
        What follows each number, such as kg, and the currency or percent sign.
    words : (int, str) or None
        The first word and its row, where words may only stand in for numbers that come later.
    whole, long : bool
        Whether it holds integers, and whether float64 would round away their differences.
    length : int or None
        That of vectors written as text.
    """

    verdict: Verdict
    decimal: str | None = None
    unit: str | None = None
    sign: str | None = None
    words: tuple[int, str] | None = None
    whole: bool = False
    long: bool = False
    length: int | None = None


def describe_columns(
    names: Sequence[str],
    types: Sequence[Any],
    matters: Sequence[bool],
    select: Select,
    options: ReadOptions,
    *,
    find_index: bool,
) -> list[Column]:
    """Describe every column. One that `matters` is read for as long as it stays empty."""
    if options.decimal not in (None, ".", ","):
        raise IsotropeError(f'--decimal takes "." or ",", not "{options.decimal}".')
    columns = [
        Column(Verdict.QUANTITY if _is_number(it) else Verdict.TEXT, whole=pa.types.is_integer(it))
        for it in types
    ]
    texts = [at for at, kind in enumerate(types) if is_text(kind)]
    wide = [at for at, kind in enumerate(types) if kind in (pa.int64(), pa.uint64())]
    leading = _leading(columns, matters) if find_index else []
    starts, samples = _first_cells(sorted({*texts, *wide, *leading}), matters, select, options.na)
    for at in texts:
        columns[at].length = written_length(samples[at])
    if texts:
        _describe_text(columns, {at: samples[at] for at in texts}, starts, options)
    for at in wide:
        _describe_integers(columns[at], samples[at])
    if find_index:
        leading = _leading(columns, matters)
        values = [_numbers(columns[at], samples[at]) for at in leading]
        for at, verdict in zip(
            leading, _judge_leading([names[at] for at in leading], values), strict=False
        ):
            columns[at].verdict = verdict
    return columns


def _leading(columns: Sequence[Column], matters: Sequence[bool]) -> list[int]:
    numeric = [at for at, it in enumerate(columns) if it.verdict == Verdict.QUANTITY]
    return [at for at in numeric if matters[at]][:_MOST_LEADING]


def _numbers(column: Column, sample: Any) -> Any:
    if is_text(sample.type):
        return parse_numbers(without_unit(join_text([sample]), column.unit), column.decimal).values
    return sample.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _describe_text(
    columns: Sequence[Column], samples: dict[int, Any], starts: dict[int, int], options: ReadOptions
) -> None:
    samples = {at: _shortened(sample) for at, sample in samples.items()}
    found = survey(list(samples.values()))
    wordy = np.compress(~found.numeric, list(samples)).tolist()
    units = {at: unit for at in wordy if (unit := common_unit(samples[at]))}
    if units:
        found = survey([without_unit(it, units.get(at)) for at, it in samples.items()])
    decimals, numeric = found.decimals(options.delimiter), found.numeric
    for index, (at, sample) in enumerate(samples.items()):
        column = columns[at]
        column.decimal, column.unit = options.decimal or decimals[index], units.get(at)
        column.whole = bool(found.whole[index])
        if found.signed[index] and numeric[index]:
            column.sign = signs(sample).drop_null()[0].as_py()
        if found.codes[index]:
            column.verdict = Verdict.LABEL
        elif numeric[index] or column.unit:
            column.verdict = Verdict.QUANTITY
        elif found.numbers[index] or len(sample.unique()) <= _MOST_PLACEHOLDERS:
            column.words = _first_word(sample, starts[at])
        if column.whole and found.long[index]:
            _describe_integers(column, sample)


def _shortened(sample: Any) -> Any:
    if not pa.types.is_string(sample.type):
        sample = sample.cast(pa.large_string())
    is_prose = sample.nbytes > _LONGEST_NUMBER * len(sample)
    return pc.utf8_slice_codeunits(sample, 0, _LONGEST_NUMBER) if is_prose else sample


def _describe_integers(column: Column, sample: Any) -> None:
    sizes = np.abs(_numbers(column, sample))
    sizes = np.sort(sizes[np.isfinite(sizes)])
    if not len(sizes) or sizes[-1] <= 2**53:
        return
    # Rounding is harmless unless the values lie close together, far from zero.
    column.long = bool(2 * sizes[len(sizes) // 4] > sizes[3 * len(sizes) // 4] > 2**53)
    if column.long or not is_text(sample.type):
        column.verdict = Verdict.LONG


def stored_dtype(kind: Any, place: str) -> np.dtype[Any]:
    """Return the type of a feature's values, which is floating because any cell may be null."""
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_boolean(kind) or (pa.types.is_integer(kind) and kind.byte_width <= 2):
        return np.dtype(np.float32)
    if _is_number(kind) or is_text(kind) or pa.types.is_null(kind):
        return np.dtype(np.float64)
    raise IsotropeError(
        f"{place} holds {kind}, not numbers.\nConvert it, or leave it out of the features."
    )


def is_text(kind: Any) -> bool:
    """Whether an Arrow type is one of the string types."""
    return any(
        test(kind)
        for test in (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view)
    )


def _is_number(kind: Any) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _first_cells(
    wanted: list[int], matters: Sequence[bool], select: Select, markers: Sequence[str]
) -> tuple[dict[int, int], dict[int, Any]]:
    """Return the row at which each column's sample starts, and the sample."""
    starts = dict.fromkeys(wanted, 0)
    samples = dict.fromkeys(wanted, pa.array([], pa.string()))
    size = int(np.clip(_SAMPLE_CELLS // max(1, len(wanted)), 20, 5000))
    start, unseen = 0, set(wanted)
    for batch in filter(len, select(max(size, 1000), wanted)) if wanted else ():
        for at, cells in zip(wanted, batch.columns, strict=True):
            if at not in unseen:
                continue
            is_marked = markers and is_text(cells.type)
            sample = without_markers(join_text([cells]), markers) if is_marked else cells
            # A sample that begins at the column's first value says the most.
            first = int(is_missing(join_text([sample])).argmin()) if _begins_empty(sample) else 0
            starts[at], samples[at] = start + first, sample[first : first + size]
        unseen = {at for at in unseen if matters[at] and _begins_empty(samples[at])}
        start += batch.num_rows
        if not unseen:
            break
    return starts, samples


def _begins_empty(cells: Any) -> bool:
    if not is_text(cells.type):
        return False
    first = cells[0].as_py() or ""
    return not first[-1:].isdigit() and bool(is_missing(pa.array([first]))[0])


def _first_word(sample: Any, start: int) -> tuple[int, str] | None:
    rows = np.flatnonzero(parse_numbers(join_text([sample]), None).text).tolist()
    word = sample[rows[0]].as_py() if rows else ""
    return (start + rows[0], word) if 0 < len(word) < _LONGEST_NUMBER else None


def _judge_leading(names: Sequence[str], columns: Sequence[Any]) -> list[Verdict]:
    """Judge the first numeric columns by their first values, as far as they may be an index."""
    verdicts = [Verdict.INDEX] * _date_parts(columns)
    for name, values in list(zip(names, columns, strict=True))[len(verdicts) :]:
        verdict = _judge(name, values[np.isfinite(values)])
        if verdict == Verdict.QUANTITY:
            return verdicts
        follows_feature = verdicts and verdicts[-1] < Verdict.DOUBT
        verdicts.append(min(verdict, verdicts[-1]) if follows_feature else verdict)
    # Where every column is as regular, none is there to index the others.
    return [Verdict.FEW] * len(verdicts)


def _judge(name: str, values: Any) -> Verdict:
    if len(values) < 3:
        return Verdict.FEW
    is_named, are_years = bool(_AXIS.fullmatch(name.strip())), _within(values, 1800, 2100)
    if are_years:
        values = _of_one_unit(values)
    steps = np.diff(values)
    step = np.sort(steps)[len(steps) // 2]
    if step == 0 or not steps.all():
        return Verdict.QUANTITY
    is_ordered = bool((steps * step > 0).all())
    months = _months(values)
    are_dates = months is not None or (are_years and is_named)
    if are_dates and is_ordered and len(values) >= _SOME_ROWS:
        return Verdict.INDEX
    if months is not None and values[0] < 1e6:
        steps = np.diff(months)
        step = np.sort(steps)[len(steps) // 2]
    # An axis is printed rounded, and a long one may skip rows or start again for each group.
    slack = 0.1 if len(values) >= _MANY_ROWS else 0.02
    # A spectrometer's steps drift, but so do those of a smooth measurement, such as a population.
    # Its axis is named as one, or leads a file without a header.
    if not is_named and name != "1":
        slack = min(slack, 0.005 + _last_digit(values) / abs(step))
    usual = np.isclose(steps, step, rtol=slack, atol=0)
    if usual.mean() < 0.8:
        return Verdict.QUANTITY
    if months is not None or are_years or (is_named and (is_ordered or len(values) >= _MANY_ROWS)):
        return Verdict.INDEX
    if len(values) < _SOME_ROWS:
        return Verdict.EVEN
    if len(values) < _MANY_ROWS and not usual.all():
        return Verdict.QUANTITY
    is_counter = step == 1 and values[0] in (0, 1)
    is_sure = is_ordered and (is_counter or len(values) >= _MANY_ROWS)
    return Verdict.INDEX if is_sure else Verdict.DOUBT


def _of_one_unit(years: Any) -> Any:
    """Return each year once if all units of a panel have the same years, or else all of them."""
    _, firsts, counts = np.unique(years, return_index=True, return_counts=True)
    once = years[np.sort(firsts)]
    by_unit = np.array_equal(years, np.resize(once, len(years)))
    # The first and the last year may be incomplete.
    by_year = len(once) >= _SOME_ROWS and (counts[1:-1] == counts.max()).all()
    by_year = by_year and np.count_nonzero(np.diff(years)) < len(once)
    return once if len(once) >= 3 and (by_unit or by_year) else years


def _last_digit(values: Any) -> float:
    """Return the unit to which numbers were rounded, of at most six digits."""
    least = 10 ** np.floor(np.log10(np.abs(values).max()) - 5)
    units = least * 10.0 ** np.arange(6)
    steps = values[:, None] / units
    return float(units[np.abs(steps - steps.round()).max(axis=0) < 1e-6].max(initial=least))


def _date_parts(columns: Sequence[Any]) -> int:
    """Count the columns that spell rising dates together: year, month or quarter, and day."""
    for order in ((0, 1), (1, 0), (0, 1, 2), (2, 1, 0), (2, 0, 1)):
        count = len(order)
        if len(columns) < count or len({len(part) for part in columns[:count]}) > 1:
            break
        parts = [columns[at] for at in order]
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
    return 12 * years + months if _within(years, 1800, 2100) and _within(months, 1, 12) else None


def _within(values: Any, low: int, high: int) -> bool:
    return bool(((values >= low) & (values <= high) & (values == np.round(values))).all())
