"""What `recall` returns."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from isotrope._base.errors import IsotropeError
from isotrope._diagnostics.similarity import Metric

Method = Literal["uncentred", "centred", "whitened"]

METHODS: dict[Method, dict[str, Any]] = {
    "uncentred": {"center": False},
    "centred": {},
    "whitened": {"whiten": "pca"},
}


@dataclass(frozen=True)
class Setting:
    """One way to reduce the vectors, its mean recall, and that mean's standard error."""

    dim: int
    method: Method
    recall: float
    standard_error: float

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that make `isotrope.fit` fit this setting."""
        return {"n_components": self.dim, **METHODS[self.method]}


@dataclass(frozen=True, eq=False, repr=False)
class Recall:
    """Recall by dimension and method: `result[128, "centred"]`. It prints as a table.

    Attributes
    ----------
    settings : tuple of Setting
        By ascending dimension.
    queries : (q,) int array
        The positions of the held-out rows, among the rows that were not dropped.
    n_corpus : int
        The number of other rows, which were fitted and searched.
    """

    settings: tuple[Setting, ...]
    metric: Metric
    neighbours: int
    queries: NDArray[np.intp]
    n_corpus: int

    @property
    def dims(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(setting.dim for setting in self.settings))

    def __getitem__(self, key: tuple[int, Method]) -> float:
        return {(each.dim, each.method): each.recall for each in self.settings}[key]

    def smallest(self, target: float) -> Setting | None:
        """Return the best setting of the lowest dimension that reaches `target`, if any does."""
        if not 0 < target <= 1:
            raise IsotropeError(f"target is {target!r}. Give a recall up to 1, like 0.95.")
        reaching = [setting for setting in self.settings if setting.recall >= target]
        return min(reaching, key=lambda setting: (setting.dim, -setting.recall), default=None)

    def __repr__(self) -> str:
        error = max(setting.standard_error for setting in self.settings)
        lines = [
            f"Recall@{self.neighbours} of {self.metric} neighbours, for {len(self.queries):,} "
            f"held-out queries among {self.n_corpus:,} rows",
            "dimension" + "".join(f"{method:>11}" for method in METHODS),
            *(
                f"{dim:>9}" + "".join(f"{self[dim, method]:>11.3f}" for method in METHODS)
                for dim in self.dims
            ),
            f"Standard errors are at most {error:.3f}.",
        ]
        return "\n".join(lines)
