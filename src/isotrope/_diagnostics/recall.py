"""`recall`: how many of each vector's nearest neighbours survive a reduction."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, get_args

import numpy as np

from isotrope._api.arguments import weighted_rows
from isotrope._api.fit import fit
from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._arrays import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Missing, Options, check_choice, whole_number
from isotrope._base.progress import showing_progress
from isotrope._diagnostics.neighbours import shares_found
from isotrope._diagnostics.queries import Corpus, Queries, draw_queries
from isotrope._diagnostics.recall_table import METHODS, Method, Recall, Setting
from isotrope._diagnostics.similarity import Metric
from isotrope._rows.missing import prepare

_DEFAULT_DIMS = 8


def recall(
    data: Any,
    dims: int | Iterable[int] | None = None,
    *,
    metric: Metric = "cosine",
    neighbours: int = 10,
    queries: int = 1000,
    seed: int = 0,
    missing: Missing | None = None,
    memory: float | str | None = None,
    progress: bool = False,
) -> Recall:
    """Measure the share of the original nearest neighbours that each reduction still finds.

    Queries are held out, and the other rows are fitted and searched exactly: uncentred, centred
    and whitened, at each dimension. This measures fidelity to the original vectors, not relevance.

    Parameters
    ----------
    data : (n, d) array, or another source of rows that `fit` takes
        It is read three times, in blocks.
    dims : int or iterable of int, optional
        By default, the eight largest of 1, 2, 3, 4, 6, 8, 12, 16, 24 … that are below d.
    metric : {"cosine", "euclidean"}
        It ranks the neighbours both before and after the reduction.
    neighbours : int
        How many to find. A row that ties with the last true one counts as found.
    queries : int
        How many rows to hold out, up to a fifth of them.
    seed : int
        It decides which.
    missing, memory, progress
        As in `fit`.

    Returns
    -------
    Recall
        `result[128, "centred"]` is one figure, and `result.smallest(0.95)` picks a setting.
    """
    check_choice("metric", metric, get_args(Metric))
    whole_number("neighbours", neighbours, least=1)
    whole_number("queries", queries, least=1)
    whole_number("seed", seed, least=0)
    source, _, options = weighted_rows(data, None, Options(), missing)
    if not source.repeatable:
        raise IsotropeError(
            "Recall reads the rows three times, and these can be read only once.\n"
            "Save them to a file first, or pass an array."
        )
    n_features = source.layout.size
    wanted = None if dims is None else _checked_dims(dims, n_features)
    with showing_progress(progress):
        rows = prepare(source, None, options.missing)
        held_out = draw_queries(rows, queries, seed, skip_zeros=metric == "cosine")
        n_corpus = _checked_corpus_size(held_out, neighbours, wanted)
        corpus, wanted = Corpus(rows, held_out), wanted or _default_dims(n_features, n_corpus)
        ladders = list(_ladders(Moments.of(corpus, memory=memory), wanted, memory))
        spaces = [(model, steps) for _, model, steps in ladders]
        shares = shares_found(corpus, held_out.values, spaces, metric, neighbours)
    labels = [(dim, method) for method, _, steps in ladders for dim in steps]
    settings = [_setting(*label, each) for label, each in zip(labels, shares, strict=True)]
    settings.sort(key=lambda setting: setting.dim)
    return Recall(tuple(settings), metric, neighbours, held_out.positions, n_corpus)


def _ladders(
    moments: Moments, dims: list[int], memory: float | str | None
) -> Iterator[tuple[Method, Model, list[int]]]:
    """Yield models, each with the dimensions at which its first outputs are what `fit` gives."""
    yield "uncentred", fit(moments, dims[-1], memory=memory, **METHODS["uncentred"]), dims
    centred = fit(moments, dims[-1], memory=memory)
    yield "centred", centred, dims
    # With few rows, the automatic ε depends on the dimension.
    whitened = (centred.derive(dim, **METHODS["whitened"]) for dim in dims)
    for _, group in groupby(whitened, key=lambda model: model.eps):
        models = list(group)
        yield "whitened", models[-1], [model.n_components for model in models]


def _setting(dim: int, method: Method, shares: Floats) -> Setting:
    error = float(shares.std()) / math.sqrt(max(len(shares) - 1, 1))
    # Rounding in the sum must not put a recall of exactly 0.95 below a target of 0.95.
    return Setting(dim, method, round(float(shares.mean()), 12), error)


def _default_dims(n_features: int, n_corpus: int) -> list[int]:
    most = max(1, min(n_features - 1, n_corpus))
    usual = sorted(base << power for base in (1, 3) for power in range(most.bit_length()))
    return [dim for dim in usual if dim <= most][-_DEFAULT_DIMS:]


def _checked_dims(dims: int | Iterable[int], n_features: int) -> list[int]:
    listed = np.atleast_1d(list(dims) if isinstance(dims, Iterable) else dims)
    if listed.dtype.kind not in "iu" or listed.min() < 1 or listed.max() > n_features:
        raise IsotropeError(
            f"dims (--dims) is {listed.tolist()}, but the vectors have {n_features:,} dimensions.\n"
            f"Give whole numbers from 1 to {n_features:,}."
        )
    return sorted(set(listed.ravel().tolist()))


def _checked_corpus_size(held_out: Queries, neighbours: int, dims: list[int] | None) -> int:
    size = held_out.n_rows - len(held_out.positions)
    if size <= neighbours:
        raise IsotropeError(
            f"Recall of {neighbours:,} neighbours needs more rows than that to search, and there "
            f"are {size:,} besides the queries.\nGive more rows, or lower --neighbours."
        )
    if size == held_out.n_rows:
        raise IsotropeError("Every row is zero, so none has a cosine with another. Check the data.")
    if dims and dims[-1] > size:
        raise IsotropeError(
            f"The {size:,} rows besides the queries span at most {size:,} dimensions, not "
            f"{dims[-1]:,}.\nGive more rows, or smaller dims (--dims)."
        )
    return size
