"""Parquet files, read in bounded memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from isotrope._errors import IsotropeError
from isotrope._io.damage import parsing
from isotrope._io.options import ReadOptions
from isotrope._io.spill import side_by_side, zip_on_disk
from isotrope._io.typed import Table, open_table
from isotrope._rows import Rows

_COLUMN_BUFFER = 1 << 20
_ALL_BUFFERS = 1 << 24
# Each open column holds a page and a dictionary, in up to 3 MB, or else about twice its own size.
_COLUMNS_AT_ONCE = 32
_MOST_OPEN_COLUMNS = 96
_LARGEST_OPEN_GROUP = 1 << 27


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open a file with scalar columns or with one column of vectors."""
    table = _ParquetTable(path)
    labels = [name for name in table.labels if name not in (options.columns or ())]
    return open_table(table, replace(options, keep=[*options.keep, *labels]))


class _ParquetTable(Table):
    resident = False

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, str(path)
        with self._open(_COLUMN_BUFFER) as file:
            schema = file.schema_arrow
            self.schema, self.n_rows = schema.remove_metadata(), file.metadata.num_rows
            # pandas stores a frame's index among the columns, and periods as integers.
            pandas = schema.pandas_metadata or {}
        labels = [*pandas.get("index_columns", ())] + [
            column.get("field_name")
            for column in pandas.get("columns", ())
            if str(column.get("numpy_type")).startswith("period")
        ]
        self.labels = [name for name in labels if name in schema.names]

    def batches(self, size: int) -> Iterator[Any]:
        count = 0
        with self._open(min(_COLUMN_BUFFER, _ALL_BUFFERS // len(self.schema))) as file:
            for batch in _read(file, size):
                count += batch.num_rows
                yield batch
        if count != self.n_rows:
            raise IsotropeError(
                f"{self.name} claimed {self.n_rows:,} rows but held {count:,}.\n"
                "It is damaged, or changed while it was in use. Write or download it again."
            )

    @contextmanager
    def _open(self, buffer_size: int) -> Iterator[Any]:
        # Without both a buffer size and pre_buffer=False, a whole row group is read at once.
        with (
            parsing(self._path, ".parquet"),
            pa.OSFile(self.name) as source,
            pq.ParquetFile(
                source, pre_buffer=False, buffer_size=buffer_size, page_checksum_verification=True
            ) as file,
        ):
            yield file


def _read(file: Any, size: int) -> Iterator[Any]:
    names = file.schema_arrow.names
    # Columns can be chosen by name only.
    wide = len(names) > _MOST_OPEN_COLUMNS and len(set(names)) == len(names)
    for group in range(file.num_row_groups):
        if wide and file.metadata.row_group(group).total_byte_size > _LARGEST_OPEN_GROUP:
            for table in _in_strips(file, group, size):
                yield from table.to_batches()
        else:
            yield from file.iter_batches(size, [group], use_threads=False)


def _in_strips(file: Any, group: int, size: int) -> Iterator[Any]:
    """Yield the rows of a row group whose columns would not fit in memory if all were open."""
    names = file.schema_arrow.names
    strips = [names[at : at + _COLUMNS_AT_ONCE] for at in range(0, len(names), _COLUMNS_AT_ONCE)]

    def tables(columns: list[str]) -> Iterator[Any]:
        # pyarrow cuts a batch short where a dictionary changes, and strips have to stay in step.
        held = []
        for batch in file.iter_batches(size, [group], columns, use_threads=False):
            held.append(batch)
            if sum(map(len, held)) >= size:
                yield pa.Table.from_batches(held)
                held = []
        if held:
            yield pa.Table.from_batches(held)

    # The first rows alone settle the columns' roles, so they come without unpacking the rest.
    early = int(group == 0)
    if early:
        yield side_by_side([next(tables(columns)) for columns in strips])
    yield from zip_on_disk(islice(tables(columns), early, None) for columns in strips)
