"""Join the parts of a source: each must agree with the first, and all are cut to one size."""

from collections.abc import Iterable, Iterator, Sequence

from isotrope._backends import backend_of, is_sparse
from isotrope._base.errors import IsotropeError
from isotrope._base.wording import quoted
from isotrope._core.rows import Block, Rows, Wanted
from isotrope._io.carried import cell_bytes, join_tables

_CARRIED_BYTES = 1 << 23


class NoRowsError(IsotropeError):
    """A text file or a sheet that holds at most a header, whose columns are `names`."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


def conform(part: Rows, name: str, first: Rows, first_name: str) -> Rows:
    """Return `part` with the features of `first` in the same order, or say how the two differ."""
    ours, theirs = column_names(part), column_names(first)
    if ours != theirs:
        absent, extra = sorted(theirs - ours), sorted(ours - theirs)
        differences = [f"lacks {quoted(absent)}"] * bool(absent)
        differences += [f"adds {quoted(extra)}"] * bool(extra)
        raise IsotropeError(
            f"{name} has other columns than {first_name}: it {' and '.join(differences)}.\n"
            "Give only parts of one data set, with the same columns."
        )
    first.layout.check_depth(part.layout.depth, name, first_name)
    names, dims = first.layout.names, first.layout.dims
    if (names or dims) and (part.layout.names, part.layout.dims) != (names, dims):
        part = part.with_columns(Wanted(names, dims=dims))
    if part.layout.shape != first.layout.shape:
        raise IsotropeError(
            f"{name} has samples of shape {part.layout.shape}, but {first_name} has "
            f"{first.layout.shape}.\nGive only parts of one data set, with samples of one shape. "
            "If one axis holds the features, name it with --axis."
        )
    return part


def blocks_like(whole: Rows, part: Rows, size: int) -> Iterator[Block]:
    """Yield the blocks of `part`, as sparse or dense as `whole`, with its order of columns."""
    stored = set(part.carried_names)
    order = tuple(name for name in whole.carried_names if name in stored)
    for block in part.blocks(size):
        values, carried = block.values, block.carried
        if whole.density is None and is_sparse(values):
            values = values.toarray()
        elif whole.density is not None and not is_sparse(values):
            from scipy import sparse

            dense = backend_of(values).to_numpy(values)
            values = sparse.csr_array(dense.astype("f4") if dense.dtype == "f2" else dense)
        if part.backend is not whole.backend and whole.density is None:
            values = whole.backend.from_numpy(part.backend.to_numpy(values))
        if part.carried_names != order:
            carried = carried.select(order)
        yield Block(values, block.start, carried)


def column_names(rows: Rows) -> set[str]:
    """Return the names of the features and of the carried columns."""
    return {*(rows.layout.names or ()), *rows.carried_names}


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


def _piece(block: Block, start: int, count: int) -> Block:
    values = backend_of(block.values).row_range(block.values, start, start + count)
    return Block(values, 0, None if block.carried is None else block.carried.slice(start, count))


def _join(pieces: Sequence[Block], start: int) -> Block:
    values = backend_of(pieces[0].values).concatenate([piece.values for piece in pieces])
    if pieces[0].carried is None:
        return Block(values, start)
    return Block(values, start, join_tables([piece.carried for piece in pieces]))
