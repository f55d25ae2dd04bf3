"""Read a sheet of a workbook as rows."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Set
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.errors import IsotropeError, Remedy, import_extra
from isotrope._base.options import ReadOptions
from isotrope._base.wording import quoted
from isotrope._core.rows import Rows
from isotrope._io.storage.location import on_disk
from isotrope._io.tables.heading import Heading, Record, named_lines
from isotrope._io.tables.numbers import AMBIGUOUS, decimal_mark, join_text, matches, parse_numbers
from isotrope._io.tables.rows import file_rows
from isotrope._io.tables.sheet import Chunk, Sheet

_SAMPLE_CELLS = 100_000
MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 30_000_000
_DECLARED = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*><(?:v|f|is)\b')
_REMEDY = "Save the table as CSV, which is read at any size. Show all its digits first."


class _WorkbookSheet(Sheet):
    line_word, resident = "row", True


def _chunks(sheet: Any, heading: Heading, _typed: Set[int], line: int) -> Iterator[Chunk]:
    """Yield the cells of a sheet, which are held in memory as text."""
    cells, width = sheet.slice(line - 1), heading.width
    beyond = [matches(column, r"\S") for column in cells.columns[width:]]
    ragged = np.flatnonzero(np.any(beyond, axis=0)).tolist()

    def record(row: int) -> Record:
        return _records(sheet, line + row, 1)[0]

    yield Chunk(cells.select(range(width)), line + np.arange(len(cells)), 0, record, ragged)


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open the chosen sheet, or else the first visible one that holds a table of numbers."""
    source, text, numbers = _open_sheet(path, options)
    cells, top = _spelled(text, numbers, "."), (options.skip or 0) + 1
    count = min(max(_SAMPLE_CELLS // max(1, len(text)), 20), 500)
    first, last = named_lines(options)
    first = max(top, first)
    records = _records(cells, top, min(count, first - top))
    records += _records(cells, first, min(count, last + 1 - first))
    if not any(record.extent for record in records):
        raise IsotropeError(f"{source} is empty.", Remedy("Choose another with", sheet=...))
    heading = Heading(records, options, f"{source}, row")
    heading.decimal = options.decimal or _typed_decimal(source, text, numbers, heading)
    if heading.decimal != ".":
        cells = _spelled(text, numbers, heading.decimal)
    options = replace(options, decimal=heading.decimal)
    return file_rows(_WorkbookSheet(source, heading, options, partial(_chunks, cells)), options)


def _records(cells: Any, line: int, count: int) -> list[Record]:
    columns = (column.to_pylist() for column in cells.slice(line - 1, max(0, count)).columns)
    return [
        Record(number, list(row)) for number, row in enumerate(zip(*columns, strict=True), line)
    ]


def all_records(path: Path, options: ReadOptions) -> list[Record]:
    """Return the cells of every row of that sheet, from its first column that holds any."""
    _, text, numbers = _open_sheet(path, options)
    cells = _spelled(text, numbers, options.decimal or ".")
    blank = next((index for index, column in enumerate(text) if matches(column, ".").any()), 0)
    return _records(cells.select(range(blank, len(text))), (options.skip or 0) + 1, len(cells))


def _open_sheet(path: Path, options: ReadOptions) -> tuple[str, list[Any], list[Any]]:
    fastexcel = import_extra("fastexcel", extra="excel", purpose="Reading a workbook")
    try:
        _check_size(path)
        name, text, numbers = _load(fastexcel.read_excel(on_disk(path)), options.sheet, path)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        cause = str(error).splitlines()[0] if path.stat().st_size else "it is empty"
        remedy = "Download it again, or open it in a spreadsheet and save it as .xlsx, unprotected."
        if "cell error value" in str(error):
            remedy = "Clear the cells that show errors such as #SPILL!, or save the sheet as CSV."
        raise IsotropeError(f"{path} is not a readable workbook ({cause}).", remedy) from error
    except OSError as error:
        raise IsotropeError(f"Could not read {path}: {error.strerror or error}.") from error
    return f'{path}, sheet "{name}"', text, numbers


def _choose_sheet(book: Any, wanted: str | int | None, path: Path) -> str:
    names: list[str] = book.sheet_names
    if wanted is None:
        tables = (name for name in names if _holds_table(book, name))
        return names[0] if len(names) == 1 else next(tables, names[0])
    by_name = {name.casefold(): name for name in names}
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    choices = by_number if isinstance(wanted, int) else by_number | by_name
    if str(wanted).casefold() not in choices:
        raise IsotropeError(
            f'{path} has no sheet "{wanted}". Its sheets are {quoted(names, 20)}.',
            Remedy("Give one of these names, or a number that counts from 1, as", sheet=...),
        )
    return choices[str(wanted).casefold()]


def _holds_table(book: Any, name: str) -> bool:
    """Whether a sheet is visible and has more numbers than a page of notes would."""
    sheet = book.load_sheet(name, header_row=None, dtypes="string")
    if sheet.visible != "visible" or not sheet.width:
        return False
    cells = sheet.to_arrow().slice(0, _SAMPLE_CELLS // sheet.width)
    parsed = parse_numbers(join_text(cells.columns))
    numbers, words = (
        mask.reshape(sheet.width, -1).sum(axis=1) for mask in (parsed.found, parsed.text)
    )
    lost_its_rows = sheet.height == 1 and sheet.width > 2
    return lost_its_rows or bool((numbers >= np.maximum(words, 2)).any())


def _load(book: Any, wanted: str | int | None, path: Path) -> tuple[str, list[Any], list[Any]]:
    """Return a sheet's name, its columns as text, and the cells that are stored as numbers.

    One load is not enough: text is rounded to nine decimals, and floats include parsed text.
    As booleans, exactly the cells that are stored as numbers or truth values are not null.
    """
    name = _choose_sheet(book, wanted, path)
    text, floats, truths = (
        book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_arrow().columns
        for dtype in ("string", "float", "boolean")
    )
    stored = [
        flags.is_valid().to_numpy(zero_copy_only=False) & ~matches(cells, "^(true|false)$")
        for cells, flags in zip(text, truths, strict=True)
    ]
    numbers = [pc.if_else(mask, values, None) for mask, values in zip(stored, floats, strict=True)]
    return name, [cells.fill_null("") for cells in text], numbers


def _spelled(text: list[Any], numbers: list[Any], decimal: str) -> Any:
    """Write the stored numbers with all their digits, in the notation of those typed as text."""
    columns = []
    for cells, values in zip(text, numbers, strict=True):
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 1e19))
        digits = pc.replace_substring(values.cast(pa.string()), ".", decimal)
        columns.append(pc.if_else(whole.fill_null(True), cells, digits.cast(cells.type)))
    return pa.table(columns, names=[str(index) for index in range(len(columns))])


def _typed_decimal(source: str, text: list[Any], numbers: list[Any], heading: Heading) -> str:
    """Return the decimal mark of the numbers that are stored as text."""
    start = heading.first_line - 1
    typed: list[tuple[int, str]] = []
    for index in heading.numeric:
        cells = pc.if_else(numbers[index].is_null(), text[index], "")[start:]
        if len(rows := np.flatnonzero(matches(cells, "[.,]"))):
            rows = rows[parse_numbers(cells.take(rows)).found][:1000]
            typed += zip(rows + heading.first_line, cells.take(rows).to_pylist(), strict=True)
    mark = decimal_mark(cell for _, cell in typed)
    for row, cell in () if mark else typed:
        if re.match(AMBIGUOUS, cell):
            raise IsotropeError(
                f'"{cell}" is stored as text, and its mark could stand for decimals or thousands.',
                Remedy("Name the decimal mark with", decimal=...),
                place=f"{source}, row {row}",
            )
    return mark or "."


def _check_size(path: Path) -> None:
    """Refuse a workbook that would not fit in memory, before the parser allocates for it."""
    if not zipfile.is_zipfile(on_disk(path)):
        return
    with zipfile.ZipFile(on_disk(path)) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
            cause = f"{path} unpacks to {size / 2**30:.1f} GiB, and the limit is 1 GiB."
            raise IsotropeError(cause, _REMEDY)
        for name in archive.namelist():
            with archive.open(name) as member:
                cells, corner = _span(_DECLARED, head := member.read(4096))
                # Formatting alone inflates the declared range, so a large one is measured.
                if cells > MAX_CELLS:
                    cells, corner = _span(_FILLED, head + member.read())
            if cells > MAX_CELLS:
                cause = f"{path} has values as far as {corner}, past {MAX_CELLS:,} cells."
                raise IsotropeError(cause, "Delete any stray cell far from the table.", _REMEDY)


def _span(pattern: re.Pattern[bytes], xml: bytes) -> tuple[int, str]:
    """Return the size and the far corner of the range from A1 that holds the matched cells."""
    letters, rows = b"", 0
    for cell in pattern.finditer(xml):
        letters = max(letters, cell[1], key=lambda column: (len(column), column))
        rows = max(rows, int(cell[2]))
    columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))
    return columns * rows, f"{letters.decode()}{rows}"
