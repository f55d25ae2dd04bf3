"""Centring and scaling: z = (x − mean) / scale, and what rounding alone could give each column."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import ROUNDOFF_32, ROUNDOFF_64, Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout
from isotrope._base.options import Options, check_shape
from isotrope._base.threads import cached_property
from isotrope._core.completion import Completion
from isotrope._core.rows import NO_FEATURES
from isotrope._core.scatter import Scatter

_SMALLEST_SPREAD, _LARGEST_SPREAD = 1e-151, 1e151
_ORDINARY_SPREADS = (1e-100, 1e100)
# float64 arithmetic cannot measure a spread below this share of the columns' to 0.1%.
_SOLVER_FLOOR = 2**14 * ROUNDOFF_64
# A spread of this many times the typical value is taken to come from a few wild rows.
_WILD = 100
_NARROWEST_EMBEDDING = 32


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
        The number of rows, counting each once whatever its weight, and each patch position once.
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
        Whether the rows are normalised embeddings, so that all columns share one unit.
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
    empty: NDArray[np.intp] = field(default_factory=NO_FEATURES.view)
    completion: Completion | None = None
    converged: bool = True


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

    def __init__(
        self,
        scatter: Scatter,
        options: Options,
        layout: Layout,
        given_scale: Floats | None,
        with_exponents: Callable[[], Scatter],
    ) -> None:
        """Apply the options to the columns' moments, or refuse data that they do not suit.

        `with_exponents` returns a scatter that has those of the values. It can take another pass.
        """
        self.scatter, self.options, self._with_exponents = scatter, options, with_exponents
        n_features, n_effective = len(scatter.origin), max(scatter.n_rows, round(scatter.weight))
        check_shape(options, n_effective, n_features, scatter.n_dropped)
        self.dof = _degrees_of_freedom(scatter, options.ddof)
        if len(scatter.empty):
            layout = layout.of_features(np.delete(np.arange(layout.size), scatter.empty).tolist())
        mean, roundoff = scatter.mean, scatter.roundoff
        std = spread = np.sqrt(scatter.squares / self.dof)
        if not options.center:
            spread = np.hypot(std, mean * math.sqrt(scatter.weight / self.dof))
        # On a small array, argmax takes a fraction of the time of max.
        smallest, largest = std.item(std.argmin()), spread.item(spread.argmax())
        if roundoff and not _ORDINARY_SPREADS[0] < smallest <= largest < _ORDINARY_SPREADS[1]:
            _check_range(scatter, std, spread, layout)

        if scatter.float32_votes is not None and scatter.float32_votes[0] >= 0:
            roundoff = float(np.max(_roundoffs(scatter)))
        size = abs(mean.item(abs(mean).argmax())) + abs(scatter.level)
        coarsest = max(roundoff, ROUNDOFF_64) * (2 * size + 10 * (largest + scatter.level_spread))
        if smallest <= coarsest:
            # One step of a half-precision float is a difference that people mean.
            std = std * (std > _resolution(scatter, std, coarsest_roundoff=ROUNDOFF_32))
        if options.scaling == "maxabs":
            scale = _largest_values(scatter, options.center, std > 0)
        elif options.scaling == "given" and given_scale is not None:
            scale = _usable_scale(np.delete(given_scale, scatter.empty), layout)
        else:
            scale = np.where(std > 0, std, 1.0) if options.scaling else np.ones(n_features)
        is_large_integer = options.center and not roundoff and size > 2.0**40
        self.stats = Statistics(
            n_features=n_features,
            width=min(n_effective, n_features),
            n_samples=scatter.weight,
            n_effective=n_effective,
            n_independent=scatter.n_rows - scatter.n_copies,
            n_dropped=scatter.n_dropped,
            n_filled=scatter.n_filled,
            mean=mean if options.center else np.zeros(n_features),
            scale=scale,
            mean_remainder=scatter.mean_remainder if is_large_integer else np.zeros(n_features),
            std=std,
            column_means=mean + scatter.level,
            level_spread=scatter.level_spread,
            roundoff=roundoff,
            unit_rows=n_features >= _NARROWEST_EMBEDDING and _are_normalised_embeddings(scatter),
        )

        # Columns that each hold no more than rounding can hold a real direction together.
        self.live: Any = slice(None) if smallest else spread.nonzero()[0]
        scale, spread = scale[self.live], (spread / scale)[self.live]
        if options.scaling and len(spread):
            largest, coarsest = float(spread.max()), coarsest / float(scale.min())
        self.unit = 1.0 if 1e-6 < largest < 1e6 or not largest else 2.0 ** round(math.log2(largest))
        self.divisors, self.variances = scale * self.unit, np.square(spread / self.unit)
        ceiling = coarsest * (1 + math.sqrt(n_features / scatter.n_rows)) + _SOLVER_FLOOR * largest
        self.rounding_ceiling = (ceiling / self.unit) * (ceiling / self.unit)
        n_directions = len(spread) - options.center_rows
        self.max_rank = max(0, min(scatter.n_rows - options.center, n_directions))

    @cached_property
    def centre(self) -> Floats:
        """What to subtract from the stored values, before any row means are removed."""
        return self.stats.mean + self.scatter.level

    @cached_property
    def centre_remainder(self) -> Floats:
        """What `centre` loses to rounding."""
        lost = self.options.center * self.scatter.mean_remainder
        return self.stats.mean - (self.centre - self.scatter.level) + lost

    @cached_property
    def rounding_variances(self) -> Floats:
        """The variance below which a column of z holds only rounding."""
        return self.rounding_given(self._with_exponents())

    def rounding_given(self, scatter: Scatter) -> Floats:
        """Return those variances, or an upper limit if the scatter has no exponents."""
        # Independent noise in d columns of n rows has eigenvalues up to (1 + √(d/n))² of its own.
        edge = 1 + math.sqrt(len(self.divisors) / scatter.n_rows)
        stored = _resolution(scatter, np.sqrt(scatter.squares / self.dof))[self.live]
        return np.asarray((edge * stored / self.divisors) ** 2 + _SOLVER_FLOOR**2 * self.variances)

    def rescaled(self, squares: Floats) -> Floats:
        """Return a diagonal that has the scatter's units in those of the covariance."""
        return np.asarray(squares[self.live] / self.dof / self.divisors / self.divisors)

    def factor(self, root: Floats | None = None) -> Floats:
        """Return A with AᵀA = Σ, given a `root` of the scatter's product, or else F's part of Σ."""
        scatter = self.scatter
        mean = None if self.options.center else math.sqrt(scatter.weight) * scatter.mean[None]
        rows = np.concatenate([part for part in (root, scatter.factor, mean) if part is not None])
        return np.asarray(rows[:, self.live] / (self.divisors * math.sqrt(self.dof)))

    def spread_out(self, rows: Floats) -> Floats:
        """Extend rows over the live columns to rows over all columns."""
        wide = np.zeros((*rows.shape[:-1], self.stats.n_features))
        wide[..., self.live] = rows
        return wide


