"""The scatter matrix Σ w (x − μ)(x − μ)ᵀ of some rows, held as S + FᵀF.

A product squares the condition number, and a factor does not. So S takes what a product can hold
accurately, and F takes the rest: ill-conditioned blocks and the differences between block means.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from isotrope._arrays import Array, Floats
from isotrope._base.threads import safe_for_width
from isotrope._passes.column_moments import Columns, pool


@dataclass(frozen=True, eq=False)
class Scatter:
    """Mergeable second moments.

    Attributes
    ----------
    columns : Columns
    product : (d, d) array or None
        S.
    noise : (d,) array
        The bound on the rounding in S that `products` describes.
    factor : (r, d) array
        F.
    """

    columns: Columns
    product: Floats | None
    noise: Floats
    factor: Floats

    def merge(self, *others: "Scatter") -> "Scatter":
        """Return the scatter of all the rows together."""
        parts = (self, *others)
        columns, between = pool([part.columns for part in parts])
        products = [part.product for part in parts if part.product is not None]
        with np.errstate(all="ignore"):
            product = sum(products[1:], products[0]) if products else None
        return Scatter(
            columns,
            product,
            np.sum([part.noise for part in parts], axis=0),
            compress([*(part.factor for part in parts), between]),
        )

    def canonical(self) -> "Scatter":
        """Return the same scatter in a form that depends on the rows only through their moments.

        F may be the centred rows themselves. QᵀF, with Q from a QR of F times a fixed matrix, is
        the same for every F with the same FᵀF.
        """
        columns, factor = self.columns, self.factor
        if len(factor):
            with np.errstate(all="ignore"):
                sizes = np.sqrt(columns.squares)
                fixed = np.random.default_rng(0).random((len(sizes), len(factor))) - 0.5
                rotation, upper = np.linalg.qr(factor / np.where(sizes > 0, sizes, 1) @ fixed)
                factor = (rotation * np.copysign(1, upper.diagonal())).T @ factor
        columns = replace(columns, origin=columns.mean, offset=columns.mean_remainder)
        return replace(self, columns=columns, factor=factor)

    def reordered(self, order: Array) -> "Scatter":
        """Return the scatter with the columns in another order."""
        return replace(
            self,
            columns=self.columns.reordered(order),
            product=None if self.product is None else self.product[np.ix_(order, order)],
            noise=self.noise[order],
            factor=self.factor[:, order],
        )


def compress(factors: Sequence[Floats]) -> Floats:
    """Return one factor of at most d rows with the same FᵀF as all of these together."""
    stacked = factors[0] if len(factors) == 1 else np.concatenate(factors)
    if len(stacked) <= stacked.shape[1]:
        return stacked
    with np.errstate(all="ignore"):
        return np.asarray(np.linalg.qr(stacked, mode="r"))


def cholesky_factor(product: Floats, margin: Floats | None, *, center_rows: bool) -> Floats | None:
    """Return R with RᵀR = product − diag(margin), or None if that is not positive definite.

    Columns of zeros, and the direction that `center_rows` removes, are allowed to be null.
    """
    live = np.flatnonzero(product.diagonal() > 0)
    whole = len(live) == len(product)
    matrix = product.copy() if whole else product[np.ix_(live, live)]
    if center_rows and len(live):
        matrix += matrix.diagonal().min()
    if margin is not None:
        matrix.flat[:: len(live) + 1] -= margin[live]
    try:
        with safe_for_width(len(matrix)):
            upper = np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        return None
    if center_rows and len(live):
        upper -= upper.mean(axis=1, keepdims=True)
    if whole:
        return np.asarray(upper)
    factor = np.zeros((len(live), len(product)))
    factor[:, live] = upper
    return factor
