"""Similarities of queries to rows in their first k coordinates, for several k from one product.

Each k adds only its further coordinates to the running product. Terms that depend on the query
alone are left out, since they change no ranking:

    euclidean    q·x − ‖x‖² / 2
    cosine       (q·x − q₁‖x‖) / ‖x‖ = (q₂x₂ + … + qₖxₖ + q₁ (x₁ − ‖x‖)) / ‖x‖

The last form keeps its digits when a large offset turns every row towards the first axis.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from isotrope._arrays import ROUNDOFF_64, Floats

Metric = Literal["cosine", "euclidean"]


class Similarity:
    """Compares blocks of rows with fixed queries, at each of the ascending `dims`."""

    def __init__(self, queries: Floats, dims: Sequence[int], metric: Metric) -> None:
        self._cosine = metric == "cosine"
        self._spans = [slice(*ends) for ends in pairwise([int(self._cosine), *dims])]
        self._sign = -1.0 if queries[:, 0].sum() < 0 else 1.0
        if self._cosine:
            queries = _to_order_one(queries)
        extra = self._sign * queries[:, 0] if self._cosine else np.ones(len(queries))
        self._queries = [np.column_stack([queries[:, span], extra]) for span in self._spans]

    def scores(self, rows: Floats) -> Iterator[Floats]:
        """Yield a (queries, rows) array for each dimension, which the next one may overwrite."""
        rows = _to_order_one(rows) if self._cosine else rows
        products, scratch = np.zeros((2, len(self._queries[0]), len(rows)))
        squares, applied = np.zeros((2, len(rows)))
        for span, queries in zip(self._spans, self._queries, strict=True):
            squares += np.vecdot(rows[:, span], rows[:, span])
            if self._cosine:
                norms, term = _norms_and_gaps(self._sign * rows[:, 0], squares)
            else:
                term = -squares / 2
            extended, applied = np.column_stack([rows[:, span], term - applied]), term
            products += np.matmul(queries, extended.T, out=scratch)
            yield np.multiply(products, 1 / norms, out=scratch) if self._cosine else products

    def rounding(self, scores: Floats) -> Floats:
        """Return how far rounding can part a tie, at one score of the last dimension per query."""
        squares = sum(np.vecdot(part[:, :-1], part[:, :-1]) for part in self._queries)
        return np.asarray(256 * ROUNDOFF_64 * (squares + np.abs(scores)))


def _to_order_one(rows: Floats) -> Floats:
    """Scale each row by a power of two, which changes no cosine, so that squares are safe."""
    return np.asarray(np.ldexp(rows, -np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1]))


def _norms_and_gaps(first: Floats, other_squares: Floats) -> tuple[Floats, Floats]:
    """Return ‖x‖ and x₁ − ‖x‖. A zero row gets norm 1, and so cosine 0 with every query."""
    norms = np.sqrt(first**2 + other_squares)
    norms[norms == 0] = 1
    return norms, np.where(first > 0, -other_squares / (np.abs(first) + norms), first - norms)
