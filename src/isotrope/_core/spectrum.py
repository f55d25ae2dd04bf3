"""The principal axes of some data, Σ = U Λ Uᵀ, with a bound on each eigenvalue's error."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import DENSE, Floats
from isotrope._base.options import Options
from isotrope._base.threads import cached_property
from isotrope._core.rows import NO_FEATURES
from isotrope._core.scatter import Sample
from isotrope._core.standardise import Statistics

Q_LEVELS = (0.5, 0.1, 0.02)
FEWEST_SAMPLED = 100
# What an empty feature has in each array of the statistics.
_NEUTRAL = {"mean": 0.0, "scale": 1.0, "mean_remainder": 0.0, "std": 0.0, "column_means": 0.0}


@dataclass(frozen=True, eq=False)
class Tail:
    """Estimates, for the limit of Q, of the eigenvalues that were not computed.

    `first` holds the next few, roughly, and `norm` is √Σλ² over all those after them.
    """

    first: Floats
    norm: float


NO_TAIL = Tail(np.empty(0), 0.0)


@dataclass(eq=False)
class Residuals:
    """Quantiles of Q = ‖z‖² − ‖Uₖᵀz‖² over `n_rows` sampled rows, measured when first needed."""

    n_rows: int
    _quantiles: Floats | Callable[[], Floats]

    @property
    def quantiles(self) -> Floats:
        """Row k − 1 holds the Q of k components that the shares `Q_LEVELS` of the rows exceed."""
        if callable(measure := self._quantiles):
            self._quantiles = measure = measure()
        return measure

    def __reduce__(self) -> tuple[Any, ...]:
        return Residuals, (self.n_rows, self.quantiles)


NO_RESIDUALS = Residuals(0, np.empty((0, len(Q_LEVELS))))


def residual_quantiles(sample: Sample, stats: Statistics, options: Options, axes: Floats) -> Floats:
    """Return the quantiles for as many components as leave a Q that can be measured."""
    rows = DENSE.shifted(sample.rows(), options.center * stats.column_means) - stats.mean_remainder
    if options.center_rows:
        rows -= rows.mean(axis=1, keepdims=True)
    rows /= stats.scale
    lengths = np.vecdot(rows, rows)
    q = np.sort(lengths - np.cumsum((axes @ rows.T) ** 2, axis=0))
    quantiles = q[:, [int(len(rows) * (1 - level)) for level in Q_LEVELS]]
    # Where Q cancels, or most rows have none, its spread says nothing.
    return np.asarray(quantiles[quantiles[:, 0] > 1e-10 * lengths.mean()])


@dataclass(frozen=True, eq=False)
class Spectrum:
    """What a solver returns.

    Attributes
    ----------
    eigenvalues, errors : (m,) arrays
        Descending, with a bound on each one's absolute error. Both are 0 in a null direction.
    axes : (a, d) array
        The eigenvectors of the first a ≤ m eigenvalues, as rows.
    total_variance : float
        The trace of Σ.
    tail : Tail
    residuals : Residuals
    rounding_only : int array
        The positions of eigenvalues that hold only the rounding of large columns, yet exceed real
        ones of small columns. They add nothing to the rank, and whitening takes them to be null.
    """

    stats: Statistics
    eigenvalues: Floats
    errors: Floats
    axes: Floats
    total_variance: float
    tail: Tail = NO_TAIL
    residuals: Residuals = NO_RESIDUALS
    rounding_only: NDArray[np.intp] = field(default_factory=NO_FEATURES.view)

    @cached_property
    def null(self) -> NDArray[np.bool_]:
        return np.asarray((self.eigenvalues == 0) & (self.errors == 0))

    @property
    def is_complete(self) -> bool:
        """Whether every eigenvalue that was not computed is known to be 0."""
        return len(self.eigenvalues) == self.stats.width or bool(self.null.any())

    @property
    def has_all_axes(self) -> bool:
        """Whether the axes span every direction that is not null."""
        return self.is_complete and bool(self.null[len(self.axes) :].all())

    @property
    def rank(self) -> int:
        """The number of directions that were shown not to be null."""
        return int(np.count_nonzero(self.eigenvalues > self.errors)) - len(self.rounding_only)

    @property
    def rank_is_exact(self) -> bool:
        return self.is_complete and bool((self.null | (self.eigenvalues > self.errors)).all())


def insert_empty(spectrum: Spectrum, empty: NDArray[np.intp], options: Options) -> Spectrum:
    """Give `empty` features their places in a spectrum that was found without them."""
    if not len(empty):
        return spectrum
    stats = spectrum.stats
    arrays = {
        name: with_empty(getattr(stats, name), empty, value) for name, value in _NEUTRAL.items()
    }
    if options.center_rows:
        # As in a row that is transformed, they hold the value that changes no mean over features.
        arrays["column_means"][empty] = stats.column_means.mean()
    stats = replace(stats, **arrays, empty=empty)  # type: ignore[arg-type]
    return replace(spectrum, stats=stats, axes=with_empty(spectrum.axes, empty, 0))


def drop_empty(spectrum: Spectrum) -> Spectrum:
    """Undo `insert_empty`."""
    stats = spectrum.stats
    if not len(stats.empty):
        return spectrum
    arrays = {name: np.delete(getattr(stats, name), stats.empty) for name in _NEUTRAL}
    axes = np.delete(spectrum.axes, stats.empty, axis=1)
    stats = replace(stats, **arrays, empty=NO_FEATURES)  # type: ignore[arg-type]
    return replace(spectrum, stats=stats, axes=axes)


def with_empty(rows: Floats, empty: NDArray[np.intp], value: float) -> Floats:
    """Insert `value` along the last axis, so that it comes to lie at the positions `empty`."""
    return np.insert(rows, empty - np.arange(len(empty)), value, axis=-1)
