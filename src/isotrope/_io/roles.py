"""Which columns of a table are features, and which are carried to the output."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from isotrope._errors import IsotropeError
from isotrope._io.options import ReadOptions
from isotrope._wording import quoted

_LABEL = re.compile(
    # Row names as R, pandas and spreadsheets write them.
    r"|#|index|(?i:unnamed: ?\d+|__index_level_\d+__|row[._ ]?names?)"
    # "id" and "date" as words of their own: user_id, id_user, userId, Order Date.
    r"|(?i:(.*[._ -])?(id|uuid|date|datetime|timestamp)|id[._ -].*)|.*[a-z]I[dD]"
)


@dataclass(frozen=True)
class Roles:
    """The positions of the feature columns, in feature order, and of all the others."""

    features: tuple[int, ...]
    carried: tuple[int, ...]

    @classmethod
    def of(cls, features: Sequence[int], width: int) -> "Roles":
        """Carry whichever of `width` columns are not among the features."""
        return cls(tuple(features), tuple(sorted(set(range(width)).difference(features))))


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


def match_roles(names: Sequence[str], features: Sequence[str], source: str) -> Roles:
    """Make exactly the named columns features, in that order, and carry the others."""
    positions = find_columns(names, features, source)
    if len(set(positions)) < len(positions):
        repeated = next(names[at] for at in positions if positions.count(at) > 1)
        raise IsotropeError(f'{source}: column "{repeated}" is asked for twice. Name it once.')
    return Roles.of(positions, len(names))


def assign_roles(
    names: Sequence[str], numeric: Sequence[bool], options: ReadOptions, source: str
) -> Roles:
    """Make numeric columns features and carry text and labels, unless the options say otherwise.

    `names` must be unique, and `source` names the table in messages.
    """
    kept = set(find_columns(names, options.keep, source))
    if options.columns is not None:
        roles = match_roles(names, options.columns, source)
        if both := [names[at] for at in roles.features if at in kept]:
            raise IsotropeError(
                f"{source}: --columns and --keep both name {quoted(both)}.\n"
                "A column is either a feature or carried. Remove it from one of the two."
            )
    else:
        candidates = [at for at, name in enumerate(names) if numeric[at] and not is_label(name)]
        roles = Roles.of([at for at in candidates if at not in kept], len(names))
    if not roles.features:
        raise IsotropeError(
            f"{source} has no numeric column to use. Its columns, {quoted(names)}, are text, ids "
            "or kept.\nName the features with --columns. If the file was split wrongly, give "
            "--delimiter, --decimal or --skip."
        )
    return roles


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
