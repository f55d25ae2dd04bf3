"""Each row's two distances from a model's first k components, block by block.

With z a row after the model's centring and scaling, and t = Uₖᵀz:

    T² = Σ tᵢ² / λᵢ        Q = ‖z − Uₖt‖²

Q is taken as ‖z‖² − ‖t‖², which is quick and keeps sparse rows sparse, only where that does not
cancel.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from isotrope._api.model import Model
from isotrope._backends import DENSE, Array, Floats, backend_of
from isotrope._base.options import Missing
from isotrope._core.gaps import completion_of
from isotrope._core.missing import excuse_non_finite
from isotrope._core.rows import Block, Rows
from isotrope._core.scan import scan

T = TypeVar("T")

BLOCK_VALUES = 1 << 20
# A difference that is this share of its terms still has ten digits.
_SAFE_DIFFERENCE = 1e-6


class Distances:
    """Measures rows that `matched` returned. Null components count towards Q."""

    def __init__(self, model: Model, rows: Rows, k: int | None = None) -> None:
        k = int(np.count_nonzero(model.eigenvalues[: model.n_components if k is None else k]))
        filling = model.filling.for_rows(rows)
        if filling.missing == "mean":
            # A mean can be the very cell that makes a row unusual.
            complete = completion_of(model.spectrum, model.options, model.n_components)
            filling = replace(filling, missing="iterative", complete=complete)
        self.axes, self.variances = model.components[:k], model.eigenvalues[:k]
        self._model, self._filling = model, filling
        self._rows = replace(filling, missing="error").applied(rows)
        self._standardise = DENSE.applier(model.projection.standardising(), np.dtype(np.float64))

    def scan(self, work: Callable[[Block], T], take: Callable[[T], object]) -> None:
        """Call `take(work(block))` for each block, in order."""
        width = self._model.n_features * (self._rows.density or 1) + len(self.axes)
        scan(
            self._rows, work, take, size=max(1, int(BLOCK_VALUES / max(width, 16))), task="Scoring"
        )

    def of(self, block: Block) -> tuple[Floats, Floats, int]:
        """Return T² and Q, NaN in the rows that are left out, and the number of cells filled."""
        values, backend = block.values, backend_of(block.values)
        t2, q = np.empty((2, values.shape[0]))
        pending, n_filled = np.arange(len(t2)), 0
        if backend.keeps_zeros and not self._model.options.center_rows:
            z = backend.cast(values, np.float64) * (1 / self._model.scale)
            centre = self._model.mean / self._model.scale
            scores = z @ self.axes.T - self.axes @ centre
            terms = (z * z).sum(axis=1) + centre @ centre
            t2 = np.vecdot(scores, scores / self.variances)
            q = terms - 2 * (z @ centre) - np.vecdot(scores, scores)
            pending = pending[~(q > _SAFE_DIFFERENCE * terms)]
        for chosen in self.in_pieces(pending):
            z, filled = self.standardised(values, chosen)
            scores = z @ self.axes.T
            residuals = z - scores @ self.axes if len(self.axes) < z.shape[1] else 0 * z
            t2[chosen] = np.vecdot(scores, scores / self.variances)
            q[chosen] = np.vecdot(residuals, residuals)
            n_filled += 0 if filled is None else int(filled.sum())
        if (failed := ~np.isfinite(t2 + q)).any():
            missing: Missing = "error" if self._filling.missing == "error" else "drop"
            excuse_non_finite(self._rows, block, failed, missing)
            t2[failed] = q[failed] = np.nan
        return t2, q, n_filled

    def in_pieces(self, positions: Array) -> list[Array]:
        """Split positions in a block into as many rows as may be made dense at once."""
        step = max(1, BLOCK_VALUES // self._model.n_features)
        return [positions[start : start + step] for start in range(0, len(positions), step)]

    def standardised(self, values: Array, chosen: Array) -> tuple[Floats, Array | None]:
        """Return z for the chosen rows, and a mask of the cells that were filled, if any were."""
        values = backend_of(values).to_numpy(values[chosen])
        z, missing = np.empty(values.shape), None
        if self._filling.fills and not DENSE.all_finite(values):
            missing = np.isnan(values)
            is_blank = missing.sum(axis=1) == self._model.spectrum.stats.n_features
            missing[is_blank] = False
            values = self._filling.filled(values)
            values[is_blank] = np.nan
        self._standardise(values, z)
        return z, missing
