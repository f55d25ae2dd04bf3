"""Rows over any source of Arrow record batches: text, Parquet, Arrow files and data frames."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from isotrope._backends import output_type
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout, align
from isotrope._base.options import ReadOptions
from isotrope._base.threads import cached_property
from isotrope._base.wording import quoted
from isotrope._core.rows import Block, Rows, Wanted
from isotrope._io.parts import coalesce
from isotrope._io.tables.columns import Column, describe_columns, is_number
from isotrope._io.tables.doubts import CodeSearch
from isotrope._io.tables.numbers import blank_markers, is_text, join_text, parse_numbers
from isotrope._io.tables.roles import Verdict, choose_columns, default_features, unique_names
from isotrope._io.tables.scalars import ScalarReader, explain
from isotrope._io.tables.vectors import element_type, first_shape, parse_vectors, unpack

CACHE_BYTES = 1 << 28
# Decoding lists takes several times their own size, so large blocks are read in pieces.
_BATCH_VALUES = 1 << 22


@dataclass
class Cache:
    """A small file's parsed `tables`, kept between passes, and the `key` of how they were parsed.

    Copies of the rows share it, and it is not sent to other processes.
    """

    limit: int = 0
    key: object = None
    tables: list[Any] = field(default_factory=list)

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()


class ArrowRows(Rows):
    """A table whose features are one column of vectors, or else its numeric columns.

    A subclass supplies `select`, and calls `__init__` once that works, because columns of text
    are judged by their first cells.

    Parameters
    ----------
    source : str
        Names the table in messages.
    schema : pyarrow.Schema
    options : ReadOptions
    named : bool
        False where the schema's names are made up. Features are then matched by position.

    Attributes
    ----------
    in_file : bool
        A frame in memory has no index among its columns, and its owner has no reading options.
    stores_types : bool
        Whether the schema is the source's own, and not just text throughout.
    decimal : str or None
        The table's decimal mark, if its reader has found one.
    asks : bool
        Whether doubtful values stop a pass. They do in a file, until a model chooses its columns.
    """

    in_file = True
    stores_types = False
    decimal: str | None = None
    cache = Cache()
    _is_transposed = False

    def __init__(
        self, source: str, schema: Any, options: ReadOptions, *, named: bool = True
    ) -> None:
        self.source, self.names = source, unique_names(schema.names)
        self._types, self.options, self._named = schema.types, options, named
        self.asks = self.in_file
        # Empty once the features have been named, by an option or by a model.
        self._verdicts: list[Verdict] = []
        features, kept = choose_columns(self.names, options.columns, options.keep, source)
        self._candidates = set(range(len(self.names)) if features is None else features) - kept
        self._adopt(self._choose() if features is None else features)

    @abstractmethod
    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        """Yield some columns of every row in record batches, ideally of about `size` rows."""

    def locate(self, row: int) -> str:
        """Name a row as its owner would find it."""
        return f"row {row}"

    def unit(self, index: int) -> str | None:
        """Return the unit or the currency that a column shows, if any."""
        return self._columns[index].unit

    def place(self, row: int, feature: int) -> str:
        if self.schema.vector_name is None:
            return self._cell(row, self._features[feature])
        return f"{self._vector_at(row)}, element {feature}"

    def with_columns(self, wanted: Wanted) -> Self:
        rows = self if wanted.names is None else self._with_names(wanted.names)
        if wanted.width is not None:
            rows = rows._with_width(wanted.width)
        rows = copy.copy(rows)
        rows.asks = self.asks and wanted.names is None and wanted.width is None
        if not wanted.carried:
            rows._carry([])
        elif wanted.spelling and rows.schema.vector_name is None and not self.stores_types:
            rows._carry(list(range(len(self.names))))
        return rows

    def _with_names(self, names: Sequence[str]) -> Self:
        if not self._named or (not self._verdicts and self.layout.names == tuple(names)):
            return self
        if self.schema.vector_name is not None:
            found = set(names).intersection(self.carried_names)
            if not found or (len(names) == self.layout.size and len(found) < len(names)):
                return self
        return self._with(align(names, self.names, self.source))

    def _with_width(self, count: int) -> Self:
        doubtful = (Verdict.EVEN, Verdict.DOUBT, Verdict.INDEX)
        leading = [index for index, verdict in enumerate(self._verdicts) if verdict in doubtful]
        others = sorted(set(self._features).difference(leading))
        spare = len(leading) + len(others) - count
        return (
            self._with(sorted(leading[spare:] + others)) if 0 <= spare <= len(leading) > 0 else self
        )

    def for_transposing(self) -> Self:
        """Return the rows as a table whose samples are columns, where a short axis is likely."""
        verdicts = [Verdict.DOUBT if old == Verdict.EVEN else old for old in self._verdicts]
        rows = self._judged(verdicts) if Verdict.EVEN in self._verdicts else copy.copy(self)
        rows._is_transposed = True
        return rows

    def blocks(self, size: int) -> Iterator[Block]:
        self._refuse_buried_vectors(len(self._features))
        if self.schema.vector_name is None:
            self._refuse_doubtful_columns()
            return coalesce(
                self.checked(self._scalars(size)) if self.asks else self._scalars(size), size
            )
        pieces = max(1, math.ceil(size * self.layout.size / _BATCH_VALUES))
        return coalesce(self._vectors(math.ceil(size / pieces)), size)

    # Which columns are the features

    @cached_property
    def _columns(self) -> list[Column]:
        return describe_columns(
            self.names,
            self._types,
            self._candidates,
            self.select,
            self.options,
            decimal=self.decimal,
            find_index=self.in_file and self.options.columns is None,
        )

    def _choose(self) -> list[int]:
        others = [index for index in sorted(self._candidates) if not is_number(self._types[index])]
        elements = {
            index: kind
            for index in others
            if (kind := element_type(self._types[index])) is not None
        }
        # Beside an embedding, lists of integers are tokens or tags.
        vectors = [index for index, dtype in elements.items() if dtype.kind == "f"] or list(
            elements
        )
        if not vectors:
            verdicts = [column.verdict for column in self._columns]
            scalars = default_features(verdicts)
            if not (vectors := self._written_vectors(others, len(scalars))):
                self._verdicts = verdicts
                return scalars
        if len(vectors) > 1:
            names = [self.names[index] for index in vectors]
            raise IsotropeError(
                f"{self.source} has several columns of vectors: {quoted(names)}.",
                Remedy("Choose one with", columns=names[:1]),
            )
        return vectors

    def _written_vectors(self, free: Sequence[int], n_scalars: int) -> list[int]:
        """Find vectors in text. A pair among measurements is an interval or a place on a map."""
        shortest = 3 if n_scalars > 1 else 2
        lengths = {index: self._columns[index].length or 0 for index in free}
        found = [index for index in free if lengths[index] >= shortest]
        # So is any list that is shorter than the row around it, such as a box or a colour.
        return found if any(lengths[index] >= min(n_scalars, 5) for index in found) else []

    def _with(self, features: Sequence[int], verdicts: Sequence[Verdict] = ()) -> Self:
        rows = copy.copy(self)
        rows._verdicts = list(verdicts)
        rows._adopt(features)
        return rows

    def _judged(self, verdicts: Sequence[Verdict]) -> Self:
        return self._with(default_features(verdicts), verdicts)

    def _adopt(self, features: Sequence[int]) -> None:
        if not features:
            self._refuse_buried_vectors(0)
            raise self._no_features()
        self._features = features
        self._carry(sorted(set(range(len(self.names))).difference(features)))
        names = tuple(self.names[index] for index in features)
        element = element_type(self._types[features[0]])
        if len(features) == 1 and (
            element is not None or self._columns[features[0]].length is not None
        ):
            self.schema = replace(self.schema, vector_name=names[0], feature_columns=None)
            element = np.dtype(np.float64) if element is None else element
            self.dtype = output_type(element) if self.options.na else element
            heads = (batch.column(0)[:1] for batch in self.select(1, features) if len(batch))
            head = next(heads, pa.nulls(0, self._types[features[0]]))
            self.layout = Layout(first_shape(self._lists(head, 0), self._vector_at))
            return
        numbers = None if self._named else names
        self.schema = replace(self.schema, vector_name=None, feature_columns=numbers)
        self.layout = Layout((len(names),), names if self._named else None)
        kinds = {self._types[index].id: index for index in features}
        self.dtype = np.result_type(*map(self._stored_dtype, kinds.values()))
        columns = [self._columns[index] for index in features]
        if any(column.long for column in columns) and all(column.whole for column in columns):
            self.dtype = np.dtype(np.uint64 if set(kinds) == {pa.uint64().id} else np.int64)

    def _stored_dtype(self, index: int) -> np.dtype[Any]:
        """Return the type of a feature's values, which is floating because any cell may be null."""
        kind = self._types[index]
        if pa.types.is_floating(kind):
            return np.dtype(f"f{kind.byte_width}")
        if pa.types.is_boolean(kind) or (pa.types.is_integer(kind) and kind.byte_width <= 2):
            return np.dtype(np.float32)
        if is_number(kind) or is_text(kind) or pa.types.is_null(kind):
            return np.dtype(np.float64)
        raise self._column_error(index, f"holds {kind}, not numbers.", "Convert it to numbers.")

    def _carry(self, positions: list[int]) -> None:
        self.carried_positions = positions
        fields = [(self.names[index], self._types[index]) for index in positions]
        self.schema = replace(
            self.schema,
            is_table=True,
            carried_names=tuple(name for name, _ in fields),
            carried_schema=pa.schema(fields) if self.stores_types else None,
            column_types=dict(zip(self.names, self._types, strict=True)),
            carries_first=0 in positions,
        )

    # Their values

    def _batches(self, size: int, read: Sequence[int]) -> Iterator[tuple[Any, int, Any]]:
        """Yield batches of the columns to `read`, their first rows, and their carried columns."""
        wanted = sorted({*read, *self.carried_positions})
        places = {index: place for place, index in enumerate(wanted)}
        start = 0
        for batch in filter(len, self.select(size, wanted)):
            carried = [batch[places[index]] for index in self.carried_positions]
            table = pa.table(carried, names=self.carried_names) if carried else None
            yield batch.select([places[index] for index in read]), start, table
            start += len(batch)

    def _scalars(self, size: int) -> Iterator[Block]:
        # Columns that began with a few words may yet turn out to hold numbers.
        texts = (index for index, verdict in enumerate(self._verdicts) if verdict == Verdict.TEXT)
        watched = [index for index in texts if self._columns[index].words]
        read, count = [*self._features, *watched], len(self._features)
        columns = [self._columns[index] for index in read]

        def refusal(
            row: int, feature: int, *problem: Any, whole_row: bool = False
        ) -> IsotropeError:
            return self.cell_error(row, read[feature], problem, whole_row=whole_row)

        reader = ScalarReader(columns[:count], self.dtype, self.options.na, refusal)
        surplus = np.zeros(len(watched))
        for batch, start, carried in self._batches(size, read):
            if watched:
                surplus += _surplus_of_numbers(batch.select(range(count, len(read))))
                batch = batch.select(range(count))
            yield Block(reader.matrix(batch, start), start, carried)
        if (surplus > 0).any():
            feature = count + int(surplus.argmax())
            row, cell = columns[feature].words or (0, "")
            raise refusal(row, feature, *explain(cell, columns[feature]))

    def _vectors(self, size: int) -> Iterator[Block]:
        markers = self.options.na
        for batch, start, carried in self._batches(size, self._features):
            values = unpack(self._lists(batch[0], start), self.layout.shape, start, self._vector_at)
            values = blank_markers(values.astype(self.dtype), markers) if markers else values
            yield Block(values, start, carried)

    def _lists(self, cells: Any, start: int) -> Any:
        if is_text(cells.type):
            return parse_vectors(cells, self.options.na, start, self._vector_at)
        return cells

    # What goes wrong

    def checked(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Pass on the blocks, and then stop if some of their values are doubtful."""
        if self.options.columns is not None:
            yield from blocks
            return
        search = CodeSearch(self.layout.size)
        for block in blocks:
            search.add(block.values)
            yield block
        if found := search.found():
            row, feature, code = found
            raise IsotropeError(
                f"{code:.12g} lies far outside the rest of its column.",
                Remedy("If it is a code for a missing value, give", na=[f"{code:.12g}"]),
                Remedy("If it is a real value, name the features with", columns=...),
                place=self.place(row, feature),
            )

    def cell_error(
        self, row: int, index: int, problem: Sequence[Any], *, whole_row: bool
    ) -> IsotropeError:
        """Return the error for a cell, and maybe most of its row, from a cause and its remedies."""
        return IsotropeError(*problem, *self._leave_out(index), place=self._cell(row, index))

    def _refuse_buried_vectors(self, n_scalars: int) -> None:
        """Keep the few numbers beside an embedding from being fitted in its place."""
        for index in range(len(self._verdicts)):
            if (length := self._columns[index].buried) > n_scalars:
                raise self._column_error(
                    index,
                    f"holds vectors of {length:,} values, but inside other values or with their "
                    "numbers in quotes.",
                    "Put them in a column of their own, as lists of numbers.",
                )

    def _refuse_doubtful_columns(self) -> None:
        if Verdict.DOUBT in self._verdicts:
            raise self._column_error(
                self._verdicts.index(Verdict.DOUBT),
                "is evenly spaced or in order, so it may only index the rows.",
                Remedy("If it is a feature, name all the features with", columns=...),
            )
        if self.dtype.kind == "f" and (
            long := [index for index in self._features if self._columns[index].long]
        ):
            raise self._column_error(
                long[0],
                "holds integers that would lose their last digits beside fractions.",
                "Subtract a starting value from them.",
            )

    def _no_features(self) -> IsotropeError:
        remedies = [Remedy("Name the features with", columns=...)]
        if self.options.delimiter is not None:
            remedies.append(Remedy("If the lines were split wrongly, give", delimiter=...))
        return IsotropeError(
            f"{self.source} has no numeric column to use. Its columns, {quoted(self.names)}, are "
            "text, ids or kept.",
            *remedies,
        )

    def _column_error(self, index: int, cause: str, remedy: Remedy | str) -> IsotropeError:
        subject = f'{self.source}, column "{self.names[index]}"'
        return IsotropeError(f"{subject} {cause}", remedy, *self._leave_out(index))

    def _leave_out(self, index: int) -> list[Remedy]:
        """Offer the way to do without a column, of which there is none if a model needs it."""
        if self.options.columns is not None:
            return [Remedy("Or leave the column out of", columns=...)]
        keep = Remedy("Or carry the column through unchanged with", keep=[self.names[index]])
        return [keep] if self._verdicts else []

    def _cell(self, row: int, column: int) -> str:
        return f'{self.source}, {self.locate(row)}, column "{self.names[column]}"'

    def _vector_at(self, row: int) -> str:
        return self._cell(row, self._features[0])


class Table(ABC):
    """Where the columns are stored. `name` is for messages."""

    name: str
    schema: Any
    n_rows: int | None
    resident = True

    @abstractmethod
    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        """Yield some columns of every row, in record batches of at most `size` rows."""


class TypedRows(ArrowRows):
    """The rows of a `Table`."""

    stores_types = True

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.n_rows, self.resident = table, table.n_rows, table.resident
        self.in_file = not table.resident
        super().__init__(table.name, table.schema, options)

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        return self.table.select(size, positions)


def stored_rows(table: Table, options: ReadOptions) -> TypedRows:
    """Return a file's rows. pandas stores an index as columns, and periods as integers."""
    pandas = table.schema.pandas_metadata or {}
    labels = [*pandas.get("index_columns", ())] + [
        column.get("field_name")
        for column in pandas.get("columns", ())
        if str(column.get("numpy_type")).startswith("period")
    ]
    kept = [
        name
        for name in labels
        if name in table.schema.names and name not in (options.columns or ())
    ]
    return TypedRows(table, replace(options, keep=[*options.keep, *kept]))


def reconciled(parts: Sequence[Rows]) -> list[Rows]:
    """Give the files of one data set the features that all of them together call for."""
    tables = [part for part in parts if isinstance(part, ArrowRows)]
    for table in tables:
        table.cache = Cache()  # Many small files add up.
    tables = [table for table in tables if table.schema.vector_name is None]
    if len(tables) < len(parts) or len({frozenset(table.names) for table in tables}) > 1:
        return list(parts)
    if all(table._verdicts for table in tables):
        verdicts = dict.fromkeys(tables[0].names, Verdict.TEXT)
        for table in tables:
            for name, verdict in zip(table.names, table._verdicts, strict=True):
                verdicts[name] = max(verdicts[name], verdict)
        tables = [table._judged([verdicts[name] for name in table.names]) for table in tables]
    units: dict[str, tuple[str, str]] = {}
    for table in tables:
        for index in table._features:
            if unit := table.unit(index):
                first, source = units.setdefault(table.names[index], (unit, table.source))
                if unit != first:
                    cause = f"is in {unit}, but in {first} in {source}."
                    raise table._column_error(index, cause, "Convert it to one unit.")
    return list(tables)


def _surplus_of_numbers(batch: Any) -> Any:
    """Estimate by how much numbers outnumber words in each column."""
    step = max(1, len(batch) // 100)
    found = parse_numbers(join_text([join_text([cells])[::step] for cells in batch]))
    # The margin covers sampling error.
    return step * (found.found - 1.25 * found.text).reshape(batch.num_columns, -1).sum(axis=1)
