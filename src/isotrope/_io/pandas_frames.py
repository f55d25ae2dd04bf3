"""pandas frames. Columns of plain numbers are sliced in place, and the others go through Arrow."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from isotrope._arrays import Array
from isotrope._io.columns import names_beside, output_names
from isotrope._io.memory import ArrayRows
from isotrope._io.numeric import real_type
from isotrope._io.options import ReadOptions
from isotrope._io.typed import ScalarRows, Table, TypedRows, open_table
from isotrope._layout import Layout
from isotrope._rows import Block, Rows

_SAMPLE_ROWS = 5000


def pandas_rows(data: Any) -> Rows:
    """Return the rows of a frame, or of a Series that holds one number or vector per sample."""
    if isinstance(data, pd.DataFrame):
        return open_table(_Frame(data), ReadOptions())
    if _holds_vectors(data):
        return open_table(_Column(data.to_frame()), ReadOptions())
    return ArrayRows(data.to_numpy(na_value=np.nan) if data.hasnans else data.to_numpy())


def series_as_sample(series: Any) -> Rows | None:
    """Return a Series as a frame of one row, unless it is a column of vectors."""
    if _holds_vectors(series):
        return None
    return open_table(_Sample(series.to_frame(series.name).T.infer_objects()), ReadOptions())


class _Frame(Table):
    name = "The frame"

    def __init__(self, frame: Any) -> None:
        self.frame, self.n_rows = frame, len(frame)
        names, dtypes = [str(label) for label in frame.columns], frame.dtypes.tolist()
        plain = {dtype: _plain_type(dtype, names[dtypes.index(dtype)]) for dtype in set(dtypes)}
        self.converted = {
            at: _to_arrow(frame.iloc[:, at]) for at, dtype in enumerate(dtypes) if not plain[dtype]
        }
        kinds = [plain[dtype] or self.converted[at].type for at, dtype in enumerate(dtypes)]
        self.schema = pa.schema(zip(names, kinds, strict=True))

    def columns(self, positions: Sequence[int], start: int, size: int) -> list[Any]:
        """Return a range of rows of some columns, as Arrow arrays."""
        return [
            self.converted[at].slice(start, size)
            if at in self.converted
            else pa.array(self._numbers(at, start, size))
            for at in positions
        ]

    def _numbers(self, at: int, start: int, size: int) -> Array:
        values = self.frame.iloc[:, at].iloc[start : start + size].to_numpy()
        return values.astype(real_type(values.dtype), copy=False)

    def batches(self, size: int) -> Iterator[Any]:
        for start in range(0, self.n_rows, size):
            columns = self.columns(range(len(self.schema)), start, size)
            yield from pa.table(columns, self.schema.names).to_batches()

    def scalar_rows(self, options: ReadOptions) -> ScalarRows:
        return _FrameRows(self, options)

    def result(self, values: Array, layout: Layout, rows: TypedRows) -> Any:
        if rows.vector_name is None:
            names = output_names(layout)
            outputs = pd.DataFrame(values.reshape(self.n_rows, layout.size), copy=False)
        else:
            names = (rows.vector_name,)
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


class _Column(_Frame):
    def result(self, values: Array, layout: Layout, rows: TypedRows) -> Any:
        return super().result(values, layout, rows).iloc[:, 0]


class _Sample(_Frame):
    def result(self, values: Array, layout: Layout, rows: TypedRows) -> Any:
        return super().result(values, layout, rows).iloc[0]


class _FrameRows(ScalarRows):
    """Takes plain numbers from pandas a block at a time, with no work for each column."""

    table: _Frame

    def with_features(self, names: Sequence[str]) -> Self:
        unlabelled = self.table.frame.columns.equals(pd.RangeIndex(len(self.names)))
        return (
            self
            if unlabelled and set(names).isdisjoint(self.names)
            else super().with_features(names)
        )

    def blocks(self, size: int) -> Iterator[Block]:
        if not self._is_plain():
            yield from super().blocks(size)
            return
        positions = self.carried_positions
        for start in range(0, self.table.n_rows, size):
            columns = self.table.columns(positions, start, size)
            carried = pa.table(columns, self.carried_names) if columns else None
            yield Block(self._features(slice(start, start + size)), start, carried)

    def matrix(self) -> Array:
        return self._features(slice(None)) if self._is_plain() else super().matrix()

    def _is_plain(self) -> bool:
        return self.table.converted.keys().isdisjoint(self._roles.features)

    def _features(self, rows: slice) -> Array:
        features = self._roles.features
        run = range(features[0], features[0] + len(features))
        columns = slice(run.start, run.stop) if features == tuple(run) else list(features)
        # In one step, pandas would copy the chosen columns whole before it cut out the rows.
        return self.table.frame.iloc[rows].iloc[:, columns].to_numpy(self.dtype)

    def _sample(self, columns: list[int]) -> list[Any]:
        return self.table.columns(columns, 0, _SAMPLE_ROWS)


def _plain_type(dtype: Any, name: str) -> Any:
    """Return the Arrow type of a NumPy type of number, and None for any other type."""
    stored = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    if not isinstance(stored, np.dtype) or stored.kind not in "biufc":
        return None
    return pa.from_numpy_dtype(real_type(stored, f'The frame\'s column "{name}"'))


def _holds_vectors(column: Any) -> bool:
    if column.dtype.kind != "O":
        return False
    return isinstance(next(iter(column.dropna().iloc[:1]), None), np.ndarray | list | tuple)


def _to_arrow(column: Any) -> Any:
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
