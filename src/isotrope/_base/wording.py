"""Counts, sizes and names as messages write them."""

import math
import re
from collections.abc import Sequence

# Control characters, lone surrogates, and the marks that reverse the direction of later text.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def counted(count: float, noun: str) -> str:
    """Write "1 row" or "2,000 rows"."""
    return f"{count:,.12g} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """Write a share, never rounding it to all or to nothing."""
    if 0.9995 <= share < 1 - 1e-12:
        return "over 99.9%"
    return "under 0.1%" if 0 < share < 0.0005 else f"{share:.1%}".replace(".0%", "%")


def describe_bytes(size: float) -> str:
    """Write a size for a message."""
    power = min(int(math.log10(max(size, 1)) // 3), 4)
    return f"{size / 1000**power:,.1f} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def quoted(names: Sequence[str], most: int = 8) -> str:
    """List names for a message, cut short where there are many."""
    shown = ", ".join(f'"{name[:60]}"' for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
