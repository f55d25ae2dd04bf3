"""Products with Σ that read the rows as they are stored, centring and scaling implicitly."""

import math
import operator
from functools import cache, partial
from typing import Any

import numpy as np

from isotrope._backends import Floats, backend_of
from isotrope._backends.affine import Affine
from isotrope._base.plan import Plan
from isotrope._core.preprocess import Preprocess
from isotrope._core.rows import Block, Rows
from isotrope._core.scan import scan
from isotrope._solvers.job import Job


class CovarianceOperator:
    """Σ = Σ w z zᵀ / (n − ddof), applied to rows of vectors in one pass over the data."""

    def __init__(self, job: Job, plan: Plan) -> None:
        self._job, self._plan = job, plan
        self._z = z = job.z
        # Half of the division comes before the pass, which keeps its sums within float32's range.
        self._per_column = 1 / (z.divisors * math.sqrt(z.dof))

    def times(self, vectors: Floats) -> Floats:
        """Return Σv for each row v."""
        z, directions = self._z, self._directions(vectors)
        rounded, preprocess = directions.astype(self._plan.precision), self._job.preprocess
        multiply = partial(_normal_product, rounded, z.centre, preprocess, self._plan)
        products: Floats = self._job.rows.reduce(multiply, operator.add).T
        if z.stats.mean_remainder.any() or z.options.center_rows:
            # The pass subtracted a rounded centre, which adds these terms.
            lost, mean = z.centre_remainder, z.scatter.mean * (not z.options.center)
            moved = np.outer(directions.T @ lost, mean + lost) + np.outer(directions.T @ mean, lost)
            products = products - z.scatter.weight * moved
        if z.options.center_rows:
            products = products - products.mean(axis=1, keepdims=True)
        return np.asarray(np.multiply(products[:, z.live], self._per_column, order="C"))

    def variances(self, vectors: Floats) -> Floats:
        """Return the variance along each row v, accurately even where vᵀΣv is lost in rounding."""
        directions = self._directions(vectors)
        bias = -self._z.centre_remainder @ directions
        scoring = Affine(self._z.centre, (directions,), None, bias)
        square = partial(_sums_of_squares, scoring, self._job.preprocess, self._plan)
        return self._job.rows.reduce(square, np.add)

    def _directions(self, vectors: Floats) -> Floats:
        """Return the vectors as columns that apply to the stored values."""
        self._job.passes += 1
        directions = self._z.spread_out(vectors * self._per_column)
        if self._z.options.center_rows:
            directions -= directions.mean(axis=1, keepdims=True)
        return np.ascontiguousarray(directions.T)


def _normal_product(
    directions: Any, centre: Floats, preprocess: Preprocess, plan: Plan, rows: Rows
) -> Floats:
    total, sums = np.zeros(directions.shape), np.zeros(directions.shape[1])
    multiplier = cache(lambda backend: backend.normal_product(directions, centre))

    def work(block: Block) -> Any:
        values, weights, *_ = preprocess.for_fit(rows, block)
        return multiplier(backend_of(values))(values, weights) if values.shape[0] else (0, None)

    def take(result: tuple[Any, Any]) -> None:
        total[...] += result[0]
        sums[...] += 0 if result[1] is None else result[1]

    scan(rows, work, take, size=plan.block_rows, workers=plan.workers, task="Refining")
    return total - np.outer(centre, sums) if sums.any() else total


def _sums_of_squares(scoring: Affine, preprocess: Preprocess, plan: Plan, rows: Rows) -> Floats:
    total = np.zeros(scoring.n_out)
    applier = cache(lambda backend: backend.applier(scoring, np.float64))

    def work(block: Block) -> Any:
        values, weights, *_ = preprocess.for_fit(rows, block)
        backend = backend_of(values)
        scores = backend.empty((values.shape[0], len(total)), np.float64)
        if values.shape[0]:
            applier(backend)(values, scores)
        squares = backend.to_numpy(scores) ** 2
        return squares.sum(axis=0) if weights is None else weights @ squares

    scan(rows, work, total.__iadd__, size=plan.block_rows, workers=plan.workers, task="Refining")
    return total
