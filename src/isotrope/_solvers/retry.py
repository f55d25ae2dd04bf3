"""Go on without the empty features. They are looked for only once some work has failed."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError
from isotrope._base.options import check_shape
from isotrope._core.empty import KeptFeatures, find_empty
from isotrope._core.rows import NO_FEATURES, Rows
from isotrope._solvers.fit_data import FitData

T = TypeVar("T")


def retried(work: Callable[[FitData], T], data: FitData, error: IsotropeError) -> tuple[FitData, T]:
    """Return the data without their empty features and the work's result, or else raise `error`."""
    rows, tried = data.source, NO_FEATURES
    while (
        isinstance(rows, Rows) and len(tried) != len(empty := find_empty(rows)) < rows.layout.size
    ):
        narrow, tried = without(data, empty) if len(empty) else replace(data), empty
        try:
            return narrow, work(narrow)
        except IsotropeError as another:
            error = another
        if rows.repeatable:
            break
    raise error from error.__cause__


def without(data: FitData, empty: Array) -> FitData:
    """Describe the fit of all features but the `empty` ones, which moments lack already."""
    request, source = data.request, data.source
    kept = np.delete(np.arange(request.n_features), empty)
    check_shape(request.options, None, len(kept))
    narrow = replace(
        request,
        layout=request.layout.of_features(kept.tolist()),
        n_axes=min(request.n_axes, len(kept)),
        resident=False,
        scale=None if request.scale is None else request.scale[kept],
    )
    source = KeptFeatures(source, kept) if isinstance(source, Rows) else source
    return FitData(narrow, source, prepare=data.prepare, empty=empty)
