"""Rows in parts that Dask's workers summarise where they lie, so that only summaries travel.

Only data or options that call for Dask import this.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import dask

from isotrope._base.errors import IsotropeError
from isotrope._base.threads import on_one_core
from isotrope._core.rows import Block, Container, Rows
from isotrope._io.parts import blocks_like, coalesce
from isotrope._io.storage.change_detection import unchanged

T = TypeVar("T")


@dataclass(frozen=True)
class Opener:
    """Turns what a worker holds into rows. This one is for parts that are rows already."""

    def open(self, part: Any) -> Rows:
        rows: Rows = part
        return rows

    def name(self, index: int) -> str | None:
        """Name a part in messages, unless its rows name their own places."""
        return None

    @contextmanager
    def opened(self, part: Any, index: int) -> Iterator[Rows]:
        """Yield the rows of part number `index`, and name it in any error."""
        try:
            rows = self.open(part)
            # A count of bad cells in one part is only a lower bound, as it is in a stream.
            rows.repeatable = False
            yield rows
        except IsotropeError as error:
            if (name := self.name(index)) is None:
                raise
            raise IsotropeError(f"{name}: {error}") from None


class DistributedRows(Rows, Container):
    """Rows that are described by `like`, and are read by opening each of their parts."""

    distributed = True

    def __init__(self, like: Rows, n_rows: int | None, opener: Opener) -> None:
        self._like, self._opener, self.n_rows = like, opener, n_rows
        self.layout, self.dtype, self.density = like.layout, like.dtype, like.density
        self.schema, self.container = like.schema, self

    @abstractmethod
    def delayed_parts(self) -> Sequence[Any]:
        """Return a delayed value for each part, in order."""

    @property
    def unit_roundoff(self) -> float:
        return self._like.unit_roundoff

    def reduce(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        job = shared((self._opener, summarise))
        level = [
            dask.delayed(_summarise)(job, part, index)
            for index, part in enumerate(self.delayed_parts())
        ]
        # A fixed tree gives the same sums whichever worker finishes first, or dies.
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=False)
            merged = [dask.delayed(_merge)(merge, left, right) for left, right in pairs]
            level = merged + level[2 * len(merged) :]
        summary: T = level[0].compute()
        return summary

    def blocks(self, size: int) -> Iterator[Block]:
        return coalesce(self._fetched(size), size)

    def _fetched(self, size: int) -> Iterator[Block]:
        for index, part in enumerate(self.delayed_parts()):
            with self._opener.opened(part.compute(), index) as rows:
                yield from blocks_like(self, rows, size)


def shared(value: object) -> Any:
    """Return a value as one node of a graph, so that it is sent once and not with every task."""
    return dask.delayed(value, traverse=False)


def _summarise(job: tuple[Opener, Callable[[Rows], T]], part: Any, index: int) -> T:
    opener, summarise = job
    with on_one_core(), opener.opened(part, index) as rows:
        return summarise(rows)


def _merge(merge: Callable[[T, T], T], left: T, right: T) -> T:
    with on_one_core():
        return merge(left, right)


class SpreadRows(DistributedRows):
    """The rows of files that workers read from a shared disk or URLs, a task for each part."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows, rows.n_rows, Opener())

    def blocks(self, size: int) -> Iterator[Block]:
        with unchanged(self._like):
            yield from super().blocks(size)

    def reduce(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        with unchanged(self._like):
            return super().reduce(summarise, merge)

    def delayed_parts(self) -> Sequence[Any]:
        return [shared(part) for part in self._like.split()]
