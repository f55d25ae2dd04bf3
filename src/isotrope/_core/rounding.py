"""Bounds on the rounding of symmetric products BᵀB.

The bound is a vector `noise` with |xᵀEx| ≤ Σ_j noise_j x_j² for the error E.

A worst-case bound would rule out float32 on nearly all data, and an average-case one fails where
rounding is biased, as it is on repeated values. So float32's error is measured: each block also
sums the squares of a few checked columns in float64, and the columns take turns. Entry (i, j) of E
is then of relative size γ, and a symmetric matrix of such entries has a norm near 2γρ, with ρ the
longest row of the correlation matrix.

In int16, each value is rounded up or down at random and without bias, to a step sⱼ of its column.
Along an axis u of variance λ, that moves Σ by a sum of n independent terms, whose standard
deviation is below √(λ Σⱼ uⱼ² sⱼ² / (n − ddof)), and by a bias below Σⱼ uⱼ² sⱼ² / 4.
"""

import math

import numpy as np

from isotrope._backends import ROUNDOFF_32, Floats

USUAL_STEP, USUAL_NOISE = 3e-7, 4e-7
"""The squared step of int16, and the bound of float32, as they usually are beside a variance."""

_SAFETY = 1.5


def columns_to_check(n_columns: int, index: int, n_blocks: int) -> slice:
    """Return the columns that block number `index`, of about `n_blocks`, sums again."""
    # Every column gets a turn, and more turns where they cost little beside the product.
    turns = max(1, min(n_blocks, n_columns, 32, round((3072 / n_columns) ** 2)))
    turn = index % turns
    return slice(turn * n_columns // turns, (turn + 1) * n_columns // turns)


def dither_deviations(n_features: int, n_kept: object) -> float:
    """Return how many standard deviations of the dither bound the error of a kept eigenvalue.

    As many eigenvalues again below the kept ones may be close enough to mix with them. A random
    symmetric matrix of that order has a norm near 1.2 √order, and five more are the margin.
    """
    order = min(n_features, 2 * n_kept + 8) if isinstance(n_kept, int) else n_features
    return 1.3 * math.sqrt(order) + 5


def measure_float32(diagonal: Floats, checked: slice, true_squares: Floats) -> Floats:
    """Return sums, which add up over blocks, from a product's diagonal and part of the true one.

    The rows are the diagonal, the variance of its rounding, the squares that were checked, their
    error, and the dither's bias.
    """
    measured, errors = np.zeros((5, len(diagonal))), diagonal[checked] - true_squares
    relative = errors / np.maximum(true_squares, 1e-300)
    measured[0], measured[1] = diagonal, (relative @ relative / len(relative)) * diagonal**2
    measured[2:4, checked] = true_squares, errors
    return measured


def measure_int16(diagonal: Floats, summed_steps: Floats) -> Floats:
    """Return the same sums. The dither leaves float32's sums of the panels no bias."""
    variance = (2 * ROUNDOFF_32 * diagonal) ** 2
    return np.array([diagonal, variance, diagonal, 0 * diagonal, summed_steps / 4])


def measured_noise(measured: Floats, product: Floats) -> Floats:
    """Return the bound that those sums give, for blocks that are part or all of `product`."""
    rounded, variance, checked, checked_error, bias = measured
    seen, used, diagonal = checked > 0, rounded > 0, product.diagonal()
    errors = np.abs(checked_error) / np.where(seen, checked, 1)
    unbiased = np.mean(variance[used] / rounded[used] ** 2)
    typical = math.sqrt(
        max(np.mean(errors[seen] ** 2) if seen.any() else (64 * ROUNDOFF_32) ** 2, unbiased)
    )
    inverse = np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)
    row_squares = np.einsum("ij,ij,j->i", product, product, inverse) * inverse
    # Blocks in float64 may hide how strongly the columns of the others are correlated.
    hidden = np.maximum(1 - rounded * inverse, 0)[used & (diagonal > 0)].sum()
    # Products of uncorrelated columns round too, at up to a quarter of the diagonal's size.
    longest_row = math.sqrt(row_squares.max() + hidden + len(diagonal) / 16)
    relative = _SAFETY * (2 * typical * longest_row + errors) + 2 * ROUNDOFF_32
    return np.asarray(bias + relative * rounded)
