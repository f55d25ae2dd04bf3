"""Turn columns that are read one after another into rows, by way of a temporary file."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa

from isotrope._errors import IsotropeError


def side_by_side(tables: Sequence[Any]) -> Any:
    """Join tables that hold different columns of the same rows."""
    columns = [column for table in tables for column in table.columns]
    return pa.table(columns, [name for table in tables for name in table.column_names])


def zip_on_disk(strips: Iterable[Iterable[Any]]) -> Iterator[Any]:
    """Yield the strips' tables side by side, having held only one strip open at a time."""
    with tempfile.TemporaryFile(prefix="isotrope-") as file:
        places = [[_store(file, table) for table in strip] for strip in strips]
        for row in zip(*places, strict=True):
            yield side_by_side([_fetch(file, *place) for place in row])


def _store(file: BinaryIO, table: Any) -> tuple[int, int]:
    start = file.tell()
    try:
        with pa.ipc.new_stream(file, table.schema) as stream:
            stream.write(table)
        file.flush()
    except OSError as error:
        raise IsotropeError(
            f"Could not write to {tempfile.gettempdir()}: {error.strerror or error}.\n"
            "A large row group with many columns is unpacked there. Set TMPDIR to a folder with "
            "room, or save the file in smaller row groups."
        ) from error
    return start, file.tell() - start


def _fetch(file: BinaryIO, start: int, length: int) -> Any:
    file.seek(start)
    return pa.ipc.open_stream(file.read(length)).read_all()
