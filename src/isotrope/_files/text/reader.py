"""Read delimited text as rows."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, takewhile
from pathlib import Path

import pyarrow as pa

from isotrope._base.options import ReadOptions
from isotrope._files.text.dialect import choose_parser, named_delimiter
from isotrope._files.text.parser import Parser
from isotrope._files.text.source import MAX_COLUMNS, Source, not_text, too_wide
from isotrope._files.text.writer import unescape
from isotrope._rows.contract import Block, Rows
from isotrope._rows.parts import NoRowsError
from isotrope._tables.sheet.heading import Heading, find_heading, lines_to_skip
from isotrope._tables.sheet.records import Chunk, Record
from isotrope._tables.sheet.sheet_rows import SheetRows

_CHUNK = 1 << 21
_CHUNK_PER_COLUMN = 1 << 11
_SAMPLE_LINES = 500
_SAMPLE_CHARACTERS = 1 << 19
_FEWEST_LINES = 8
# Joined to a comment's first word, it keeps the row a comment. Spaces split, so no name has one.
_HASH = "# "


class TextRows(SheetRows):
    """The rows of a text file, which is opened anew for each pass."""

    def __init__(
        self, file: Source, parser: Parser, heading: Heading, options: ReadOptions
    ) -> None:
        self._file = file
        self._parser = parser
        super().__init__(file.name, heading, replace(options, delimiter=parser.delimiter))

    def chunks(self) -> Iterator[Chunk]:
        first, width = self.heading.first_line, self.heading.width
        size = min(max(_CHUNK, width * _CHUNK_PER_COLUMN), 1 << 25)
        pieces = self._file.read(size, first - 1)
        return self._parser.chunks(pieces, first, width, self.heading.fields)

    def blocks(self, size: int) -> Iterator[Block]:
        for block in super().blocks(size):
            if block.carried is None:
                yield block
            else:
                columns = [unescape(column) for column in block.carried.columns]
                yield replace(block, carried=pa.table(columns, names=self.carried_names))


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open a delimited text file, or standard input where the path is "-"."""
    source = Source(path, options.encoding)
    skip = lines_to_skip(options)
    pieces = source.read(_SAMPLE_CHARACTERS, skip)
    later = (line for piece in pieces for line in io.StringIO(piece, newline=""))
    lines = _sample(later, source.name)
    delimiter = options.delimiter and named_delimiter(options.delimiter)
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
        delimiter, lines[0] = delimiter or named_delimiter(declared[1]), "\n"
    parser = choose_parser(lines, delimiter, source.name)
    records = _first_records(lines, later, parser, skip + 1)
    if parser.delimiter == " ":
        records = [_without_lone_marker(record) for record in records]
    heading = find_heading(records, options, f"{source.name}, line")
    if heading.names:
        first, *names = unescape(pa.array(heading.names, pa.string())).to_pylist()
        heading = replace(heading, names=(first.removeprefix(_HASH), *names))
    return TextRows(source, parser, heading, options)


def _without_lone_marker(record: Record) -> Record:
    """Count the fields of a header that NumPy wrote as a comment: # x y z."""
    if record.cells[0] not in ("#", "%") or len(record.cells) == 1:
        return record
    return Record(record.line, [_HASH + record.cells[1], *record.cells[2:]])


def _sample(source: Iterator[str], name: str) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in source:
        if max(map(line.count, ",;\t|")) >= MAX_COLUMNS:
            raise too_wide(name)
        lines.append(line)
        size += len(line)
        if len(lines) >= (_SAMPLE_LINES if size < _SAMPLE_CHARACTERS else _FEWEST_LINES):
            break
    if 20 * len(re.findall(r"[\0-\x08\x0e-\x19]", "".join(lines)[:10_000])) > min(size, 10_000):
        raise not_text(name, "it is full of control characters")
    return lines


def _first_records(
    lines: list[str], later: Iterator[str], parser: Parser, first: int
) -> list[Record]:
    """Return the rows that start in `lines`. The last may run on into the `later` ones."""
    pieces = chain(["".join(lines)], iter(lambda: "".join(islice(later, 4)), ""))
    end = first + len(lines)
    records = list(takewhile(lambda row: row.line < end, parser.records(pieces, first)))
    if not any(record.extent for record in records):
        below = f" below line {first - 1}" if first > 1 else ""
        raise NoRowsError(f"{parser.name} is empty{below}.\nCheck that the export finished.")
    return records
