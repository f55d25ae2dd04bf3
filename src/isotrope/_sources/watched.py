"""Rows from files, which must stay as they were when they were opened."""

import stat
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isotrope._arrays import Array
from isotrope._base.atomic import first_bytes
from isotrope._base.errors import IsotropeError
from isotrope._rows.contract import Block, Rows
from isotrope._sources.listing import STANDARD_STREAM, Listing

_COARSEST_CLOCK_SECONDS = 2
_SAMPLED_BYTES = 1 << 16
_NOT_FORWARDED = frozenset(
    {"source", "listing", "stamps", "unchanged", "with_features", "features_only"}
    | {"blocks", "matrix", "weighted_matrix", "reduce", "map"}
)


@dataclass(frozen=True)
class Stamp:
    """A regular file's size and time, and a checksum of its first `sampled` bytes."""

    path: Path
    sampled: int
    state: tuple[int, int, int] | None

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        path = path.absolute()
        state = _state(path, 0)
        # A file this new can be written again before the file system's clock ticks.
        if state and time.time() - state[1] / 1e9 < _COARSEST_CLOCK_SECONDS:
            return cls(path, _SAMPLED_BYTES, _state(path, _SAMPLED_BYTES))
        return cls(path, 0, state)

    def check(self) -> None:
        if _state(self.path, self.sampled) != self.state:
            raise IsotropeError(
                f"{self.path} changed or was removed after it was opened.\n"
                "Wait until nothing writes to it, then open it and start again."
            )


def _state(path: Path, sampled: int) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    checksum = zlib.crc32(first_bytes(path, sampled)) if sampled else 0
    return (status.st_size, status.st_mtime_ns, checksum) if stat.S_ISREG(status.st_mode) else None


def stamps_of(listing: Listing) -> list[Stamp]:
    """Stamp the files. This comes before any is opened, so that no change can fall in between."""
    return [Stamp.of(file) for file in listing.files if file != STANDARD_STREAM]


def watched(listing: Listing, open_files: Callable[[Sequence[Path]], Rows]) -> "FileRows":
    """Open the files of a listing."""
    stamps = stamps_of(listing)
    return FileRows(open_files(listing.files), listing, stamps)


class FileRows(Rows):
    """The rows of `source`, with its files checked before and after each pass.

    All that does not read is the source's own, so that no format has to know of this.
    """

    source: Rows
    listing: Listing
    stamps: Sequence[Stamp]

    def __init__(self, source: Rows, listing: Listing, stamps: Sequence[Stamp]) -> None:
        vars(self).update(source=source, listing=listing, stamps=stamps)

    def __getattribute__(self, name: str) -> Any:
        if name in _NOT_FORWARDED or name.startswith("__"):
            return super().__getattribute__(name)
        return getattr(self.source, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.source, name, value)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check the files around a pass. A change also explains any error that it ends in."""

        def check() -> None:
            for stamp in self.stamps:
                stamp.check()

        check()
        try:
            yield
        except Exception:
            check()
            raise
        check()

    def blocks(self, size: int) -> Iterator[Block]:
        with self.unchanged():
            yield from self.source.blocks(size)

    def matrix(self) -> Array:
        with self.unchanged():
            return self.source.matrix()

    def with_features(self, names: Sequence[str]) -> Rows:
        with self.unchanged():
            return FileRows(self.source.with_features(names), self.listing, self.stamps)

    def features_only(self) -> Rows:
        return FileRows(self.source.features_only(), self.listing, self.stamps)
