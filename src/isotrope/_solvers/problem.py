"""What a solver is asked: the standardised columns, and the accuracy to reach."""

import math
from dataclasses import dataclass

import numpy as np

from isotrope._arrays import ROUNDOFF_32, ROUNDOFF_64, Array, Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import Options, check_width
from isotrope._math.spectrum import Basis, Spectrum
from isotrope._math.whitening import choose, standard_scale
from isotrope._passes.column_moments import Columns
from isotrope._passes.sample import Sample, count_originals

_SMALLEST_SPREAD, _LARGEST_SPREAD = 1e-151, 1e151
_ORDINARY_SPREADS = (1e-100, 1e100)
# float64 arithmetic cannot measure a spread below this share of the columns' to 0.1%.
_SOLVER_FLOOR = 2**14 * ROUNDOFF_64
# A spread of this many times the typical value is taken to come from a few wild rows.
_WILD = 100


@dataclass(frozen=True)
class Goal:
    """The options, and when to stop improving a spectrum.

    Attributes
    ----------
    tolerance : float
        The relative error to aim for.
    thorough : bool
        Whether the job is so small that all directions should be resolved, kept or not.
    """

    options: Options
    layout: Layout
    tolerance: float
    thorough: bool

    def is_met(self, spectrum: Spectrum) -> bool:
        if self.thorough and not (spectrum.errors <= self.tolerance * spectrum.eigenvalues).all():
            return False
        if self.thorough and len(spectrum.axes) == spectrum.basis.width:
            return True
        return choose(spectrum, self.options).error <= self.tolerance


@dataclass(frozen=True, eq=False)
class Problem:
    """Σ = AᵀA, where A is the live columns of (x − mean) ∘ multipliers, times √weight.

    Solvers work with Σ / unit², which keeps its entries far from the ends of float64's range.

    Attributes
    ----------
    live : (l,) int array
        The columns that are not constant. The others are null directions.
    multipliers : (l,) array
    variances : (l,) array
        The diagonal of AᵀA.
    resolutions : (l,) array
        The variance below which a column of A holds only rounding.
    centre, centre_remainder : (d,) arrays
        What to subtract from the stored values before any row means are removed, in two terms.
    fill_errors : (l,) array or None
        The variance that the rounding of filled cells can give each column of A.
    max_rank : int
        The rank that the numbers of rows and of live columns allow.
    sample : Sample or None
    """

    goal: Goal
    basis: Basis
    unit: float
    live: Array
    multipliers: Floats
    variances: Floats
    resolutions: Floats
    centre: Floats
    centre_remainder: Floats
    fill_errors: Floats | None
    max_rank: int
    sample: Sample | None

    @property
    def options(self) -> Options:
        return self.goal.options

    def spread_out(self, rows: Floats) -> Floats:
        """Turn rows over the live columns into rows over all columns."""
        if len(self.live) == self.basis.n_features:
            return rows
        wide = np.zeros((*rows.shape[:-1], self.basis.n_features))
        wide[..., self.live] = rows
        return wide


