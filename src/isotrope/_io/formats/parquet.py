"""Parquet files, read and written in bounded memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._base.threads import Pool, allowed_threads
from isotrope._io.formats.parse_errors import parsing
from isotrope._io.parts import cell_bytes, join_tables
from isotrope._io.storage.url import Url
from isotrope._io.tables.table import Table

# Pages that are larger than the buffer skip it, and so are copied once instead of twice.
_COLUMN_BUFFER, _URL_COLUMN_BUFFER = 1 << 16, 1 << 20
_ALL_BUFFERS = 1 << 24
# Each open column holds a page and a dictionary, in up to 3 MB, or else about twice its own size.
_COLUMNS_AT_ONCE = 32
_MOST_OPEN_COLUMNS = 96
_LARGEST_OPEN_GROUP = 1 << 27
_BATCH_BYTES = 36 << 20
_FIRST_ROWS = 1000
_GROUP_BYTES = 1 << 25
_WRITE_BATCH = 1 << 16


class ParquetTable(Table):
    """A file with scalar columns or with one column of vectors."""

    def __init__(self, path: Path, _options: ReadOptions) -> None:
        self._path, self.name = path, str(path)
        with self._open(1) as file:
            self.schema, self.n_rows = file.schema_arrow, file.metadata.num_rows

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        count = 0
        with self._open(len(positions)) as file:
            for batch in _read(file, size, positions):
                count += batch.num_rows
                yield batch
            if count != self.n_rows:
                raise ValueError(f"it claims {self.n_rows:,} rows but holds {count:,}")

    @contextmanager
    def _open(self, n_columns: int) -> Iterator[Any]:
        is_url = isinstance(self._path, Url)
        buffer = min(_URL_COLUMN_BUFFER if is_url else _COLUMN_BUFFER, _ALL_BUFFERS // n_columns)
        # Without both a buffer size and pre_buffer=False, a whole row group is read at once.
        with (
            parsing(self._path, ".parquet"),
            self._path.open("rb") if is_url else pa.OSFile(self.name) as source,
            pq.ParquetFile(
                source, pre_buffer=False, buffer_size=buffer, page_checksum_verification=True
            ) as file,
        ):
            yield file


def _read(file: Any, size: int, positions: Sequence[int]) -> Iterator[Any]:
    names, kinds = file.schema_arrow.names, file.schema_arrow.types
    # Columns can be chosen by name only.
    chosen = [names[index] for index in positions] if len(set(names)) == len(names) else None
    varies = not all(pa.types.is_primitive(kinds[index]) for index in positions)
    # Text that repeats is stored once, so only a decoded batch tells how large the rows are.
    fitting, done = _FIRST_ROWS if varies else size, 0
    for group in range(file.num_row_groups):
        stored = file.metadata.row_group(group)
        most = 1 + _BATCH_BYTES * stored.num_rows // (1 + stored.total_byte_size)
        rows = min(size, most) if varies else size
        is_large = stored.total_byte_size > _LARGEST_OPEN_GROUP
        if chosen and len(chosen) > _MOST_OPEN_COLUMNS and is_large:
            yield from _in_strips(file, group, rows, chosen)
            continue
        for batch in file.iter_batches(min(rows, fitting), [group], chosen, use_threads=False):
            if varies:
                fitting = 1 + _BATCH_BYTES * len(batch) // (1 + cell_bytes(batch))
                done += len(batch)
                # Batches that end where blocks do are handed on without a copy.
                file.reader.set_batch_size(min(rows, fitting, size - done % size))
            yield batch.select(chosen or positions)


def _in_strips(file: Any, group: int, size: int, names: list[str]) -> Iterator[Any]:
    """Yield the rows of a row group whose columns would not fit in memory if all were open."""
    starts = range(0, len(names), _COLUMNS_AT_ONCE)
    strips = [names[start : start + _COLUMNS_AT_ONCE] for start in starts]

    def tables(columns: list[str]) -> Iterator[Any]:
        # pyarrow cuts a batch short where a dictionary changes, and strips have to stay in step.
        held = []
        for batch in file.iter_batches(size, [group], columns, use_threads=False):
            held.append(batch.select(columns))
            if sum(map(len, held)) >= size:
                yield pa.Table.from_batches(held)
                held = []
        if held:
            yield pa.Table.from_batches(held)

    # The first rows alone settle the columns' roles, so they come without unpacking the rest.
    early = int(group == 0)
    if early:
        yield from _side_by_side([next(tables(columns)) for columns in strips], names)
    with tempfile.TemporaryFile(prefix="isotrope-") as scratch:
        spilled = [_spill(islice(tables(columns), early, None), scratch) for columns in strips]
        for offsets in zip(*spilled, strict=True):
            pieces = []
            for offset in offsets:
                scratch.seek(offset)
                pieces.append(pa.ipc.open_stream(scratch).read_all())
            yield from _side_by_side(pieces, names)


def _side_by_side(tables: Sequence[Any], names: list[str]) -> Any:
    """Join tables that hold different columns of the same rows, into batches."""
    return pa.table([column for table in tables for column in table.columns], names).to_batches()


def _spill(tables: Iterable[Any], scratch: Any) -> list[int]:
    """Append tables to a temporary file, and return where each starts."""
    starts = []
    for table in tables:
        starts.append(scratch.tell())
        try:
            with pa.ipc.new_stream(scratch, table.schema) as stream:
                stream.write(table)
            scratch.flush()
        except OSError as error:
            raise IsotropeError(
                f"Could not write to {tempfile.gettempdir()}: {error.strerror or error}.",
                "A large row group with many columns is unpacked there. Set TMPDIR to a folder "
                "with room, or save the file in smaller row groups.",
            ) from error
    return starts


@contextmanager
def writer(file: BinaryIO, carried: int) -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends tables, whose first `carried` columns are not results.

    A row group is encoded while the next one fills. The first group settles the types.
    """
    tables: list[Any] = []
    size, encoder = 0, Pool(1)
    output: Any = None
    writing = encoder.submit(lambda: None)

    def add(table: Any) -> None:
        nonlocal size
        tables.append(table)
        if (size := size + table.nbytes) >= _GROUP_BYTES:
            flush()

    def flush() -> None:
        nonlocal size, output, writing
        group, tables[:], size = join_tables(tables), [], 0
        output = output or _open_writer(file, group.schema, carried)
        try:
            group = group if group.schema == output.schema else group.cast(output.schema)
        except pa.ArrowException as error:
            raise IsotropeError(
                f"A carried column changes its type part of the way through ({error}).",
                "Give it one type in every block, or write CSV.",
            ) from error
        writing.result()
        writing = encoder.submit(output.write_table, group)
        if allowed_threads() == 1:
            writing.result()

    try:
        yield add
        if tables:
            flush()
        writing.result()
    finally:
        encoder.close()
        if output is not None:
            output.close()


def _open_writer(file: BinaryIO, schema: Any, n_carried: int) -> Any:
    # Results neither repeat nor compress, and nobody filters by them.
    carried = schema.names[:n_carried]
    # Parquet stores a byte in 32 bits, unless it is looked up in a dictionary.
    small = [
        f"{field.name}.list.element" if pa.types.is_nested(field.type) else field.name
        for field in list(schema)[n_carried:]
        if getattr(field.type, "value_type", field.type) in (pa.int8(), pa.uint8())
    ]
    return pq.ParquetWriter(
        file,
        schema,
        use_dictionary=carried + small,
        write_statistics=carried,
        compression=dict.fromkeys(carried, "snappy"),
        write_batch_size=_WRITE_BATCH,
    )
