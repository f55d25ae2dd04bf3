"""What a fit is asked, and what is decided about it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from isotrope._base.layout import Layout
from isotrope._base.options import Options

Precision = Literal["int16", "float32", "float64"]

PROMISE = 1e-3
"""The largest relative error that a kept λ + ε may have."""

_FLOAT64_AIM = 1e-6
_THOROUGH_COST_32, _THOROUGH_COST_64 = 1e8, 1e9


@dataclass(frozen=True)
class Request:
    """The options, the limits, and all that is known of the data before they are read.

    Attributes
    ----------
    n_rows : int or None
        None where it is not known yet.
    narrow : bool
        Whether float32 holds the values.
    summarised : bool
        Whether the data are moments, so that there are no rows to read.
    repeatable, resident, density
        Those of the `Rows`.
    itemsize, block_values : int
        The bytes of a stored value, and the fewest values in a block that keep a device busy.
    threads : int
        The most workers that a pass may use.
    kernels : str or None
        The compiled kernels that can take these rows.
    n_axes : int
        How many axes the model is sure to hold.
    scale : (d,) array or None
        What to divide the features by, where the caller gave that.
    repeatable, resident, density : bool, bool, float or None
        As in `Rows`.
    itemsize, threads, block_values : int
        The bytes of a stored value, the threads to use, and the fewest values that fill a device.
    is_viewed : bool
        Whether blocks are views of a matrix in memory, and so take no memory of their own.
    kernels : str or None
        As in `Plan`.
    rows, width : int
        The number of rows or a stand-in for many, and the smaller of that and d.
    thorough : bool
        Whether the job is so small that all directions should be resolved, kept or not.
    tolerance : float
        The relative error to aim for. It leaves some of the promise to the transform.
    """

    options: Options
    layout: Layout
    solver: str
    memory: int
    n_rows: int | None
    narrow: bool
    n_axes: int = 0
    summarised: bool = False
    repeatable: bool = False
    resident: bool = True
    itemsize: int = 8
    density: float | None = None
    threads: int = 1
    block_values: int = 0
    is_viewed: bool = False
    kernels: str | None = None
    scale: Any = field(default=None, compare=False)

    n_features: int = field(init=False, compare=False)
    rows: int = field(init=False, compare=False)
    width: int = field(init=False, compare=False)
    thorough: bool = field(init=False, compare=False)
    tolerance: float = field(init=False, compare=False)

    def __post_init__(self) -> None:
        n_features = self.layout.size
        rows = max(100_000, 10 * n_features) if self.n_rows is None else self.n_rows
        width = min(rows, n_features)
        values = n_features * width
        most = _THOROUGH_COST_32 if self.narrow else _THOROUGH_COST_64
        if rows < n_features and not self.narrow:
            most /= 8  # Each axis of wide data costs a product of its own.
        is_cheap = n_features <= 256 if self.summarised else rows * values <= most
        thorough = is_cheap and width <= 256 and 64 * values <= self.memory
        tolerance = 0.8 * PROMISE if self.narrow and not thorough else _FLOAT64_AIM
        vars(self).update(
            n_features=n_features, rows=rows, width=width, thorough=thorough, tolerance=tolerance
        )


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
