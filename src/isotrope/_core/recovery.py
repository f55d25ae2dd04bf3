"""The scatter of the rows behind a spectrum that has all its axes.

√((n − ddof) Λ) U is a factor of it.
"""

import numpy as np

from isotrope._base.options import Options
from isotrope._core.scatter_matrix import ColumnMoments, Scatter
from isotrope._core.spectrum import Spectrum

# An error that is this small beside its own eigenvalue stays so, whatever rows are added.
_HARMLESS = 1e-7


def scatter_behind(spectrum: Spectrum, options: Options) -> Scatter:
    """Return the scatter that a centred fit with these options decomposed."""
    stats, real = spectrum.stats, np.flatnonzero(~spectrum.null)
    dof, axes = stats.n_samples - options.ddof, spectrum.axes[real] * stats.scale
    eigenvalues, errors = spectrum.eigenvalues[real], spectrum.errors[real]
    factor = np.sqrt(dof * eigenvalues)[:, None] * axes
    noise = dof * np.where(errors > _HARMLESS * eigenvalues, errors, 0) @ axes**2
    level = float(stats.column_means.mean()) if options.center_rows else 0.0
    columns = ColumnMoments(
        n_rows=stats.n_effective,
        n_independent=stats.n_independent,
        weight=stats.n_samples,
        origin=stats.mean,
        offset=stats.mean_remainder,
        squares=dof * stats.std**2,
        varies=stats.std > 0,
        unit_share=float(stats.unit_rows),
        level=level,
        level_square=level**2 + stats.level_spread**2,
        roundoff=stats.roundoff,
        n_dropped=stats.n_dropped,
    )
    return Scatter(columns, None, noise, factor)
