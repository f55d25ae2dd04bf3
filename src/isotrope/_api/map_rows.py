"""Run a `Map` over the blocks of any source, on all cores."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from isotrope._backends import DENSE, Array, backend_of, is_tensor, output_type
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import Missing
from isotrope._base.threads import threads_for
from isotrope._core.device import allocate
from isotrope._core.missing import excuse_non_finite
from isotrope._core.preprocess import Preprocess
from isotrope._core.quantise import stored_type
from isotrope._core.rows import Block, Rows
from isotrope._core.sample_grid import Grid
from isotrope._core.scan import scan
from isotrope._io.target import check_target_shape

if TYPE_CHECKING:
    from isotrope._api.map import Map

_BLOCK_VALUES, _BLOCK_ROWS, _FEWEST_ROWS = 1 << 20, 4096, 16
_LONGEST_VIEW = 8
# A piece stays in a core's cache from its shift to its check, yet is long enough for full speed.
_PIECE_VALUES, _PIECE_ROWS = 1 << 18, 512
_DEFAULT_MEMORY = 1 << 28


def collect(mapping: "Map", out: Array | None, preprocess: Preprocess, rows: Rows) -> Array:
    """Return the results as one array, which is `out` if that is given."""
    if out is None and rows.n_rows is None:
        parts = [allocate(rows, (0, mapping.target.size), mapping.output_type(rows.dtype))]
        run(mapping, rows, preprocess, None, lambda block: parts.append(block.values), None)
        return backend_of(parts[0]).concatenate(parts).reshape(-1, *mapping.target.shape)
    if out is None:
        shape = (rows.n_rows or 0, *mapping.target.shape)
        out = allocate(rows, shape, mapping.output_type(rows.dtype))
    _check_target(mapping, out, rows.n_rows)
    filled_rows = [0]

    def count(block: Block) -> None:
        filled_rows[0] = block.start + len(block.values)

    run(mapping, rows, preprocess, out, count, None)
    _check_target(mapping, out, filled_rows[0])
    return out


def write_in_layout(mapping: "Map", out: Array, rows: Rows) -> Array:
    """Write the results into an array that has the layout of the data."""
    room, written = math.prod(getattr(out, "shape", ())) // mapping.target.size, 0

    def checked_grid(n_rows: int) -> Grid:
        grid = rows.schema.grid or Grid(1, ())  # A stream can change it.
        shape = grid.shape(n_rows, mapping.target.shape)
        _check_target(mapping, out, shape[0], Layout(shape[1:]))
        return grid

    def take(block: Block) -> None:
        nonlocal written
        written += len(block.values)
        samples = block.values.reshape(-1, *mapping.target.shape)
        for box, piece in checked_grid(max(room, written)).pieces(samples, block.start):
            if is_tensor(out):
                backend_of(out).assign(out[box], piece)
            else:
                out[box] = backend_of(piece).to_numpy(piece)

    checked_grid(room if rows.n_rows is None else rows.n_rows)
    mapping.stream(rows, take)
    checked_grid(written)
    return out


def _check_target(
    mapping: "Map", out: Array, n_rows: int | None, layout: Layout | None = None
) -> None:
    types = (stored_type(mapping.codes[0]).name,) if mapping.codes else ("float32", "float64")
    check_target_shape(out, n_rows, layout or mapping.target, types)


def run(
    mapping: "Map",
    rows: Rows,
    preprocess: Preprocess,
    out: Array | None,
    take: Callable[[Block], object],
    memory: int | None,
) -> None:
    """Pass `take` each block's results in order, having written them to `out` if it is given."""
    source = preprocess.applied(rows)
    widths = mapping.affine.n_in + mapping.affine.n_out
    is_plain = rows.backend is DENSE and rows.density is None
    cost = None
    if is_plain and source.resident and rows.n_rows is not None:
        cost = rows.n_rows * (mapping.affine.n_in * mapping.affine.n_out * 2 + 32 * widths)
    workers = threads_for(cost, has_kernels=rows.backend.kernels is not None)
    affordable = (memory or _DEFAULT_MEMORY) // (24 * widths * workers)
    # Decoding a column of vectors takes several times the block's own memory.
    usual = _BLOCK_ROWS // 4 if rows.schema.vector_name else _BLOCK_ROWS
    size = max(_FEWEST_ROWS, min(max(_BLOCK_VALUES // 2 // widths, usual), affordable))
    if memory is None:
        size = max(size, rows.backend.block_values // widths)
    piece = size
    if is_plain:
        piece = min(size, max(_PIECE_ROWS, _PIECE_VALUES // widths))
    if source.resident and out is not None:
        # These blocks are views, so long ones cost no memory and spare the threads' handling.
        size *= max(1, min(_LONGEST_VIEW, len(out) // (16 * workers * size)))
        size = min(size, max(_FEWEST_ROWS, -(-len(out) // workers)))
    work = partial(_map_block, mapping, rows, preprocess.missing, out, piece)
    scan(source, work, take, size=size, workers=workers, task="Transforming")


def _map_block(
    mapping: "Map", rows: Rows, missing: Missing, out: Array | None, piece: int, block: Block
) -> Block:
    backend, n_rows = backend_of(block.values), block.values.shape[0]
    # A stream's type can widen as it goes.
    working, output = output_type(rows.dtype), mapping.output_type(rows.dtype)
    target = None if out is None else out[block.start : block.start + n_rows]
    if target is not None and len(target) < n_rows:
        _check_target(mapping, out, block.start + n_rows)
    view = None if target is None else backend.flat_view(target, output)
    result = backend.empty((n_rows, mapping.target.size), output) if view is None else view
    apply, finite = mapping.applier(backend, working), True
    for start in range(0, n_rows, piece):
        part = result[start : start + piece]
        finite &= apply(backend.row_range(block.values, start, start + piece), part)
    if not finite:
        failed = ~np.isfinite(backend.to_numpy(result)).all(axis=1)
        incomplete = excuse_non_finite(rows, block, failed, missing)
        if output.kind != "f":
            raise _no_integer_error(block, incomplete)
    if len(mapping.blank) and output.kind == "f":
        result[:, mapping.blank] = np.nan
    if view is None and target is not None:
        writer = backend_of(target) if is_tensor(target) else backend
        writer.assign(target, result.reshape(target.shape))
    return Block(result, block.start, block.carried)


def _no_integer_error(block: Block, incomplete: Array) -> IsotropeError:
    if not len(incomplete):
        return IsotropeError(
            f"A result from row {block.start} on is too large to be computed.\n"
            "Correct that row or leave it out. Input in float64 has the widest range."
        )
    return IsotropeError(
        f"Row {block.start + incomplete[0]} has a missing cell, and integers and bits have no NaN "
        "to stand for it.\nLeave such rows out first, fill them in with --missing mean "
        '(missing="mean"), or use the dtype float16.'
    )
