"""What a fit with other options would find, from a spectrum alone."""

import math
from dataclasses import replace

import numpy as np

from isotrope._arrays import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Options, check_width
from isotrope._math.spectrum import Spectrum
from isotrope._math.whitening import PROMISE, Choice, choose, standard_scale
from isotrope._solvers.qr import factor_eigenpairs
from isotrope._solvers.settle import fix_signs, with_null_axes


def derive(spectrum: Spectrum, fitted: Options, wanted: Options) -> tuple[Spectrum, Choice]:
    """Return the spectrum, k and ε for the `wanted` options, or refuse them."""
    basis = spectrum.basis
    check_width(wanted, basis.n_effective, basis.n_features)
    scale = standard_scale(basis.std, wanted, unit_rows=basis.unit_rows)
    if fitted.scaling != "maxabs" if wanted.scaling == "maxabs" else (scale != basis.scale).any():
        if wanted.scaling == "maxabs" or not spectrum.has_all_axes:
            raise _cannot_derive("it has too few components to change the columns' scale")
        spectrum = _rescaled(spectrum, scale)
    spectrum = with_null_axes(spectrum, wanted.n_components)
    choice = choose(spectrum, wanted)
    if math.isinf(choice.error):
        raise _cannot_derive(f"only its first {len(spectrum.axes):,} components were computed")
    if choice.error > PROMISE:
        raise _cannot_derive("its smallest components were not resolved to 0.1%")
    return spectrum, choice


def _rescaled(spectrum: Spectrum, scale: Floats) -> Spectrum:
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


def _cannot_derive(reason: str) -> IsotropeError:
    return IsotropeError(
        f"That model cannot be derived from this one: {reason}.\nFit again with the new options."
    )
