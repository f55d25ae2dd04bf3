"""Try settings on a corpus: choose among many on a sample, then measure a few on every row."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from numbers import Number
from typing import Any, get_args

import numpy as np

from isotrope._api.fit import fit
from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._backends import Array
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Dtype, Missing, Options, check_choice, whole_number
from isotrope._base.threads import cached_property
from isotrope._core.column_means import complete_rows
from isotrope._core.missing import missing_policy
from isotrope._core.quantise import BITS, code_bytes
from isotrope._core.rows import Rows
from isotrope._io.matching import batch_of_one, matched
from isotrope._io.recognise import as_rows, rows_along
from isotrope._search.neighbours import Metric, Search, Store, shares_found
from isotrope._search.queries import Corpus, draw
from isotrope._search.recall_table import METHODS, Method, Recall, Setting

MOST_QUERIES = 1000
# Queries take at most one row in this many, so that the corpus still stands for the data.
_ROWS_PER_QUERY = 5
_SAMPLE_ROWS, _SAMPLE_QUERIES = 4000, 500


class Trial:
    """Queries, the corpus that they search, and a sample of it. `recall` describes the arguments.

    The sample has queries of its own, so that choosing on it cannot flatter the held-out ones.
    Models are fitted to the corpus, or to `most_fitted` rows of a larger one.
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
    ) -> None:
        check_choice("metric", metric, get_args(Metric))
        whole_number("neighbours", neighbours, least=1)
        whole_number("seed", seed, least=0)
        source = rows_along(data, None)
        options = Options(missing=missing or missing_policy(source, "error"))
        if not source.repeatable:
            raise IsotropeError(
                "Recall reads the rows three times, and these can be read only once.\n"
                "Save them to a file first, or pass an array."
            )
        if options.missing == "iterative":
            raise IsotropeError(
                'Recall cannot fill in missing cells with missing="iterative" (--missing).\n'
                'Use "mean" or "drop", or measure the output of isotrope impute.'
            )
        self._metric, self._neighbours, self._seed = metric, neighbours, seed
        self._missing, self._memory = options.missing, memory
        self._fitted: dict[bool, Model] = {}
        if queries is None or isinstance(queries, Number):
            most = MOST_QUERIES if queries is None else whole_number("queries", queries, least=1)
            given = None
        else:
            most, given = 0, self._given_queries(queries, source)
        rows = complete_rows(source, options.missing)
        drawn = draw(
            rows, most + (most_fitted or _SAMPLE_ROWS), seed, skip_zeros=metric == "cosine"
        )
        n_held = min(most, max(1, drawn.n_rows // _ROWS_PER_QUERY), len(drawn.positions))
        self._held_out, self.n_corpus = np.sort(drawn.positions[:n_held]), drawn.n_rows - n_held
        _check_corpus(self.n_corpus, len(drawn.positions), neighbours)
        self._corpus = Corpus(rows, self._held_out, self.n_corpus)
        self.n_features, self.widest = rows.layout.size, min(rows.layout.size, self.n_corpus)
        self._queries = drawn.values[:n_held] if given is None else given
        # Where nearly every row is zero, the queries may be all that there is to sample.
        sample = drawn.values[n_held:] if len(drawn.values) > n_held else drawn.values
        self._training = sample if len(sample) == most_fitted else self._corpus
        n_asking = min(_SAMPLE_QUERIES, len(sample) // _ROWS_PER_QUERY) if given is None else 0
        self._sample = as_rows(sample[n_asking:_SAMPLE_ROWS])
        self._sample_queries = sample[:n_asking] if n_asking else self._queries[:_SAMPLE_QUERIES]

    def _given_queries(self, queries: Any, source: Rows) -> Array:
        batch = batch_of_one(queries, source.layout)
        try:
            rows = matched(queries if batch is None else batch, source.layout)
            rows = complete_rows(rows, missing_policy(rows, self._missing))
            drawn = draw(rows, MOST_QUERIES, self._seed, skip_zeros=self._metric == "cosine")
        except IsotropeError as error:
            raise IsotropeError(f"The queries (--queries) cannot be used. {error}") from error
        if not len(drawn.values):
            raise IsotropeError("The queries (--queries) are empty, or all zero. Check them.")
        return drawn.values

    def by_dimension(self, dims: Sequence[int]) -> list[Setting]:
        """Return each method at each dimension, in floats, searched by the metric itself."""
        return [Setting(k, way, "float32", 4 * k, self._metric) for k in dims for way in METHODS]

    def preprocess(self, budgets: Sequence[int], dtypes: Sequence[Dtype]) -> set[tuple[int, Dtype]]:
        """Return each type with the most dimensions that each budget of bytes holds."""
        shapes = {
            (min(8 * size // BITS[dtype], self.widest), dtype)
            for size, dtype in product(budgets, dtypes)
        }
        return {(dim, dtype) for dim, dtype in shapes if dim}

    def shortlist(self, shapes: Iterable[tuple[int, Dtype]]) -> list[Setting]:
        """For each dimension and type, return the variant that does best on the sample."""
        count = min(self._neighbours, self._sample.n_rows or 1)
        return [
            max(
                self._scored([], self._variants(*shape), self._sample, self._sample_queries, count),
                key=lambda setting: setting.recall,
            )
            for shape in sorted(shapes, reverse=True)
        ]

    def _variants(self, dim: int, dtype: Dtype) -> list[Setting]:
        """Rotation changes nothing for floats, nor does unit length for bits.

        Distances lose nothing by centring, and an export takes an uncentred model for dot products.
        """
        search: Search = "euclidean" if self._metric == "euclidean" else "dot"
        size, is_bit = code_bytes(dtype, dim), dtype == "bit"
        methods: list[Method] = ["uncentred", "centred"]
        if search == "euclidean" and not is_bit:
            methods.remove("uncentred")
        return [
            Setting(dim, method, dtype, size, "hamming" if is_bit else search, rotate, normalize)
            for method in methods
            for rotate in ((None,) if "float" in dtype else ("random", None))
            for normalize in ((False,) if is_bit else (False, True))
        ]

    def measure(
        self, settings: Sequence[Setting], encodings: Sequence[Setting], budgets: Sequence[int]
    ) -> Recall:
        """Search the whole corpus with all of these, in one pass."""
        encodings = sorted(encodings, key=lambda setting: (setting.bytes, -BITS[setting.dtype]))
        found = self._scored(settings, encodings, self._corpus, self._queries, self._neighbours)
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
        corpus: Rows,
        queries: Array,
        count: int,
    ) -> list[Setting]:
        settings = [*plain, *encoded]
        widest = max(setting.dim for setting in settings)
        stores = [Store(self._model(each, widest), None, each.search) for each in plain]
        stores += [Store(self._model(each, widest), each.dtype, each.search) for each in encoded]
        found = shares_found(corpus, queries, stores, self._metric, count)
        return [
            replace(
                setting,
                # Rounding in the sum must not put a recall of exactly 0.95 below a target of 0.95.
                recall=round(float(shares.mean()), 12),
                standard_error=round(float(shares.std()) / math.sqrt(max(len(shares) - 1, 1)), 12),
            )
            for setting, shares in zip(settings, found, strict=True)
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
            f"are {n_corpus:,} besides the queries.\nGive more rows, or lower --neighbours."
        )
    if not n_drawn:
        raise IsotropeError("Every row is zero, so none has a cosine with another. Check the data.")
