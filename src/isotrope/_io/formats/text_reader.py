"""Read delimited text as rows: CSV, TSV, columns between spaces, and word vectors."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from isotrope._base.errors import IsotropeError
from isotrope._base.options import LAST_LINE, ReadOptions
from isotrope._core.rows import Rows
from isotrope._io.formats.text_parser import Parser
from isotrope._io.formats.text_source import MAX_COLUMNS, Source, not_text, too_wide
from isotrope._io.formats.text_writer import unescape
from isotrope._io.parts import NoRowsError
from isotrope._io.tables.doubts import AS_COVARIANCE, runs_one_way
from isotrope._io.tables.heading import Heading, Record, named_lines, usual_width
from isotrope._io.tables.numbers import matches, parse_numbers
from isotrope._io.tables.rows import file_rows
from isotrope._io.tables.sheet import Sheet

_SAMPLE_LINES, _FEWEST_LINES = 500, 8
_SAMPLE_CHARACTERS, _FEW_CHARACTERS = 1 << 18, 1 << 12
# Joined to a comment's first word, it keeps the row a comment. Spaces split, so no name has one.
_HASH = "# "
_WORD_VECTOR = re.compile(r"[^ \t]+( [-+]?\.?\d[-+.\de]*)+ ?[\r\n]*")
_SHORTEST_EMBEDDING = 8
_NOT_DIGITS = bytes(range(256)).translate(None, b"0123456789")

# In order of preference.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " "}
_VECTOR = re.compile(r"[\[{]\s*[-+.\dn][-+.\d,\s()eEnpfloati]*[\]}]")
_RUN_OF_NUMBERS = r"^\s*[-+]?\.?\d[-+.,\deE]*(\s+[-+]?\.?\d[-+.,\deE]*)+\s*$"


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open a delimited text file, or standard input where the path is "-"."""
    source, skip = Source(path, options.encoding), options.skip or 0
    first, last = named_lines(options)
    # Rows that the user names may start far down, so they are sampled apart from the heading.
    start = max(skip, first - 1)
    lines = _sample(source, start)
    above = _sample(source, skip)[: start - skip] if start > skip else []
    delimiter = options.delimiter and _named_delimiter(options.delimiter)
    if (top := above or lines) and (declared := re.fullmatch(r'(?i)"?sep=(.)"?\s*', top[0])):
        delimiter, top[0] = delimiter or _named_delimiter(declared[1]), "\n"
    if delimiter in (None, " ") and (words := _word_vectors(lines)):
        parser = Parser(source, " ", padded=True, quoting=False)
        if not (options.rows or options.header) and (words == 2 or _is_embedding(lines)):
            # No word is a caption, a comment or a total.
            keep = options.keep if options.columns else (*options.keep, "1")
            options = replace(options, rows=((start + words, LAST_LINE),), keep=keep)
    else:
        parser = _choose_parser(above[-1:] + lines, delimiter, source)
    records = _first_records(parser, above, skip, last) + _first_records(parser, lines, start, last)
    if not any(record.extent for record in records):
        below = f" below line {skip}" if skip else ""
        raise NoRowsError(f"{source.name} is empty{below}.", "Check that the export finished.")
    if parser.delimiter == " " and parser.quoting:
        records = [_without_lone_marker(record) for record in records]
    options = replace(options, delimiter=parser.delimiter)
    try:
        heading = Heading(records, options, f"{source.name}, line")
        if heading.header:
            heading.names[0] = heading.names[0].removeprefix(_HASH)
            heading.names = unescape(pa.array(heading.names, pa.string())).to_pylist()
        return file_rows(Sheet(source.name, heading, options, parser.chunks), options)
    except IsotropeError as error:
        steps = np.diff([len(row.cells) for row in records if re.search(r"\d", "".join(row.cells))])
        if all((steps == step).sum() < max(2, len(steps) / 2) for step in (1, -1)):
            raise
        raise IsotropeError(
            f"The lines of {source.name} form a triangle, as those of a covariance or correlation "
            "matrix do.",
            AS_COVARIANCE,
            "If they are samples, give each line all its fields.",
        ) from error


