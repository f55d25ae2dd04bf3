"""Sums of symmetric products BᵀB in float64, with a bound on their rounding.

The bound is a vector `noise` with |xᵀEx| ≤ Σ_j noise_j x_j² for the error E.

A worst-case bound would rule out float32 on nearly all data, and an average-case one fails where
rounding is biased, as it is on repeated values. So float32's error is measured: each block also
sums the squares of a few checked columns in float64, and those rotate. Entry (i, j) of E
is then of relative size γ, and a symmetric matrix of such entries has a norm near 2γρ, with ρ the
longest row of the correlation matrix.

In int16, each value is rounded up or down at random and without bias, to a step sⱼ of its column.
Along an axis u of variance λ, that moves Σ by a sum of n independent terms, whose standard
deviation is below √(λ Σⱼ uⱼ² sⱼ² / (n − ddof)), and by a bias below Σⱼ uⱼ² sⱼ² / 4.
"""

import math

import numpy as np

from isotrope._backends import ROUNDOFF_32, ROUNDOFF_64, Floats
from isotrope._backends.block_moments import Product

_SAFETY = 1.5


def columns_to_check(n_columns: int, index: int, n_blocks: int) -> slice:
    """Return the columns that block number `index`, of about `n_blocks`, sums again."""
    # Every column gets a turn, and more turns where they cost little beside the product.
    turns = max(1, min(n_blocks, n_columns, 32, round((3072 / n_columns) ** 2)))
    turn = index % turns
    return slice(turn * n_columns // turns, (turn + 1) * n_columns // turns)


def dither_error(values: Floats, steps: Floats, order: int) -> Floats:
    """Bound what int16 adds to eigenvalues, given Σⱼ uⱼ² sⱼ² / (n − ddof) along their axes.

    A random symmetric matrix of this `order` has a norm near 1.2 √order of those deviations, and
    five more of them are the margin.
    """
    return (1.3 * math.sqrt(order) + 5) * np.sqrt(np.maximum(values, 0) * steps)


def float64_noise(diagonal: Floats) -> Floats:
    """Bound the rounding of a float64 product. There is room here to assume that it is biased."""
    return 32 * ROUNDOFF_64 * (2 + math.sqrt(len(diagonal))) * diagonal


class ProductSum:
    """A running float64 sum of products.

    Attributes
    ----------
    is_narrow : bool
        Whether any was summed in float32, as those in int16 are too.
    steps : (d,) array or None
        The largest squared step that any column was rounded to.
    """

    total: Floats
    steps: Floats | None = None
    is_empty, is_narrow = True, False

    def add(self, product: Product) -> None:
        """Take over a block's product."""
        is_rounded = product.checked_squares is not None or product.largest_steps is not None
        if is_rounded and product.matrix.diagonal().any():
            self._measure(product)
        if self.is_empty:
            self.total, self.is_empty = np.asarray(product.matrix, np.float64), False
        else:
            with np.errstate(all="ignore"):
                self.total += product.matrix

    def _measure(self, product: Product) -> None:
        diagonal = product.matrix.diagonal().astype(np.float64)
        if not self.is_narrow:
            self.is_narrow = True
            self._narrow_diagonal, self._unbiased_variance = np.zeros((2, len(diagonal)))
            self._checked, self._checked_error, self._bias = np.zeros((3, len(diagonal)))
        self._narrow_diagonal += diagonal
        if product.largest_steps is not None and product.summed_steps is not None:
            self.steps = np.maximum(product.largest_steps, 0 if self.steps is None else self.steps)
            self._bias += product.summed_steps / 4
            # The dither leaves float32's sums of the panels no pattern to be biased by.
            self._checked += diagonal
            self._unbiased_variance += (2 * ROUNDOFF_32 * diagonal) ** 2
            return
        assert product.checked_squares is not None
        errors = diagonal[product.checked] - product.checked_squares
        self._checked[product.checked] += product.checked_squares
        self._checked_error[product.checked] += errors
        relative = errors / np.maximum(product.checked_squares, 1e-300)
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
        # Products of uncorrelated columns round too, at up to a quarter of the diagonal's size.
        longest_row = math.sqrt(row_squares.max() + len(diagonal) / 16)
        relative = _SAFETY * (2 * typical * longest_row + errors) + 2 * ROUNDOFF_32
        return np.asarray(noise + self._bias + relative * self._narrow_diagonal)
