"""Recognise data frames, without importing their libraries."""

import sys
from functools import partial
from typing import Any

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows

# A frame with fewer cells is quicker to copy into one array than to read in blocks.
LARGE_FRAME = 1 << 22
_FRAME_TYPES = {
    "pandas": ("DataFrame",),
    "polars": ("DataFrame", "LazyFrame"),
    "pyarrow": ("Table", "RecordBatch"),
}


def is_frame(data: object) -> bool:
    """Tell whether `data` is a pandas, Polars or Arrow table."""
    return any(is_instance(data, package, *kinds) for package, kinds in _FRAME_TYPES.items())


def frame_rows(data: Any, options: ReadOptions | None = None) -> Rows | None:
    """Return the rows of a frame, a Series or an AnnData, and None for anything else."""
    if is_instance(data, "anndata", "AnnData"):
        from isotrope._io.formats.anndata import anndata_rows

        return anndata_rows(data, _checked(options, "an AnnData", "columns", "key"))
    # A Series that is given to `read` lists paths.
    kinds = ("DataFrame",) if options else ("DataFrame", "Series")
    is_dask = is_instance(data, "dask.dataframe", *kinds)
    is_pandas = is_instance(data, "pandas", *kinds)
    if not (is_pandas or is_dask or is_frame(data)):
        return None
    options = _checked(options, "a frame", "columns", "keep", "na", "decimal")
    if not (is_pandas or is_dask):
        from isotrope._io.containers.arrow_frames import arrow_rows

        return arrow_rows(data, options)
    from isotrope._io.containers.pandas_frames import pandas_rows

    if is_pandas:
        return pandas_rows(data, options)
    from isotrope._io.containers.dask import dask_frame_rows

    return dask_frame_rows(data, partial(pandas_rows, options=options))


def _checked(options: ReadOptions | None, what: str, *usable: str) -> ReadOptions:
    for name, value in vars(options).items() if options else ():
        if name not in usable and value != getattr(ReadOptions, name):
            raise IsotropeError(
                f"{name} does not apply to {what}, which takes {', '.join(usable)} and missing.",
                "Leave it out.",
            )
    return options or ReadOptions()


def sample_rows(data: Any) -> Rows | None:
    """Return a pandas Series as one sample with named features, and None for anything else.

    Its `map` gives a Series. A Series of vectors is a column of samples, so it gives None.
    """
    if not is_instance(data, "pandas", "Series"):
        return None
    from isotrope._io.containers.pandas_frames import series_as_sample

    return series_as_sample(data)


def in_row_order(values: Any, data: Any, name: str) -> Any:
    """Return one value for each row of `data`, matched by index where both have one."""
    if not is_instance(values, "pandas", "Series"):
        return values
    given = data if isinstance(data, list | tuple) and data else [data]
    indexes = [_index_of(part) for part in given]
    if any(index is None for index in indexes):
        return values
    index = indexes[0].append(indexes[1:])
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
        f"The index of {name} does not match that of the rows: {cause}.",
        f"Give both the same index, or pass {name}.to_numpy() if it is in the order of the rows.",
    )


def _index_of(data: Any) -> Any:
    if isinstance(data, Rows):
        return data.container.index
    return data.index if is_instance(data, "pandas", "DataFrame", "Series") else None


def is_instance(data: object, package: str, *kinds: str) -> bool:
    """Test for a package's types. If it has not been imported, nothing can be one of them."""
    module = sys.modules.get(package)
    return any(isinstance(data, getattr(module, kind, ())) for kind in kinds)
