"""SPSS and Stata files, which pyreadstat reads whole."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from isotrope._base.errors import import_extra
from isotrope._base.options import ReadOptions
from isotrope._io.formats.parse_errors import parsing
from isotrope._io.storage.location import on_disk
from isotrope._io.tables.table import ArrowRows


class SpssRows(ArrowRows):
    """The rows of a file. Labelled values keep their codes, and declared missing ones are null."""

    stores_types = resident = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        pyreadstat = import_extra("pyreadstat", extra="spss", purpose="Reading SPSS or Stata files")
        suffix = path.suffix.lower()
        read = pyreadstat.read_dta if suffix == ".dta" else pyreadstat.read_sav
        with parsing(path, suffix):
            columns, _ = read(str(on_disk(path)), output_format="dict", encoding=options.encoding)
            self._table = pa.table(columns)
        self.n_rows = len(self._table)
        super().__init__(str(path), self._table.schema, options)

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        yield from self._table.select(positions).to_batches(size)
