"""`recall`: how many of each vector's nearest neighbours survive a reduction.

Many settings are tried on a sample, and the best few are then measured on every row.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from numbers import Number
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from isotrope._api.fit import fit
from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._backends import Array, backend_of, output_type
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout
from isotrope._base.options import DTYPES, MISSING, Dtype, Missing, check_choice, whole_number
from isotrope._base.progress import showing_progress
from isotrope._base.threads import cached_property
from isotrope._base.wording import counted
from isotrope._core.column_means import complete_rows
from isotrope._core.missing import NotFiniteError, missing_policy
from isotrope._core.product_quantisation import WIDEST_GROUP
from isotrope._core.quantise import BITS, code_bytes, named_type
from isotrope._core.reservoir import Reservoir
from isotrope._core.rows import Block, DerivedRows, Rows, Schema, rows_per_block
from isotrope._core.scan import scan
from isotrope._io.matching import batch_of_one, matched
from isotrope._io.recognise import as_rows, rows_along
from isotrope._search.neighbours import Metric, Search, Store, shares_found
from isotrope._search.recall_table import METHODS, Method, Recall, Setting

MOST_QUERIES = 1000
# Queries take at most one row in this many, so that the corpus still stands for the data.
_ROWS_PER_QUERY = 5
_SAMPLE_ROWS, _SAMPLE_QUERIES = 4000, 500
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
            powers = [1 << power for power in range(min(trial.n_features, 512).bit_length())]
            sizes = {code_bytes(*pair) for pair in product(types, wanted)}
            budgets = sorted(sizes) or powers[-_DEFAULT_BUDGETS:]
        plain = product(wanted or _default_dims(trial), METHODS) if by_dimension else ()
        settings = [Setting(dim, method, "float32", 4 * dim, metric) for dim, method in plain]
        return trial.measure(settings, trial.shortlist(budgets, types, wanted), budgets)


def _listed(name: str, given: Any) -> list[Any]:
    if given is None:
        return []
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not listed:
        raise IsotropeError(f"{name} is empty.", "Give at least one, or leave it out.")
    return listed


def _default_dims(trial: "Trial") -> list[int]:
    most = max(1, min(trial.n_features - 1, trial.n_corpus))
    usual = sorted(base << power for base in (1, 3) for power in range(most.bit_length()))
    return [dim for dim in usual if dim <= most][-_DEFAULT_DIMS:]


def _checked_dims(dims: int | Iterable[int], trial: "Trial") -> list[int]:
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


class Trial:
    """Queries, the corpus that they search, and a sample of it. `recall` describes the arguments.

    The sample has queries of its own, so that choosing on it cannot flatter the held-out ones.
    Models are fitted to the corpus, or to `most_fitted` rows of a larger one. With
    `float_queries`, no type is searched with encoded queries, as in an exported faiss index.
    """

    def __init__(
        self,
        data: Any,
        queries: Any,
        metric: Metric = "cosine",
        neighbours: int = 10,
        seed: int = 0,
        memory: float | str | None = None,
        missing: Missing | None = None,
        most_fitted: int | None = None,
        float_queries: bool = False,
    ) -> None:
        check_choice("metric", metric, get_args(Metric))
        whole_number("neighbours", neighbours, least=1)
        whole_number("seed", seed, least=0)
        source = rows_along(data, None)
        missing = missing or missing_policy(source, "error")
        check_choice("missing", missing, MISSING)
        if not source.repeatable:
            raise IsotropeError(
                "Recall reads the rows three times, and these can be read only once.",
                "Save them to a file first, or pass an array.",
            )
        if missing == "iterative":
            raise IsotropeError(
                "Recall cannot estimate missing cells iteratively.",
                Remedy("Measure the output of isotrope impute, or use", missing="mean"),
            )
        self._metric, self._neighbours, self._seed = metric, neighbours, seed
        self._missing, self._memory, self._float_queries = missing, memory, float_queries
        self._fitted: dict[bool, Model] = {}
        if queries is None or isinstance(queries, Number):
            most = MOST_QUERIES if queries is None else whole_number("queries", queries, least=1)
            given = None
        else:
            most, given = 0, self._given_queries(queries, source)
        rows = complete_rows(source, missing)
        count = most + (most_fitted or _SAMPLE_ROWS)
        positions, drawn, n_rows = _draw(rows, count, seed, skip_zeros=metric == "cosine")
        n_held = min(most, max(1, n_rows // _ROWS_PER_QUERY), len(positions))
        self._held_out, self.n_corpus = np.sort(positions[:n_held]), n_rows - n_held
        if self.n_corpus <= neighbours:
            raise IsotropeError(
                f"Recall of {neighbours:,} neighbours needs more rows than that to search, and "
                f"there are {self.n_corpus:,} besides the queries.",
                Remedy("Give more rows, or ask for fewer with", neighbours=...),
            )
        if not len(drawn):
            raise IsotropeError("Every row is zero, so none has a cosine.", "Check the data.")
        self._corpus = _without(rows, self._held_out, self.n_corpus)
        self.n_features, self.widest = rows.layout.size, min(rows.layout.size, self.n_corpus)
        self._queries = drawn[:n_held] if given is None else given
        # Where nearly every row is zero, the queries may be all that there is to sample.
        sample = drawn[n_held:] if len(drawn) > n_held else drawn
        self._training = sample if len(sample) == most_fitted else self._corpus
        n_asking = min(_SAMPLE_QUERIES, len(sample) // _ROWS_PER_QUERY) if given is None else 0
        asking = sample[:n_asking] if n_asking else self._queries[:_SAMPLE_QUERIES]
        self._sample = as_rows(sample[n_asking:_SAMPLE_ROWS]), asking

    def _given_queries(self, queries: Any, source: Rows) -> Array:
        batch = batch_of_one(queries, source.layout)
        try:
            rows = matched(queries if batch is None else batch, source.layout)
            rows = complete_rows(rows, missing_policy(rows, self._missing))
            drawn = _draw(rows, MOST_QUERIES, self._seed, skip_zeros=self._metric == "cosine")[1]
        except IsotropeError as error:
            raise error.within("The queries cannot be used") from error
        if not len(drawn):
            raise IsotropeError("The queries are empty, or all zero.", "Check them.")
        return drawn

    def shortlist(
        self, budgets: Sequence[int], dtypes: Sequence[Dtype], dims: Sequence[int] = ()
    ) -> list[Setting]:
        """Return the variant that does best on the sample, for each type and dimension.

        The dimensions are the `dims` that a budget holds, or else the most that it does.
        """
        shapes = set()
        for budget, dtype in product(budgets, dtypes):
            most = WIDEST_GROUP * budget if dtype == "pq" else 8 * budget // BITS[dtype]
            for dim in dims or [min(most, self.widest)]:
                if 0 < dim <= most or dtype == "pq":
                    shapes.add((dim, dtype, min(code_bytes(dtype, dim), budget)))
        if budgets and not shapes:
            raise IsotropeError(
                f"No vector of {' or '.join(dtypes)} fits in {counted(max(budgets), 'byte')}.",
                Remedy("Choose a smaller type, or raise", bytes=...),
            )
        variants = (self._variants(*shape) for shape in sorted(shapes, reverse=True))
        scored = (self._scored([], settings, on_sample=True) for settings in variants)
        return [max(settings, key=lambda setting: setting.recall) for settings in scored]

    def _variants(self, dim: int, dtype: Dtype, size: int) -> list[Setting]:
        """Rotation changes nothing for floats, nor does unit length for bits.

        Distances lose nothing by centring, and an export takes an uncentred model for dot products.
        The codewords of pq hold the mean already, and are made for the principal axes.
        """
        search: Search = "euclidean" if self._metric == "euclidean" else "dot"
        methods: list[Method] = ["uncentred", "centred"]
        if is_bit := dtype == "bit":
            search = "dot" if self._float_queries else "hamming"
        elif search == "euclidean":
            methods.remove("uncentred")
        elif dtype == "pq":
            methods.remove("centred")
        return [
            Setting(dim, method, dtype, size, search, rotate, normalize)
            for method in methods
            for rotate in (("random", None) if dtype in ("int8", "int4", "bit") else (None,))
            for normalize in ((False,) if is_bit else (False, True))
        ]

    def measure(
        self, settings: Sequence[Setting], encodings: Sequence[Setting], budgets: Sequence[int]
    ) -> Recall:
        """Search the whole corpus with all of these, in one pass."""
        encodings = sorted(encodings, key=lambda setting: (setting.bytes, -BITS[setting.dtype]))
        bits = [replace(bit, search="dot") for bit in encodings if bit.search == "hamming"]
        found = self._scored(settings, encodings + bits, on_sample=False)
        for index in reversed(range(len(found) - len(bits))):
            if found[index].search == "hamming":
                found[index] = replace(found[index], float_query_recall=found.pop().recall)
        return Recall(
            tuple(found[: len(settings)]),
            tuple(found[len(settings) :]),
            tuple(budgets),
            self._metric,
            self._neighbours,
            self._held_out,
            len(self._queries),
            self.n_corpus,
        )

    @cached_property
    def _moments(self) -> Moments:
        return Moments.of(self._training, memory=self._memory)

    def _scored(
        self, plain: Sequence[Setting], encoded: Sequence[Setting], *, on_sample: bool
    ) -> list[Setting]:
        searched, queries = self._sample if on_sample else (self._corpus, self._queries)
        count = min(self._neighbours, searched.n_rows or 1)
        settings = [*plain, *encoded]
        widest = max(setting.dim for setting in settings)
        stores = [Store(self._model(setting, widest), None, setting.search) for setting in plain]
        for setting in encoded:
            # These codes have no dot product of their own.
            is_decoded = setting.dtype in ("int4", "bit", "pq") and setting.search != "hamming"
            model, floats = self._model(setting, widest), self._float_queries or is_decoded
            stores.append(Store(model, setting.dtype, setting.search, floats))
        found = shares_found(searched, queries, stores, self._metric, count)
        return [
            replace(
                setting,
                # Rounding in the sum must not put a recall of exactly 0.95 below a target of 0.95.
                recall=round(float(shares.mean()), 12),
                standard_error=round(float(shares.std()) / math.sqrt(max(len(shares) - 1, 1)), 12),
                rescored_recall=round(float(rescored.mean()), 12),
            )
            for setting, (shares, rescored) in zip(settings, found, strict=True)
        ]

    def _model(self, setting: Setting, widest: int) -> Model:
        options = setting.options
        center = options.pop("center", True)
        if center not in self._fitted or self._fitted[center].n_components < widest:
            self._fitted[center] = fit(self._moments, widest, center=center, memory=self._memory)
        return self._fitted[center].derive(**options)


def _draw(rows: Rows, most: int, seed: int, *, skip_zeros: bool) -> tuple[Array, Array, int]:
    """Return the positions and values of at most `most` random rows, and the number of all rows."""
    rng, n_rows = np.random.default_rng(seed), 0
    reservoir = Reservoir(min(most, rows.n_rows or most))

    def checked(block: Block) -> Array:
        backend = backend_of(block.values)
        if not backend.all_finite(block.values):
            raise NotFiniteError(block)
        return backend.to_numpy(block.values)

    def take(values: Array) -> None:
        nonlocal n_rows
        keys = rng.random(len(values))
        if skip_zeros:
            low = reservoir.candidates(keys)
            keys[low[~values[low].any(axis=1)]] = np.nan
        reservoir.offer(keys, lambda low: {"positions": n_rows + low, "values": values[low]})
        n_rows += len(values)

    scan(rows, checked, take, size=rows_per_block(rows), task="Drawing queries")
    held = reservoir.columns() or {"positions": np.empty(0, np.intp), "values": np.empty(0)}
    return held["positions"], held["values"].astype(output_type(rows.dtype), copy=False), n_rows


def _without(rows: Rows, held_out: NDArray[np.intp], n_rows: int) -> Rows:
    """Return the `n_rows` flat rows that are not at the ascending positions `held_out`."""

    def blocks(size: int) -> Iterator[Block]:
        read = 0
        for block in rows.blocks(size):
            start, read = read, read + block.values.shape[0]
            first, last = np.searchsorted(held_out, [start, read])
            kept = np.delete(np.arange(read - start), held_out[first:last] - start)
            if len(kept):
                values = block.values[kept] if last > first else block.values
                yield Block(values, start - int(first))

    layout = Layout((rows.layout.size,), rows.layout.names)
    flat = {"layout": layout, "schema": Schema(), "n_originals": None, "distributed": False}
    return DerivedRows(rows, blocks).described(n_rows=n_rows, **flat)
