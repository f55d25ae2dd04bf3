"""Columns that Spark, pandas and DuckDB store only in folder names, as in year=2024/part-0."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

_NULL = "__HIVE_DEFAULT_PARTITION__"

Partition = dict[str, str | None]


def find_partitions(files: Sequence[Path], taken: set[str]) -> list[Partition]:
    """Return each file's cells of the columns that are not `taken`, below their common folder."""
    folders = [os.path.abspath(file.parent) for file in files]  # noqa: PTH100 (keeps links' names)
    if not any("=" in folder for folder in folders):
        return [{} for _ in files]
    root = os.path.commonpath(folders)
    found = [_cells(Path(folder).relative_to(root)) for folder in folders]
    names = dict.fromkeys(name for cells in found for name in cells if name not in taken)
    return [{name: cells.get(name) for name in names} for cells in found]


def with_partition(carried: Any, partition: Partition, count: int) -> Any:
    """Return `count` rows of carried columns, or None, with the partition's columns after them."""
    if not partition:
        return carried
    import pyarrow as pa

    columns = {} if carried is None else {name: carried[name] for name in carried.column_names}
    for name, cell in partition.items():
        columns[name] = pa.array([cell], pa.string()).take(np.zeros(count, np.int8))
    return pa.table(columns)


def _cells(folder: Path) -> Partition:
    pairs = (map(unquote, step.split("=", 1)) for step in folder.parts if "=" in step[1:])
    return {name: None if cell == _NULL else cell for name, cell in pairs}
