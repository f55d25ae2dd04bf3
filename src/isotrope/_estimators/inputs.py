"""scikit-learn's rules for input, without its copies or its own scan for NaN."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from isotrope._arrays import is_tensor, library_of
from isotrope._errors import IsotropeError
from isotrope._io.frames import frame_rows, is_frame
from isotrope._io.hdf5_dataset import decoded
from isotrope._io.numeric import as_array, is_masked
from isotrope._io.sources import as_rows
from isotrope._rows import Rows
from isotrope._views import EditedRows

# A frame with fewer cells is quicker to copy into one array than to read in blocks.
_LARGE_FRAME = 1 << 22


def check_columns(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record the number and the names of the columns, or compare them with the record."""
    if type(X) is np.ndarray and "feature_names_in_" not in vars(estimator):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            return
    with _as_our_error():
        validate_data(estimator, X, reset=reset, skip_check_array=True)


def numbers_in(X: Any, *, fewest_rows: int = 1, any_shape: bool = False) -> Any:
    """Return X as an array, a sparse matrix or `Rows`, in which every column is a feature."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub":
        if X.size and len(X) >= fewest_rows:
            return X
    elif is_frame(X) and (rows := _large_frame_rows(X)) is not None:
        return rows
    elif any(map(is_masked, X if isinstance(X, list | tuple) else [X])):
        X = as_array(X)  # scikit-learn would use the values under the mask.
    with _as_our_error():
        return check_array(
            library_of(X).to_numpy(X) if is_tensor(X) else decoded(X),
            accept_sparse=True,
            ensure_all_finite=False,
            allow_nd=any_shape,
            ensure_min_samples=fewest_rows,
        )


def giving_array(values: Any, dtype: np.dtype[Any]) -> Any:
    """Return a source of these values whose transform is an array, as if they had this type."""
    if values.dtype == dtype and not isinstance(values, Rows):
        return values
    rows = EditedRows(as_rows(values))
    rows.dtype = dtype
    return rows


def _large_frame_rows(frame: Any) -> Rows | None:
    n_rows, n_columns = frame.shape if hasattr(frame, "shape") else (0, 0)
    if not isinstance(n_rows, int) or n_rows * n_columns < _LARGE_FRAME:
        return None
    rows = frame_rows(frame)
    # The engine carries text columns along, where scikit-learn converts or refuses them.
    return rows if rows and rows.layout.size == n_columns and not rows.carried_names else None


@contextmanager
def _as_our_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise IsotropeError(str(error)) from error
