"""Read a sheet of an xlsx workbook as rows."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.errors import IsotropeError, import_extra
from isotrope._base.options import ReadOptions
from isotrope._base.wording import quoted
from isotrope._core.rows import Rows
from isotrope._io.storage.location import on_disk
from isotrope._io.tables.numbers import matches, parse_numbers
from isotrope._io.tables.sheet.heading import Heading, find_heading, lines_to_skip
from isotrope._io.tables.sheet.records import Chunk, Record
from isotrope._io.tables.sheet.sheet_rows import SheetRows
from isotrope._io.tables.text_columns import census

_SAMPLE_CELLS = 100_000
_ERROR_VALUE = re.compile(rb"(?<=v>)#(?:[A-Z_]+!|GETTING_DATA)(?=</)")

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 30_000_000
_DECLARED = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*><(?:v|f|is)\b')
_REMEDY = "Save the table as CSV, which is read at any size. Show all its digits first."


class ExcelRows(SheetRows):
    """The rows of a sheet, held in memory as text."""

    line_word = "row"
    resident = True

    def __init__(self, source: str, cells: Any, heading: Heading, options: ReadOptions) -> None:
        self._cells = cells
        super().__init__(source, heading, options)
        self.n_rows = sum(map(len, self.batches(len(cells))))

    def chunks(self) -> Iterator[Chunk]:
        first, width = self.heading.first_line, self.heading.width
        cells = self._cells.slice(first - 1)
        yield Chunk.of(cells, np.arange(len(cells)) + first, width)


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open the chosen sheet, or else the first visible one that holds a table of numbers."""
    return _rows_of(*_open_sheet(path, options), options)


def all_records(path: Path, options: ReadOptions) -> list[Record]:
    """Return the cells of every row of that sheet, from its first column that holds any."""
    _, text, numbers = _open_sheet(path, options)
    skip = lines_to_skip(options)
    columns = (it.to_pylist() for it in _spelled(text, numbers, options.decimal or ".")[skip:])
    rows = zip(*dropwhile(lambda cells: not any(cells), columns), strict=True)
    return [Record(line, list(row)) for line, row in enumerate(rows, skip + 1)]


def _open_sheet(path: Path, options: ReadOptions) -> tuple[str, list[Any], list[Any]]:
    fastexcel = import_extra("fastexcel", extra="excel", purpose="Reading a workbook")
    try:
        _check_size(path)
        try:
            name, text, numbers = _load(fastexcel.read_excel(on_disk(path)), options.sheet, path)
        except fastexcel.FastExcelError as error:
            if "cell error value" not in str(error):
                raise
            book = fastexcel.read_excel(_with_old_error_values(path))
            name, text, numbers = _load(book, options.sheet, path)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        cause = str(error).splitlines()[0] if path.stat().st_size else "it is empty"
        raise IsotropeError(
            f"{path} is not a readable workbook ({cause}).\n"
            "Download it again, or open it in a spreadsheet and save it as .xlsx, unprotected."
        ) from error
    except OSError as error:
        raise IsotropeError(f"Could not read {path}: {error.strerror or error}.") from error
    return f'{path}, sheet "{name}"', text, numbers


def _with_old_error_values(path: Path) -> bytes:
    """Copy a workbook with #N/A for #SPILL!, #CALC! and their like, which fastexcel refuses."""
    copy = io.BytesIO()
    with zipfile.ZipFile(on_disk(path)) as old, zipfile.ZipFile(copy, "w") as new:
        for name in old.namelist():
            new.writestr(name, _ERROR_VALUE.sub(b"#N/A", old.read(name)))
    return copy.getvalue()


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
            f'{path} has no sheet "{wanted}". Its sheets are {quoted(names, 20)}.\n'
            "Give --sheet one of these names, or a number that counts from 1."
        )
    return choices[str(wanted).casefold()]


