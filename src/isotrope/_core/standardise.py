"""Centring and scaling: z = (x − mean) / scale, and what rounding alone could give each column."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from isotrope._backends import ROUNDOFF_32, ROUNDOFF_64, Array, Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import Options, check_shape
from isotrope._base.request import Request
from isotrope._core.completion import Completion
from isotrope._core.rows import NO_FEATURES
from isotrope._core.sample import count_originals
from isotrope._core.scatter_matrix import ColumnMoments

_SMALLEST_SPREAD, _LARGEST_SPREAD = 1e-151, 1e151
_ORDINARY_SPREADS = (1e-100, 1e100)
# float64 arithmetic cannot measure a spread below this share of the columns' to 0.1%.
_SOLVER_FLOOR = 2**14 * ROUNDOFF_64
# A spread of this many times the typical value is taken to come from a few wild rows.
_WILD = 100

EMPTY = 1e-6
"""Among rows of unit length, a variance below this share of the mean one is no variance."""


@dataclass(eq=False)
class Statistics:
    """What a model knows of its rows, and the coordinates of Σ: z = (x − mean) / scale.

    Attributes
    ----------
    n_features, width : int
        d, not counting `empty` features, and the most components that these data have: min(n, d).
    n_samples : float
        The total weight of the rows.
    n_effective : int
        The number of rows, counting a row of whole weight w as w rows.
    n_independent : int
        The number of rows, counting each once whatever its weight, and leaving out copies.
    n_dropped, n_filled : int
        The incomplete rows that were left out, and the missing cells that were filled in.
    mean, scale : (d,) arrays
        Zeros without centring, and ones without scaling.
    mean_remainder : (d,) array
        What float64 cannot hold of the mean of large integers. Zeros for other data.
    std : (d,) array
        Each column's standard deviation before scaling; 0 if it holds only rounding.
    column_means : (d,) array
        The means of the stored values, whatever the options. They fill missing cells.
    level_spread : float
        The standard deviation of the row means that were removed.
    roundoff : float
        The unit roundoff of the stored values.
    unit_rows : bool
        Whether the rows have unit length, so that all columns share one unit.
    empty : int array
        The features that were missing in every row. The arrays here and the axes keep their places.
    completion : Completion or None
        What filled the missing cells under missing="iterative", and fills those of new rows.
    converged : bool
        Whether that completion had stopped changing.
    """

    n_features: int
    width: int
    n_samples: float
    n_effective: int
    n_independent: int
    n_dropped: int
    n_filled: int
    mean: Floats
    scale: Floats
    mean_remainder: Floats
    std: Floats
    column_means: Floats
    level_spread: float
    roundoff: float
    unit_rows: bool
    empty: Array = field(default_factory=NO_FEATURES.view)
    completion: Completion | None = None
    converged: bool = True


@dataclass(eq=False)
class Standardised:
    """The rows z = (x − centre) / divisors in their live columns, which no solver ever stores.

    Their covariance is Σ / unit², which keeps its entries far from the ends of float64's range.

    Attributes
    ----------
    dof : float
        n − ddof.
    live : slice or (l,) int array
        The columns that are not constant. The others are null directions.
    divisors, variances : (l,) arrays
        scale · unit, and the diagonal of the covariance.
    max_rank : int
        The rank that the numbers of rows and of live columns allow.
    rounding_ceiling : float
        No entry of `rounding_variances` is larger. This is far cheaper to know.
    """

    request: Request
    columns: ColumnMoments
    stats: Statistics
    dof: float
    unit: float
    live: Array
    divisors: Floats
    variances: Floats
    max_rank: int
    rounding_ceiling: float

    @cached_property
    def centre(self) -> Floats:
        """What to subtract from the stored values, before any row means are removed."""
        return self.stats.mean + self.columns.level

    @cached_property
    def centre_remainder(self) -> Floats:
        """What `centre` loses to rounding."""
        lost = self.request.options.center * self.columns.mean_remainder
        return self.stats.mean - (self.centre - self.columns.level) + lost

    @cached_property
    def rounding_variances(self) -> Floats:
        """The variance below which a column of z holds only rounding."""
        columns = self.columns
        # Independent noise in d columns of n rows has eigenvalues up to (1 + √(d/n))² of its own.
        edge = 1 + math.sqrt(len(self.divisors) / columns.n_rows)
        with np.errstate(all="ignore"):
            stored = _resolution(columns, np.sqrt(columns.squares / self.dof), _roundoffs(columns))
        return np.asarray(
            (edge * stored[self.live] / self.divisors) ** 2 + _SOLVER_FLOOR**2 * self.variances
        )

    def spread_out(self, rows: Floats) -> Floats:
        """Turn rows over the live columns into rows over all columns."""
        wide = np.zeros((*rows.shape[:-1], self.stats.n_features))
        wide[..., self.live] = rows
        return wide


def standardise(columns: ColumnMoments, request: Request) -> Standardised:
    """Apply the options to the columns' moments, or refuse data that they do not suit."""
    options, n_features = request.options, request.n_features
    n_effective = max(columns.n_rows, round(columns.weight))
    dof = columns.weight - options.ddof
    check_shape(options, n_effective, n_features, columns.n_dropped)
    if dof <= 1e-9 * options.ddof:
        raise IsotropeError(
            f"The rows count for {columns.weight:g} in all, which leaves nothing to divide by with "
            f"ddof={options.ddof:g}.\nUse ddof=0, or weights that average 1."
        )
    mean = columns.origin + columns.offset
    std = spread = np.sqrt(columns.squares / dof)
    if not options.center:
        spread = np.hypot(std, mean * math.sqrt(columns.weight / dof))
    smallest, largest = float(std.min()), float(spread.max())
    if columns.roundoff and not _ORDINARY_SPREADS[0] < smallest <= largest < _ORDINARY_SPREADS[1]:
        _check_range(columns, std, spread, request.layout)

    roundoff, level_spread = columns.roundoff, 0.0
    if columns.float32_votes is not None:
        roundoff = float(np.max(_roundoffs(columns)))
    if options.center_rows:
        level_spread = columns.level_spread
    size = float(np.abs(mean).max()) + abs(columns.level)
    coarsest = max(roundoff, ROUNDOFF_64) * (2 * size + 10 * (largest + level_spread))
    if smallest <= coarsest:
        # One step of a half-precision float is a difference that people mean.
        with np.errstate(all="ignore"):
            rounding = _resolution(columns, std, np.minimum(_roundoffs(columns), ROUNDOFF_32))
        std = std * (std > rounding)

    unit_rows = columns.unit_share > 0.9
    if options.scaling == "maxabs":
        scale = _largest_values(columns, options.center, std > 0)
    elif options.scaling == "given":
        scale = _usable_scale(request)
    else:
        scale = standard_scale(std, options, unit_rows=unit_rows)
    # Columns that each hold no more than rounding can hold a real direction together.
    live = slice(None) if smallest else spread.nonzero()[0]
    divisors, spread = scale[live], (spread / scale)[live]
    if options.scaling and len(spread):
        largest, coarsest = float(spread.max()), coarsest / float(divisors.min())
    unit = 1.0 if 1e-6 < largest < 1e6 or not largest else 2.0 ** round(math.log2(largest))
    if unit != 1:
        divisors, spread = divisors * unit, spread / unit
    ceiling = (
        coarsest * (1 + math.sqrt(n_features / columns.n_rows)) + _SOLVER_FLOOR * largest
    ) / unit

    is_large_integer = options.center and not roundoff and size > 2.0**40
    stats = Statistics(
        n_features=n_features,
        width=min(n_effective, n_features),
        n_samples=columns.weight,
        n_effective=n_effective,
        n_independent=count_independent(columns),
        n_dropped=columns.n_dropped,
        n_filled=columns.n_filled,
        mean=mean if options.center else np.zeros(n_features),
        scale=scale,
        mean_remainder=columns.mean_remainder if is_large_integer else np.zeros(n_features),
        std=std,
        column_means=mean + columns.level,
        level_spread=level_spread,
        roundoff=roundoff,
        unit_rows=unit_rows,
    )
    max_rank = max(0, min(columns.n_rows - options.center, len(spread) - options.center_rows))
    variances = spread * spread
    return Standardised(
        request, columns, stats, dof, unit, live, divisors, variances, max_rank, ceiling * ceiling
    )


