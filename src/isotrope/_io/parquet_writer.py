"""Write Parquet in bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from isotrope._errors import IsotropeError
from isotrope._io.results import join_tables

_GROUP_BYTES = 1 << 25
_WRITE_BATCH = 1 << 16


@contextmanager
def writer(file: BinaryIO, carried: int) -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends tables, whose first `carried` columns are not results."""
    with closing(_RowGroups(file, carried)) as groups:
        yield groups.add
        groups.flush()


class _RowGroups:
    """Gathers tables until they fill a row group. The first group settles the types."""

    def __init__(self, file: BinaryIO, carried: int) -> None:
        self._file, self._carried = file, carried
        self._writer: Any = None
        self._tables: list[Any] = []
        self._bytes = 0

    def add(self, table: Any) -> None:
        self._tables.append(table)
        self._bytes += table.nbytes
        if self._bytes >= _GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._tables:
            return
        group, self._tables, self._bytes = join_tables(self._tables), [], 0
        self._writer = self._writer or self._open(group.schema)
        try:
            group = (
                group.cast(self._writer.schema) if group.schema != self._writer.schema else group
            )
        except pa.ArrowException as error:
            raise IsotropeError(
                f"A carried column changes its type part of the way through ({error}).\n"
                "Give it one type in every block, or write CSV."
            ) from error
        self._writer.write_table(group)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _open(self, schema: Any) -> Any:
        # Results neither repeat nor compress, and nobody filters by them.
        carried = schema.names[: self._carried]
        return pq.ParquetWriter(
            self._file,
            schema,
            use_dictionary=carried,
            write_statistics=carried,
            compression=dict.fromkeys(carried, "snappy"),
            write_batch_size=_WRITE_BATCH,
        )
