"""A square matrix in text or a sheet, as papers print one: a triangle may be empty or cut off.

None of what the reader of samples leaves out applies here: a row of totals is a variable too.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import ReadOptions
from isotrope._io.formats import excel, text_reader
from isotrope._io.formats.registry import TEXT, Format
from isotrope._io.tables.numbers import parse_numbers, without_markers

Names = tuple[str, ...] | None


def read_matrix(path: Path, kind: Format, options: ReadOptions) -> tuple[Floats, Names, Names]:
    """Return the numbers, with NaN for empty cells, and any names of the columns and the rows."""
    reader = text_reader if kind is TEXT else excel
    records = [record for record in reader.all_records(path, options) if record.extent]
    width = max((record.extent for record in records), default=1)
    cells = np.full((len(records), width), "", object)
    for row, record in zip(cells, records, strict=True):
        row[: record.extent] = [cell.strip() for cell in record.cells[: record.extent]]
    # Stars mark significance.
    bare = without_markers(
        pa.array([cell.rstrip("*") for cell in cells.flat], pa.string()), options.na
    )
    readings = [parse_numbers(bare, mark) for mark in options.decimal or ".,"]
    parsed = max(readings, key=lambda reading: reading.found.sum())
    found, is_text = parsed.found.reshape(cells.shape), parsed.text.reshape(cells.shape)
    values = np.where(found, parsed.values.reshape(cells.shape), np.nan)

    # Titles and notes hold no numbers, or a few among many words.
    with_numbers = found.any(axis=1) & (is_text.sum(axis=1) <= np.maximum(found.sum(axis=1), 2))
    if not len(body := np.flatnonzero(with_numbers).tolist()):
        raise IsotropeError(
            f"{path} holds no numbers.", Remedy("Check", delimiter=..., decimal=...)
        )
    width = max(records[index].extent for index in body)
    first = int(is_text[body, 0].any() or not found[body[0], 0] or len(body) == width - 1)
    header = body.pop(0) if len(body) == width - first + 1 else body[0] - 1
    if len(words := np.argwhere(is_text[body, first:width])):
        record, column = records[body[words[0, 0]]], first + words[0, 1]
        raise IsotropeError(
            f'{path}, line {record.line}: "{record.cells[column][:60]}" is not a number.',
            Remedy("Correct the cell or, if it stands for an empty one, give it as", na=...),
        )
    matrix = values[body, first:width]
    if [records[index].extent for index in body] == list(range(width, first, -1)):
        # An upper triangle between spaces has lost its indents.
        matrix = np.array([np.roll(row, index) for index, row in enumerate(matrix)])
    names = records[header].words[first - width :] if header >= 0 else ()
    labels = tuple(cells[body, 0]) if first else None
    return matrix, names if len(names) == width - first else None, labels
