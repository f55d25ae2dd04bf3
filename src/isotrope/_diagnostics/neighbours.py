"""Exact nearest neighbours in the original space and in reduced ones, from one pass."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from isotrope._api.model import Model
from isotrope._arrays import DENSE, Array, Floats, library_of
from isotrope._base.threads import allowed_threads
from isotrope._diagnostics.similarity import Metric, Similarity
from isotrope._passes.scan import scan
from isotrope._rows.contract import Block, Rows

_BLOCK_SCORES = 1 << 19

Candidates = tuple[Array, Floats, Floats]
"""Some queries' positions, their best scores in a block, and the same rows' original scores."""


def shares_found(
    corpus: Rows,
    queries: Floats,
    ladders: Sequence[tuple[Model, Sequence[int]]],
    metric: Metric,
    count: int,
) -> list[Floats]:
    """Return the share of its `count` neighbours that each query finds, in each reduced space.

    A ladder is a model and the ascending numbers of its first components to try. A row that ties
    with the last true neighbour counts as found.
    """
    original = _Original(queries, metric)
    spaces = [_Reduced(model, dims, queries, metric) for model, dims in ladders]
    truth = _Best(len(queries), count)
    found = [_Best(len(queries), count) for _, dims in ladders for _ in dims]

    def search(block: Block) -> list[Candidates]:
        values = library_of(block.values).to_numpy(block.values)
        true = next(original.similarity.scores(original.coordinates(values)))
        reduced = (s for space in spaces for s in space.similarity.scores(space.project(values)))
        return [truth.candidates(true, true)] + [
            best.candidates(scores, true) for best, scores in zip(found, reduced, strict=True)
        ]

    def merge(results: list[Candidates]) -> None:
        for best, candidates in zip([truth, *found], results, strict=True):
            best.merge(*candidates)

    size = max(16, _BLOCK_SCORES // max(queries.shape))
    scan(corpus, search, merge, size=size, workers=allowed_threads(), task="Searching")
    needed = truth.scores[:, -1] - original.similarity.rounding(truth.scores[:, -1])
    return [np.mean(best.true_scores >= needed[:, None], axis=1) for best in found]


class _Original:
    """The rows themselves, in coordinates that a large offset does no harm to."""

    def __init__(self, queries: Floats, metric: Metric) -> None:
        self._metric, self._centre = metric, np.median(queries, axis=0)
        self._direction = self._centre / (np.linalg.norm(self._centre) or 1)
        placed = self.coordinates(queries)
        self.similarity = Similarity(placed, [placed.shape[1]], metric)

    def coordinates(self, values: Array) -> Floats:
        if self._metric == "euclidean":
            return np.asarray(values - self._centre, np.float64)
        along = values @ self._direction
        return np.column_stack([along, values - np.outer(along, self._direction)])


class _Reduced:
    """A model's outputs, in float64."""

    def __init__(self, model: Model, dims: Sequence[int], queries: Floats, metric: Metric) -> None:
        affine = replace(model.forward.affine, shift_can_fold=False)
        if metric == "euclidean":
            # Distances are the same about any origin, and keep their digits about a near one.
            affine = replace(affine, shift=np.median(queries, axis=0))
        self._kernel = DENSE.applier(affine, np.dtype(np.float64))
        self._width = affine.n_out
        self.similarity = Similarity(self.project(queries), dims, metric)

    def project(self, values: Array) -> Floats:
        projected = np.empty((len(values), self._width))
        self._kernel(values, projected)
        return projected


class _Best:
    """Each query's highest scores so far, descending, and the original scores of those rows."""

    def __init__(self, n_queries: int, count: int) -> None:
        self.scores, self.true_scores = np.full((2, n_queries, count), -np.inf)

    def candidates(self, scores: Floats, true_scores: Floats) -> Candidates:
        # Other threads may be raising the bar meanwhile. An old one only lets more through.
        queries = np.flatnonzero(scores.max(axis=1) > self.scores[:, -1])
        count = min(self.scores.shape[1], scores.shape[1])
        top = queries[:, None], np.argpartition(scores[queries], -count, axis=1)[:, -count:]
        return queries, scores[top], true_scores[top]

    def merge(self, queries: Array, scores: Floats, true_scores: Floats) -> None:
        scores = np.hstack([self.scores[queries], scores])
        true_scores = np.hstack([self.true_scores[queries], true_scores])
        order = np.argsort(-scores, axis=1, kind="stable")[:, : self.scores.shape[1]]
        self.scores[queries] = np.take_along_axis(scores, order, axis=1)
        self.true_scores[queries] = np.take_along_axis(true_scores, order, axis=1)