def count_independent(columns: ColumnMoments) -> int:
    """Return the number of rows, less the copies that their source or their sample shows."""
    if columns.sample is None:
        return columns.n_independent
    return min(columns.n_independent, count_originals(columns.sample.rows, columns.n_rows))


def standard_scale(std: Floats, options: Options, *, unit_rows: bool) -> Floats:
    """Return what each column is divided by, if the scaling is by std or there is none."""
    if options.scaling is None:
        return np.ones(len(std))
    least = EMPTY * np.mean(std**2) if spares_empty(options, unit_rows=unit_rows) else 0.0
    return np.where(std > math.sqrt(least), std, 1.0)


def column_variances(stats: Statistics, options: Options) -> Floats:
    """Return the diagonal of Σ, which without centring holds mean squares."""
    spread = stats.std
    if not options.center:
        means = stats.column_means - options.center_rows * stats.column_means.mean()
        dof = stats.n_samples - options.ddof
        spread = np.hypot(spread, means * math.sqrt(stats.n_samples / dof))
    return (spread / stats.scale) ** 2


def spares_empty(options: Options, *, unit_rows: bool) -> bool:
    """Tell whether whitening is to leave directions that are all but empty unmagnified.

    A tiny variance may be a small unit, but not where the rows have unit length.
    """
    return unit_rows and options.whiten is not None and options.eps == "auto"


