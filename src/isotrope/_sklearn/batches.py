"""The moments that `partial_fit` gathers."""

from dataclasses import dataclass

from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._base.errors import IsotropeError
from isotrope._core.given_covariance import scatter_behind


@dataclass(frozen=True)
class Batches:
    """Moments of batches. A merge can cost d³, so small batches wait until 2d rows share one."""

    merged: Moments
    waiting: tuple[Moments, ...] = ()
    waiting_rows: int = 0

    def plus(self, batch: Moments) -> "Batches":
        n_rows = self.waiting_rows + batch.scatter.n_rows
        if n_rows < 2 * batch.n_features:
            return Batches(self.merged, (*self.waiting, batch), n_rows)
        return Batches(self.merged.merge(*self.waiting, batch))

    def total(self) -> Moments:
        return self.merged.merge(*self.waiting)


def moments_behind(model: Model) -> Moments:
    """Recover the moments of a model's rows."""
    spectrum, options = model.spectrum, model.options
    if not spectrum.has_all_axes:
        raise _cannot_continue(f"computed only {len(spectrum.axes):,} components")
    if not options.center or options.scaling == "maxabs":
        raise _cannot_continue('keeps too little with center=False or scale="maxabs"')
    return Moments(model.layout, options.center_rows, scatter_behind(spectrum, options))


def _cannot_continue(reason: str) -> IsotropeError:
    return IsotropeError(
        f"partial_fit cannot add rows exactly to this fit, which {reason}.\n"
        "Start with a new estimator, and give it the first rows through partial_fit as well."
    )
