"""Arrow's two forms: the file, which is also Feather, and the stream that Hugging Face saves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._base.options import ReadOptions
from isotrope._io.formats.parse_errors import binary_file
from isotrope._io.storage.url import Url
from isotrope._io.tables.table import Table

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class ArrowTable(Table):
    """A file with scalar columns or with one column of vectors."""

    def __init__(self, path: Path, _options: ReadOptions) -> None:
        self._path, self.name = path, str(path)
        with self._open(None) as (schema, batches):
            self.schema, self.n_rows = schema, None if any(map(len, batches)) else 0
        # Arrow stores no count, and at a URL the counting would be one more download.
        if not isinstance(path, Url):
            with self._open([0]) as (_, batches):
                self.n_rows = sum(map(len, batches))

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        stored = sorted(set(positions))
        order = np.searchsorted(stored, positions).tolist()
        with self._open(stored) as (_, batches):
            for batch in batches:
                # Arrow trusts a file's offsets.
                batch.validate(full=True)
                for start in range(0, len(batch), size):
                    yield batch.slice(start, size).select(order)

    @contextmanager
    def _open(self, positions: list[int] | None) -> Iterator[tuple[Any, Iterator[Any]]]:
        """Yield the schema and the batches of some columns.

        The file is not mapped, because the process would crash if it were rewritten meanwhile.
        """
        with binary_file(self._path, ".arrow") as file:
            is_stream, size = file.read(6) != b"ARROW1", self._path.stat().st_size
            file.seek(max(0, size - len(_END_OF_STREAM)))
            # Without its mark, a stream that was cut between two batches would look whole.
            if is_stream and file.read() != _END_OF_STREAM:
                raise ValueError("it lacks the mark that ends a stream")
            file.seek(0)
            source = pa.PythonFile(file, "r")
            options = pa.ipc.IpcReadOptions(included_fields=positions, use_threads=False)
            if is_stream:
                reader = pa.ipc.open_stream(source, options=options)
                yield reader.schema, _to_the_end(reader, source, size)
            else:
                reader = pa.ipc.open_file(source, options=options)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))


def _to_the_end(reader: Any, source: Any, size: int) -> Iterator[Any]:
    yield from reader
    if source.tell() != size:
        raise ValueError("more follows the end of its stream, as if files had been joined")
