"""The data rows below a heading."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._base.wording import counted
from isotrope._core.rows import Omission, Schema
from isotrope._io.tables.sheet.heading import Heading
from isotrope._io.tables.sheet.left_out import (
    FOOTER_ROWS,
    filler_kind,
    filler_rows,
    find_totals,
    footer_rows,
    labelled_as_totals,
    second_title,
)
from isotrope._io.tables.sheet.records import Chunk, Record
from isotrope._io.tables.table import ArrowRows

_QUOTED_CHARACTERS = 60
_UNIT_CAPTION = r"(?i)(units?|multiplier|currency)\b"
_LONGEST_PREAMBLE = 100


class SheetRows(ArrowRows):
    """Rows of text cells, which a subclass supplies in `chunks`.

    Without a header, the columns are called 1, 2, 3 and so on.
    """

    line_word = "line"

    def __init__(self, source: str, heading: Heading, options: ReadOptions) -> None:
        self.source = source
        self.heading = heading
        self._total_lines: Any = None
        self._left_out: dict[str, Omission] = {}
        self._tally(self._left_out, "titles", heading.titles)
        self._tally(self._left_out, "units", heading.units)
        self.schema = Schema(tallies=(self._left_out,))
        names = heading.names or [str(at + 1) for at in range(heading.width)]
        schema = pa.schema([(name, pa.string()) for name in names])
        super().__init__(source, schema, options, named=heading.names is not None)

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """Yield everything from the first line of data onwards."""

    def unit(self, at: int) -> str | None:
        stated = []
        for row in self.heading.units:
            cell = "".join(row.cells[at : at + 1]).strip()
            # Codes and descriptions stand there too, and may differ from file to file.
            if re.match(_UNIT_CAPTION, row.words[0]) or re.fullmatch(r"\D{1,8}[23]?", cell):
                stated.append(cell.strip("()[]-"))
        return super().unit(at) or " ".join(filter(None, stated)) or None

    def batches(self, size: int) -> Iterator[Any]:
        return (chunk.batch for chunk in self._data())

    def locate(self, row: int) -> str:
        # Only errors read the file again, which saves keeping a number for every row.
        for chunk in self._data():
            if row < len(chunk.lines):
                return f"{self.line_word} {chunk.lines[row]}"
            row -= len(chunk.lines)
        return "past the end"

    def _data(self) -> Iterator[Chunk]:
        # A footer may span two chunks, so one is held back while a short one follows it.
        held: list[Chunk] = []
        found: dict[str, Omission] = {}
        for chunk in self._without_totals(found):
            if len(chunk.lines) > FOOTER_ROWS:
                yield from map(self._checked, held)
                held = []
            elif len(held) == 2:
                yield self._checked(held.pop(0))
            held.append(chunk)
        if held:
            last = Chunk.join(held) if len(held) == 2 else held[0]
            footer = footer_rows(last, self.heading)
            self._tally(found, "footers", last.records(sorted(footer)))
            yield self._checked(last.without(footer))
        # Copies of these rows share the tallies, and another pass replaces them.
        self._left_out.update(found)

    def _without_totals(self, found: dict[str, Omission]) -> Iterator[Chunk]:
        for chunk in self._filled(found):
            if self._total_lines is None and labelled_as_totals(chunk, self.heading).any():
                self._total_lines = find_totals(self._filled({}), self.heading)
            totals = []
            if self._total_lines is not None:
                totals = np.flatnonzero(np.isin(chunk.lines, self._total_lines)).tolist()
            self._tally(found, "totals", chunk.records(totals))
            if len(totals) < len(chunk.lines):
                yield chunk.without(totals)

    def _filled(self, found: dict[str, Omission]) -> Iterator[Chunk]:
        for chunk in self.chunks():
            filler = filler_rows(chunk, self.heading)
            if title := second_title(chunk, filler, self.heading):
                raise IsotropeError(
                    f"{self.source}, {self.line_word} {title.line} opens a second table: "
                    f'"{title.words[0][:_QUOTED_CHARACTERS]}".\nDelete all from there on, or '
                    "save each table on its own."
                )
            for record in filler.values():
                self._tally(found, filler_kind(record, self.heading), [record])
            if len(filler) < len(chunk.lines):
                yield chunk.without(list(filler))

    def _tally(self, found: dict[str, Omission], kind: str, records: Sequence[Record]) -> None:
        if kind in found:
            found[kind] = replace(found[kind], count=found[kind].count + len(records))
        elif records:
            place = f"{self.source}, {self.line_word} {records[0].line}"
            text = " ".join(records[0].words)[:_QUOTED_CHARACTERS]
            found[kind] = Omission(kind, len(records), place, text)

    def _checked(self, chunk: Chunk) -> Chunk:
        ragged = np.flatnonzero(chunk.fields != self.heading.width)
        if not len(ragged):
            return chunk
        line, fields = chunk.lines[ragged[0]], chunk.fields[ragged[0]]
        may_end_preamble = fields == 1 and line < self.heading.first_line + _LONGEST_PREAMBLE
        skip = f" If the table only starts below it, give --skip {line}."
        raise IsotropeError(
            f"{self.source}, {self.line_word} {line} has {counted(fields, 'field')}, but the table "
            f"has {self.heading.width}.\n"
            "If it is a sample, correct it: a cell that holds the delimiter needs quotes, and an "
            "empty one its delimiter. If it is the last row, the file may be cut short."
            + (skip if may_end_preamble else "")
        )