def _degrees_of_freedom(scatter: Scatter, ddof: float) -> float:
    weight, is_weighted = scatter.weight, scatter.weight != scatter.n_rows
    if weight - ddof > (0.999999 if is_weighted else 1e-9) * ddof:
        return weight - ddof
    if not is_weighted:
        raise IsotropeError(
            f"There are {weight:g} rows, which leaves nothing to divide by with ddof={ddof:g}.",
            Remedy("Divide by the number of rows with", ddof=0),
        )
    raise IsotropeError(
        f"The sample weights sum to {weight:.7g}. A weight counts a row that many times, and the "
        f"covariance divides by their sum minus {ddof:g}, so they must total {2 * ddof:g} or more.",
        "Rescale the weights to average 1, as in weights / weights.mean().",
    )


def _are_normalised_embeddings(scatter: Scatter) -> bool:
    """Tell whether the rows have a mean squared length of 1, spread over most of the columns."""
    variances, means = scatter.squares / scatter.weight, scatter.mean
    mean_squares = variances + means * means
    if not abs(mean_squares.sum() + len(means) * scatter.level_square - 1) < 0.01:
        return False
    # One-hot rows have length 1 too. An indicator equals its own square.
    is_indicator = np.abs(mean_squares - means) <= 0.01 * mean_squares
    is_spread = np.median(variances) > 0.01 * variances.mean() and variances.sum() > 1e-3
    return bool(is_spread and is_indicator.mean() < 0.5)


