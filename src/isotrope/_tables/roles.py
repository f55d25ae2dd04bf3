"""Which columns of a table are features, and which are carried to the output."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from enum import IntEnum, auto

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
    exact = {name: position for position, name in enumerate(names)}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        loose.setdefault(_loosely(name), []).append(position)
    found, absent = [], []
    for name in wanted:
        matches = [exact[name]] if name in exact else loose.get(_loosely(name), [])
        if len(matches) == 1:
            found.append(matches[0])
        else:
            absent.append(name)
    if absent:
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


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
