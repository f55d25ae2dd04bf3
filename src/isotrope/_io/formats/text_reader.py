"""Read delimited text as rows: CSV, TSV and columns between spaces, plain or gzipped."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile
from pathlib import Path

import pyarrow as pa

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Block, Rows
from isotrope._io.formats.text_parser import Parser
from isotrope._io.formats.text_source import MAX_COLUMNS, Source, not_text, too_wide
from isotrope._io.formats.text_writer import unescape
from isotrope._io.parts import NoRowsError
from isotrope._io.tables.numbers import matches, parse_numbers
from isotrope._io.tables.sheet.heading import Heading, find_heading, lines_to_skip
from isotrope._io.tables.sheet.records import Chunk, Record, is_triangle, usual_width
from isotrope._io.tables.sheet.sheet_rows import SheetRows

_CHUNK = 1 << 21
_CHUNK_PER_COLUMN = 1 << 11
_SAMPLE_LINES = 500
_SAMPLE_CHARACTERS = 1 << 19
_FEWEST_LINES = 8
# Joined to a comment's first word, it keeps the row a comment. Spaces split, so no name has one.
_HASH = "# "

# In order of preference.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " "}
_VECTOR = re.compile(r"[\[{]\s*[-+.\dn][-+.\d,\s()eEnpfloati]*[\]}]")
_RUN_OF_NUMBERS = r"^\s*[-+]?\.?\d[-+.,\deE]*(\s+[-+]?\.?\d[-+.,\deE]*)+\s*$"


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
    delimiter = options.delimiter and _named_delimiter(options.delimiter)
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
        delimiter, lines[0] = delimiter or _named_delimiter(declared[1]), "\n"
    parser = _choose_parser(lines, delimiter, source.name)
    records = _first_records(lines, later, parser, skip + 1)
    if parser.delimiter == " ":
        records = [_without_lone_marker(record) for record in records]
    try:
        heading = find_heading(records, options, f"{source.name}, line")
        if heading.names:
            first, *names = unescape(pa.array(heading.names, pa.string())).to_pylist()
            heading = replace(heading, names=(first.removeprefix(_HASH), *names))
        return TextRows(source, parser, heading, options)
    except IsotropeError as error:
        if not is_triangle(records):
            raise
        raise IsotropeError(
            f"The lines of {source.name} form a triangle, as those of a covariance or correlation "
            "matrix do.\nIf it is one, give --covariance with the number of samples behind it "
            "(Moments.from_covariance). If they are samples, give each line all its fields."
        ) from error


def all_records(path: Path, options: ReadOptions) -> list[Record]:
    """Return the cells of every line of a file that fits in memory, whatever their number."""
    source, skip = Source(path, options.encoding), lines_to_skip(options)
    pieces = list(source.read(_CHUNK, skip))
    sample = _sample(io.StringIO("".join(pieces[:1]), newline=""), source.name)
    lines = [line for line in sample if line.strip()]
    usual = (it for it in _DELIMITERS if 2 * sum(it in line for line in lines) >= len(lines))
    delimiter = _named_delimiter(options.delimiter or next(usual, " "))
    return list(_parser(lines, delimiter, source.name).records(pieces, skip + 1))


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


def _named_delimiter(given: str) -> str:
    """Return the character that the user means by `given`."""
    delimiter = _DELIMITER_NAMES.get(given.lower(), given)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise IsotropeError(
            f'--delimiter takes one ASCII character, "tab" or "space", not "{given}".'
        )
    return delimiter


def _choose_parser(lines: Sequence[str], delimiter: str | None, name: str) -> Parser:
    """Choose the delimiter that puts numbers under a header, or else reveals the most of them."""
    # The commas and spaces within a vector delimit no columns.
    text = _VECTOR.sub("1", "".join(lines))
    lines = text.splitlines()
    if delimiter:
        return _parser(lines, delimiter, name)
    # A delimiter that does not occur stands for a single column, and one such trial is enough.
    absent = [mark for mark in _DELIMITERS[:-1] if mark not in text]
    parsers = [_parser(lines, mark, name) for mark in _DELIMITERS if mark not in absent[1:]]
    trials = [_trial(parser, text) for parser in parsers]
    if any(trial.is_clean for trial in trials[:-1]):
        # Spaces are then part of labels: 31 Jan 2024,5 is not 31, Jan and 2024.5.
        trials.pop()
    most = max(trial.digits for trial in trials)
    ranks = [
        (it.has_header, 2 * it.digits >= most, it.fits, it.digits, it.width > 1) for it in trials
    ]
    return parsers[ranks.index(max(ranks))]


@dataclass(frozen=True)
class _Trial:
    """How many digits a split reveals in numbers, and whether the row above them is as wide.

    A clean split also gives several columns, and leaves no run of numbers in one cell.
    """

    width: int = 0
    digits: int = 0
    fits: bool = False
    has_header: bool = False
    is_clean: bool = False


def _parser(lines: Sequence[str], delimiter: str, name: str) -> Parser:
    last = [line for line in lines if delimiter in line][-20:]
    padded = sum(line.count(f"{delimiter} ") for line in last)
    marks = sum(line.count(delimiter) for line in last)
    return Parser(name, delimiter, padded=delimiter == " " or 4 * padded > 3 * marks)


def _trial(parser: Parser, text: str) -> _Trial:
    rows: list[Record] = []
    with suppress(IsotropeError):  # The sample may end inside quotes.
        rows.extend(parser.records([text], 1))
    if not rows:
        return _Trial()
    width = usual_width(rows)
    regular = [at for at, row in enumerate(rows) if len(row.cells) == width]
    # Some columns say as much as all, but each delimiter must be judged on the same scale.
    shown = min(width, 50)
    cells = pa.array([cell for at in regular for cell in rows[at].cells[:shown]], pa.string())
    found = parse_numbers(cells, ".").found | parse_numbers(cells, ",").found
    digits = sum(map("".join(cells.filter(found).to_pylist()).count, "0123456789"))
    if not digits:
        return _Trial(width)
    first = regular[found.argmax() // shown]
    above = rows[max(0, first - 1)]
    as_wide = above.extent <= width <= len(above.cells)
    # A lone name with commas in it is more likely several names.
    as_wide &= width > 1 or first == 0 or "," not in above.cells[0]
    has_header = as_wide and first > 0 and width > 1 and not above.is_comment
    fits = as_wide or above.is_comment
    is_clean = fits and width > 1 and not matches(cells.filter(~found), _RUN_OF_NUMBERS).any()
    return _Trial(width, digits * width // shown, fits, has_header, is_clean)
