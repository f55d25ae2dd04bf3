"""Products with Σ that read the rows as they are stored, centring and scaling implicitly."""

import math
import operator
from functools import cache, partial
from typing import Any

import numpy as np

from isotrope._backends import Array, Floats, backend_of
from isotrope._backends.affine import Affine
from isotrope._base.request import Plan
from isotrope._core.rows import Block, Rows
from isotrope._core.scan import scan
from isotrope._core.standardise import Standardised


class CovarianceOperator:
    """Σ = Σ w z zᵀ / (n − ddof), applied to rows of vectors in one pass over the data."""

    def __init__(self, rows: Rows, z: Standardised, plan: Plan) -> None:
        self._rows, self._z, self._plan = rows, z, plan
        self.passes = 0
        # Half of the division comes before the pass, which keeps its sums within float32's range.
        self._per_column = 1 / (z.divisors * math.sqrt(z.dof))

    def times(self, vectors: Floats) -> Floats:
        """Return Σv for each row v."""
        z, directions = self._z, self._directions(vectors)
        job = partial(
            _normal_product, directions.astype(self._plan.precision), z.centre, self._plan
        )
        products: Floats = self._rows.reduce(job, operator.add).T
        if z.stats.mean_remainder.any() or z.request.options.center_rows:
            # The pass subtracted a rounded centre, which adds these terms.
            lost, mean = z.centre_remainder, z.columns.mean * (not z.request.options.center)
            moved = np.outer(directions.T @ lost, mean + lost) + np.outer(directions.T @ mean, lost)
            products = products - z.columns.weight * moved
        if z.request.options.center_rows:
            products = products - products.mean(axis=1, keepdims=True)
        return np.asarray(np.multiply(products[:, z.live], self._per_column, order="C"))

    def variances(self, vectors: Floats) -> Floats:
        """Return the variance along each row v, accurately even where vᵀΣv is lost in rounding."""
        directions = self._directions(vectors)
        bias = -self._z.centre_remainder @ directions
        scoring = Affine(self._z.centre, (directions,), None, bias)
        return self._rows.reduce(partial(_sums_of_squares, scoring, self._plan), np.add)

    def _directions(self, vectors: Floats) -> Floats:
        """Return the vectors as columns that apply to the stored values."""
        self.passes += 1
        directions = self._z.spread_out(vectors * self._per_column)
        if self._z.request.options.center_rows:
            directions -= directions.mean(axis=1, keepdims=True)
        return np.ascontiguousarray(directions.T)


def _normal_product(directions: Array, centre: Floats, plan: Plan, rows: Rows) -> Floats:
    total, sums = np.zeros(directions.shape), np.zeros(directions.shape[1])
    multiplier = cache(lambda backend: backend.normal_product(directions, centre))

    def work(block: Block) -> Any:
        return multiplier(backend_of(block.values))(block.values, block.weights)

    def take(result: tuple[Array, Array]) -> None:
        total[...] += result[0]
        sums[...] += 0 if result[1] is None else result[1]

    scan(rows, work, take, size=plan.block_rows, workers=plan.workers, task="Refining")
    return total - np.outer(centre, sums) if sums.any() else total


def _sums_of_squares(scoring: Affine, plan: Plan, rows: Rows) -> Floats:
    total = np.zeros(scoring.n_out)
    applier = cache(lambda backend: backend.applier(scoring, np.float64))

    def work(block: Block) -> Array:
        backend = backend_of(block.values)
        scores = backend.empty((block.values.shape[0], len(total)), np.float64)
        applier(backend)(block.values, scores)
        squares = backend.to_numpy(scores) ** 2
        return squares.sum(axis=0) if block.weights is None else block.weights @ squares

    scan(rows, work, total.__iadd__, size=plan.block_rows, workers=plan.workers, task="Refining")
    return total
