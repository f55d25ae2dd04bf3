"""Feature names and numbers as summaries and reports show them."""

import re
from collections.abc import Iterable, Sequence
from os.path import commonprefix

import numpy as np

from isotrope._base.layout import Layout
from isotrope._base.wording import UNPRINTABLE, display_width

WHOLE = 200
"""The width of a name where there is room for all of it."""

_END_OF_WORD, _REST_OF_WORD = re.compile(r"[^\W_]{0,6}$"), re.compile(r"[^\W_]{1,12}|.?")


def shown(text: object, width: int = 40, among: Iterable[str] = ()) -> str:
    """Return a user's text on one line, cut in the middle if it is wider than `width` letters.

    Where that would make it look like another `among` its kind, it keeps the words that differ.
    """
    whole = str(text)
    letters = whole[: width + 1]
    if (columns := display_width(letters)) <= width:
        return _one_line(whole)
    room = width * len(letters) // columns - 1
    head, tail = whole[: room - room // 3], whole[len(whole) - room // 3 :]
    alike = {name for name in among if name.startswith(head) and name.endswith(tail)} - {whole}
    forks = {len(commonprefix([whole, name])) for name in alike}  # noqa: RUF071
    if not forks:
        return _one_line(f"{head}…{tail}")
    kept = {*range(room // 4), *range(len(whole) - room // 4, len(whole))}
    for fork in forks:
        before, after = (
            _END_OF_WORD.findall(whole[:fork])[0],
            _REST_OF_WORD.findall(whole[fork:])[0],
        )
        kept.update(range(fork - len(before), fork + len(after)))
    spotted = "".join(letter if i in kept else "…" for i, letter in enumerate(whole))
    return _one_line(re.sub("…+", "…", spotted))


def _one_line(text: str) -> str:
    return UNPRINTABLE.sub(" ", text).strip()


def feature_name(layout: Layout, feature: int, width: int = 24) -> str:
    """Return a feature's name, or else its position in a sample, counted from 0."""
    if len(layout.shape) > 1:
        return f"x[{', '.join(map(str, np.unravel_index(feature, layout.shape)))}]"
    names = layout.names
    return (names and shown(names[feature], width, names)) or f"column {feature}"


def quoted_names(layout: Layout, features: Sequence[int], most: int = 6) -> str:
    """List features in a sentence."""
    names = [feature_name(layout, feature, 60) for feature in features[:most]]
    names = [f"“{name}”" for name in names] if layout.names else names
    return listed(names if len(features) <= most else [*names, f"{len(features) - most:,} more"])


def listed(items: Sequence[str]) -> str:
    """Write "a, b and c"."""
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]


def number(value: float) -> str:
    """Write about three significant digits, without an exponent at everyday sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
