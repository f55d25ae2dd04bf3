"""The errors that isotrope raises about a user's data, options and installation."""

import re
from importlib import import_module
from typing import Any

_READING_FLAG = re.compile(
    r"--(?:no-)?(columns|keep|transpose|encoding|delimiter|decimal|na|skip|header|sheet|key)\b"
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


class IsotropeError(ValueError):
    """A problem with the data or the options. The message names cause, place and remedy."""

    def __init__(self, message: str = "") -> None:
        super().__init__(without_credentials(message))

    @property
    def message(self) -> str:
        """The text as the command line shows it, which is how messages spell reading options."""
        return super().__str__().partition(_IN_PYTHON)[0]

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
