"""The rows for data in memory."""

from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.contenders import (
    bare_products,
    faiss_whitening,
    incremental,
    ours,
    scikit_learn,
    zca,
)
from benchmarks.timing import forget_plans
from benchmarks.workload import Result, Workload, load, saving

DEFAULT = "scikit-learn"
BATCH = 4096


def whitening(name, title, build, shape, k, target=None, target_avx512=None):
    n, d = shape
    contenders = {
        "isotrope": ours(k, transform=True, whiten="pca"),
        DEFAULT: scikit_learn(k, transform=True),
        "faiss": faiss_whitening(k),
    }
    if target:
        contenders["the products alone"] = bare_products(k)
    title = f"{title}, {n:,} × {d} float32 to {k}, whitened, fit and transform"
    operations = n * d * (d + 2 * k)
    return Workload(
        name,
        title,
        saving(build),
        contenders,
        operations,
        target,
        [DEFAULT, "faiss"],
        target_avx512=target_avx512,
    )


def fitting(name, title, make, k, operations, target, *other_solvers, against=DEFAULT):
    contenders = {"isotrope": ours(k), DEFAULT: scikit_learn(k)}
    for solver in other_solvers:
        contenders[f"{DEFAULT}, {solver}"] = scikit_learn(k, svd_solver=solver)
    return Workload(name, title, make, contenders, operations, target, [against])


def sparse_row(name, n, d, density, dtype, target, *other_solvers):
    title = f"Top 50 of sparse {n:,} × {d:,} {dtype}, {density:.0%} dense"
    make = saving(partial(data.sparse_counts, n, d, density, dtype), k=50)
    return fitting(name, title, make, 50, 4 * 50 * n * d * density, target, *other_solvers)


def repeated(calls, prepare_call):
    """Time many calls of something that takes microseconds."""

    def prepare(folder):
        call, error = prepare_call(load(folder), np.load(folder / "eigenvalues.npy"))
        call()

        def run():
            for _ in range(calls):
                call()
            return Result(calls=calls, error=error)

        return run

    return prepare


def estimator(library):
    import sklearn.decomposition

    import isotrope

    return isotrope.PCA if library == "isotrope" else sklearn.decomposition.PCA


def one_row(library, X, _):
    import isotrope

    if library == "isotrope":
        model = isotrope.fit(X, 256)
        transform, mean, axes = model.transform, model.mean, model.components
    elif library == "faiss":
        import faiss

        model = faiss.PCAMatrix(X.shape[1], 256)
        model.train(X)
        transform, mean = model.apply, faiss.vector_to_array(model.mean)
        axes = faiss.vector_to_array(model.A).reshape(-1, X.shape[1])[:256]
    else:
        model = estimator(library)(256).fit(X)
        transform, mean, axes = model.transform, model.mean_, model.components_
    row = X[:1].copy()
    exact = (row.astype(np.float64) - mean) @ axes.T
    error = np.linalg.norm(transform(row) - exact) / np.linalg.norm(exact)
    return partial(transform, row), lambda: float(error)


def small_fit(library, X, eigenvalues):
    import isotrope

    if library == "fit":
        call, found = partial(isotrope.fit, X), isotrope.fit(X).eigenvalues
    else:
        pca = estimator(library)
        call, found = lambda: pca().fit(X), pca().fit(X).explained_variance_

    def unplanned_call():
        forget_plans()
        call()

    return unplanned_call, lambda: float(np.abs(found / eigenvalues - 1).max())


def colour_patches():
    return data.photo_patches(50_000, 32, gray=False)


ROWS = [
    whitening(
        "embeddings",
        "Embeddings",
        lambda: data.embeddings(500_000, 768),
        (500_000, 768),
        256,
        1.4,
        1.6,
    ),
    Workload(
        "embeddings-fit",
        "The same embeddings, fit alone",
        saving(lambda: data.embeddings(500_000, 768)),
        {
            "isotrope": ours(256, whiten="pca"),
            DEFAULT: scikit_learn(256),
            "faiss": faiss_whitening(256, transform=False),
        },
        500_000 * 768**2,
        1.5,
        folder="embeddings",
        target_avx512=2.5,
    ),
    whitening(
        "patches",
        "Grey patches",
        lambda: data.photo_patches(4_000_000, 12, gray=True),
        (4_000_000, 144),
        64,
        2,
        3,
    ),
    whitening(
        "offset",
        "Spread 1 and mean 1,000",
        lambda: data.embeddings(500_000, 144, mean=0) + np.float32(1000),
        (500_000, 144),
        64,
    ),
    whitening("medium", "Few embeddings", lambda: data.embeddings(5000, 384), (5000, 384), 128),
    Workload(
        "zca",
        "ZCA fit, 50,000 colour patches of 32 × 32 × 3 uint8, ε = 1%",
        saving(colour_patches),
        {"isotrope": zca(0.01, peer=False), "kornia": zca(0.01, peer=True)},
        50_000 * 3072**2,
        3.5,
        target_avx512=5,
    ),
    fitting(
        "variance",
        "99% of the variance, the same patches divided by 255, float32",
        saving(lambda: colour_patches().astype(np.float32) / 255),
        0.99,
        50_000 * 3072**2,
        1.6,
        "covariance_eigh",
        against=f"{DEFAULT}, covariance_eigh",
    ),
    fitting(
        "wide",
        "90% of the variance of 1,500 × 100,000 float32",
        saving(lambda: data.signal_and_noise(1500, 100_000)),
        0.9,
        1500**2 * 100_000,
        6,
    ),
    fitting(
        "top50",
        "Top 50 of 20,000 × 8,000 float32",
        saving(lambda: data.signal_and_noise(20_000, 8000), k=50),
        50,
        4 * 50 * 20_000 * 8000,
        3,
        "arpack",
    ),
    sparse_row("sparse-tall", 100_000, 2000, 0.11, "float32", 5, "covariance_eigh"),
    sparse_row("sparse-tall-64", 100_000, 2000, 0.11, "float64", 5, "covariance_eigh"),
    sparse_row("sparse-large", 40_000, 15_000, 0.06, "float32", 5),
    sparse_row("sparse-large-64", 40_000, 15_000, 0.06, "float64", 5),
    Workload(
        "stream",
        "One-shot stream, 200,000 × 768 float32 to 256",
        saving(lambda: data.embeddings(200_000, 768)),
        {
            "isotrope": ours(256, batch=BATCH),
            "IncrementalPCA": incremental(256, lambda folder: data.in_blocks(load(folder), BATCH)),
        },
        200_000 * 768**2,
        12,
    ),
    Workload(
        "one-row",
        "Transform of one row, 768 float32 to 256",
        saving(lambda: data.embeddings(20_000, 768)),
        {name: repeated(5000, partial(one_row, name)) for name in ("isotrope", DEFAULT, "faiss")},
        target=1.5,
        against=["faiss"],
        target_avx512=2,
    ),
    Workload(
        "small",
        "Fit of 150 × 4 float64",
        saving(lambda: data.embeddings(150, 4).astype(np.float64)),
        {
            "isotrope": repeated(1000, partial(small_fit, "fit")),
            "isotrope.PCA": repeated(1000, partial(small_fit, "isotrope")),
            DEFAULT: repeated(1000, partial(small_fit, DEFAULT)),
        },
        target=1,
        against=[DEFAULT],
    ),
]
