"""Dask data frames. Their first rows settle which columns are features, for every partition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._base.threads import on_one_core
from isotrope._core.rows import Results, Rows, Wanted, restore
from isotrope._io.containers.arrays import ArrayRows
from isotrope._io.containers.distributed import DistributedRows, Opener, shared
from isotrope._io.containers.pandas_frames import pandas_rows
from isotrope._io.parts import conform

_HEAD_VALUES = 1 << 14
_FEWEST_HEAD_ROWS = 16


@dataclass(frozen=True, eq=False)
class _PartitionOpener(Opener):
    head: Any
    options: ReadOptions
    wanted: Wanted

    def first(self) -> Rows:
        """Return the first rows, which describe all the others."""
        return pandas_rows(self.head, self.options).with_columns(self.wanted)

    def open(self, part: Any) -> Rows:
        first = self.first()
        if not len(part):  # It may have no types, and its vectors have no length.
            return ArrayRows(np.empty((0, *first.layout.shape), first.dtype))
        rows = pandas_rows(part, self.options).with_columns(self.wanted)
        self._refuse_late_features(rows, first)
        return conform(rows, "it", first, "the first")

    def _refuse_late_features(self, rows: Rows, first: Any) -> None:
        features = set(rows.layout.names or ())
        for index, name in enumerate(first.carried_names):
            if name in features and self.head.iloc[:, first.carried_positions[index]].isna().all():
                raise IsotropeError(
                    f'column "{name}" holds numbers as text or objects, and is empty in the '
                    "frame's first rows.\nConvert it with astype(float), or drop it."
                )

    def name(self, index: int) -> str:
        return f"Partition {index} of the Dask frame"


class DaskFrameRows(DistributedRows):
    _opener: _PartitionOpener

    def __init__(self, frame: Any, opener: _PartitionOpener) -> None:
        self._frame = frame
        super().__init__(opener.first(), None, opener)

    def delayed_parts(self) -> Sequence[Any]:
        return list(self._frame.to_delayed())

    def with_columns(self, wanted: Wanted) -> Rows:
        if wanted.names is None:
            return self
        rows = DaskFrameRows(self._frame, replace(self._opener, wanted=Wanted(wanted.names)))
        return rows.with_missing(self.schema.missing)

    def restore(self, rows: Rows, results: Results) -> Any:
        layout, dtype = results.layout, results.dtype
        blank = np.zeros((len(self._opener.head), *layout.shape), dtype)
        meta = restore(self._like, replace(results, compute=lambda _: blank)).iloc[:0]
        job = shared((self._opener, results, meta))
        return self._frame.map_partitions(_map_partition, job, meta=meta)


def dask_frame_rows(frame: Any, options: ReadOptions) -> Rows:
    """Return the rows of a Dask data frame, or of a series of vectors."""
    return DaskFrameRows(frame, _PartitionOpener(_head(frame), options, Wanted()))


def _head(frame: Any) -> Any:
    """Return the first rows of the first partition that has any."""
    parts, start = frame.to_delayed(), 0
    while start < len(parts):
        # Looking at twice as many each time gets past a long run of empty ones quickly.
        heads = dask.compute(*map(dask.delayed(_first_rows), parts[start : 2 * start + 1]))
        for head in heads:
            if len(head):
                return head
        start = 2 * start + 1
    return frame._meta


def _first_rows(partition: Any) -> Any:
    width = partition.shape[1] if partition.ndim == 2 else 1
    has_objects = np.any(partition.dtypes == np.dtype(object))  # They may be long vectors.
    count = _FEWEST_HEAD_ROWS if has_objects else _HEAD_VALUES // max(1, width)
    return partition.iloc[: max(count, _FEWEST_HEAD_ROWS)].copy()


def _map_partition(partition: Any, job: Any, partition_info: Any = None) -> Any:
    opener, results, meta = job
    if not len(partition):
        return meta
    with on_one_core(), opener.opened(partition, partition_info["number"]) as rows:
        return restore(
            rows,
            replace(
                results,
                compute=lambda part: results.compute(part).astype(results.dtype, copy=False),
            ),
        )
