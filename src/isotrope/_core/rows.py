"""The contract between sources of data and everything that reads them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from isotrope._backends import DENSE, Array, Backend, backend_of
from isotrope._base.layout import Dimension, Layout
from isotrope._base.options import Missing
from isotrope._base.progress import progress_bar
from isotrope._core.sample_grid import Grid

T = TypeVar("T")

_BLOCK_VALUES = 1 << 21
_ROUNDOFF = {"e": 2.0**-11, "f": 2.0**-24, "d": 2.0**-53, "g": 2.0**-53}

NO_FEATURES = np.empty(0, np.intp)


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a source.

    Attributes
    ----------
    values : (m, d) NumPy array, CSR array or tensor
        The features, flattened and as stored. A missing cell is NaN. Readers never write to it,
        and the source never reuses it, because other threads may still be working on it.
    start : int
        The index in the source of the first row.
    carried : pyarrow.Table or None
        The m rows of the columns that are not features.
    """

    values: Array
    start: int
    carried: Any = None


@dataclass(frozen=True)
class Omission:
    """`count` rows of one `kind` that a reader took not to be data, and the first of them."""

    kind: str
    count: int
    place: str
    text: str


@dataclass(frozen=True)
class Schema:
    """What describes the table, file or loader that rows come from, and how it was opened.

    Attributes
    ----------
    is_table : bool
        Whether the container can hold only flat samples.
    carried_names : tuple of str
        The columns of each block's `carried`.
    carried_schema : pyarrow.Schema or None
        Their types, where the source stores any.
    column_types : mapping or None
        The Arrow type of every column of a table, features included, in the table's order.
    carries_first : bool
        Whether the first of them is the table's own first column, which usually names the rows.
    vector_name : str or None
        The column of a table that holds the features, where they are one column of vectors.
    feature_columns : tuple of str or None
        What options call the features of a table without a header, whose layout has no names.
    key : str or None
        The array that is read, of a file that can hold several.
    tallies : tuple of mappings
        Each file's omissions by kind, which its reader updates as it reads.
    shuffled : bool
        Whether the order of the rows is unknown to the caller, so that no weights can match it.
    missing : {"error", "drop", "mean", "iterative"} or None
        What the reader was asked to do about missing cells. It only reports them, as NaN.
    grid : Grid or None
        Where the samples lie in the user's array, unless they are its rows.
    """

    is_table: bool = False
    carried_names: tuple[str, ...] = ()
    carried_schema: Any = None
    column_types: Mapping[str, Any] | None = None
    carries_first: bool = False
    vector_name: str | None = None
    feature_columns: tuple[str, ...] | None = None
    key: str | None = None
    tallies: tuple[Mapping[str, Omission], ...] = ()
    shuffled: bool = False
    missing: Missing | None = None
    grid: Grid | None = None

    @property
    def left_out(self) -> list[Omission]:
        """The titles, totals and other rows of files that are not data, as far as was read."""
        return [omission for tally in self.tallies for omission in tally.values()]


@dataclass(frozen=True)
class Wanted:
    """The columns that a reader wants of a table.

    Attributes
    ----------
    names : sequence of str or None
        Exactly these as the features, in this order.
    width : int or None
        This many features, if using or carrying an index gives that many.
    carried : bool
        False if the reader ignores `carried`, which blocks may then leave out.
    dims : tuple of Dimension, or None
        These axes of a labelled array as the samples, with their labels in this order.
    spelling : bool
        Whether features that are stored as text are also carried, as they are written.
    na : tuple of str
        Further markers of missing cells.
    """

    names: Sequence[str] | None = None
    width: int | None = None
    carried: bool = True
    dims: tuple[Dimension, ...] | None = None
    spelling: bool = False
    na: tuple[str, ...] = ()


FEATURES_ONLY = Wanted(carried=False)


@dataclass(frozen=True)
class Results:
    """`compute(rows)` returns one sample of `layout` and `dtype` for each row.

    If it `completes` the rows, the results are the samples themselves, with missing cells filled.
    """

    compute: Callable[["Rows"], Array]
    layout: Layout
    dtype: np.dtype[Any]
    completes: bool = False


class Container:
    """The object in which a caller gave the data, with its labels. This one is a plain array.

    `name` is for messages, and `index` is the pandas index of the rows.
    """

    name = ""
    index: Any = None

    def __init__(self, name: str = "") -> None:
        self.name = name

    def with_columns(self, rows: "Rows", wanted: Wanted) -> "Rows":
        """Return the rows with the features that `wanted` names, where they have labels."""
        return rows

    def split_axis(self, rows: "Rows", axis: Any, rank: int) -> "Rows | None":
        """Return the samples at `axis`, where the container has its own way to find them."""
        return None

    def restore(self, rows: "Rows", results: Results) -> Any:
        """Compute the results, and return them in an object of this kind."""
        samples = results.compute(rows.with_columns(FEATURES_ONLY))
        return samples if rows.schema.grid is None else rows.schema.grid.folded(samples)

    def in_row_order(self, values: Any, name: str) -> Any:
        """Return the argument `name`, one value for each sample, matched by any labels it has."""
        return values

    def unlabelled(self) -> "Container":
        """Return the container for rows that are cut or joined from these, and lose any labels."""
        return Container()


