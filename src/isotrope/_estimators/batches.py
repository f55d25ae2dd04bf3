"""The moments that `partial_fit` gathers."""

from dataclasses import dataclass

import numpy as np

from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._base.errors import IsotropeError
from isotrope._math.gaps import narrowed
from isotrope._math.scatter_matrix import ColumnMoments, Scatter

# An error that is this small beside its own eigenvalue stays so, whatever rows are added.
_HARMLESS = 1e-7


@dataclass(frozen=True)
class Batches:
    """Moments of batches. A merge can cost d³, so small batches wait until 2d rows share one."""

    merged: Moments
    waiting: tuple[Moments, ...] = ()
    waiting_rows: int = 0

    def plus(self, batch: Moments) -> "Batches":
        n_rows = self.waiting_rows + batch.scatter.columns.n_rows
        if n_rows < 2 * batch.n_features:
            return Batches(self.merged, (*self.waiting, batch), n_rows)
        return Batches(self.merged.merge(*self.waiting, batch))

    def total(self) -> Moments:
        return self.merged.merge(*self.waiting)


def moments_behind(model: Model) -> Moments:
    """Recover the moments of a model's rows: √((n − ddof) Λ) U is a factor of their scatter."""
    spectrum = narrowed(model.spectrum)
    stats, options = spectrum.stats, model.options
    real = np.flatnonzero(~spectrum.null)
    if not spectrum.has_all_axes:
        raise _cannot_continue(f"computed only {len(spectrum.axes):,} components")
    if not options.center or options.scaling == "maxabs":
        raise _cannot_continue('keeps too little with center=False or scale="maxabs"')
    dof, axes = stats.n_samples - options.ddof, spectrum.axes[real] * stats.scale
    eigenvalues, errors = spectrum.eigenvalues[real], spectrum.errors[real]
    factor = np.sqrt(dof * eigenvalues)[:, None] * axes
    noise = dof * np.where(errors > _HARMLESS * eigenvalues, errors, 0) @ axes**2
    level = float(stats.column_means.mean()) if options.center_rows else 0.0
    columns = ColumnMoments(
        n_rows=stats.n_effective,
        n_independent=stats.n_independent,
        weight=stats.n_samples,
        origin=stats.mean,
        offset=stats.mean_remainder,
        squares=dof * stats.std**2,
        varies=stats.std > 0,
        unit_share=float(stats.unit_rows),
        level=level,
        level_square=level**2 + stats.level_spread**2,
        roundoff=stats.roundoff,
        n_dropped=stats.n_dropped,
    )
    scatter, empty = Scatter(columns, None, noise, factor), tuple(model.empty_features.tolist())
    return Moments(model.layout, options.center_rows, scatter, empty_features=empty)


def _cannot_continue(reason: str) -> IsotropeError:
    return IsotropeError(
        f"partial_fit cannot add rows exactly to this fit, which {reason}.\n"
        "Start with a new estimator, and give it the first rows through partial_fit as well."
    )
