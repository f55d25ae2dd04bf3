"""The k × k matrix R that is applied last, y = (c ∘ gains) R, and the signs of the outputs."""

from dataclasses import replace

import numpy as np

from isotrope._backends import Floats
from isotrope._base.options import Options
from isotrope._core.eigenpairs import tie_margin
from isotrope._core.projection import Projection
from isotrope._core.spectrum import Spectrum
from isotrope._core.varimax import simple_structure

# Directions without variance count this much, so that they too are aligned, by their axes alone.
_LEAST_WEIGHT = 1e-10


def rotated(projection: Projection, spectrum: Spectrum, options: Options) -> Projection:
    """Return the projection with the random, varimax or promax rotation of the options."""
    k = len(projection.gains)
    if options.rotate == "random":
        orthogonal, upper = np.linalg.qr(np.random.default_rng(options.seed).normal(size=(k, k)))
        return replace(projection, rotation=orthogonal * np.sign(upper.diagonal()))
    rotation, inverse = np.eye(k), np.eye(k)
    # Null directions stay as they are, at the end.
    if m := np.count_nonzero(spectrum.eigenvalues[:k]):
        rotation[:m, :m], inverse[:m, :m] = simple_structure(
            projection.axes[:m], spectrum.eigenvalues[:m], options, tie_margin(spectrum.stats)
        )
    if options.whiten and options.rotate == "varimax":
        return replace(projection, rotation=rotation)
    projection = projection if options.whiten else _whitened(projection, spectrum)
    return replace(projection, rotation=rotation, inverse_rotation=inverse)


def aligned(
    projection: Projection, spectrum: Spectrum, options: Options, earlier: Projection, whiten: bool
) -> Projection:
    """Rotate the outputs to match those of an earlier projection, which may `whiten`."""
    scores = replace(projection, rotates_back=False, rotation=None)
    variances = scores.output_moments(spectrum, options)[1] ** 2
    shared = variances @ ((projection.axes @ earlier.axes.T) ** 2).sum(axis=1)
    projection = replace(projection, agreement=min(float(shared / (variances.sum() or 1)), 1.0))
    rotation, inverse = earlier.rotation, earlier.inverse_rotation
    if rotation is None or inverse is None or whiten != bool(options.whiten):
        return replace(projection, rotation=_procrustes(projection, spectrum, options, earlier))
    # No orthogonal matrix reaches those outputs, so match the whitened scores that they mix.
    projection = projection if whiten else _whitened(projection, spectrum)
    first = _procrustes(projection, spectrum, options, replace(earlier, rotation=None))
    return replace(projection, rotation=first @ rotation, inverse_rotation=inverse @ first.T)


def with_axis_signs(spectrum: Spectrum, earlier: Spectrum) -> Spectrum:
    """Flip each axis that points away from the earlier axis at the same position."""
    return replace(spectrum, axes=spectrum.axes * _signs(spectrum.axes, earlier.axes)[:, None])


def with_output_signs(projection: Projection, spectrum: Spectrum, weights: Floats) -> Projection:
    """Flip each rotated output that correlates negatively with the score along `weights`."""
    assert projection.rotation is not None
    variances = spectrum.eigenvalues[: len(projection.gains)]
    covariances = (projection.axes.T * (projection.gains * variances)) @ projection.rotation
    signs, inverse = _signs(covariances.T, weights.T), projection.inverse_rotation
    return replace(
        projection,
        rotation=signs * projection.rotation,
        inverse_rotation=None if inverse is None else inverse * signs[:, None],
    )


def _signs(rows: Floats, earlier: Floats) -> Floats:
    signs, shared = np.ones(len(rows)), min(len(rows), len(earlier))
    signs[:shared] = np.where(np.vecdot(rows[:shared], earlier[:shared]) < 0, -1, 1)
    return signs


def _whitened(projection: Projection, spectrum: Spectrum) -> Projection:
    spreads = np.sqrt(spectrum.eigenvalues[: len(projection.gains)])
    return replace(projection, gains=1 / np.where(spreads > 0, spreads, 1))


def _procrustes(
    projection: Projection, spectrum: Spectrum, options: Options, earlier: Projection
) -> Floats:
    """Return the R that brings the outputs y of the fitted rows nearest to their `earlier` ones, t.

    If the mean of yᵀt is P S Qᵀ, that is P Qᵀ. It needs no rows: the mean of yᵀz is gains Λ U.
    """
    k = len(projection.gains)
    variances = np.maximum(spectrum.eigenvalues[:k], _LEAST_WEIGHT * spectrum.eigenvalues[0])
    with_samples = (projection.gains * variances)[:, None] * projection.axes * projection.scale
    # Outputs that were not centred also go with the difference between the two models' means.
    output_means = projection.output_moments(spectrum, options)[0]
    with_samples += np.outer(output_means, projection.mean - earlier.mean)
    left, _, right = np.linalg.svd(earlier.forward().linear(with_samples))
    return np.asarray(left @ right)
