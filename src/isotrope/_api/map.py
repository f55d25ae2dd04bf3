"""`Map`: all that is done to a sample, and how that is run over the blocks of any source."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from isotrope._backends import DENSE, Array, Backend, Floats, backend_of, is_tensor, output_type
from isotrope._backends.affine import Affine
from isotrope._backends.compiled import TYPES, Apply
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import FLOATING_POINT, Layout
from isotrope._base.options import Dtype
from isotrope._base.threads import threads_for
from isotrope._core import quantise
from isotrope._core.missing import excuse_non_finite, missing_policy
from isotrope._core.preprocess import Preprocess
from isotrope._core.quantise import BITS, Levels, code_layout, named_type, stored_type
from isotrope._core.rows import NO_FEATURES, Block, Results, Rows, restore
from isotrope._core.sample_grid import Grid
from isotrope._core.scan import scan
from isotrope._io.matching import batch_of_one, matched
from isotrope._io.target import check_target_shape, refuse_unsafe_target

_BLOCK_VALUES, _BLOCK_ROWS, _FEWEST_ROWS, _LONGEST_VIEW = 1 << 19, 4096, 16, 8
# A piece stays in a core's cache from its shift to its codes, yet is long enough for full speed.
_PIECE_VALUES, _PIECE_ROWS = 1 << 18, 576
_DEFAULT_MEMORY, _MOST_REMEMBERED = 1 << 28, 256


@dataclass(eq=False)
class Map:
    """A map from samples of one layout to another: `affine`, then unit length, then `codes`.

    Applying, exporting and the torch layer all read this one value. `preprocess` comes first; under
    "drop", a row with a missing cell keeps its place and gives NaN. So do the `blank` outputs.
    A map back decodes its `source_codes` first.
    """

    affine: Affine
    source: Layout
    target: Layout
    preprocess: Preprocess
    blank: Array = field(default_factory=NO_FEATURES.view)
    normalize: bool = False
    codes: tuple[Dtype, Levels] | None = None
    source_codes: tuple[Dtype, Levels] | None = None
    # What is made on demand: appliers and related maps, and the calls for arrays of one block.
    _made: dict[Any, Any] = field(default_factory=dict, init=False)
    _calls: dict[Any, tuple[Any, ...]] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": {}, "_calls": {}}

    def encoded(self, dtype: Dtype, levels: Levels) -> "Map":
        """Return the map with outputs of this type."""
        if (encoder := self._made.get(dtype := named_type(dtype))) is None:
            target = code_layout(self.target, dtype, levels)
            encoder = self._made[dtype] = replace(self, target=target, codes=(dtype, levels))
        return encoder

    def decoding(self, dtype: Dtype, levels: Levels) -> "Map":
        """Return the map from outputs of this type."""
        if (dtype := named_type(dtype)) == "bit":
            raise IsotropeError(
                "Bits keep only the signs of the outputs, so they cannot be mapped back.",
                Remedy("Reconstruct the samples themselves, or encode them with", dtype="int4"),
            )
        if BITS[dtype] > 8:
            return self
        source = code_layout(self.source, dtype, levels)
        preprocess = replace(self.preprocess, empty=NO_FEATURES)  # Codes hold no NaN.
        return replace(self, source=source, preprocess=preprocess, source_codes=(dtype, levels))

    @property
    def gives_integers(self) -> bool:
        return self.codes is not None and BITS[self.codes[0]] <= 8

    def linear(self) -> "Map":
        """Return the map without unit length and codes."""
        if not (self.normalize or self.codes):
            return self
        linear: Map = self._made.setdefault("linear", replace(self, normalize=False, codes=None))
        return linear

    def blank_row(self) -> Floats | None:
        """Return what to add to a row of results to make the `blank` ones NaN, if any can be."""
        if not len(self.blank) or self.gives_integers:
            return None
        return np.where(np.isin(np.arange(self.affine.n_out), self.blank), np.nan, 0.0)

    def output_type(self, given: np.dtype[Any]) -> np.dtype[Any]:
        """Return the type of the results for samples of the `given` type."""
        return output_type(given) if self.codes is None else stored_type(self.codes[0])

    def __call__(self, data: Any, out: Array | None = None) -> Any:
        """Map one sample or a batch, and return the result in the same kind of container."""
        if type(data) is np.ndarray and out is None:
            if call := self._calls.get((data.dtype, data.shape)) or self._call_for(data):
                apply, dtype, flat_shape, shape = call
                result = np.empty(flat_shape, dtype)
                # A result that is not finite is made again below, which finds the cause.
                if apply(data if shape is None else data.reshape(flat_shape[0], -1), result):
                    return result if shape is None else result.reshape(shape)
        elif is_tensor(data) and data.requires_grad:
            from isotrope._api.gradient import with_gradient

            return with_gradient(self, data, out)
        if out is not None:
            refuse_unsafe_target(out, data)
        if (batch := batch_of_one(data, self.source)) is not None:
            result = self(batch, None if out is None else out[None])
            return result[0] if out is None else out
        rows = matched(data, self.source)
        mapping = self._for_rows(rows)
        if out is not None:
            # A slice of any other target, such as an HDF5 dataset, is a copy.
            in_place = rows.schema.grid is None and (isinstance(out, np.ndarray) or is_tensor(out))
            return (mapping._collect if in_place else mapping._write_in_layout)(rows, out)
        return restore(rows, Results(mapping._collect, self.target, self.output_type(rows.dtype)))

    def stream(
        self, rows: Rows, take: Callable[[Block], object], memory: int | None = None
    ) -> None:
        """Pass `take` each block's results, in order, for rows that `matched` returned."""
        self._for_rows(rows)._run(rows, take, None, memory)

    def _for_rows(self, rows: Rows) -> "Map":
        missing = missing_policy(rows, self.preprocess.missing)
        if missing == self.preprocess.missing:
            return self
        return replace(self, preprocess=replace(self.preprocess, missing=missing))

    def _applier(self, backend: Backend, working: np.dtype[Any]) -> Apply:
        if (apply := self._made.get((backend, working))) is None:
            affine = self.affine
            if not self._needs_edit and (fill := self.preprocess.fill) is not None:
                affine = replace(affine, fill=fill)
            apply = backend.applier(affine, working)
            if self.source_codes:
                apply = quantise.with_decoding(apply, *self.source_codes)
            elif self.normalize or self.codes:
                is_folded = backend.keeps_zeros
                zero = affine.output_at_shift(working, is_folded) if self.normalize else None
                apply = quantise.with_steps(apply, backend, working, affine.n_out, zero, self.codes)
            self._made[backend, working] = apply
        return apply

    @property
    def _needs_edit(self) -> bool:
        """Whether blocks need more than the constant fill that an applier does itself."""
        return self.preprocess.missing == "iterative" or len(self.preprocess.empty) > 0

    def _call_for(self, data: Any) -> tuple[Any, ...]:
        """Prepare the map of an array that is one block, which needs no reader and no threads."""
        batch = data.shape[: data.ndim - len(self.source.shape)]
        n_rows = math.prod(batch)
        # `matched` checks pixels whose type does not show that they have the model's depth.
        depth = "8-bit" if data.dtype == np.uint8 else FLOATING_POINT * (data.dtype.kind == "f")
        is_taken = data.dtype in TYPES and self.source.depth in (None, depth)
        is_batch = len(batch) < 2 and self.source.position_in(data.shape) == len(batch)
        if not (n_rows and is_taken and is_batch) or len(self.blank) or len(self.preprocess.empty):
            return ()
        is_tiny = data.size * self.target.size <= _PIECE_VALUES
        if (backend := DENSE if is_tiny else DENSE.for_one_block(n_rows, self.affine)) is None:
            return ()
        is_flat = data.ndim == 2 and len(batch) == len(self.target.shape) == 1
        if len(self._calls) > _MOST_REMEMBERED:
            self._calls.clear()
        self._calls[data.dtype, data.shape] = call = (
            self._applier(backend, output_type(data.dtype)),
            self.output_type(data.dtype),
            (n_rows, self.target.size),
            None if is_flat else batch + self.target.shape,
        )
        return call

    def _collect(self, rows: Rows, out: Array | None = None) -> Array:
        """Return the results as one array, which is `out` if that is given."""
        dtype = self.output_type(rows.dtype)
        if out is None and rows.n_rows is None:
            parts = [rows.backend.empty((0, self.target.size), dtype)]
            self._run(rows, lambda block: parts.append(block.values))
            return backend_of(parts[0]).concatenate(parts).reshape(-1, *self.target.shape)
        if out is None:
            out = rows.backend.empty((rows.n_rows or 0, *self.target.shape), dtype)
        self._check_target(out, rows.n_rows)
        lengths: list[int] = []
        self._run(rows, lambda block: lengths.append(len(block.values)), out)
        self._check_target(out, sum(lengths))
        return out

    def _write_in_layout(self, rows: Rows, out: Array) -> Array:
        """Write the results into an array that has the layout of the data."""
        room, written = math.prod(getattr(out, "shape", ())) // self.target.size, 0

        def checked_grid(n_rows: int) -> Grid:
            grid = rows.schema.grid or Grid(1, ())  # A stream can change it.
            shape = grid.shape(n_rows, self.target.shape)
            self._check_target(out, shape[0], Layout(shape[1:]))
            return grid

        def take(block: Block) -> None:
            nonlocal written
            written += len(block.values)
            samples = block.values.reshape(-1, *self.target.shape)
            for box, piece in checked_grid(max(room, written)).pieces(samples, block.start):
                if is_tensor(out):
                    backend_of(out).assign(out[box], piece)
                else:
                    out[box] = backend_of(piece).to_numpy(piece)

        checked_grid(room if rows.n_rows is None else rows.n_rows)
        self._run(rows, take)
        checked_grid(written)
        return out

    def _check_target(self, out: Any, n_rows: int | None, layout: Layout | None = None) -> None:
        types = (stored_type(self.codes[0]).name,) if self.codes else ("float32", "float64")
        check_target_shape(out, n_rows, layout or self.target, types)

    def _run(
        self,
        rows: Rows,
        take: Callable[[Block], object],
        out: Array | None = None,
        memory: int | None = None,
    ) -> None:
        """Pass `take` each block's results in order, having written them to any `out`."""
        widths, cost = self.affine.n_in + self.affine.n_out, None
        is_plain = rows.backend is DENSE and rows.density is None
        if is_plain and rows.resident and rows.n_rows is not None:
            cost = rows.n_rows * self.affine.cost
        workers = threads_for(cost, has_kernels=rows.backend.kernels is not None)
        affordable = (memory or _DEFAULT_MEMORY) // (24 * widths * workers)
        # Decoding a column of vectors takes several times the block's own memory.
        usual = _BLOCK_ROWS // 4 if rows.schema.vector_name else _BLOCK_ROWS
        size = max(_FEWEST_ROWS, min(max(_BLOCK_VALUES // widths, usual), affordable))
        if memory is None:
            size = max(size, rows.backend.block_values // widths)
        # BLAS packs a large matrix again for each piece, so those pieces are longer.
        piece = max(_PIECE_ROWS, _PIECE_VALUES // widths, min(self.affine.n_in, self.affine.n_out))
        piece = min(size, piece) if is_plain else size
        if rows.resident and out is not None and not self._needs_edit:
            # These blocks are views, so long ones cost no memory and spare the threads' handling.
            size *= max(1, min(_LONGEST_VIEW, len(out) // (16 * workers * size)))
            size = min(size, max(_FEWEST_ROWS, -(-len(out) // workers)))
        # The lock belongs to this run, so that a forked process cannot inherit it while it is held.
        work = partial(self._map_block, rows, out, piece, threading.Lock())
        scan(rows.as_stored(), work, take, size=size, workers=workers, task="Transforming")

    def _map_block(
        self, rows: Rows, out: Array | None, piece: int, preparing: threading.Lock, block: Block
    ) -> Block:
        if self._needs_edit:
            block = self.preprocess(rows, block)
        backend, n_rows = backend_of(block.values), block.values.shape[0]
        # A stream's type can widen as it goes.
        working, output = output_type(rows.dtype), self.output_type(rows.dtype)
        target = None if out is None else out[block.start : block.start + n_rows]
        if target is not None and len(target) < n_rows:
            self._check_target(out, block.start + n_rows)
        view = None if target is None else backend.flat_view(target, output)
        result = backend.empty((n_rows, self.target.size), output) if view is None else view
        with preparing:  # Each thread would otherwise make its own copy of the matrices.
            apply, finite = self._applier(backend, working), True
        for start in range(0, n_rows, piece):
            part = result[start : start + piece]
            finite &= apply(backend.row_range(block.values, start, start + piece), part)
        if not finite:
            self._excuse(rows, self.preprocess(rows, block), result, has_nan=output.kind == "f")
        if len(self.blank) and output.kind == "f":
            result[:, self.blank] = np.nan
        if view is None and target is not None:
            writer = backend_of(target) if is_tensor(target) else backend
            writer.assign(target, result.reshape(target.shape))
        return Block(result, block.start, block.carried)

    def _excuse(self, rows: Rows, block: Block, result: Array, *, has_nan: bool) -> None:
        """Make the results of dropped rows all NaN, and refuse any other that is not finite."""
        failed = ~np.isfinite(backend_of(result).to_numpy(result)).all(axis=1)
        incomplete = excuse_non_finite(rows, block, failed, self.preprocess.missing)
        if has_nan:
            result[incomplete] = np.nan
        elif len(incomplete):
            raise IsotropeError(
                f"Row {block.start + incomplete[0]} has a missing cell, and integers and bits have "
                "no NaN to stand for it.",
                Remedy("Leave such rows out first, or fill them in with", missing="mean"),
                Remedy("Or keep the NaN with", dtype="float16"),
            )
        else:
            raise IsotropeError(
                f"A result from row {block.start} on is too large to be computed.",
                "Correct that row or leave it out. Input in float64 has the widest range.",
            )