def pose(columns: Columns, goal: Goal) -> Problem:
    """Apply the options to the columns' statistics, or refuse data that they do not suit."""
    options, mean = goal.options, columns.mean
    _check_counts(columns, goal)
    dof = columns.weight - options.ddof
    with np.errstate(all="ignore"):
        std = np.sqrt(columns.squares / dof)
        spread = std if options.center else np.hypot(std, mean * math.sqrt(columns.weight / dof))
        is_ordinary = _ORDINARY_SPREADS[0] < std.min() <= spread.max() < _ORDINARY_SPREADS[1]
        if columns.roundoff and not is_ordinary:
            _check_range(columns, std, spread, goal)
        roundoffs = columns.roundoffs
        resolution = finest = _resolution(columns, std, roundoffs)
        if columns.roundoff > ROUNDOFF_32:
            # One step of a half-precision float is a difference that people mean.
            finest = _resolution(columns, std, ROUNDOFF_32)
    # Columns that each hold no more than rounding can hold a real direction together.
    live, std = spread.nonzero()[0], std * (std > finest)
    unit_rows = columns.unit_share > 0.9
    if options.scaling == "maxabs":
        scale = _largest_values(columns, options.center, std > 0)
    else:
        scale = standard_scale(std, options, unit_rows=unit_rows)
    sample, n_independent = columns.sample, columns.n_independent
    if sample is not None:
        n_independent = min(n_independent, count_originals(sample.rows, columns.n_rows))
    largest = float((spread / scale)[live].max(initial=0)) or 1.0
    unit = 1.0 if 1e-6 < largest < 1e6 else 2.0 ** round(math.log2(largest))
    divisors = scale[live] * unit
    # Independent noise in d columns of n rows has eigenvalues up to (1 + √(d/n))² of its variance.
    edge = 1 + math.sqrt(len(live) / columns.n_rows)
    noise = np.hypot(edge * resolution, _SOLVER_FLOOR * spread)
    remainder, is_exact = columns.mean_remainder, options.center and not columns.roundoff
    basis = Basis(
        n_samples=columns.weight,
        n_effective=columns.n_effective,
        n_independent=n_independent,
        n_dropped=columns.n_dropped,
        n_filled=columns.n_filled,
        mean=mean if options.center else np.zeros(len(mean)),
        scale=scale,
        mean_remainder=remainder * (np.abs(mean) > 2.0**40) * is_exact,
        std=std,
        column_means=mean + columns.level,
        level_spread=columns.level_spread,
        roundoff=float(np.max(roundoffs)),
        unit_rows=unit_rows,
    )
    centre, fill_errors = basis.mean + columns.level, None
    if columns.n_filled:
        fill_errors = (np.spacing(basis.column_means[live]) / divisors) ** 2
    return Problem(
        goal,
        basis,
        unit,
        live,
        multipliers=1 / (divisors * math.sqrt(dof)),
        variances=(spread[live] / divisors) ** 2,
        resolutions=(noise[live] / divisors) ** 2,
        centre=centre,
        centre_remainder=basis.mean - (centre - columns.level) + options.center * remainder,
        fill_errors=fill_errors,
        max_rank=max(0, min(columns.n_rows - options.center, len(live) - options.center_rows)),
        sample=sample,
    )


def _resolution(columns: Columns, spread: Floats, roundoffs: Floats | float) -> Floats:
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


def _largest_values(columns: Columns, center: bool, varying: Array) -> Floats:
    assert columns.below is not None
    assert columns.above is not None
    if center:
        return np.where(varying, np.maximum(columns.above, columns.below), 1.0)
    largest = np.maximum(columns.above + columns.mean, columns.below - columns.mean)
    return np.where(largest > 0, largest, 1.0)


def check_row_count(n_rows: int, n_dropped: int = 0) -> None:
    """Refuse fewer than two rows."""
    if n_rows < 2:
        dropped = f" after {n_dropped:,} with missing cells were left out" if n_dropped else ""
        raise IsotropeError(
            f"A fit needs at least two rows, and there {'is 1' if n_rows else 'are 0'}{dropped}.\n"
            "Give more samples, one per row."
        )


def _check_counts(columns: Columns, goal: Goal) -> None:
    check_row_count(columns.n_effective, columns.n_dropped)
    check_width(goal.options, columns.n_effective, goal.layout.size)
    if columns.weight <= goal.options.ddof * (1 + 1e-9):
        raise IsotropeError(
            f"The rows count for {columns.weight:g} in all, which leaves nothing to divide by with "
            f"ddof={goal.options.ddof:g}.\nUse ddof=0, or weights that average 1."
        )


def _check_range(columns: Columns, std: Floats, spread: Floats, goal: Goal) -> None:
    tiny = (std < _SMALLEST_SPREAD) & (
        columns.varies | ((spread > 0) & (spread < _SMALLEST_SPREAD))
    )
    huge = ~(spread * max(1.0, math.sqrt(columns.weight) / 1e3) < _LARGEST_SPREAD)
    if tiny.any() or huge.any():
        column = int(np.argmax(tiny | huge))
        raise IsotropeError(
            f"The variance of {goal.layout.describe(column)} is too "
            f"{'small' if tiny[column] else 'large'} for float64.\n"
            "Multiply the data by a constant that brings them between 1e-140 and 1e140."
        )
