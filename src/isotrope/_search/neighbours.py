"""Exact nearest neighbours among the original rows and in several stores, from one pass.

Terms that depend on the query alone change no ranking, and are left out of the scores:

    dot          q·x
    euclidean    q·x − ‖x‖² / 2, about a centre among the queries, so that an offset costs no digits
    cosine       the same, for rows of unit length
    hamming      q·x, for bits as ±1
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from isotrope._api.model import Model
from isotrope._backends import Array, Floats, backend_of, output_type
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Dtype
from isotrope._core.quantise import decode
from isotrope._core.rows import Block, Rows
from isotrope._core.scan import scan

Metric = Literal["cosine", "dot", "euclidean"]
Search = Literal[Metric, "hamming"]

Candidates = tuple[Array, Array, Array]
"""Some queries' positions, their best scores in a block, and the same rows' original scores."""

RESCORED = 4

_BLOCK_VALUES = 1 << 19
# float32 will do where, for most queries, its rounding is far below the span of the best scores.
_SPANNED, _RESOLUTION, _MOST_QUERIES = 10, 1e-3, 0.9


@dataclass(frozen=True)
class Store:
    """A model's outputs in one type, or else as `transform` gives them, and what ranks them.

    Queries are encoded as the rows are, unless the store takes `float_queries`. Without a model,
    it holds the original rows.
    """

    model: Model | None
    dtype: Dtype | None
    search: Search
    float_queries: bool = False


def shares_found(
    corpus: Rows, queries: Array, stores: Sequence[Store], metric: Metric, count: int
) -> list[Floats]:
    """Return the share of its `count` neighbours that each query finds, in each store.

    Each result has two rows: as the store ranks, and with its best `RESCORED` × `count` rows ranked
    again by their original vectors. A row that ties with the last true neighbour counts as found.
    A store whose type cannot hold the outputs finds nothing.
    """
    spanned = min(max(count, _SPANNED), corpus.n_rows or count)
    for working in dict.fromkeys([output_type(corpus.dtype), np.dtype(np.float64)]):
        with np.errstate(all="ignore"):
            truth = _Ranking(Store(None, None, metric), queries.astype(working), spanned)
            found = [_Ranking(store, queries.astype(working), RESCORED * count) for store in stores]
            _search(corpus, [truth, *found])
            best = truth.best
            rounding = truth.rounding(best[:, count - 1])
            if np.mean(rounding < _RESOLUTION * (best[:, 0] - best[:, -1])) >= _MOST_QUERIES:
                break
    needed = (best[:, count - 1] - rounding)[:, None]
    hits = (np.cumsum(ranking.true_scores >= needed, axis=1) * ranking.holds for ranking in found)
    return [np.minimum(counts[:, [count - 1, -1]].T / count, 1) for counts in hits]


def _search(corpus: Rows, rankings: list["_Ranking"]) -> None:
    """Offer every row to each ranking. The first is that of the original rows."""
    truth, *others = rankings

    def search(block: Block) -> list[Candidates]:
        values = backend_of(block.values).to_numpy(block.values)
        values = values.astype(truth.queries.dtype, copy=False)
        true = truth.scores(values)
        found = (ranking.candidates(ranking.scores(values), true) for ranking in others)
        return [truth.candidates(true, true), *found]

    def merge(results: list[Candidates]) -> None:
        for ranking, candidates in zip(rankings, results, strict=True):
            ranking.merge(*candidates)

    size = max(16, _BLOCK_VALUES // max(truth.queries.shape))
    scan(corpus, search, merge, size=size, task="Searching")


class _Ranking:
    """Each query's `best` scores in a store so far, descending, and those rows' original ones."""

    def __init__(self, store: Store, queries: Array, count: int) -> None:
        self._store, self.holds = store, True
        self.best, self.true_scores = np.full((2, len(queries), count), -np.inf)
        queries = self._stored(queries, None if store.float_queries else store.dtype)
        self._cosine, self._centre, self.queries = store.search == "cosine", None, queries
        if store.search in ("cosine", "euclidean"):
            placed = queries / _lengths(queries)[0] if self._cosine else queries
            self._centre = np.median(placed[:101], axis=0)
            self.queries = np.column_stack([placed - self._centre, np.ones_like(placed[:, 0])])

    def scores(self, values: Array) -> Array:
        """Return a (queries, rows) array. A zero row has cosine 0 with every query."""
        rows = self._stored(values, self._store.dtype)
        if self._centre is None:
            return self.queries @ rows.T
        extended = np.empty((len(rows), rows.shape[1] + 1), self.queries.dtype)
        is_zero: Array | int = 0
        placed = extended[:, :-1]
        if self._cosine:
            lengths, is_zero = _lengths(rows)
            rows = np.divide(rows, lengths, out=placed)
        np.subtract(rows, self._centre, out=placed)
        extended[:, -1] = -(np.vecdot(placed, placed) + is_zero) / 2
        return self.queries @ extended.T

    def rounding(self, scores: Floats) -> Floats:
        """Return how far rounding can separate a tie, at one score for each query."""
        placed = self.queries if self._centre is None else self.queries[:, :-1]
        squares = np.vecdot(placed, placed)
        terms = squares + np.abs(scores) + self._cosine * np.sqrt(squares)
        return np.asarray(16 * np.finfo(placed.dtype).eps * terms)

    def candidates(self, scores: Array, true_scores: Array) -> Candidates:
        # Other threads may be raising the bar meanwhile. An old one only lets more through.
        queries = np.flatnonzero(scores.max(axis=1) > self.best[:, -1])
        count = min(self.best.shape[1], scores.shape[1])
        top = queries[:, None], np.argpartition(scores[queries], -count, axis=1)[:, -count:]
        return queries, scores[top], true_scores[top]

    def merge(self, queries: Array, scores: Array, true_scores: Array) -> None:
        scores = np.hstack([self.best[queries], scores])
        true_scores = np.hstack([self.true_scores[queries], true_scores])
        order = np.argsort(-scores, axis=1, kind="stable")[:, : self.best.shape[1]]
        self.best[queries] = np.take_along_axis(scores, order, axis=1)
        self.true_scores[queries] = np.take_along_axis(true_scores, order, axis=1)

    def _stored(self, values: Array, dtype: Dtype | None) -> Array:
        if (model := self._store.model) is None:
            return values
        try:
            codes: Array = model.transform(values, dtype=dtype)
        except IsotropeError:
            # The rows are finite, so a result has overflowed.
            self.holds = False
            return np.zeros((len(values), model.n_components), values.dtype)
        if dtype in ("int8", "int4", "bit", "pq"):
            codes = decode(codes, dtype, model.levels)
        return codes.astype(values.dtype, copy=False)


def _lengths(rows: Array) -> tuple[Array, Array]:
    """Return the rows' lengths as a column, with 1 for a zero row, and which those are."""
    lengths = np.sqrt(np.vecdot(rows, rows))
    unsafe = ~((lengths > 1e-15) & (lengths < 1e15))
    lengths[unsafe] = np.hypot.reduce(rows[unsafe], axis=1, initial=0)
    return np.where(lengths == 0, 1, lengths)[:, None], lengths == 0
