"""Which columns of a table are features, and which are carried to the output."""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from fnmatch import fnmatchcase
from itertools import product

from isotrope._base.errors import IsotropeError
from isotrope._base.layout import align, loosely, name_finder
from isotrope._base.wording import quoted

_LABEL = re.compile(
    # Row names as R, pandas and spreadsheets write them.
    r"|#|index|(?i:unnamed: ?\d+|__index_level_\d+__|row[._ ]?names?)"
    # "id" and "date" as words of their own: user_id, id_user, userId, Order Date.
    r"|(?i:(.*[._ -])?(id|uuid|date|datetime|timestamp)|id[._ -].*)|.*[a-z]I[dD]"
)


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
    first = next(
        (index for index, name in enumerate(names) if name and not name.startswith("Unnamed")),
        len(names),
    )
    return {
        index
        for index, name in enumerate(names)
        if is_label(name) and (index < first or not blank(name))
    }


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
        groups = [
            [] if find(item) is not None else _group(names, find, item, source) for item in items
        ]
        plain = [item for item, group in zip(items, groups, strict=True) if not group]
        named = align(plain, names, source)
        singles = iter(named)
        return [index for group in groups for index in group or [next(singles)]], set(named)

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
