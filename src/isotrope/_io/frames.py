"""Recognise data frames, without importing their libraries."""

import sys
from typing import Any

from isotrope._rows import Rows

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
        from isotrope._io.pandas_frames import pandas_rows

        return pandas_rows(data)
    if is_frame(data):
        from isotrope._io.arrow_frames import arrow_rows

        return arrow_rows(data)
    return None


def sample_rows(data: Any) -> Rows | None:
    """Return a pandas Series as one sample with named features, and None for anything else.

    Its `map` gives a Series. A Series of vectors is a column of samples, so it gives None.
    """
    if not _is(data, "pandas", "Series"):
        return None
    from isotrope._io.pandas_frames import series_as_sample

    return series_as_sample(data)


def _is(data: object, package: str, *kinds: str) -> bool:
    module = sys.modules.get(package)
    return any(isinstance(data, getattr(module, kind, ())) for kind in kinds)
