"""JSON Lines: an object, or a bare vector, on each line.

Any line may add a field or change a type, so the types are settled by a pass over the whole file.
A field that no one type holds exactly is read as text, like a column of a CSV file. So is an
object with very many keys, for each of which Arrow would make a whole column.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from itertools import chain, islice, pairwise, takewhile
from operator import indexOf
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import ReadOptions
from isotrope._io.formats.parse_errors import mistaken_format, parsing
from isotrope._io.formats.text_source import Source, count_lines, map_ahead
from isotrope._io.parts import NoRowsError
from isotrope._io.tables.table import CACHE_BYTES, Table, cache, cached

_FIRST_PIECE, _PIECE_BYTES = 1 << 17, 1 << 22
_EXACT_IN_FLOAT = 2**53
_VECTOR = pa.list_(pa.float64())
_FEW_FIELDS, _MOST_KEYS = 20, 500
# A table has a cell for every field of every line, whether or not the line has that field.
_FEW_CELLS, _CELLS_PER_BYTE = 1 << 22, 20

Record = dict[str, Any]


class JsonTable(Table):
    """A file, plain or gzipped."""

    n_rows: int

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, self.name, self._text = path, str(path), Source(path, options.encoding)
        self.n_rows = self._size = 0
        with parsing(path, ".jsonl"):
            self._survey()
        if not self.n_rows:
            raise NoRowsError(f"{path} is empty.", "Write or download it again.")

    def locate(self, row: int) -> str:
        return f"record {row + 1}"

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        if len(positions) * self.n_rows > max(_FEW_CELLS, _CELLS_PER_BYTE * self._size):
            raise IsotropeError(
                f"{self._path} has {len(self.schema):,} fields, but each line has only a few.",
                "Put the keys that vary from line to line into one object.",
                Remedy("Or, to fit the file, name the features with", columns=...),
            )
        schema = pa.schema([self.schema.field(index) for index in positions])
        with parsing(self._path, ".jsonl"):
            kept = cached(self) or []
            is_whole = sum(map(len, kept)) == self.n_rows
            later = () if is_whole else islice(self._pieces(), len(kept), None)
            parsed = map_ahead(lambda piece: self._table(piece, schema), later, _PIECE_BYTES)
            for table in chain(kept, parsed):
                yield from table.select(schema.names).to_batches(size)

    def _table(self, piece: bytes, schema: Any) -> Any:
        as_text = self._as_text.intersection(schema.names)
        if not as_text and (table := _parsed_apart(piece, schema, "ignore")) is not None:
            return table
        if not (records := list(self._records(piece))):
            return schema.empty_table()
        # The survey does not look inside vectors. As text, their bad cell can be named.
        for texts in as_text, as_text.union(_vector_fields(schema)):
            kinds = _with_text(dict(zip(schema.names, schema.types, strict=True)), texts)
            if (table := _parsed(_lines(records, texts), kinds, "ignore")) is not None:
                return table
        raise ValueError("a field has changed its type")

    def _pieces(self) -> Iterator[bytes]:
        first = min(_FIRST_PIECE, _PIECE_BYTES)
        return (piece for piece, _ in self._text.pieces(first, _PIECE_BYTES, 0))

    def _survey(self) -> None:
        """Count the rows, and find their schema and the fields that are turned into text."""
        kinds: dict[str, Any] = {}
        tables: list[Any] = []
        long, room, known = set(), CACHE_BYTES, pa.schema([])

        def parse(piece: bytes) -> tuple[bytes, Any]:
            # Vectors that will not be kept need not be parsed yet.
            lines = piece if room >= 0 else _without_vectors(piece, known)[0]
            return piece, _inferred(lines, known)

        for piece, table in map_ahead(parse, self._pieces(), _PIECE_BYTES):
            self._size += len(piece)
            if table is None:
                records = list(self._records(piece))
                count, columns, room = len(records), _columns_apart(records), -1
            else:
                count, columns = len(table), {name: table[name] for name in table.column_names}
                room -= table.get_total_buffer_size()
            self.n_rows += count
            if room >= 0:
                tables.append(table)
            for name, cells in columns.items():
                kinds[name] = _common(kinds.get(name, pa.null()), cells)
                if kinds[name] is not None and _has_long_numbers(cells):
                    long.add(name)
            known = pa.schema({} if None in kinds.values() else kinds)
        self._as_text = {
            name
            for name, kind in kinds.items()
            # Floats would round long ids, and Parquet cannot hold an object without fields.
            if kind is None or (name in long and "double" in str(kind)) or "struct<>" in str(kind)
        }
        self.schema = _with_text(kinds, self._as_text)
        # The first pieces are kept, as far as they fit and have the final types.
        cache(self, list(takewhile(lambda table: table.schema == self.schema, tables)))

    def _records(self, piece: bytes) -> Iterator[Record]:
        """Parse lines one by one, which is slow, but takes any mixture and can name a bad line."""
        for line in filter(str.strip, map(bytes.decode, piece.splitlines())):
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                raise self._bad_line(line.encode(), f"{error.msg}, column {error.colno}") from None
            if isinstance(record, list) and not any(isinstance(cell, dict) for cell in record):
                record = {"vector": record}
            if not isinstance(record, dict):
                raise self._bad_line(line.encode(), "it is neither an object nor a vector")
            yield record

    def _bad_line(self, line: bytes, cause: str) -> IsotropeError:
        number = 1 + indexOf(chain.from_iterable(map(bytes.splitlines, self._pieces())), line)
        is_other = number == 1 and not line.lstrip().startswith((b"{", b"["))
        if is_other and (mistake := mistaken_format(self._path, line, ".jsonl")):
            return mistake
        return IsotropeError(
            f"{self._path}, line {number} is not one whole row of JSON ({cause}).",
            "If the file was cut short, write or download it again.",
            "If it is one JSON document, convert it with pandas.read_json and to_parquet.",
        )


def _parsed(lines: bytes, schema: Any = None, others: str = "infer") -> Any:
    """Return a table, or None if Arrow refuses. `others` is for fields that the schema lacks."""
    reading = arrow_json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    types = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others)
    # It takes objects only, and is not safe with a bare null in the first line.
    with suppress(pa.ArrowInvalid):
        if re.match(rb"\s*\{", lines):
            return arrow_json.read_json(pa.BufferReader(lines), reading, types)
    return None


def _parsed_apart(lines: bytes, schema: Any, others: str) -> Any:
    """Parse the numbers of vectors apart from the JSON around them, which is twice as fast."""
    rest, vectors = _without_vectors(lines, schema)
    table = _parsed(rest, schema, others)
    # A key may also occur deeper in an object, or be missing from some lines.
    with suppress(pa.ArrowInvalid):
        for name, texts in vectors.items():
            if table is None or table[name].to_pylist() != [[]] * len(texts):
                break
            comma = ", " if b", " in texts[0] else ","
            lists = pc.split_pattern(pa.array(texts, pa.binary()), comma).cast(_VECTOR)
            table = table.set_column(schema.get_field_index(name), name, lists)
        else:
            return table
    return _parsed(lines, schema, others)


def _inferred(lines: bytes, known: Any) -> Any:
    """Parse lines with the `known` types, or else with their own, unless their keys are sparse."""
    is_dense = known and (len(known) < _FEW_FIELDS or len(known) * count_lines(lines) < len(lines))
    if is_dense and (table := _parsed_apart(lines, known, "error")) is not None:
        return table
    return _parsed(lines) if _count_keys(lines) * lines.count(b"{") < 2 * len(lines) else None


def _with_text(kinds: dict[str, Any], as_text: Set[str]) -> Any:
    return pa.schema(kinds | dict.fromkeys(as_text, pa.string()))


def _vector_fields(schema: Any) -> list[str]:
    return [field.name for field in schema if field.type == _VECTOR]


def _without_vectors(lines: bytes, schema: Any) -> tuple[bytes, dict[str, list[bytes]]]:
    """Empty the known vectors. Return the lines, and what each field's brackets held."""
    vectors = {}
    for name in _vector_fields(schema):
        key = re.escape(json.dumps(name, ensure_ascii=False).encode())
        opening, cuts = re.compile(key + rb": ?\[(?=-?\d)"), [0]
        while (found := opening.search(lines, cuts[-1])) and (
            end := lines.find(b"]", found.end())
        ) > 0:
            cuts += found.end(), end
        parts = [lines[start:end] for start, end in pairwise([*cuts, len(lines)])]
        if len(parts) > 1:
            lines, vectors[name] = b"".join(parts[::2]), parts[1::2]
    return lines, vectors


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
    columns = dict.fromkeys(cells)
    for name, text in zip(cells, map(_lines, cells.values()), strict=True):
        if _count_keys(text) <= _MOST_KEYS and (table := _parsed(text)) is not None:
            columns[name] = table[0]
    return columns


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
    if pa.types.is_list(cells.type) and cells.type != _VECTOR:
        return _has_long_numbers(pc.list_flatten(cells))
    if cells.type not in (pa.int64(), pa.float64()):
        return False
    extremes = pc.min_max(cells).as_py().values()
    return any(_EXACT_IN_FLOAT <= abs(value or 0) < math.inf for value in extremes)
