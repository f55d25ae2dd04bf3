"""The samples below a heading, without blank rows, comments, remarks and totals.

A total is labelled so, and its numbers add other rows up. The label alone is too little, because
Total is also a firm and Average a grade.
"""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import compress, islice, pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.errors import IsotropeError, IsotropeWarning, Remedy
from isotrope._base.options import LAST_LINE, ReadOptions
from isotrope._base.wording import UNPRINTABLE, counted
from isotrope._core.rows import Block, Omission
from isotrope._io.tables.doubts import END_SAMPLES, PROBES, column_sums, doubtful_end
from isotrope._io.tables.heading import COMMENT, Heading, Record, named_lines
from isotrope._io.tables.numbers import Mask, floats, is_text, rare_matches, read_number, values_of
from isotrope._io.tables.roles import named_as_labels
from isotrope._io.tables.table import CACHE_BYTES, CellError, Table, cache, cached

_QUOTED_CHARACTERS = 60
_FOOTER_ROWS, _SUMMARY_ROWS = 30, 8
_FIRST_ROWS = 100
_REMARK = re.compile(r"(?i)[*©]|(sources?|notes?|quelle|fuente|注|出典|来源)\s*[:：]")
_WORDS = (
    r"(?i:(sub-?|sous-)?total(s|es?)?|sums?|(zwischen)?summe|summ?a|somm[ae]|means?|average|"
    r"(ins)?gesamt(summe|ergebnis)?|итого|всего|[小合总総][计計]|합계|소계)"
)
# One of those words begins or ends the label. "All" is the margin of a pivot table in pandas.
_TOTAL = rf"^[^a-zA-Z]*{_WORDS}([^a-zA-Z]|$)|[^a-zA-Z]{_WORDS}[^a-zA-Z]*$|^All$"
_COLON = r"[:：]\s*$"
_LONGEST_LABEL = 100
# How many subtotals one of a higher level may span, unless it is the total of all.
_NESTING = 50


class Chunk(NamedTuple):
    """Consecutive rows, cut or padded to the table's width.

    Attributes
    ----------
    table : pyarrow.Table
    lines : int array
        The line on which each row starts.
    next_line : int
        The line below the last row, or 0 if the table ends there.
    record : callable
        Returns a row as it is written.
    ragged : sequence of int
        The rows that had another number of cells.
    """

    table: Any
    lines: Any
    next_line: int
    record: Callable[[int], Record]
    ragged: Sequence[int] = ()

    def filtered(self, keep: Mask) -> tuple[Any, Any]:
        """Return some of the rows, and their lines."""
        return (self.table if keep.all() else self.table.filter(keep)), self.lines[keep]


Chunks = Callable[[Heading, Set[int], int], Iterator[Chunk]]


