"""From a path to text that can be read more than once."""

import atexit
import codecs
import gzip
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardetng_py
import webencodings

from isotrope._base.errors import IsotropeError
from isotrope._io.storage.location import STANDARD_STREAM

MAX_LINE = 1 << 26
MAX_COLUMNS = 100_000
LINE_END = r"\r\n?|\n"
_EVIDENCE_BYTES = 1 << 14
# £5, ¥5, ±5, µg and m³
_WESTERN_SIGNS = rb"(?<![\w\x80-\xff])([\xa3\xa5\xb1][\d )]|\xb5[a-zA-Z]|m\xb3(?![\w\x80-\xff]))"


class Source:
    """A text file, plain or gzipped, or standard input where the path is "-"."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.name = "standard input" if path == STANDARD_STREAM else str(path)
        self._encoding = encoding
        try:
            "".encode(encoding or "ascii")
        except LookupError as error:
            raise IsotropeError(
                f'"{encoding}" is not an encoding. Try utf-8, cp1252, gb18030 or cp932.'
            ) from error
        with _explained(self.name):
            if path == STANDARD_STREAM:
                path = _spool(sys.stdin.buffer)
            elif not path.is_file():
                with path.open("rb") as pipe:
                    path = _spool(pipe)
        self._path = path.absolute()

    def read(self, size: int, skip: int) -> Iterator[str]:
        """Yield whole lines, about `size` bytes at a time, after the first `skip` of them."""
        for text in self._whole_lines(size):
            if skip:
                *skipped, text = re.split(LINE_END, text, maxsplit=min(skip, len(text)))
                skip -= len(skipped)
            if "\ufeff" in text:
                # Where files were joined, each has brought its byte-order mark.
                text = re.sub(r"(?<![^\r\n])\ufeff+", "", text)
            if text:
                yield text

    def _whole_lines(self, size: int) -> Iterator[str]:
        rest = ""
        for piece in self._decoded(size):
            # A last \r may be half of a line end.
            last = piece.rfind("\n")
            end = max(last, piece.rfind("\r", last + 1, -1)) + 1
            if end:
                yield rest + piece[:end]
                rest = ""
            rest += piece[end:]
            if len(rest) >= MAX_LINE:
                raise too_wide(self.name)
        if rest:
            yield rest + "\n"

    def _decoded(self, size: int) -> Iterator[str]:
        with _explained(self.name), _open_bytes(self._path) as file:
            data = file.read(size)
            # ASCII reads alike in every encoding, so it says nothing about which one this is.
            while data and self._encoding is None and data.isascii():
                yield data.decode("ascii")
                data = file.read(size)
            if data and self._encoding is None:
                data += file.read(_EVIDENCE_BYTES)
                self._encoding = _encoding_of(data)
            decoder = codecs.getincrementaldecoder(self._encoding or "ascii")()
            while data:
                yield decoder.decode(data)
                data = file.read(size)
            yield decoder.decode(b"", final=True)


def not_text(name: str, cause: str) -> IsotropeError:
    """The error for bytes that cannot be read as text."""
    return IsotropeError(
        f"{name} is not text in the encoding that was taken for it ({cause}).\nIf it is in another "
        "format, such as Parquet or xlsx, give it that extension. Otherwise name its encoding with "
        "--encoding, such as cp1252 or utf-16-le."
    )


def too_wide(name: str) -> IsotropeError:
    """The error for a line past the limits."""
    return IsotropeError(
        f"{name} has a line of more than {MAX_COLUMNS:,} columns or {MAX_LINE >> 20} MB, the limit "
        "for text.\nSave it as .npy, or as Parquet with one list column."
    )


def _encoding_of(data: bytes) -> str:
    # The detector is slow, so it is spared the long runs of ASCII, all but their ends.
    start = max(0, len(data) - len(data.lstrip(bytes(range(128)))) - 16)
    stretch = data[start : start + 16 * _EVIDENCE_BYTES]
    evidence = re.sub(rb"([\x80-\xff][\0-\x7f]{16})[\0-\x7f]+(?=[\0-\x7f]{16})", rb"\1", stretch)
    detector = chardetng_py.EncodingDetector()
    detector.feed(evidence[:_EVIDENCE_BYTES], last=False)
    # It knows only prose. Unless told that a file is western, it reads £5 as Ł5 and µm as 痠.
    # If always told so, it cannot read Polish.
    region = b"uk" if re.search(_WESTERN_SIGNS, evidence) else None
    # Thai is the one encoding that the two libraries name differently.
    label = detector.guess(tld=region, allow_utf8=True).replace("cp874", "windows-874")
    _, encoding = webencodings.decode(data[:4], label)
    return str(encoding.codec_info.name)


@contextmanager
def _open_bytes(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        yield gzip.GzipFile(fileobj=file) if gzipped else file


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
        raise not_text(name, str(error)) from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise IsotropeError(
            f"{name} is a damaged or truncated gzip file ({error}).\nCopy or download it again."
        ) from error
    except OSError as error:
        raise IsotropeError(f"Could not read {name}: {error.strerror or error}.") from error
