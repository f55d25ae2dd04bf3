"""Counts, sizes, names and shell arguments as messages write them."""

import math
import os
import re
import shlex
import sys
import unicodedata
from collections.abc import Collection, Sequence

# Control characters, lone surrogates, and the marks that reverse the direction of later text.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return text on one line, with whatever a terminal would obey written as an escape."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """Like `printable`, but keep the line breaks."""
    return "\n".join(map(printable, text.split("\n")))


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
    shown = ", ".join(f'"{printable(name[:60])}"' for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def display_width(text: str) -> int:
    """Count the room that text takes, in letters. CJK characters and emoji take two."""
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def tabulated(rows: Collection[Sequence[str]], right: Collection[int] = ()) -> str:
    """Lay out cells in columns that are as wide as they need to be, with some aligned `right`."""
    widths = [max(map(display_width, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, text: str) -> str:
        room = " " * (widths[column] - display_width(text))
        return room + text if column in right else text + room

    return "\n".join("  ".join(map(padded, range(len(row)), row)).rstrip() for row in rows)


def shell_word(word: str) -> str:
    """Quote one argument of a command: for cmd.exe on Windows, and for a POSIX shell elsewhere."""
    if sys.platform == "win32":
        return _cmd_word(word)
    if word.isprintable():
        return shlex.quote(word)
    # What a terminal cannot show, such as a tab, goes in as its bytes.
    return "$'" + "".join(f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"


def _cmd_word(word: str) -> str:
    if re.fullmatch(r"[\w+=:./\\-]+%?", word):
        return word
    # A program takes backslashes before a quote as escapes. A doubled quote, unlike an escaped
    # one, leaves cmd.exe knowing which characters are quoted.
    parts = (re.sub(r'(\\+)(?="|\Z)', r"\1\1", part).replace('"', '""') for part in word.split("%"))
    # %NAME% is expanded even between quotes, but %"NAME"% names no variable.
    return "%".join(f'"{part}"' for part in parts)
