"""What shards and the blocks of a stream have in common: each must agree with the first."""

from collections.abc import Iterator, Sequence

from isotrope._arrays import is_sparse, library_of
from isotrope._errors import IsotropeError
from isotrope._rows import Block, Rows
from isotrope._wording import quoted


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
    if first.layout.names is not None and part.layout.names != first.layout.names:
        part = part.with_features(first.layout.names)
    if part.layout.shape != first.layout.shape:
        raise IsotropeError(
            f"{name} has samples of shape {part.layout.shape}, but {first_name} has "
            f"{first.layout.shape}.\nGive only parts of one data set, with samples of one shape."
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

            dense = library_of(values).to_numpy(values)
            values = sparse.csr_array(dense.astype("f4") if dense.dtype == "f2" else dense)
        if part.library is not whole.library and whole.density is None:
            values = whole.library.from_numpy(part.library.to_numpy(values))
        if part.carried_names != order:
            carried = carried.select(order)
        yield Block(values, block.start, carried)


def column_names(rows: Rows) -> set[str]:
    """Return the names of the features and of the carried columns."""
    return {*(rows.layout.names or ()), *rows.carried_names}
