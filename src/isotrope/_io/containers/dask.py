"""Rows in parts that Dask's workers summarise where they lie, so that only summaries travel."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import dask
import numpy as np

from isotrope._backends import Array, is_sparse
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.threads import on_one_core
from isotrope._core.rows import Block, Container, Results, Rows, Wanted, restore
from isotrope._io.axis import split_shape
from isotrope._io.containers.arrays import ArrayRows, layout_of
from isotrope._io.joined import blocks_like, conform
from isotrope._io.parts import coalesce
from isotrope._io.storage.change_detection import unchanged
from isotrope._io.write import Write

T = TypeVar("T")

_HEAD_VALUES, _FEWEST_HEAD_ROWS = 1 << 14, 16
_UNKNOWN_SIZES = "Call its compute_chunk_sizes()."


@dataclass(frozen=True)
class _Opener:
    """How a worker turns the part that it holds into rows, and the `place` to name in errors."""

    open: Callable[[Any], Rows] | None = None
    place: str = ""

    @contextmanager
    def opened(self, part: Any, index: int) -> Iterator[Rows]:
        try:
            # A count of bad cells in one part is only a lower bound, as it is in a stream.
            yield (self.open(part) if self.open else part).described(repeatable=False)
        except IsotropeError as error:
            raise (error.within(self.place.format(index)) if self.place else error) from None

    def job(self, work: Callable[[Rows], Any]) -> Any:
        """Return a delayed function that does the work on a part, given that and its index."""
        return _shared(partial(self._run, work))

    def _run(self, work: Callable[[Rows], T], part: Any, index: int) -> T:
        with on_one_core(), self.opened(part, index) as rows:
            return work(rows)


class SpreadRows(Rows):
    """Rows that `like` describes, read in parts that are a task each.

    `parts` returns a delayed value for each part, in order. By default they are `like`'s files.
    """

    distributed = True

    def __init__(
        self, like: Rows, parts: Callable[[], Any] | None = None, opener: _Opener | None = None
    ) -> None:
        self._like, self._opener = like, opener or _Opener()
        self._parts = parts or (lambda: map(_shared, like.split()))
        self.layout, self.dtype, self.density = like.layout, like.dtype, like.density
        self.n_rows, self.schema = like.n_rows, like.schema
        self.packing_roundoff = like.unit_roundoff

    def reduce(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        job = self._opener.job(summarise)
        level = [job(part, index) for index, part in enumerate(self._parts())]
        # A fixed tree gives the same sums whichever worker finishes first, or dies.
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=False)
            merged = [dask.delayed(_merge)(merge, left, right) for left, right in pairs]
            level = merged + level[2 * len(merged) :]
        with unchanged(self._like):
            summary: T = level[0].compute()
        return summary

    def blocks(self, size: int) -> Iterator[Block]:
        return coalesce(self._fetched(size), size)

    def _fetched(self, size: int) -> Iterator[Block]:
        with unchanged(self._like):
            for index, part in enumerate(self._parts()):
                with self._opener.opened(part.compute(), index) as rows:
                    yield from blocks_like(self, rows, size)


def _shared(value: object) -> Any:
    """Return a value as one node of a graph, so that it is sent once and not with every task."""
    return dask.delayed(value, traverse=False)


def _merge(merge: Callable[[T, T], T], left: T, right: T) -> T:
    with on_one_core():
        return merge(left, right)


def write_in_order(
    client: Any, produce: Callable[[Rows, Write], T], rows: Rows, write: Write
) -> list[T]:
    """Run `produce(part, write)` on the workers, and pass its blocks to `write` here, in order.

    Only two parts for each thread are under way at a time, so that results do not pile up.
    """
    if len(parts := rows.split()) == 1:  # Here, its results need not be held in one piece.
        return [produce(rows, write)]
    job = client.persist(_Opener().job(partial(_produced, produce)))
    tasks = (client.compute(job(_shared(part), 0)) for part in parts)
    results = []
    with unchanged(rows):
        pending = deque(islice(tasks, 2 * max(1, sum(client.nthreads().values()))))
        while pending:
            result, blocks = pending.popleft().result()
            results.append(result)
            pending.extend(islice(tasks, 1))
            for block in blocks:
                write(block)
    return results


def _produced(produce: Callable[[Rows, Write], T], rows: Rows) -> tuple[T, list[Block]]:
    blocks: list[Block] = []
    return produce(rows, blocks.append), blocks


def _restored(results: Results, rows: Rows) -> Any:
    """Return a part's results in the type that was declared for the whole collection."""

    def compute(part: Rows) -> Array:
        return results.compute(part).astype(results.dtype, copy=False)

    return restore(rows, replace(results, compute=compute))


def dask_array_rows(given: Any) -> Rows:
    """Return the rows of a Dask array, in blocks that each hold whole samples."""
    if any(map(math.isnan, given.shape[1:])):
        raise IsotropeError("The Dask array has an unknown number of columns.", _UNKNOWN_SIZES)
    layout = layout_of(given.shape)
    # Dask's manual teaches the `sparse` package, whose blocks are not SciPy's.
    if given.ndim == 2 and type(given._meta).__module__.startswith("sparse."):
        given = given.map_blocks(_to_csr, meta=_to_csr(given._meta))
    array = given.rechunk(dict.fromkeys(range(1, given.ndim), -1))
    opener = _Opener(partial(_open_block, layout), "Block {} of the Dask array")
    like = ArrayRows(np.empty((0, *layout.shape), array.dtype))
    return SpreadRows(like, lambda: array.to_delayed().ravel(), opener).described(
        n_rows=None if math.isnan(array.shape[0]) else len(array),
        density=ArrayRows(array.blocks[0].compute()).density if is_sparse(array._meta) else None,
        container=_DaskArray(given, array, opener),
    )


