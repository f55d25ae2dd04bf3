"""A location is a path or a URL. `locate` makes one of whatever a user gives."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast
from urllib.parse import unquote

from isotrope._io.storage.url import Url

StrPath = str | os.PathLike[str]
STANDARD_STREAM = Path("-")

# One letter is a drive, not a scheme. A Path that was made of a URL has lost a slash.
_URL = re.compile(r"\s*([a-z][\w+.:-]+://|https?:[/\\])", re.IGNORECASE)


def locate(given: StrPath) -> Path:
    """Return a `Path`, or a `Url` that stands in for one. Either is safe to name in a message."""
    if isinstance(given, Url):
        return cast(Path, given)
    if not _URL.match(text := os.fspath(given)):
        return Path(given)
    scheme, _, rest = text.lstrip().partition("://")
    if scheme.lower() in ("file", "local"):
        return Path(unquote(re.sub(r"^localhost(?=/)|^/(?=[a-zA-Z]:)", "", rest)))
    return cast(Path, Url.parse(text.lstrip()))


def on_disk(path: Path) -> Path:
    """Return a file on this machine, for a library that can open nothing else."""
    return path.downloaded() if isinstance(path, Url) else path


def below_common_folder(files: Sequence[Path]) -> list[tuple[str, ...]]:
    """Return the names that lead to each file from the deepest folder that holds them all."""
    paths = [
        (file if isinstance(file, Url) else Path(os.path.abspath(file))).parts  # noqa: PTH100 (keeps links' names)
        for file in files
    ]
    depth = len(os.path.commonprefix([names[:-1] for names in paths]))  # noqa: RUF071 (of tuples)
    return [names[depth:] for names in paths]
