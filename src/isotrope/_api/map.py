"""`Map`: all that is done to a sample, and how it is run over any source on all cores."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from isotrope._api.codes import code_layout, named_type
from isotrope._arrays import DENSE, Array, Floats, Library, is_tensor, library_of, output_type
from isotrope._arrays.affine import Affine
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import Dtype, Missing
from isotrope._base.threads import threads_for
from isotrope._math.quantise import (
    BITS,
    Levels,
    decode,
    encode,
    stored_type,
    unit_length,
)
from isotrope._passes.scan import scan
from isotrope._rows.contract import NO_FEATURES, Block, Rows
from isotrope._rows.device import allocate
from isotrope._rows.grid import Grid
from isotrope._rows.missing import Filling, excuse_non_finite
from isotrope._sources.matching import batch_of_one, matched
from isotrope._sources.target import check_target_shape, refuse_unsafe_target

_BLOCK_VALUES, _BLOCK_ROWS, _FEWEST_ROWS = 1 << 20, 4096, 16
_LONGEST_VIEW, _ONE_THREAD_COST, _MOST_QUICK_ROUTES = 8, 1 << 24, 256
# A piece stays in a core's cache from its shift to its check, yet is long enough for full speed.
_PIECE_VALUES, _PIECE_ROWS = 1 << 18, 512
_DEFAULT_MEMORY = 1 << 28
_PREPARING = threading.Lock()


@dataclass(frozen=True, eq=False)
class Map:
    """A map from samples of one layout to another: `affine`, then unit length, then `codes`.

    Applying, exporting and the torch layer all read this one value. `filling` comes first; under
    "drop", a row with a missing cell keeps its place and gives NaN. So do the `blank` outputs.
    A map back decodes its `source_codes` first.
    """

    affine: Affine
    source: Layout
    target: Layout
    filling: Filling
    blank: Array = field(default_factory=NO_FEATURES.view)
    normalize: bool = False
    codes: tuple[Dtype, Levels] | None = None
    source_codes: tuple[Dtype, Levels] | None = None
    _appliers: dict[Any, Callable[[Array, Array], bool]] = field(default_factory=dict, init=False)
    _quick_routes: dict[Any, tuple[Any, ...]] = field(default_factory=dict, init=False)
    _encoders: dict[Dtype, "Map"] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_appliers": {}, "_encoders": {}, "_quick_routes": {}}

    def normalized(self) -> "Map":
        """Return the map with outputs of unit length."""
        # A folded shift leaves rounding that unit length would magnify in short rows.
        return replace(self, affine=replace(self.affine, shift_can_fold=False), normalize=True)

    def encoded(self, dtype: Dtype, levels: Levels) -> "Map":
        """Return the map with outputs of this type."""
        dtype = named_type(dtype)
        if dtype not in self._encoders:
            target = code_layout(self.target, dtype)
            self._encoders[dtype] = replace(self, target=target, codes=(dtype, levels))
        return self._encoders[dtype]

    def decoding(self, dtype: Dtype, levels: Levels) -> "Map":
        """Return the map from outputs of this type."""
        if (dtype := named_type(dtype)) == "bit":
            raise IsotropeError(
                "Bits keep only the signs of the outputs, so they cannot be mapped back.\n"
                "Use the dtype int4 or a wider one, or reconstruct the samples themselves."
            )
        if BITS[dtype] > 8:
            return self
        source = code_layout(self.source, dtype)
        filling = replace(self.filling, empty=NO_FEATURES)  # Codes hold no NaN.
        return replace(self, source=source, filling=filling, source_codes=(dtype, levels))

    def blank_row(self) -> Floats | None:
        """Return what to add to a row of results to make the `blank` ones NaN, if any can be."""
        if not len(self.blank) or (self.codes and BITS[self.codes[0]] <= 8):
            return None
        return np.where(np.isin(np.arange(self.affine.n_out), self.blank), np.nan, 0.0)

    def output_type(self, given: np.dtype[Any]) -> np.dtype[Any]:
        """Return the type of the results for samples of the `given` type."""
        return output_type(given) if self.codes is None else stored_type(self.codes[0])

    def __call__(self, data: Any, out: Array | None = None) -> Any:
        """Map one sample or a batch, and return the result in the same kind of container."""
        if type(data) is np.ndarray and out is None and (result := self._quickly(data)) is not None:
            return result
        if out is not None:
            refuse_unsafe_target(out, data)
        if (batch := batch_of_one(data, self.source)) is not None:
            result = self(batch, None if out is None else out[None])
            return result[0] if out is None else out
        rows = matched(data, self.source)
        if out is not None and rows.origin.grid is not None:
            return self._scatter(out, rows)
        if out is not None:
            return self._collect(out, self.filling.for_rows(rows), rows)
        compute = partial(self._collect, None, self.filling.for_rows(rows))
        return rows.map(compute, self.target, self.output_type(rows.dtype))

    def stream(
        self, rows: Rows, take: Callable[[Block], object], memory: int | None = None
    ) -> None:
        """Pass `take` each block's results, in order, for rows that `matched` returned."""
        self._run(rows, self.filling.for_rows(rows), None, take, memory)

    def _quickly(self, data: Array) -> Array | None:
        """Map a few rows with none of the machinery for many; None if it is needed."""
        if (route := self._quick_routes.get((data.dtype, data.shape))) is None:
            if len(self._quick_routes) > _MOST_QUICK_ROUTES:
                self._quick_routes.clear()
            route = self._quick_routes[data.dtype, data.shape] = self._quick_route(data)
        if not route:
            return None
        apply, n_rows, shape, dtype = route
        result = np.empty(shape, dtype)
        with np.errstate(all="ignore"):
            is_finite = apply(data.reshape(n_rows, -1), result.reshape(n_rows, -1))
        return result if is_finite else None

    def _quick_route(self, data: Array) -> tuple[Any, ...]:
        """Return the applier, the rows, and the result's shape and type; else nothing."""
        batch = data.shape[: data.ndim - len(self.source.shape)]
        is_small = 0 < data.size * (self.target.size + 32) <= _ONE_THREAD_COST
        is_plain = data.dtype.char in "fdeB" and data.dtype.isnative
        if not (is_small and is_plain) or len(self.blank) or len(self.filling.empty):
            return ()
        if self.source.position_in(data.shape) != len(batch) or len(batch) > 1:
            return ()
        apply = self._applier(DENSE, output_type(data.dtype))
        return apply, math.prod(batch), batch + self.target.shape, self.output_type(data.dtype)

    def _applier(self, library: Library, output: np.dtype[Any]) -> Callable[[Array, Array], bool]:
        if (apply := self._appliers.get((library, output))) is not None:
            return apply
        with _PREPARING:  # Each thread would otherwise make its own copy of the matrices.
            if (apply := self._appliers.get((library, output))) is None:
                apply = library.applier(self.affine, output)
                if self.normalize or self.codes or self.source_codes:
                    zero = self.affine.output_at_shift(output) if self.normalize else 0.0
                    apply = partial(self._with_steps, apply, library, output, zero)
                self._appliers[library, output] = apply
        return apply

    def _with_steps(
        self,
        apply_affine: Callable[[Array, Array], bool],
        library: Library,
        working: np.dtype[Any],
        zero: float,
        values: Array,
        out: Array,
    ) -> bool:
        if self.source_codes:
            decoded = decode(values, *self.source_codes)
            return apply_affine(decoded, out) and library.all_finite(values)
        results = library.empty((values.shape[0], self.affine.n_out), working)
        is_finite = apply_affine(values, results)
        if self.normalize:
            results = unit_length(results, zero)
        library.assign(out, results if self.codes is None else encode(results, *self.codes))
        # float16 and float32 can overflow where the working type did not.
        return is_finite and library.all_finite(out)

    def _collect(self, out: Array | None, filling: Filling, rows: Rows) -> Array:
        if out is None and rows.n_rows is None:
            parts = [allocate(rows, (0, self.target.size), self.output_type(rows.dtype))]
            self._run(rows, filling, None, lambda block: parts.append(block.values), None)
            return library_of(parts[0]).concatenate(parts).reshape(-1, *self.target.shape)
        if out is None:
            shape = (rows.n_rows or 0, *self.target.shape)
            out = allocate(rows, shape, self.output_type(rows.dtype))
        self._check_target(out, rows.n_rows)
        filled_rows = [0]

        def count(block: Block) -> None:
            filled_rows[0] = block.start + len(block.values)

        self._run(rows, filling, out, count, None)
        self._check_target(out, filled_rows[0])
        return out

    def _scatter(self, out: Array, rows: Rows) -> Array:
        """Write the results into an array that has the layout of the data."""
        room, written = math.prod(getattr(out, "shape", ())) // self.target.size, 0

        def checked_grid(n_rows: int) -> Grid:
            grid = rows.origin.grid or Grid(1, ())  # A stream can change it.
            shape = grid.shape(n_rows, self.target.shape)
            self._check_target(out, shape[0], Layout(shape[1:]))
            return grid

        def take(block: Block) -> None:
            nonlocal written
            written += len(block.values)
            samples = block.values.reshape(-1, *self.target.shape)
            for box, piece in checked_grid(max(room, written)).pieces(samples, block.start):
                if is_tensor(out):
                    library_of(out).assign(out[box], piece)
                else:
                    out[box] = library_of(piece).to_numpy(piece)

        checked_grid(room if rows.n_rows is None else rows.n_rows)
        self.stream(rows, take)
        checked_grid(written)
        return out

    def _check_target(self, out: Array, n_rows: int | None, layout: Layout | None = None) -> None:
        types = (stored_type(self.codes[0]).name,) if self.codes else ("float32", "float64")
        check_target_shape(out, n_rows, layout or self.target, types)

    def _run(
        self,
        rows: Rows,
        filling: Filling,
        out: Array | None,
        take: Callable[[Block], object],
        memory: int | None,
    ) -> None:
        source = filling.applied(rows)
        widths = self.affine.n_in + self.affine.n_out
        is_plain = rows.library is DENSE and rows.density is None
        cost = None
        if is_plain and source.resident and rows.n_rows is not None:
            cost = rows.n_rows * (self.affine.n_in * self.affine.n_out * 2 + 32 * widths)
        workers = threads_for(cost, has_kernels=rows.library.kernels is not None)
        affordable = (memory or _DEFAULT_MEMORY) // (24 * widths * workers)
        # Decoding a column of vectors takes several times the block's own memory.
        usual = _BLOCK_ROWS // 2 if rows.origin.vector_name else _BLOCK_ROWS
        size = max(_FEWEST_ROWS, min(max(_BLOCK_VALUES // 2 // widths, usual), affordable))
        if memory is None:
            size = max(size, rows.library.block_values // widths)
        piece = size
        if is_plain:
            piece = min(size, max(_PIECE_ROWS, _PIECE_VALUES // widths))
        if source.resident and out is not None:
            # These blocks are views, so long ones cost no memory and spare the threads' handling.
            size *= max(1, min(_LONGEST_VIEW, len(out) // (16 * workers * size)))
            size = min(size, max(_FEWEST_ROWS, -(-len(out) // workers)))
        work = partial(self._map_block, rows, filling.missing, out, piece)
        scan(source, work, take, size=size, workers=workers, task="Transforming")

    def _map_block(
        self, rows: Rows, missing: Missing, out: Array | None, piece: int, block: Block
    ) -> Block:
        library, n_rows = library_of(block.values), block.values.shape[0]
        # A stream's type can widen as it goes.
        working, output = output_type(rows.dtype), self.output_type(rows.dtype)
        target = None if out is None else out[block.start : block.start + n_rows]
        if target is not None and len(target) < n_rows:
            self._check_target(out, block.start + n_rows)
        view = None if target is None else library.flat_view(target, output)
        result = library.empty((n_rows, self.target.size), output) if view is None else view
        apply, finite = self._applier(library, working), True
        for start in range(0, n_rows, piece):
            part = result[start : start + piece]
            finite &= apply(library.row_range(block.values, start, start + piece), part)
        if not finite:
            failed = ~np.isfinite(library.to_numpy(result)).all(axis=1)
            incomplete = excuse_non_finite(rows, block, failed, missing)
            if output.kind != "f":
                raise _no_integer_error(block, incomplete)
        if len(self.blank) and output.kind == "f":
            result[:, self.blank] = np.nan
        if view is None and target is not None:
            writer = library_of(target) if is_tensor(target) else library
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
