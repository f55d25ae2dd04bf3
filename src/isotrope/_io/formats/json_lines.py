"""JSON Lines: an object, or a bare vector, on each line.

Any line may add a field or change a type, so the types are settled by a pass over the whole file.
A field that no one type holds exactly is read as text, like a column of a CSV file.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows
from isotrope._io.formats.parse_errors import mistaken_format, parsing
from isotrope._io.formats.text_source import LINE_END, Source
from isotrope._io.parts import NoRowsError
from isotrope._io.tables.table import ArrowRows

_PIECE_BYTES = 1 << 21
_EXACT_IN_FLOAT = 2**53

Record = dict[str, Any]


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open a file, plain or gzipped."""
    return _JsonRows(path, options)


class _JsonRows(ArrowRows):
    stores_types = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, self._text = path, Source(path, options.encoding)
        with parsing(path, ".jsonl"):
            self.n_rows, self._schema, self._as_text = self._survey()
        if not self.n_rows:
            raise NoRowsError(f"{path} is empty. Write or download it again.")
        super().__init__(str(path), self._schema, options)

    def locate(self, row: int) -> str:
        return f"record {row + 1}"

    def batches(self, size: int) -> Iterator[Any]:
        with parsing(self._path, ".jsonl"):
            for line, text in self._texts():
                table = None if self._as_text else _parsed(text.encode(), self._schema)
                if table is None:
                    lines = _lines(self._records(text, line), self._as_text)
                    table = _parse(lines, self._schema)
                yield from table.to_batches(size)

    def _texts(self) -> Iterator[tuple[int, str]]:
        """Yield whole lines, after the number of the first."""
        line = 1
        for text in self._text.read(_PIECE_BYTES, 0):
            if not text.isspace():
                yield line, text
            line += text.count("\n")

    def _survey(self) -> tuple[int, Any, set[str]]:
        """Return the number of rows, their schema, and the fields that are turned into text."""
        count, long = 0, set()
        kinds: dict[str, Any] = {}
        for line, text in self._texts():
            if (table := _parsed(text.encode())) is not None:
                count, columns = (
                    count + len(table),
                    dict(zip(table.column_names, table, strict=True)),
                )
            else:
                records = list(self._records(text, line))
                count, columns = count + len(records), _columns_apart(records)
            for name, cells in columns.items():
                kind = None if cells is None else _plain(cells.type)
                kinds[name] = _common(kinds.get(name, pa.null()), kind)
                if cells is not None and any(map(_has_long_numbers, cells.chunks)):
                    long.add(name)
        as_text = {
            name
            for name, kind in kinds.items()
            # Floats would round long ids, and Parquet cannot hold an object without fields.
            if kind is None or (name in long and "double" in str(kind)) or "struct<>" in str(kind)
        }
        fields = [(name, pa.string() if name in as_text else kind) for name, kind in kinds.items()]
        return count, pa.schema(fields), as_text

    def _records(self, text: str, first: int) -> Iterator[Record]:
        """Parse lines one by one, which is slow, but takes any mixture and can name a bad line."""
        for number, line in enumerate(re.split(LINE_END, text), first):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                raise self._bad_line(number, line, f"{error.msg}, column {error.colno}") from None
            if isinstance(record, list) and not any(isinstance(it, dict) for it in record):
                record = {"vector": record}
            if not isinstance(record, dict):
                raise self._bad_line(number, line, "it is neither an object nor a vector")
            yield record

    def _bad_line(self, number: int, line: str, cause: str) -> IsotropeError:
        is_other = number == 1 and not line.lstrip().startswith(("{", "["))
        return IsotropeError(
            (is_other and mistaken_format(self._path, line.encode(), ".jsonl"))
            or f"{self._path}, line {number} is not one whole row of JSON ({cause}).\n"
            "If the file was cut short, write or download it again. If it is one JSON document, "
            "load it with pandas.read_json, and save it with to_parquet."
        )


def _parse(lines: bytes, schema: Any = None) -> Any:
    reading = arrow_json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    types = arrow_json.ParseOptions(explicit_schema=schema)
    return arrow_json.read_json(pa.BufferReader(lines), reading, types)


def _parsed(lines: bytes, schema: Any = None) -> Any:
    """Return a table, or None where Arrow's parser refuses the lines."""
    # It takes objects only, and is not safe with a bare null in the first line.
    if not lines.lstrip().startswith(b"{"):
        return None
    try:
        return _parse(lines, schema)
    except pa.ArrowInvalid:
        return None


def _lines(records: Iterable[Record], as_text: Set[str] = frozenset()) -> bytes:
    def written(record: Record) -> str:
        for name in as_text:
            if not isinstance(record.get(name), str | None):
                record[name] = json.dumps(record[name], ensure_ascii=False)
        return json.dumps(record, ensure_ascii=False)

    # JSON can spell half of a surrogate pair, which UTF-8 cannot.
    return "\n".join(map(written, records)).encode(errors="replace")


def _columns_apart(records: list[Record]) -> dict[str, Any]:
    """Parse each field alone. None stands for one of mixed types."""
    cells: dict[str, list[Record]] = {}
    for record in records:
        for name, cell in record.items():
            cells.setdefault(name, []).append({name: cell})
    tables = {name: _parsed(_lines(column)) for name, column in cells.items()}
    return {name: None if table is None else table[0] for name, table in tables.items()}


def _plain(kind: Any) -> Any:
    """Undo Arrow's guess that text is a time, which would change how it is written."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_plain(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _common(*kinds: Any) -> Any:
    if any(kind is None for kind in kinds):
        return None
    try:
        schemas = [pa.schema([("field", kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _has_long_numbers(cells: Any) -> bool:
    if pa.types.is_struct(cells.type):
        return any(_has_long_numbers(cells.field(at)) for at in range(cells.type.num_fields))
    if pa.types.is_list(cells.type):
        return _has_long_numbers(cells.values)
    if cells.type not in (pa.int64(), pa.float64()):
        return False
    extremes = pc.min_max(cells).as_py().values()
    return any(_EXACT_IN_FLOAT <= abs(it or 0) < math.inf for it in extremes)
