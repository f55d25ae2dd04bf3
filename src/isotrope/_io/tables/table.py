"""What every source of columns supplies: text, sheets, typed files and data frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._core.rows import Block, Omission

CACHE_BYTES = 1 << 25


class CellError(IsotropeError):
    """A cell of a batch that cannot be used. Whoever reads the batch says where that lies.

    It is `in_words` if most of its row is words too.
    """

    def __init__(
        self, cause: str, *remedies: Remedy | str, row: int, column: int = 0, in_words: bool = False
    ) -> None:
        super().__init__(cause, *remedies)
        self.row, self.column, self.in_words = row, column, in_words


class Table(ABC):
    """Columns that can be read as Arrow record batches.

    Attributes
    ----------
    name : str
        For messages.
    named : bool
        False where the schema's names are made up. Features are then matched by position.
    in_file : bool
        Only a file is searched for an index among its columns, and for doubtful values.
    stores_types : bool
        Whether the schema is the source's own, and not a reading of its text.
    decimal : str or None
        The decimal mark, if the reader has found one.
    left_out : mapping
        The rows that were not samples, by kind, as far as the table has been read.
    """

    name: str
    schema: Any
    n_rows: int | None = None
    named = in_file = stores_types = True
    resident = False
    decimal: str | None = None
    left_out: Mapping[str, Omission] = {}

    @abstractmethod
    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        """Yield some columns of every row, in record batches of ideally `size` rows."""

    def select_verbatim(
        self, size: int, positions: Sequence[int], carried: Sequence[int]
    ) -> Iterator[Any]:
        """Yield the same batches, with the `carried` columns exactly as they are written."""
        return self.select(size, positions)

    def locate(self, row: int) -> str:
        """Name a row as its owner would find it."""
        return f"row {row}"

    def unit(self, index: int) -> str | None:
        """Return the unit that the table states for a column."""
        return None

    def checked(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Pass on the blocks of a fit, and then stop if some rows may not be samples."""
        return blocks

    def refuse_heading(self, row: int, error: CellError) -> None:  # noqa: B027
        """Stop at a row of words, if it may belong to the heading."""


class MemoryTable(Table):
    """An Arrow table or record batch."""

    resident = True

    def __init__(self, name: str, table: Any) -> None:
        self.name, self.table, self.schema, self.n_rows = name, table, table.schema, len(table)

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        chosen = self.table.select(positions)
        table = chosen if isinstance(chosen, pa.Table) else pa.Table.from_batches([chosen])
        yield from table.to_batches(size)


_parsed: WeakKeyDictionary[Table, Any] = WeakKeyDictionary()


def cache(table: Table, parsed: Any) -> None:
    """Keep a small parsed file between passes. It replaces the last one, because shards add up."""
    _parsed.clear()
    _parsed[table] = parsed


def cached(table: Table) -> Any:
    """Return what `cache` kept for this table, or None."""
    return _parsed.get(table)
