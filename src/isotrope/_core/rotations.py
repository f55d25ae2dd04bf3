"""The k × k matrix R that is applied last, y = (c ∘ gains) R, and the signs of the outputs.

Varimax and promax leave each component a few large loadings and many near 0.
Both rotate the loadings A = Uᵀ √Λ. With the rows of A at unit length (Kaiser's normalisation),
varimax is the orthogonal T that maximises

    V = Σ_j (Σ_i b_ij⁴ − (Σ_i b_ij²)² / d),    B = A T.

Promax then brings the varimax loadings nearest to their own signed fourth powers, by least squares.
"""

from dataclasses import replace

import numpy as np

from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import Options
from isotrope._core.eigenpairs import fix_signs, tie_margin
from isotrope._core.spectrum import Spectrum
from isotrope._core.whitening import Projection

# R's varimax stops here too. Going on would move loadings by up to 0.01 from those that it prints.
_TOLERANCE, _MOST_STEPS = 1e-5, 1000
# Rotating two components that are 1° from their best raises V by about this share.
_WORTH_ROTATING = 1e-3
# Sums and variances this close are tied, even where the solver's error is far smaller.
_TIED = 1e-4
# Beyond this condition number, float32 outputs could not be inverted to 0.1%.
_MOST_OBLIQUE = 1e4
# Directions without variance count this much, so that they too are aligned, by their axes alone.
_LEAST_WEIGHT = 1e-10


def rotated(projection: Projection) -> Projection:
    """Return the projection with the random, varimax or promax rotation of its options."""
    k, options = len(projection.gains), projection.options
    if options.rotate == "random":
        orthogonal, upper = np.linalg.qr(np.random.default_rng(options.seed).normal(size=(k, k)))
        return replace(projection, rotation=orthogonal * np.sign(upper.diagonal()))
    rotation, inverse = np.eye(k), np.eye(k)
    # Null directions stay as they are, at the end.
    if m := int(np.count_nonzero(projection.spectrum.eigenvalues[:k])):
        rotation[:m, :m], inverse[:m, :m] = _simple_structure(projection.spectrum, m, options)
    if options.whiten and options.rotate == "varimax":
        return replace(projection, rotation=rotation)
    return replace(_whitened(projection), rotation=rotation, inverse_rotation=inverse)


def aligned(projection: Projection, earlier: Projection) -> Projection:
    """Rotate the outputs to match those of an earlier projection."""
    variances = projection.output_moments()[1] ** 2
    shared = variances @ ((projection.axes @ earlier.axes.T) ** 2).sum(axis=1)
    projection = replace(projection, agreement=min(float(shared / (variances.sum() or 1)), 1.0))
    rotation, inverse = earlier.rotation, earlier.inverse_rotation
    whiten_alike = bool(earlier.options.whiten) == bool(projection.options.whiten)
    if rotation is None or inverse is None or not whiten_alike:
        return replace(projection, rotation=_procrustes(projection, earlier))
    # No orthogonal matrix reaches those outputs, so match the whitened scores that they mix.
    projection = _whitened(projection)
    first = _procrustes(projection, replace(earlier, rotation=None))
    return replace(projection, rotation=first @ rotation, inverse_rotation=inverse @ first.T)


def with_axis_signs(spectrum: Spectrum, earlier: Spectrum) -> Spectrum:
    """Flip each axis that points away from the earlier axis at the same position."""
    return replace(spectrum, axes=spectrum.axes * _signs(spectrum.axes, earlier.axes)[:, None])


def with_output_signs(projection: Projection, weights: Floats) -> Projection:
    """Flip each rotated output that correlates negatively with the score along `weights`."""
    rotation, inverse = projection.rotation, projection.inverse_rotation
    assert rotation is not None
    variances = projection.spectrum.eigenvalues[: len(rotation)]
    covariances = (projection.axes.T * (projection.gains * variances)) @ rotation
    signs = _signs(covariances.T, weights.T)
    inverse = None if inverse is None else inverse * signs[:, None]
    return replace(projection, rotation=signs * rotation, inverse_rotation=inverse)


def _signs(rows: Floats, earlier: Floats) -> Floats:
    signs, shared = np.ones(len(rows)), min(len(rows), len(earlier))
    signs[:shared] = np.where(np.vecdot(rows[:shared], earlier[:shared]) < 0, -1, 1)
    return signs


def _whitened(projection: Projection) -> Projection:
    if projection.options.whiten:
        return projection
    spreads = np.sqrt(projection.spectrum.eigenvalues[: len(projection.gains)])
    return replace(projection, gains=1 / np.where(spreads > 0, spreads, 1))


def _procrustes(projection: Projection, earlier: Projection) -> Floats:
    """Return the R that brings the outputs y of the fitted rows nearest to their `earlier` ones, t.

    If the mean of yᵀt is P S Qᵀ, that is P Qᵀ. It needs no rows: the mean of yᵀz is gains Λ U.
    """
    k, spectrum = len(projection.gains), projection.spectrum
    variances = np.maximum(spectrum.eigenvalues[:k], _LEAST_WEIGHT * spectrum.eigenvalues[0])
    with_samples = (projection.gains * variances)[:, None] * projection.axes * spectrum.stats.scale
    # Outputs that were not centred also go with the difference between the two models' means.
    with_samples += np.outer(projection.output_moments()[0], projection.mean - earlier.mean)
    left, _, right = np.linalg.svd(earlier.forward().linear(with_samples))
    return np.asarray(left @ right)


