"""SPSS and Stata files, which pyreadstat reads whole."""

from pathlib import Path

import pyarrow as pa

from isotrope._base.errors import import_extra
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows
from isotrope._io.formats.parse_errors import parsing
from isotrope._io.storage.location import on_disk
from isotrope._io.tables.rows import file_rows
from isotrope._io.tables.table import MemoryTable


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open a file. Labelled values keep their codes, and declared missing ones are null."""
    pyreadstat = import_extra("pyreadstat", extra="spss", purpose="Reading SPSS or Stata files")
    suffix = path.suffix.lower()
    read = pyreadstat.read_dta if suffix == ".dta" else pyreadstat.read_sav
    with parsing(path, suffix):
        columns, _ = read(str(on_disk(path)), output_format="dict", encoding=options.encoding)
        table = MemoryTable(str(path), pa.table(columns))
    return file_rows(table, options)
