"""The orthogonal k × k matrix R that is applied last: y = (c ∘ gains) R."""

from dataclasses import replace

import numpy as np

from isotrope._backends import Floats
from isotrope._backends.affine import Affine
from isotrope._base.options import Options
from isotrope._core.projection import Projection
from isotrope._core.spectrum import Spectrum
from isotrope._core.varimax import varimax

# Directions without variance count this much, so that they too line up, by their axes alone.
_LEAST_WEIGHT = 1e-10


def rotated(
    projection: Projection, spectrum: Spectrum, options: Options, earlier: Affine | None
) -> Projection:
    """Return the projection with the rotation that the options ask for."""
    if earlier is not None:
        rotation = procrustes(projection, spectrum, options, earlier)
    elif options.rotate == "varimax":
        rotation = simple_structure(projection, spectrum)
    else:
        rotation = random_rotation(len(projection.gains), options.seed)
    return replace(projection, rotation=rotation)


def random_rotation(k: int, seed: int) -> Floats:
    """Draw uniformly among the orthogonal matrices."""
    rotation, upper = np.linalg.qr(np.random.default_rng(seed).standard_normal((k, k)))
    return np.asarray(rotation * np.sign(upper.diagonal()))


def simple_structure(projection: Projection, spectrum: Spectrum) -> Floats:
    """Return the varimax of the pattern Uᵀ / gains, with the most variance first.

    The pattern rebuilds z from the outputs. It is the loadings Uᵀ √Λ if those are white.
    """
    rotation = np.eye(len(projection.gains))
    # Null directions stay as they are, at the end.
    if k := int(np.count_nonzero(~spectrum.null[: len(rotation)])):
        turn = varimax(projection.axes[:k].T / projection.gains[:k])
        order = np.argsort(-spectrum.eigenvalues[:k] @ turn**2, kind="stable")
        rotation[:k, :k] = turn[:, order]
    return rotation


def procrustes(
    projection: Projection, spectrum: Spectrum, options: Options, earlier: Affine
) -> Floats:
    """Return the R that brings the outputs y of the fitted rows nearest to their `earlier` ones, t.

    If the mean of yᵀt is P S Qᵀ, that is P Qᵀ. It needs no rows: the mean of yᵀz is gains Λ U.
    """
    k = len(projection.gains)
    variances = np.maximum(spectrum.eigenvalues[:k], _LEAST_WEIGHT * spectrum.eigenvalues[0])
    with_samples = (projection.gains * variances)[:, None] * projection.axes * projection.scale
    # Outputs that were not centred also go with the difference between the two models' means.
    apart = projection.mean - (0 if earlier.shift is None else earlier.shift)
    with_samples += np.outer(projection.output_moments(spectrum, options)[0], apart)
    left, _, right = np.linalg.svd(earlier.linear(with_samples))
    return np.asarray(left @ right)
