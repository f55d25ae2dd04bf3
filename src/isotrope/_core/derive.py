"""What a fit with other options would find, from a spectrum alone."""

import math
from dataclasses import replace

import numpy as np

from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Options, check_shape
from isotrope._base.plan import PROMISE
from isotrope._core.components import Choice, choose
from isotrope._core.eigenpairs import fix_signs, rounding_as_null, tie_margin, with_null_axes
from isotrope._core.spectrum import Spectrum, drop_empty, insert_empty
from isotrope._core.svd import factor_eigenpairs


def derive(spectrum: Spectrum, fitted: Options, wanted: Options) -> tuple[Spectrum, Choice]:
    """Return the spectrum, k and ε for the `wanted` options, or refuse them."""
    empty, spectrum = spectrum.stats.empty, drop_empty(spectrum)
    stats, is_own = spectrum.stats, wanted.scaling in ("maxabs", "given")
    check_shape(wanted, stats.n_effective, stats.n_features)
    scale = np.where((stats.std > 0) & bool(wanted.scaling), stats.std, 1.0)
    if fitted.scaling != wanted.scaling if is_own else (scale != stats.scale).any():
        if is_own:
            raise _cannot_derive("it holds standard deviations in place of the columns' own scales")
        if not spectrum.has_all_axes:
            raise _cannot_derive("it has too few components to change the columns' scale")
        spectrum = _rescaled(rounding_as_null(spectrum), scale)
    spectrum = rounding_as_null(spectrum) if wanted.whiten else spectrum
    spectrum = with_null_axes(spectrum, wanted.n_components)
    choice = choose(spectrum, wanted)
    if math.isinf(choice.error):
        raise _cannot_derive(f"only its first {len(spectrum.axes):,} components were computed")
    if choice.error > PROMISE:
        raise _cannot_derive("its smallest components were not resolved to 0.1%")
    return insert_empty(spectrum, empty, wanted), choice


def _rescaled(spectrum: Spectrum, scale: Floats) -> Spectrum:
    """Return the spectrum with `scale` in place of its own. Units do not change the rank."""
    stats, real = replace(spectrum.stats, scale=scale), np.count_nonzero(~spectrum.null)
    if not real:
        return replace(spectrum, stats=stats)
    ratios = spectrum.stats.scale / scale
    old_axes = spectrum.axes[:real] * ratios
    factor = np.sqrt(spectrum.eigenvalues[:real, None]) * old_axes
    pairs = factor_eigenpairs(factor, jacobi=bool(ratios.max() > 1e3 * ratios.min()))
    errors = pairs.errors + (pairs.axes @ old_axes.T) ** 2 @ spectrum.errors[:real]
    zeros = np.zeros(len(spectrum.eigenvalues) - real)
    return Spectrum(
        stats,
        np.append(pairs.values, zeros),
        np.append(errors, zeros),
        fix_signs(pairs.axes, tie_margin(stats)),
        float(pairs.values.sum()),
    )


def _cannot_derive(reason: str) -> IsotropeError:
    return IsotropeError(
        f"That model cannot be derived from this one: {reason}.",
        "Fit again with the new options.",
    )