class Sheet(Table):
    """Rows of cells, which `chunks(heading, typed, line)` yields from a line on.

    They are text, but the columns in `typed` may be float64.
    """

    line_word = "line"
    stores_types = False
    left_out: dict[str, Omission]

    def __init__(self, name: str, heading: Heading, options: ReadOptions, chunks: Chunks) -> None:
        self.name, self.heading, self.options = name, heading, options
        self.chunks = partial(chunks, heading)
        self.named, self.decimal = heading.header is not None, heading.decimal
        self._plain = set(heading.plain) - named_as_labels(heading.names)
        number, text = pa.float64(), pa.string()
        kinds = [number if index in self._plain else text for index in range(heading.width)]
        self.schema = pa.schema(zip(heading.names, kinds, strict=True))
        self._repeats = [row.words for row in (heading.header, *heading.units) if row]
        self.left_out, self._last_counted = {}, 0
        self._totals: list[int] | None = None  # Their lines, once a label calls for them.
        self._warned = {"titles", "units"} if named_lines(options)[0] else set()
        for kind, records in (("titles", heading.titles), ("units", heading.units)):
            for record in records:
                self._leave_out(kind, record)

    def unit(self, index: int) -> str | None:
        stated = []
        for row in self.heading.units:
            cell = "".join(row.cells[index : index + 1]).strip()
            # Codes and descriptions stand there too, and may differ from file to file.
            is_unit = re.match(r"(?i)(units?|multiplier|currency)\b", row.words[0])
            if is_unit or re.fullmatch(r"\D{1,8}[23]?", cell):
                stated.append(cell.strip("()[]-"))
        return " ".join(filter(None, stated)) or None

    def select(
        self, size: int, positions: Sequence[int], carried: Sequence[int] = ()
    ) -> Iterator[Any]:
        for table, _ in self._samples(self._plain.difference(carried)):
            yield from table.select(positions).to_batches()

    select_verbatim = select

    def locate(self, row: int) -> str:
        return f"{self.line_word} {self._line(row)}"

    def refuse_heading(self, row: int, error: CellError) -> None:
        if row >= _FIRST_ROWS:
            return
        line = self._line(row)
        end = max(line, self._first_numbers(line) - 1)
        remedies = [Remedy("If the samples start below it, give", rows=self._without(0, end))]
        if row:
            remedies.append(Remedy("If they start above it, give", rows=self._without(line, end)))
        cause = f"this is a row of words among the first rows of numbers, and {error.cause}"
        raise IsotropeError(cause, *remedies, *error.remedies, place=self._place(line)) from None

    def checked(self, blocks: Iterator[Block]) -> Iterator[Block]:
        first: list[Any] = []
        last: list[Any] = []
        sums = 0.0
        for block in blocks:
            first += list(block.values[: END_SAMPLES - len(first)].copy())
            last = [*block.values[: -END_SAMPLES - 1 : -1].copy(), *last][:END_SAMPLES]
            sums, end = sums + column_sums(block.values), block.start + len(block.values)
            yield block
        if self.options.rows or self.options.transpose:
            return
        count, cause = doubtful_end(np.array(first), sums)
        if count:
            raise self._doubtful_row(self._line(0), cause, 0, self._line(count) - 1)
        count, cause = doubtful_end(np.array(last), sums)
        if count:
            raise self._doubtful_row(self._line(end - 1), cause, self._line(end - count - 1) + 1)

    def _first_numbers(self, line: int) -> int:
        """Return the line of the first row of numbers from `line` on, or 0 if none is near."""
        chunk = next(self.chunks(set(), line))
        records = map(chunk.record, range(min(len(chunk.lines), _FIRST_ROWS)))
        return next((record.line for record in records if self._is_numeric(record)), 0)

    def _without(self, start: int, end: int) -> str:
        """Spell the lines that are samples once these are left out, and any last total as well."""
        ranges = self.options.rows or [(0, LAST_LINE)]
        for low, high in (start, end), *((line, line) for line in (self._totals or [])[-1:]):
            above = [(first, min(last, low - 1)) for first, last in ranges if first < low]
            ranges = above + [(max(first, high + 1), last) for first, last in ranges if last > high]
        parts = (f"{first or ''}:{'' if last == LAST_LINE else last}" for first, last in ranges)
        return ",".join(parts)

    def _line(self, row: int) -> int:
        # Only errors read the file again, which saves keeping a number for every row.
        for _, lines in self._samples(self._plain):
            if row < len(lines):
                break
            row -= len(lines)
        return int(lines[min(row, len(lines) - 1)])

    def _place(self, line: int) -> str:
        return f"{self.name}, {self.line_word} {line}"

    def _samples(self, typed: Set[int]) -> Iterator[tuple[Any, Any]]:
        """Yield tables of samples with their lines, from the cache as far as they are in it."""
        known = cached(self)
        _, kept, line = known if known and known[0] == typed else (0, [], self.heading.first_line)
        yield from kept
        count = sum(len(lines) for _, lines in kept)
        for chunk in self.chunks(typed, line) if line else ():
            keep, others = self._sift(chunk)
            if not self.options.rows:
                others |= dict.fromkeys(self._drop_totals(chunk, keep), "totals")
            for row in sorted(others):
                self._leave_out(others[row], chunk.record(row))
            samples = [chunk.filtered(keep)] if keep.any() else []
            line = chunk.next_line if chunk.next_line <= named_lines(self.options)[1] else 0
            count += int(keep.sum())
            fits = count == keep.sum() or 8 * count * self.heading.width <= CACHE_BYTES
            kept = kept + samples if fits else []
            # The start is looked at several times, so it is kept of any file.
            if kept and (len(kept) == 1 or not line):
                cache(self, (typed, kept, line))
            self.n_rows = self.n_rows if line else count
            yield from samples
            if not line:
                return

    def _drop_totals(self, chunk: Chunk, keep: Mask) -> list[int]:
        """Take the totals out of `keep`, and return their rows."""
        labels = self._total_labels(chunk.table)
        if not (rows := [row for row in labels if keep[row]]):
            return []
        if self._totals is None:
            self._totals = self._find_totals()
        totals = list(compress(rows, np.isin(chunk.lines[rows], self._totals)))
        keep[totals] = False
        # At the very end, some rows that do not add up are too doubtful to keep in silence.
        samples = np.flatnonzero(() if chunk.next_line else keep)
        for row in reversed(list(takewhile(labels.__contains__, samples[:0:-1][:_FOOTER_ROWS]))):
            # Total is also a firm, but hardly one that is the largest in every way.
            values = self._probed(chunk.table)[samples[samples <= row]]
            is_odd = self.heading.is_numbered or not (values[:-1] >= values[-1]).any()
            if re.search(f"{_COLON}|{_TOTAL}" if is_odd else _COLON, labels[row]):
                cause = f'is labelled "{labels[row]}", but is not the sum or mean of those above.'
                raise self._doubtful_row(chunk.lines[row], cause, chunk.lines[row])
        below = chunk.lines[samples[samples > totals[0]]] if totals else []
        if len(self._totals) == 1 and 0 < len(below) <= min(_SUMMARY_ROWS, len(samples) // 3):
            cause = "follows the only total, so it may be a summary too."
            raise self._doubtful_row(below[0], cause, self._totals[0])
        return totals

    def _total_labels(self, table: Any) -> dict[int, str]:
        """Return the rows that may be totals, with their labels."""
        heading, labels = self.heading, {}
        for index in sorted({*range(min(PROBES, heading.width)), heading.label_column}):
            cells, pattern = table[index], _TOTAL
            is_label = index == heading.label_column
            if not is_text(cells.type) or (index in heading.numeric[2:] and not is_label):
                continue
            if is_label:
                pattern += f"|{_COLON}" * (not heading.has_colons) + r"|^\D+$" * heading.is_numbered
            for row in np.flatnonzero(rare_matches(cells, pattern)).tolist():
                if len(label := cells[row].as_py()) <= _LONGEST_LABEL:
                    labels[row] = label
        return labels

    def _probed(self, table: Any) -> Any:
        """Return the values of the first numeric columns, with NaN for other cells."""
        columns = [index for index in self.heading.numeric if index != self.heading.label_column]
        marks = ",." if self.decimal == "," else ".,"
        values = [values_of(table[index].combine_chunks(), marks) for index in columns[:PROBES]]
        return np.reshape(values, (len(values), len(table))).T

    def _find_totals(self) -> list[int]:
        """Read the whole table for the lines of its totals. Some row has such a label."""
        lines, labels, stated, above = [], [], [], []
        # For each column: the sum and the count of the other rows so far.
        running = np.zeros((1, 1, 1))
        for chunk in self.chunks(self._plain, self.heading.first_line):
            table, table_lines = chunk.filtered(self._sift(chunk)[0])
            if not len(table):
                continue
            labelled = self._total_labels(table)
            rows, values = sorted(labelled), self._probed(table)
            counted = np.isfinite(values)
            counted[rows] = False
            running = running[-1] + np.stack([np.where(counted, values, 0), counted], 1).cumsum(0)
            lines.append(table_lines[rows])
            labels += [labelled[row] for row in rows]
            stated.append(values[rows])
            above.append(running[rows])
        adds_up = _add_up(np.concatenate(stated), np.concatenate(above), running[-1:])
        # All rows of one label are judged alike, so that neither chance nor rounding picks some.
        _, group = np.unique(np.array(labels, object), return_inverse=True)
        are_totals = 2 * np.bincount(group, adds_up) > np.bincount(group)
        return list(np.concatenate(lines)[are_totals[group]])

    def _sift(self, chunk: Chunk) -> tuple[Mask, dict[int, str]]:
        """Return which rows may be samples, and which are blanks, comments, headers or footers."""
        keep = np.full(len(chunk.lines), not self.options.rows)
        for first, last in self.options.rows or ():
            keep |= (chunk.lines >= first) & (chunk.lines <= last)
        ragged, others = set(chunk.ragged), {}
        for row in np.flatnonzero(keep & self._suspects(chunk.table)).tolist():
            if kind := self._filler_kind(chunk.record(row), row in ragged):
                if kind == "headers" and keep[:row].any():
                    above = row - 1 - int(keep[:row][::-1].argmax())
                    self._refuse_second_table(chunk.record(above), above in ragged)
                keep[row], others[row] = False, kind
        rows = [] if chunk.next_line else np.flatnonzero(keep)[-_FOOTER_ROWS:].tolist()
        for above, row in reversed(list(pairwise(rows))):
            apart = chunk.lines[row] > chunk.lines[above] + 1
            if not self._is_remark(chunk.record(row), row in ragged, apart):
                break
            keep[row], others[row] = False, "footers"
        if wrong := [row for row in chunk.ragged if keep[row]]:
            raise self._ragged_row(chunk.record(wrong[0]))
        return keep, others

    def _suspects(self, table: Any) -> Mask:
        """Narrow down which rows may be blank, comments or headers, without a loop over them."""
        words = ["", *(word for row in self._repeats for word in row[:PROBES])]
        numbers = np.array([read_number(word, self.decimal or ".")[0] for word in words], float)
        suspect = np.ones(len(table), bool)
        for cells in islice(table, PROBES):
            if is_text(cells.type):
                trimmed = pc.utf8_trim_whitespace(cells)
                suspect &= np.asarray(pc.is_in(trimmed, pa.array([None, *words])), bool)
            else:
                values = floats(cells)
                suspect &= np.isnan(values) | np.isin(values, numbers)
            if not suspect.any():
                break
        return suspect | rare_matches(table[0], COMMENT) if is_text(table[0].type) else suspect

    def _filler_kind(self, record: Record, is_ragged: bool) -> str | None:
        if not record.words:
            # The blank cell of a single column is a missing value.
            return "blanks" if self.heading.width > 1 or not record.cells else None
        is_numeric = self._is_numeric(record)
        if is_numeric and self.options.rows:
            return None
        # A sample may well equal a short header of numbers, such as 0,1,2.
        is_chance = is_numeric and len(self.heading.numeric) == len(record.words) <= PROBES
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

    def _leave_out(self, kind: str, record: Record) -> None:
        """Count a row in the first pass, and warn once of each kind that holds numbers."""
        if not record.cells or record.line <= self._last_counted:
            return
        place, text = self._place(record.line), " ".join(record.words)[:_QUOTED_CHARACTERS]
        first = self.left_out.get(kind, Omission(kind, 0, place, text))
        self.left_out[kind], self._last_counted = replace(first, count=first.count + 1), record.line
        if kind not in self._warned and (kind == "totals" or self._is_numeric(record)):
            self._warned.add(kind)
            shown = UNPRINTABLE.sub("?", text)
            cause = f'{place} was left out, as one of the table\'s {kind}: "{shown}".'
            remedy = Remedy("To choose the samples yourself, give", rows=...)
            warnings.warn(IsotropeWarning(cause, remedy), stacklevel=2)

    def _doubtful_row(self, line: int, cause: str, start: int, end: int = LAST_LINE) -> Exception:
        """The error for a row that may have to go, with all lines from `start` to `end`."""
        return IsotropeError(
            f"this row {cause}",
            Remedy("If it is not a sample, give", rows=self._without(start, end)),
            Remedy("If it is one, give", rows=self._without(0, self.heading.first_line - 1)),
            place=self._place(line),
        )

    def _refuse_second_table(self, title: Record, is_ragged: bool) -> None:
        """Stop at a title above a repeat of the header."""
        is_word = self.heading.is_numbered and not title.cells[0].strip()[:1].isdigit()
        if title.extent == 1 and (is_ragged or is_word or re.search(_COLON, title.cells[0])):
            raise IsotropeError(
                f"{self._place(title.line)} opens a second table: "
                f'"{title.words[0][:_QUOTED_CHARACTERS]}".',
                Remedy("Read the first one with", rows=f":{title.line - 1}"),
            )

    def _ragged_row(self, record: Record) -> IsotropeError:
        fields = max(record.extent, min(len(record.cells), self.heading.width))
        remedy = Remedy("If the samples end above it, give", rows=f":{record.line - 1}")
        is_title = fields == 1 or not re.search(r"\d", "".join(record.cells))
        if is_title and record.line < self.heading.first_line + _FIRST_ROWS:
            # Only `rows` leaves a header above it in force.
            is_last = self._first_numbers(self.heading.first_line) == record.line + 1
            start = {"rows": f"{record.line + 1}:"} if is_last else {"skip": record.line}
            remedy = Remedy("If the samples only start below it, give", **start)
        return IsotropeError(
            f"{self._place(record.line)} has {counted(fields, 'field')}, but "
            f"the table has {self.heading.width}.",
            "If it is a sample, correct it: a cell that holds the delimiter needs quotes, and an "
            "empty one its delimiter. If it is the last row, the file may be cut short.",
            remedy,
        )


def _add_up(stated: Any, above: Any, end: Any) -> Mask:
    """Which rows hold the sums or the means of a run of rows that ends or begins at them."""
    edges = np.concatenate([0 * end, above, end])
    _, firsts, places = np.unique(edges[:, 1].sum(axis=1), True, True)
    edges, place = edges[firsts], places[1:-1]
    # Zeros agree too easily to be evidence.
    telling = np.isfinite(stated) & (stated != 0)
    # Any sample may lie near a mean, so a mean must agree in every digit that it shows.
    digits = sum((stated.round(places) != stated).astype(int) for places in range(9))
    rounding = np.minimum(0.51 * 0.1**digits + 1e-9 * abs(stated), 5e-3 * abs(stated))

    def share(run: Any, *, means: bool) -> Any:
        sums, counts = run[:, 0], run[:, 1]
        agree = np.isclose(stated, sums, rtol=np.where(counts > 1, 5e-3, 1e-9), atol=0)
        if means:
            agree |= (counts > 1) & (abs(stated - sums / counts.clip(1)) <= rounding)
        return (agree & telling).sum(axis=1) / telling.sum(axis=1).clip(1)

    found = (share(end, means=True) >= 0.5) & np.isin(place, [0, len(edges) - 1])
    found |= share(edges[(place + 1).clip(max=len(edges) - 1)] - above, means=False) > 0.5
    for back in range(1, min(_NESTING, len(edges))):
        found |= share(above - edges[(place - back).clip(0)], means=back == 1) > 0.5
    return np.asarray(found)
