"""The row for an .h5ad file. Both contenders start from the file, and end with the scores."""

import numpy as np
from scipy import sparse

from benchmarks import data
from benchmarks.workload import Result, Workload

N, D, K, DENSITY = 500_000, 2000, 50, 0.07


def make(folder):
    from anndata import AnnData

    X = data.sparse_counts(N, D, DENSITY, "float32")
    np.save(folder / "eigenvalues.npy", data.eigenvalues(X, K))
    AnnData(sparse.csr_matrix(X)).write_h5ad(folder / "X.h5ad")


def ours(folder):
    from isotrope import fit, read

    def run():
        cells = read(folder / "X.h5ad")
        model = fit(cells, K)
        return _result(model.eigenvalues[:K], model.transform(cells))

    return run


def scanpy_pca(folder):
    import scanpy

    def run():
        cells = scanpy.read_h5ad(folder / "X.h5ad")
        scanpy.pp.pca(cells, n_comps=K)
        return _result(cells.uns["pca"]["variance"], cells.obsm["X_pca"])

    return run


def _result(eigenvalues, scores):
    if scores.shape != (N, K):
        raise ValueError(f"The scores have the shape {scores.shape}, not {(N, K)}.")
    return Result(eigenvalues)


ROWS = [
    Workload(
        "h5ad",
        f"Top {K} of sparse {N:,} × {D:,} float32 in .h5ad, {DENSITY:.0%} dense, with scores",
        make,
        {"isotrope": ours, "scanpy": scanpy_pca},
        target=3,
    )
]