def _usable_scale(request: Request) -> Floats:
    """Check a given scale only here, because it may hold anything at the empty features."""
    scale: Floats = request.scale
    if len(bad := np.flatnonzero(~(np.isfinite(scale) & (scale > 0)))):
        raise IsotropeError(
            f"scale (--scale) is {scale[bad[0]]} for {request.layout.describe(int(bad[0]))}.\n"
            "Each feature is divided by it, so give finite numbers above 0. For a weight of 0, "
            "as at a pole, take a tiny one: scale=1 / np.fmax(weights, 1e-6)."
        )
    return scale


def _largest_values(columns: ColumnMoments, center: bool, varying: Array) -> Floats:
    if columns.below is None or columns.above is None:
        raise IsotropeError(
            'scale="maxabs" needs the largest values, which a covariance matrix does not tell.\n'
            'Use scale="std" (--scale std).'
        )
    if center:
        return np.where(varying, np.maximum(columns.above, columns.below), 1.0)
    largest = np.maximum(columns.above + columns.mean, columns.below - columns.mean)
    return np.where(largest > 0, largest, 1.0)


def _resolution(columns: ColumnMoments, spread: Floats, roundoffs: Floats | float) -> Floats:
    """Return the standard deviation that rounding alone could give each column.

    That is about twice the rounding of storing a value, plus room for the float32 arithmetic
    that made it, such as a normalisation layer's.
    """
    roundoff = np.maximum(roundoffs, ROUNDOFF_64)
    size = np.abs(columns.mean + columns.level)
    spacing = np.ldexp(roundoff, np.frexp(size)[1]) * (size > 0)
    if not columns.roundoff:
        # Integers are exact, but their squares are taken about an origin up to one spacing off.
        spacing *= 1e-6
    relative = np.hypot(1.1 * roundoff, 8 * np.minimum(roundoff, ROUNDOFF_32))
    resolution: Floats = np.hypot(0.6 * spacing, relative * np.hypot(spread, columns.level_spread))
    if columns.exponents is None or columns.n_exponents is None:
        return resolution
    # A wild row makes the spread huge, but its rounding does not blur the other rows.
    typical = np.exp2(columns.exponents / columns.n_exponents)
    return np.asarray(np.fmin(resolution, relative * _WILD * typical))


def _roundoffs(columns: ColumnMoments) -> Floats | float:
    """Return each column's unit roundoff, which is float32's if it was widened from that."""
    if columns.float32_votes is None or columns.n_exponents is None:
        return columns.roundoff
    shares = np.clip(2 * columns.float32_votes / np.maximum(columns.n_exponents, 1), 0, 1)
    return np.asarray(np.maximum(columns.roundoff, ROUNDOFF_32 * np.sqrt(shares)))


def _check_range(columns: ColumnMoments, std: Floats, spread: Floats, layout: Layout) -> None:
    with np.errstate(all="ignore"):
        huge = ~(spread * max(1.0, math.sqrt(columns.weight) / 1e3) < _LARGEST_SPREAD)
    tiny = (std < _SMALLEST_SPREAD) & (
        columns.varies | ((spread > 0) & (spread < _SMALLEST_SPREAD))
    )
    if tiny.any() or huge.any():
        column = int(np.argmax(tiny | huge))
        raise IsotropeError(
            f"The variance of {layout.describe(column)} is too "
            f"{'small' if tiny[column] else 'large'} for float64.\n"
            "Multiply the data by a constant that brings them between 1e-140 and 1e140."
        )
