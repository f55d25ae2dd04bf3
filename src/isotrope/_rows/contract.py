"""The contract between sources of data and everything that reads them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from isotrope._arrays import DENSE, Array, Library, library_of
from isotrope._base.layout import Layout
from isotrope._base.options import Missing

T = TypeVar("T")

_BLOCK_VALUES = 1 << 21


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
    weights : (m,) float64 array or None
    dropped, filled : int
        How many incomplete rows were left out of this block, and missing cells filled in.
    """

    values: Array
    start: int
    carried: Any = None
    weights: Array | None = None
    dropped: int = 0
    filled: int = 0


@dataclass(frozen=True)
class Omission:
    """`count` rows of one `kind` that a reader took not to be data, and the first of them."""

    kind: str
    count: int
    place: str
    text: str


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
    shuffled : bool
        Whether the order of the rows is unknown to the caller, so that no weights can match it.
    library : Library
        The primitives for the blocks, where those are dense.
    density : float or None
        The share of stored values where blocks are sparse.
    carried_names : tuple of str
        The columns of each block's `carried`.
    carries_first : bool
        Whether the first of them is the table's own first column, which usually names the rows.
    vector_name : str or None
        The column of a table that holds the features, where they are one column of vectors.
    feature_columns : tuple of str or None
        What options call the features of a table without a header, whose layout has no names.
    key : str or None
        The array that is read, of a file that can hold several.
    missing : {"error", "drop", "mean"} or None
        What the reader was asked to do about missing cells. It only reports them, as NaN.
    """

    layout: Layout
    dtype: np.dtype[Any]
    n_rows: int | None = None
    n_originals: int | None = None
    repeatable: bool = True
    resident: bool = False
    distributed: bool = False
    shuffled: bool = False
    library: Library = DENSE
    density: float | None = None
    carried_names: tuple[str, ...] = ()
    carries_first: bool = False
    vector_name: str | None = None
    feature_columns: tuple[str, ...] | None = None
    key: str | None = None
    missing: Missing | None = None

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
        return float(np.finfo(self.dtype).eps) / 2 if self.dtype.kind == "f" else 0.0

    @property
    def is_table(self) -> bool:
        """Whether the rows come from a container that can hold only flat samples."""
        named = self.layout.names is not None or self.vector_name is not None
        return named or bool(self.carried_names)

    @property
    def carried_schema(self) -> Any:
        """The Arrow schema of the carried columns, or None where the source stores no types."""
        return None

    @property
    def left_out(self) -> Sequence[Omission]:
        """The titles, totals and other rows of a file that are not data, as far as it was read."""
        return ()

    @property
    def block_rows(self) -> int:
        """A block size that suits a plain scan."""
        return max(1, _BLOCK_VALUES // max(1, self.layout.size))

    def place(self, row: int, feature: int) -> str:
        """Say where a cell is, in the words of whoever made the source."""
        return f"row {row}, {self.layout.describe(feature)}"

    def with_features(self, names: Sequence[str]) -> "Rows":
        """Return the rows with exactly these columns as features, in this order.

        Sources with named columns override this. The others are matched by position.
        """
        return self

    def with_width(self, count: int) -> "Rows":
        """Return the rows with `count` features, if using or carrying an index gives that many."""
        return self

    def features_only(self) -> "Rows":
        """Return the rows for a reader that ignores `carried`, which blocks may then leave out."""
        return self

    def unchanged(self) -> AbstractContextManager[None]:
        """Return a context that fails if the files behind the rows have changed by its end."""
        return nullcontext()

    def split(self) -> Sequence["Rows"]:
        """Return consecutive parts that can be read apart from each other, such as files."""
        return [self]

    def reduce(self, summarise: Callable[["Rows"], T], merge: Callable[[T, T], T]) -> T:
        """Summarise each part of the source where it lies, and merge the summaries."""
        return summarise(self)

    def map(self, compute: Callable[["Rows"], Array], layout: Layout, dtype: np.dtype[Any]) -> Any:
        """Return `compute(part)` for each part, joined in the kind of container the user gave.

        `compute` returns one sample of `layout` and `dtype` for each row.
        """
        return compute(self)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Return an uninitialised dense array, of the library and on the device of the blocks."""
        return np.empty(shape, dtype)

    def matrix(self) -> Array:
        """Return all features as one (n, d) matrix, which may be the source's own memory."""
        parts = [block.values for block in self.blocks(self.block_rows)]
        if not parts:
            return np.empty((0, self.layout.size), self.dtype)
        return library_of(parts[0]).concatenate(parts)

    def weighted_matrix(self) -> tuple[Array, Array | None]:
        """Return `matrix()` and the rows' weights."""
        return self.matrix(), None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        matrix = self.matrix()
        values = library_of(matrix).to_numpy(matrix).reshape(-1, *self.layout.shape)
        return np.array(values, dtype=dtype, copy=copy)
