"""Names and numbers as they are shown."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from isotrope._base.layout import Layout

# Control codes and lone surrogates cannot be shown, and these would reorder the text after them.
_REORDERING = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def shown(text: object, width: int = 40) -> str:
    """Return a user's text on one line, cut in the middle if it is wider than `width` letters."""
    whole = str(text)
    if 2 * len(whole) <= width and whole.isprintable():
        return whole.strip()
    line = whole if len(whole) <= 4 * width else whole[: 2 * width] + whole[-2 * width :]
    line = "".join(
        " " if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") or c in _REORDERING else c
        for c in line
    ).strip()
    if (columns := len(line) + sum(map(_is_wide, line))) <= width:
        return line
    room = width * len(line) // columns - 1
    return f"{line[: room - room // 3]}…{line[len(line) - room // 3 :]}"


def _is_wide(character: str) -> bool:
    """Tell whether a character takes the room of two letters, as CJK and emoji do."""
    return unicodedata.east_asian_width(character) in "WF"


def feature_name(layout: Layout, feature: int, width: int = 24) -> str:
    """Return a feature's name, or else its position in a sample, counted from 0."""
    if len(layout.shape) > 1:
        return f"x[{', '.join(map(str, np.unravel_index(feature, layout.shape)))}]"
    return (layout.names and shown(layout.names[feature], width)) or f"column {feature}"


def quoted_names(layout: Layout, features: Sequence[int], most: int = 6) -> str:
    """List features in a sentence."""
    names = [feature_name(layout, feature, 60) for feature in features[:most]]
    names = [f"“{name}”" for name in names] if layout.names else names
    return listed(names if len(features) <= most else [*names, f"{len(features) - most:,} more"])


def listed(items: Sequence[str]) -> str:
    """Write "a, b and c"."""
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]


def percent(share: float) -> str:
    """Write a share, never rounding it to all or to nothing."""
    if 0.9995 <= share < 1 - 1e-12:
        return "over 99.9%"
    return "under 0.1%" if 0 < share < 0.0005 else f"{share:.1%}".replace(".0%", "%")


def number(value: float) -> str:
    """Write about three significant digits, without an exponent at everyday sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
