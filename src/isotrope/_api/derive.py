"""From a spectrum to a projection: with other options, or aligned with an earlier model."""

import math
from dataclasses import replace
from operator import attrgetter

import numpy as np

from isotrope._api.fitted import Fitted
from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout
from isotrope._base.options import ROTATIONS, Options, Rotate, check_shape
from isotrope._base.plan import PROMISE
from isotrope._base.wording import quoted
from isotrope._core.components import Choice, choose
from isotrope._core.eigenpairs import fix_signs, rounding_as_null, tie_margin, with_null_axes
from isotrope._core.rotations import aligned, rotated, with_axis_signs, with_output_signs
from isotrope._core.spectrum import Spectrum, drop_empty, insert_empty
from isotrope._core.svd import factor_eigenpairs
from isotrope._core.whitening import Projection, project
from isotrope._io.storage.location import locate

Rotation = Rotate | Fitted | None


def oriented(
    spectrum: Spectrum, options: Options, choice: Choice, rotate: Rotation, signs: Fitted | None
) -> Projection:
    """Return the projection with the signs and the rotation that were asked for."""
    if signs is not None:
        spectrum = with_axis_signs(spectrum, signs.spectrum)
    projection = project(spectrum, options, choice.k, choice.eps)
    if isinstance(rotate, Fitted):
        projection = aligned(projection, rotate.projection)
        # Old and new codes can be compared only if they share their levels.
        if _share_units(rotate, projection):
            options = replace(options, pq_bytes=rotate.options.pq_bytes)
            projection = replace(projection, options=options, levels=rotate.levels)
    elif rotate is not None:
        projection = rotated(projection)
        if signs is not None and rotate != "random":
            projection = with_output_signs(projection, signs.leading_loadings("weights", choice.k))
    return projection


def with_rotation(options: Options, rotate: Rotation) -> Options:
    """Return the options with the argument `rotate` in them."""
    if isinstance(rotate, Fitted):
        k = options.n_components or rotate.projection.n_outputs
        return replace(options, rotate="model", n_components=k)
    if rotate is not None and not (isinstance(rotate, str) and rotate in ROTATIONS):
        is_text = isinstance(rotate, str)
        given = f'"{locate(rotate)}"' if is_text else f"of type {type(rotate).__name__}"
        raise IsotropeError(
            f"rotate is {given}, which is not known.",
            f"Give {quoted(ROTATIONS)}, or a Model to align with.",
        )
    return replace(options, rotate=rotate)


def check_earlier_models(layout: Layout, k: object, rotate: object, signs: object) -> None:
    """Refuse to align with a model of other features, or to rotate to other than k outputs."""
    if not isinstance(signs, Fitted | None):
        raise IsotropeError(
            f"signs is of type {type(signs).__name__}.",
            "Give an earlier Model, such as the result of isotrope.load or an estimator's model_.",
        )
    for earlier in (model.layout for model in (rotate, signs) if isinstance(model, Fitted)):
        earlier.check_depth(layout.depth, "the data", "the model to align with")
        problem = earlier.difference_from(layout)
        if not problem and earlier.names and layout.names and earlier.names != layout.names:
            problem = f"its columns are {quoted(earlier.names)}, not {quoted(layout.names)}"
        if problem:
            raise IsotropeError(
                f"The model to align with has other features: {problem}.",
                Remedy("Give the same features in the same order, as chosen by", columns=...),
            )
    n = rotate.projection.n_outputs if isinstance(rotate, Fitted) else k
    if isinstance(k, int) and k != n:
        raise IsotropeError(
            f"The model to align with has {n:,} outputs, and this one would have {k:,}.",
            Remedy("Leave out the rotation, or keep as many with", n_components=n),
        )


def _share_units(old: Fitted, new: Projection) -> bool:
    units = attrgetter("whiten", "eps", "center", "center_rows", "scaling", "normalize")
    stats, options = new.spectrum.stats, new.options
    ratios = np.delete(old.scale / stats.scale, np.union1d(old.empty_features, stats.empty))
    is_scaled_alike = options.scaling != "given" or np.allclose(ratios, 1)
    is_coded_alike = options.pq_bytes in (None, old.options.pq_bytes)
    return units(old.options) == units(options) and is_scaled_alike and is_coded_alike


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