def _simple_structure(spectrum: Spectrum, k: int, options: Options) -> tuple[Floats, Floats]:
    """Return the matrix that rotates the first k whitened scores, and its inverse.

    Without whitening, it also gives each score the variance that the score explains.
    """
    eigenvalues, margin = spectrum.eigenvalues[:k], max(tie_margin(spectrum.stats), _TIED)
    loadings = spectrum.axes[:k].T * np.sqrt(eigenvalues / eigenvalues[0])
    lengths = np.linalg.norm(loadings, axis=1)
    # A feature that the components do not reach has no direction to normalise.
    reached = lengths > 1e-12 * lengths.max()
    rows = loadings[reached] / lengths[reached, None]
    transform = _rotated_in_planes(rows, _ascended(rows))
    if options.rotate == "promax":
        transform = transform @ _promax(loadings @ transform)
    transform = transform @ _order_and_signs(loadings @ transform, margin)
    rotation = np.linalg.inv(transform).T if options.rotate == "promax" else transform
    if options.whiten:
        return np.asarray(rotation), transform.T
    if (variances := eigenvalues @ (rotation * transform)).min() <= 0:
        raise _too_oblique(whiten="pca-cor")
    return rotation * np.sqrt(variances), (transform / np.sqrt(variances)).T


def _promax(loadings: Floats) -> Floats:
    relative = loadings / np.abs(loadings).max(axis=0)
    transform = np.linalg.lstsq(loadings, relative * np.abs(relative) ** 3)[0]
    transform /= np.linalg.norm(transform, axis=0)
    if not np.linalg.cond(transform) < _MOST_OBLIQUE:
        raise _too_oblique(scale="std")
    return np.asarray(transform * np.linalg.norm(np.linalg.inv(transform), axis=1))


def _too_oblique(**option: str) -> IsotropeError:
    return IsotropeError(
        "Promax gives components that are too strongly correlated to be told apart.",
        Remedy("Keep fewer components, or standardise the columns with", **option),
        Remedy("Or keep the components uncorrelated with", rotate="varimax"),
    )


def _order_and_signs(loadings: Floats, margin: float) -> Floats:
    """Return the signed permutation that puts large columns first, each with a positive sum."""
    sums, sizes = loadings.sum(axis=0), np.abs(loadings)
    # Loadings can sum to 0, as they do whenever row means are removed.
    by_largest = np.vecdot(fix_signs(loadings.T.copy(), margin), loadings.T)
    signs = np.where(np.abs(sums) > margin * sizes.sum(axis=0), sums, by_largest)
    squares = (loadings**2).sum(axis=0)
    order = np.argsort(-squares)
    ties = np.cumsum(np.append(False, squares[order[1:]] < (1 - margin) * squares[order[:-1]]))
    leading_features = (sizes >= (1 - margin) * sizes.max(axis=0)).argmax(axis=0)
    order = order[np.lexsort((leading_features[order], ties))]
    return np.diag(np.where(signs < 0, -1.0, 1.0))[:, order]


def _ascended(rows: Floats) -> Floats:
    """Step to the orthogonal matrix that is nearest to V's gradient, until that gains little."""
    rotation, last = np.eye(rows.shape[1]), 0.0
    for _ in range(_MOST_STEPS):
        rotated = rows @ rotation
        squares = rotated**2
        left, sizes, right = np.linalg.svd(rows.T @ (rotated * (squares - squares.mean(axis=0))))
        rotation = left @ right
        if sizes.sum() <= last * (1 + _TOLERANCE):
            break
        last = sizes.sum()
    return rotation


def _rotated_in_planes(rows: Floats, rotation: Floats) -> Floats:
    """Rotate pairs of components by Kaiser's angle, while one is clearly short of its best.

    On two clean groups of features, the steps above swing from side to side of the maximum.
    """
    while True:
        rotated = rows @ rotation
        spread = rotated**2 - (rotated**2).mean(axis=0)
        gradient = rotated.T @ (rotated * spread)
        overlap, inner = spread.T @ spread, rotated.T @ rotated
        # Rotating a pair by φ adds (sine sin 4φ + cosine (cos 4φ − 1)) / 4 to V.
        own, products = overlap.diagonal(), (rotated**2).T @ rotated**2 - inner**2 / len(rows)
        sine = 4 * (gradient.T - gradient)
        cosine = own + own[:, None] - 2 * overlap - 4 * products
        gains = np.triu(np.hypot(sine, cosine) - cosine, 1) / 4
        pair = np.unravel_index(gains.argmax(), gains.shape)
        if gains[pair] <= _WORTH_ROTATING * own.sum() + 1e-12 * len(rows):
            return rotation
        angle = np.arctan2(sine[pair], cosine[pair]) / 4
        plane = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        rotation[:, pair] = rotation[:, pair] @ plane
