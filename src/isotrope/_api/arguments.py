"""From a caller's data, weights and scale to what a solver takes, before any row is read."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isotrope._backends import Floats, backend_of
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._core.preprocess import weight_count_error
from isotrope._core.rows import Rows, rows_per_block
from isotrope._io.containers.frames import in_row_order, is_frame, is_instance, sample_rows
from isotrope._io.matching import matched

# Up to this many features, a d × d matrix is cheap whatever the number of rows turns out to be.
_ALWAYS_TALL = 512


def count_rows(rows: Rows, weights: Floats | None, solver: str = "auto") -> int | None:
    """Return the number of rows. An unknown one is counted as far as the solver depends on it."""
    if weights is not None or rows.n_rows is not None:
        return rows.n_rows if weights is None else len(weights)
    d, count = rows.layout.size, 0
    limit = math.inf if solver == "gram" else d
    if not rows.repeatable or (solver != "gram" and (rows.distributed or d <= _ALWAYS_TALL)):
        return None
    for block in rows.blocks(int(min(rows_per_block(rows), limit))):
        count += block.values.shape[0]
        if count >= limit:
            return None
    return count


def weights_for(data: Any, rows: Rows, sample_weight: ArrayLike) -> Floats:
    """Return the weights as float64 in the order of the rows, matched by any labels they have."""
    sample_weight = rows.container.in_row_order(sample_weight, "sample_weight")
    sample_weight = in_row_order(sample_weight, data, "sample_weight")
    if rows.distributed:
        raise IsotropeError(
            "sample_weight cannot be used with data on a cluster.",
            "Fit on one machine, or give each part its weights in Moments.of and merge the parts.",
        )
    if rows.schema.shuffled:
        raise IsotropeError(
            "sample_weight cannot be matched to the rows of a DataLoader that shuffles or samples.",
            "Use shuffle=False, and no sampler.",
        )
    if isinstance(sample_weight, np.ma.MaskedArray) and np.ma.is_masked(sample_weight):
        raise IsotropeError(
            "Some values of sample_weight are masked.",
            "Give every row a weight. sample_weight.filled(0) leaves those rows out.",
        )
    given = backend_of(sample_weight).to_numpy(sample_weight)
    if given.ndim > 1 and rows.schema.grid and given.shape[1:] == rows.schema.grid.inner:
        given = given.ravel()
    if given.dtype.kind not in "biuf" or given.ndim != 1:
        raise IsotropeError(
            f"sample_weight has shape {given.shape} and type {given.dtype}.",
            "Give one real number for each row.",
        )
    weights = given.astype(np.float64)
    if len(invalid := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise IsotropeError(
            f"sample_weight[{invalid[0]}] is {weights[invalid[0]]}.",
            "Weights count rows, so they must be finite and not negative.",
        )
    if rows.n_rows not in (None, len(weights)):
        raise weight_count_error(weights, f"{rows.n_rows:,}")
    return weights


def scale_for(layout: Layout, scale: Any) -> Floats:
    """Return the flat divisors. Labels are matched by name, and other shapes are broadcast."""
    if layout.dims and is_instance(scale, "xarray", "DataArray"):
        from isotrope._io.containers.xarrays import spread_over

        scale = spread_over(scale, layout, "scale")
    elif layout.names and (isinstance(scale, Rows) or is_frame(scale) or sample_rows(scale)):
        try:
            scale = matched(scale, layout).load()
        except IsotropeError as error:
            raise IsotropeError(
                f"The scale does not match the features. {error.cause}",
                *error.remedies,
                place=error.place,
            ) from error
    elif np.ma.isMaskedArray(scale):
        scale = np.ma.filled(scale.astype(np.float64), np.nan)
    given = backend_of(scale).to_numpy(scale)
    if given.dtype.kind not in "iuf":
        raise IsotropeError(
            f"The scale holds values of type {given.dtype}.", 'Give numbers, "std" or "maxabs".'
        )
    is_flat = given.size == layout.size == max(given.shape, default=0)
    try:
        shaped = given if is_flat else np.broadcast_to(given, (1, *layout.shape))
    except ValueError:
        raise IsotropeError(
            f"The scale has shape {given.shape}, and the samples have shape {layout.shape}.",
            "Give one number for each feature, or a shape that broadcasts to the samples': for "
            "one number per row of a grid, that is scale[:, None].",
        ) from None
    return shaped.astype(np.float64).ravel()
