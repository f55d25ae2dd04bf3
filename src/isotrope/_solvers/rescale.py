"""The spectrum of the same data under another column scale, from a complete spectrum."""

from dataclasses import replace

import numpy as np

from isotrope._arrays import Floats
from isotrope._solvers.qr import factor_eigenpairs
from isotrope._solvers.settle import fix_signs
from isotrope._spectrum import Spectrum


def rescale(spectrum: Spectrum, scale: Floats) -> Spectrum:
    """Return the spectrum with `scale` in place of its own. Units do not change the rank."""
    basis, real = replace(spectrum.basis, scale=scale), np.count_nonzero(~spectrum.null)
    if not real:
        return replace(spectrum, basis=basis)
    ratios = spectrum.basis.scale / scale
    old_axes = spectrum.axes[:real] * ratios
    factor = np.sqrt(spectrum.eigenvalues[:real, None]) * old_axes
    pairs = factor_eigenpairs(factor, jacobi=bool(ratios.max() > 1e3 * ratios.min()))
    errors = pairs.errors + (pairs.axes @ old_axes.T) ** 2 @ spectrum.errors[:real]
    zeros = np.zeros(len(spectrum.eigenvalues) - real)
    return Spectrum(
        basis,
        np.append(pairs.values, zeros),
        np.append(errors, zeros),
        fix_signs(pairs.axes),
        float(pairs.values.sum()),
    )
