"""How far a model's affine part strays in float32, measured on rows like its training data.

The rows are Gaussian, with the mean and the row means that the fit saw, and a wider covariance.
Unit length divides an error and the spread alike, so it needs no check of its own.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from isotrope._api.model import Model
from isotrope._backends import DENSE, ROUNDOFF_32, Array, Floats
from isotrope._backends.affine import unless_folded

TOLERANCE = 1e-4
"""The largest error of an export, in units of the largest output's spread."""

# Real data have heavier tails. Those raise the rounding of a row's deviation, but not of its mean.
_STRETCH = 2
# A sum of roundings exceeds this many times its root mean square once in ten billion values.
_DEVIATIONS = 6.5
_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 16, 1024, 1 << 20


class ExportCheck:
    """Simulated rows and their exact outputs. `spread` is the largest output's root mean square."""

    def __init__(self, model: Model) -> None:
        self._affine = replace(model.forward.affine, suits_float32=unless_folded)
        rows, roundoff = _rows_like_training(model), model.spectrum.stats.roundoff
        with np.errstate(over="ignore"):
            self._rows = rows.astype(np.float32)
        # Training data in float32 or coarser lose nothing as input, nor do small integers.
        is_held = roundoff >= ROUNDOFF_32 or (roundoff == 0 and np.abs(rows).max() < 2**22)
        self._exact = self._applied(self._rows.astype(np.float64) if is_held else rows, np.float64)
        moments = model.projection.output_moments()
        self.spread = float(np.hypot(*moments).max()) or 1.0

    def error_of(self, apply: Callable[[Array], Array]) -> float:
        """Estimate the largest relative error of a stand-in for the model, on float32 input."""
        with np.errstate(all="ignore"):
            errors = (apply(self._rows).astype(np.float32) - self._exact) / self.spread
            error = np.sqrt((errors**2).mean(axis=0).max())
        return _DEVIATIONS * float(error) if np.isfinite(error) else math.inf

    def error_in(self, working: DTypeLike) -> float:
        """Estimate the same for the model's own steps, computed in this type."""
        if working == np.float32 and self._affine.working_type(working) != working:
            return math.inf
        return self.error_of(lambda rows: self._applied(rows, working))

    def _applied(self, rows: Array, working: DTypeLike) -> Floats:
        outputs = np.empty((len(rows), self._affine.n_out), working)
        DENSE.applier(self._affine, working)(rows, outputs)
        return outputs


def _rows_like_training(model: Model) -> Floats:
    spectrum, stats, rng = model.spectrum, model.spectrum.stats, np.random.default_rng(0)
    axes, eigenvalues = spectrum.axes, spectrum.eigenvalues[: len(spectrum.axes)]
    n_rows = max(_FEWEST_ROWS, min(_MOST_ROWS, _MOST_VALUES // stats.n_features))
    rows = (rng.standard_normal((n_rows, len(axes))) * np.sqrt(eigenvalues)) @ axes
    if len(axes) < stats.width:
        # What the known axes leave of each column's variance is taken as noise across them.
        known = np.einsum("i,ij,ij->j", eigenvalues, axes, axes)
        unknown = np.maximum((stats.std / stats.scale) ** 2 - known, 0)
        noise = rng.standard_normal(rows.shape) * np.sqrt(unknown)
        rows += noise - (noise @ axes.T) @ axes
    rows = _STRETCH * rows * stats.scale + stats.mean
    if model.options.center_rows:
        rows += rng.normal(stats.column_means.mean(), stats.level_spread, (n_rows, 1))
    return np.asarray(rows)
