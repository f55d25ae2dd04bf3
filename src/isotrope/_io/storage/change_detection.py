"""Rows from files, which must stay as they were when they were opened."""

import stat
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError
from isotrope._core.rows import Adapter, Block, Rows, Wanted
from isotrope._io.axis import along
from isotrope._io.storage.atomic import first_bytes
from isotrope._io.storage.listing import Listing
from isotrope._io.storage.location import STANDARD_STREAM
from isotrope._io.storage.url import Url

T = TypeVar("T")

_REQUESTS_AT_ONCE = 10
_COARSEST_CLOCK_SECONDS = 2
_SAMPLED_BYTES = 1 << 16


@dataclass(frozen=True)
class Stamp:
    """A file's size, time and a checksum of its first `sampled` bytes, or a URL's version."""

    path: Path
    sampled: int
    state: tuple[Any, ...] | None

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        path = path.absolute()
        state = _state(path, 0)
        # A file this new can be written again before the file system's clock ticks.
        if (
            state
            and not isinstance(path, Url)
            and time.time() - state[1] / 1e9 < _COARSEST_CLOCK_SECONDS
        ):
            return cls(path, _SAMPLED_BYTES, _state(path, _SAMPLED_BYTES))
        return cls(path, 0, state)

    def check(self) -> None:
        if _state(self.path, self.sampled) != self.state:
            raise IsotropeError(
                f"{self.path} changed or was removed after it was opened.\n"
                "Wait until nothing writes to it, then open it and start again."
            )


def _state(path: Path, sampled: int) -> tuple[Any, ...] | None:
    if isinstance(path, Url):
        return path.version()
    try:
        status = path.stat()
    except OSError:
        return None
    checksum = zlib.crc32(first_bytes(path, sampled)) if sampled else 0
    return (status.st_size, status.st_mtime_ns, checksum) if stat.S_ISREG(status.st_mode) else None


def stamps_of(listing: Listing) -> list[Stamp]:
    """Stamp the files. This comes before any is opened, so that no change can fall in between."""
    files = [file for file in listing.files if file != STANDARD_STREAM]
    return _for_each(Stamp.of, files, files)


def _for_each(action: Callable[[Any], T], items: Sequence[Any], files: Sequence[Path]) -> list[T]:
    """Do something once for each file. Requests to a store mostly wait, so they overlap."""
    if not (files and isinstance(files[0], Url)):
        return [*map(action, items)]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return [*pool.map(action, items)]


def watched(listing: Listing, open_files: Callable[[Sequence[Path]], Rows]) -> "FileRows":
    """Open the files of a listing."""
    stamps = stamps_of(listing)
    return FileRows(open_files(listing.files), listing, stamps)


class FileRows(Adapter):
    """The rows of `source`, with its files checked before and after each pass."""

    def __init__(self, source: Rows, listing: Listing, stamps: Sequence[Stamp]) -> None:
        super().__init__(source)
        self.listing, self.stamps, self.resident = listing, stamps, source.resident

    def blocks(self, size: int) -> Iterator[Block]:
        with unchanged(self):
            yield from self.source.blocks(size)

    def load(self) -> Array:
        with unchanged(self):
            return self.source.load()

    def split(self) -> Sequence[Rows]:
        return self.source.split()

    def split_axis(self, axis: int, rank: int) -> Rows:
        rows = FileRows(along(self.source, axis, rank), self.listing, self.stamps)
        return rows.with_missing(self.schema.missing)

    def with_columns(self, wanted: Wanted) -> Rows:
        # Only a choice by name can read the files.
        with nullcontext() if wanted.names is None else unchanged(self):
            rows = FileRows(self.source.with_columns(wanted), self.listing, self.stamps)
        return rows.with_missing(self.schema.missing)


@contextmanager
def unchanged(rows: Rows) -> Iterator[None]:
    """Check any files behind the rows around some work. A change also explains any error in it."""

    def check() -> None:
        if isinstance(rows, FileRows):
            _for_each(Stamp.check, rows.stamps, rows.listing.files)

    check()
    try:
        yield
    except Exception:
        check()
        raise
    check()
