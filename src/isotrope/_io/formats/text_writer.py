"""Write tables as delimited text.

Text that a spreadsheet would evaluate gains a leading apostrophe. So does such text that already
has apostrophes before it, so that removing one always restores the original.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

_CELLS_AT_ONCE = 1 << 19
_FORMULA = r"(?s)^'*([\t\r]|\s*[=@＝＠]|\s*[-+＋－].*[^-+\s])"
_SIGNED_NUMBER = (
    r"^'*\s*[-+]\p{Sc}?[.,]?\d([\d.,]|['’\p{Zs}]\d{3})*([eE][-+]?\d+)?\p{Zs}?[%\p{Sc}]?\s*$"
)


@contextmanager
def writer(file: BinaryIO, delimiter: str = ",") -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends tables as UTF-8, under one header.

    Floats get the fewest digits that read back the same.
    """
    has_header = False

    def write(table: Any) -> None:
        nonlocal has_header
        if not has_header:
            names = _quoted(_escape(pa.array(table.column_names, pa.string())), delimiter)
            file.write(f"{delimiter.join(names.to_pylist())}\n".encode())
            has_header = True
        for batch in table.to_batches(max(64, _CELLS_AT_ONCE // table.num_columns)):
            if batch.num_rows:
                _write_lines(file, [_cells(column, delimiter) for column in batch], delimiter)

    yield write
    file.flush()


def unescape(cells: Any) -> Any:
    """Remove the apostrophes that `writer` put before formulas."""
    marked = pc.starts_with(cells, "'")
    if not pc.any(marked).as_py():
        return cells
    return pc.if_else(pc.and_(marked, _is_formula(cells)), pc.utf8_slice_codeunits(cells, 1), cells)


def _escape(cells: Any) -> Any:
    return pc.if_else(_is_formula(cells), pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def _is_formula(cells: Any) -> Any:
    return pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER)
    )


def _cells(column: Any, delimiter: str) -> Any:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.string()).fill_null("")
    try:
        text = column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        # Lists, records and raw bytes have no text form in Arrow.
        text = pa.array(
            [None if cell is None else str(cell) for cell in column.to_pylist()], "string"
        )
    if pa.types.is_duration(column.type):
        text = pc.binary_join_element_wise(text, column.type.unit, " ")
    return _quoted(_escape(text.fill_null("")), delimiter)


def _quoted(cells: Any, delimiter: str) -> Any:
    # Every usual delimiter is quoted, because a spreadsheet may split on another one than ours.
    needs_quotes = pc.match_substring_regex(cells, rf'["\r\n,;\t{re.escape(delimiter)}]|^ | $')
    doubled = pc.replace_substring(cells, '"', '""')
    return pc.if_else(needs_quotes, pc.binary_join_element_wise('"', doubled, '"', ""), cells)


def _write_lines(file: BinaryIO, columns: Sequence[Any], delimiter: str) -> None:
    lines = pc.binary_join_element_wise(*columns, delimiter)
    lines = pc.if_else(pc.equal(lines, ""), '""', lines)  # Readers skip an empty line.
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    file.write(text[0].as_buffer())
    file.write(b"\n")
