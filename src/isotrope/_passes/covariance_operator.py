"""Products with Σ that read the rows as they are stored, centring and scaling implicitly."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from isotrope._arrays import Array, Floats, Library, library_of
from isotrope._base.request import Plan
from isotrope._math.standardise import Standardised
from isotrope._passes.scan import scan
from isotrope._rows.contract import Block, Rows

# Up to this many standard deviations from 0, a mean cancels harmlessly after the product.
_NEAR_ZERO = 4


class CovarianceOperator:
    """Σ = Σ w z zᵀ / (n − ddof), applied to rows of vectors in one pass over the data."""

    def __init__(self, rows: Rows, z: Standardised, plan: Plan) -> None:
        self._rows, self._z, self._plan = rows, z, plan
        self.passes = 0
        # Half of the division comes before the pass, which keeps its sums within float32's range.
        self._per_column = 1 / (z.divisors * math.sqrt(z.dof))
        stats, centre = z.stats, z.centre
        is_far = np.abs(centre) > _NEAR_ZERO * np.hypot(stats.std, stats.level_spread)
        shifts = rows.density is None and is_far[z.live].any()
        self._shift = centre.astype(plan.precision) if shifts else None
        self._remainder = centre if self._shift is None else centre - self._shift
        self._remainder = self._remainder + z.centre_remainder

    def times(self, vectors: Floats) -> Floats:
        """Return Σv for each row v."""
        sums = self._pass(vectors, back=True)
        products = sums[:, :-1] - np.outer(sums[:, -1], self._remainder)
        if self._z.request.options.center_rows:
            products -= products.mean(axis=1, keepdims=True)
        return np.asarray(products[:, self._z.live] * self._per_column)

    def variances(self, vectors: Floats) -> Floats:
        """Return the variance along each row v, accurately even where vᵀΣv is lost in rounding."""
        return self._pass(vectors, back=False)

    def _pass(self, vectors: Floats, *, back: bool) -> Floats:
        directions = self._z.spread_out(vectors * self._per_column)
        if self._z.request.options.center_rows:
            directions -= directions.mean(axis=1, keepdims=True)
        # These orders spare BLAS a fifth of its time, and SciPy a copy for each block.
        left = directions.astype(self._plan.precision, order="F" if self._rows.density else "C")
        offsets = (left @ self._remainder).astype(left.dtype)[:, None]
        self.passes += 1
        job = _Pass(left, offsets, self._shift, back, self._plan)
        return self._rows.reduce(job.run, lambda left, right: left + right)


@dataclass(frozen=True, eq=False)
class _Pass:
    """With y = left @ (x − shift) − offsets, sum w y [x − shift, 1]ᵀ if `back`, or else w y²."""

    left: Array
    offsets: Array
    shift: Array | None
    back: bool
    plan: Plan

    def run(self, rows: Rows) -> Floats:
        n_vectors, n_features = self.left.shape
        total = np.zeros((n_vectors, n_features + 1) if self.back else n_vectors)

        def take(sums: tuple[Array, Array]) -> None:
            if self.back:
                total[:, :-1] += sums[0]
                total[:, -1] += sums[1]
            else:
                total[...] += sums[1]

        work = partial(self._sums, {})
        scan(
            rows, work, take, size=self.plan.block_rows, workers=self.plan.workers, task="Refining"
        )
        return total

    def _sums(self, lifted: dict[Library, Array], block: Block) -> tuple[Array, Array]:
        library, dtype = library_of(block.values), self.left.dtype
        if library not in lifted:
            lifted[library] = library.from_numpy(self.left)
        if self.shift is None:
            values = library.cast(block.values, dtype)
        else:
            values = library.shifted(block.values, self.shift)
        scores = lifted[library] @ values.T - library.from_numpy(self.offsets)
        weighted = scores
        if block.weights is not None:
            weighted = scores * library.from_numpy(block.weights.astype(dtype))
        if not self.back:
            return None, library.to_numpy((weighted * scores).sum(1))
        sums = library.to_numpy(weighted).sum(axis=1, dtype=np.float64)
        return library.to_numpy(weighted @ values), sums
