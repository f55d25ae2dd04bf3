"""Draw T² and Q for a Gaussian row that is left out of a fit, given only the fit's spectrum.

A scatter matrix with m degrees of freedom and eigenvalues a holds a row √a ∘ v, where v is uniform
on the unit sphere in m dimensions, whatever the true covariance. Leaving that row out moves the
eigenvalues to the roots of g(t) = Σ aᵢvᵢ² / (aᵢ − t) = 1. They interlace with a, so the circle
|t| = aₖ₊₁ parts the kept roots from the others, and means over that circle give sums over either:

    T² = mean(g / (1 − g))
    Q = −mean(t g / (1 − g))
    the fall in the sum of the residual eigenvalues = mean(t log(1 − g))
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from isotrope._backends import Floats

# With many rows, the statistics differ little from those that they are paired with, so their ratios
# take fewer draws.
_DRAWS, _FEWER_DRAWS, _MANY_ROWS = 20_000, 2_000, 10_000
# Nodes crowd towards t = aₖ₊₁, where the poles are. They are even in log tan(angle / 2).
_LOG_TANGENTS = np.arange(-36, 16, 0.75)
_NODES = np.exp(2j * np.arctan(np.exp(_LOG_TANGENTS)))
_WEIGHTS = 0.75 / np.pi / np.cosh(_LOG_TANGENTS)


@dataclass(frozen=True, eq=False)
class Draws:
    """Statistics of the same simulated rows, with the scatter in the place of the covariance.

    Attributes
    ----------
    t2, q : arrays
        Against the fit without the row.
    residual : array
        The sum of that fit's residual eigenvalues.
    t2_fixed_axes : array
        T² if the axes did not depend on the rows, which follows the F distribution.
    q_training : array
        Q against the fit with the row.
    q_known : array
        Q if the scatter were m times the true covariance, which is a sum of weighted χ².
    """

    t2: Floats
    q: Floats
    residual: Floats
    t2_fixed_axes: Floats
    q_training: Floats
    q_known: Floats


def draw_held_out(kept: Floats, rest: Floats, dof: int) -> Draws:
    """Simulate rows, the same each time, for positive kept and residual eigenvalues."""
    return _draw(kept.tobytes(), rest.tobytes(), dof)


# The limits for new rows and for the fitted ones ask for the same draws.
@lru_cache(maxsize=4)
def _draw(kept_bytes: bytes, rest_bytes: bytes, dof: int) -> Draws:
    kept, rest = np.frombuffer(kept_bytes), np.frombuffer(rest_bytes)
    (high, high_counts), (low, low_counts) = _pooled(kept, rest[0]), _pooled(rest, rest[0])
    values, radius = np.append(high, low), low.max()
    counts = np.concatenate([high_counts, low_counts, [dof - len(kept) - len(rest)]])
    is_ample = dof > max(_MANY_ROWS, 10 * (len(kept) + len(rest)))
    shape = (_FEWER_DRAWS if is_ample else _DRAWS, len(counts))
    squares = 2 * np.random.default_rng(0).standard_gamma(counts / 2, shape)
    shares = squares[:, :-1] / squares.sum(axis=1, keepdims=True)
    poles = values[:, None] / (values[:, None] - radius * _NODES)
    g = (shares @ poles.view(np.float64)).view(np.complex128)
    resolvent, leverage = g / (1 - g), shares[:, : len(high)].sum(axis=1)
    # NumPy's complex logarithm is several times slower than its two parts.
    logarithm = np.log(np.abs(1 - g)) + 1j * np.angle(1 - g)
    return Draws(
        t2=resolvent.real @ _WEIGHTS,
        q=-radius * (resolvent @ (_NODES * _WEIGHTS)).real,
        residual=rest.sum() - radius * (logarithm @ (_NODES * _WEIGHTS)).real,
        t2_fixed_axes=leverage / (1 - leverage),
        q_training=shares[:, len(high) :] @ low,
        q_known=squares[:, len(high) : -1] @ low / dof,
    )


def _pooled(values: Floats, boundary: float) -> tuple[Floats, Floats]:
    """Return the means and sizes of groups of close eigenvalues, finest near the boundary."""
    keys = np.round(16 * np.arcsinh(300 * np.log(values / boundary)))
    _, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.bincount(groups, values) / counts, counts.astype(np.float64)