def mean_row(stats: Statistics, options: Options) -> Floats:
    """Return the mean of the rows after any removal of their own means, and before centring."""
    return stats.column_means - options.center_rows * float(stats.column_means.mean())


def column_variances(stats: Statistics, options: Options) -> Floats:
    """Return the diagonal of Σ, which without centring holds mean squares."""
    spread = stats.std
    if not options.center:
        means = mean_row(stats, options)
        dof = stats.n_samples - options.ddof
        spread = np.hypot(spread, means * math.sqrt(stats.n_samples / dof))
    return (spread / stats.scale) ** 2


def _usable_scale(scale: Floats, layout: Layout) -> Floats:
    """Check a given scale only here, because it may hold anything at the empty features."""
    if len(bad := np.flatnonzero(~(np.isfinite(scale) & (scale > 0)))):
        raise IsotropeError(
            f"The scale is {scale[bad[0]]} for {layout.describe(int(bad[0]))}.",
            "Each feature is divided by it, so give finite numbers above 0. For a weight of 0, "
            "as at a pole, take a tiny one: scale=1 / np.fmax(weights, 1e-6).",
        )
    return scale


def _largest_values(scatter: Scatter, center: bool, varying: NDArray[np.bool_]) -> Floats:
    if scatter.below is None or scatter.above is None:
        raise IsotropeError(
            "Scaling by the largest values needs them, and a covariance matrix does not hold them.",
            Remedy("Use", scale="std"),
        )
    if center:
        return np.where(varying, np.maximum(scatter.above, scatter.below), 1.0)
    largest = np.maximum(scatter.above + scatter.mean, scatter.below - scatter.mean)
    return np.where(largest > 0, largest, 1.0)


@np.errstate(all="ignore")
def _resolution(scatter: Scatter, spread: Floats, coarsest_roundoff: float = 1) -> Floats:
    """Return the standard deviation that rounding alone could give each column.

    That is about twice the rounding of storing a value, plus room for the float32 arithmetic
    that made it, such as a normalisation layer's. A coarser type counts as `coarsest_roundoff`.
    """
    roundoff = np.clip(_roundoffs(scatter), ROUNDOFF_64, coarsest_roundoff)
    size = np.abs(scatter.mean + scatter.level)
    spacing = np.ldexp(roundoff, np.frexp(size)[1]) * (size > 0)
    if not scatter.roundoff:
        # Integers are exact, but their squares are taken about an origin up to one spacing off.
        spacing *= 1e-6
    relative = np.hypot(1.1 * roundoff, 8 * np.minimum(roundoff, ROUNDOFF_32))
    resolution: Floats = np.hypot(0.6 * spacing, relative * np.hypot(spread, scatter.level_spread))
    if scatter.exponents is not None and scatter.n_exponents is not None:
        # A wild row makes the spread huge, but its rounding does not blur the other rows.
        typical = np.exp2(scatter.exponents / scatter.n_exponents)
        resolution = np.fmin(resolution, relative * _WILD * typical)
    if scatter.level_square:
        # Removing a row's mean brings some of every column's rounding into each.
        resolution = np.sqrt(resolution**2 + np.mean(resolution**2) / min(len(size), 16))
    return resolution


def _roundoffs(scatter: Scatter) -> Floats | float:
    """Return each column's unit roundoff, which is float32's if the table was widened from that."""
    if scatter.float32_votes is None or scatter.float32_votes.min() < 0:
        return scatter.roundoff
    return np.where(scatter.float32_votes > 0, max(scatter.roundoff, ROUNDOFF_32), scatter.roundoff)


def _check_range(scatter: Scatter, std: Floats, spread: Floats, layout: Layout) -> None:
    with np.errstate(all="ignore"):
        huge = ~(spread * max(1.0, math.sqrt(scatter.weight) / 1e3) < _LARGEST_SPREAD)
    tiny = (std < _SMALLEST_SPREAD) & (
        scatter.varies | ((spread > 0) & (spread < _SMALLEST_SPREAD))
    )
    if tiny.any() or huge.any():
        column = int(np.argmax(tiny | huge))
        raise IsotropeError(
            f"The variance of {layout.describe(column)} is too "
            f"{'small' if tiny[column] else 'large'} for float64.",
            "Multiply the data by a constant that brings them between 1e-140 and 1e140.",
        )
