"""The one route from a table's columns to rows of features, which a file may hold transposed."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from isotrope._backends import Array, output_type
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout, align
from isotrope._base.options import ReadOptions
from isotrope._base.threads import cached_property
from isotrope._base.wording import quoted
from isotrope._core.rows import Block, Rows, Schema, Wanted, rows_per_block
from isotrope._io.parts import coalesce, join_tables
from isotrope._io.tables.columns import (
    Column,
    describe_columns,
    explain,
    surplus_of_numbers,
    to_matrix,
)
from isotrope._io.tables.doubts import END_SAMPLES, column_sums, doubtful_end, refusing_codes
from isotrope._io.tables.numbers import blank_markers, is_number, is_text
from isotrope._io.tables.roles import Verdict, choose_columns, default_features, unique_names
from isotrope._io.tables.table import CellError, Table
from isotrope._io.tables.vectors import as_lists, element_type, first_shape, unpack

# Decoding lists takes several times their own size, so large blocks are read in pieces.
_BATCH_VALUES = 1 << 22
_HEADER_COLUMN = "sample"
_MOST_DESCRIBING = 5


class TableRows(Rows):
    """The rows of a table, whose features are one column of vectors or else its numeric columns.

    Attributes
    ----------
    features : sequence of int
        The positions of their columns.
    asks : bool
        Whether doubtful values stop a pass. They do in a file, until a model chooses its columns.
    """

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.options, self.asks = table, options, table.in_file
        self.names, self._types = unique_names(table.schema.names), table.schema.types
        self.schema = Schema(
            is_table=True,
            column_types=dict(zip(self.names, self._types, strict=True)),
            tallies=(table.left_out,),
        )
        # Empty once the features have been named, by an option or by a model.
        self._verdicts: Sequence[Verdict] = ()
        features, kept = choose_columns(self.names, options.columns, options.keep, table.name)
        self._candidates = set(range(len(self.names)) if features is None else features) - kept
        self._adopt(self._choose() if features is None else features)
        # By now a small file has been read to its end.
        self.n_rows, self.resident = table.n_rows, table.resident

    def place(self, row: int, feature: int) -> str:
        if self.schema.vector_name is None:
            return self._cell(row, self.features[feature])
        return f"{self._cell(row, self.features[0])}, element {feature}"

    def with_columns(self, wanted: Wanted) -> Self:
        rows = self
        if not set(wanted.na) <= set(self.options.na):
            options = replace(self.options, na=(*self.options.na, *wanted.na))
            rows = self.described(options=options)._with(self.features, self._verdicts)
        rows = rows if wanted.names is None else rows._with_names(wanted.names)
        if wanted.width is not None:
            rows = rows._with_width(wanted.width)
        rows = rows.described(asks=self.asks and wanted.names is None and wanted.width is None)
        if not wanted.carried:
            rows._carry([])
        elif wanted.spelling and rows.schema.vector_name is None and not self.table.stores_types:
            rows._carry(list(range(len(self.names))))
        return rows

    def blocks(self, size: int) -> Iterator[Block]:
        self.refuse_doubtful_columns()
        if self.schema.vector_name is not None:
            pieces = max(1, math.ceil(size * self.layout.size / _BATCH_VALUES))
            return coalesce(self._vectors(math.ceil(size / pieces)), size)
        blocks = self._scalars(size)
        if self.asks and self.options.columns is None:
            blocks = refusing_codes(blocks, self)
        return coalesce(self.table.checked(blocks) if self.asks else blocks, size)

    # Which columns are the features

    @cached_property
    def _columns(self) -> list[Column]:
        return describe_columns(self.table, self.names, self._candidates, self.options)

    def _choose(self) -> list[int]:
        others = [index for index in sorted(self._candidates) if not is_number(self._types[index])]
        elements = {index: element_type(self._types[index]) for index in others}
        lists = {index: dtype for index, dtype in elements.items() if dtype is not None}
        # Beside an embedding, lists of integers are tokens or tags.
        vectors = [index for index, dtype in lists.items() if dtype.kind == "f"] or list(lists)
        if not vectors:
            verdicts = [column.verdict for column in self._columns]
            scalars = default_features(verdicts)
            if not (vectors := self._written_vectors(others, len(scalars))):
                self._verdicts = verdicts
                return scalars
        if len(vectors) > 1:
            names = [self.names[index] for index in vectors]
            raise IsotropeError(
                f"{self.table.name} has several columns of vectors: {quoted(names)}.",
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

    def _with_names(self, names: Sequence[str]) -> Self:
        if not self.table.named or (not self._verdicts and self.layout.names == tuple(names)):
            return self
        if self.schema.vector_name is not None:
            found = set(names).intersection(self.carried_names)
            if not found or (len(names) == self.layout.size and len(found) < len(names)):
                return self
        return self._with(align(names, self.names, self.table.name))

    def _with_width(self, count: int) -> Self:
        doubtful = (Verdict.EVEN, Verdict.DOUBT, Verdict.INDEX)
        leading = [index for index, verdict in enumerate(self._verdicts) if verdict in doubtful]
        others = sorted(set(self.features).difference(leading))
        spare = len(leading) + len(others) - count
        if leading and 0 <= spare <= len(leading):
            return self._with(sorted(leading[spare:] + others))
        return self

    def _with(self, features: Sequence[int], verdicts: Sequence[Verdict] = ()) -> Self:
        rows = self.described(_verdicts=verdicts)
        rows._adopt(features)
        return rows

    def _adopt(self, features: Sequence[int]) -> None:
        self.features = features
        if not features:
            self._refuse_buried_vectors()
            raise self._no_features()
        self._carry(sorted(set(range(len(self.names))).difference(features)))
        names, first = tuple(self.names[index] for index in features), features[0]
        element = element_type(self._types[first])
        if len(features) == 1 and (element is not None or self._columns[first].length is not None):
            self.schema = replace(self.schema, vector_name=names[0], feature_columns=None)
            element = np.dtype(np.float64) if element is None else element
            self.dtype = output_type(element) if self.options.na else element
            heads = (batch[0][:1] for batch in self.table.select(1, features) if len(batch))
            with self._located(0):
                head = as_lists(next(heads, pa.nulls(0, self._types[first])), self.options.na)
                self.layout = Layout(first_shape(head), na=tuple(self.options.na))
            return
        numbers = None if self.table.named else names
        self.schema = replace(self.schema, vector_name=None, feature_columns=numbers)
        self.layout = Layout(
            (len(names),), names if self.table.named else None, na=tuple(self.options.na)
        )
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
        self._carried = positions
        fields = {self.names[index]: self._types[index] for index in positions}
        self.schema = replace(
            self.schema,
            carried_names=tuple(fields),
            carried_schema=pa.schema(fields.items()) if self.table.stores_types else None,
            carries_first=0 in positions,
        )

    # Their values

    def _batches(self, size: int, read: Sequence[int]) -> Iterator[tuple[Any, int, Any]]:
        """Yield batches of the columns to `read`, their first rows, and their carried columns."""
        wanted = sorted({*read, *self._carried})
        start, places = 0, np.searchsorted(wanted, read).tolist()
        kept = np.searchsorted(wanted, self._carried).tolist()
        for batch in filter(len, self.table.select_verbatim(size, wanted, self._carried)):
            carried = [batch[place] for place in kept]
            table = pa.table(carried, names=self.carried_names) if carried else None
            yield batch if read == wanted else batch.select(places), start, table
            start += len(batch)

    def _scalars(self, size: int) -> Iterator[Block]:
        # Columns that began with a few words may yet turn out to hold numbers.
        texts = (index for index, verdict in enumerate(self._verdicts) if verdict == Verdict.TEXT)
        watched = {index: word for index in texts if (word := self._columns[index].first_word)}
        columns = [self._columns[index] for index in self.features]
        surplus = np.zeros(len(watched))
        for batch, start, carried in self._batches(size, [*self.features, *watched]):
            if watched:
                surplus += surplus_of_numbers(batch.select(range(len(columns), batch.num_columns)))
                batch = batch.select(range(len(columns)))
            with self._located(start):
                values = to_matrix(batch, columns, self.dtype, self.options.na)
            yield Block(values, start, carried)
        if (surplus > 0).any():
            index, word = list(watched.items())[surplus.argmax()]
            cause, remedy = explain(word, self._columns[index])
            raise self._column_error(index, f"is mostly numbers, but {cause}", remedy)

    def _vectors(self, size: int) -> Iterator[Block]:
        markers = self.options.na
        for batch, start, carried in self._batches(size, self.features):
            with self._located(start):
                values = unpack(as_lists(batch[0], markers), self.layout.shape)
            values = blank_markers(values.astype(self.dtype), markers) if markers else values
            yield Block(values, start, carried)

    # What goes wrong

    def refuse_doubtful_columns(self) -> None:
        """Stop if the features may be the wrong columns, or would lose digits."""
        self._refuse_buried_vectors()
        if Verdict.DOUBT in self._verdicts:
            raise self._column_error(
                self._verdicts.index(Verdict.DOUBT),
                "is evenly spaced or in order, so it may only index the rows.",
                Remedy("If it is a feature, name all the features with", columns=...),
            )
        if self.dtype.kind == "f" and self.schema.vector_name is None:
            for index in self.features:
                if self._columns[index].long:
                    cause = "holds integers that would lose their last digits beside fractions."
                    raise self._column_error(index, cause, "Subtract a starting value from them.")

    def _refuse_buried_vectors(self) -> None:
        """Keep the few numbers beside an embedding from being fitted in its place."""
        for index in range(len(self._verdicts)):
            if (length := self._columns[index].buried) > len(self.features):
                raise self._column_error(
                    index,
                    f"holds vectors of {length:,} values, but inside other values or with their "
                    "numbers in quotes.",
                    "Put them in a column of their own, as lists of numbers.",
                )

    def _no_features(self) -> IsotropeError:
        remedies = [Remedy("Name the features with", columns=...)]
        if self.options.delimiter is not None:
            remedies.append(Remedy("If the lines were split wrongly, give", delimiter=...))
        return IsotropeError(
            f"{self.table.name} has no numeric column to use. Its columns, {quoted(self.names)}, "
            "are text, ids or kept.",
            *remedies,
        )

    @contextmanager
    def _located(self, start: int) -> Iterator[None]:
        """Say where a bad cell lies, in a batch of the features that begins at row `start`."""
        try:
            yield
        except CellError as error:
            row, index = start + error.row, self.features[error.column]
            if error.in_words and (len(self.features) > 1 or row == 0):
                self.table.refuse_heading(row, error)
            remedies = [*error.remedies, *self._leave_out(index)]
            raise IsotropeError(error.cause, *remedies, place=self._cell(row, index)) from None

    def _column_error(self, index: int, cause: str, remedy: Remedy | str) -> IsotropeError:
        subject = f'{self.table.name}, column "{self.names[index]}"'
        return IsotropeError(f"{subject} {cause}", remedy, *self._leave_out(index))

    def _leave_out(self, index: int) -> list[Remedy]:
        """Offer the way to do without a column, of which there is none if a model needs it."""
        if self.options.columns is not None:
            return [Remedy("Or leave the column out of", columns=...)]
        keep = Remedy("Or carry the column through unchanged with", keep=[self.names[index]])
        return [keep] if self._verdicts else []

    def _cell(self, row: int, index: int) -> str:
        return f'{self.table.name}, {self.table.locate(row)}, column "{self.names[index]}"'


def reconciled(parts: Sequence[Rows]) -> list[Rows]:
    """Give the files of one data set the features that all of them together call for."""
    files = [part for part in parts if isinstance(part, TableRows) and not part.schema.vector_name]
    if len(files) < len(parts) or len({frozenset(rows.names) for rows in files}) > 1:
        return list(parts)
    if all(rows._verdicts for rows in files):
        own = [dict(zip(rows.names, rows._verdicts, strict=True)) for rows in files]
        common = {name: max(verdicts[name] for verdicts in own) for name in files[0].names}
        for position, rows in enumerate(files):
            verdicts = [common[name] for name in rows.names]
            files[position] = rows._with(default_features(verdicts), verdicts)
    units: dict[str, tuple[str, str]] = {}
    for rows in files:
        for index in rows.features:
            if unit := rows._columns[index].unit or rows.table.unit(index):
                first, source = units.setdefault(rows.names[index], (unit, rows.table.name))
                if unit != first:
                    cause = f"is in {unit}, but in {first} in {source}."
                    raise rows._column_error(index, cause, "Convert it to one unit.")
    return list(files)


def file_rows(table: Table, options: ReadOptions) -> Rows:
    """Return a file's rows. pandas stores an index as columns, and periods as integers."""
    pandas = table.schema.pandas_metadata or {}
    labels = [*pandas.get("index_columns", ())] + [
        column.get("field_name")
        for column in pandas.get("columns", ())
        if str(column.get("numpy_type")).startswith("period")
    ]
    names = [name for name in labels if name in table.schema.names]
    kept = [name for name in names if name not in (options.columns or ())]
    rows = TableRows(table, replace(options, keep=[*options.keep, *kept]))
    return _TransposedRows(rows) if options.transpose else rows


