"""Take input by scikit-learn's rules: every column is a feature, and names go by position."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from isotrope._backends import backend_of, is_tensor
from isotrope._base.errors import IsotropeError
from isotrope._io.containers.arrays import as_array, is_masked
from isotrope._io.containers.frames import LARGE_FRAME, frame_rows, is_frame
from isotrope._io.containers.hdf5_dataset import decoded


def checked(estimator: Any, X: Any, *, reset: bool, fewest_rows: int = 1) -> Any:
    """Return X as an array, a sparse matrix or `Rows`, and record or compare its columns."""
    values, names, record = X, None, vars(estimator)
    # scikit-learn's own checks take longer than a small fit, so plain input goes around them.
    if type(X).__module__.startswith("pandas") and X.ndim == 2 and X.size < LARGE_FRAME:
        names = X.columns.tolist()
        if set(map(type, names)) == {str} and len(set(names)) == len(names):
            values = X.to_numpy()
    is_plain = type(values) is np.ndarray and values.ndim == 2 and values.dtype.kind in "fiub"
    is_plain = is_plain and values.size > 0 and len(values) >= fewest_rows
    if not is_plain:
        values = _large_frame_rows(X) or as_numbers(X, fewest_rows, any_shape=estimator._ANY_SHAPE)
    if estimator.axis is not None and (values.ndim, estimator.axis) not in ((2, 1), (2, -1)):
        return values  # Axis 1 may count samples, so only the model can check the shape.
    if is_plain and reset:
        estimator.n_features_in_ = values.shape[1]
        record.pop("feature_names_in_", None)
        if names:
            estimator.feature_names_in_ = np.array(names, object)
        return values
    known = record["feature_names_in_"].tolist() if "feature_names_in_" in record else None
    if not (is_plain and known == names and values.shape[1] == estimator.n_features_in_):
        _with_our_error(validate_data, estimator, X, reset=reset, skip_check_array=True)
    return values


def as_numbers(X: Any, fewest_rows: int = 1, *, any_shape: bool = False) -> Any:
    """Return X as an array or a sparse matrix."""
    if any(map(is_masked, X if isinstance(X, list | tuple) else [X])):
        X = as_array(X)  # scikit-learn would use the values under the mask.
    return _with_our_error(
        check_array,
        backend_of(X).to_numpy(X) if is_tensor(X) else decoded(X),
        accept_sparse=True,
        ensure_all_finite=False,
        allow_nd=any_shape,
        ensure_min_samples=fewest_rows,
    )


def _large_frame_rows(frame: Any) -> Any:
    n_rows, n_columns = getattr(frame, "shape", (0, 0)) if is_frame(frame) else (0, 0)
    rows = frame_rows(frame) if n_rows * n_columns >= LARGE_FRAME else None
    # The engine carries text columns along, where scikit-learn converts or refuses them.
    return rows if rows and rows.layout.size == n_columns and not rows.carried_names else None


def _with_our_error(check: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return check(*arguments, **options)
    except ValueError as error:
        raise IsotropeError(str(error)) from error
