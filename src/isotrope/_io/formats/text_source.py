"""From a path to UTF-8 text that can be read more than once."""

import atexit
import codecs
import gzip
import re
import shutil
import sys
import tempfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import webencodings

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.threads import Pool, allowed_threads
from isotrope._io.storage.location import STANDARD_STREAM

try:
    from chardetng_py import detect
except ImportError:  # It has no wheels for some Pythons, as setup.py says.
    detect = None

T = TypeVar("T")
R = TypeVar("R")

MAX_LINE = 1 << 26
MAX_COLUMNS = 100_000
_FIRST_PIECE, _SHORTEST_PIECE = 1 << 18, 1 << 12
_BYTES_AHEAD = 1 << 25
_EVIDENCE_WORDS = 2000
_WESTERN_SIGNS = "£¥°±³µ".encode("cp1252")


class Source:
    """A text file, plain or gzipped, or standard input where the path is "-"."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.name = "standard input" if path == STANDARD_STREAM else str(path)
        self._encoding = encoding
        try:
            "".encode(encoding or "ascii")
        except LookupError as error:
            raise IsotropeError(
                f'"{encoding}" is not an encoding.', "Try utf-8, cp1252, gb18030 or cp932."
            ) from error
        with _explained(self.name):
            if path == STANDARD_STREAM:
                path = _spool(sys.stdin.buffer)
            elif not path.is_file():
                with path.open("rb") as pipe:
                    path = _spool(pipe)
            self._path = path.absolute()

    def lines(self, skip: int) -> Iterator[str]:
        """Yield the lines after the first `skip`, with their ends."""
        for piece, _ in self.pieces(_FIRST_PIECE, _FIRST_PIECE, skip):
            yield from map(bytes.decode, piece.splitlines(keepends=True))

    def pieces(self, first: int, size: int, skip: int) -> Iterator[tuple[bytes, bool]]:
        """Yield whole lines after the first `skip`, and whether they are the last.

        The pieces grow from about `first` bytes to `size`, so that a look at the start is cheap.
        """
        rest = b""
        for data, is_last in self._decoded(first, size):
            # A last \r may be half of a line end.
            last = data.rfind(b"\n")
            end = len(data) if is_last else max(last, data.rfind(b"\r", last + 1, -1)) + 1
            if not end and not is_last:
                if len(rest := rest + data) >= MAX_LINE:
                    raise too_wide(self.name)
                continue
            piece, rest = b"".join([rest, memoryview(data)[:end]]), data[end:]
            if skip and not is_last and skip >= (count := count_lines(piece)):
                piece, skip = b"", skip - count
            elif skip:
                *skipped, piece = re.split(rb"\r\n?|\n", piece, maxsplit=min(skip, len(piece)))
                skip -= len(skipped)
            if b"\xef" in piece and codecs.BOM_UTF8 in piece:
                # Where files were joined, each has brought its byte-order mark.
                piece = re.sub(rb"(?<![^\r\n])(\xef\xbb\xbf)+", b"", piece)
            if is_last:
                piece = b"" if skip else piece.rstrip(b"\r\n\x1a") + b"\n"
            if piece:
                yield piece, is_last

    def _decoded(self, first: int, size: int) -> Iterator[tuple[bytes, bool]]:
        decoder, is_last = None, False
        with _explained(self.name), self._path.open("rb") as stored:
            is_gzipped = stored.read(2) == b"\x1f\x8b"
            stored.seek(0)
            file = gzip.GzipFile(fileobj=stored) if is_gzipped else stored
            following = file.read(first)
            while not is_last:
                first = min(4 * first, size)
                data, following = following, file.read(first)
                # The last piece is never a short one, so that it holds all of a footer.
                if is_last := len(following) < min(first, _SHORTEST_PIECE):
                    data += following
                # ASCII reads alike in every encoding, so it says nothing about which one this is.
                if self._encoding is None and not data.isascii():
                    self._encoding = _encoding_of(data, b"" if is_last else following)
                if self._encoding is not None:
                    decoder = decoder or codecs.getincrementaldecoder(self._encoding)()
                    data = decoder.decode(data, is_last).encode()
                yield data, is_last


def map_ahead(work: Callable[[T], R], items: Iterable[T], size: int) -> Iterator[R]:
    """Work on pieces of about `size` bytes on several threads, and yield the results in order.

    The first is done alone, because a look at the start needs no more.
    """
    items, workers = iter(items), min(allowed_threads(), _BYTES_AHEAD // size)
    yield from map(work, islice(items, 1 if workers > 1 else None))
    with closing(Pool(max(1, workers))) as pool:
        submitted = (pool.submit(work, item) for item in items)
        pending = deque(islice(submitted, workers))
        while pending:
            pending.extend(islice(submitted, 1))
            yield pending.popleft().result()


def count_byte(piece: bytes, byte: bytes) -> int:
    """Count as `bytes.count` does, but several times faster and while other threads run."""
    codes = np.frombuffer(piece if byte in piece else b"", np.uint8)
    return int(np.count_nonzero(codes == ord(byte)))


def count_lines(piece: bytes) -> int:
    """Count the line ends of any kind."""
    count = count_byte(piece, b"\n")
    if b"\r" in piece:
        codes = np.frombuffer(piece, np.uint8)
        after = codes.take(np.flatnonzero(codes == ord("\r")) + 1, mode="clip")
        count += int(np.count_nonzero(after != ord("\n")))
    return count


def not_text(name: str, cause: str) -> IsotropeError:
    """The error for bytes that cannot be read as text."""
    return IsotropeError(
        f"{name} is not text in the encoding that was taken for it ({cause}).",
        "If it is in another format, such as Parquet or xlsx, give it that extension.",
        Remedy("Otherwise name its encoding, such as cp1252 or utf-16-le, with", encoding=...),
    )


def too_wide(name: str) -> IsotropeError:
    """The error for a line past the limits."""
    return IsotropeError(
        f"{name} has a line of more than {MAX_COLUMNS:,} columns or {MAX_LINE >> 20} MB, the limit "
        "for text.",
        "Save it as .npy, or as Parquet with one list column.",
    )


def _encoding_of(data: bytes, following: bytes) -> str:
    # The detector is slow, so it is given only the words that are not ASCII.
    words = (data + following[:_SHORTEST_PIECE]).replace(b",", b" ").split()
    words = words[:-1] if following and len(words) > 1 else words  # It may be cut short.
    evidence = b" ".join(islice((word for word in words if not word.isascii()), _EVIDENCE_WORDS))
    # It knows only prose, and would read £5 as Ł5 unless told that the file is western.
    beyond_ascii = evidence.translate(None, bytes(range(128)))
    is_western = 2 * len(beyond_ascii.translate(None, _WESTERN_SIGNS)) <= len(beyond_ascii)
    country = b"uk" if is_western else None
    label = detect(evidence, allow_utf8=True, tld=country) if detect else "utf-8"
    # Thai is the one encoding that the two libraries name differently.
    _, encoding = webencodings.decode(data[:4], label.replace("cp874", "windows-874"))
    return str(encoding.codec_info.name)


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
            f"{name} is a damaged or truncated gzip file ({error}).", "Copy or download it again."
        ) from error
    except OSError as error:
        raise IsotropeError(f"Could not read {name}: {error.strerror or error}.") from error
