"""Split text into cells.

Arrow parses the pieces in which every row has the usual length, several at once. The csv module
takes any other piece, because it tells the line of each row and accepts any length.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from isotrope._base.errors import IsotropeError
from isotrope._base.options import LAST_LINE
from isotrope._io.formats.text_source import MAX_LINE, Source, count_byte, count_lines, map_ahead
from isotrope._io.formats.text_writer import unescape
from isotrope._io.tables.heading import Heading, Record
from isotrope._io.tables.numbers import MISSING_WORDS, is_text, matches
from isotrope._io.tables.sheet import Chunk

_NULLS = sorted(
    {"NaN", *MISSING_WORDS, *map(str.upper, MISSING_WORDS), *map(str.title, MISSING_WORDS)}
)
# Arrow builds a search tree of these for each column, so a short list is tried first.
_USUAL_NULLS = ["", "NA", "NaN", "nan"]
_FIRST_PIECE, _PIECE, _LARGEST_PIECE = 1 << 19, 1 << 22, 1 << 24

Piece = tuple[bytes, bool]


@dataclass(frozen=True)
class Parser:
    """How to split a file.

    The delimiter " " is any run of spaces and tabs. If `padded`, spaces before a cell are dropped.
    Without `quoting`, a quote is a character like any other.
    """

    source: Source
    delimiter: str
    padded: bool
    quoting: bool = True

    def records(self, lines: Iterable[str], line: int, last: int = LAST_LINE) -> Iterator[Record]:
        """Yield the rows that start from `line` to `last`, each with as many cells as it has."""
        taken: list[str] = []

        def feed() -> Iterator[str]:
            source = iter(lines)
            while (taken or line <= last) and (text := next(source, "")):
                if self.delimiter == " ":
                    text = text.replace("\t", " ").rstrip("\r\n").rstrip(" ") + "\n"
                taken.append(text)
                yield text

        try:
            for cells in self._reader(feed(), strict=False):
                if len(taken) > 1 or (cells and cells[-1].endswith(("\r", "\n"))):
                    # Text may follow a closing quote, as in "Best" buy, but only within one line.
                    list(self._reader(taken, strict=True))
                if len(cells) > 1 or taken[0].strip(" \t\r\n\x1a"):
                    yield Record(line, cells)
                line += len(taken)
                taken.clear()
        except csv.Error:
            raise IsotropeError(
                f"{self.source.name}, line {line} opens a quote that is not closed properly.",
                'Close it, and write a quote inside a cell as "".',
            ) from None

    def _reader(self, lines: Iterable[str], *, strict: bool) -> Iterator[list[str]]:
        # A vector in one cell exceeds the module's limit, which can only be set for all its users.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        quoting: Any = csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            skipinitialspace=self.padded,
            quoting=quoting,
            strict=strict,
        )

    def chunks(self, heading: Heading, typed: Set[int], line: int) -> Iterator[Chunk]:
        """Yield the rows from `line` on, as text. Columns in `typed` may be float64."""
        # Each piece has a cost for every column.
        least = min(heading.width << 12, _LARGEST_PIECE)
        size, held = max(_PIECE, least), b""
        pieces = self._uncut(self.source.pieces(max(_FIRST_PIECE, least), size, line - 1))

        def parse(part: Piece) -> tuple[bytes, bool, int, Any, Any]:
            table, count = self._regular(part[0], heading, typed), count_lines(part[0])
            starts = None if table is None else self._starts(table, part[0], count)
            return *part, count, table, starts

        for piece, is_last, count, table, starts in map_ahead(parse, pieces, size):
            if starts is not None and not held:
                record = self._finder(piece, line, starts)
                yield Chunk(table, line + starts, 0 if is_last else line + count, record)
                line += count
                continue
            lines = (held + piece).splitlines(keepends=True)
            count = len(lines)
            records: list[Record] = []
            try:
                records.extend(self.records(map(bytes.decode, lines), line))
            except IsotropeError:
                if is_last or len(held) > MAX_LINE:
                    raise
                # The quote may close in the next piece. Go on from a row that has a known start.
                count = records.pop().line - line if records else 0
            held, line = b"".join(lines[count:]), line + count
            for _, cells in () if self.quoting else records:
                # A few of GloVe's words hold spaces.
                if len(word := cells[: 1 - heading.width]) > 1 and not re.match(r"-?\d", word[-1]):
                    cells[: len(word)] = [" ".join(word)]
            yield _chunk_of(records, heading.width, 0 if is_last else line)

    def _uncut(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Move a last row whose quoted cell seems to run on to the next piece."""
        held = b""
        for data, is_last in pieces:
            piece = held + data
            end = len(piece)
            quotes = count_byte(piece, b'"') if self.quoting and not is_last else 0
            while quotes % 2:
                start = piece.rfind(b"\n", 0, piece.rfind(b'"', 0, end)) + 1
                quotes, end = quotes - piece.count(b'"', start, end), start
            # A quote that is far from the end is rather a stray one.
            end = end if len(piece) - end < max(end, _FIRST_PIECE // 2) else len(piece)
            held = piece[end:]
            if end:
                yield piece[:end], is_last

    def _starts(self, table: Any, piece: bytes, count: int) -> Any:
        """Return the line on which each row starts, from 0, or None if Arrow may have erred."""
        # It lets an open quote swallow the rest, and skips empty lines.
        if len(table) == count:
            return None if str(table[-1][-1]).endswith(("\r", "\n")) else np.arange(count)
        spans = np.ones(len(table), int)
        for cells in table.columns if b'"' in piece else ():
            spans += pc.count_substring(cells, "\n").to_numpy() if is_text(cells.type) else 0
        ends = re.escape(self.delimiter) + r"\r\n"
        strict = rf'^((("[^"]*")+|[^"{ends}]*)[{ends}])*$'
        if spans.sum() != count or not matches(pa.array([piece], pa.binary()), strict)[0]:
            return None
        return spans.cumsum() - spans

    def _finder(self, piece: bytes, line: int, starts: Any) -> Callable[[int], Record]:
        """Return a function that gives a row as it is written."""
        lines = cache(lambda: piece.splitlines(keepends=True))

        def record(row: int) -> Record:
            first = line + int(starts[row])
            own = lines()[starts[row] : starts[row + 1] if row + 1 < len(starts) else None]
            return next(self.records(map(bytes.decode, own), first), Record(first, []))

        return record

    def _regular(self, piece: bytes, heading: Heading, typed: Set[int]) -> Any:
        """Return a table, if every row has the usual length."""
        has_quotes = self.quoting and b'"' in piece
        tidy = self._unpadded(piece) if self.padded else piece
        if heading.fields < heading.width or (has_quotes and len(tidy) != len(piece)):
            return None
        names = [str(index) for index in range(heading.fields)]
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(tidy) + 1, column_names=names
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter, quote_char='"' if has_quotes else False
        )
        texts = dict.fromkeys(names, pa.string()) | dict.fromkeys(names[heading.width :], pa.null())
        numbers = texts | dict.fromkeys(map(str, typed), pa.float64())
        # A cell that is no plain number costs another try, with every column as text.
        for kinds, nulls in ((numbers, _USUAL_NULLS), (numbers, _NULLS), (texts, _NULLS)):
            converting = pyarrow.csv.ConvertOptions(
                column_types=kinds,
                null_values=nulls,
                # While the mark is in doubt, only whole numbers are plain.
                decimal_point=heading.decimal or "\n",
                check_utf8=False,
            )
            with suppress(pa.ArrowInvalid):
                table = pyarrow.csv.read_csv(pa.BufferReader(tidy), reading, parsing, converting)
                table = table.select(range(heading.width)) if len(names) > heading.width else table
                if b"'" in piece:
                    columns = [unescape(cells) if is_text(cells.type) else cells for cells in table]
                    table = pa.table(columns, table.column_names)
                return table
        return None

    def _unpadded(self, piece: bytes) -> bytes:
        mark = self.delimiter.encode()
        pairs = [(end + b" ", end) for end in (mark, b"\n", b"\r")]
        if mark == b" ":
            piece = piece.replace(b"\t", b" ")
            pairs += [(b" \n", b"\n"), (b" \r", b"\r")]
        for padded, bare in pairs:
            while bare in piece and padded in piece:
                piece = piece.replace(padded, bare)
        return piece.lstrip(b" ")


def _chunk_of(records: list[Record], width: int, next_line: int) -> Chunk:
    cells = pa.array([cell for row in records for cell in row.padded(width)], pa.string())
    by_column = unescape(cells).take(np.arange(len(cells)).reshape(-1, width).T.ravel())
    columns = [by_column.slice(index * len(records), len(records)) for index in range(width)]
    ragged = [
        index
        for index, row in enumerate(records)
        if len(row.cells) != width and not row.extent <= width < len(row.cells)
    ]
    table = pa.table(columns, [str(index) for index in range(width)])
    lines = np.array([row.line for row in records], int)
    return Chunk(table, lines, next_line, records.__getitem__, ragged)
