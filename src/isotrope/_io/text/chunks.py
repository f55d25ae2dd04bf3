"""Parse text a few megabytes at a time, and know the line of every row.

Arrow parses a stretch in which every line is one regular row. The standard library's slower
parser takes any other, because it tells where each row starts and tolerates ragged ones.
"""

import io
from collections.abc import Iterator
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from isotrope._io.sheet.records import Chunk, Record
from isotrope._io.text.dialect import MAX_LINE, Dialect

_CHUNK = 1 << 21
_CHUNK_PER_COLUMN = 1 << 11


def read_chunks(
    file: TextIO, dialect: Dialect, width: int, line: int, source: str
) -> Iterator[Chunk]:
    """Yield the rest of a file, whose next line has the number `line`."""
    size = min(max(_CHUNK, width * _CHUNK_PER_COLUMN), 1 << 25)
    while text := file.read(size):
        text += file.readline(MAX_LINE)
        count = _count_lines(text)
        batch = _parse_regular(text, count, dialect, width)
        if batch is not None:
            yield Chunk(batch, np.arange(line, line + count), np.full(count, width))
        else:
            records, count = _parse_any(text, file, dialect, line, source)
            yield _chunk_of(records, width)
        line += count


def _count_lines(text: str) -> int:
    ends = text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
    return ends + (text[-1] not in "\r\n")


def _parse_regular(text: str, count: int, dialect: Dialect, width: int) -> pa.RecordBatch | None:
    mark = dialect.delimiter
    if '"' in text:
        last = text[max(text.rfind(end, 0, -2) for end in "\r\n") + 1 :]
        if dialect.padded or last.count('"') % 2:
            return None
    elif mark == " ":
        text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    elif dialect.padded:
        while f"{mark} " in text:
            text = text.replace(f"{mark} ", mark)
    spare = (
        text[:MAX_LINE].partition("\n")[0].count(mark) == width and text.rstrip("\r\n")[-1:] == mark
    )
    names = [str(at) for at in range(width + spare)]
    data = text.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(delimiter=mark, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != count or (spare and table.column(width).unique().to_pylist() != [""]):
        return None
    return table.select(range(width)).combine_chunks().to_batches()[0]


def _parse_any(
    text: str, file: TextIO, dialect: Dialect, line: int, source: str
) -> tuple[list[Record], int]:
    """Return the rows that start in `text` and the number of lines that they take."""
    lines = io.StringIO(text, newline="").readlines()
    count, is_open = 0, False

    def feed() -> Iterator[str]:
        nonlocal count, is_open
        # The last row may run on into the file.
        while next_line := lines[count] if count < len(lines) else is_open and file.readline():
            count += 1
            is_open = is_open or '"' in next_line
            yield next_line

    records = []
    for record in dialect.split(feed(), line, source):
        records.append(record)
        is_open = False
    return records, count


def _chunk_of(records: list[Record], width: int) -> Chunk:
    fields = [max(min(len(row.cells), width), row.extent) for row in records]
    rows = [
        (row.cells + [""] * width)[:width] if len(row.cells) != width else row.cells
        for row in records
    ]
    cells = pa.array(rows, pa.list_(pa.string())).flatten()
    columns = [cells.take(np.arange(at, len(cells), width)) for at in range(width)]
    batch = pa.record_batch(columns, names=[str(at) for at in range(width)])
    return Chunk(batch, np.array([row.line for row in records], int), np.array(fields, int))
