"""Split text into cells.

Arrow's threaded parser takes a piece in which every row has the usual length. The csv module takes
any other piece, because it tells the line of each row and accepts any length.
"""

import csv
import io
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
from isotrope._base.threads import allowed_threads
from isotrope._io.formats.text_source import MAX_LINE, count_lines
from isotrope._io.tables.heading import Heading, Record
from isotrope._io.tables.numbers import MISSING_WORDS, is_text, matches
from isotrope._io.tables.sheet import Chunk

_NULLS = sorted(
    {"NaN", *MISSING_WORDS, *map(str.upper, MISSING_WORDS), *map(str.title, MISSING_WORDS)}
)
_BLOCK_BYTES = 1 << 19


class OpenQuoteError(IsotropeError):
    """A quote that opens on `line`, and is not closed in the text at hand."""

    line = 0


@dataclass(frozen=True)
class Parser:
    """How to split the file that `name` stands for in messages.

    The delimiter " " is any run of spaces and tabs. If `padded`, spaces before a cell are dropped.
    Without `quoting`, a quote is a character like any other.
    """

    name: str
    delimiter: str
    padded: bool
    quoting: bool = True

    def records(self, lines: Iterable[str], line: int) -> Iterator[Record]:
        """Yield rows one by one, each with as many cells as it has. The first starts on `line`."""
        taken: list[str] = []

        def feed() -> Iterator[str]:
            for text in lines:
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
            error = OpenQuoteError(
                f"{self.name}, line {line} opens a quote that is not closed properly.",
                'Close it, and write a quote inside a cell as "".',
            )
            error.line = line
            raise error from None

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

    def chunks(
        self, pieces: Iterable[tuple[bytes, bool]], heading: Heading, typed: Set[int]
    ) -> Iterator[Chunk]:
        """Yield the rows of pieces that begin at the heading's first line."""
        line, held = heading.first_line, b""
        for data, is_last in pieces:
            piece, held = (held + data, b"") if is_last else self._whole_rows(held + data)
            count = count_lines(piece)
            table = self._regular(piece, heading, typed)
            if table is not None and (starts := self._starts(table, piece, count)) is not None:
                yield Chunk(table, line + starts, self._finder(piece, line, starts), (), is_last)
                line += count
                continue
            lines = io.StringIO(piece.decode(), newline="").readlines()
            records: list[Record] = []
            try:
                records.extend(self.records(lines, line))
            except OpenQuoteError as error:
                count = error.line - line
                held = "".join(lines[count:]).encode() + held
                if is_last or len(held) > MAX_LINE:
                    raise
            yield _chunk_of(records, heading.width, is_last)
            line += count

    def _whole_rows(self, piece: bytes) -> tuple[bytes, bytes]:
        """Split off the start of a last row whose quoted cell seems to run on to the next piece."""
        if self.quoting and b'"' in piece and piece.count(b'"') % 2:
            end = piece.rfind(b"\n", 0, piece.rfind(b'"')) + 1
            return (piece[:end], piece[end:]) if end else (piece, b"")
        return piece, b""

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
            start = int(starts[row])
            own = lines()[start : starts[row + 1] if row + 1 < len(starts) else None]
            return next(
                self.records(map(bytes.decode, own), line + start), Record(line + start, [])
            )

        return record

    def _regular(self, piece: bytes, heading: Heading, typed: Set[int]) -> Any:
        """Return a table, if every row has the usual length."""
        has_quotes = self.quoting and b'"' in piece
        tidy = self._unpadded(piece) if self.padded else piece
        if heading.fields < heading.width or (has_quotes and len(tidy) != len(piece)):
            return None
        names = [str(index) for index in range(heading.fields)]
        block = max(_BLOCK_BYTES, len(names) << 10, len(tidy) // (3 * allowed_threads()) + 1)
        reading = pyarrow.csv.ReadOptions(
            column_names=names,
            block_size=block,
            use_threads=len(tidy) > block and allowed_threads() > 1,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter,
            quote_char='"' if has_quotes else False,
            newlines_in_values=has_quotes,
        )
        # A cell that is no plain number costs a second try, with every column as text.
        for numeric in (typed, set()) if typed else (typed,):
            kinds = [pa.string(), pa.float64(), pa.null()]
            converting = pyarrow.csv.ConvertOptions(
                column_types={
                    name: kinds[index in numeric if index < heading.width else 2]
                    for index, name in enumerate(names)
                },
                null_values=_NULLS,
                decimal_point=heading.decimal or ".",
                check_utf8=False,
            )
            with suppress(pa.ArrowInvalid):
                table = pyarrow.csv.read_csv(pa.BufferReader(tidy), reading, parsing, converting)
                return table.select(range(heading.width)) if len(names) > heading.width else table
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


def _chunk_of(records: list[Record], width: int, is_last: bool) -> Chunk:
    cells = pa.array([cell for row in records for cell in row.padded(width)], pa.string())
    by_column = cells.take(np.arange(len(cells)).reshape(-1, width).T.ravel())
    columns = [by_column.slice(index * len(records), len(records)) for index in range(width)]
    ragged = [
        index
        for index, row in enumerate(records)
        if len(row.cells) != width and not row.extent <= width < len(row.cells)
    ]
    table = pa.table(columns, [str(index) for index in range(width)])
    return Chunk(
        table, np.array([row.line for row in records], int), records.__getitem__, ragged, is_last
    )
