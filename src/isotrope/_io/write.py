"""Write results as they are computed, and replace the target only when they are complete."""

import gzip
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from isotrope._backends import backend_of
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._core.rows import Block, Schema
from isotrope._io.formats import npy
from isotrope._io.storage.atomic import atomic_write
from isotrope._io.storage.location import STANDARD_STREAM, StrPath, locate

Write = Callable[[Block], None]

_SUFFIXES = (".npy", ".parquet", ".pq", ".csv", ".tsv", ".csv.gz", ".tsv.gz")
_VECTOR_NAME = "vector"


def output_suffix(path: StrPath) -> str:
    """Return the suffix that decides how `path` is written, or refuse an unknown one."""
    if locate(path) == STANDARD_STREAM:
        return ".csv"
    for suffix in _SUFFIXES:
        if locate(path).name.lower().endswith(suffix):
            return suffix
    raise IsotropeError(
        f"Cannot tell from its name how to write {locate(path)}.",
        'End it in .parquet, .npy, .csv, .tsv, .csv.gz or .tsv.gz, or give "-" to print CSV.',
    )


def write_rows(
    path: StrPath,
    schema: Schema,
    layout: Layout,
    dtype: np.dtype[Any],
    produce: Callable[[Write], None],
    n_rows: int | None = None,
    completes: bool = False,
) -> int:
    """Write the blocks that `produce` passes to its argument, and return the number of rows.

    The blocks come in order and are not changed afterwards. Their values are samples of `layout`
    for rows of `schema`, whose carried columns go before them in every format but .npy.
    That one keeps the layout of the source's array, which can need `n_rows`. Values that
    `completes` marks are the samples again, which a table puts back into their own columns.
    """
    count, suffix = 0, output_suffix(path)
    with ExitStack() as stack:
        to_stream = locate(path) == STANDARD_STREAM
        file: Any = sys.stdout.buffer if to_stream else stack.enter_context(atomic_write(path))
        if suffix == ".npy":
            writer = npy.writer(file, layout.shape, np.dtype(dtype), schema.grid, n_rows)
            append = stack.enter_context(writer)
        else:
            append = _table_writer(stack, file, suffix, schema, layout, completes)

        def write(block: Block) -> None:
            nonlocal count
            values = backend_of(block.values).to_numpy(block.values).astype(dtype, copy=False)
            append(values, block.carried)
            count += len(values)

        produce(write)
        if not count:
            append(np.empty((0, layout.size), dtype), _no_cells(schema))
    return count


def _table_writer(
    stack: ExitStack, file: Any, suffix: str, schema: Schema, layout: Layout, completes: bool
) -> Callable[[Any, Any], None]:
    from isotrope._io.formats import parquet, text_writer
    from isotrope._io.tables.results import completed_table, result_table

    vector = None
    if suffix.endswith(".gz"):
        # Digits gain little from a higher level, which takes several times as long.
        file = stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0))
    if suffix in (".parquet", ".pq"):
        # The results of a table of numbers get a column each, and all others are one column.
        vector = schema.vector_name or (None if schema.is_table else _VECTOR_NAME)
        append = stack.enter_context(parquet.writer(file, len(schema.carried_names)))
    else:
        append = stack.enter_context(text_writer.writer(file, "\t" if ".tsv" in suffix else ","))
    if completes and schema.column_types:
        return lambda values, carried: append(completed_table(values, carried, layout, schema))
    return lambda values, carried: append(result_table(values, carried, layout, vector))


def _no_cells(schema: Schema) -> Any:
    if not schema.carried_names:
        return None
    import pyarrow as pa

    as_text = pa.schema((name, pa.string()) for name in schema.carried_names)
    return (schema.carried_schema or as_text).empty_table()
