"""Which columns of a table are features, and which are carried to the output."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from enum import IntEnum, auto
from fnmatch import fnmatchcase
from itertools import product

from isotrope._base.errors import IsotropeError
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
    LONG = auto()  # Integers that float64 would round: ids, or times.
    LABEL = auto()  # Named as one, kept, or digits such as 007.


def default_features(verdicts: Sequence[Verdict]) -> list[int]:
    """Return the positions of the quantities, or else those of the long integers."""
    usable = (Verdict.FEW, Verdict.EVEN, Verdict.DOUBT, Verdict.QUANTITY)
    return [at for at, it in enumerate(verdicts) if it in usable] or [
        at for at, it in enumerate(verdicts) if it == Verdict.LONG
    ]


def is_label(name: str) -> bool:
    """Whether a column of this name identifies rows, even where it holds numbers."""
    return _LABEL.fullmatch(name.strip()) is not None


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


def find_columns(names: Sequence[str], wanted: Sequence[str], source: str) -> list[int]:
    """Return the positions of the `wanted` columns.

    Letter case, surrounding spaces and Unicode form may differ where that leaves no doubt.
    """
    find = _finder(names)
    found = [at for name in wanted if (at := find(name)) is not None]
    if absent := [name for name in wanted if find(name) is None]:
        close = get_close_matches(absent[0], names)
        raise IsotropeError(
            f"{source} has no column {quoted(absent)}.\n"
            + (f"Did you mean {quoted(close)}?" if close else f"Its columns are {quoted(names)}.")
        )
    return found


def find_features(names: Sequence[str], features: Sequence[str], source: str) -> list[int]:
    """Return the positions of the named columns, each of which may be named only once."""
    positions = find_columns(names, features, source)
    if len(set(positions)) < len(positions):
        repeated = next(names[at] for at in positions if positions.count(at) > 1)
        raise IsotropeError(f'{source}: column "{repeated}" is asked for twice. Name it once.')
    return positions


def choose_columns(
    names: Sequence[str], columns: Sequence[str] | None, keep: Sequence[str], source: str
) -> tuple[list[int] | None, set[int]]:
    """Return the positions of the features, if they are named, and of the columns to carry.

    Both lists take names, ranges and patterns. A name wins over the others, and then `keep` does.
    """
    if columns is None and not keep:
        return None, set()
    find = _finder(names)

    def expanded(items: Sequence[str]) -> tuple[list[int], set[int]]:
        groups = [
            [] if find(item) is not None else _group(names, find, item, source) for item in items
        ]
        plain = [item for item, group in zip(items, groups, strict=True) if not group]
        named = find_columns(names, plain, source)
        singles = iter(named)
        return [at for group in groups for at in group or [next(singles)]], set(named)

    kept, kept_by_name = expanded(keep)
    if columns is None:
        return None, set(kept)
    chosen, named = expanded(columns)
    find_features(names, [item for item in columns if find(item) is not None], source)
    if both := [names[at] for at in sorted(named & kept_by_name)]:
        raise IsotropeError(
            f"{source}: --columns and --keep both name {quoted(both)}.\n"
            "A column is either a feature or carried. Remove it from one of the two."
        )
    carried = set(kept) - named
    return [at for at in dict.fromkeys(chosen) if at not in carried], carried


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
                    f"empty.\nWrite it as {end}:{start}."
                )
            return list(range(first, last + 1))
    if not re.search(r"[*?[]", item):
        return []
    # Brackets more often hold a unit than a set of characters, and letter case counts least.
    attempts = [(names, item), (list(map(_loosely, names)), _loosely(item))]
    for (spelled, pattern), bracket in product(attempts, ("[[]", "[")):
        wanted = pattern.replace("[", bracket)
        if found := [at for at, name in enumerate(spelled) if fnmatchcase(name, wanted)]:
            return found
    return []


def _finder(names: Sequence[str]) -> Callable[[str], int | None]:
    exact = {name: position for position, name in enumerate(names)}
    loose: dict[str, int | None] = {}
    for position, name in enumerate(map(_loosely, names)):
        loose[name] = None if name in loose else position
    return lambda name: exact[name] if name in exact else loose.get(_loosely(name))


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
