"""Probabilistic PCA (Tipping and Bishop, 1999): the Gaussian with covariance

C = Uᵀ diag(variances) U + noise (I − UᵀU).
"""

import math
from dataclasses import dataclass

import numpy as np

from isotrope._arrays import ROUNDOFF_64, Floats, library_of
from isotrope._rows import Block, Rows
from isotrope._scan import NotFiniteError, scan
from isotrope._spectrum import Spectrum
from isotrope._threads import allowed_threads


def noise_variance(spectrum: Spectrum, k: int) -> float:
    """Return the mean of the min(n, d) − k eigenvalues that are left out."""
    if not (n_rest := spectrum.basis.width - k):
        return 0.0
    if spectrum.is_complete:
        return float(spectrum.eigenvalues[k:].sum()) / n_rest
    return max(spectrum.total_variance - float(spectrum.eigenvalues[:k].sum()), 0) / n_rest


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The terms of the formula above. `axes` is U, and every one of `variances` is positive."""

    mean: Floats
    axes: Floats
    variances: Floats
    noise: float

    def covariance(self) -> Floats:
        return self._matrix(self.variances, self.noise)

    def precision(self) -> Floats:
        """Return the inverse of C, or its pseudo-inverse where C is singular."""
        return self._matrix(1 / self.variances, 1 / self.noise if self.noise else 0.0)

    def log_densities(self, rows: Rows, roundoff: float) -> Floats:
        """Return each row's log density. Where C is singular, that is −∞ off its subspace."""
        parts: list[Floats] = []
        scan(
            rows,
            lambda block: self._log_densities(block, max(roundoff, ROUNDOFF_64)),
            parts.append,
            size=rows.block_rows,
            workers=allowed_threads(),
            task="Scoring",
        )
        return np.concatenate(parts)

    def _matrix(self, along_axes: Floats, elsewhere: float) -> Floats:
        matrix = (self.axes.T * (along_axes - elsewhere)) @ self.axes
        matrix.flat[:: len(matrix) + 1] += elsewhere
        return np.asarray(matrix)

    def _log_densities(self, block: Block, roundoff: float) -> Floats:
        centred = library_of(block.values).to_numpy(block.values) - self.mean
        if not np.isfinite(centred).all():
            raise NotFiniteError(block)
        scores = centred @ self.axes.T
        deviance = scores**2 @ (1 / self.variances) + np.log(2 * math.pi * self.variances).sum()
        if n_rest := len(self.mean) - len(self.axes):
            rest = _squared_norms(centred - scores @ self.axes)
            if self.noise:
                deviance += rest / self.noise + n_rest * math.log(2 * math.pi * self.noise)
            else:
                spread = _squared_norms(centred) + self.variances.sum()
                rounding = roundoff * spread + (16 * roundoff) ** 2 * (self.mean @ self.mean)
                deviance[rest > rounding] = math.inf
        return np.asarray(-deviance / 2)


def _squared_norms(rows: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))
