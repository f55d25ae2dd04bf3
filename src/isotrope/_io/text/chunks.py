"""Parse text a few megabytes at a time, and know the line of every row.

Arrow parses a stretch of regular rows. The standard library's slower parser takes any other,
because it tolerates ragged rows and odd quotes, and tells where each row starts.
"""

import io
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from isotrope._io.numbers import matches
from isotrope._io.sheet.records import Chunk, Record
from isotrope._io.text.dialect import MAX_LINE, Dialect

_CHUNK = 1 << 21
_CHUNK_PER_COLUMN = 1 << 11


def read_chunks(
    file: TextIO, dialect: Dialect, width: int, line: int, source: str
) -> Iterator[Chunk]:
    """Yield the rest of a file, whose next line has the number `line`."""
    size = min(max(_CHUNK, width * _CHUNK_PER_COLUMN), 1 << 25)
    while text := _read_rows(file, size):
        count = _count_lines(text)
        chunk = _parse_regular(text, count, dialect, width, line)
        if chunk is None:
            records, count = _parse_any(text, file, dialect, line, source)
            chunk = _chunk_of(records, width)
        yield chunk
        line += count


def _read_rows(file: TextIO, size: int) -> str:
    """Read on to the end of a line, and to the end of a quoted cell if that is near."""
    parts = [file.read(size), file.readline(MAX_LINE)]
    quotes = sum(part.count('"') for part in parts if '"' in part)
    while quotes % 2 and len(parts) < 100:
        parts.append(file.readline(MAX_LINE))
        quotes += parts[-1].count('"')
    return "".join(parts)


def _count_lines(text: str) -> int:
    ends = text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
    return ends + (text[-1] not in "\r\n")


def _parse_regular(text: str, count: int, dialect: Dialect, width: int, line: int) -> Chunk | None:
    mark = dialect.delimiter
    if '"' in text:
        if dialect.padded or not _quotes_are_sound(text, mark):
            return None
    elif dialect.padded:
        text = _unpadded(text, mark)
    batch = _parse_by_arrow(text, mark, width)
    if batch is None:
        return None
    spans = np.ones(len(batch), int)
    if len(batch) != count:
        spans += sum(pc.count_substring_regex(cells, r"\r\n?|\n").to_numpy() for cells in batch)
    if spans.sum() != count:
        return None
    return Chunk(batch, line + np.cumsum(spans) - spans, np.full(len(batch), width))


def _quotes_are_sound(text: str, mark: str) -> bool:
    """Whether every quoted cell ends at its closing quote. Arrow would not object otherwise."""
    end = rf"\r\n\x{ord(mark):02x}"
    cell = rf'(?:"(?:[^"]|"")*"|[^"{end}][^{end}]*|)'
    return bool(matches(pa.array([text]), rf"^{cell}(?:[{end}]{cell})*$")[0])


def _unpadded(text: str, mark: str) -> str:
    if mark == " ":
        text = text.replace("\t", " ")
    while f"{mark} " in text:
        text = text.replace(f"{mark} ", mark)
    if mark == " ":
        text = text.replace(" \n", "\n").replace(" \r", "\r").rstrip(" ")
    return text.replace("\n ", "\n").lstrip(" ")


def _parse_by_arrow(text: str, mark: str, width: int) -> Any:
    has_spare = text[-3:].rstrip("\r\n").endswith(mark)
    # A delimiter at the end of a line comes before an empty last cell, or is one too many.
    for names in ([str(at) for at in range(width + spare)] for spare in range(1 + has_spare)):
        data = text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=len(data) + 1, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=mark, newlines_in_values=True, ignore_empty_lines=width == 1
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            continue
        if len(table) and (len(names) == width or table[width].unique().to_pylist() == [""]):
            return table.select(range(width)).combine_chunks().to_batches()[0]
    return None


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
