"""Each row's two distances from a model's first k components, block by block.

With z a row after the model's centring and scaling, and t = Uₖᵀz:

    T² = Σ tᵢ² / λᵢ        Q = ‖z − Uₖt‖²

Q is first taken as ‖z‖² − ‖t‖², which is quick and keeps sparse rows sparse. Rows in which that
cancels, or which have missing cells, are measured again in float64 from the residual itself.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

import numpy as np

from isotrope._api.model import Model
from isotrope._backends import DENSE, Array, Floats, backend_of, output_type
from isotrope._backends.affine import unless_folded
from isotrope._base.options import Missing
from isotrope._core.missing import excuse_non_finite
from isotrope._core.probabilistic import completion_of
from isotrope._core.rows import Block, Rows
from isotrope._core.scan import scan
from isotrope._core.whitening import project

T = TypeVar("T")

# A piece stays in a core's cache from its centring to its distances.
_BLOCK_VALUES, _PIECE_VALUES, _PIECE_ROWS = 1 << 21, 1 << 17, 256
# A Q that is this share of ‖z‖² keeps ten digits as a difference in float64. The larger share
# keeps four in float32.
_SAFE_SHARE, _SAFE_SHARE_32 = 1e-6, 5e-3
# Below this, the squares that Q sums can underflow in float32.
_SMALLEST_Q = 1e-25


def live_components(model: Model) -> int:
    """Count the kept components that are not null. The null ones belong to Q."""
    return int(np.count_nonzero(model.eigenvalues[: model.n_components]))


class Distances:
    """Measures rows that `matched` returned."""

    def __init__(self, model: Model, rows: Rows, k: int | None = None) -> None:
        k = live_components(model) if k is None else k
        preprocess = model.preprocess.for_rows(rows)
        if preprocess.missing == "mean":
            # A mean can be the very cell that makes a row unusual.
            complete = completion_of(model.spectrum, model.options, model.n_components)
            preprocess = replace(preprocess, missing="iterative", complete=complete)
        self.axes, self.variances = model.components[:k], model.eigenvalues[:k]
        self._model, self._preprocess = model, preprocess
        self._rows = replace(preprocess, missing="error").applied(rows)
        d = model.n_features
        self._spans_all = k == d
        self._piece_rows = max(1, _PIECE_VALUES // d, min(_PIECE_ROWS, _BLOCK_VALUES // d))
        projection = project(model.spectrum, replace(model.options, whiten=None), k, 0.0)
        forward = replace(projection.forward(), metric=1 / model.scale)

        left = 1.0 if self._spans_all else 1 - self.variances.sum() / (model.total_variance or 1)
        is_long = rows.n_rows is None or rows.n_rows * d > _PIECE_VALUES
        self.dtype: np.dtype[np.floating] = np.dtype(np.float64)
        fits_float32 = left > 4 * _SAFE_SHARE_32 and (self.variances > _SMALLEST_Q).all()
        if is_long and fits_float32 and rows.density is None:
            self.dtype = forward.working_type(output_type(rows.dtype))
        self._project = DENSE.applier(replace(forward, suits_float32=unless_folded), self.dtype)
        self._standardise = cache(partial(DENSE.applier, projection.standardising()))
        self._columns = np.ascontiguousarray(self.axes.T)
        self._weights = np.array([1 / self.variances, np.ones(k)], self.dtype)
        self._remainder = np.linalg.norm(model.spectrum.stats.mean_remainder / model.scale)

    def scan(self, work: Callable[[Block], T], take: Callable[[T], object]) -> None:
        """Call `take(work(block))` for each block, in order."""
        width = self._model.n_features * (self._rows.density or 1) + len(self.axes)
        size = max(1, int(_BLOCK_VALUES / max(width, 32)))
        scan(self._rows, work, take, size=size, task="Scoring")

    def of(self, block: Block) -> tuple[Floats, Floats, int]:
        """Return T² and Q, NaN in the rows that are left out, and the number of cells filled."""
        values, n_filled = block.values, 0
        is_sparse = backend_of(values).keeps_zeros and not self._model.options.center_rows
        t2, q, least = self._of_sparse(values) if is_sparse else self._of_dense(values)
        is_sound = np.isfinite(t2 + q)
        if self._spans_all:
            q = 0 * np.abs(q)
        else:
            is_sound &= q > least
        if is_sound.all():
            return t2, q, 0
        for chosen in self.in_pieces(np.flatnonzero(~is_sound)):
            z, filled = self.standardised(values, chosen, exact=True)
            scores = z @ self._columns
            residuals = 0 * z if self._spans_all else z - scores @ self.axes
            t2[chosen] = np.vecdot(scores, scores / self.variances)
            q[chosen] = np.vecdot(residuals, residuals)
            n_filled += 0 if filled is None else int(filled.sum())
        if (failed := ~np.isfinite(t2 + q)).any():
            missing: Missing = "error" if self._preprocess.missing == "error" else "drop"
            excuse_non_finite(self._rows, block, failed, missing)
            t2[failed] = q[failed] = np.nan
        return t2, q, n_filled

    def in_pieces(self, positions: Array) -> list[Array]:
        """Split positions in a block into as many rows as may be made dense at once."""
        step = self._piece_rows
        return [positions[start : start + step] for start in range(0, len(positions), step)]

    def standardised(
        self, values: Array, chosen: Array, *, exact: bool = False
    ) -> tuple[Array, Array | None]:
        """Return z for the chosen rows, and a mask of the cells that were filled, if any were."""
        values, missing = backend_of(values).to_numpy(values[chosen]), None
        if self._preprocess.fills and not DENSE.all_finite(values):
            missing = np.isnan(values)
            is_blank = missing.sum(axis=1) == self._model.spectrum.stats.n_features
            missing[is_blank] = False
            values = self._preprocess.filled(values)
            values[is_blank] = np.nan
        dtype = np.dtype(np.float64) if exact else self.dtype
        self._standardise(dtype)(values, z := np.empty(values.shape, dtype))
        return z, missing

    def _of_dense(self, values: Array) -> tuple[Floats, Floats, Floats]:
        """Return T², Q, and the least Q that can be trusted."""
        backend, n_rows = backend_of(values), values.shape[0]
        step = max(self._piece_rows, _PIECE_VALUES // (len(self.axes) + 1))
        step = self._piece_rows if backend.keeps_zeros else step
        t2, kept, lengths = sums = np.empty((3, n_rows), self.dtype)
        for start in range(0, n_rows, step):
            stored = backend.to_numpy(backend.row_range(values, start, start + step))
            self._project(stored, out := np.empty((len(stored), len(self.axes) + 1), self.dtype))
            lengths[start : start + step] = out[:, -1]
            sums[:2, start : start + step] = self._weights @ np.square(out, out=out).T[:-1]
        least = lengths * (_SAFE_SHARE_32 if self.dtype == np.float32 else _SAFE_SHARE)
        # The lengths are taken about the mean as float64 rounds it.
        least += _SMALLEST_Q + float(1e9 * self._remainder) * np.sqrt(lengths)
        return t2.astype(np.float64), np.subtract(lengths, kept, dtype=np.float64), least

    def _of_sparse(self, values: Array) -> tuple[Floats, Floats, Floats]:
        z = backend_of(values).cast(values, np.float64) * (1 / self._model.scale)
        centre = self._model.mean / self._model.scale
        scores = z @ self._columns - self.axes @ centre
        terms = (z * z).sum(axis=1) + centre @ centre
        q = terms - 2 * (z @ centre) - np.vecdot(scores, scores)
        return np.vecdot(scores, scores / self.variances), q, _SAFE_SHARE * terms + _SMALLEST_Q
