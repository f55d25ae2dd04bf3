"""SPSS and Stata files, which pyreadstat reads whole."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from isotrope._base.errors import import_extra
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows
from isotrope._io.formats.parse_errors import parsing
from isotrope._io.storage.location import on_disk
from isotrope._io.tables.table import Table, TypedRows


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open a file. Labelled values keep their codes, and those declared missing are missing."""
    return TypedRows(_Dataset(path, options.encoding), options)


class _Dataset(Table):
    resident = False

    def __init__(self, path: Path, encoding: str | None) -> None:
        pyreadstat = import_extra("pyreadstat", extra="spss", purpose="Reading SPSS or Stata files")
        suffix = path.suffix.lower()
        read = pyreadstat.read_dta if suffix == ".dta" else pyreadstat.read_sav
        with parsing(path, suffix):
            columns, _ = read(str(on_disk(path)), output_format="dict", encoding=encoding)
            self._table = pa.table({name: pa.array(cells) for name, cells in columns.items()})
        self.name, self.schema, self.n_rows = str(path), self._table.schema, len(self._table)

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        yield from self._table.select(positions).to_batches(size)
