"""`Accumulator`: the moments of rows that arrive batch by batch."""

import copy
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from isotrope._api.arguments import weights_for
from isotrope._api.moments import Moments, one_pass, summary_options
from isotrope._backends import Floats, backend_of
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import Options
from isotrope._core.missing import refuse_infinite
from isotrope._core.moments import Summing
from isotrope._core.rows import Block, Rows, Wanted
from isotrope._core.scatter import Scatter
from isotrope._io.recognise import as_rows, rows_along
from isotrope._solvers.accumulate import add_rows
from isotrope._solvers.totals import OnePassTotal, one_pass_block_rows

_MOST_BUFFER_VALUES = 1 << 26


class Accumulator:
    """Collects the moments of batches, such as a layer's activations, in constant memory.

    `isotrope.fit` takes it in place of data, with any options, and keeps its accuracy promise.
    Tensors are summed on their own device. Small batches are copied into a buffer first.

    Parameters
    ----------
    axis : int, optional
        The one axis of a batch that holds the features, such as 1 for (N, C, H, W).
    center_rows : bool
        First remove each sample's own mean.
    missing : {"error", "drop", "zero"}
    memory : int or str, optional
        A limit on the working memory, such as "2GB".
    """

    def __init__(
        self,
        axis: int | str | None = None,
        center_rows: bool = False,
        *,
        missing: Literal["error", "drop", "zero"] | None = None,
        memory: float | str | None = None,
    ) -> None:
        self._axis, self._memory = axis, memory
        self._options = summary_options(center_rows, missing)
        self._total = OnePassTotal(self._options)
        self._layout: Layout | None = None
        self._buffer: _Buffer | None = None

    def update(self, batch: Any, sample_weight: ArrayLike | None = None) -> None:
        """Add a batch, which may be changed afterwards. One that is refused changes nothing."""
        rows = rows_along(batch, self._axis)
        weights = None if sample_weight is None else weights_for(batch, rows, sample_weight)
        if self._layout is not None and rows.layout != self._layout:
            rows = self._aligned(rows, self._layout)
        if not self._buffered(rows, weights):
            self._flush()
            self._add(rows, weights)
        self._layout = self._layout or rows.layout

    @property
    def moments(self) -> Moments:
        """The moments of all the batches so far. Later ones do not change them."""
        self._flush()
        if self._layout is None:
            raise IsotropeError("The accumulator has no rows yet.", "Call update(batch) first.")
        scatter = self._total.scatter() or Scatter.of_no_rows(self._layout.size)
        scatter = replace(scatter, sample=None)
        return Moments(self._layout, self._options.center_rows, scatter, self._options.missing)

    @property
    def n_samples(self) -> int | float:
        """The number of rows so far, or their total weight."""
        if self._options.missing == "drop":
            self._flush()
        count = sum(part.weight for part in self._total.parts)
        count += self._buffer.weight if self._buffer else 0
        return int(count) if float(count).is_integer() else float(count)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no row."""
        self._flush()
        total = copy.copy(self._total)
        total.parts = [part.canonical() for part in total.parts]
        return vars(self) | {"_buffer": None, "_total": total}

    def __repr__(self) -> str:
        features = "" if self._layout is None else f", {self._layout.size:,} features"
        return f"Accumulator({self.n_samples:,} rows{features})"

    def _aligned(self, rows: Rows, layout: Layout) -> Rows:
        layout.check_depth(rows.layout.depth, "This batch", "the first")
        if problem := rows.layout.difference_from(layout):
            raise IsotropeError(
                f"This batch cannot be added to the earlier ones: {problem}.",
                "Give batches with the same features. If one axis holds them, name it with axis.",
            )
        if rows.layout.names and layout.names:
            return rows.with_columns(Wanted(layout.names, carried=False, dims=layout.dims))
        return rows

    def _buffered(self, rows: Rows, weights: Floats | None) -> bool:
        """Copy a small batch into the buffer, if nothing in it can be refused later."""
        d, n_rows = rows.layout.size, rows.n_rows
        capacity = min(2 * one_pass_block_rows(d), _MOST_BUFFER_VALUES // d)
        has_empty = any(len(part.empty) for part in self._total.parts)
        if not n_rows or 2 * n_rows > capacity or not rows.resident or rows.density or has_empty:
            return False
        values = rows.load()
        if not backend_of(values).all_finite(values):
            refuse_infinite(rows, Block(values, 0))
            if self._options.missing == "error":
                return False
        kind = rows.backend, rows.dtype, rows.unit_roundoff
        if self._buffer is None or self._buffer.kind != kind:
            self._flush()
            self._buffer = _Buffer(rows, capacity)
        # The first rows go sooner, because they show which precision the later ones need.
        n_summed = sum(part.n_rows for part in self._total.parts)
        is_due = self._buffer.n_rows >= max(4096, 2 * d, 2 * n_summed)
        if is_due or self._buffer.n_rows + n_rows > capacity:
            self._flush()
        self._buffer.append(values, weights)
        return True

    def _flush(self) -> None:
        if (buffer := self._buffer) is not None and buffer.n_rows:
            rows = as_rows(buffer.values[: buffer.n_rows]).described(
                packing_roundoff=buffer.kind[2]
            )
            weights = buffer.weights[: buffer.n_rows]
            self._add(rows, None if (weights == 1).all() else weights)
            buffer.n_rows, buffer.weight = 0, 0.0

    def _add(self, rows: Rows, weights: Floats | None) -> None:
        job, plan, form = one_pass(rows, self._options, weights, self._memory)
        how = Summing(form, plan.precision, self._options.center_rows, self._total.needs_ranges)
        total = copy.copy(self._total)
        add_rows(total, rows, job.preprocess, how, plan)
        self._total = total


def accumulator_for(
    options: Options, axis: int | None, memory: float | str | None, earlier: Moments | None = None
) -> Accumulator:
    """Return an accumulator that need only serve a fit with these options, and so can be faster."""
    accumulator = Accumulator(axis, options.center_rows, missing=options.missing, memory=memory)  # type: ignore[arg-type]
    accumulator._total = OnePassTotal(options)
    if earlier is not None:
        accumulator._total.parts, accumulator._layout = [earlier.scatter], earlier.layout
    return accumulator


class _Buffer:
    """Room for rows of one kind, on their own device."""

    def __init__(self, like: Rows, capacity: int) -> None:
        self.kind = like.backend, like.dtype, like.unit_roundoff
        self.values = like.backend.empty((capacity, like.layout.size), like.dtype)
        self.weights, self.n_rows, self.weight = np.empty(capacity), 0, 0.0

    def append(self, values: Any, weights: Floats | None) -> None:
        room = slice(self.n_rows, self.n_rows + len(values))
        self.kind[0].assign(self.values[room], values)
        self.weights[room], self.n_rows = 1 if weights is None else weights, room.stop
        self.weight += len(values) if weights is None else float(weights.sum())
