"""Write tables as delimited text."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from isotrope._io.text.formulas import escape

_CELLS_AT_ONCE = 1 << 19


@contextmanager
def writer(file: BinaryIO, delimiter: str = ",") -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends tables as UTF-8, under one header.

    Floats get the fewest digits that read back the same.
    """
    has_header = False

    def write(table: Any) -> None:
        nonlocal has_header
        if not has_header:
            names = _quoted(escape(pa.array(table.column_names, pa.string())), delimiter)
            file.write(f"{delimiter.join(names.to_pylist())}\n".encode())
            has_header = True
        for batch in table.to_batches(max(64, _CELLS_AT_ONCE // table.num_columns)):
            if batch.num_rows:
                _write_lines(file, [_cells(column, delimiter) for column in batch], delimiter)

    yield write
    file.flush()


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
    return _quoted(escape(text.fill_null("")), delimiter)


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
