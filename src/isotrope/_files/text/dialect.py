"""Which delimiter a file uses."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from isotrope._base.errors import IsotropeError
from isotrope._files.text.parser import Parser
from isotrope._tables.numbers import matches, parse_numbers
from isotrope._tables.sheet.records import Record, usual_width

# In order of preference.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " "}
_VECTOR = re.compile(r"[\[{]\s*[-+.\dn][-+.\d,\s()eEnpfloati]*[\]}]")
_RUN_OF_NUMBERS = r"^\s*[-+]?\.?\d[-+.,\deE]*(\s+[-+]?\.?\d[-+.,\deE]*)+\s*$"


def named_delimiter(given: str) -> str:
    """Return the character that the user means by `given`."""
    delimiter = _NAMES.get(given.lower(), given)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise IsotropeError(
            f'--delimiter takes one ASCII character, "tab" or "space", not "{given}".'
        )
    return delimiter


def choose_parser(lines: Sequence[str], delimiter: str | None, name: str) -> Parser:
    """Choose the delimiter that puts numbers under a header, or else reveals the most of them."""
    # The commas and spaces within a vector delimit no columns.
    text = _VECTOR.sub("1", "".join(lines))
    lines = text.splitlines()
    if delimiter:
        return _parser(lines, delimiter, name)
    # A delimiter that does not occur stands for a single column, and one such trial is enough.
    absent = [mark for mark in _DELIMITERS[:-1] if mark not in text]
    parsers = [_parser(lines, mark, name) for mark in _DELIMITERS if mark not in absent[1:]]
    trials = [_try(parser, text) for parser in parsers]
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


def _try(parser: Parser, text: str) -> _Trial:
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
