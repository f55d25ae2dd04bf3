"""JSON Lines: an object, or a bare vector, on each line.

Any line may add a field or change a type, so the types are settled by a pass over the whole file.
A field that no one type holds exactly is read as text, like a column of a CSV file. So is an
object with very many keys, for each of which Arrow would make a whole column.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import ReadOptions
from isotrope._base.threads import allowed_threads
from isotrope._io.formats.parse_errors import mistaken_format, parsing
from isotrope._io.formats.text_source import Source, count_lines
from isotrope._io.parts import NoRowsError
from isotrope._io.tables.table import CACHE_BYTES, ArrowRows, Cache

_FIRST_PIECE, _PIECE_BYTES, _BLOCK_BYTES = 1 << 18, 1 << 23, 1 << 19
_EXACT_IN_FLOAT = 2**53
_MOST_KEYS = 500
# A table has a cell for every field of every line, whether or not the line has that field.
_FEW_CELLS, _CELLS_PER_BYTE = 1 << 22, 20

Record = dict[str, Any]


class JsonRows(ArrowRows):
    """The rows of a file, plain or gzipped."""

    stores_types = True
    _size = 0

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, self._text = path, Source(path, options.encoding)
        self.cache = Cache(CACHE_BYTES if self._text.size < 2 * CACHE_BYTES else 0)
        with parsing(path, ".jsonl"):
            self.n_rows, self._schema, self._as_text = self._survey()
        if not self.n_rows:
            raise NoRowsError(f"{path} is empty.", "Write or download it again.")
        super().__init__(str(path), self._schema, options)

    def locate(self, row: int) -> str:
        return f"record {row + 1}"

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        if len(positions) * (self.n_rows or 0) > max(_FEW_CELLS, _CELLS_PER_BYTE * self._size):
            raise IsotropeError(
                f"{self._path} has {len(self._schema):,} fields, but each line has only a few.",
                "Put the keys that vary from line to line into one object.",
                Remedy("Or, to fit the file, name the features with", columns=...),
            )
        schema = pa.schema([self._schema.field(index) for index in positions])
        as_text = self._as_text.intersection(schema.names)
        if self.cache.tables:
            for table in self.cache.tables:
                yield from table.select(positions).to_batches(size)
            return
        with parsing(self._path, ".jsonl"):
            for line, _, piece in self._pieces():
                table = None if as_text else _parsed(piece, schema, "ignore")
                if table is None:
                    table = _parse(_lines(self._records(piece, line), as_text), schema, "ignore")
                yield from table.to_batches(size)

    def _pieces(self) -> Iterator[tuple[int, int, bytes]]:
        """Yield the number of the first of some whole lines, their count, and the lines."""
        line = 1
        for piece, _ in self._text.pieces(min(_FIRST_PIECE, _PIECE_BYTES), _PIECE_BYTES, 0):
            count = count_lines(piece)
            if not piece.isspace():
                yield line, count, piece
            line += count

    def _survey(self) -> tuple[int, Any, set[str]]:
        """Return the number of rows, their schema, and the fields that are turned into text."""
        count, size, long = 0, 0.0, set()
        tables: list[Any] = []
        kinds: dict[str, Any] = {}
        for line, n_lines, piece in self._pieces():
            # Most pieces fit the types so far. Others are inferred, unless their keys are sparse.
            is_dense = kinds and None not in kinds.values() and len(kinds) * n_lines < len(piece)
            table = _parsed(piece, pa.schema(kinds), "error") if is_dense else None
            self._size += len(piece)
            if table is None and _count_keys(piece) * piece.count(b"{") < 2 * len(piece):
                table = _parsed(piece)
            if table is not None:
                count, columns = (
                    count + len(table),
                    dict(zip(table.column_names, table.columns, strict=True)),
                )
            else:
                records = list(self._records(piece, line))
                count, columns = count + len(records), _columns_apart(records)
            size += math.inf if table is None else table.get_total_buffer_size()
            tables = [*tables, table] if size <= self.cache.limit else []
            for name, cells in columns.items():
                kinds[name] = _common(kinds.get(name, pa.null()), cells)
                if kinds[name] is not None and _has_long_numbers(cells):
                    long.add(name)
        as_text = {
            name
            for name, kind in kinds.items()
            # Floats would round long ids, and Parquet cannot hold an object without fields.
            if kind is None or (name in long and "double" in str(kind)) or "struct<>" in str(kind)
        }
        schema = pa.schema(
            {name: pa.string() if name in as_text else kind for name, kind in kinds.items()}
        )
        if all(table.schema == schema for table in tables):
            self.cache.tables = tables
        return count, schema, as_text

    def _records(self, piece: bytes, first: int) -> Iterator[Record]:
        """Parse lines one by one, which is slow, but takes any mixture and can name a bad line."""
        for number, line in enumerate(map(bytes.decode, piece.splitlines()), first):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                raise self._bad_line(number, line, f"{error.msg}, column {error.colno}") from None
            if isinstance(record, list) and not any(isinstance(cell, dict) for cell in record):
                record = {"vector": record}
            if not isinstance(record, dict):
                raise self._bad_line(number, line, "it is neither an object nor a vector")
            yield record

    def _bad_line(self, number: int, line: str, cause: str) -> IsotropeError:
        is_other = number == 1 and not line.lstrip().startswith(("{", "["))
        if is_other and (mistake := mistaken_format(self._path, line.encode(), ".jsonl")):
            return mistake
        return IsotropeError(
            f"{self._path}, line {number} is not one whole row of JSON ({cause}).",
            "If the file was cut short, write or download it again.",
            "If it is one JSON document, convert it with pandas.read_json and to_parquet.",
        )


def _parse(lines: bytes, schema: Any = None, others: str = "infer") -> Any:
    """Parse whole lines. `others` says what becomes of fields that the schema lacks."""
    is_split = schema is not None and allowed_threads() > 1
    block = max(_BLOCK_BYTES, 16 * lines.find(b"\n")) if is_split else len(lines) + 1
    types = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others)
    try:
        reading = arrow_json.ReadOptions(use_threads=block < len(lines), block_size=block)
        return arrow_json.read_json(pa.BufferReader(lines), reading, types)
    except pa.ArrowInvalid as error:
        # A line may be longer than a block.
        if "straddl" not in str(error):
            raise
        reading = arrow_json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
        return arrow_json.read_json(pa.BufferReader(lines), reading, types)


def _parsed(lines: bytes, schema: Any = None, others: str = "infer") -> Any:
    """Return a table, or None where Arrow's parser refuses the lines."""
    # It takes objects only, and is not safe with a bare null in the first line of a block.
    if not re.match(rb"\s*\{", lines) or (b"u" in lines and re.search(rb"\n\s*null", lines)):
        return None
    try:
        return _parse(lines, schema, others)
    except pa.ArrowInvalid:
        return None


