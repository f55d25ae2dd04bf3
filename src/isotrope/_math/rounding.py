"""Sums of symmetric products BᵀB in float64, with a bound on their rounding.

The bound is a vector `noise` with |xᵀEx| ≤ Σ_j noise_j x_j² for the error E.

A worst-case bound would rule out float32 on nearly all data, and an average-case one fails where
rounding is biased, as it is on repeated values. So float32's error is measured: each block also
sums the squares of a few checked columns in float64, and those rotate. Entry (i, j) of E
is then of relative size γ, and a symmetric matrix of such entries has a norm near 2γρ, with ρ the
longest row of the correlation matrix.
"""

import math

import numpy as np

from isotrope._arrays import ROUNDOFF_32, ROUNDOFF_64, Array, Floats

_SAFETY = 1.5


def columns_to_check(n_columns: int, index: int, n_blocks: int) -> slice:
    """Return the columns that block number `index`, of about `n_blocks`, sums again."""
    # Every column gets a turn, and more turns where they cost little beside the product.
    turns = max(1, min(n_blocks, n_columns, 32, round((3072 / n_columns) ** 2)))
    turn = index % turns
    return slice(turn * n_columns // turns, (turn + 1) * n_columns // turns)


def float64_noise(diagonal: Floats) -> Floats:
    """Bound the rounding of a float64 product. There is room here to assume that it is biased."""
    return 32 * ROUNDOFF_64 * (2 + math.sqrt(len(diagonal))) * diagonal


class ProductSum:
    """A running float64 sum of products. `is_narrow` tells whether any was made in float32."""

    total: Floats

    def __init__(self) -> None:
        self.is_empty, self.is_narrow = True, False

    def add(self, product: Array, checked: slice | None, true_diagonal: Floats | None) -> None:
        """Take over a product, and its `true_diagonal` in the `checked` columns if any."""
        if true_diagonal is not None and product.diagonal().any():
            self._measure(product.diagonal().astype(np.float64), checked, true_diagonal)
        if self.is_empty:
            self.total, self.is_empty = np.asarray(product, np.float64), False
        else:
            with np.errstate(all="ignore"):
                self.total += product

    def _measure(self, diagonal: Floats, checked: slice | None, true_diagonal: Floats) -> None:
        if not self.is_narrow:
            self.is_narrow = True
            self._narrow_diagonal, self._unbiased_variance = np.zeros((2, len(diagonal)))
            self._checked, self._checked_error = np.zeros((2, len(diagonal)))
        errors = diagonal[checked] - true_diagonal
        self._narrow_diagonal += diagonal
        self._checked[checked] += true_diagonal
        self._checked_error[checked] += errors
        relative = errors / np.maximum(true_diagonal, 1e-300)
        self._unbiased_variance += (relative @ relative / len(relative)) * diagonal**2

    def noise(self) -> Floats:
        """Return the bound for `total`, which must not have been changed."""
        diagonal = self.total.diagonal()
        noise = float64_noise(diagonal)
        if not self.is_narrow:
            return noise
        seen = self._checked > 0
        errors = np.abs(self._checked_error) / np.where(seen, self._checked, 1)
        used = self._narrow_diagonal > 0
        unbiased = np.mean(self._unbiased_variance[used] / self._narrow_diagonal[used] ** 2)
        measured = np.mean(errors[seen] ** 2) if seen.any() else (64 * ROUNDOFF_32) ** 2
        typical = math.sqrt(max(measured, unbiased))
        inverse = np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)
        row_squares = np.einsum("ij,ij,j->i", self.total, self.total, inverse) * inverse
        # Products of uncorrelated columns round too, at about a tenth of the diagonal's size.
        longest_row = math.sqrt(row_squares.max() + len(diagonal) / 100)
        relative = _SAFETY * (2 * typical * longest_row + errors) + 2 * ROUNDOFF_32
        return np.asarray(noise + relative * self._narrow_diagonal)