class _DaskArray(Container):
    def __init__(self, given: Any, array: Any, opener: _Opener) -> None:
        self._given, self._array, self._opener = given, array, opener

    def split_axis(self, rows: Rows, axis: Any, rank: int) -> Rows:
        if rows.n_rows is None and (len(rows.shape) > 1 + rank or axis not in (1, -rank)):
            raise IsotropeError("The Dask array has an unknown number of rows.", _UNKNOWN_SIZES)
        layout, grid = split_shape(rows, axis, rank)
        samples = self._given if grid is None else grid.flattened(self._given, rank)
        schema = replace(rows.schema, grid=grid)
        return dask_array_rows(samples).described(layout=layout, schema=schema)

    def restore(self, rows: Rows, results: Results) -> Any:
        shape = results.layout.shape
        samples = self._array.map_blocks(
            _map_block,
            self._opener.job(partial(_restored, results)),
            drop_axis=list(range(1, self._array.ndim)),
            new_axis=list(range(1, 1 + len(shape))),
            chunks=(self._array.chunks[0], *shape),
            meta=np.empty((0,) * (1 + len(shape)), results.dtype),
        )
        return samples if rows.schema.grid is None else rows.schema.grid.folded(samples)


def _to_csr(block: Any) -> Any:
    return block.to_scipy_sparse().tocsr()


def _open_block(declared: Layout, block: Any) -> Rows:
    if (rows := ArrayRows(block)).layout != declared:
        raise IsotropeError(
            f"its samples have shape {rows.layout.shape}, but the array declares {declared.shape}.",
            "Correct the array's chunks.",
        )
    return rows


def _map_block(block: Any, job: Any, block_id: tuple[int, ...] = (0,)) -> Any:
    return job(block, block_id[0])


def dask_frame_rows(frame: Any, open_frame: Callable[[Any], Rows], head: Any = None) -> Rows:
    """Return the rows of a Dask frame or series, whose first rows settle the features."""
    head = _head(frame) if head is None else head
    opener = _Opener(partial(_open_partition, open_frame, head), "Partition {} of the Dask frame")
    rows = SpreadRows(open_frame(head), frame.to_delayed, opener)
    return rows.described(n_rows=None, container=_DaskFrame(frame, open_frame, head, opener))


class _DaskFrame(Container):
    def __init__(self, frame: Any, open_frame: Any, head: Any, opener: _Opener) -> None:
        self._frame, self._open_frame, self._head, self._opener = frame, open_frame, head, opener

    def with_columns(self, rows: Rows, wanted: Wanted) -> Rows:
        if wanted.names is None:
            return rows
        open_frame = partial(_with_names, self._open_frame, wanted.names)
        chosen = dask_frame_rows(self._frame, open_frame, self._head)
        return chosen.with_missing(rows.schema.missing)

    def restore(self, rows: Rows, results: Results) -> Any:
        blank = np.zeros((len(self._head), *results.layout.shape), results.dtype)
        like = restore(self._open_frame(self._head), replace(results, compute=lambda _: blank))
        job, meta = self._opener.job(partial(_restored, results)), like.iloc[:0]
        return self._frame.map_partitions(_map_partition, job, _shared(meta), meta=meta)


def _with_names(open_frame: Callable[[Any], Rows], names: Sequence[str], frame: Any) -> Rows:
    return open_frame(frame).with_columns(Wanted(names))


def _open_partition(open_frame: Callable[[Any], Rows], head: Any, partition: Any) -> Rows:
    first = open_frame(head)
    if not len(partition):  # It may have no types, and its vectors have no length.
        return ArrayRows(np.empty((0, *first.layout.shape), first.dtype))
    rows = open_frame(partition)
    if late := set(rows.layout.names or ()).intersection(first.carried_names):
        for name in late.intersection(map(str, head.columns[head.isna().all()])):
            raise IsotropeError(
                f'column "{name}" holds numbers as text or objects, and is empty in the '
                "frame's first rows.",
                "Convert it with astype(float), or drop it.",
            )
    return conform(rows, "it", first, "the first")


def _head(frame: Any) -> Any:
    """Return the first rows of the first partition that has any."""
    parts, start = frame.to_delayed(), 0
    while start < len(parts):
        # Looking at twice as many each time gets past a long run of empty ones quickly.
        for head in dask.compute(*map(dask.delayed(_first_rows), parts[start : 2 * start + 1])):
            if len(head):
                return head
        start = 2 * start + 1
    return frame._meta


def _first_rows(partition: Any) -> Any:
    width = partition.shape[1] if partition.ndim == 2 else 1
    has_objects = np.any(partition.dtypes == np.dtype(object))  # They may be long vectors.
    count = _FEWEST_HEAD_ROWS if has_objects else _HEAD_VALUES // max(1, width)
    return partition.iloc[: max(count, _FEWEST_HEAD_ROWS)].copy()


def _map_partition(partition: Any, job: Any, empty: Any, partition_info: Any = None) -> Any:
    return job(partition, partition_info["number"]) if len(partition) else empty
