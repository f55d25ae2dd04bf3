"""A job, and a plan for it."""

from dataclasses import dataclass
from typing import Literal

Precision = Literal["float32", "float64"]

_THOROUGH_COST = 1e9


@dataclass(frozen=True)
class Plan:
    """How a fit is done.

    A fit starts with the plan that `isotrope.plan` returns, and goes on to a more exact one if its
    error bound needs that. `Model.plan` is the one that gave the result.

    Attributes
    ----------
    solver : {"scatter", "qr", "gram", "krylov"}
    precision : {"float32", "float64"}
        The type of the products. Sums are always in float64.
    passes : int
        How often the data are read. For Krylov it is an estimate until the fit is done.
    memory : int
        An estimate of the working memory in bytes, beyond data that are in memory already.
    reason : str
    block_rows, workers : int
        The rows in a block, and the threads that work on blocks.
    max_rows : int or None
        The most rows of a one-shot stream that fit in memory, where there is such a limit.
    max_basis, max_vectors : int or None
        How many vectors Krylov may hold, and try before another solver would have been faster.
    """

    solver: str
    precision: Precision
    passes: int
    memory: int
    reason: str
    block_rows: int
    workers: int
    max_rows: int | None = None
    max_basis: int | None = None
    max_vectors: int | None = None


@dataclass(frozen=True)
class Job:
    """All that a plan depends on.

    `n_rows` is None where it is not known yet. `n_axes` is how many the model is sure to hold.
    """

    n_rows: int | None
    n_features: int
    itemsize: int
    narrow: bool
    density: float | None
    repeatable: bool
    resident: bool
    n_components: int | float | None
    center_rows: bool
    n_axes: int
    memory: int
    threads: int
    block_values: int = 0

    @property
    def rows(self) -> int:
        """The number of rows, or a stand-in for many."""
        return self.n_rows if self.n_rows is not None else max(100_000, 10 * self.n_features)

    @property
    def width(self) -> int:
        return min(self.rows, self.n_features)

    @property
    def thorough(self) -> bool:
        """Whether the job is too small for any shortcut to be worth its while."""
        values = self.n_features * self.width
        cheap = self.rows * values <= _THOROUGH_COST and self.width <= 512
        return cheap and 64 * values <= self.memory
