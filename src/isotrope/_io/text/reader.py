"""Read delimited text as rows."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from isotrope._errors import IsotropeError
from isotrope._io.options import ReadOptions
from isotrope._io.parts import NoRowsError
from isotrope._io.sheet.heading import Heading, find_heading
from isotrope._io.sheet.records import Chunk, Record
from isotrope._io.sheet.rows import SheetRows
from isotrope._io.text.chunks import read_chunks
from isotrope._io.text.dialect import MAX_LINE, Dialect, find_dialect, named_delimiter
from isotrope._io.text.formulas import unescape
from isotrope._io.text.source import Source, not_text
from isotrope._rows import Block, Rows

MAX_COLUMNS = 100_000
_SAMPLE_LINES = 500
_SAMPLE_CHARACTERS = 1 << 19
_FEWEST_LINES = 8
# Joined to a comment's first word, it keeps the row a comment. Spaces split, so no name has one.
_HASH = "# "


class TextRows(SheetRows):
    """The rows of a text file, which is opened anew for each pass."""

    def __init__(
        self, file: Source, dialect: Dialect, heading: Heading, options: ReadOptions
    ) -> None:
        self._file = file
        self._dialect = dialect
        super().__init__(file.name, heading, replace(options, delimiter=dialect.delimiter))

    def chunks(self) -> Iterator[Chunk]:
        first = self.heading.first_line
        with self._file.open() as file:
            _skip(file, first - 1)
            yield from read_chunks(file, self._dialect, self.heading.width, first, self.source)

    def blocks(self, size: int) -> Iterator[Block]:
        for block in super().blocks(size):
            if block.carried is None:
                yield block
            else:
                columns = [unescape(column) for column in block.carried.columns]
                yield replace(block, carried=pa.table(columns, names=self.carried_names))


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open a delimited text file, or standard input where the path is "-"."""
    source = Source.of(path, options.encoding)
    skip = options.skip or 0
    if skip < 0:
        raise IsotropeError(f"--skip takes a number of lines, not {skip}.")
    with source.open() as file:
        _skip(file, skip)
        lines = _sample(file, source.name)
        delimiter = options.delimiter and named_delimiter(options.delimiter)
        if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
            delimiter, lines[0] = delimiter or declared[1], "\n"
        dialect = find_dialect(lines, delimiter)
        records = _first_records(lines, file, dialect, skip + 1, source.name)
    if dialect.delimiter == " ":
        records = [_without_lone_marker(record) for record in records]
    heading = find_heading(records, options, f"{source.name}, line")
    if heading.names:
        first, *names = unescape(pa.array(heading.names, pa.string())).to_pylist()
        heading = replace(heading, names=(first.removeprefix(_HASH), *names))
    return TextRows(source, dialect, heading, options)


def _without_lone_marker(record: Record) -> Record:
    """Count the fields of a header that NumPy wrote as a comment: # x y z."""
    if record.cells[0] not in ("#", "%") or len(record.cells) == 1:
        return record
    return Record(record.line, [_HASH + record.cells[1], *record.cells[2:]])


def _skip(file: TextIO, count: int) -> None:
    next(islice(file, count, count), None)


def _sample(file: TextIO, name: str) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < (_SAMPLE_LINES if size < _SAMPLE_CHARACTERS else _FEWEST_LINES):
        line = file.readline(MAX_LINE)
        if not line:
            break
        if len(line) == MAX_LINE or max(map(line.count, ",;\t|")) >= MAX_COLUMNS:
            raise _too_wide(name)
        lines.append(line)
        size += len(line)
    if 20 * len(re.findall(r"[\0-\x08\x0e-\x19]", "".join(lines)[:10_000])) > min(size, 10_000):
        raise not_text(name)
    return lines


def _first_records(
    lines: list[str], file: TextIO, dialect: Dialect, first: int, name: str
) -> list[Record]:
    records = []
    for record in dialect.split(chain(lines, file), first, name):
        if record.line >= first + len(lines):
            break
        if len(record.cells) > MAX_COLUMNS:
            raise _too_wide(name)
        records.append(record)
    if not any(record.extent for record in records):
        below = f" below line {first - 1}" if first > 1 else ""
        raise NoRowsError(f"{name} is empty{below}.\nCheck that the export finished.")
    return records


def _too_wide(name: str) -> IsotropeError:
    return IsotropeError(
        f"{name} has a line of more than {MAX_COLUMNS:,} columns or {MAX_LINE >> 20} MB, the limit "
        "for text.\nSave it as .npy, or as Parquet with one list column."
    )
