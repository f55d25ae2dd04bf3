"""Cut and join blocks to one size."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from isotrope._arrays import library_of
from isotrope._rows import Block

_CARRIED_BYTES = 1 << 23


def coalesce(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Yield the same rows, numbered from 0, in blocks of `size` rows and a last shorter one.

    A block also ends once its carried columns take some megabytes.
    """
    pieces: list[Block] = []
    start = held = weight = 0
    for block in blocks:
        taken, length = 0, block.values.shape[0]
        row_bytes = 1 + (
            0 if block.carried is None else cell_bytes(block.carried) // max(1, length)
        )
        while taken < length:
            room = length if block.carried is None else 1 + (_CARRIED_BYTES - weight) // row_bytes
            count = min(size - held, length - taken, room)
            pieces.append(block if count == length else _piece(block, taken, count))
            taken, held = taken + count, held + count
            weight += 0 if block.carried is None else count * row_bytes
            if held == size or weight > _CARRIED_BYTES:
                full, pieces = _join(pieces, start), []
                start, held, weight = start + held, 0, 0
                yield full
    if pieces:
        yield _join(pieces, start)


def cell_bytes(table: Any) -> int:
    """Measure an Arrow table, without the dictionaries and views whose memory all rows share."""
    import pyarrow as pa

    shared = (pa.types.is_dictionary, pa.types.is_string_view, pa.types.is_binary_view)
    return sum(it.nbytes for it in table.columns if not any(test(it.type) for test in shared))


def _piece(block: Block, start: int, count: int) -> Block:
    values = library_of(block.values).row_range(block.values, start, start + count)
    return Block(values, 0, None if block.carried is None else block.carried.slice(start, count))


def _join(pieces: Sequence[Block], start: int) -> Block:
    values = library_of(pieces[0].values).concatenate([piece.values for piece in pieces])
    if pieces[0].carried is None:
        return Block(values, start)
    from isotrope._io.results import join_tables

    return Block(values, start, join_tables([piece.carried for piece in pieces]))
