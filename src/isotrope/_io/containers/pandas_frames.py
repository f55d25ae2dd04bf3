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
from isotrope._core.rows import Rows, Schema, Wanted
from isotrope._io.containers.arrays import ArrayRows, real_type
from isotrope._io.containers.arrow_frames import Frame
from isotrope._io.containers.frames import plain_numbers
from isotrope._io.tables.results import names_beside, output_names, to_arrow
from isotrope._io.tables.roles import is_label, unique_names
from isotrope._io.tables.table import Table, TypedRows

_TEXT_BYTES, _HEAD_ROWS = 1 << 23, 100
_LONG_INTEGER = np.float64(2**53)
_NAME, _NO_OPTIONS = "The frame", ReadOptions()


def pandas_rows(data: Any, options: ReadOptions) -> Rows:
    """Return the rows of a frame, or of a Series that holds one number or vector per sample."""
    if isinstance(data, pd.DataFrame):
        return _rows(_PandasFrame(data), options)
    if _holds_vectors(data):
        return _rows(_PandasFrame(data.to_frame(), np.s_[:, 0]), options)
    return ArrayRows(data.to_numpy(na_value=np.nan) if data.hasnans else data.to_numpy())


def series_as_sample(series: Any) -> Rows | None:
    """Return a Series as a frame of one row, unless it is a column of vectors."""
    if _holds_vectors(series):
        return None
    return _rows(_PandasFrame(series.to_frame(series.name).T.infer_objects(), 0), _NO_OPTIONS)


def _rows(container: "_PandasFrame", options: ReadOptions) -> Rows:
    """Open a frame as an array if every column is plainly a feature, and else as a table."""
    if options == _NO_OPTIONS and not any(map(is_label, container.names)):
        values = plain_numbers(container.frame)
        # Integers as large as these may be ids or times.
        if values is not None and not (np.abs(values[:_HEAD_ROWS]) >= _LONG_INTEGER).any():
            return _number_rows(container, values, Layout(values.shape[1:], container.names), None)
    return _TableRows(container, options)


def _number_rows(container: "_PandasFrame", values: Any, layout: Layout, missing: Any) -> Rows:
    schema = Schema(is_table=True, missing=missing)
    return ArrayRows(values).described(
        container=container, layout=layout, schema=schema, resident=True
    )


class _TableRows(TypedRows):
    """A frame with columns to carry, or to convert."""

    container: "_PandasFrame"

    def __init__(self, container: "_PandasFrame", options: ReadOptions) -> None:
        super().__init__(_PandasTable(container.frame), options)
        self.container = container

    def with_columns(self, wanted: Wanted) -> Any:
        frame = self.container.frame
        if wanted.names is not None and set(wanted.names).isdisjoint(self.names):
            is_unlabelled = frame.columns.equals(pd.RangeIndex(len(self.names)))
            wanted = replace(wanted, names=None) if is_unlabelled else wanted
        rows = super().with_columns(wanted)
        if wanted.carried or self.options.na or rows.schema.vector_name is not None:
            return rows
        if (values := plain_numbers(frame.iloc[:, list(rows._features)])) is None:
            return rows
        rows._refuse_doubtful_columns()
        return _number_rows(self.container, values, rows.layout, self.schema.missing)


