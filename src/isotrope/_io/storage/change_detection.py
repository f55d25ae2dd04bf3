"""Rows from files, which must stay as they were when they were opened."""

import stat
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError
from isotrope._core.rows import Block, DerivedRows, Rows, Wanted
from isotrope._io.axis import along
from isotrope._io.storage.atomic import first_bytes
from isotrope._io.storage.listing import Listing
from isotrope._io.storage.location import STANDARD_STREAM
from isotrope._io.storage.url import Url, refresh

_COARSEST_CLOCK_SECONDS = 2
_SAMPLED_BYTES = 1 << 16


class Fingerprint:
    """A file's size and time, with a checksum of its start if it is new, or a URL's version."""

    def __init__(self, path: Path) -> None:
        self.path, self._sampled = path.absolute(), 0
        self.state = state = self.present_state()
        # A file this new can be written again before the file system's clock ticks.
        is_local = not isinstance(path, Url)
        if is_local and state and time.time() - state[1] / 1e9 < _COARSEST_CLOCK_SECONDS:
            self._sampled = _SAMPLED_BYTES
            self.state = self.present_state()

    def present_state(self) -> tuple[Any, ...] | None:
        if isinstance(self.path, Url):
            return self.path.version()
        with suppress(OSError):
            if stat.S_ISREG((status := self.path.stat()).st_mode):
                head = first_bytes(self.path, self._sampled) if self._sampled else b""
                return status.st_size, status.st_mtime_ns, zlib.crc32(head)
        return None


def fingerprints_of(listing: Listing) -> list[Fingerprint]:
    """Call this before any file is opened, so that no change can fall in between."""
    refresh(listing.files)
    return [Fingerprint(file) for file in listing.files if file != STANDARD_STREAM]


def open_unchanged(listing: Listing, open_files: Callable[[Sequence[Path]], Rows]) -> "FileRows":
    """Open the files of a listing, as rows that refuse to be read once a file has changed."""
    fingerprints = fingerprints_of(listing)
    return FileRows(open_files(listing.files), listing, fingerprints)


class FileRows(DerivedRows):
    """The rows of `source`, with its files checked before and after each pass."""

    def __init__(self, source: Rows, listing: Listing, fingerprints: Sequence[Fingerprint]) -> None:
        super().__init__(source)
        self.listing, self.fingerprints, self.resident = listing, fingerprints, source.resident

    def over(self, source: Rows) -> Rows:
        """Return other rows that are read from the same files."""
        return FileRows(source, self.listing, self.fingerprints)

    def blocks(self, size: int) -> Iterator[Block]:
        with unchanged(self):
            yield from self.source.blocks(size)

    def load(self) -> Array:
        with unchanged(self):
            return self.source.load()

    def split(self) -> Sequence[Rows]:
        return self.source.split()

    def split_axis(self, axis: int, rank: int) -> Rows:
        return self.over(along(self.source, axis, rank)).with_missing(self.schema.missing)

    def with_columns(self, wanted: Wanted) -> Rows:
        # Only a choice by name can read the files.
        with nullcontext() if wanted.names is None else unchanged(self):
            return self.over(self.source.with_columns(wanted)).with_missing(self.schema.missing)


@contextmanager
def unchanged(rows: Rows) -> Iterator[None]:
    """Check any files behind the rows around some work. A change also explains any error in it."""
    _check(rows)
    try:
        yield
    except Exception:
        _check(rows)
        raise
    _check(rows)


def _check(rows: Rows) -> None:
    fingerprints = rows.fingerprints if isinstance(rows, FileRows) else ()
    refresh([file.path for file in fingerprints])
    for file in fingerprints:
        if file.present_state() != file.state:
            raise IsotropeError(
                f"{file.path} changed or was removed after it was opened.",
                "Wait until nothing writes to it, then open it and start again.",
            )
