"""The samples below a heading, without blank rows, comments, remarks and totals."""

import re
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.errors import IsotropeError, IsotropeWarning, Remedy
from isotrope._base.options import ReadOptions
from isotrope._base.wording import UNPRINTABLE, counted
from isotrope._core.rows import Block, Omission, Schema
from isotrope._io.tables.doubts import END_SAMPLES, count_unlike
from isotrope._io.tables.heading import COMMENT, Heading, Record
from isotrope._io.tables.numbers import Mask, floats, is_text, matches, parse_numbers, read_number
from isotrope._io.tables.roles import named_as_labels
from isotrope._io.tables.table import ArrowRows
from isotrope._io.tables.totals import COLON, TOTAL, find_totals, total_labels

_QUOTED_CHARACTERS = 60
_FOOTER_ROWS = 30
_FIRST_ROWS = 100
# A few columns are enough to show that a row is neither blank nor a header.
_PROBES = 8
_REMARK = re.compile(r"(?i)[*©]|(sources?|notes?|quelle|fuente|注|出典|来源)\s*[:：]")

LeftOut = dict[str, Omission]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, cut or padded to the table's width.

    Attributes
    ----------
    table : pyarrow.Table
    lines : int array
        The line on which each row starts.
    record : callable
        Returns a row as it is written.
    ragged : sequence of int
        The rows that had another number of cells.
    """

    table: Any
    lines: Any
    record: Callable[[int], Record]
    ragged: Sequence[int] = ()
    is_last: bool = True


class SheetRows(ArrowRows):
    """Rows of cells, which a subclass supplies in `chunks`.

    Without a header, the columns are called 1, 2, 3 and so on.
    """

    line_word = "line"

    def __init__(self, source: str, heading: Heading, options: ReadOptions) -> None:
        self.source, self.heading, self.decimal = source, heading, heading.decimal
        self._repeats = [row.words for row in (heading.header, *heading.units) if row]
        # Copies of these rows share what has been found.
        self._total_lines: list[Any] = []
        self._left_out: LeftOut = {}
        self._warned = {"titles", "units"} if options.rows and options.rows[0][0] else set()
        self._leave(self._left_out, "titles", heading.titles)
        self._leave(self._left_out, "units", heading.units)
        self.schema = Schema(tallies=(self._left_out,))
        names = heading.names or [str(index + 1) for index in range(heading.width)]
        self._plain = heading.plain - named_as_labels(names)
        self.carried_positions = []
        kinds = (pa.string(), pa.float64())
        schema = pa.schema(
            [(name, kinds[index in self._plain]) for index, name in enumerate(names)]
        )
        super().__init__(source, schema, options, named=heading.names is not None)

    @abstractmethod
    def chunks(self, typed: Set[int]) -> Iterator[Chunk]:
        """Yield the rows from the first sample on, as text. Columns in `typed` may be float64."""

    def unit(self, index: int) -> str | None:
        stated = []
        for row in self.heading.units:
            cell = "".join(row.cells[index : index + 1]).strip()
            # Codes and descriptions stand there too, and may differ from file to file.
            is_unit = re.match(r"(?i)(units?|multiplier|currency)\b", row.words[0])
            if is_unit or re.fullmatch(r"\D{1,8}[23]?", cell):
                stated.append(cell.strip("()[]-"))
        return super().unit(index) or " ".join(filter(None, stated)) or None

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        for table, _ in self._samples():
            yield from table.select(positions).to_batches()

    def locate(self, row: int) -> str:
        return f"{self.line_word} {self._line(row)}"

    def _line(self, row: int) -> int:
        # Only errors read the file again, which saves keeping a number for every row.
        for _, lines in self._samples():
            if row < len(lines):
                break
            row -= len(lines)
        return int(lines[min(row, len(lines) - 1)])

    def cell_error(
        self, row: int, index: int, problem: Sequence[Any], *, whole_row: bool
    ) -> IsotropeError:
        if (
            not whole_row
            or row >= (_FIRST_ROWS if self.layout.size > 1 else 1)
            or " is not a number" not in problem[0]
        ):
            return super().cell_error(row, index, problem, whole_row=whole_row)
        return IsotropeError(
            f"this is a row of words among the first rows of numbers, and {problem[0]}",
            Remedy("If the samples start below it, give", rows=f"{self._line(row) + 1}:"),
            *problem[1:],
            place=f"{self.source}, {self.locate(row)}",
        )

    def checked(self, blocks: Iterator[Block]) -> Iterator[Block]:
        if self.options.rows or self._is_transposed:
            yield from super().checked(blocks)
            return
        head = tail = np.empty((0, self.layout.size))
        end = 0
        for block in super().checked(blocks):
            head = np.concatenate([head, block.values[: END_SAMPLES - len(head)]])
            tail = np.concatenate([block.values[: -END_SAMPLES - 1 : -1], tail])[:END_SAMPLES]
            end += len(block.values)
            yield block
        cause = "this row holds most of the variance, and is unlike the other samples."
        if count := count_unlike(head):
            raise self._doubtful_row(self._line(0), cause, f"{self._line(count)}:")
        if count := count_unlike(tail):
            raise self._doubtful_row(self._line(end - 1), cause, f":{self._line(end - 1 - count)}")

    def _doubtful_row(self, line: int, cause: str, without: str) -> IsotropeError:
        return IsotropeError(
            cause,
            Remedy("If it is not a sample, give", rows=without),
            Remedy("If it is one, give", rows=f"{self.heading.first_line}:"),
            place=f"{self.source}, {self.line_word} {line}",
        )

    def _samples(self) -> Iterator[tuple[Any, Any]]:
        """Yield tables of samples with their lines, from the cache where they are in it."""
        typed, cache = self._plain.difference(self.carried_positions), self.cache
        if cache.key == typed:
            yield from cache.tables
            return
        found: LeftOut = {}
        kept: list[tuple[Any, Any]] = []
        size = 0
        for chunk in self.chunks(typed):
            keep = self._sift(chunk, found)
            if not self.options.rows and (labels := total_labels(chunk.table, self.heading)):
                self._drop_totals(chunk, keep, labels, found, typed)
            samples = _filtered(chunk, keep)
            size += chunk.table.get_total_buffer_size() if cache.limit else 1
            kept = [*kept, samples] if size <= cache.limit else []
            if is_last := chunk.is_last or self._is_past_rows(chunk):
                self._left_out.update(found)
                if kept:
                    cache.tables, cache.key = kept, typed
            if keep.any():
                yield samples
            if is_last:
                return

    def _is_past_rows(self, chunk: Chunk) -> bool:
        rows = self.options.rows
        return bool(rows and len(chunk.lines) and chunk.lines[-1] >= rows[-1][1])

    def _drop_totals(
        self, chunk: Chunk, keep: Mask, labels: dict[int, str], found: LeftOut, typed: Set[int]
    ) -> None:
        if not (rows := [row for row in sorted(labels) if keep[row]]):
            return
        if not self._total_lines:
            tables = (_filtered(part, self._sift(part, None)) for part in self.chunks(typed))
            self._total_lines.append(
                find_totals((part for part in tables if len(part[1])), self.heading)
            )
        totals = np.compress(np.isin(chunk.lines[rows], self._total_lines[0]), rows)
        self._leave(found, "totals", [chunk.record(row) for row in totals])
        keep[totals] = False
        # At the very end, a label that no sample would have is too doubtful to keep in silence.
        summary = f"{COLON}|{TOTAL}" if self.heading.is_numbered else COLON
        last = None
        for row in np.flatnonzero(keep)[:0:-1][:_FOOTER_ROWS] if chunk.is_last else ():
            if row not in labels:
                break
            last = row if re.search(summary, labels[row]) else last
        if last is not None:
            cause = f'"{labels[last]}" may sum up the rows above it, but is not their sum or mean.'
            raise self._doubtful_row(chunk.lines[last], cause, f":{chunk.lines[last] - 1}")

    def _sift(self, chunk: Chunk, found: LeftOut | None) -> Mask:
        """Which rows of a chunk are wanted, and are not blank, comments, headers or remarks."""
        keep = np.full(len(chunk.lines), not self.options.rows)
        for first, last in self.options.rows or ():
            keep |= (chunk.lines >= first) & (chunk.lines <= last)
        ragged = set(chunk.ragged)
        for row in np.flatnonzero(keep & self._suspects(chunk.table)).tolist():
            if kind := self._filler_kind(record := chunk.record(row), row in ragged):
                if kind == "headers" and keep[:row].any():
                    above = row - 1 - int(keep[:row][::-1].argmax())
                    self._refuse_second_table(chunk.record(above), above in ragged)
                keep[row] = False
                self._leave(found, kind, [record] if record.cells else [])
        rows, footer = np.flatnonzero(keep)[-_FOOTER_ROWS:].tolist(), []
        while chunk.is_last and len(rows) > 1:
            apart = chunk.lines[rows[-1]] > chunk.lines[rows[-2]] + 1
            if not self._is_remark(chunk.record(rows[-1]), rows[-1] in ragged, apart):
                break
            footer.append(rows.pop())
        keep[footer] = False
        self._leave(found, "footers", [chunk.record(row) for row in reversed(footer)])
        if wrong := [row for row in chunk.ragged if keep[row]]:
            raise self._ragged_row(chunk.record(wrong[0]))
        return keep

    def _suspects(self, table: Any) -> Mask:
        """Narrow down which rows may be blank, comments or headers, without a loop over them."""
        words = pa.array(["", None, *(word for row in self._repeats for word in row[:_PROBES])])
        suspect, numbers = np.ones(len(table), bool), parse_numbers(words).values
        for index in range(min(_PROBES, table.num_columns)):
            if is_text((cells := table[index]).type):
                suspect &= np.asarray(pc.is_in(pc.utf8_trim_whitespace(cells), words), bool)
            else:
                values = floats(cells)
                suspect &= np.isnan(values) | np.isin(values, numbers[~np.isnan(numbers)])
            if not suspect.any():
                break
        return suspect | matches(table[0], COMMENT) if is_text(table[0].type) else suspect

    def _filler_kind(self, record: Record, is_ragged: bool) -> str | None:
        if not record.words:
            # The blank cell of a single column is a missing value.
            return "blanks" if self.heading.width > 1 or not record.cells else None
        is_numeric = self._is_numeric(record)
        if is_numeric and self.options.rows:
            return None
        # A sample may well equal a short header of numbers, such as 0,1,2.
        is_chance = is_numeric and len(self.heading.numeric) == len(record.words) <= _PROBES
        if record.words in self._repeats and not is_chance:
            return "headers"
        # In a row of the table's width, #1 and # 12 are labels.
        is_label = is_numeric and 0 not in self.heading.numeric
        is_marked = re.match(rf"{COMMENT}(\s|$)", record.cells[0]) and not is_label
        return "comments" if is_marked or (is_ragged and record.is_comment) else None

    def _is_numeric(self, record: Record) -> bool:
        """Whether a row has the table's width, and numbers in half of its numeric columns."""
        columns = self.heading.numeric[:100]
        if not record.extent <= self.heading.width <= len(record.cells):
            return False
        values = np.array([read_number(record.cells[index])[0] for index in columns], float)
        return bool(2 * np.isfinite(values).sum() >= max(1, len(columns)))

    def _is_remark(self, record: Record, is_ragged: bool, apart: bool) -> bool:
        words = record.words
        if not words or (record.extent > 1 and not is_ragged):
            return False
        values = [read_number(word)[0] for word in words]
        has_numbers = np.isfinite(np.array(values, float)).any()
        if is_ragged:
            # A last line that was cut short in its numbers must stay, to be reported.
            is_prose = not has_numbers and re.search(r"[^\W\d]|```", "".join(words))
            return bool(is_prose or _REMARK.match(words[0]))
        # A lone cell may also be a mistyped number, or the label of a row with no values.
        is_prose = 0 in self.heading.numeric and re.search(r"[^\W\d]{3}", words[0])
        is_word = self.heading.width > 1 and values[0] is None
        return is_word and bool(apart or is_prose or _REMARK.match(words[0]))

    def _leave(self, found: LeftOut | None, kind: str, records: Sequence[Record]) -> None:
        """Count rows that are left out, and warn once of each kind that holds numbers."""
        if found is None:
            return
        for record in records:
            place = f"{self.source}, {self.line_word} {record.line}"
            first = Omission(kind, 0, place, " ".join(record.words)[:_QUOTED_CHARACTERS])
            if kind not in self._warned and (kind == "totals" or self._is_numeric(record)):
                self._warned.add(kind)
                shown = UNPRINTABLE.sub("?", first.text)
                cause = f'{place} was left out, as one of the table\'s {kind}: "{shown}".'
                remedy = Remedy("To choose the samples yourself, give", rows=...)
                warnings.warn(IsotropeWarning(cause, remedy), stacklevel=2)
            first = found.get(kind, first)
            found[kind] = replace(first, count=first.count + 1)

    def _refuse_second_table(self, title: Record, is_ragged: bool) -> None:
        """Stop at a title above a repeat of the header."""
        is_word = self.heading.is_numbered and not title.cells[0].strip()[:1].isdigit()
        if title.extent == 1 and (is_ragged or is_word or re.search(COLON, title.cells[0])):
            raise IsotropeError(
                f"{self.source}, {self.line_word} {title.line} opens a second table: "
                f'"{title.words[0][:_QUOTED_CHARACTERS]}".',
                Remedy("Read the first one with", rows=f":{title.line - 1}"),
            )

    def _ragged_row(self, record: Record) -> IsotropeError:
        fields = max(record.extent, min(len(record.cells), self.heading.width))
        is_early = fields == 1 and record.line < self.heading.first_line + _FIRST_ROWS
        return IsotropeError(
            f"{self.source}, {self.line_word} {record.line} has {counted(fields, 'field')}, but "
            f"the table has {self.heading.width}.",
            "If it is a sample, correct it: a cell that holds the delimiter needs quotes, and an "
            "empty one its delimiter. If it is the last row, the file may be cut short.",
            Remedy("If the table only starts below it, give", skip=record.line)
            if is_early
            else Remedy("If the samples end above it, give", rows=f":{record.line - 1}"),
        )


def _filtered(chunk: Chunk, keep: Mask) -> tuple[Any, Any]:
    return (chunk.table if keep.all() else chunk.table.filter(keep)), chunk.lines[keep]