class _PandasTable(Table):
    """A frame's columns, which are converted to Arrow as far as they are asked for."""

    n_rows: int
    name = _NAME

    def __init__(self, frame: Any) -> None:
        self._frame, self.n_rows = frame, len(frame)
        names, dtypes = [str(label) for label in frame.columns], frame.dtypes.tolist()
        owners = dict(zip(dtypes, names, strict=True))
        plain = {dtype: _plain_type(dtype, name) for dtype, name in owners.items()}
        self._plain = [plain[dtype] for dtype in dtypes]
        # Python's strings are copied into Arrow, so that is left until their rows are asked for.
        self._strings, self._converted, kinds = {}, {}, []
        for position, dtype in enumerate(self._plain):
            if dtype is not None:
                kinds.append(pa.from_numpy_dtype(dtype))
            elif _holds_strings(column := frame.iloc[:, position]):
                self._strings[position] = column
                kinds.append(pa.string())
            else:
                self._converted[position] = _converted(column)
                kinds.append(self._converted[position].type)
        self.schema = pa.schema(zip(names, kinds, strict=True))

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        step = 1 + self.n_rows // 100
        samples = [self._strings[index].iloc[::step] for index in self._strings.keys() & positions]
        row_bytes = sum(max(map(len, sample.dropna()), default=0) for sample in samples)
        size = min(size, 1 + _TEXT_BYTES // row_bytes) if row_bytes else size
        columns = [self._column(position) for position in positions]
        for start in range(0, self.n_rows, size):
            cells = [_as_arrow(column[start : start + size]) for column in columns]
            yield from pa.table(cells, list(map(str, positions))).to_batches()

    def _column(self, position: int) -> Any:
        if position in self._converted:
            return self._converted[position]
        return self._frame.iloc[:, position].to_numpy(self._plain[position])


def _as_arrow(cells: Any) -> Any:
    if not isinstance(cells, np.ndarray):
        return cells
    if cells.dtype == object:
        return pa.array(cells, pa.string(), from_pandas=True)
    return to_arrow(np.ascontiguousarray(cells))


class _PandasFrame(Frame):
    """A frame that takes results back. `part` picks the Series that it was made from, if any."""

    name = _NAME

    def __init__(self, frame: Any, part: Any = None) -> None:
        self.frame, self._part, self.index = frame, part, frame.index
        self.names = unique_names(list(map(str, frame.columns.tolist())))

    def with_columns(self, rows: Rows, wanted: Wanted) -> Rows:
        if wanted.names is None or tuple(wanted.names) == rows.layout.names:
            return rows
        table: Rows = _TableRows(self, _NO_OPTIONS).with_missing(rows.schema.missing)
        return table.with_columns(wanted)

    def result(self, values: Array, layout: Layout, vector: str | None, carried: list[int]) -> Any:
        if vector is None:
            names, cells = output_names(layout), values.reshape(len(values), layout.size)
        else:
            names, cells = (vector,), pd.Series(list(values), dtype=object).to_numpy()[:, None]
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
            dtype = frame.iloc[:, position].dtype
            if cells.ndim > 1:
                frame.isetitem(position, pd.Series(list(cells), dtype=object).array)
            else:
                frame.isetitem(
                    position, pd.array(cells, dtype if dtype.kind == "f" else cells.dtype)
                )
        return frame if self._part is None else frame.iloc[self._part]


def _plain_type(dtype: Any, name: str) -> Any:
    """Return the native NumPy type of a column of plain numbers, and None for any other."""
    stored = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    if not isinstance(stored, np.dtype) or stored.kind not in "biufc":
        return None
    return real_type(stored, f'The frame\'s column "{name}"')


def _holds_strings(column: Any) -> bool:
    return bool(column.dtype == object and pd.api.types.infer_dtype(column) == "string")


def _holds_vectors(column: Any) -> bool:
    if column.dtype.kind != "O":
        return False
    return isinstance(next(iter(column.dropna().iloc[:1]), None), np.ndarray | list | tuple)


def _converted(column: Any) -> Any:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    if _holds_vectors(column):  # Of several types, or with more than one axis.
        with suppress(pa.ArrowException, ValueError):
            lists = column.map(lambda cell: np.asarray(cell).tolist(), na_action="ignore")
            return pa.array(lists, from_pandas=True)
    # Cells of mixed kinds are judged as a file's would be, by their text.
    return pa.array(
        column.astype(object).map(str, na_action="ignore"), pa.large_string(), from_pandas=True
    )
