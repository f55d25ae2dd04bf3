"""pandas frames. Columns of plain numbers are sliced in place, and the others go through Arrow."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from isotrope._backends import Array
from isotrope._base.layout import Layout
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Block, Rows, Wanted, joined_blocks
from isotrope._io.containers.arrays import ArrayRows
from isotrope._io.containers.arrow_frames import Frame
from isotrope._io.containers.numeric import real_type
from isotrope._io.tables.results import names_beside, output_names, to_arrow
from isotrope._io.tables.typed import TypedRows

_TEXT_BYTES = 1 << 23


def pandas_rows(data: Any, options: ReadOptions) -> Rows:
    """Return the rows of a frame, or of a Series that holds one number or vector per sample."""
    if isinstance(data, pd.DataFrame):
        return _FrameRows(_Frame(data), options)
    if _holds_vectors(data):
        return _FrameRows(_Column(data.to_frame()), options)
    return ArrayRows(data.to_numpy(na_value=np.nan) if data.hasnans else data.to_numpy())


def series_as_sample(series: Any) -> Rows | None:
    """Return a Series as a frame of one row, unless it is a column of vectors."""
    if _holds_vectors(series):
        return None
    return _FrameRows(_Sample(series.to_frame(series.name).T.infer_objects()), ReadOptions())


class _Frame(Frame):
    n_rows: int
    name = "The frame"

    def __init__(self, frame: Any) -> None:
        self.frame, self.n_rows = frame, len(frame)
        names, dtypes = [str(label) for label in frame.columns], frame.dtypes.tolist()
        owners = dict(zip(dtypes, names, strict=True))
        plain = {dtype: _plain_type(dtype, name) for dtype, name in owners.items()}
        self.plain = {
            at: plain[dtype] for at, dtype in enumerate(dtypes) if plain[dtype] is not None
        }
        others = {at: frame.iloc[:, at] for at in range(len(names)) if at not in self.plain}
        # Python's strings are copied into Arrow, so that is left until their rows are asked for.
        self._strings = {at: column for at, column in others.items() if _holds_strings(column)}
        self._converted = {
            at: _converted(column) for at, column in others.items() if at not in self._strings
        }
        kinds = {at: pa.from_numpy_dtype(dtype) for at, dtype in self.plain.items()}
        kinds |= {at: cells.type for at, cells in self._converted.items()}
        self.schema = pa.schema((name, kinds.get(at, pa.string())) for at, name in enumerate(names))

    def _columns(self, positions: Sequence[int], start: int, size: int) -> list[Any]:
        """Return a range of rows of some columns, as Arrow arrays."""
        arrays, by_type = {}, defaultdict(list)
        for at in positions:
            if at in self._converted:
                arrays[at] = self._converted[at].slice(start, size)
            elif at in self._strings:
                cells = self._strings[at].iloc[start : start + size]
                arrays[at] = pa.array(cells, pa.string(), from_pandas=True)
            else:
                by_type[self.plain[at]].append(at)
        for dtype, group in by_type.items():
            values = self.numbers(slice(start, start + size), group, dtype)
            arrays.update(zip(group, map(to_arrow, np.ascontiguousarray(values.T)), strict=True))
        return [arrays[at] for at in positions]

    def numbers(self, rows: slice, positions: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """Return a range of rows of plain columns, as a view where pandas has them in one piece."""
        run = range(positions[0], positions[0] + len(positions))
        columns = slice(run.start, run.stop) if list(positions) == list(run) else list(positions)
        # In one step, pandas would copy the chosen columns whole before it cut out the rows.
        return self.frame.iloc[rows].iloc[:, columns].to_numpy(dtype)

    def select(self, size: int, positions: Sequence[int]) -> Iterator[Any]:
        strings = [self._strings[at] for at in positions if at in self._strings]
        spread = slice(None, None, 1 + self.n_rows // 100)
        row_bytes = sum(max(map(len, it.iloc[spread].dropna()), default=0) for it in strings)
        size = min(size, 1 + _TEXT_BYTES // row_bytes) if row_bytes else size
        names = [str(at) for at in positions]
        for start in range(0, self.n_rows, size):
            yield from pa.table(self._columns(positions, start, size), names).to_batches()

    def result(self, values: Array, layout: Layout, rows: TypedRows) -> Any:
        if rows.schema.vector_name is None:
            names = output_names(layout)
            outputs = pd.DataFrame(values.reshape(self.n_rows, layout.size), copy=False)
        else:
            names = (rows.schema.vector_name,)
            outputs = pd.Series(list(values), dtype=object).to_frame()
        carried = self.frame.iloc[:, rows.carried_positions]
        joined = pd.concat([carried.set_axis(outputs.index), outputs], axis=1, ignore_index=True)
        # Labels that are not strings, such as years, come back as they were.
        labels = dict(zip(rows.names, self.frame.columns, strict=True))
        joined.columns = pd.Index(
            [labels.get(name, name) for name in (*names_beside(rows.carried_names, names), *names)]
        )
        joined.index = self.frame.index
        return joined

    def completed(self, columns: Mapping[int, Array]) -> Any:
        frame = self.frame.copy()
        for at, cells in columns.items():
            dtype = frame.iloc[:, at].dtype
            if cells.ndim > 1:
                frame.isetitem(at, pd.Series(list(cells), dtype=object).array)
            else:
                frame.isetitem(at, pd.array(cells, dtype if dtype.kind == "f" else cells.dtype))
        return frame


class _Column(_Frame):
    def result(self, values: Array, layout: Layout, rows: TypedRows) -> Any:
        return super().result(values, layout, rows).iloc[:, 0]

    def completed(self, columns: Mapping[int, Array]) -> Any:
        return super().completed(columns).iloc[:, 0]


class _Sample(_Frame):
    def result(self, values: Array, layout: Layout, rows: TypedRows) -> Any:
        return super().result(values, layout, rows).iloc[0]

    def completed(self, columns: Mapping[int, Array]) -> Any:
        return super().completed(columns).iloc[0]


class _FrameRows(TypedRows):
    """Takes plain numbers from pandas a block at a time, with no work for each column."""

    table: _Frame

    def __init__(self, table: _Frame, options: ReadOptions) -> None:
        super().__init__(table, options)
        self.container = table

    @property
    def frame(self) -> Any:
        return self.table.frame

    def with_columns(self, wanted: Wanted) -> Self:
        if wanted.names is not None and set(wanted.names).isdisjoint(self.names):
            is_unlabelled = self.table.frame.columns.equals(pd.RangeIndex(len(self.names)))
            wanted = replace(wanted, names=None) if is_unlabelled else wanted
        return super().with_columns(wanted)

    def blocks(self, size: int) -> Iterator[Block]:
        if self.carried_names or not self._is_plain():
            return super().blocks(size)
        starts = range(0, self.table.n_rows, size)
        return (Block(self._numbers(slice(start, start + size)), start) for start in starts)

    def load(self) -> Array:
        return self._numbers(slice(None)) if self._is_plain() else joined_blocks(self)[0]

    def _is_plain(self) -> bool:
        return not self._options.na and self.table.plain.keys() >= set(self._features)

    def _numbers(self, rows: slice) -> Array:
        self._refuse_rounding()
        return self.table.numbers(rows, self._features, self.dtype)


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
