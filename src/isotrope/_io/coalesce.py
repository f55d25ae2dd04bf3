"""Cut and join blocks to one size."""

from collections.abc import Iterable, Iterator, Sequence

from isotrope._arrays import library_of
from isotrope._rows import Block


def coalesce(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Yield the same rows, numbered from 0, in blocks of `size` rows and a last shorter one."""
    pieces: list[Block] = []
    start = held = 0
    for block in blocks:
        taken, length = 0, block.values.shape[0]
        while taken < length:
            count = min(size - held, length - taken)
            pieces.append(block if count == length else _piece(block, taken, count))
            taken, held = taken + count, held + count
            if held == size:
                full, pieces, held = _join(pieces, start), [], 0
                start += size
                yield full
    if pieces:
        yield _join(pieces, start)


def _piece(block: Block, start: int, count: int) -> Block:
    values = library_of(block.values).row_range(block.values, start, start + count)
    return Block(values, 0, None if block.carried is None else block.carried.slice(start, count))


def _join(pieces: Sequence[Block], start: int) -> Block:
    values = library_of(pieces[0].values).concatenate([piece.values for piece in pieces])
    if pieces[0].carried is None:
        return Block(values, start)
    from isotrope._io.results import join_tables

    return Block(values, start, join_tables([piece.carried for piece in pieces]))
