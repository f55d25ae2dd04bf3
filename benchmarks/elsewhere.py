"""The rows for a Dask cluster, and for a GPU where there is one."""

import logging
import shutil
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.contenders import zca
from benchmarks.in_memory import colour_patches
from benchmarks.workload import Result, Workload, load, saving

N, D, K = 500_000, 768, 256
CHUNK = 25_000
make_embeddings = saving(lambda: data.embeddings(N, D))


def on_cluster(library, folder):
    """Fit rows that two single-threaded worker processes already hold."""
    import dask.array as da
    from dask_ml.decomposition import PCA
    from distributed import Client, wait

    from isotrope import fit

    client = Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
    )

    def chunk(start):
        return np.array(np.load(folder / "X.npy", mmap_mode="r")[start : start + CHUNK])

    def eigenvalues(X):
        if library == "isotrope":
            return fit(X, K).eigenvalues[:K]
        return PCA(K, svd_solver="full").fit(X).explained_variance_

    futures = client.map(chunk, range(0, N, CHUNK))
    X = da.concatenate(
        [da.from_delayed(future, (CHUNK, D), np.float32) for future in futures]
    ).persist()
    wait(X)
    eigenvalues(X[: 2 * CHUNK : 10])  # The workers import their libraries.

    return lambda: Result(eigenvalues(X), peak=_workers_peak(client), close=client.shutdown)


def _workers_peak(client):
    import resource

    from benchmarks.workload import peak_memory

    return sum(client.run(peak_memory, resource.RUSAGE_SELF).values())


def on_gpu(method, folder):
    import torch

    from isotrope import fit

    host = load(folder)
    resident = torch.from_numpy(host).cuda()

    def eigenvalues():
        if method == "resident":
            return fit(resident, K).eigenvalues[:K]
        if method == "streamed":
            return fit(host, K, device="cuda").eigenvalues[:K]
        if method == "lowrank":
            return (torch.pca_lowrank(resident, q=K)[1] ** 2 / (N - 1)).cpu().numpy()
        return torch.linalg.eigh(torch.cov(resident.T))[0].flip(0)[:K].cpu().numpy()

    eigenvalues()  # CUDA's libraries load on first use.
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    return lambda: Result(eigenvalues(), peak=torch.cuda.max_memory_allocated() - held)


ROWS = [
    Workload(
        "dask",
        f"Dask, two workers, {N:,} × {D} float32 to {K}",
        make_embeddings,
        {name: partial(on_cluster, name) for name in ("isotrope", "Dask-ML, exact")},
        N * D * D,
        6,
        folder="embeddings",
    )
]

GPU_ROWS = [
    Workload(
        "gpu",
        f"GPU fit, {N:,} × {D} float32 to {K}",
        make_embeddings,
        {
            "isotrope": partial(on_gpu, "resident"),
            "isotrope, from the host": partial(on_gpu, "streamed"),
            "torch.pca_lowrank": partial(on_gpu, "lowrank"),
            "torch.cov and eigh": partial(on_gpu, "eigh"),
        },
        # torch has no symmetric product, so the floor is a full one.
        2 * N * D * D,
        against=["torch.pca_lowrank", "torch.cov and eigh"],
        folder="embeddings",
        device="cuda",
    ),
    Workload(
        "gpu-zca",
        "GPU ZCA fit, 50,000 colour patches of 32 × 32 × 3 uint8, ε = 1%",
        saving(colour_patches),
        {name: zca(0.01, peer=name == "kornia", device="cuda") for name in ("isotrope", "kornia")},
        2 * 50_000 * 3072**2,
        folder="zca",
        device="cuda",
    ),
]

if shutil.which("nvidia-smi"):
    ROWS += GPU_ROWS
