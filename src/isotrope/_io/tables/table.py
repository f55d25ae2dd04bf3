"""Rows over any source of Arrow record batches."""

import copy
import math
import shlex
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from isotrope._backends import output_type
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import ReadOptions
from isotrope._base.wording import quoted
from isotrope._core.rows import Block, Rows, Wanted
from isotrope._io.parts import coalesce
from isotrope._io.tables.columns import Column, describe_columns, is_text, stored_dtype
from isotrope._io.tables.numbers import blank_markers
from isotrope._io.tables.roles import (
    Verdict,
    choose_columns,
    default_features,
    find_features,
    is_label,
    unique_names,
)
from isotrope._io.tables.scalars import ScalarReader
from isotrope._io.tables.text_columns import census, join_text
from isotrope._io.tables.vectors import element_type, first_shape, parse_vectors, unpack

# Decoding lists takes several times their own size, so large blocks are read in pieces.
_BATCH_VALUES = 1 << 22


class ArrowRows(Rows):
    """A table whose features are one column of vectors, or else its numeric columns.

    A subclass supplies `batches`, and calls `__init__` once that works, because columns of text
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
    """

    in_file = True
    stores_types = False

    def __init__(
        self, source: str, schema: Any, options: ReadOptions, *, named: bool = True
    ) -> None:
        self.source, self.names = source, unique_names(schema.names)
        self._types, self._options, self._named = schema.types, options, named
        # Empty once the features have been named, by an option or by a model.
        self._verdicts: list[Verdict] = []
        features, kept = choose_columns(self.names, options.columns, options.keep, source)
        if features is None:
            self._open = [at not in kept and not is_label(it) for at, it in enumerate(self.names)]
            self._choose([at for at in range(len(self.names)) if at not in kept])
            return
        self._open = np.isin(np.arange(len(self.names)), features).tolist()
        self._adopt(features)

    @abstractmethod
    def batches(self, size: int) -> Iterator[Any]:
        """Yield all columns of every row in record batches, ideally of about `size` rows."""

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        """Yield batches of some columns, without reading the others where the format allows."""
        return (batch.select(positions) for batch in self.batches(size))

    def locate(self, row: int) -> str:
        """Name a row as its owner would find it."""
        return f"row {row}"

    def unit(self, at: int) -> str | None:
        """Return the unit or the currency that a column shows, if any."""
        return self._columns[at].unit or self._columns[at].sign

    def place(self, row: int, feature: int) -> str:
        if self.schema.vector_name is None:
            return self._cell(row, self._features[feature])
        return f"{self._vector_at(row)}, element {feature}"

    def with_columns(self, wanted: Wanted) -> Self:
        rows = self if wanted.names is None else self._with_names(wanted.names)
        if wanted.width is not None:
            rows = rows._with_width(wanted.width)
        if not wanted.carried:
            rows = copy.copy(rows)
            rows._carry([])
        elif wanted.spelling and rows.schema.vector_name is None and not self.stores_types:
            rows = copy.copy(rows)
            rows._carry(list(range(len(self.names))))
        return rows

    def _with_names(self, names: Sequence[str]) -> Self:
        if not self._named:
            return self
        if self.schema.vector_name is not None:
            found = set(names).intersection(self.carried_names)
            if not found or (len(names) == self.layout.size and len(found) < len(names)):
                return self
        return self._with(find_features(self.names, names, self.source))

    def _with_width(self, count: int) -> Self:
        doubtful = (Verdict.EVEN, Verdict.DOUBT, Verdict.INDEX)
        index = [at for at, verdict in enumerate(self._verdicts) if verdict in doubtful]
        others = sorted(set(self._features).difference(index))
        spare = len(index) + len(others) - count
        return self._with(sorted(index[spare:] + others)) if 0 <= spare <= len(index) > 0 else self

    def wary_of_an_axis(self) -> Self:
        """Return the rows for turning on their side, where even a short axis is likely."""
        if Verdict.EVEN not in self._verdicts:
            return self
        return self._judged([Verdict.DOUBT if it == Verdict.EVEN else it for it in self._verdicts])

    def blocks(self, size: int) -> Iterator[Block]:
        if Verdict.DOUBT in self._verdicts:
            raise self._index_in_doubt(self.names[self._verdicts.index(Verdict.DOUBT)])
        self._refuse_buried_vectors(len(self._features))
        self._refuse_rounding()
        pieces = (
            math.ceil(size * self.layout.size / _BATCH_VALUES) if self.schema.vector_name else 1
        )
        return coalesce(self._pieces(math.ceil(size / max(1, pieces))), size)

    # Which columns are the features

    @cached_property
    def _columns(self) -> list[Column]:
        find_index = self.in_file and self._options.columns is None
        return describe_columns(
            self.names, self._types, self._open, self.select, self._options, find_index=find_index
        )

    def _choose(self, free: Sequence[int]) -> None:
        elements = {at: it for at in free if (it := element_type(self._types[at])) is not None}
        # Beside an embedding, lists of integers are tokens or tags.
        vectors = [at for at, dtype in elements.items() if dtype.kind == "f"] or list(elements)
        if not vectors:
            verdicts = [
                column.verdict if is_open else Verdict.LABEL
                for column, is_open in zip(self._columns, self._open, strict=True)
            ]
            scalars = default_features(verdicts)
            vectors = self._written_vectors(free, len(scalars))
            if not vectors:
                self._verdicts = verdicts
                self._adopt(scalars)
                return
        if len(vectors) > 1:
            names = [self.names[at] for at in vectors]
            how = f"with --columns {shlex.quote(names[0])}" if self.in_file else "and drop the rest"
            raise IsotropeError(
                f"{self.source} has several columns of vectors: {quoted(names)}.\nChoose one {how}."
            )
        self._adopt(vectors)

    def _written_vectors(self, free: Sequence[int], n_scalars: int) -> list[int]:
        """Find vectors in text. A pair among measurements is an interval or a place on a map."""
        shortest = 3 if n_scalars > 1 else 2
        lengths = {at: self._columns[at].length or 0 for at in free}
        found = [at for at in free if lengths[at] >= shortest]
        # So is any list that is shorter than the row around it, such as a box or a colour.
        return found if any(lengths[at] >= min(n_scalars, 5) for at in found) else []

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
        names = tuple(self.names[at] for at in features)
        element = element_type(self._types[features[0]])
        if len(features) == 1 and (
            element is not None or self._columns[features[0]].length is not None
        ):
            self.schema = replace(self.schema, vector_name=names[0], feature_columns=None)
            element = np.dtype(np.float64) if element is None else element
            self.dtype = output_type(element) if self._options.na else element
            heads = (batch.column(0)[:1] for batch in self.select(1, features) if len(batch))
            head = next(heads, pa.nulls(0, self._types[features[0]]))
            self.layout = Layout(first_shape(self._lists(head, 0), self._vector_at))
            return
        numbers = None if self._named else names
        self.schema = replace(self.schema, vector_name=None, feature_columns=numbers)
        self.layout = Layout((len(names),), names if self._named else None)
        kinds = {self._types[at]: self.names[at] for at in features}
        self.dtype = np.result_type(
            *(stored_dtype(kind, f'{self.source}, column "{name}"') for kind, name in kinds.items())
        )
        columns = [self._columns[at] for at in features]
        if any(column.long for column in columns) and all(column.whole for column in columns):
            self.dtype = np.dtype(np.uint64 if set(kinds) == {pa.uint64()} else np.int64)

    def _carry(self, positions: list[int]) -> None:
        self.carried_positions = positions
        fields = [(self.names[at], self._types[at]) for at in positions]
        self.schema = replace(
            self.schema,
            is_table=True,
            carried_names=tuple(name for name, _ in fields),
            carried_schema=pa.schema(fields) if self.stores_types else None,
            column_types=dict(zip(self.names, self._types, strict=True)),
            carries_first=0 in positions,
        )

    # Their values

    def _pieces(self, size: int) -> Iterator[Block]:
        # Columns that began with a few words may yet turn out to hold numbers.
        watched = [
            at
            for at, verdict in enumerate(self._verdicts)
            if verdict == Verdict.TEXT and self._columns[at].words
        ]
        wanted = sorted({*self._features, *self.carried_positions, *watched})
        columns = self._columns if self.schema.vector_name is None else ()
        reader = ScalarReader(
            columns, self.dtype, self._options.na, self.in_file, self._cell, self._or_leave_out
        )
        start, surplus = 0, np.zeros(len(watched))
        for batch in filter(len, self.select(size, wanted)):
            cells = dict(zip(wanted, batch.columns, strict=True))
            carried = [cells[at] for at in self.carried_positions]
            table = pa.table(carried, names=self.carried_names) if carried else None
            if self.schema.vector_name is None:
                yield Block(reader.matrix(cells, self._features, start), start, table)
            else:
                yield Block(self._vectors(cells[self._features[0]], start), start, table)
            start += len(batch)
            if watched:
                surplus += _surplus_of_numbers([cells[at] for at in watched])
        if (surplus > 0).any():
            at = watched[surplus.argmax()]
            row, cell = self._columns[at].words or (0, "")
            raise reader.refusal(row, at, cell)

    def _vectors(self, cells: Any, start: int) -> Any:
        values = unpack(self._lists(cells, start), self.layout.shape, start, self._vector_at)
        markers = self._options.na
        return blank_markers(values.astype(self.dtype), markers) if markers else values

    def _lists(self, cells: Any, start: int) -> Any:
        if is_text(cells.type):
            return parse_vectors(cells, self._options.na, start, self._vector_at)
        return cells

    # What goes wrong

    def _refuse_buried_vectors(self, n_scalars: int) -> None:
        """Keep the few numbers beside an embedding from being fitted in its place."""
        for at in range(len(self._verdicts)):
            if (length := self._columns[at].buried) > n_scalars:
                raise IsotropeError(
                    f'{self.source}, column "{self.names[at]}" holds vectors of {length:,} values, '
                    "but inside other values or with their numbers in quotes.\n"
                    "Put them in a column of their own, as lists of numbers"
                    f"{self._or_leave_out(at) if n_scalars else ''}."
                )

    def _refuse_rounding(self) -> None:
        if self.schema.vector_name is not None or self.dtype.kind != "f":
            return
        if long := [at for at in self._features if self._columns[at].long]:
            raise IsotropeError(
                f'{self.source}, column "{self.names[long[0]]}" holds integers that would lose '
                "their last digits beside fractions.\n"
                f"Subtract a starting value from them{self._or_leave_out(long[0])}."
            )

    def _index_in_doubt(self, name: str) -> IsotropeError:
        return IsotropeError(
            f'{self.source}, column "{name}" is evenly spaced, so it may only index the rows.\n'
            f"Carry it with --keep {shlex.quote(name)}, or use it by naming all the features with "
            "--columns (keep= and columns= in isotrope.read)."
        )

    def _no_features(self) -> IsotropeError:
        remedy = "Name the features with --columns." if self.in_file else "Convert them to floats."
        if self._options.delimiter is not None:
            remedy += " If the file was split wrongly, give --delimiter, --decimal or --skip."
        return IsotropeError(
            f"{self.source} has no numeric column to use. Its columns, {quoted(self.names)}, are "
            f"text, ids or kept.\n{remedy}"
        )

    def _or_leave_out(self, at: int) -> str:
        """Offer the way to do without a column, of which there is none if a model needs it."""
        if self._options.columns is not None:
            return ", or leave the column out of --columns"
        if not self._verdicts:
            return ""
        if not self.in_file:
            return ", or drop the column"
        return f", or carry the column through unchanged with --keep {shlex.quote(self.names[at])}"

    def _cell(self, row: int, column: int) -> str:
        return f'{self.source}, {self.locate(row)}, column "{self.names[column]}"'

    def _vector_at(self, row: int) -> str:
        return self._cell(row, self._features[0])


def reconciled(parts: Sequence[Rows]) -> list[Rows]:
    """Give the files of one data set the features that all of them together call for."""
    tables = [
        part for part in parts if isinstance(part, ArrowRows) and part.schema.vector_name is None
    ]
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
        for at in table._features:
            if unit := table.unit(at):
                first, source = units.setdefault(table.names[at], (unit, table.source))
                if unit != first:
                    raise IsotropeError(
                        f'Column "{table.names[at]}" is in {first} in {source}, but in {unit} in '
                        f"{table.source}.\nConvert it to one unit{table._or_leave_out(at)}."
                    )
    return list(tables)


def _surplus_of_numbers(columns: Sequence[Any]) -> Any:
    """Estimate by how much numbers outnumber words in each column."""
    step = max(1, len(columns[0]) // 100)
    rows = np.arange(0, len(columns[0]), step)
    found = census([join_text([column]).take(rows) for column in columns])
    return step * (found.numbers - 1.25 * found.texts)  # The margin covers sampling error.
