"""The errors that isotrope raises about a user's data, options and installation."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

_READING_FLAG = re.compile(
    r"--(?:no-)?(columns|keep|transpose|encoding|delimiter|decimal|na|skip|header|sheet|key)\b"
)
_READING_OPTIONS = (
    *("columns", "keep", "rows", "transpose", "encoding", "delimiter", "decimal"),
    *("na", "skip", "header", "sheet", "key"),
)
_IN_PYTHON = "\nIn Python, such options are arguments of isotrope.read"
# user:password@, where the password may hold slashes, unless it looks like a port.
LOGIN = r"(?:[^\s/?]*@|[^\s/:\[]*:(?!\d+[/?])[^\s@]*@)"


def without_credentials(text: str) -> str:
    """Remove the user, the password and the query from every URL in a text."""
    text = re.sub(rf"(?<=://){LOGIN}", "", text)
    text = re.sub(r"""(?i)(https?://[^\s?]*)\?[^\s"']+""", r"\1", text)
    # In other URLs, a question mark may be a wildcard.
    return re.sub(r"""(://[^\s?]*)\?[\w%-]+=[^\s"']*""", r"\1", text)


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
    arguments = ", ".join(f"{name}={_literal(value)}" for name, value in options.items())
    is_reading = any(name in _READING_OPTIONS for name in options)
    return f"isotrope.read(..., {arguments})" if is_reading else arguments


def _literal(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return "..." if value is ... else str(value)


class IsotropeWarning(UserWarning):
    """Something that a result leaves out, such as a row of totals."""


class IsotropeError(ValueError):
    """A problem with the data or the options.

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
        cause = without_credentials(cause)
        super().__init__(cause)
        self.cause, self.place = cause, place
        self.remedies = tuple(Remedy(item) if isinstance(item, str) else item for item in remedies)

    def within(self, place: str) -> "IsotropeError":
        """Return the same error, located inside a larger place such as a file or a block."""
        inner = f"{place}, {self.place}" if self.place else place
        return IsotropeError(self.cause, *self.remedies, place=inner)

    def render(self, spell: Spelling) -> str:
        """Return the message, with the options as one interface spells them."""
        first = f"{self.place}: {self.cause}" if self.place else self.cause
        return "\n".join([first, *(remedy.render(spell) for remedy in self.remedies)])

    @property
    def message(self) -> str:
        """The text without the note on reading options."""
        return self.render(python_spelling).partition(_IN_PYTHON)[0]

    def __str__(self) -> str:
        """Add where a caller in Python finds those options, since `fit` takes none of them."""
        names = dict.fromkeys(_READING_FLAG.findall(self.message))
        if not names:
            return self.message
        arguments = ", ".join(f"{name}=" for name in names)
        chooses = "columns" in names or "keep" in names
        frames = " Of a data frame, pass only the columns to use." if chooses else ""
        return f"{self.message}{_IN_PYTHON} ({arguments}), which opens files as data.{frames}"


def import_extra(module: str, *, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise IsotropeError(
            f"{purpose} needs {module}, which could not be imported ({error}).\n"
            f'Install it from your clone of isotrope with: pip install ".[{extra}]"'
        ) from error