class _TransposedRows(Rows):
    """A transposed table, which has to be read whole.

    Its first text column, or else its axis, names the features. Its header is carried as the
    column "sample".
    """

    matrix: Array
    resident = True

    def __init__(self, rows: TableRows) -> None:
        self._source, self._name = rows, rows.table.name
        if not (blocks := list(rows.blocks(rows_per_block(rows)))):
            raise IsotropeError(f"{self._name} has no rows, so it has no features when transposed.")
        self.matrix = np.concatenate([block.values for block in blocks]).T
        if rows.options.columns is None:
            _refuse_unlike_ends(self.matrix, rows)
        self._order = np.arange(self.matrix.shape[1])
        self.n_rows, self.dtype = len(self.matrix), rows.dtype
        labels = _labels([block.carried for block in blocks]) if rows.carried_names else None
        self.layout = Layout((len(self._order),), labels)
        self._header = rows.layout.names and pa.table({_HEADER_COLUMN: rows.layout.names})
        self.schema = Schema(
            is_table=True,
            carried_names=(_HEADER_COLUMN,) if self._header else (),
            carries_first=bool(self._header),
            tallies=rows.schema.tallies,
        )

    def blocks(self, size: int) -> Iterator[Block]:
        for start in range(0, len(self.matrix), size):
            carried = self._header.slice(start, size) if self._header else None
            yield Block(self.matrix[start : start + size], start, carried)

    def place(self, row: int, feature: int) -> str:
        return self._source.place(int(self._order[feature]), row)

    def with_columns(self, wanted: Wanted) -> Rows:
        names = wanted.names
        if names is None or self.layout.names is None or self.layout.names == tuple(names):
            return self
        chosen = align(names, self.layout.names, f"{self._name}, transposed,")
        layout = Layout((len(chosen),), tuple(self.layout.names[index] for index in chosen))
        values, order = self.matrix[:, chosen], self._order[chosen]
        return self.described(layout=layout, matrix=values, _order=order)


