"""Bring the results of Dask's workers to one writer, in order, without a shared disk."""

import io
import secrets
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from distributed import get_worker

from isotrope._base.errors import IsotropeError
from isotrope._base.threads import on_one_core
from isotrope._core.rows import Block, Rows
from isotrope._io.containers.distributed import Opener, shared
from isotrope._io.write import Write

T = TypeVar("T")

_ATTEMPTS = 3


@dataclass(frozen=True)
class _Spool:
    """A part's blocks in a file on a worker's own disk, between the offsets `bounds`."""

    worker: str
    path: str
    bounds: list[int]
    result: Any


def relay(client: Any, produce: Callable[[Rows, Write], T], rows: Rows, write: Write) -> list[T]:
    """Run `produce(part, write)` on the workers, and pass its blocks to `write` here, in order.

    A part's blocks wait on its worker's disk, so that nobody holds them all. Only a few parts for
    each thread are under way at a time.
    """
    job, prefix = client.persist(shared(produce)), f"isotrope-{secrets.token_hex(8)}-"

    def submit(part: Rows) -> Any:
        return client.compute(shared(_spool)(job, shared(part), prefix))

    submitted = ((part, submit(part)) for part in rows.split())
    pending = deque(islice(submitted, 2 * max(1, sum(client.nthreads().values()))))
    results = []
    try:
        while pending:
            results.append(_collect(client, *pending[0], submit, write))
            pending.popleft()
            pending.extend(islice(submitted, 1))
    finally:
        client.cancel([task for _, task in pending])
        client.run(_remove_spools, prefix, on_error="ignore")
    return results


def _collect(
    client: Any, part: Rows, task: Any, submit: Callable[[Rows], Any], write: Write
) -> Any:
    """Write one part. If its worker dies meanwhile, have it made again, and write the rest."""
    written = 0
    for attempt in range(_ATTEMPTS):
        spool, seen = (submit(part) if attempt else task).result(), 0
        for block in _fetched(client, spool):
            if block is None:
                break
            values, skip = block.values, max(0, written - seen)
            seen += len(values)
            if seen > written:
                write(Block(values[skip:], 0, block.carried and block.carried.slice(skip)))
                written = seen
        else:
            return spool.result
    raise IsotropeError(
        f"The results of the worker {spool.worker} could not be fetched.\n"
        "Nothing was replaced. Check the cluster, and run the command again."
    )


def _fetched(client: Any, spool: _Spool) -> Iterator[Block | None]:
    """Yield the blocks, or None for one that is lost."""
    for start, stop in pairwise(spool.bounds):
        alive = [*client.nthreads([spool.worker])]
        arguments = (spool.path, start, stop, stop == spool.bounds[-1])
        answers = client.run(_take, *arguments, workers=alive, on_error="ignore") if alive else {}
        if not answers:
            yield None
            return
        file = io.BytesIO(answers[spool.worker])
        values = np.load(file)
        carries = file.tell() < stop - start
        yield Block(values, 0, pa.ipc.open_stream(file).read_all() if carries else None)


def _spool(produce: Callable[[Rows, Write], Any], part: Rows, prefix: str) -> _Spool:
    worker, bounds = get_worker(), [0]
    # Dask clears this folder when the worker ends.
    with tempfile.NamedTemporaryFile(
        prefix=prefix, dir=worker.local_directory, delete=False
    ) as file:

        def write(block: Block) -> None:
            np.save(file, block.values)
            if block.carried is not None:
                with pa.ipc.new_stream(file.file, block.carried.schema) as stream:
                    stream.write(block.carried)
            bounds.append(file.tell())

        with on_one_core(), Opener().opened(part, 0) as rows:
            return _Spool(worker.address, file.name, bounds, produce(rows, write))


def _take(path: str, start: int, stop: int, is_last: bool) -> bytes:
    with Path(path).open("rb") as file:
        file.seek(start)
        content = file.read(stop - start)
    if is_last:
        Path(path).unlink()
    return content


def _remove_spools(prefix: str, dask_worker: Any) -> None:
    for path in Path(dask_worker.local_directory).glob(f"{prefix}*"):
        path.unlink(missing_ok=True)
