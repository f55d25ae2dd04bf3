"""Text for the terminal: results on standard output, messages on standard error."""

import csv
import io
import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from isotrope._base.errors import Message, python_spelling
from isotrope._base.wording import counted, printable, printable_lines, shell_word, tabulated
from isotrope._io.storage.location import locate
from isotrope._io.storage.url import Url

if TYPE_CHECKING:
    from isotrope import Model, Moments, Rows
    from isotrope._cli.data import Data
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

    click.echo(json.dumps(result, indent=2, allow_nan=False))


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


def command_line(words: Sequence[str], **options: object) -> str:
    """Return a command to paste into a shell. `options` have the names that they have in Python."""
    known = _options_of(words[0])
    flags = (word for name, value in options.items() for word in _words(known[name], value))
    return " ".join(["isotrope", *map(shell_word, [*words, *flags])])


def explained(message: Message) -> str:
    """Return an error or a warning, with the options as the running command takes them."""
    return message.render(command_spelling)


def command_spelling(options: Mapping[str, object]) -> str:
    """Write options as the running command takes them, or else as `isotrope fit` or Python does."""
    running = click.get_current_context().find_root().invoked_subcommand or ""
    for name, note in ((running, ""), ("fit", " (in isotrope fit)")):
        if options.keys() <= (known := _options_of(name)).keys():
            return _spelled(options, known) + note
    return f"{python_spelling(options)} (in Python)"


def _options_of(name: str) -> dict[str, click.Parameter]:
    """Return a command's options, under their flags' names and their parameters' names."""
    context = click.get_current_context().find_root()
    group = context.command
    command = group.get_command(context, name) if isinstance(group, click.Group) else None
    options = [option for option in command.params if option.opts[0][0] == "-"] if command else []
    by_flag = {option.opts[-1].lstrip("-").replace("-", "_"): option for option in options}
    return {str(option.name): option for option in options} | by_flag


def _spelled(options: Mapping[str, object], known: Mapping[str, click.Parameter]) -> str:
    return " ".join(
        " ".join(map(shell_word, _words(known[name], value))) or f"no {known[name].opts[0]}"
        for name, value in options.items()
    )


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


def describe(
    saved: "Model | Moments", source: "Rows | Moments | None" = None, data: "Data | None" = None
) -> str:
    """Return the summary, and say how `data` were read as the `source` that it was made of."""
    from isotrope import Model, Rows
    from isotrope._api.summary import data_facts, summarise
    from isotrope._io.storage.change_detection import FileRows

    spell = partial(_spelled, known=_options_of("fit"))
    if isinstance(saved, Model):
        summary = summarise(saved, spell=spell)
        facts = dict(summary.facts)
    else:
        empty = list(saved.empty_features)
        facts = data_facts(saved.layout, saved.n_samples, saved.scatter.n_dropped, empty, spell)
        facts["Row means"] = "removed" if saved.center_rows else "kept"
    about = {} if isinstance(saved, Model) or data else {"Kind": "moments, for isotrope fit"}
    if data is not None:
        listing = source.listing if isinstance(source, FileRows) else data.listing
        others = [str(file) for file in listing.passed_over]
        names = f": {listed(others)}" if others else ""
        about["Files"] = f"{len(listing.files):,} read, {len(others):,} passed over{names}"
        if data.options.get("transpose"):
            facts["Samples"] = "Columns were taken as samples, as --transpose asks."
    about |= {name: facts.pop(name) for name in ("Rows", "Samples", "Features") if name in facts}
    if saved.layout.names:
        about["Columns used"] = listed(saved.layout.names)
    facts = about | (_read_facts(source) if isinstance(source, Rows) else {}) | facts
    return (
        str(replace(summary, facts=facts)) if isinstance(saved, Model) else tabulated(facts.items())
    )


def _read_facts(rows: "Rows") -> dict[str, str]:
    facts, schema = {}, rows.schema
    if schema.feature_columns:
        facts["Columns used"] = listed(schema.feature_columns)
    elif schema.vector_name is not None:
        facts["Columns used"] = f"{listed([schema.vector_name])} (vectors)"
    if schema.is_table:
        facts["Columns carried"] = listed(rows.carried_names) or "none"
    if schema.key is not None:
        facts["Array"] = listed([schema.key])
    return facts | omissions(schema.left_out)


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