def _refuse_unlike_ends(samples: Array, rows: TableRows) -> None:
    names, sums = rows.layout.names or rows.schema.feature_columns or (), column_sums(samples)
    for step in (1, -1):
        outer, count, cause = samples[::step][:END_SAMPLES], 0, ""
        # Among columns that describe the rows, a small one may come before the large ones.
        for start in range(_MOST_DESCRIBING):
            if start in (count, count + (step > 0)):
                found, reason = doubtful_end(outer[start:], sums)
                count, cause = (start + found, reason) if found else (count, cause)
        if odd := names[::step][:count]:
            raise IsotropeError(
                f'column "{odd[-1]}" {cause}',
                Remedy("If it is an axis or describes the rows, give", keep=odd),
                Remedy("If it is a sample, name all the samples with", columns=...),
                place=rows.table.name,
            )


def _labels(carried: Sequence[Any]) -> tuple[str, ...]:
    """Return the cells of the first column of text, or else of one that does not just count."""
    columns = [column.to_pylist() for column in join_tables(carried).columns]
    best = max(columns, key=lambda cells: (any(map(_is_word, cells)), not _counts(cells)))
    return unique_names(["" if cell is None else str(cell) for cell in best])


def _counts(cells: Sequence[object]) -> bool:
    return any(all(str(cell) == str(n) for n, cell in enumerate(cells, first)) for first in (0, 1))


def _is_word(cell: object) -> bool:
    return isinstance(cell, str) and bool(cell) and not cell.isdigit()
