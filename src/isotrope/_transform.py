"""Apply an affine map to rows of any source, block by block, on all cores."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from isotrope._affine import Affine, Kernel
from isotrope._arrays import Array, Floats, Library, is_tensor, library_of, output_type
from isotrope._errors import IsotropeError
from isotrope._io.frames import sample_rows
from isotrope._io.sources import as_rows
from isotrope._layout import Layout
from isotrope._options import Missing
from isotrope._rows import Block, Rows
from isotrope._scan import NotFiniteError, refuse_infinite, scan
from isotrope._threads import allowed_threads
from isotrope._views import filled

_BLOCK_VALUES = 1 << 20
_FEWEST_ROWS = 16
_MOST_PIECES = 8
_ROWS_FOR_FULL_SPEED = 4096
_DEFAULT_MEMORY = 1 << 28


class Transform:
    """A map from samples of one layout to samples of another.

    `fills` replace missing cells under missing="mean". Under "drop", a row with a missing cell
    keeps its place and comes out as NaN.
    """

    def __init__(
        self, affine: Affine, source: Layout, target: Layout, missing: Missing, fills: Floats
    ) -> None:
        self.affine, self.source, self.target = affine, source, target
        self._missing, self._fills = missing, fills
        self._kernels: dict[tuple[Library, np.dtype[Any]], Kernel] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Transform, (self.affine, self.source, self.target, self._missing, self._fills)

    def __call__(self, data: Any, out: Array | None = None) -> Any:
        """Map one sample or a batch, and return the result in the same kind of container."""
        if type(data) is np.ndarray and out is None and (result := self._quickly(data)) is not None:
            return result
        _refuse_overlap(data, out)
        if is_tensor(out):
            from isotrope._io.tensors import check_target

            check_target(out, data)
        if self._is_one_sample(data):
            batch = data.reshape(1, -1) if hasattr(data, "tocsr") else _as_batch(data)
            result = self(batch, None if out is None else out[None])
            return result[0] if out is None else out
        rows = self.matched(sample_rows(data) if self.source.shape else None, data)
        if out is not None:
            return self._collect(out, self._policy(rows), rows)
        compute = partial(self._collect, None, self._policy(rows))
        return rows.map(compute, self.target, output_type(rows.dtype))

    def matched(self, rows: Rows | None, data: Any = None) -> Rows:
        """Return the rows with their columns matched by name, or refuse another layout."""
        rows = rows or as_rows(data)
        if self.source.names is not None:
            rows = rows.with_features(self.source.names)
        given, expected = rows.layout.shape, self.source.shape
        # A table has no way to hold a sample's shape, and a single value has none to speak of.
        flattened = len(given) == 1 and (rows.is_table or len(expected) == 0)
        # Without a row, a column of lists does not tell their length.
        unknown = rows.n_rows == 0 and rows.layout.size == 0
        if given == expected or unknown or (flattened and given[0] == self.source.size):
            return rows
        raise self._layout_error(rows)

    def stream(
        self, rows: Rows, take: Callable[[Block], object], memory: int | None = None
    ) -> None:
        """Pass `take` each block's results, in order, for rows that `matched` returned."""
        self._run(rows, self._policy(rows), None, take, memory)

    def _policy(self, rows: Rows) -> Missing:
        return rows.missing or self._missing

    def _is_one_sample(self, data: Any) -> bool:
        if isinstance(data, list | tuple) and data and np.isscalar(data[0]):
            return (len(data),) == self.source.shape and not isinstance(data[0], str)
        # A frame or a Series has labels to match, and a lazy collection has no single samples.
        is_plain = not hasattr(data, "index") or hasattr(data, "index_select")
        is_array = hasattr(data, "reshape") and is_plain and not hasattr(data, "dask")
        return is_array and tuple(data.shape) == self.source.shape

    def _quickly(self, data: Array) -> Array | None:
        """Map a few rows of floats with none of the machinery for many; None if it is needed."""
        shape, n_axes = data.shape, len(self.source.shape)
        batch = shape[: len(shape) - n_axes]
        small = 0 < data.size <= _BLOCK_VALUES and data.dtype.char in "fd" and data.dtype.isnative
        if not small or len(batch) > 1 or shape[len(batch) :] != self.source.shape:
            return None
        values, library = data.reshape(-1, self.affine.n_in), library_of(data)
        result = np.empty((len(values), self.affine.n_out), data.dtype)
        with library.arithmetic():
            self._kernel(library, data.dtype).apply(values, result)
            return result.reshape(batch + self.target.shape) if library.all_finite(result) else None

    def _kernel(self, library: Library, output: np.dtype[Any]) -> Kernel:
        if (library, output) not in self._kernels:
            self._kernels[library, output] = Kernel(self.affine, library, output)
        return self._kernels[library, output]

    def _collect(self, out: Array | None, missing: Missing, rows: Rows) -> Array:
        if out is None and rows.n_rows is None:
            parts = [rows.allocate((0, self.target.size), output_type(rows.dtype))]
            self._run(rows, missing, None, lambda block: parts.append(block.values), None)
            return library_of(parts[0]).concatenate(parts).reshape(-1, *self.target.shape)
        if out is None:
            out = rows.allocate((rows.n_rows or 0, *self.target.shape), output_type(rows.dtype))
        self._check_out(out, rows.n_rows)
        filled_rows = [0]

        def count(block: Block) -> None:
            filled_rows[0] = block.start + len(block.values)

        self._run(rows, missing, out, count, None)
        self._check_out(out, filled_rows[0])
        return out

    def _run(
        self,
        rows: Rows,
        missing: Missing,
        out: Array | None,
        take: Callable[[Block], object],
        memory: int | None,
    ) -> None:
        source = filled(rows, self._fills) if missing == "mean" else rows
        workers, widths = allowed_threads(), self.affine.n_in + self.affine.n_out
        affordable = (memory or _DEFAULT_MEMORY) // (24 * widths * workers)
        piece = max(
            _FEWEST_ROWS, min(max(_BLOCK_VALUES // 2 // widths, _ROWS_FOR_FULL_SPEED), affordable)
        )
        if memory is None:
            piece = max(piece, rows.library.block_values // widths)
        size = piece
        if source.resident and out is not None:
            # These blocks are views, so long ones cost no memory and spare the threads' handling.
            size *= max(1, min(_MOST_PIECES, len(out) // (16 * workers * piece)))
        work = partial(self._map_block, rows, missing, out, piece)
        scan(source, work, take, size=size, workers=workers, task="Transforming")

    def _map_block(
        self, rows: Rows, missing: Missing, out: Array | None, piece: int, block: Block
    ) -> Block:
        library, n_rows = library_of(block.values), block.values.shape[0]
        # A stream's type can widen as it goes.
        output = output_type(rows.dtype)
        target = None if out is None else out[block.start : block.start + n_rows]
        if target is not None and len(target) < n_rows:
            self._check_out(out, block.start + n_rows)
        view = None if target is None else library.flat_view(target, output)
        result = library.empty((n_rows, self.target.size), output) if view is None else view
        kernel, finite = self._kernel(library, output), True
        for start in range(0, n_rows, piece):
            part = result[start : start + piece]
            kernel.apply(library.row_range(block.values, start, start + piece), part)
            # Any NaN or infinity in a row reaches its output, which is the smaller one to check.
            finite &= library.all_finite(part)
        if not finite:
            _refuse_non_finite(rows, block, result, missing)
        if view is None and target is not None:
            writer = library_of(target) if is_tensor(target) else library
            writer.assign(target, result.reshape(target.shape))
        return Block(result, block.start, block.carried)

    def _check_out(self, out: Array, n_rows: int | None) -> None:
        shape = tuple(getattr(out, "shape", ()))
        expected = (*(shape[:1] if n_rows is None else (n_rows,)), *self.target.shape)
        writable = getattr(getattr(out, "flags", None), "writeable", True)
        if (
            not shape
            or shape != expected
            or str(out.dtype)[-7:] not in ("float32", "float64")
            or not writable
        ):
            raise IsotropeError(
                f"out must be a writable float32 or float64 array of shape {expected}, but it has "
                f"shape {shape} and type {getattr(out, 'dtype', type(out).__name__)}."
            )

    def _layout_error(self, rows: Rows) -> IsotropeError:
        given, expected = rows.layout, self.source
        if expected.kind == "patch" and given.size != expected.size:
            remedy = "Cut patches with isotrope.patches, or whiten whole images with a ZCA model."
        elif given.size == expected.size:
            remedy = "Transpose or reshape the samples to the layout of the training data."
        else:
            remedy = "Give data with the columns of the training data, one sample per row."
        return IsotropeError(
            f"The model expects samples of shape {expected.shape} ({expected.size:,} features), "
            f"but these have shape {given.shape} ({given.size:,} features).\n{remedy}"
        )


def _as_batch(sample: Any) -> Array:
    return [sample] if isinstance(sample, list | tuple) else sample[None]


def _refuse_overlap(data: Any, out: Array | None) -> None:
    arrays = isinstance(data, np.ndarray) and isinstance(out, np.ndarray)
    if out is not None and (data is out or (arrays and np.shares_memory(data, out))):
        raise IsotropeError(
            "out overlaps the input, which is never written to. Give another array."
        )


def _refuse_non_finite(rows: Rows, block: Block, result: Array, missing: Missing) -> None:
    refuse_infinite(rows, block)
    library = library_of(block.values)
    incomplete = library.find(block.values, np.isnan)[0]
    if len(incomplete) and missing != "drop":
        raise NotFiniteError(block)
    failed = np.flatnonzero(~np.isfinite(library.to_numpy(result)).all(axis=1))
    if len(overflowed := np.setdiff1d(failed, incomplete)):
        raise IsotropeError(
            f"The result for row {block.start + overflowed[0]} is too large for its type.\n"
            "Check that row, or convert the input to float64."
        )
