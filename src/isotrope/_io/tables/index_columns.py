"""Which leading columns of a file only index its rows: a counter, dates or an axis."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isotrope._io.tables.roles import Verdict

# In a few rows, even steps may be chance. Short of many, they may be a series of doses.
_SOME_ROWS, _MANY_ROWS = 5, 20
_AXIS = re.compile(
    r"(?i)([\W_]*|.*[\W_])(year|month|week|day|time|period|step|epoch|frame|channel|row|obs|idx|"
    r"wave ?(length|number)|raman shift|frequency|nm|cm-1|hz)s?([\W_].*)?|t|no\.?|nr\.?|"
    r"(sample|run|trial)[\W_]?(number|no|nr)\.?|date|timestamp|"
)
_CLOCK = re.compile(r"(?i)|date|datetime|timestamp")


def judge_leading(columns: Mapping[str, Any]) -> list[Verdict]:
    """Judge the first numeric columns by their first values, as far as they may be an index."""
    verdicts = [Verdict.INDEX] * _date_parts(list(columns.values()))
    for name, values in list(columns.items())[len(verdicts) :]:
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
        is_clock = is_ordered and len(values) >= _SOME_ROWS and _CLOCK.fullmatch(name.strip())
        return Verdict.DOUBT if is_clock else Verdict.QUANTITY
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
    return 12 * years + months if _within(years, 1800, 2100) and _within(months, 1, 12) else None


def _within(values: Any, low: int, high: int) -> bool:
    return bool(((values >= low) & (values <= high) & (values == np.round(values))).all())
