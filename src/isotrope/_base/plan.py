"""How a fit is done, and how accurate it has to be."""

from dataclasses import dataclass
from typing import Literal

Precision = Literal["int16", "float32", "float64"]

PROMISE = 1e-3
"""The largest relative error that a kept λ + ε may have."""


@dataclass(frozen=True)
class Plan:
    """How a fit is done.

    A fit starts with the plan that `isotrope.plan` returns, and goes on to a more exact one if its
    error bound needs that. `Model.plan` is the one that gave the result.

    Attributes
    ----------
    solver : {"scatter", "qr", "gram", "krylov"}
    precision : {"int16", "float32", "float64"}
        The type of the products. Sums are always in float64, and bytes are exact in int16.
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
    kernels : {"avx512", "avx2", "neon"} or None
        The compiled kernels that were at hand, or None where NumPy and BLAS do every step.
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
    kernels: str | None = None
