"""Seeded data with decaying spectra, and their eigenvalues in float64."""

import numpy as np
from scipy import fft, sparse
from scipy.sparse.linalg import LinearOperator, eigsh

BLOCK = 10_000


def embedding_blocks(n, d, mean=0.3):
    """Rotated Gaussian rows whose i-th variance is proportional to 1 / i, about 1 per column."""
    rng = np.random.default_rng(0)
    variances = 1 / np.arange(1, d + 1)
    rotation = np.linalg.qr(rng.standard_normal((d, d))).Q
    mixing = (np.sqrt(variances / variances.mean())[:, None] * rotation).astype(np.float32)
    centre = (mean * rng.standard_normal(d)).astype(np.float32)
    for start in range(0, n, BLOCK):
        yield rng.standard_normal((min(BLOCK, n - start), d), np.float32) @ mixing + centre


def embeddings(n, d, mean=0.3):
    return np.concatenate(list(embedding_blocks(n, d, mean)))


def power_law(n, d, decay, dtype):
    """Rows of full rank whose i-th variance is proportional to i ** -decay, about a mean."""
    rng = np.random.default_rng(0)
    variances = rng.permutation(np.arange(1.0, d + 1) ** -decay)
    spreads, mean = np.sqrt(variances / variances.mean()), 0.5 + 0.5 * rng.standard_normal(d)
    X = np.empty((n, d), dtype)
    for block in in_blocks(X):
        # The cosine transform is a rotation that needs no d × d matrix.
        rows = fft.idct(rng.standard_normal(block.shape) * spreads, norm="ortho") + mean
        block[:] = np.clip(np.rint(110 + 30 * rows), 0, 255) if dtype == np.uint8 else rows
    return X


def signal_and_noise(n, d, rank=1000):
    """`rank` directions whose variance falls as 1 / i, and 5% of the variance as white noise."""
    rng = np.random.default_rng(0)
    variances = 1 / np.arange(1, rank + 1)
    scores = rng.standard_normal((n, rank)) * np.sqrt(0.95 * variances / variances.sum())
    X = scores.astype(np.float32) @ rng.standard_normal((rank, d), np.float32)
    X += np.float32(0.05**0.5) * rng.standard_normal((n, d), np.float32)
    return X + np.float32(0.5)


def photo_patches(n, size, *, gray):
    """Patches of the two photographs that scikit-learn ships, flattened and shuffled."""
    from sklearn.datasets import load_sample_images

    import isotrope

    cut = np.asarray(isotrope.patches(load_sample_images().images, size, n, gray=gray))
    return np.random.default_rng(0).permutation(cut.reshape(n, -1))


def sparse_counts(n, d, density, dtype):
    """Like weighted word counts: column j's values fall as 1 / √j, and each row has a topic."""
    rng = np.random.default_rng(0)
    X = sparse.vstack(
        [sparse.random_array((n // 10, d), density=density, rng=rng) for _ in range(10)], "csr"
    )
    topics = rng.gamma(2, 0.5, (200, d)) / np.sqrt(rng.permutation(d) + 1)
    X.data *= topics[np.repeat(rng.integers(200, size=n), np.diff(X.indptr)), X.indices]
    return X.astype(dtype)


def covariance(blocks):
    """The covariance of what `blocks()` yields, in two float64 passes."""
    sums = [(len(block), block.sum(axis=0, dtype=np.float64)) for block in blocks()]
    n = sum(count for count, _ in sums)
    mean = sum(total for _, total in sums) / n
    return sum((centred := block - mean).T @ centred for block in blocks()) / (n - 1)


def in_blocks(X, size=BLOCK):
    return (X[start : start + size] for start in range(0, len(X), size))


def eigenvalues(X, k=None):
    """Descending eigenvalues of the covariance: all of them, or the first k by ARPACK."""
    n, d = X.shape
    if k is not None:
        X = X.astype(np.float64)
        mean = X.mean(axis=0)
        operator = LinearOperator((d, d), lambda v: X.T @ (X @ v - mean @ v) / (n - 1), dtype=float)
        return eigsh(operator, k, tol=1e-12, return_eigenvectors=False)[::-1]
    if n < d:
        centred = X - X.mean(axis=0, dtype=np.float64)
        return np.linalg.eigvalsh(centred @ centred.T / (n - 1))[::-1]
    return np.linalg.eigvalsh(covariance(lambda: in_blocks(X)))[::-1]
