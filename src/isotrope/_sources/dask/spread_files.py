"""Files that the workers of a cluster read for themselves, from a file system that all share."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from isotrope._base.threads import on_one_core
from isotrope._rows.contract import Block, Rows
from isotrope._rows.parts import split
from isotrope._sources.dask.distributed import DistributedRows, Opener, shared
from isotrope._sources.watched import unchanged

T = TypeVar("T")
Write = Callable[[Block], None]


class SpreadRows(DistributedRows):
    """The rows of files, with a task for each part that they split into."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows, rows.n_rows, Opener())

    def blocks(self, size: int) -> Iterator[Block]:
        with unchanged(self._like):
            yield from super().blocks(size)

    def reduce(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        with unchanged(self._like):
            return super().reduce(summarise, merge)

    def delayed_parts(self) -> Sequence[Any]:
        return [shared(part) for part in split(self._like)]


def relay(
    client: Any, produce: Callable[[Rows, Write], T], rows: Rows, write: Write, folder: Path
) -> list[T]:
    """Run `produce(part, write)` on the workers, and pass its blocks to `write` here, in order.

    A part's blocks wait in a file in `folder`, so that nobody holds them all, and a task can be
    run again when its worker dies. Only a few parts for each thread are under way at a time.
    """
    job = client.persist(shared(produce))
    submitted = (client.compute(shared(_spool)(job, shared(part), folder)) for part in split(rows))
    pending = deque(islice(submitted, 2 * max(1, sum(client.nthreads().values()))))
    results = []
    try:
        while pending:
            path, result = pending[0].result()
            pending.popleft()
            pending.extend(islice(submitted, 1))
            for block in _unspooled(path, carries=bool(rows.carried_names)):
                write(block)
            path.unlink()
            results.append(result)
    finally:
        client.cancel(list(pending))
    return results


def _spool(produce: Callable[[Rows, Write], T], part: Rows, folder: Path) -> tuple[Path, T]:
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:

        def write(block: Block) -> None:
            np.save(file, block.values)
            if block.carried is not None:
                with pa.ipc.new_stream(file.file, block.carried.schema) as stream:
                    stream.write(block.carried)

        with on_one_core(), Opener().opened(part, 0) as rows:
            return Path(file.name), produce(rows, write)


def _unspooled(path: Path, *, carries: bool) -> Iterator[Block]:
    with path.open("rb") as file:
        while file.peek(1):
            values = np.load(file)
            yield Block(values, 0, pa.ipc.open_stream(file).read_all() if carries else None)
