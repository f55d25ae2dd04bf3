"""The scatter of rows that are known only by their covariance C, or by its eigenpairs.

A printed C is judged as a correlation matrix, so that units play no part. If rounding moved each
entry by at most Tᵢⱼ, it moved the variance along a unit vector v by at most |v|ᵀ T |v|.
"""

import math

import numpy as np

from isotrope._backends import ROUNDOFF_64, Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import Options
from isotrope._core.moments import float64_noise
from isotrope._core.scatter import Scatter, cholesky_factor
from isotrope._core.spectrum import Spectrum, drop_empty

# What sums in float32 can do to a correlation, and the most that printing is excused.
_COMPUTED, _COARSEST = 1e-5, 0.05
# An error that is this small beside its own eigenvalue stays so, whatever rows are added.
_HARMLESS = 1e-7


def completed(matrix: Floats, layout: Layout, roundoff: float) -> Floats:
    """Return a square matrix with an empty triangle filled in, or refuse it as no covariance."""
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    if len(faults := np.argwhere(~np.isfinite(matrix))):
        raise IsotropeError(
            f"The matrix has no finite number for {_cell(layout, *faults[0])}.",
            "Only one of a pair may be empty, and the diagonal needs the variances: 1 for "
            "correlations.",
        )
    variances = matrix.diagonal()
    if (empty := variances <= 0).any():
        # A variance that was rounded to 0 leaves room for small covariances.
        most = np.sqrt(np.abs(variances) + _half_of_last_digit(matrix, roundoff).diagonal())
        too_large = (np.abs(matrix) > 2 * np.outer(most, most)).any(axis=0)
        if len(short := np.flatnonzero((empty & too_large) | (variances < 0))):
            raise IsotropeError(
                f"The matrix gives {layout.describe(short[0])} a variance of "
                f"{variances[short[0]]:g}, which is too small for a covariance matrix.",
                "Put the variances on the diagonal: 1 for correlations.",
            )
        matrix = matrix * np.outer(~empty, ~empty)
    spreads = np.sqrt(variances)
    if len(faults := np.argwhere(abs(matrix - matrix.T) > _COMPUTED * np.outer(spreads, spreads))):
        i, j = faults[0]
        raise IsotropeError(
            f"The matrix is not symmetric: it has both {matrix[i, j]:g} and {matrix[j, i]:g} for "
            f"{_cell(layout, i, j)}.",
            "Correct one of them, or leave one triangle empty (NaN).",
        )
    return (matrix + matrix.T) / 2


def scatter_of(covariance: Floats, n: int, mean: Floats, roundoff: float) -> Scatter:
    """Return the scatter of n rows, for a symmetric matrix that was stored with this roundoff."""
    d, product = len(covariance), (n - 1) * covariance
    margin = float64_noise(product.diagonal())
    storage = 4 * roundoff * math.sqrt(d)
    is_definite = n > d and (
        cholesky_factor(product, margin + storage * product.diagonal(), center_rows=False)
        is not None
    )
    factor = None if is_definite else math.sqrt(n - 1) * _root(covariance, n, roundoff, storage)
    squares = product.diagonal().copy() if factor is None else (factor**2).sum(axis=0)
    # The matrix is taken as exact, so there is no noise.
    scatter = Scatter(n, float(n), mean, np.zeros(d), squares, squares > 0, roundoff=ROUNDOFF_64)
    scatter.product, scatter.factor = product if is_definite else None, factor
    return scatter


def scatter_behind(spectrum: Spectrum, options: Options) -> Scatter:
    """Return the scatter that a centred fit decomposed. √((n − ddof) Λ) U is a factor of it."""
    empty, spectrum = spectrum.stats.empty, drop_empty(spectrum)
    stats, real = spectrum.stats, np.flatnonzero(~spectrum.null)
    dof, axes = stats.n_samples - options.ddof, spectrum.axes[real] * stats.scale
    eigenvalues, errors = spectrum.eigenvalues[real], spectrum.errors[real]
    level = float(stats.column_means.mean()) if options.center_rows else 0.0
    return Scatter(
        n_rows=stats.n_effective,
        weight=stats.n_samples,
        origin=stats.mean,
        offset=stats.mean_remainder,
        squares=dof * stats.std**2,
        varies=stats.std > 0,
        factor=np.sqrt(dof * eigenvalues)[:, None] * axes,
        noise=dof * np.where(errors > _HARMLESS * eigenvalues, errors, 0) @ axes**2,
        level=level,
        level_square=level**2 + stats.level_spread**2,
        roundoff=stats.roundoff,
        n_copies=stats.n_effective - stats.n_independent,
        n_dropped=stats.n_dropped,
        empty=empty,
    )


def _root(covariance: Floats, n: int, roundoff: float, storage: float) -> Floats:
    """Return F with FᵀF = C, less the directions that rounding has put there."""
    spreads = np.sqrt(covariance.diagonal())
    units = np.where(spreads > 0, spreads, 1)
    values, vectors = np.linalg.eigh(covariance / units / units[:, None])
    values, vectors = values[::-1], vectors[:, ::-1]
    printing = _half_of_last_digit(covariance, roundoff) / units / units[:, None]
    sizes = np.abs(vectors)
    excused = (sizes * (np.clip(printing, _COMPUTED, _COARSEST) @ sizes)).sum(axis=0)
    if (values < -excused).any():
        raise IsotropeError(
            "The matrix is not positive semidefinite: as correlations it has an eigenvalue of "
            f"{values[-1]:.3g}, which is more than rounding to its digits explains.",
            "Look for a wrong sign or digit. If each pair was taken over different rows, fit the "
            "rows instead.",
        )
    if (values > excused)[n - 1 :].any():
        raise IsotropeError(
            f"The matrix has rank {np.count_nonzero(values > excused):,} or more, and {n:,} "
            f"samples give at most {n - 1:,}.",
            "Check the number of samples that you gave. For a matrix that comes from a model, give "
            f"any number above {len(values):,}.",
        )
    floor = storage + 8 * ROUNDOFF_64 * (4 + math.sqrt(len(values))) * values[0]
    return np.asarray((vectors * np.sqrt(np.where(values > floor, values, 0))).T[: n - 1] * spreads)


def _half_of_last_digit(matrix: Floats, roundoff: float) -> Floats:
    """Bound each entry's rounding, whether all have the same decimals or the same digits."""
    sizes = np.where(matrix == 0, np.nan, np.abs(matrix))
    leading = 10 ** np.floor(np.log10(sizes))

    def last_digit(first: Floats) -> Floats:
        # Round numbers such as 1 and 0.5 are taken to have three digits all the same.
        for digit in (first / 10**places for places in range(2, 15)):
            if not (np.abs(sizes - np.round(sizes / digit) * digit) > 8 * roundoff * sizes).any():
                break
        return np.asarray(digit)

    largest = np.full(matrix.shape, np.fmax.reduce(leading, axis=None, initial=1e-150))
    return np.asarray(np.fmax(last_digit(largest), last_digit(leading)) / 2)


def _cell(layout: Layout, i: int, j: int) -> str:
    return f"{layout.describe(i)} with {'itself' if i == j else layout.describe(j)}"
