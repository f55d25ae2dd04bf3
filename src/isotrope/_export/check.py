"""How far a model's affine part strays in float32, measured on rows like its training data.

The rows are Gaussian, with the mean and the row means that the fit saw, and a wider covariance.
Unit length divides an error and the spread alike, so it needs no check of its own.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from isotrope._api.model import Model
from isotrope._backends import DENSE, ROUNDOFF_32, Array, Floats
from isotrope._backends.affine import Affine, unless_folded

TOLERANCE = 1e-4
"""The largest error of an export, in units of the largest output's spread."""

# Real data have heavier tails. Those raise the rounding of a row's deviation, but not of its mean.
_STRETCH = 2
# A sum of roundings exceeds this many times its root mean square once in ten billion values.
_DEVIATIONS = 6.5
_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 16, 1024, 1 << 20


class ExportCheck:
    """Simulated rows, and the model's exact outputs for them.

    Attributes
    ----------
    spread : float
        The root mean square of the largest output.
    """

    def __init__(self, model: Model) -> None:
        self._affine, self._rows = model.forward.affine, _rows_like_training(model)
        if _float32_holds(model, self._rows):
            self._rows = self._rows.astype(np.float32).astype(np.float64)
        self._exact = _applied(self._affine, self._rows, np.float64)
        moments = model.projection.output_moments(model.spectrum, model.options)
        self.spread = float(np.hypot(*moments).max()) or 1.0

    def error_of(self, affine: Affine) -> float:
        """Estimate the largest relative error of `affine`, with float32 input and arithmetic."""
        affine = replace(affine, suits_float32=unless_folded)
        if affine.working_type(np.float32) != np.float32:
            return math.inf
        return self._error(lambda rows: _applied(affine, rows, np.float32))

    def error_of_matrix(self, weights: Floats, bias: Floats, shift: Array | None) -> float:
        """Estimate the same for (x − shift) @ weights + bias, which may use float32's range."""

        def apply(rows: Array) -> Any:
            shifted = rows if shift is None else rows - shift
            return shifted @ weights.astype(np.float32) + bias.astype(np.float32)

        return self._error(apply)

    def input_error(self) -> float:
        """Estimate the largest relative error that comes of rounding the input to float32 alone."""
        return self._error(lambda rows: _applied(self._affine, rows, np.float64))

    def _error(self, apply: Callable[[Array], Array]) -> float:
        with np.errstate(all="ignore"):
            outputs = apply(self._rows.astype(np.float32))
            errors = (outputs.astype(np.float32) - self._exact) / self.spread
            error = np.sqrt((errors**2).mean(axis=0).max())
        return _DEVIATIONS * float(error) if np.isfinite(error) else math.inf


def _applied(affine: Affine, rows: Floats, working: DTypeLike) -> Floats:
    outputs = np.empty((len(rows), affine.n_out), working)
    DENSE.applier(replace(affine, suits_float32=unless_folded), working)(rows, outputs)
    return outputs


def _float32_holds(model: Model, rows: Floats) -> bool:
    """Tell whether the training data were float32 or coarser, or integers that float32 holds."""
    roundoff = model.spectrum.stats.roundoff
    return roundoff >= ROUNDOFF_32 or (roundoff == 0 and np.abs(rows).max() < 2**22)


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
