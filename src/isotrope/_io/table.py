"""Rows over any source of Arrow record batches whose columns are scalars."""

import copy
import shlex
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from isotrope._errors import IsotropeError
from isotrope._io.coalesce import coalesce
from isotrope._io.columns import describe_columns, is_text, stored_dtype
from isotrope._io.numbers import parse_numbers
from isotrope._io.options import ReadOptions
from isotrope._io.roles import Roles, assign_roles, is_label, match_roles, unique_names
from isotrope._io.survey import join_text, survey, without_unit
from isotrope._layout import Layout
from isotrope._rows import Block, Rows


class ArrowRows(Rows):
    """A table whose numeric columns are features and whose other columns are carried.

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
    """

    def __init__(
        self, source: str, schema: Any, options: ReadOptions, *, named: bool = True
    ) -> None:
        self.source = source
        self._named = named
        self._names = unique_names(schema.names)
        self._types = schema.types
        open_to_choice = [
            name in options.columns
            if options.columns is not None
            else not is_label(name) and name not in options.keep
            for name in self._names
        ]
        self._columns = describe_columns(self._types, open_to_choice, self.batches, options)
        numeric = [column.numeric for column in self._columns]
        self._adopt(assign_roles(self._names, numeric, options, source))
        self._taken_for_text = [
            at for at in self._roles.carried if open_to_choice[at] and self._columns[at].words
        ]

    @abstractmethod
    def batches(self, size: int) -> Iterator[Any]:
        """Yield all columns of every row in record batches, ideally of about `size` rows."""

    @property
    def is_table(self) -> bool:
        return True

    def locate(self, row: int) -> str:
        """Name a row as its owner would find it."""
        return f"row {row}"

    def place(self, row: int, feature: int) -> str:
        return self._cell(row, self._roles.features[feature])

    def with_features(self, names: Sequence[str]) -> Self:
        if not self._named:
            return self
        rows = copy.copy(self)
        rows._adopt(match_roles(self._names, names, self.source))
        rows._taken_for_text = []
        return rows

    def blocks(self, size: int) -> Iterator[Block]:
        return coalesce(self._pieces(size), size)

    def _adopt(self, roles: Roles) -> None:
        self._roles = roles
        names = tuple(self._names[at] for at in roles.features)
        self.layout = Layout((len(names),), names if self._named else None)
        self.carried_names = tuple(self._names[at] for at in roles.carried)
        self.carries_first = 0 in roles.carried
        kinds = {self._types[at]: self._names[at] for at in roles.features}
        self.dtype = np.result_type(
            *(stored_dtype(kind, f'{self.source}, column "{name}"') for kind, name in kinds.items())
        )

    def _pieces(self, size: int) -> Iterator[Block]:
        start = 0
        surplus = np.zeros(len(self._taken_for_text))
        for batch in self.batches(size):
            for offset in range(0, batch.num_rows, size):
                piece = batch.slice(offset, size) if batch.num_rows > size else batch
                carried = [piece.column(at) for at in self._roles.carried]
                table = pa.table(carried, names=self.carried_names) if carried else None
                yield Block(self._values(piece, start), start, table)
                start += piece.num_rows
            surplus += self._surplus_of_numbers(batch)
        if (surplus > 0).any():
            raise self._mostly_numeric(self._taken_for_text[surplus.argmax()])

    def _values(self, batch: Any, start: int) -> Any:
        features = self._roles.features
        values = np.empty((len(features), batch.num_rows), self.dtype)
        written: dict[tuple[str | None, str | None], list[int]] = {}
        for feature, at in enumerate(features):
            if is_text(self._types[at]):
                notation = (self._columns[at].decimal, self._columns[at].unit)
                written.setdefault(notation, []).append(feature)
                continue
            column = batch.column(at)
            if not pa.types.is_floating(column.type):
                column = column.cast(pa.float64(), safe=False)
            values[feature] = column.to_numpy(zero_copy_only=False)
        # Columns of one notation are parsed together, because there may be thousands.
        for (decimal, unit), group in written.items():
            cells = join_text([batch.column(features[feature]) for feature in group])
            numbers = parse_numbers(without_unit(cells, unit), decimal, truths=True)
            if numbers.text.any():
                row, member = np.argwhere(numbers.text.reshape(len(group), -1).T)[0].tolist()
                at = features[group[member]]
                raise self._not_a_number(start + row, at, batch.column(at)[row].as_py())
            values[group] = numbers.values.reshape(len(group), -1)
        return values.T

    def _surplus_of_numbers(self, batch: Any) -> Any:
        """Estimate by how much numbers outnumber words in the columns that began with words."""
        if not self._taken_for_text or not batch.num_rows:
            return 0
        step = max(1, batch.num_rows // 100)
        rows = np.arange(0, batch.num_rows, step)
        found = survey([join_text([batch.column(at)]).take(rows) for at in self._taken_for_text])
        return step * (found.numbers - 1.25 * found.texts)  # The margin covers sampling error.

    def _mostly_numeric(self, column: int) -> IsotropeError:
        row, cell = self._columns[column].words or (0, "")
        return self._not_a_number(row, column, cell)

    def _not_a_number(self, row: int, column: int, cell: str) -> IsotropeError:
        place = f'{self._cell(row, column)}: "{cell[:60]}"'
        point, comma = (parse_numbers(pa.array([cell]), mark).values[0] for mark in ".,")
        if not np.isnan([point, comma]).any():
            return IsotropeError(
                f"{place} could be {point:g} or {comma:g}.\n"
                "Name the decimal mark with --decimal . or --decimal ,"
            )
        if cell.lstrip().startswith("["):
            return IsotropeError(
                f"{place} is a vector written as text, which is not read.\n"
                "Save the table as Parquet with a list column, or give each element a column."
            )
        doubt = "" if np.isnan([point, comma]).all() else " with this column's decimal mark"
        return IsotropeError(
            f"{place} is not a number{doubt}.\nCorrect the cell, or carry the column through "
            f"unchanged with --keep {shlex.quote(self._names[column])}."
        )

    def _cell(self, row: int, column: int) -> str:
        return f'{self.source}, {self.locate(row)}, column "{self._names[column]}"'
