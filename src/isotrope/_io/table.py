"""Rows over any source of Arrow record batches whose columns are scalars."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from isotrope._errors import IsotropeError
from isotrope._io.numbers import matches, parse_numbers
from isotrope._io.options import ReadOptions
from isotrope._io.roles import Roles, assign_roles, match_roles, unique_names
from isotrope._io.survey import join_text, survey
from isotrope._layout import Layout
from isotrope._rows import Block, Rows

_SAMPLE_CELLS = 200_000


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
    usual_decimal : {".", ",", None}
        The decimal mark of text that gives no sign of its own.
    """

    def __init__(
        self,
        source: str,
        schema: Any,
        options: ReadOptions,
        *,
        named: bool = True,
        usual_decimal: str | None = ".",
    ) -> None:
        self.source = source
        self._named = named
        self._names = unique_names(schema.names)
        self._types = schema.types
        texts = [at for at, kind in enumerate(self._types) if _is_text(kind)]
        found = survey(self._sample(texts))
        marks = [options.decimal or mark for mark in found.decimals(usual_decimal)]
        self._decimals = dict(zip(texts, marks, strict=True))
        numeric = np.array([_is_number(kind) for kind in self._types], bool)
        numeric[texts] = found.numeric
        self._adopt(assign_roles(self._names, numeric.tolist(), options, source))

    @abstractmethod
    def batches(self, size: int) -> Iterator[Any]:
        """Yield all columns of every row in record batches, ideally of about `size` rows."""

    def locate(self, row: int) -> str:
        """Name a row as its owner would find it."""
        return f"row {row}"

    def place(self, row: int, feature: int) -> str:
        name = self._names[self._roles.features[feature]]
        return f'{self.source}, {self.locate(row)}, column "{name}"'

    def with_features(self, names: Sequence[str]) -> Self:
        if not self._named:
            return self
        rows = copy.copy(self)
        rows._adopt(match_roles(self._names, names, self.source))
        return rows

    def blocks(self, size: int) -> Iterator[Block]:
        start = 0
        for table in _regroup(self.batches(size), size):
            carried = table.select(self._roles.carried).rename_columns(self.carried_names)
            yield Block(self._values(table, start), start, carried if self.carried_names else None)
            start += table.num_rows

    def _adopt(self, roles: Roles) -> None:
        self._roles = roles
        names = tuple(self._names[at] for at in roles.features)
        self.layout = Layout((len(names),), names if self._named else None)
        self.carried_names = tuple(self._names[at] for at in roles.carried)
        self.dtype = np.result_type(*{self._dtype_of(at) for at in roles.features})

    def _dtype_of(self, column: int) -> np.dtype[Any]:
        kind = self._types[column]
        if pa.types.is_boolean(kind):
            return np.dtype(np.float32)
        if pa.types.is_floating(kind):
            return np.dtype(f"f{kind.byte_width}")
        if pa.types.is_integer(kind):
            # Any column may hold nulls, which need a type with NaN.
            return np.dtype(np.float32 if kind.byte_width <= 2 else np.float64)
        if _is_number(kind) or _is_text(kind):
            return np.dtype(np.float64)
        raise IsotropeError(
            f'{self.source}, column "{self._names[column]}" holds {kind}, not numbers.\n'
            "Convert it, or leave it out of the features."
        )

    def _sample(self, columns: list[int]) -> list[Any]:
        """Return the first cells of these columns."""
        if not columns:
            return []
        size = max(20, min(5000, _SAMPLE_CELLS // len(columns)))
        for table in _regroup(self.batches(size), size):
            return [table.column(at) for at in columns]
        return [pa.array([], pa.string()) for _ in columns]

    def _values(self, table: Any, start: int) -> Any:
        features = self._roles.features
        values = np.empty((len(features), table.num_rows), self.dtype)
        written: dict[str | None, list[int]] = {}
        for feature, at in enumerate(features):
            if at in self._decimals:
                written.setdefault(self._decimals[at], []).append(feature)
            else:
                column = table.column(at)
                typed = pa.types.is_floating(column.type)
                values[feature] = (column if typed else column.cast("f8", safe=False)).to_numpy()
        for decimal, group in written.items():
            cells = join_text([table.column(features[feature]) for feature in group])
            numbers = parse_numbers(cells, decimal)
            values[group] = numbers.values.reshape(len(group), -1)
            bad = numbers.text & ~matches(cells, "^$") if numbers.text.any() else numbers.text
            if bad.any():
                row, member = np.argwhere(bad.reshape(len(group), -1).T)[0].tolist()
                at = features[group[member]]
                raise IsotropeError(
                    f'{self.place(start + row, group[member])}: "{table.column(at)[row]}" is not '
                    "a number.\nCorrect the cell, or carry the column through unchanged with "
                    f"--keep {self._names[at]}."
                )
        return values.T


def _regroup(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """Cut and join record batches into tables of `size` rows, and a shorter last one."""
    held: list[Any] = []
    room = size
    for batch in batches:
        while batch.num_rows >= room:
            yield pa.Table.from_batches([*held, batch.slice(0, room)])
            batch, held, room = batch.slice(room), [], size
        if batch.num_rows:
            held.append(batch)
            room -= batch.num_rows
    if held:
        yield pa.Table.from_batches(held)


def _is_number(kind: Any) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())
