"""`scale=array`: from the caller's numbers to one divisor for each feature."""

from dataclasses import replace
from typing import Any

import numpy as np

from isotrope._backends import Floats, backend_of
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import SCALES, Options, check_choice
from isotrope._core.rows import Rows
from isotrope._io.containers.frames import is_frame, sample_rows
from isotrope._io.matching import matched


def with_scale(options: Options, scale: Any) -> Options:
    """Return the options with the argument `scale` in them. Its numbers travel in the request."""
    is_array = not isinstance(scale, str | bool | None)
    if not is_array:
        check_choice("scale", scale, (None, *SCALES))
    return replace(options, scale="given" if is_array else scale)


def scale_for(layout: Layout, scale: Any) -> Floats:
    """Return the flat divisors. Labels are matched by name, and other shapes are broadcast."""
    if layout.dims and hasattr(scale, "dims"):
        from isotrope._io.containers.xarrays import spread_over

        scale = spread_over(scale, layout, "scale")
    elif layout.names and (isinstance(scale, Rows) or is_frame(scale) or sample_rows(scale)):
        try:
            scale = matched(scale, layout).load()
        except IsotropeError as error:
            cause = f"The scale does not match the features. {error.cause}"
            raise IsotropeError(cause, *error.remedies, place=error.place) from error
    elif np.ma.isMaskedArray(scale):
        scale = np.ma.filled(scale.astype(np.float64), np.nan)
    given = backend_of(scale).to_numpy(scale)
    if given.dtype.kind not in "iuf":
        raise IsotropeError(
            f'scale holds values of type {given.dtype}. Give numbers, "std" or "maxabs".'
        )
    is_flat = given.size == layout.size == max(given.shape, default=0)
    try:
        shaped = given if is_flat else np.broadcast_to(given, (1, *layout.shape))
    except ValueError:
        raise IsotropeError(
            f"scale (--scale) has shape {given.shape}, and the samples have shape {layout.shape}.\n"
            "Give one number for each feature, or a shape that broadcasts to the samples': for "
            "one number per row of a grid, that is scale[:, None]."
        ) from None
    return shaped.astype(np.float64).ravel()
