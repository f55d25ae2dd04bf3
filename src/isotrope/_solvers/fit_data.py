"""What a solver can ask of the data, whether they are rows or moments."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from isotrope._backends import Array, Floats
from isotrope._backends.block_moments import Form
from isotrope._base.request import Plan, Request
from isotrope._core.components import count_wanted
from isotrope._core.rows import NO_FEATURES, Rows
from isotrope._core.scatter_matrix import Scatter
from isotrope._core.standardise import Standardised, standardise
from isotrope._solvers.accumulate import accumulate


@dataclass(eq=False)
class FitData:
    """Moments or rows.

    Attributes
    ----------
    unchanged : context manager
        Fails if the files behind the rows have changed by its end.
    prepare : callable or None
        Makes the rows ready to pass over, which can take a pass itself.
    empty : int array
        The features of the caller's samples that `source` lacks, being missing in every row.
    passes : int
        How often the rows have been read.
    z : Standardised
        What the last pass found of the columns.
    """

    request: Request
    source: Scatter | Rows
    unchanged: AbstractContextManager[None] = field(default_factory=nullcontext)
    prepare: Callable[[Rows], Rows] | None = None
    empty: Array = field(default_factory=NO_FEATURES.view)
    passes: int = 0
    z: Standardised = field(init=False)
    _measured_in: str | None = None

    @cached_property
    def rows(self) -> Rows:
        assert not isinstance(self.source, Scatter), "no plan for moments reads rows"
        self.passes += self.request.options.missing == "mean"  # The means come first.
        return self.source if self.prepare is None else self.prepare(self.source)

    def scatter(self, plan: Plan, form: Form) -> Scatter:
        """Return the moments, with the bulk of them in this form if there is a choice."""
        if not isinstance(scatter := self.source, Scatter):
            self.passes += 1
            scatter = accumulate(self.rows, self.request, plan, form)
        self.z = standardise(scatter.columns, self.request)
        return scatter

    def count_axes(self, values: Floats) -> int:
        """Return how many axes to find, given descending eigenvalues of the standardised rows."""
        z, options = self.z, self.request.options
        k = count_wanted(values * z.unit**2, z.variances.sum() * z.unit**2, z.stats, options)
        return len(values) if k is None else min(max(k, 1), len(values))

    def measure(self, plan: Plan) -> Plan:
        """Find `z` without a d × d matrix. Return the plan, in float64 if float32 lacks range."""
        if self._measured_in != plan.precision:
            self.scatter(plan, "squares")
            self._measured_in = plan.precision
        z, root = self.z, math.sqrt(self.z.stats.n_samples)
        sizes = np.append(z.divisors, 1.0) * root
        in_range = (
            sizes.min() > 1e-12 and max(sizes.max(), abs(z.stats.column_means).max() * root) < 1e12
        )
        return plan if in_range else replace(plan, precision="float64")
