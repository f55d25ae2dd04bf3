"""From a caller's arguments to one `Request`, before the data are read."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isotrope._backends import ROUNDOFF_32, Floats, output_type
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.memory import free_memory
from isotrope._base.options import Missing, Options, check_shape, parse_memory
from isotrope._base.request import Request
from isotrope._base.threads import threads_for
from isotrope._core.adapters import check_weights
from isotrope._core.device import backend_for, moved
from isotrope._core.empty import Resumable
from isotrope._core.missing import prepare
from isotrope._core.rows import FEATURES_ONLY, Rows, rows_per_block
from isotrope._core.scatter_matrix import Scatter
from isotrope._io.containers.frames import in_row_order
from isotrope._io.recognise import rows_along
from isotrope._io.square import refuse_matrix_as_samples
from isotrope._io.storage.change_detection import unchanged
from isotrope._solvers.fit_data import FitData

# Up to this many features, a d × d matrix is cheap whatever the number of rows turns out to be.
_ALWAYS_TALL = 512
# Asking the system how much memory is free takes longer than a fit that needs less than this.
_SURELY_FREE = 1 << 26
# The passes around a product cost about this many multiplications for each value.
_COST_OF_A_VALUE = 100


def weighted_rows(
    data: Any,
    sample_weight: ArrayLike | None,
    options: Options,
    missing: Missing | None,
    axis: int | str | None = None,
) -> tuple[Rows, Floats | None, Options]:
    """Open the data, match the weights to them, and settle what is done about missing cells."""
    rows = rows_along(data, axis)
    if rows.layout.names:
        refuse_matrix_as_samples(data, rows)
    rows, weights = rows.with_columns(FEATURES_ONLY), None
    if sample_weight is not None:
        sample_weight = rows.container.in_row_order(sample_weight, "sample_weight")
        weights = check_weights(in_row_order(sample_weight, data, "sample_weight"), rows)
    if missing := missing or rows.schema.missing:
        options = replace(options, missing=missing)
    return rows, weights, options


def rows_to_fit(
    source: Rows,
    options: Options,
    weights: Floats | None,
    solver: str,
    memory: float | str | None,
    device: Any,
    *,
    summarising: bool = False,
) -> FitData:
    """Describe the fit of some rows, or else the one pass that makes `Moments` of them."""
    backend = source.backend if device is None else backend_for(device, source)
    d, k = source.layout.size, options.n_components
    n_rows = n_counted = source.n_rows
    if weights is not None:
        n_rows, n_counted = len(weights), max(len(weights), round(weights.sum()))
    elif n_rows is None and source.repeatable and solver == "gram":
        n_rows = n_counted = _count(source, math.inf)
    elif n_rows is None and source.repeatable and not source.distributed and d > _ALWAYS_TALL:
        n_rows = n_counted = _count(source, d)
    n_axes = 0
    if not summarising:
        if weights is not None and not weights.any():
            raise IsotropeError("Every sample_weight is zero. Give at least two rows some weight.")
        check_shape(options, n_counted, d)
        n_axes = min(n_counted or 0, d) if k is None else k if isinstance(k, int) else 0

    # Weights and missing cells make a copy of wide data, which is read by columns.
    as_stored = weights is None and options.missing == "error"
    in_place = backend is source.backend and (as_stored or (n_rows or 0) >= d)
    is_small = (
        n_rows is not None
        and 300 * max(n_rows, n_axes, d * (options.whiten == "cholesky")) * d < _SURELY_FREE
    )
    has_kernels = weights is None and (source.dtype.char in "efdbB" or source.density is not None)
    kernels, threads = backend.kernels if has_kernels else None, 1
    is_viewed = as_stored and isinstance(source.matrix, np.ndarray)
    needs_no_copy = kernels is not None and is_viewed and d <= 64
    if not is_small and not backend.is_parallel:
        is_quick = n_rows is not None and source.resident and source.density is None
        threads = threads_for(
            n_rows * d * (min(n_rows, d) + _COST_OF_A_VALUE) if n_rows and is_quick else None,
            has_kernels=kernels is not None,
        )
    request = Request(
        options,
        source.layout,
        solver,
        memory=_SURELY_FREE
        if (is_small or needs_no_copy) and memory is None
        else _memory_limit(memory),
        n_rows=n_rows,
        narrow=output_type(source.dtype) == np.float32,
        n_axes=n_axes,
        repeatable=source.repeatable and not summarising,
        resident=source.resident and in_place,
        itemsize=source.dtype.itemsize,
        density=source.density,
        threads=threads,
        block_values=backend.block_values,
        is_viewed=is_viewed,
        kernels=kernels,
    )
    guard = nullcontext() if source.matrix is not None else unchanged(source)
    if not source.repeatable:
        source = Resumable(source, drops=options.missing == "drop")
    if as_stored and backend is source.backend:
        return FitData(request, source, guard)
    return FitData(
        request, source, guard, lambda rows: moved(prepare(rows, weights, options.missing), backend)
    )


def moments_to_fit(
    scatter: Scatter, layout: Layout, options: Options, solver: str, memory: float | str | None
) -> FitData:
    """Describe the fit of moments that were gathered already."""
    columns, limit = scatter.columns, _memory_limit(memory)
    n_rows = max(columns.n_rows, round(columns.weight))
    check_shape(options, n_rows, layout.size, columns.n_dropped)
    narrow = columns.roundoff >= ROUNDOFF_32
    request = Request(options, layout, solver, limit, n_rows, narrow, summarised=True)
    return FitData(request, scatter)


def _memory_limit(memory: float | str | None) -> int:
    if memory is not None:
        return parse_memory(memory)
    # Rounded down to four bits, so that the same job makes the same request again.
    free = free_memory()
    spare = max(free.bit_length() - 4, 0)
    return free >> spare << spare


def _count(rows: Rows, limit: float) -> int | None:
    """Return the number of rows, or None if there are at least `limit`."""
    count = 0
    for block in rows.blocks(int(min(rows_per_block(rows), limit))):
        count += block.values.shape[0]
        if count >= limit:
            return None
    return count
