"""Text for the terminal: results on standard output, messages on standard error."""

import csv
import io
import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import click

from isotrope._base.errors import python_spelling
from isotrope._base.wording import counted, printable, printable_lines, shell_word
from isotrope._io.storage.location import StrPath, locate
from isotrope._io.storage.url import Url

if TYPE_CHECKING:
    from isotrope._core.rows import Omission

_LISTED_WHOLE = 20
_LONGEST_NAME = 80


def set_up_streams() -> None:
    """Write UTF-8 to pipes and files, and an escape for a character that a terminal lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_settled = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if is_settled else "utf-8", errors="backslashreplace")


def show(result: str) -> None:
    """Write a result to standard output."""
    click.echo(printable_lines(result))


def tell(message: str) -> None:
    """Write a message to standard error."""
    # A reader that has stopped, as `head` does, must not interrupt the writing of files.
    with suppress(BrokenPipeError):
        click.echo(printable_lines(message), err=True)


def show_json(result: Any) -> None:
    """Write a result as strict JSON, in ASCII."""
    import json

    click.echo(json.dumps(result, indent=2, allow_nan=False, default=lambda array: array.tolist()))


def listed(names: Sequence[str]) -> str:
    """Join users' names on one line, leaving out the middle of a long list."""
    if len(names) <= _LISTED_WHOLE:
        return ", ".join(map(_name, names))
    return f"{listed(names[:6])}, ... {len(names) - 8:,} more ..., {listed(names[-2:])}"


def _name(name: str) -> str:
    short = printable(name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}...")
    return f'"{short}"' if "," in name or name != name.strip() else short or "(unnamed)"


def as_argument(path: StrPath) -> str:
    """Keep a path from being read as an option, and a URL from showing its credentials."""
    text = str(place if isinstance(place := locate(path), Url) else path)
    return f"./{text}" if text.startswith("-") and text != "-" else text


def command_line(command: str, /, *paths: StrPath, **options: object) -> str:
    """Return a command to paste into a shell. `options` have the names that they have in Python."""
    known = _options_of(command)
    flags = (word for name, value in options.items() for word in _words(known[name], value))
    return " ".join(["isotrope", command, *map(shell_word, [*map(as_argument, paths), *flags])])


def command_spelling(options: Mapping[str, object], running: str = "") -> str:
    """Write options as the running command takes them, or else as `isotrope fit` or Python does."""
    running = running or click.get_current_context().find_root().invoked_subcommand or ""
    for command, note in ((running, ""), ("fit", " (in isotrope fit)")):
        if options.keys() <= (known := _options_of(command)).keys():
            spelled = (
                " ".join(map(shell_word, _words(known[name], value))) or f"no {known[name].opts[0]}"
                for name, value in options.items()
            )
            return " ".join(spelled) + note
    return f"{python_spelling(options)} (in Python)"


def _options_of(name: str) -> dict[str, click.Parameter]:
    root = click.get_current_context().find_root()
    command = cast(click.Group, root.command).get_command(root, name)
    return {str(option.name): option for option in command.params} if command else {}


def _words(option: click.Parameter, value: object) -> list[str]:
    """Return the arguments that give an option this value: none, if it is to be left out."""
    flag = option.opts[0]
    if value is None or value is False:
        return option.secondary_opts[:1] if value is False else []
    if value is ... or value is True:
        return [flag]
    if option.multiple and isinstance(value, str):
        value = [value]
    text = _csv_line(value) if isinstance(value, list | tuple) else str(value)
    return [f"{flag}={text}"] if text.startswith("-") and flag[1] == "-" else [flag, text]


def _csv_line(items: Sequence[object]) -> str:
    """Join items as a list such as --columns is read, which skips spaces outside quotes."""
    is_spaced = any(str(item) != str(item).strip() for item in items)
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL if is_spaced else csv.QUOTE_MINIMAL).writerow(items)
    return line.getvalue().removesuffix("\r\n")


def omissions(left_out: Sequence["Omission"]) -> dict[str, str]:
    """Count the rows of each kind that a reader left out, and quote the first."""
    counts: Counter[str] = Counter()
    first: dict[str, Omission] = {}
    for omission in left_out:
        counts[omission.kind] += omission.count
        first.setdefault(omission.kind, omission)
    return {
        f"{kind.capitalize()} left out": f"{counted(counts[kind], 'row')}"
        f"{', the first' if counts[kind] > 1 else ''} at {omission.place}"
        + (f': "{printable(omission.text)}"' if omission.text else "")
        for kind, omission in first.items()
    }
