"""Text for the terminal: results on standard output, messages on standard error."""

import io
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from isotrope._base.errors import without_credentials
from isotrope._base.wording import UNPRINTABLE
from isotrope._io.storage.location import locate
from isotrope._io.storage.url import Url

_LISTED_WHOLE = 20
_LONGEST_NAME = 80


def tolerate_any_text() -> None:
    """Write a character that the terminal's encoding lacks as an escape, instead of failing."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def printable(text: str) -> str:
    """Return text on one line, with whatever a terminal would obey written as an escape."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """Like `printable`, but keep the line breaks, and leave credentials out of URLs."""
    return "\n".join(map(printable, without_credentials(text).split("\n")))


def show(result: str) -> None:
    """Write a result to standard output."""
    click.echo(printable_lines(result))


def tell(message: str) -> None:
    """Write a message to standard error."""
    click.echo(printable_lines(message), err=True)


def show_json(result: Any) -> None:
    """Write a result as strict JSON, in ASCII."""
    import json

    click.echo(json.dumps(result, indent=2, allow_nan=False))


def aligned(facts: Mapping[str, str]) -> str:
    """Lay out labels and values in two columns."""
    return tabulated(list(facts.items()))


def tabulated(rows: Sequence[Sequence[str]]) -> str:
    """Lay out cells in columns that are as wide as they need to be."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows)


def listed(names: Sequence[str]) -> str:
    """Join users' names on one line, leaving out the middle of a long list."""
    if len(names) <= _LISTED_WHOLE:
        return ", ".join(map(_name, names))
    return f"{listed(names[:6])}, ... {len(names) - 8:,} more ..., {listed(names[-2:])}"


def _name(name: str) -> str:
    short = printable(name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}...")
    return f'"{short}"' if "," in name or name != name.strip() else short or "(unnamed)"


def as_argument(path: str) -> str:
    """Keep a path from being read as an option, and a URL from showing its credentials."""
    if isinstance(place := locate(path), Url):
        return str(place)
    return f"./{path}" if path.startswith("-") and path != "-" else path


def command_line(words: list[str]) -> str:
    """Return an isotrope command, quoted for a shell."""
    return " ".join(["isotrope", *map(_quoted, words)])


def _quoted(word: str) -> str:
    """Quote for a shell. What a terminal cannot show, such as a tab, goes in as its bytes."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"
