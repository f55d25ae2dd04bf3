"""Parquet files, read in bounded memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from isotrope._errors import IsotropeError
from isotrope._io.damage import parsing
from isotrope._io.options import ReadOptions
from isotrope._io.typed import Table, open_table
from isotrope._rows import Rows

_COLUMN_BUFFER = 1 << 20
_ALL_BUFFERS = 1 << 24


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open a file with scalar columns or with one column of vectors."""
    table = _ParquetTable(path)
    index = [name for name in table.index if name not in (options.columns or ())]
    return open_table(table, replace(options, keep=[*options.keep, *index]))


class _ParquetTable(Table):
    resident = False

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, str(path)
        with self._open(_COLUMN_BUFFER) as file:
            schema = file.schema_arrow
            self.schema, self.n_rows = schema.remove_metadata(), file.metadata.num_rows
            # pandas stores a frame's index among the columns.
            index = (schema.pandas_metadata or {}).get("index_columns", ())
        self.index = [name for name in index if name in schema.names]

    def batches(self, size: int) -> Iterator[Any]:
        count = 0
        with self._open(min(_COLUMN_BUFFER, _ALL_BUFFERS // len(self.schema))) as file:
            for batch in file.iter_batches(size, use_threads=False):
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
