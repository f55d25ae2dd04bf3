"""The errors and warnings that isotrope gives about a user's data, options and installation."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

from isotrope._base.wording import printable_lines

# `fit` takes none of these, so a message must say which function does.
_READING_OPTIONS = (
    *("columns", "keep", "rows", "transpose", "encoding", "delimiter", "decimal"),
    *("na", "skip", "header", "sheet", "key"),
)

Spelling = Callable[[Mapping[str, object]], str]


@dataclass(frozen=True, init=False)
class Remedy:
    """A sentence that ends in the options to give, which each interface spells in its own way.

    `Remedy("Leave out incomplete rows with", missing="drop")` ends in `missing="drop".` in Python,
    and in `--missing drop.` on the command line. A value of `...` names the option alone.
    """

    text: str
    options: Mapping[str, object]

    def __init__(self, text: str, /, **options: object) -> None:
        vars(self).update(text=text, options=options)

    def render(self, spell: Spelling) -> str:
        return f"{self.text} {spell(self.options)}." if self.options else self.text


def python_spelling(options: Mapping[str, object]) -> str:
    """Write options as keyword arguments. Those for reading belong to `isotrope.read`."""
    if "patch" in options:
        return f"isotrope.patches(..., {options['patch']})"
    arguments = ", ".join(f"{name}={_literal(value)}" for name, value in options.items())
    is_reading = any(name in _READING_OPTIONS for name in options)
    return f"isotrope.read(..., {arguments})" if is_reading else arguments


def _literal(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return "..." if value is ... else str(value)


class Message(Exception):
    """What went wrong, where, and what to do about it.

    Attributes
    ----------
    cause : str
    place : str or None
        The file, row or column at fault.
    remedies : tuple of Remedy
    """

    def __init__(
        self, cause: str = "", *remedies: "Remedy | str", place: str | None = None
    ) -> None:
        super().__init__(cause)
        self.cause, self.place = cause, place
        self.remedies = tuple(Remedy(item) if isinstance(item, str) else item for item in remedies)

    def within(self, place: str) -> Self:
        """Return the same message, located inside a larger place such as a file or a block."""
        inner = f"{place}, {self.place}" if self.place else place
        return type(self)(self.cause, *self.remedies, place=inner)

    def render(self, spell: Spelling) -> str:
        """Return the message, with the options as one interface spells them."""
        first = f"{self.place}: {self.cause}" if self.place else self.cause
        return printable_lines("\n".join([first, *(item.render(spell) for item in self.remedies)]))

    def __str__(self) -> str:
        return self.render(python_spelling)


class IsotropeError(Message, ValueError):
    """A problem with the data or the options. It has a `cause`, a `place` and `remedies`."""


class IsotropeWarning(Message, UserWarning):
    """Something that a result leaves out, such as a row of totals."""


def import_extra(module: str, *, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise IsotropeError(
            f"{purpose} needs {module}, which could not be imported ({error}).",
            f'Install it from your clone of isotrope with: pip install ".[{extra}]"',
        ) from error
