"""Arrow's two forms: the file, which is also Feather, and the stream that Hugging Face saves."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows
from isotrope._io.formats.parse_errors import parsing
from isotrope._io.storage.url import Url
from isotrope._io.tables.typed import Table, stored_rows

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
# A file may be a single batch, so a large one is mapped, and its pages are released as it is read.
_LARGEST_UNMAPPED = 1 << 26


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open a file with scalar columns or with one column of vectors."""
    return stored_rows(_ArrowTable(path), options)


class _ArrowTable(Table):
    resident = False

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, str(path)
        with self._open(None) as (schema, batches, _):
            self.schema, self.n_rows = schema, None if any(map(len, batches)) else 0
        # Arrow stores no count, and at a URL the counting would be one more download.
        if not isinstance(path, Url):
            with self._open([0]) as (_, batches, release):
                self.n_rows = sum(release() or len(batch) for batch in batches)

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        stored = sorted(set(positions))
        with self._open(stored) as (_, batches, release):
            for batch in batches:
                for start in range(0, len(batch), size):
                    part = batch.slice(start, size).select([stored.index(at) for at in positions])
                    # Arrow trusts a file's offsets.
                    part.validate(full=True)
                    yield part
                    release()

    @contextmanager
    def _open(self, positions: list[int] | None) -> Iterator[tuple[Any, Iterator[Any], Any]]:
        """Yield the schema, the batches of some columns, and a function that frees their memory."""
        with parsing(self._path, ".arrow"), self._path.open("rb") as file:
            start, size = file.read(6), self._path.stat().st_size
            if start.startswith(b"FEA1"):
                raise IsotropeError(
                    f"{self.name} is in the first version of Feather.\n"
                    "Load it with pandas.read_feather, and save it again."
                )
            file.seek(max(0, size - len(_END_OF_STREAM)))
            # Without its mark, a stream that was cut between two batches would look whole.
            if start != b"ARROW1" and file.read() != _END_OF_STREAM:
                raise ValueError("it lacks the mark that ends a stream")
            file.seek(0)
            source, release = pa.PythonFile(file, "r"), lambda: None
            can_map = not isinstance(self._path, Url) and hasattr(mmap, "MADV_DONTNEED")
            if is_mapped := can_map and size > _LARGEST_UNMAPPED:
                pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                source, release = pa.BufferReader(pages), lambda: pages.madvise(mmap.MADV_DONTNEED)
            # Arrow copies the columns that it is asked to pick, even from a map.
            picked = None if is_mapped else positions
            options = pa.ipc.IpcReadOptions(included_fields=picked, use_threads=False)
            if start == b"ARROW1":
                reader = pa.ipc.open_file(source, options=options)
                batches: Iterator[Any] = map(reader.get_batch, range(reader.num_record_batches))
            else:
                reader = pa.ipc.open_stream(source, options=options)
                batches = _to_the_end(reader, source, size)
            if is_mapped and positions:
                batches = (batch.select(positions) for batch in batches)
            yield reader.schema, batches, release


def _to_the_end(reader: Any, source: Any, size: int) -> Iterator[Any]:
    yield from reader
    if source.tell() != size:
        raise ValueError("more follows the end of its stream, as if files had been joined")
