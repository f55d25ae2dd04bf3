"""How the features relate to the components: four (d, k) tables.

With U the axes and R a rotation of the scores, the scores are y = z Uᵀ B, where B = diag(gains) R.
Then cov(z, y) = Uᵀ Λ B, and z is rebuilt from y by the pattern Uᵀ diag(1 / gains) R.

    weights          the columns of Uᵀ B, at unit length
    contributions    the squares of the pattern's columns, at unit length
    correlations     cov(z, y) / (sd(z) sd(y))
    cos2             their squares

Without a rotation the gains cancel, and B may be taken as I.
"""

import numpy as np

from isotrope._backends import Floats
from isotrope._base.options import Loadings, Options
from isotrope._core.projection import Projection
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import column_variances


def loadings(
    kind: Loadings, spectrum: Spectrum, options: Options, projection: Projection, k: int
) -> Floats:
    """Return one of the tables above. What does not vary has correlations of 0."""
    axes, spreads = spectrum.axes[:k].T, np.sqrt(spectrum.eigenvalues[:k])
    rotation = None if options.whiten == "cholesky" else projection.rotation
    gains = projection.gains[:k]

    def mixed(columns: Floats, sizes: Floats) -> Floats:
        """Combine the columns by diag(sizes) R, with each combination at unit length."""
        if rotation is None:
            return columns.copy()
        mixing = sizes[:, None] * rotation
        return columns @ _over(mixing, np.linalg.norm(mixing, axis=0))

    if kind == "weights":
        return mixed(axes, gains)
    if kind == "contributions":
        return mixed(axes, _over(np.ones(k), gains)) ** 2
    # Each column of √Λ B has the length sd(y).
    with_scores = mixed(axes * spreads, spreads * gains)
    deviations = np.sqrt(column_variances(spectrum.stats, options))
    correlations = np.clip(_over(with_scores, deviations[:, None]), -1, 1)
    return correlations**2 if kind == "cos2" else correlations


def _over(values: Floats, divisors: Floats) -> Floats:
    return np.divide(values, divisors, out=np.zeros(values.shape), where=divisors > 0)
