"""How lines split into cells, and which delimiter a file uses."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from isotrope._errors import IsotropeError
from isotrope._io.numbers import matches, parse_numbers
from isotrope._io.sheet.records import Record, usual_width

# In order of preference. One that does not occur stands for a single column.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " "}
_RUN_OF_NUMBERS = r"^\s*[-+]?\.?\d[-+.,\deE]*(\s+[-+]?\.?\d[-+.,\deE]*)+\s*$"
MAX_LINE = 1 << 26


@dataclass(frozen=True)
class Dialect:
    """A delimiter, and whether spaces after it are padding. " " is any run of spaces and tabs."""

    delimiter: str
    padded: bool

    def split(self, lines: Iterable[str], first: int, source: str) -> Iterator[Record]:
        """Yield the rows of lines that are numbered from `first`, and skip blank lines."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        taken: list[str] = []

        def feed() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield self._tidy(line)

        try:
            for cells in self._reader(feed()):
                if len(taken) > 1:
                    # A quote left open would swallow the rows below it without this check.
                    next(self._reader(map(self._tidy, taken), strict=True))
                if taken[0].strip(" \t\r\n\x1a"):
                    yield Record(first, cells)
                first += len(taken)
                taken.clear()
        except csv.Error as error:
            raise IsotropeError(
                f"{source}, line {first} opens a quote that is not closed properly.\n"
                'Close it, and write a quote inside a cell as "".'
            ) from error

    def _reader(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=self.padded, strict=strict
        )

    def _tidy(self, line: str) -> str:
        if self.delimiter != " ":
            return line
        line = line.replace("\t", " ").strip()
        # In a file of word vectors, a lone quote is one of the words.
        return f'"""{line}\n' if line.startswith('" ') and line.count('"') == 1 else f"{line}\n"


def named_delimiter(given: str) -> str:
    """Return the character that the user means by `given`."""
    delimiter = _NAMES.get(given.lower(), given)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise IsotropeError(
            f'--delimiter takes one ASCII character, "tab" or "space", not "{given}".'
        )
    return delimiter


def find_dialect(lines: Sequence[str], delimiter: str | None) -> Dialect:
    """Choose the delimiter that puts numbers under a header, or else reveals the most of them."""
    if delimiter:
        return _with_padding(lines, delimiter)
    dialects = [_with_padding(lines, mark) for mark in _DELIMITERS]
    trials = [_try(dialect, lines) for dialect in dialects]
    if any(trial.is_clean for trial in trials[:-1]):
        # Spaces are then part of labels: 31 Jan 2024,5 is not 31, Jan and 2024.5.
        trials.pop()
    most = max(trial.digits for trial in trials)
    ranks = [
        (it.has_header, 2 * it.digits >= most, it.fits, it.digits, it.width > 1) for it in trials
    ]
    return dialects[ranks.index(max(ranks))]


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


def _with_padding(lines: Sequence[str], delimiter: str) -> Dialect:
    last = [line for line in lines if delimiter in line][-20:]
    padded = sum(line.count(f"{delimiter} ") for line in last)
    return Dialect(
        delimiter, delimiter == " " or 4 * padded > 3 * sum(line.count(delimiter) for line in last)
    )


def _try(dialect: Dialect, lines: Sequence[str]) -> _Trial:
    rows: list[Record] = []
    with suppress(IsotropeError):  # The sample may end inside quotes.
        rows.extend(dialect.split(lines, 1, ""))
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
