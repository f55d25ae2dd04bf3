"""Our fit and the peers', each with its default options unless its name says otherwise."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import data
from benchmarks.workload import Result, load


def ours(k, *, transform=False, batch=None, **options):
    def prepare(folder):
        from isotrope import fit

        X = load(folder)

        def run():
            model = fit(X if batch is None else data.in_blocks(X, batch), k, **options)
            whitened = model.transform(X) if transform else None
            return Result(model.eigenvalues[: model.n_components], whitened, model.eps)

        return run

    return prepare


def scikit_learn(k, *, transform=False, **options):
    def prepare(folder):
        from sklearn.decomposition import PCA

        X, pca = load(folder), PCA(k, whiten=transform, random_state=0, **options)

        def run():
            whitened = pca.fit_transform(X) if transform else None
            return Result((pca if transform else pca.fit(X)).explained_variance_, whitened)

        return run

    return prepare


def bare_products(k):
    """The two float32 products alone, on a thread per core: no mean, eigensolver or check."""

    def prepare(folder):
        X = load(folder)
        weights, workers = np.ascontiguousarray(X[:k].T), os.cpu_count()

        def square(part):
            for block in data.in_blocks(part, 4096):
                block.T @ block

        def project(part, out):
            for start in range(0, len(part), 1024):
                np.matmul(part[start : start + 1024], weights, out=out[start : start + 1024])

        def run():
            parts, out = np.array_split(X, 16 * workers), np.empty((len(X), k), X.dtype)
            with threadpool_limits(1), ThreadPoolExecutor(workers) as pool:
                list(pool.map(square, parts))
                list(pool.map(project, parts, np.array_split(out, len(parts))))
            return Result()

        return run

    return prepare


def incremental(k, batches):
    def prepare(folder):
        from sklearn.decomposition import IncrementalPCA

        stream, pca = batches(folder), IncrementalPCA(k)

        def run():
            for batch in stream:
                pca.partial_fit(batch)
            return Result(pca.explained_variance_)

        return run

    return prepare


def faiss_whitening(k, *, transform=True):
    def prepare(folder):
        import faiss

        X = load(folder)
        pca = faiss.PCAMatrix(X.shape[1], k, -0.5)
        pca.max_points_per_d = len(X)  # It would otherwise fit a sample of the rows.

        def run():
            pca.train(X)
            # faiss leaves out the division by n, from its eigenvalues and from its whitening.
            eigenvalues = faiss.vector_to_array(pca.eigenvalues)[:k] / (len(X) - 1)
            if not transform:
                return Result(eigenvalues)
            whitened = pca.apply(X)
            return Result(error=lambda: _faiss_error(folder, eigenvalues, whitened))

        return run

    return prepare


def _faiss_error(folder, eigenvalues, whitened):
    expected = np.load(folder / "eigenvalues.npy")[: len(eigenvalues)]
    covariance = data.covariance(lambda: data.in_blocks(whitened)) * (len(whitened) - 1)
    distance = np.linalg.norm(covariance - np.eye(len(covariance)), 2)
    return float(max(distance, np.abs(eigenvalues / expected - 1).max()))


def zca(share, *, peer, device="cpu"):
    """A ZCA fit with ε as a share of the mean eigenvalue, judged by the matrix that it makes."""

    def prepare(folder):
        X, eigenvalues = load(folder), np.load(folder / "eigenvalues.npy")
        eps = float(share * eigenvalues.mean())
        fit = _kornia_zca(X, eps, device) if peer else _our_zca(X, share, device)

        def error(matrix):
            regularised = data.covariance(lambda: data.in_blocks(X)) + eps * np.eye(len(matrix))
            return float(np.abs(np.linalg.eigvalsh(matrix.T @ regularised @ matrix) - 1).max())

        def run():
            matrix_of = fit()
            return Result(error=lambda: error(matrix_of()))

        return run

    return prepare


def _our_zca(X, share, device):
    from isotrope import fit

    if device != "cpu":
        import torch

        X = torch.from_numpy(X).to(device)

    def run():
        model = fit(X, whiten="zca", eps=f"{100 * share}%")
        return lambda: model.transform(model.mean + np.eye(model.n_features))

    return run


def _kornia_zca(X, eps, device):
    import torch
    from kornia.enhance import zca_mean

    pixels = torch.from_numpy(X).to(device)

    def run():
        matrix = zca_mean(pixels.float(), eps=eps)[0].cpu()
        return lambda: matrix.double().numpy()

    return run