def all_records(path: Path, options: ReadOptions) -> list[Record]:
    """Return the cells of every line of a file that fits in memory, whatever their number."""
    source, skip = Source(path, options.encoding), options.skip or 0
    lines = [line for line in _sample(source, skip) if line.strip()]
    usual = (mark for mark in _DELIMITERS if 2 * sum(mark in line for line in lines) >= len(lines))
    delimiter = _named_delimiter(options.delimiter or next(usual, " "))
    return list(_parser(lines, delimiter, source).records(source.lines(skip), skip + 1))


def _word_vectors(lines: Sequence[str]) -> int:
    """Return the line on which word vectors start: 1 in GloVe's text, 2 in a .vec file, or 0.

    Their words may be any symbols, and are never quoted.
    """
    counts = re.fullmatch(r"\d+ (\d+)\s*", lines[0]) if lines else None
    rows = [line for line in lines[bool(counts) :] if line.strip()]
    lengths = {line.rstrip().count(" ") for line in rows[:20]}
    if len(lengths) != 1 or (counts and (lengths != {int(counts[1])} or lengths == {1})):
        return 0
    others = sum(bool(re.match(r'[-+.]*\d|"\S*" ', line)) for line in rows)
    # Below the counts, the words may also be the numbers of a graph's nodes.
    are_words = bool(counts) or 2 * others < len(rows)
    return (are_words and all(map(_WORD_VECTOR.fullmatch, rows[:20]))) * (1 + bool(counts))


def _is_embedding(lines: Sequence[str]) -> bool:
    """Whether lines of a word and numbers are long and signed, and the first is not an axis."""
    first = parse_numbers(pa.array(lines[0].split()[1:], pa.string())).values
    return len(first) >= _SHORTEST_EMBEDDING and " -" in "".join(lines) and not runs_one_way(first)


def _without_lone_marker(record: Record) -> Record:
    """Count the fields of a header that NumPy wrote as a comment: # x y z."""
    if record.cells[0] not in ("#", "%") or len(record.cells) == 1:
        return record
    return Record(record.line, [_HASH + record.cells[1], *record.cells[2:]])


def _sample(source: Source, skip: int) -> list[str]:
    """Return the first lines after `skip`."""
    lines, size = [], 0
    for line in source.lines(skip):
        if len(line) >= MAX_COLUMNS and max(map(line.count, ",;\t|")) >= MAX_COLUMNS:
            raise too_wide(source.name)
        lines.append(line)
        size += len(line)
        if len(lines) >= (_SAMPLE_LINES if size < _SAMPLE_CHARACTERS else _FEWEST_LINES):
            break
    if 20 * len(re.findall(r"[\0-\x08\x0e-\x19]", "".join(lines)[:10_000])) > min(size, 10_000):
        raise not_text(source.name, "it is full of control characters")
    return lines[: _count_telling(lines)]