class Rows(ABC):
    """Samples that can be read in blocks.

    Attributes
    ----------
    layout : Layout
    dtype : numpy.dtype
        The stored type, which sets the output type and the rounding that the values hold.
    n_rows : int or None
        None where only reading everything would tell.
    n_originals : int or None
        How many different rows there can be, where the source knows that it repeats them.
    repeatable : bool
        Whether `blocks` can be called again.
    resident : bool
        Whether the values are in memory, so that another pass costs no reading.
    distributed : bool
        Whether the values lie on other machines, so that `reduce` is the way to reach them.
    backend : Backend
        The primitives for the blocks, where those are dense.
    density : float or None
        The share of stored values where blocks are sparse.
    matrix : (n, d) array or None
        The features, where they lie in memory and need no copy.
    packing_roundoff : float
        The rounding of values that are stored more coarsely than `dtype`.
    schema : Schema
    container : Container
    """

    layout: Layout
    dtype: np.dtype[Any]
    n_rows: int | None = None
    n_originals: int | None = None
    repeatable: bool = True
    resident: bool = False
    distributed: bool = False
    backend: Backend = DENSE
    density: float | None = None
    matrix: Array | None = None
    packing_roundoff: float = 0.0
    schema: Schema = Schema()
    container: Container = Container()

    @abstractmethod
    def blocks(self, size: int) -> Iterator[Block]:
        """Yield every row in order, in non-empty blocks of at most `size` rows.

        Blocks should be full where that is cheap: each one has a cost of order d².
        """

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The number of rows, followed by the shape of one sample."""
        return (self.n_rows, *self.layout.shape)

    @property
    def unit_roundoff(self) -> float:
        """The largest relative error of storing a number in this source; 0 for integers."""
        return max(_ROUNDOFF.get(self.dtype.char, 0.0), self.packing_roundoff)

    @property
    def carried_names(self) -> tuple[str, ...]:
        """The columns of a table that are not features."""
        return self.schema.carried_names

    def described(self, **attributes: Any) -> Self:
        """Return rows that read the same values, but have these attributes."""
        rows = copy.copy(self)
        vars(rows).update(attributes)
        return rows

    def load(self) -> Array:
        """Return all features as one (n, d) matrix, which may be the source's own memory."""
        if (matrix := self.matrix) is not None:
            return matrix
        blocks = []
        with progress_bar("Reading", self.n_rows, "rows") as advance:
            for block in self.blocks(rows_per_block(self)):
                blocks.append(block.values)
                advance(block.values.shape[0])
        if not blocks:
            return np.empty((0, self.layout.size), self.dtype)
        return backend_of(blocks[0]).concatenate(blocks)

    def place(self, row: int, feature: int) -> str:
        """Say where a cell is, in the words of whoever made the source."""
        return f"{self.container.name}, row {row}, {self.layout.describe(feature)}".lstrip(", ")

    def with_columns(self, wanted: Wanted) -> "Rows":
        """Return the rows with the wanted columns. A plain array has none to choose from."""
        return self.container.with_columns(self, wanted)

    def with_missing(self, missing: Missing | None) -> Self:
        """Return the same rows, with a record of what is to become of their missing cells."""
        if missing == self.schema.missing:
            return self
        return self.described(schema=replace(self.schema, missing=missing))

    def as_stored(self) -> "Rows":
        """Return the rows with blocks in a type that only the backend reads, such as bfloat16."""
        return self

    def split(self) -> Sequence["Rows"]:
        """Return consecutive parts that can be read apart from each other, such as files."""
        return [self]

    def split_axis(self, axis: int, rank: int) -> "Rows | None":
        """Return the samples at `axis`, where a source has its own way to find them."""
        return self.container.split_axis(self, axis, rank)

    def reduce(self, summarise: Callable[["Rows"], T], merge: Callable[[T, T], T]) -> T:
        """Summarise each part of the source where it lies, and merge the summaries."""
        return summarise(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        matrix = self.load()
        values = backend_of(matrix).to_numpy(matrix).reshape(-1, *self.layout.shape)
        return np.array(values, dtype=dtype, copy=copy)


class DerivedRows(Rows):
    """Rows that are described as `source` is, and whose blocks come from `read(size)`."""

    def __init__(self, source: Rows, read: Callable[[int], Iterator[Block]] | None = None) -> None:
        self.source, self._read = source, read or source.blocks
        self.layout, self.dtype, self.schema = source.layout, source.dtype, source.schema
        self.n_rows, self.n_originals = source.n_rows, source.n_originals
        self.repeatable, self.distributed = source.repeatable, source.distributed
        self.backend, self.density = source.backend, source.density
        self.container = source.container.unlabelled()

    def blocks(self, size: int) -> Iterator[Block]:
        return self._read(size)

    @property
    def unit_roundoff(self) -> float:
        return self.source.unit_roundoff

    def place(self, row: int, feature: int) -> str:
        return self.source.place(row, feature)


def edited(rows: Rows, edit: Callable[[Rows, Block], Block]) -> Rows:
    """Return rows whose blocks pass through `edit(rows, block)`."""
    return DerivedRows(rows, lambda size: (edit(rows, block) for block in rows.blocks(size)))


def in_memory(rows: Rows) -> Rows:
    """Read the features once, and return rows that give them from memory."""
    matrix = rows.load()
    return DerivedRows(rows, partial(blocks_of, matrix)).described(
        matrix=matrix, n_rows=matrix.shape[0], resident=True, distributed=False
    )


def blocks_of(matrix: Array, size: int) -> Iterator[Block]:
    """Yield the rows of a matrix in blocks that share its memory."""
    backend, n_rows = backend_of(matrix), matrix.shape[0]
    for start in range(0, n_rows, size):
        yield Block(backend.row_range(matrix, start, min(start + size, n_rows)), start)


def rows_per_block(rows: Rows) -> int:
    """Return a block size that suits a plain scan."""
    return max(1, _BLOCK_VALUES // max(1, rows.layout.size))


def restore(rows: Rows, results: Results) -> Any:
    """Return the results for the rows, in the kind of container that the caller gave."""
    return rows.container.restore(rows, results)