def _count_keys(lines: bytes) -> int:
    return len(set(re.findall(rb'"[^"]*"\s*:', lines)))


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
    texts = {name: _lines(column) for name, column in cells.items()}
    tables = {
        name: None if _count_keys(text) > _MOST_KEYS else _parsed(text)
        for name, text in texts.items()
    }
    return {name: None if table is None else table[0] for name, table in tables.items()}


def _plain(kind: Any) -> Any:
    """Undo Arrow's guess that text is a time, which would change how it is written."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_plain(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _common(known: Any, cells: Any) -> Any:
    """Return a type that holds a field's earlier cells and these, or None."""
    if known is None or cells is None or cells.type == known:
        return None if cells is None else known
    try:
        schemas = [pa.schema([("field", kind)]) for kind in (known, _plain(cells.type))]
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None
    return kind if str(kind).count(":") <= _MOST_KEYS else None


def _has_long_numbers(cells: Any) -> bool:
    if pa.types.is_struct(cells.type):
        return any(map(_has_long_numbers, cells.flatten()))
    if pa.types.is_list(cells.type):
        return _has_long_numbers(pc.list_flatten(cells))
    if cells.type not in (pa.int64(), pa.float64()):
        return False
    extremes = pc.min_max(cells).as_py().values()
    return any(_EXACT_IN_FLOAT <= abs(value or 0) < math.inf for value in extremes)
