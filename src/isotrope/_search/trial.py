"""Try settings on a corpus: choose among many on a sample, then measure a few on every row."""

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
from isotrope._base.options import Dtype, Missing, Options, check_choice, whole_number
from isotrope._base.threads import cached_property
from isotrope._base.wording import counted
from isotrope._core.column_means import complete_rows
from isotrope._core.missing import NotFiniteError, missing_policy
from isotrope._core.product_quantisation import WIDEST_GROUP
from isotrope._core.quantise import BITS, code_bytes
from isotrope._core.reservoir import Reservoir
from isotrope._core.rows import Block, DerivedRows, Rows, Schema, rows_per_block
from isotrope._core.scan import scan
from isotrope._io.matching import batch_of_one, matched
from isotrope._io.recognise import as_rows, rows_along
from isotrope._search.neighbours import Metric, Search, Store, shares_found
from isotrope._search.recall_table import METHODS, Method, Recall, Setting

Shape = tuple[int, Dtype, int]
"""A dimension, a type, and the bytes that they take."""

MOST_QUERIES = 1000
# Queries take at most one row in this many, so that the corpus still stands for the data.
_ROWS_PER_QUERY = 5
_SAMPLE_ROWS, _SAMPLE_QUERIES = 4000, 500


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
        metric: Metric,
        neighbours: int,
        seed: int,
        memory: float | str | None,
        missing: Missing | None = None,
        most_fitted: int | None = None,
        float_queries: bool = False,
    ) -> None:
        check_choice("metric", metric, get_args(Metric))
        whole_number("neighbours", neighbours, least=1)
        whole_number("seed", seed, least=0)
        source = rows_along(data, None)
        options = Options(missing=missing or missing_policy(source, "error"))
        if not source.repeatable:
            raise IsotropeError(
                "Recall reads the rows three times, and these can be read only once.",
                "Save them to a file first, or pass an array.",
            )
        if options.missing == "iterative":
            raise IsotropeError(
                "Recall cannot estimate missing cells iteratively.",
                Remedy("Measure the output of isotrope impute, or use", missing="mean"),
            )
        self._metric, self._neighbours, self._seed = metric, neighbours, seed
        self._missing, self._memory, self._float_queries = options.missing, memory, float_queries
        self._fitted: dict[bool, Model] = {}
        if queries is None or isinstance(queries, Number):
            most = MOST_QUERIES if queries is None else whole_number("queries", queries, least=1)
            given = None
        else:
            most, given = 0, self._given_queries(queries, source)
        rows = complete_rows(source, options.missing)
        count = most + (most_fitted or _SAMPLE_ROWS)
        positions, drawn, n_rows = _draw(rows, count, seed, skip_zeros=metric == "cosine")
        n_held = min(most, max(1, n_rows // _ROWS_PER_QUERY), len(positions))
        self._held_out, self.n_corpus = np.sort(positions[:n_held]), n_rows - n_held
        _check_corpus(self.n_corpus, len(positions), neighbours)
        self._corpus = _without(rows, self._held_out, self.n_corpus)
        self.n_features, self.widest = rows.layout.size, min(rows.layout.size, self.n_corpus)
        self._queries = drawn[:n_held] if given is None else given
        # Where nearly every row is zero, the queries may be all that there is to sample.
        sample = drawn[n_held:] if len(drawn) > n_held else drawn
        self._training = sample if len(sample) == most_fitted else self._corpus
        n_asking = min(_SAMPLE_QUERIES, len(sample) // _ROWS_PER_QUERY) if given is None else 0
        self._sample = as_rows(sample[n_asking:_SAMPLE_ROWS])
        self._sample_queries = sample[:n_asking] if n_asking else self._queries[:_SAMPLE_QUERIES]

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

    def by_dimension(self, dims: Sequence[int]) -> list[Setting]:
        """Return each method at each dimension, in floats, searched by the metric itself."""
        return [Setting(k, way, "float32", 4 * k, self._metric) for k in dims for way in METHODS]

    def shapes(
        self, budgets: Sequence[int], dtypes: Sequence[Dtype], dims: Sequence[int] = ()
    ) -> set[Shape]:
        """Return each type with the `dims` that each budget holds, or else with the most."""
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
        return shapes

    def shortlist(self, shapes: Iterable[Shape]) -> list[Setting]:
        """For each dimension and type, return the variant that does best on the sample."""
        count = min(self._neighbours, self._sample.n_rows or 1)
        return [
            max(
                self._scored([], self._variants(*shape), self._sample, self._sample_queries, count),
                key=lambda setting: setting.recall,
            )
            for shape in sorted(shapes, reverse=True)
        ]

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
        found = self._scored(
            settings, encodings + bits, self._corpus, self._queries, self._neighbours
        )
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
        self,
        plain: Sequence[Setting],
        encoded: Sequence[Setting],
        searched: Rows,
        queries: Array,
        count: int,
    ) -> list[Setting]:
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


def _check_corpus(n_corpus: int, n_drawn: int, neighbours: int) -> None:
    if n_corpus <= neighbours:
        raise IsotropeError(
            f"Recall of {neighbours:,} neighbours needs more rows than that to search, and there "
            f"are {n_corpus:,} besides the queries.",
            Remedy("Give more rows, or ask for fewer with", neighbours=...),
        )
    if not n_drawn:
        raise IsotropeError(
            "Every row is zero, so none has a cosine with another.", "Check the data."
        )


def _draw(rows: Rows, most: int, seed: int, *, skip_zeros: bool) -> tuple[Array, Array, int]:
    """Return the positions and values of at most `most` random rows, and the number of all rows."""
    rng, n_rows, dtype = np.random.default_rng(seed), 0, output_type(rows.dtype)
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
        reservoir.offer(
            keys,
            lambda chosen: {
                "positions": n_rows + chosen,
                "values": values[chosen].astype(dtype, copy=False),
            },
        )
        n_rows += len(values)

    scan(rows, checked, take, size=rows_per_block(rows), task="Drawing queries")
    if not (held := reservoir.columns()):
        return (np.empty(0, np.intp), np.empty((0, rows.layout.size), dtype), n_rows)
    return (held["positions"], held["values"], n_rows)


def _without(rows: Rows, held_out: NDArray[np.intp], n_rows: int) -> Rows:
    """Return the `n_rows` flat rows that are not at the ascending positions `held_out`."""

    def blocks(size: int) -> Iterator[Block]:
        read = 0
        for block in rows.blocks(size):
            start, read = read, read + block.values.shape[0]
            first, last = np.searchsorted(held_out, [start, read])
            kept = np.delete(np.arange(read - start), held_out[first:last] - start)
            if len(kept):
                yield Block(
                    block.values[kept] if last > first else block.values, start - int(first)
                )

    layout = Layout((rows.layout.size,), rows.layout.names)
    flat = {"layout": layout, "schema": Schema(), "n_originals": None, "distributed": False}
    return DerivedRows(rows, blocks).described(n_rows=n_rows, **flat)