def _holds_table(book: Any, name: str) -> bool:
    """Whether a sheet is visible and has more numbers than a page of notes would."""
    sheet = book.load_sheet(name, header_row=None, dtypes="string")
    if sheet.visible != "visible" or not sheet.width:
        return False
    found = census(sheet.to_arrow().slice(0, _SAMPLE_CELLS // sheet.width).columns)
    lost_its_rows = sheet.height == 1 and sheet.width > 2
    return lost_its_rows or bool((found.numeric & (found.numbers > 1)).any())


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


def _rows_of(source: str, text: list[Any], numbers: list[Any], options: ReadOptions) -> Rows:
    skip = lines_to_skip(options)
    cells = _spelled(text, numbers, ".")
    sample = cells.slice(skip, int(np.clip(_SAMPLE_CELLS // max(1, len(text)), 20, 500)))
    rows = zip(*(column.to_pylist() for column in sample.columns), strict=True)
    records = [Record(line, list(row)) for line, row in enumerate(rows, skip + 1)]
    if not any(record.extent for record in records):
        raise IsotropeError(f"{source} is empty.\nChoose another with --sheet.")
    heading = find_heading(records, options, f"{source}, row")
    decimal = options.decimal or _typed_decimal(source, text, numbers, heading)
    if decimal != ".":
        cells = _spelled(text, numbers, decimal)
    return ExcelRows(source, cells, heading, replace(options, decimal=decimal))


def _spelled(text: list[Any], numbers: list[Any], decimal: str) -> Any:
    """Write the stored numbers with all their digits, in the notation of those typed as text."""
    columns = []
    for cells, values in zip(text, numbers, strict=True):
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 1e19))
        digits = pc.replace_substring(values.cast(pa.string()), ".", decimal)
        columns.append(pc.if_else(whole.fill_null(True), cells, digits.cast(cells.type)))
    return pa.record_batch(columns, names=[str(at) for at in range(len(columns))])


def _typed_decimal(source: str, text: list[Any], numbers: list[Any], heading: Heading) -> str:
    """Return the decimal mark of the numbers that are stored as text."""
    start = heading.first_line - 1
    typed = [pc.if_else(numbers[at].is_null(), text[at], "")[start:] for at in heading.numeric]
    lean = census([cells.filter(matches(cells, "[.,]")) for cells in typed]).lean.sum()
    for cells in typed if lean == 0 else ():
        doubtful = parse_numbers(cells, None).text & parse_numbers(cells, ".").found
        if doubtful.any():
            row = int(doubtful.argmax())
            raise IsotropeError(
                f'{source}, row {heading.first_line + row}: "{cells[row]}" is stored as text, and '
                "its mark could stand for decimals or thousands.\n"
                "Name the decimal mark with --decimal . or --decimal ,"
            )
    return "," if lean < 0 else "."


def _check_size(path: Path) -> None:
    """Refuse a workbook that would not fit in memory, before the parser allocates for it."""
    if not zipfile.is_zipfile(on_disk(path)):
        return
    with zipfile.ZipFile(on_disk(path)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise IsotropeError(
                f"{path} unpacks to {size / 2**30:.1f} GiB, and the limit for a workbook is "
                f"{MAX_UNPACKED_BYTES >> 30} GiB.\n{_REMEDY}"
            )
        for name in archive.namelist():
            with archive.open(name) as member:
                head = member.read(4096)
                # Formatting alone inflates the declared range, so a large one is measured.
                if _span(_DECLARED, head)[0] > MAX_CELLS:
                    _check_values(path, head + member.read())


def _check_values(path: Path, sheet: bytes) -> None:
    cells, corner = _span(_FILLED, sheet)
    if cells > MAX_CELLS:
        raise IsotropeError(
            f"{path} has a sheet whose values reach to {corner}, and the limit is {MAX_CELLS:,} "
            f"cells.\nDelete any stray cell far from the table. {_REMEDY}"
        )


def _span(pattern: re.Pattern[bytes], xml: bytes) -> tuple[int, str]:
    """Return the size and the far corner of the range from A1 that holds the matched cells."""
    letters, rows = b"", 0
    for cell in pattern.finditer(xml):
        letters = max(letters, cell[1], key=lambda column: (len(column), column))
        rows = max(rows, int(cell[2]))
    columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))
    return columns * rows, f"{letters.decode()}{rows}"
