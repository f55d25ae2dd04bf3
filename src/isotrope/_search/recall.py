"""`recall`: how many of each vector's nearest neighbours survive a reduction."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import DTYPES, Dtype, Missing, whole_number
from isotrope._base.progress import showing_progress
from isotrope._core.quantise import code_bytes, named_type
from isotrope._search.neighbours import Metric
from isotrope._search.recall_table import Recall
from isotrope._search.trial import Trial

_DEFAULT_DIMS, _DEFAULT_BUDGETS = 8, 5


def recall(
    data: Any,
    dims: int | Iterable[int] | None = None,
    *,
    bytes: int | Iterable[int] | None = None,
    dtypes: Dtype | Iterable[Dtype] | None = None,
    queries: Any = None,
    metric: Metric = "cosine",
    neighbours: int = 10,
    seed: int = 0,
    missing: Missing | None = None,
    memory: float | str | None = None,
    progress: bool = False,
) -> Recall:
    """Measure the share of the original nearest neighbours that each reduction still finds.

    With `bytes` or `dtypes`, each type is tried with and without centring, rotation and unit
    length on a sample, and its best variant is then searched over all rows as a store would search
    it. With `dims` alone, floats are tried uncentred, centred and whitened. With none, both are.

    This measures fidelity to the original vectors, not relevance.

    Parameters
    ----------
    data : (n, d) array, or another source of rows that `fit` takes
        It is read three times, in blocks, and once more if float32 cannot tell neighbours apart.
    dims : int or iterable of int, optional
        By default, the most that each budget holds, or the eight largest of 1, 2, 3, 4, 6, 8,
        12, 16, 24 … that are below d.
    bytes : int or iterable of int, optional
        Budgets for one vector. By default, the five largest powers of two up to d and 512.
    dtypes : str or iterable of str, optional
        Any of "float32", "float16", "int8", "int4", "bit" and "pq"; by default all but "pq".
    queries : int, or a source of rows, optional
        How many rows to hold out, up to a fifth of them; by default 1,000. Or your own queries, of
        which up to 1,000 are drawn.
    metric : {"cosine", "dot", "euclidean"}
        It ranks the original neighbours.
    neighbours : int
        How many to find. A row that ties with the last true one counts as found.
    seed : int
        It draws the queries and the sample.
    missing, memory, progress
        As in `fit`.

    Returns
    -------
    Recall
        `result.best(64)` and `result.smallest(0.95)` pick a setting, with `options` for `fit`, a
        `dtype` for `transform` and its `recall`. `result[128, "centred"]` is one figure.
    """
    budgets = sorted({whole_number("bytes", size, least=1) for size in _listed("bytes", bytes)})
    types = [named_type(dtype) for dtype in _listed("dtypes", dtypes)]
    by_dimension, by_bytes = not (budgets or types), bool(budgets or types) or dims is None
    types = types or [dtype for dtype in DTYPES if dtype != "pq"]
    with showing_progress(progress):
        trial = Trial(data, queries, metric, neighbours, seed, memory, missing)
        wanted = [] if dims is None else _checked_dims(dims, trial)
        if by_bytes and not budgets:
            sizes = {code_bytes(*pair) for pair in product(types, wanted)}
            budgets = sorted(sizes) or _default_budgets(trial.n_features)
        shapes = trial.shapes(budgets, types, wanted)
        settings = trial.by_dimension(wanted or _default_dims(trial)) if by_dimension else []
        return trial.measure(settings, trial.shortlist(shapes), budgets)


def _listed(name: str, given: Any) -> list[Any]:
    if given is None:
        return []
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not listed:
        raise IsotropeError(f"{name} is empty.", "Give at least one, or leave it out.")
    return listed


def _default_budgets(n_features: int) -> list[int]:
    return [1 << power for power in range(min(n_features, 512).bit_length())][-_DEFAULT_BUDGETS:]


def _default_dims(trial: Trial) -> list[int]:
    most = max(1, min(trial.n_features - 1, trial.n_corpus))
    usual = sorted(base << power for base in (1, 3) for power in range(most.bit_length()))
    return [dim for dim in usual if dim <= most][-_DEFAULT_DIMS:]


def _checked_dims(dims: int | Iterable[int], trial: Trial) -> list[int]:
    listed, d = np.atleast_1d(list(dims) if isinstance(dims, Iterable) else dims), trial.n_features
    if listed.dtype.kind not in "iu" or listed.min() < 1 or listed.max() > d:
        raise IsotropeError(
            f"dims is {listed.tolist()}, but the vectors have {d:,} dimensions.",
            f"Give whole numbers from 1 to {d:,}.",
        )
    if listed.max() > (size := trial.n_corpus):
        raise IsotropeError(
            f"The {size:,} rows besides the queries span at most {size:,} dimensions, not "
            f"{listed.max():,}.",
            Remedy("Give more rows, or lower", dims=...),
        )
    return sorted(set(listed.ravel().tolist()))
