"""Sums of symmetric products BᵀB in float64, with a bound on their rounding.

The bound is a vector `noise` with |xᵀEx| ≤ Σ_j noise_j x_j² for the error E.

A worst-case bound would rule out float32 on nearly all data, and an average-case one fails where
rounding is biased, as it is on repeated values. So float32's error is measured: each block also
sums the squares of a few witness columns in float64, and the witnesses rotate. Entry (i, j) of E
is then of relative size γ, and a symmetric matrix of such entries has a norm near 2γρ, with ρ the
longest row of the correlation matrix.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from isotrope._arrays import ROUNDOFF_32, ROUNDOFF_64, Array, Floats, library_of

_SAFETY = 1.5


@dataclass(frozen=True)
class Product:
    """BᵀB on the host and, for float32, the true diagonal in the columns `witnesses`."""

    matrix: Array
    witnesses: slice | None = None
    true_diagonal: Floats | None = None

    @property
    def diagonal(self) -> Floats:
        return np.asarray(self.matrix.diagonal(), np.float64)


def symmetric_product(pieces: Iterable[Array], index: int, n_blocks: int) -> Product:
    """Multiply block number `index`, of about `n_blocks`, by its transpose, piece by piece."""
    total: Array = None
    witnesses, true_diagonal = None, None
    for values in pieces:
        library = library_of(values)
        matrix = library.symmetric_product(values)
        total = matrix if total is None else np.add(total, matrix, dtype=np.float64)
        if matrix.dtype == np.float32:
            witnesses = witnesses or _witnesses(len(matrix), index, n_blocks)
            squares = library.column_squares(values[:, witnesses])
            true_diagonal = squares if true_diagonal is None else true_diagonal + squares
    return Product(total, witnesses, true_diagonal)


def _witnesses(n_columns: int, index: int, n_blocks: int) -> slice:
    # Every column gets a turn, and more turns where they cost little beside the product.
    turns = max(1, min(n_blocks, n_columns, 32, round((3072 / n_columns) ** 2)))
    turn = index % turns
    return slice(turn * n_columns // turns, (turn + 1) * n_columns // turns)


def float64_noise(diagonal: Floats) -> Floats:
    """Bound the rounding of a float64 product. There is room here to assume that it is biased."""
    return 32 * ROUNDOFF_64 * (2 + math.sqrt(len(diagonal))) * diagonal


class ProductSum:
    """A running float64 sum of products. `is_narrow` tells whether any was made in float32."""

    def __init__(self, size: int) -> None:
        self.total: Floats = np.zeros((size, size))
        self.is_narrow = False
        self._narrow_diagonal, self._unbiased_variance = np.zeros(size), np.zeros(size)
        self._witnessed, self._witnessed_error = np.zeros(size), np.zeros(size)

    def add(self, product: Product) -> None:
        with np.errstate(all="ignore"):
            self.total += product.matrix
        if product.true_diagonal is not None:
            diagonal, witnesses = product.diagonal, product.witnesses
            self.is_narrow |= bool(diagonal.any())
            self._narrow_diagonal += diagonal
            self._witnessed[witnesses] += product.true_diagonal
            errors = diagonal[witnesses] - product.true_diagonal
            self._witnessed_error[witnesses] += errors
            # One block may outweigh all others, so its witnesses also speak for its other columns.
            relative = errors / np.maximum(product.true_diagonal, 1e-300)
            self._unbiased_variance += (relative @ relative / len(relative)) * diagonal**2

    def noise(self) -> Floats:
        """Return the bound for `total`, which must not have been changed."""
        diagonal = self.total.diagonal()
        noise = float64_noise(diagonal)
        if not self.is_narrow:
            return noise
        seen = self._witnessed > 0
        errors = np.abs(self._witnessed_error) / np.where(seen, self._witnessed, 1)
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
