"""`adequacy`: whether the features are correlated enough for components to summarise them.

With R the correlations of n rows and d features, and P the partial correlations, which are the
entries of R⁻¹ scaled to a unit diagonal:

    KMO = Σ r² / (Σ r² + Σ p²), over the entries off the diagonal, or over one feature's
    χ² = −(n − 1 − (2d + 5) / 6) log det R, on d (d − 1) / 2 degrees of freedom
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from isotrope._api.findings import null_causes
from isotrope._api.fit import fit
from isotrope._api.summary import Table
from isotrope._api.words import WHOLE, feature_name
from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout


@dataclass(frozen=True, eq=False, repr=False)
class Adequacy:
    """The Kaiser–Meyer–Olkin (KMO) measure, and Bartlett's test that no features are correlated.

    Attributes
    ----------
    kmo : float
    kmo_by_feature : (d,) array
        NaN for a feature that is empty, or has no correlation with any other.
    bartlett_chi2, bartlett_p : float
    bartlett_df : int
    """

    kmo: float
    kmo_by_feature: Floats
    bartlett_chi2: float
    bartlett_df: int
    bartlett_p: float
    _layout: Layout

    def __repr__(self) -> str:
        order = np.argsort(self.kmo_by_feature, kind="stable")
        names = [feature_name(self._layout, feature, WHOLE) for feature in order.tolist()]
        values = self.kmo_by_feature[order, None]
        table = Table("KMO by feature, lowest first", ["Feature", "KMO"], names, values, [".6f"])
        p = f"= {self.bartlett_p:.3g}" if self.bartlett_p > 1e-300 else "< 1e-300"
        return (
            f"Kaiser-Meyer-Olkin measure (KMO)  {self.kmo:.6f}\n"
            f"Bartlett's test of sphericity     chi-squared = {self.bartlett_chi2:.4f}, "
            f"df = {self.bartlett_df:,}, p {p}\n\n{table}"
        )


def adequacy(data: Any, **options: Any) -> Adequacy:
    """Measure how well the features suit a component analysis.

    Parameters
    ----------
    data : Moments, or anything else that `fit` takes
    **options
        How `fit` is to read the data, such as `missing`, `sample_weight` or `axis`.

    Raises
    ------
    IsotropeError
        If the correlation matrix is singular. The message names the columns or rows at fault.
    """
    if options.get("missing") == "iterative":
        raise IsotropeError(
            "Cells that are estimated from the components would flatter the correlations.",
            Remedy("Use the complete rows, with", missing="drop"),
        )
    options.update(scale="std", center=True, ddof=1)
    model = fit(data, None, **options)
    if (d := model.n_features - len(model.empty_features)) < 2:
        raise IsotropeError("KMO and Bartlett's test need at least two features, and there is one.")
    if model.rank < d:
        raise IsotropeError(
            f"The correlation matrix is singular: its rank is {model.rank:,} of {d:,}. "
            + " ".join(null_causes(model)),
            Remedy("Use more rows than columns, and choose independent ones with", columns=...),
        )
    axes, values = model.components, model.eigenvalues
    inverse = (axes.T / values) @ axes
    with np.errstate(invalid="ignore"):
        partial = inverse**2 / np.outer(inverse.diagonal(), inverse.diagonal())
        squares = np.nan_to_num([((axes.T * values) @ axes) ** 2, partial])
        squares *= 1 - np.eye(model.n_features)
        whole, partial = squares.sum(axis=2)
        kmo, by_feature = whole.sum() / (whole + partial).sum(), whole / (whole + partial)
    chi2 = max(0.0, -(model.n_samples - 1 - (2 * d + 5) / 6) * float(np.log(values).sum()))
    df = d * (d - 1) // 2
    return Adequacy(float(kmo), by_feature, chi2, df, float(special.chdtrc(df, chi2)), model.layout)
