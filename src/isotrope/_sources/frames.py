"""Recognise data frames, without importing their libraries."""

import sys
from typing import Any

from isotrope._base.errors import IsotropeError
from isotrope._rows.contract import Rows

_FRAME_TYPES = {
    "pandas": ("DataFrame",),
    "polars": ("DataFrame", "LazyFrame"),
    "pyarrow": ("Table", "RecordBatch"),
}


def is_frame(data: object) -> bool:
    """Tell whether `data` is a pandas, Polars or Arrow table."""
    return any(_is(data, package, *kinds) for package, kinds in _FRAME_TYPES.items())


def frame_rows(data: Any) -> Rows | None:
    """Return the rows of a frame or of a pandas Series, and None for anything else."""
    if _is(data, "pandas", "DataFrame", "Series"):
        from isotrope._sources.pandas_frames import pandas_rows

        return pandas_rows(data)
    if is_frame(data):
        from isotrope._sources.arrow_frames import arrow_rows

        return arrow_rows(data)
    return None


def sample_rows(data: Any) -> Rows | None:
    """Return a pandas Series as one sample with named features, and None for anything else.

    Its `map` gives a Series. A Series of vectors is a column of samples, so it gives None.
    """
    if not _is(data, "pandas", "Series"):
        return None
    from isotrope._sources.pandas_frames import series_as_sample

    return series_as_sample(data)


def in_row_order(values: Any, data: Any, name: str) -> Any:
    """Return one value for each row of `data`, matched by index where both have one."""
    parts = data if isinstance(data, list | tuple) and data else [data]
    if not _is(values, "pandas", "Series") or not all(
        _is(part, "pandas", "DataFrame", "Series") for part in parts
    ):
        return values
    index = parts[0].index.append([part.index for part in parts[1:]])
    if values.index.equals(index):
        return values
    if len(values) != len(index):
        cause = f"it has {len(values):,} labels, and they have {len(index):,}"
    elif not (values.index.is_unique and index.is_unique):
        cause = "some labels are repeated"
    elif (absent := (positions := values.index.get_indexer(index)) < 0).any():
        cause = f"it lacks the label {index[absent].tolist()[0]!r:.60}"
    else:
        return values.iloc[positions]
    raise IsotropeError(
        f"The index of {name} does not match that of the rows: {cause}.\n"
        f"Give both the same index, or pass {name}.to_numpy() if it is in the order of the rows."
    )


def _is(data: object, package: str, *kinds: str) -> bool:
    module = sys.modules.get(package)
    return any(isinstance(data, getattr(module, kind, ())) for kind in kinds)
