"""What `recall` returns."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import DTYPES, Dtype
from isotrope._base.wording import tabulated
from isotrope._search.neighbours import RESCORED, Metric, Search

Method = Literal["uncentred", "centred", "whitened"]

METHODS: dict[Method, dict[str, Any]] = {
    "uncentred": {"center": False},
    "centred": {},
    "whitened": {"whiten": "pca"},
}


@dataclass(frozen=True)
class Setting:
    """One way to store the vectors, its mean recall, and that mean's standard error.

    `search` is what ranks the stored vectors: "cosine", "dot", "euclidean" or "hamming".
    `rescored_recall` is what remains if four times as many rows are fetched, and ranked again by
    their full vectors. `float_query_recall` is what bits give when the query is left in floats.
    """

    dim: int
    method: Method
    dtype: Dtype
    bytes: int
    search: Search
    rotate: Literal["random"] | None = None
    normalize: bool = False
    recall: float = 0.0
    standard_error: float = 0.0
    rescored_recall: float = 0.0
    float_query_recall: float | None = None

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that make `isotrope.fit` fit this setting."""
        steps = {name: value for name in ("rotate", "normalize") if (value := getattr(self, name))}
        if self.dtype == "pq":
            steps["pq_bytes"] = self.bytes
        return {"n_components": self.dim, **METHODS[self.method], **steps}

    def __str__(self) -> str:
        steps = [self.method, *["rotated"] * bool(self.rotate), *["unit length"] * self.normalize]
        return f"{self.dim:,} × {self.dtype}, {', '.join(steps)}"


@dataclass(frozen=True, eq=False, repr=False)
class Recall:
    """Recall by bytes, `result.best(64)`, and by dimension, `result[128, "centred"]`.

    It prints as tables, and `isotrope.figures.recall` plots it.

    Attributes
    ----------
    settings : tuple of Setting
        Each method at each dimension, ascending.
    encodings : tuple of Setting
        The best setting of each type for each of the `budgets` of bytes, by ascending bytes.
    queries : int array
        The positions of the held-out rows, among the rows that were not dropped. It is empty if
        the queries were given.
    n_queries, n_corpus : int
        The numbers of queries, and of the rows that were fitted and searched.
    """

    settings: tuple[Setting, ...]
    encodings: tuple[Setting, ...]
    budgets: tuple[int, ...]
    metric: Metric
    neighbours: int
    queries: NDArray[np.intp]
    n_queries: int
    n_corpus: int

    @property
    def dims(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(setting.dim for setting in self.settings))

    def __getitem__(self, key: tuple[int, Method]) -> float:
        return {(setting.dim, setting.method): setting.recall for setting in self.settings}[key]

    def best(self, bytes: int) -> Setting:
        """Return the setting with the highest recall among those of at most this many bytes."""
        measured = self.encodings or self.settings
        if not (fitting := [setting for setting in measured if setting.bytes <= bytes]):
            raise IsotropeError(
                f"The smallest setting that was measured takes {measured[0].bytes:,} bytes, not "
                f"{bytes}.",
                Remedy("Measure the recall again with", bytes=bytes),
            )
        return max(fitting, key=lambda setting: (setting.recall, -setting.bytes))

    def smallest(self, target: float) -> Setting | None:
        """Return the best of the smallest `settings`, or else `encodings`, that reach `target`."""
        if not 0 < target <= 1:
            raise IsotropeError(f"target is {target!r}.", "Give a recall up to 1, like 0.95.")
        reaching = [tried for tried in self.settings or self.encodings if tried.recall >= target]
        return min(reaching, key=lambda setting: (setting.bytes, -setting.recall), default=None)

    @property
    def conditions(self) -> str:
        """What was searched for, and where."""
        kind, others = ("held-out", " other") if len(self.queries) else ("given", "")
        return (
            f"{self.metric} neighbours, for {self.n_queries:,} {kind} queries among "
            f"{self.n_corpus:,}{others} rows"
        )

    @property
    def caveat(self) -> str:
        """How choosing the best may flatter it."""
        chosen = "type" if len(self.queries) else "setting"
        return f"These queries also choose the {chosen}, which can flatter it by a standard error."

    def __repr__(self) -> str:
        error = max(setting.standard_error for setting in self.settings + self.encodings)
        tables = [self._by_dimension()] * bool(self.settings)
        tables += [f"{self._by_bytes()}\n{self.caveat}"] if self.encodings else []
        heading = f"Recall@{self.neighbours} of {self.conditions}"
        return "\n".join(
            [heading, "\n\n".join(tables), f"Standard errors are at most {error:.3f}."]
        )

    def _by_dimension(self) -> str:
        rows = [[str(dim), *(f"{self[dim, way]:.3f}" for way in METHODS)] for dim in self.dims]
        return tabulated([["dimension", *METHODS], *rows], right=range(4))

    def _by_bytes(self) -> str:
        measured = {setting.dtype for setting in self.encodings}
        columns = ["bytes", *(dtype for dtype in DTYPES if dtype in measured)]
        columns += [*["bit*"] * ("bit" in measured), "rescored", "best"]
        rows = [columns]
        for budget in self.budgets:
            cells = {"bytes": str(budget)}
            for setting in sorted(self.encodings, key=lambda setting: setting.recall):
                if setting.bytes <= budget:
                    cells[setting.dtype] = f"{setting.recall:.3f}"
                    cells["rescored"] = f"{setting.rescored_recall:.3f}"
                    cells["best"] = str(self.best(budget))
                    if setting.float_query_recall is not None:
                        cells["bit*"] = f"{setting.float_query_recall:.3f}"
            rows.append([cells.get(name, "") for name in columns])
        lines = [tabulated(rows, right=range(len(columns) - 1))]
        lines += ["bit* is the same bits, searched with a float query."] * ("bit" in measured)
        top = RESCORED * self.neighbours
        lines += [f"rescored is the best setting, with its top {top} ranked by the full vectors."]
        return "\n".join(lines)
