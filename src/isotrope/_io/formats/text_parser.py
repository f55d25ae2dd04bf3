"""Have Arrow split text into cells, and know the line on which each row starts.

Arrow takes rows of one length at a time, keeps padding, and lets an open quote swallow the rest.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from isotrope._base.errors import IsotropeError
from isotrope._io.formats.text_source import LINE_END, MAX_COLUMNS, MAX_LINE, too_wide
from isotrope._io.tables.sheet.records import Chunk, Record

_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_BLANK = b" \t\x1a"


@dataclass(frozen=True)
class Parser:
    """How to split the file that `name` stands for in messages.

    The delimiter " " is any run of spaces and tabs. If `padded`, spaces before a cell are dropped.
    The methods take pieces of text that end at line ends, and the number of their first line.
    """

    name: str
    delimiter: str
    padded: bool

    def records(self, pieces: Iterable[str], line: int) -> Iterator[Record]:
        """Yield rows one by one, each with as many cells as it has."""
        for groups in self._groups(pieces, line, 1):
            records = []
            for batch, lines in groups:
                cells = pa.concat_arrays(batch.columns).to_pylist()
                records += [Record(int(n), cells[at :: len(lines)]) for at, n in enumerate(lines)]
            yield from sorted(records, key=lambda record: record.line)

    def chunks(self, pieces: Iterable[str], line: int, width: int, usual: int) -> Iterator[Chunk]:
        """Yield rows in bulk, cut or padded to `width`. Most have `usual` cells."""
        for groups in self._groups(pieces, line, usual):
            chunks = [Chunk.of(batch, lines, width) for batch, lines in groups]
            if len(chunks) > 1:
                joined = Chunk.join(chunks)
                chunks = [joined.take(joined.lines.argsort())]
            yield from chunks

    def _groups(self, pieces: Iterable[str], line: int, usual: int) -> Iterator[list[Any]]:
        """Yield the whole rows of each piece, and hold back one that ends in a later piece."""
        held = ""
        for piece in map(self._tidy, pieces):
            held += piece
            if '"' in piece or len(held) == len(piece):
                text, held = held, self._beyond_whole_rows(held) if '"' in piece else ""
                if text := text.removesuffix(held):
                    groups, count = self._by_length(self._unpadded(text), line, usual)
                    yield groups
                    line += count
                if held and self._beyond_whole_rows(held + '"\n'):
                    break
            if len(held) > MAX_LINE:
                break
        if held:
            raise IsotropeError(
                f"{self.name}, line {line} opens a quote that is not closed properly.\n"
                'Close it, and write a quote inside a cell as "".'
            )

    def _tidy(self, text: str) -> str:
        if self.delimiter != " ":
            return text
        text = text.replace("\t", " ")
        # In a file of word vectors, a lone quote is one of the words.
        return re.sub(r'(?m)^"(?= [^"\n]*$)', '""""', text) if '"' in text else text

    def _beyond_whole_rows(self, text: str) -> str:
        """Return what follows the rows whose quotes close properly."""
        mark, pad = rf"\x{ord(self.delimiter):02x}", " " if self.padded else ""
        # Text may follow a closing quote, as in "Best" buy, but only on the line that opened it.
        bare = rf'[^"\r\n{mark}{pad}][^\r\n{mark}]*|"(?:[^"\r\n]|"")*"[^"\r\n{mark}][^\r\n{mark}]*'
        cell = rf"{pad and ' *'}(?:{_QUOTED}|{bare}|)"
        rows = rf"\A(?:{cell}(?:{mark}{cell})*[\r\n])*"
        return str(pc.replace_substring_regex(text, rows, "").as_py())

    def _unpadded(self, text: str) -> str:
        if not self.padded:
            return text
        mark, text = self.delimiter, "\n" + text
        quoted_cell = rf"(?<=[\r\n{re.escape(mark)}]) *({_QUOTED})"
        parts = re.split(quoted_cell, text) if '"' in text else [text]
        line_ends = [end for end in "\r\n" if end in text]
        for at in range(0, len(parts), 2):
            for end in (mark, *line_ends):
                while f"{end} " in parts[at]:
                    parts[at] = parts[at].replace(f"{end} ", end)
            for end in line_ends if mark == " " else ():
                parts[at] = parts[at].replace(f" {end}", end)
        return "".join(parts)[1:]

    def _by_length(self, text: str, line: int, usual: int) -> tuple[list[Any], int]:
        """Return a batch and its rows' lines for each length of row, and the number of lines."""
        batch, others = self._split(text, usual)
        of_length = defaultdict(list)
        for row in others:
            of_length[row.actual_columns].append(row)
        total = len(batch) + len(others)
        groups = [(batch, np.delete(np.arange(total), [row.number - 1 for row in others]))]
        for length, rows in of_length.items():
            batch, _ = self._split("".join(f"{row.text}\n" for row in rows), length)
            groups.append((batch, np.array([row.number - 1 for row in rows])))
        spans = np.ones(total, int)
        has_long_rows = '"' in text and _count_lines(text) > total
        for batch, places in groups if has_long_rows else ():
            spans[places] += sum(pc.count_substring_regex(it, LINE_END).to_numpy() for it in batch)
        starts = np.cumsum(spans) - spans
        if others or "\x1a" in text or pc.any(pc.less(groups[0][0].column(0), "!")).as_py():
            # Arrow makes a row of an empty line, like one of empty cells.
            filled = np.array([bool(it.strip(_BLANK)) for it in text.encode().splitlines()])[starts]
            groups = [(batch.filter(filled[at]), at[filled[at]]) for batch, at in groups]
        return [(batch, line + starts[at]) for batch, at in groups if len(batch)], int(spans.sum())

    def _split(self, text: str, length: int) -> tuple[Any, list[Any]]:
        """Return the rows that have `length` cells, and Arrow's account of each other row."""
        if length > MAX_COLUMNS:
            raise too_wide(self.name)
        others = []

        def set_aside(row: Any) -> str:
            others.append(row)
            return "skip"

        data, names = text.encode(), [str(at) for at in range(length)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
        batches = table.combine_chunks().to_batches()
        return batches[0] if batches else pa.RecordBatch.from_pylist([], table.schema), others


def _count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
