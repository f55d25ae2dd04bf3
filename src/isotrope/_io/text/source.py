"""From a path to text that can be read more than once."""

import atexit
import codecs
import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from charset_normalizer import from_bytes

from isotrope._errors import IsotropeError

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030", "cp932"]
_SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True)
class Source:
    """A text file, and its name in messages."""

    path: Path
    name: str
    encoding: str

    @classmethod
    def of(cls, path: Path, encoding: str | None) -> "Source":
        """Find the encoding of a file, or of standard input where the path is "-"."""
        name = "standard input" if str(path) == "-" else str(path)
        with _explained(name):
            if str(path) == "-":
                path = _spool(sys.stdin.buffer)
            elif not path.is_file():
                with path.open("rb") as pipe:
                    path = _spool(pipe)
            with _open_bytes(path) as file:
                # The last byte or two complete the line end of UTF-16.
                head = file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES)
                head += file.read(len(head) % 2) if b"\0" in head else b""
        try:
            codec = codecs.lookup(encoding or _guess_encoding(head, name)).name
        except LookupError as error:
            raise IsotropeError(
                f'"{encoding}" is not an encoding. Try utf-8, cp1252, gb18030 or cp932.'
            ) from error
        return cls(path.absolute(), name, "utf-8-sig" if codec == "utf-8" else codec)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Open the text with its line ends as they are."""
        with (
            _explained(self.name),
            io.TextIOWrapper(_open_bytes(self.path), self.encoding, newline="") as text,
        ):
            yield text


def not_text(name: str) -> IsotropeError:
    """The error for a file that holds something other than text."""
    return IsotropeError(
        f"{name} is not text in a common encoding.\nIf it is in another format, such as Parquet or "
        "xlsx, give it that extension. Otherwise name its encoding with --encoding."
    )


def _guess_encoding(head: bytes, name: str) -> str:
    # No threshold, because figures look messy to the library.
    guesses = from_bytes(head, cp_isolation=_ENCODINGS, threshold=100)
    if not guesses:
        raise not_text(name)
    # Its best guess for a short UTF-8 table with a lone symbol such as € is Japanese or Chinese.
    return min(guesses, key=lambda guess: guess.encoding != "utf_8").encoding


def _open_bytes(path: Path) -> Any:
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if gzipped else path.open("rb")


def _spool(stream: Any) -> Path:
    with tempfile.NamedTemporaryFile(prefix="isotrope-", delete=False) as copy:
        atexit.register(Path(copy.name).unlink, missing_ok=True)
        shutil.copyfileobj(stream, copy)
    return Path(copy.name)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise IsotropeError(
            f"{name} cannot be decoded: {error}.\nName its encoding with --encoding."
        ) from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise IsotropeError(
            f"{name} is a damaged or truncated gzip file ({error}).\nCopy or download it again."
        ) from error
    except OSError as error:
        raise IsotropeError(f"Could not read {name}: {error.strerror or error}.") from error
