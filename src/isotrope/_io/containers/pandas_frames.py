"""pandas frames. Columns of plain numbers are read as an array, and the others through Arrow."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from isotrope._backends import Array
from isotrope._base.layout import Layout
from isotrope._base.options import ReadOptions
from isotrope._base.threads import cached_property
from isotrope._core.rows import DerivedRows, Rows, Schema, Wanted
from isotrope._io.containers.arrays import ArrayRows, real_type
from isotrope._io.containers.arrow_frames import Frame
from isotrope._io.containers.frames import LARGE_FRAME
from isotrope._io.tables.results import names_beside, output_names, to_arrow
from isotrope._io.tables.roles import is_label, unique_names
from isotrope._io.tables.rows import TableRows
from isotrope._io.tables.table import Table

_STRING_ROWS, _HEAD_ROWS = 2000, 100
_LONG_INTEGER = np.float64(2**53)
_NO_OPTIONS = ReadOptions()


def pandas_rows(data: Any, options: ReadOptions) -> Rows:
    """Return the rows of a frame, or of a Series that holds one number or vector per sample."""
    if isinstance(data, pd.DataFrame):
        return _PandasFrame(data).rows(options)
    if _holds_vectors(data):
        return _PandasFrame(data.to_frame(), np.s_[:, 0]).rows(options)
    return ArrayRows(data.to_numpy(na_value=np.nan) if data.hasnans else data.to_numpy())


def series_as_sample(series: Any) -> Rows | None:
    """Return a Series as a frame of one row, unless it is a column of vectors."""
    if _holds_vectors(series):
        return None
    return _PandasFrame(series.to_frame(series.name).T.infer_objects(), 0).rows(_NO_OPTIONS)


class _PandasFrame(Table, Frame):
    """A frame, which takes results back. `part` picks the Series that it was made from, if any."""

    name = "The frame"
    n_rows: int
    in_file, resident = False, True

    def __init__(self, frame: Any, part: Any = None) -> None:
        self._dtypes = frame.dtypes.tolist()
        if any(map(_is_byte_swapped, self._dtypes)):
            frame = _in_native_order(frame)
            self._dtypes = frame.dtypes.tolist()
        self.frame, self._part, self.index, self.n_rows = frame, part, frame.index, len(frame)
        self.names = unique_names(list(map(str, frame.columns.tolist())))

    def rows(self, options: ReadOptions) -> Rows:
        """Open the frame as an array if every column is plainly a feature, and else as a table."""
        if options == _NO_OPTIONS and not any(map(is_label, self.names)):
            values = self._numbers(range(len(self.names)))
            # Integers as large as these may be ids or times.
            if values is not None and not (np.abs(values[:_HEAD_ROWS]) >= _LONG_INTEGER).any():
                return self._as_array(values, Layout(values.shape[1:], self.names))
        return self._as_table(TableRows(self, options))

    def with_columns(self, rows: Rows, wanted: Wanted) -> Rows:
        if isinstance(rows, DerivedRows):
            table: Any = rows.source.described(layout=rows.layout)
        elif wanted.na or (wanted.names is not None and tuple(wanted.names) != rows.layout.names):
            table = TableRows(self, _NO_OPTIONS)
        else:
            return rows
        is_unlabelled = self.frame.columns.equals(pd.RangeIndex(len(self.names)))
        if is_unlabelled and set(wanted.names or ()).isdisjoint(self.names):
            wanted = replace(wanted, names=None)
        table = table.with_columns(wanted)
        if wanted.carried or table.options.na or (values := self._numbers(table.features)) is None:
            return self._as_table(table).with_missing(rows.schema.missing)
        table.refuse_doubtful_columns()
        return self._as_array(values, table.layout).with_missing(rows.schema.missing)

    def _as_array(self, values: Any, layout: Layout) -> Rows:
        return ArrayRows(values).described(
            container=self, layout=layout, schema=Schema(is_table=True), resident=True
        )

    def _as_table(self, table: Rows) -> Rows:
        return DerivedRows(table).described(container=self, resident=True)

    def _numbers(self, positions: Sequence[int]) -> Any:
        """Return columns of plain numbers as an array or a store of rows, and others as None."""
        types = {self._dtypes[position] for position in positions}
        kinds = {dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in types}
        if not kinds or not kinds.issubset("biuf"):
            return None
        frame, dtype = self.frame, np.result_type(*types)
        if list(positions) != list(range(len(self.names))):
            frame = frame.take(positions, axis=1)
        # pandas gives views of a frame that it holds as one array, and copies of any other.
        if frame.size <= LARGE_FRAME or np.may_share_memory(frame.iloc[:1], frame.iloc[:, 0]):
            return frame.to_numpy(dtype)
        return _Columns([column.to_numpy() for _, column in frame.items()], dtype)

    @cached_property
    def _plain(self) -> list[Any]:
        """The native NumPy type of each column of plain numbers, and None for the others."""
        return list(map(_plain_type, self._dtypes, self.names))

    @cached_property
    def _others(self) -> dict[int, Any]:
        others = (position for position, dtype in enumerate(self._plain) if dtype is None)
        return {position: _converted(self.frame.iloc[:, position]) for position in others}

    @cached_property
    def schema(self) -> Any:
        kinds = [
            _as_arrow(self._others[position][:0]).type
            if dtype is None
            else pa.from_numpy_dtype(dtype)
            for position, dtype in enumerate(self._plain)
        ]
        return pa.schema(zip(self.names, kinds, strict=True))

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        columns = [
            self._others[position]
            if position in self._others
            else self.frame.iloc[:, position].to_numpy(self._plain[position])
            for position in positions
        ]
        if any(isinstance(self._others.get(position), np.ndarray) for position in positions):
            size = min(size, _STRING_ROWS)
        for start in range(0, self.n_rows, size):
            cells = [_as_arrow(column[start : start + size]) for column in columns]
            yield from pa.table(cells, list(map(str, positions))).to_batches()

    def result(self, values: Array, layout: Layout, vector: str | None, carried: list[int]) -> Any:
        if vector is None:
            names, cells = output_names(layout), values.reshape(len(values), layout.size)
        else:
            names, cells = (vector,), np.fromiter(values, object)[:, None]
        names = (*names_beside([self.names[position] for position in carried], names), *names)
        # Labels that are not strings, such as years, come back as they were.
        labels = dict(zip(self.names, self.frame.columns.tolist(), strict=True))
        columns = pd.Index([labels.get(name, name) for name in names])
        result = pd.DataFrame(cells, self.index, columns[len(carried) :], copy=False)
        if carried:
            result = pd.concat([self.frame.iloc[:, carried], result], axis=1, ignore_index=True)
            result.columns = columns
        return result if self._part is None else result.iloc[self._part]

    def completed(self, columns: Mapping[int, Array]) -> Any:
        frame = self.frame.copy()
        for position, cells in columns.items():
            dtype = self._dtypes[position] if self._dtypes[position].kind == "f" else cells.dtype
            column = np.fromiter(cells, object) if cells.ndim > 1 else pd.array(cells, dtype)
            frame.isetitem(position, column)
        return frame if self._part is None else frame.iloc[self._part]


class _Columns:
    """Separate columns, of which a slice of rows is copied into a column-major matrix."""

    def __init__(self, columns: Sequence[Array], dtype: np.dtype[Any]) -> None:
        self._columns, self.dtype, self.shape = columns, dtype, (len(columns[0]), len(columns))

    def __getitem__(self, rows: slice) -> Array:
        return np.array([column[rows] for column in self._columns], self.dtype).T


def _is_byte_swapped(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and not dtype.isnative


def _in_native_order(frame: Any) -> Any:
    """pandas cannot choose among big-endian columns, which FITS and netCDF readers give."""
    native = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if _is_byte_swapped(dtype):
            native.isetitem(position, frame.iloc[:, position].astype(dtype.newbyteorder("=")))
    return native


def _as_arrow(cells: Any) -> Any:
    if not isinstance(cells, np.ndarray):
        return cells
    if cells.dtype == object:
        return pa.array(cells, pa.string(), from_pandas=True)
    return to_arrow(np.ascontiguousarray(cells))


def _plain_type(dtype: Any, name: str) -> Any:
    """Return the native NumPy type of a column of plain numbers, and None for any other."""
    stored = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    if not isinstance(stored, np.dtype) or stored.kind not in "biufc":
        return None
    return real_type(stored, f'The frame\'s column "{name}"')


def _holds_vectors(column: Any) -> bool:
    if column.dtype.kind != "O":
        return False
    return isinstance(next(iter(column.dropna().iloc[:1]), None), np.ndarray | list | tuple)


def _converted(column: Any) -> Any:
    """Return a column in Arrow. Python's strings would be copied, so they wait to be selected."""
    if column.dtype == object and pd.api.types.infer_dtype(column) == "string":
        return column.to_numpy()
    with suppress(pa.ArrowException, OverflowError, TypeError):
        return pa.array(column, from_pandas=True)
    if _holds_vectors(column):  # Of several types, or with more than one axis.
        with suppress(pa.ArrowException, ValueError):
            lists = column.map(lambda cell: np.asarray(cell).tolist(), na_action="ignore")
            return pa.array(lists, from_pandas=True)
    # Cells of mixed kinds are judged as a file's would be, by their text.
    text = column.astype(object).map(str, na_action="ignore")
    return pa.array(text, pa.large_string(), from_pandas=True)