def _count_telling(lines: Sequence[str]) -> int:
    """Count the first lines that show the layout. Those below them only repeat their forms.

    A form is what remains of a line without its plain numbers and its choice of words.
    """
    if len(lines) <= _FEWEST_LINES:
        return len(lines)
    mark = next((mark for mark in _DELIMITERS if mark in lines[-1]), " ")
    tidy = [" ".join(line.split()) if mark == " " else line.rstrip("\r\n") for line in lines]
    text, delimiter = "\n".join(tidy).encode(), re.escape(mark).encode()
    # Digits such as 007 count as a word.
    text = re.sub(rb"([%s\n])0\d" % delimiter, rb"\1x", text)
    text = text.translate(None, b"0123456789.,+-eE ".replace(mark.encode(), b""))
    text = re.sub(rb"NA|NaN|nan", b"", text)
    words = re.sub(rb'"[^"\n]+"|[^%s"\n]+' % delimiter, b"x", text).split(b"\n")
    # A spreadsheet pads a title with empty cells.
    padding = mark * (1 + tidy[-1].count(mark) // 2)
    forms = [
        (form, "." in line, "," in line, line.endswith(padding))
        for form, line in zip(words, tidy, strict=True)
    ]
    last = forms.index([*dict.fromkeys(forms)][-1])
    # The samples must outnumber whatever lies above them.
    return 3 * last + min(max(_FEW_CHARACTERS // len(lines[-1]), _FEWEST_LINES), 50)


def _first_records(parser: Parser, lines: list[str], skip: int, last: int) -> list[Record]:
    """Return the rows that start in a sample, up to line `last`. One may run on below it."""
    end = skip + len(lines)
    rows = list(parser.records(chain(lines, parser.source.lines(end)), skip + 1, min(last, end)))
    if any(len(row.cells) > MAX_COLUMNS for row in rows):
        raise too_wide(parser.source.name)
    return rows


def _named_delimiter(given: str) -> str:
    """Return the character that the user means by `given`."""
    delimiter = _DELIMITER_NAMES.get(given.lower(), given)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise IsotropeError(
            f'The delimiter must be one ASCII character, "tab" or "space", not "{given}".'
        )
    return delimiter


def _choose_parser(lines: Sequence[str], delimiter: str | None, source: Source) -> Parser:
    """Choose the delimiter that puts numbers under a header, or else reveals the most of them."""
    # The commas and spaces within a vector delimit no columns.
    text = "".join(lines)
    if "[" in text or "{" in text:
        lines = (text := _VECTOR.sub("1", text)).splitlines(keepends=True)
    if delimiter:
        return _parser(lines, delimiter, source)
    # A delimiter that does not occur stands for a single column, and one such trial is enough.
    absent = [mark for mark in _DELIMITERS[:-1] if mark not in text]
    parsers = [_parser(lines, mark, source) for mark in _DELIMITERS if mark not in absent[1:]]
    # Most files are settled by the first delimiter that they hold.
    usual = next((parser for parser in parsers if parser.delimiter in text), parsers[0])
    trial, digits = _trial(usual, lines), len(text.encode().translate(None, _NOT_DIGITS))
    if trial.has_header and trial.is_clean and 2 * trial.digits > digits:
        return usual
    trials = [trial if parser is usual else _trial(parser, lines) for parser in parsers]
    if any(trial.is_clean for trial in trials[:-1]):
        # Spaces are then part of labels: 31 Jan 2024,5 is not 31, Jan and 2024.5.
        trials.pop()
    most = max(trial.digits for trial in trials)
    ranks = [
        (trial.has_header, 2 * trial.digits >= most, trial.fits, trial.digits, trial.width > 1)
        for trial in trials
    ]
    return parsers[ranks.index(max(ranks))]


class _Trial(NamedTuple):
    """How many digits a split reveals in numbers, and whether the row above them is as wide.

    A clean split also gives several columns, and leaves no run of numbers in one cell.
    """

    width: int = 0
    digits: int = 0
    fits: bool = False
    has_header: bool = False
    is_clean: bool = False


def _parser(lines: Sequence[str], delimiter: str, source: Source) -> Parser:
    last = [line for line in lines if delimiter in line][-20:]
    padded = sum(line.count(f"{delimiter} ") for line in last)
    marks = sum(line.count(delimiter) for line in last)
    return Parser(source, delimiter, padded=delimiter == " " or 4 * padded > 3 * marks)


def _trial(parser: Parser, lines: Sequence[str]) -> _Trial:
    rows: list[Record] = []
    with suppress(IsotropeError):  # The sample may end inside quotes.
        rows.extend(parser.records(lines, 1))
    if not rows:
        return _Trial()
    width = usual_width(rows)
    regular = [index for index, row in enumerate(rows) if len(row.cells) == width]
    # Some columns say as much as all, but each delimiter must be judged on the same scale.
    shown = min(width, 50)
    cells = pa.array([cell for index in regular for cell in rows[index].cells[:shown]], pa.string())
    found = parse_numbers(cells).found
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
