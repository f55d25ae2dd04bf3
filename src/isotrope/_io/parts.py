"""Cut blocks to one size, and join their carried columns."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from isotrope._backends import backend_of
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._core.rows import Block

_CARRIED_BYTES = 1 << 23


class NoRowsError(IsotropeError):
    """A text file or a sheet that holds at most a header, whose columns are `names`."""

    def __init__(self, cause: str, *remedies: Remedy | str, names: Sequence[str] = ()) -> None:
        super().__init__(cause, *remedies)
        self.names = names


def coalesce(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Yield the same rows, numbered from 0, in blocks of `size` rows and a last shorter one.

    A block also ends once its carried columns take some megabytes.
    """
    pieces: list[Block] = []
    start = held = weight = 0
    for block in blocks:
        taken, length = 0, block.values.shape[0]
        row_bytes = 0 if block.carried is None else 1 + cell_bytes(block.carried) // max(1, length)
        while taken < length:
            room = 1 + (_CARRIED_BYTES - weight) // row_bytes if row_bytes else length
            count = min(size - held, length - taken, room)
            pieces.append(block if count == length else _piece(block, taken, count))
            taken, held, weight = taken + count, held + count, weight + count * row_bytes
            if held == size or weight > _CARRIED_BYTES:
                full, pieces = _join(pieces, start), []
                start, held, weight = start + held, 0, 0
                yield full
    if pieces:
        yield _join(pieces, start)


def _piece(block: Block, start: int, count: int) -> Block:
    values = backend_of(block.values).row_range(block.values, start, start + count)
    return Block(values, 0, None if block.carried is None else block.carried.slice(start, count))


def _join(pieces: Sequence[Block], start: int) -> Block:
    values = backend_of(pieces[0].values).concatenate([piece.values for piece in pieces])
    if pieces[0].carried is None:
        return Block(values, start)
    return Block(values, start, join_tables([piece.carried for piece in pieces]))


def cell_bytes(table: Any) -> int:
    """Measure an Arrow table, without the dictionaries and views whose memory all rows share."""
    import pyarrow as pa

    shared = (pa.types.is_dictionary, pa.types.is_string_view, pa.types.is_binary_view)
    own = [column for column in table.columns if not any(test(column.type) for test in shared)]
    return sum(column.nbytes for column in own)


def common_schema(schemas: Sequence[Any]) -> Any:
    """Return types that hold the columns of all `schemas` exactly, in the order of the first."""
    import pyarrow as pa

    return pa.schema(
        (name, _common_type({schema.field(name).type for schema in schemas}))
        for name in schemas[0].names
    )


def join_tables(tables: Sequence[Any]) -> Any:
    """Stack tables whose columns agree in name and order."""
    import pyarrow as pa

    if any(table.schema != tables[0].schema for table in tables):
        schema = common_schema([table.schema for table in tables])
        tables = [table.cast(schema) for table in tables]
    return pa.concat_tables(tables)


def _common_type(kinds: set[Any]) -> Any:
    import pyarrow as pa

    if len(kinds) > 1:
        kinds = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds}
    # No one type of number holds both long ids and fractions, or both signs of 64-bit integers.
    has_fractions = any(map(pa.types.is_floating, kinds))
    has_signs = has_fractions or any(map(pa.types.is_signed_integer, kinds))
    if (pa.int64() in kinds and has_fractions) or (pa.uint64() in kinds and has_signs):
        return pa.large_string()
    try:
        schemas = [pa.schema([("column", kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.large_string()
