"""Everything that is settled about a fit before its data are read."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isotrope._arrays import ROUNDOFF_32, Floats, Library, output_type
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.memory import free_memory
from isotrope._base.options import Options, Solver, check_width, parse_memory
from isotrope._base.threads import threads_for
from isotrope._math.whitening import PROMISE
from isotrope._rows.adapters import check_weights
from isotrope._rows.contract import FEATURES_ONLY, Rows, rows_per_block
from isotrope._rows.device import library_for, moved
from isotrope._rows.missing import missing_policy, prepare
from isotrope._solvers.plan import Job
from isotrope._solvers.problem import Goal, check_row_count
from isotrope._sources.frames import in_row_order
from isotrope._sources.recognise import as_rows

_FLOAT64_AIM = 1e-6
# Up to this many features, a d × d matrix is cheap whatever the number of rows turns out to be.
_ALWAYS_TALL = 512
# Asking the system how much memory is free takes longer than a fit that needs less than this.
_SURELY_FREE = 1 << 26
# The passes around a product cost about this many multiplications for each value.
_COST_OF_A_VALUE = 100


@dataclass(frozen=True, eq=False)
class Task:
    """A source with the options that apply to it."""

    source: Rows
    weights: Floats | None
    options: Options
    memory: float | str | None
    library: Library

    @classmethod
    def of(
        cls,
        data: Any,
        options: Options,
        sample_weight: ArrayLike | None,
        memory: float | str | None,
        device: Any = None,
    ) -> "Task":
        source = as_rows(data).with_columns(FEATURES_ONLY)
        if options.missing == "error":
            options = replace(options, missing=missing_policy(source, "error"))
        weights = check_weights(in_row_order(sample_weight, data, "sample_weight"), source)
        return cls(source, weights, options, memory, library_for(device, source))

    def rows(self) -> Rows:
        """Return the rows with their weights, and their missing cells dealt with."""
        return moved(prepare(self.source, self.weights, self.options.missing), self.library)

    def checked_job(self, solver: Solver) -> Job:
        """Return the job of a fit, having refused what the shape alone rules out."""
        if self.weights is not None and not self.weights.any():
            raise IsotropeError("Every sample_weight is zero. Give at least two rows some weight.")
        job = self.job()
        if solver == "gram" and job.n_rows is None and job.repeatable:
            job = replace(job, n_rows=_count(self.source, math.inf))
        if (count := self._effective(job.n_rows)) is not None:
            check_row_count(count)
        check_width(self.options, count, job.n_features)
        return job

    def job(self) -> Job:
        source, n_features = self.source, self.source.layout.size
        n_rows = _count_if_wide(source) if self.weights is None else len(self.weights)
        # Weights and missing cells make a copy of wide data, which is read by columns.
        as_stored = self.weights is None and self.options.missing == "error"
        in_place = self.library is source.library and (as_stored or (n_rows or 0) >= n_features)
        n_axes = self._n_axes(n_rows)
        small = n_rows is not None and 1000 * max(n_rows, n_axes) * n_features < _SURELY_FREE
        cost = None
        if n_rows is not None and source.resident and source.density is None:
            cost = n_rows * n_features * (min(n_rows, n_features) + _COST_OF_A_VALUE)
        return Job(
            n_rows=n_rows,
            n_features=n_features,
            itemsize=source.dtype.itemsize,
            narrow=output_type(source.dtype) == np.float32,
            density=source.density,
            repeatable=source.repeatable,
            resident=source.resident and in_place,
            n_components=self.options.n_components,
            center_rows=self.options.center_rows,
            n_axes=n_axes,
            memory=_SURELY_FREE if small and self.memory is None else memory_limit(self.memory),
            threads=1 if small or self.library.is_parallel else threads_for(cost),
            block_values=self.library.block_values,
        )

    def _effective(self, n_rows: int | None) -> int | None:
        """Count a row of weight w as w rows."""
        return n_rows if self.weights is None else max(len(self.weights), round(self.weights.sum()))

    def _n_axes(self, n_rows: int | None) -> int:
        wanted, n_features = self.options.n_components, self.source.layout.size
        if self.options.whiten == "cholesky":
            return 2 * n_features  # Its rotation is as large as its axes.
        return min(self._effective(n_rows) or 0, n_features) if wanted is None else int(wanted)


def goal_for(options: Options, layout: Layout, *, narrow: bool, thorough: bool) -> Goal:
    """Leave some of the promised error to the transform, and aim lower where that is cheap."""
    return Goal(
        options, layout, 0.8 * PROMISE if narrow and not thorough else _FLOAT64_AIM, thorough
    )


def is_narrow(roundoff: float) -> bool:
    """Tell whether values were stored as floats with no more digits than float32."""
    return roundoff >= ROUNDOFF_32


def memory_limit(memory: float | str | None) -> int:
    """Return the bytes that were allowed, or else those that are free."""
    return free_memory() if memory is None else parse_memory(memory)


def _count_if_wide(rows: Rows) -> int | None:
    """Return the number of rows if it is known, or if reading d of them reaches the end."""
    n_features = rows.layout.size
    if (
        rows.n_rows is not None
        or not rows.repeatable
        or rows.distributed
        or n_features <= _ALWAYS_TALL
    ):
        return rows.n_rows
    return _count(rows, n_features)


def _count(rows: Rows, limit: float) -> int | None:
    count = 0
    for block in rows.blocks(int(min(rows_per_block(rows), limit))):
        count += block.values.shape[0]
        if count >= limit:
            return None
    return count
