"""Data with a known spectrum, and a float64 reference that shares no code with the package."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest


def symlink(link, target):
    """Make a symbolic link, or skip the test. Windows lets only some users make one."""
    with suppress(OSError):
        link.symlink_to(target, target_is_directory=(link.parent / target).is_dir())
    if not link.is_symlink():
        pytest.skip("symbolic links cannot be made here")


def gaussian(rng, n, d, condition=100.0, dtype=np.float64):
    """Rotated Gaussian rows whose variances fall geometrically from 1 to 1 / condition."""
    return with_spreads(rng, n, np.geomspace(1, condition**-0.5, d)).astype(dtype)


def with_spreads(rng, n, spreads):
    rotation = np.linalg.qr(rng.standard_normal((len(spreads), len(spreads)))).Q
    return (rng.standard_normal((n, len(spreads))) * spreads) @ rotation.T


def with_exact_spectrum(rng, n, eigenvalues):
    """Centred rows whose sample covariance has exactly these eigenvalues."""
    scores = rng.standard_normal((n, len(eigenvalues)))
    scores = np.linalg.qr(scores - scores.mean(axis=0)).Q * np.sqrt(n - 1)
    rotation = np.linalg.qr(rng.standard_normal((len(eigenvalues),) * 2)).Q
    return (scores * np.sqrt(eigenvalues)) @ rotation.T


@dataclass
class Reference:
    eigenvalues: np.ndarray
    components: np.ndarray
    standardised: np.ndarray


def reference_pca(X, *, center=True, center_rows=False, scale=None, ddof=1):
    """The design's steps one after another, then an SVD."""
    A = np.asarray(X).astype(np.float64).reshape(len(X), -1)
    if center_rows:
        A -= A.mean(axis=1, keepdims=True)
    std = A.std(axis=0, ddof=ddof)
    if center:
        A -= A.mean(axis=0)
        A -= A.mean(axis=0)
    if scale:
        A /= std if scale == "std" else np.abs(A).max(axis=0)
    _, singular, axes = np.linalg.svd(A, full_matrices=False)
    axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    return Reference(singular**2 / (len(A) - ddof), axes, A)


def covariance(Z, ddof=1):
    return np.atleast_2d(np.cov(np.asarray(Z, np.float64).reshape(len(Z), -1).T, ddof=ddof))


def distance(actual, expected):
    """The spectral norm of the difference."""
    return np.linalg.norm(actual - expected, 2)


def in_blocks(X, size):
    return (X[start : start + size] for start in range(0, X.shape[0], size))


def with_factors(rng, n, d, k, loading=0.7):
    """A questionnaire: column j follows factor j mod k, and every column has variance 1."""
    noise = np.sqrt(1 - loading**2) * rng.standard_normal((n, d))
    return loading * rng.standard_normal((n, k))[:, np.arange(d) % k] + noise


def searched(rows, queries, dtype, count=10):
    """The best rows for each query: by Hamming distance for bits, and else by dot product."""
    if dtype == "bit":
        scores = -np.bitwise_count(queries[:, None] ^ rows).sum(axis=2, dtype=float)
    else:
        scores = queries.astype(float) @ rows.astype(float).T
    return np.argsort(-scores, axis=1, kind="stable")[:, :count]


def overlap(found, true):
    return np.mean((found[:, :, None] == true[:, None]).any(axis=2))


def unit(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)
