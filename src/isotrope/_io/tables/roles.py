"""Which columns of a table are features, and which are carried to the output."""

import re
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum, auto
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

import numpy as np

from isotrope._base.errors import IsotropeError
from isotrope._base.layout import align, loosely, name_finder
from isotrope._base.wording import quoted
from isotrope._io.tables.doubts import are_whole_within, are_years, runs_one_way

_LABEL = re.compile(
    # Row names as R, pandas and spreadsheets write them.
    r"|#|index|(?i:unnamed: ?\d+|__index_level_\d+__|row[._ ]?names?)"
    # "id" and "date" as words of their own: user_id, id_user, userId, Order Date.
    r"|(?i:(.*[._ -])?(id|uuid|date|datetime|timestamp)|id[._ -].*)|.*[a-z]I[dD]"
)
# In a few rows, even steps may be chance. Short of many, they may be a series of doses.
_SOME_ROWS, _MANY_ROWS = 5, 20
_AXIS = re.compile(
    r"(?i)([\W_]*|.*[\W_])(year|month|week|day|time|period|step|epoch|frame|channel|row|obs|idx|"
    r"wave ?(length|number)|raman shift|frequency|nm|cm-1|hz)s?([\W_].*)?|t|no\.?|nr\.?|"
    r"(sample|run|trial)[\W_]?(number|no|nr)\.?|date|timestamp|"
)
_CLOCK = re.compile(r"(?i)|date|datetime|timestamp")


class Verdict(IntEnum):
    """What a column is taken for. Where files differ, the later one here prevails."""

    TEXT = auto()  # Or empty.
    FEW = auto()  # Numbers, with no telling whether they index the rows.
    EVEN = auto()  # Evenly spaced, but so few that it may be chance.
    DOUBT = auto()  # An index, or a measurement at even steps.
    INDEX = auto()
    QUANTITY = auto()
    AFFIXED = auto()  # Numbers with a prefix or suffix that is not read, such as <0.01.
    LONG = auto()  # Integers that float64 would round: ids, or times.
    LABEL = auto()  # Named as one, kept, or digits such as 007.


def default_features(verdicts: Sequence[Verdict]) -> list[int]:
    """Return the positions of the quantities, or else those of the long integers."""
    usable = (Verdict.FEW, Verdict.EVEN, Verdict.DOUBT, Verdict.QUANTITY, Verdict.AFFIXED)
    return [index for index, verdict in enumerate(verdicts) if verdict in usable] or [
        index for index, verdict in enumerate(verdicts) if verdict == Verdict.LONG
    ]


def is_label(name: str) -> bool:
    """Whether a column of this name identifies rows, even where it holds whole numbers."""
    return _LABEL.fullmatch(name.strip()) is not None


def named_as_labels(names: Sequence[str]) -> set[int]:
    """Return the positions of such columns. After a named one, a blank is only a merged cell."""
    blank = re.compile(r"\s*|(?i:unnamed: ?[1-9]\d*)").fullmatch
    titled = (index for index, name in enumerate(names) if name and not name.startswith("Unnamed"))
    first = next(titled, len(names))
    labels = (index for index, name in enumerate(names) if is_label(name))
    return {index for index in labels if index < first or not blank(names[index])}


def unique_names(names: Sequence[str]) -> tuple[str, ...]:
    """Tell repeated names apart as pandas does: x, x.1, x.2, and "Unnamed: 3" for a blank."""
    taken = set(names)
    repeats: dict[str, int] = {}
    unique = []
    for position, name in enumerate(names):
        fresh = name
        if name in repeats:
            fresh = name or f"Unnamed: {position}"
            while fresh in taken:
                repeats[name] += 1
                fresh = f"{name}.{repeats[name]}"
            taken.add(fresh)
        repeats.setdefault(name, 0)
        unique.append(fresh)
    return tuple(unique)


def choose_columns(
    names: Sequence[str], columns: Sequence[str] | None, keep: Sequence[str], source: str
) -> tuple[list[int] | None, set[int]]:
    """Return the positions of the features, if they are named, and of the columns to carry.

    Both lists take names, ranges and patterns. A name wins over the others, and then `keep` does.
    """
    if columns is None and not keep:
        return None, set()
    find = name_finder(names)

    def expanded(items: Sequence[str]) -> tuple[list[int], set[int]]:
        groups = {item: _group(names, find, item, source) for item in items if find(item) is None}
        plain = [item for item in items if not groups.get(item)]
        named = align(plain, names, source)
        groups |= {item: [index] for item, index in zip(plain, named, strict=True)}
        return [index for item in items for index in groups[item]], set(named)

    kept, kept_by_name = expanded(list(dict.fromkeys(keep)))
    if columns is None:
        return None, set(kept)
    chosen, named = expanded(columns)
    if both := [names[index] for index in sorted(named & kept_by_name)]:
        raise IsotropeError(
            f"the features and the columns to keep both name {quoted(both)}.",
            "A column is either a feature or carried. Remove it from one of the two.",
            place=source,
        )
    carried = set(kept) - named
    return [index for index in dict.fromkeys(chosen) if index not in carried], carried


def _group(
    names: Sequence[str], find: Callable[[str], int | None], item: str, source: str
) -> list[int]:
    """Return the positions in a range such as Jan:Dec, or of the names that a pattern matches."""
    for colon in re.finditer(":", item):
        start, end = item[: colon.start()], item[colon.end() :]
        first, last = find(start) if start else 0, find(end) if end else len(names) - 1
        if first is not None and last is not None:
            if first > last:
                raise IsotropeError(
                    f'{source} has "{names[last]}" before "{names[first]}", so the range {item} is '
                    "empty.",
                    f"Write it as {end}:{start}.",
                )
            return list(range(first, last + 1))
    if not re.search(r"[*?[]", item):
        return []
    # Brackets more often hold a unit than a set of characters, and letter case counts least.
    attempts = [(names, item), (list(map(loosely, names)), loosely(item))]
    for (spelled, pattern), bracket in product(attempts, ("[[]", "[")):
        wanted = pattern.replace("[", bracket)
        if found := [index for index, name in enumerate(spelled) if fnmatchcase(name, wanted)]:
            return found
    return []


def judge_leading(columns: Mapping[str, Any]) -> list[Verdict]:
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
        if not all(map(are_whole_within, parts, (1800, 1, 1), (2100, 12, 31))):
            continue
        dates = np.polyval(parts, 100)
        repeats = len(np.unique(parts[0])) < len(dates) / 2
        if repeats and len(dates) >= _SOME_ROWS and (np.diff(dates) > 0).all():
            return count
    return 0


def _months(values: Any) -> Any:
    """Return the months since year 0 of dates such as 201912 or 20191231, or else None."""
    if values[0] > 1e6 and are_whole_within(values % 100, 1, 31):
        values = values // 100
    years, months = np.divmod(values, 100)
    return 12 * years + months if are_years(years) and are_whole_within(months, 1, 12) else None
