"""The moments that `partial_fit` gathers."""

from dataclasses import replace
from typing import Any, cast

from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._core.gaps import narrowed
from isotrope._core.recovery import scatter_behind


class Accumulator:
    """Moments of batches. A merge can cost d³, so small batches wait until 2d rows share one."""

    def __init__(self, axis: int | None, **options: Any) -> None:
        self._options = options | {"axis": axis}
        self._parts: list[Moments] = []
        self._waiting_rows, self.n_samples = 0, cast(float, 0)

    def update(self, values: Any, sample_weight: Any) -> None:
        batch = Moments.of(values, sample_weight=sample_weight, **self._options)
        if batch.empty_features and "missing" not in self._options:
            cause = f"Every cell of column {batch.empty_features[0]} is missing (NaN)."
            raise IsotropeError(cause, Remedy("Leave out those rows with", missing="drop"))
        self._parts.append(replace(batch, layout=replace(batch.layout, names=None)))
        self._waiting_rows += batch.scatter.columns.n_rows
        self.n_samples += batch.n_samples
        if self._waiting_rows >= 2 * batch.n_features:
            self._parts, self._waiting_rows = [self.moments], 0

    @property
    def moments(self) -> Moments:
        return self._parts[0].merge(*self._parts[1:])


def moments_behind(model: Model) -> Moments:
    """Recover the moments of a model's rows."""
    spectrum, options = narrowed(model.spectrum), model.options
    if not spectrum.has_all_axes:
        raise _cannot_continue(f"computed only {len(spectrum.axes):,} components")
    if not options.center or options.scaling == "maxabs":
        raise _cannot_continue('keeps too little with center=False or scale="maxabs"')
    scatter, empty = scatter_behind(spectrum, options), tuple(model.empty_features.tolist())
    return Moments(model.layout, options.center_rows, scatter, empty_features=empty)


def _cannot_continue(reason: str) -> IsotropeError:
    return IsotropeError(
        f"partial_fit cannot add rows exactly to this fit, which {reason}.",
        "Start with a new estimator, and give it the first rows through partial_fit as well.",
    )
