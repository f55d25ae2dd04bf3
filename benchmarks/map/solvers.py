"""The contenders of the map, and the least work that each peer must do on a shape.

A contender takes X and k, and returns the kept eigenvalues and the scores. All get the same X, so
a conversion of type that one of them needs is part of its time.

Work is counted in operations of a large float32 product. The counts err on the low side, because
their one use is to skip a peer that cannot be the fastest.
"""

import warnings
from functools import partial

import faiss
from sklearn.decomposition import PCA

import isotrope

try:
    from sklearnex.decomposition import PCA as IntelPCA
except ImportError:  # It is built for x86-64 only.
    IntelPCA = None

# scikit-learn-intelex warns at every call with a fraction, and printing would count as its time.
warnings.filterwarnings("ignore", "Function stable_cumsum", FutureWarning)

OURS, INTELEX = "isotrope", "scikit-learn-intelex"
SCIKIT_LEARN = ("full", "covariance_eigh", "randomized", "arpack")

# What a value costs, in those operations, when it is only read or is part of a sparse product.
READ, SPARSE = 20, 100


def ours(X, k):
    pca = isotrope.PCA(k)
    scores = pca.fit_transform(X)
    return pca.explained_variance_, scores


def scikit_learn(solver, X, k):
    pca = PCA(k, svd_solver=solver, random_state=0)
    scores = pca.fit_transform(X)
    return pca.explained_variance_, scores


def intelex(X, k):
    pca = IntelPCA(k, random_state=0)
    scores = pca.fit_transform(X)
    return pca.explained_variance_, scores


def faiss_pca(X, k):
    X = X.astype("float32", copy=False)
    pca = faiss.PCAMatrix(X.shape[1], k)
    pca.max_points_per_d = len(X)  # It would otherwise fit a sample of the rows.
    pca.train(X)
    # faiss leaves out the division by n.
    return faiss.vector_to_array(pca.eigenvalues)[:k] / (len(X) - 1), pca.apply(X)


CONTENDERS = {
    OURS: ours,
    **{solver: partial(scikit_learn, solver) for solver in SCIKIT_LEARN},
    "faiss": faiss_pca,
    **({INTELEX: intelex} if IntelPCA else {}),
}


def least_work(shape):
    """Return the work of each peer that can do the job, the cheapest first."""
    work = _sparse_work(shape) if shape.density else _dense_work(shape)
    if shape.is_fraction:
        work = {name: work[name] for name in ("full", "covariance_eigh", INTELEX) if name in work}
    work = {name: work[name] for name in work if name in CONTENDERS}
    return dict(sorted(work.items(), key=lambda item: item[1]))


def _dense_work(shape):
    n, d, k = shape.n, shape.d, shape.k
    short = min(n, d)
    # scikit-learn computes in float64 unless it is given float32.
    width = 1 if shape.dtype == "float32" else 2
    iterations, block = 7 if k < 0.1 * short else 4, k + 10
    passes = (2 * iterations + 2) * n * d * max(2 * block, READ)
    factorings = iterations * (n + d) * block * (30 * READ + 4 * block)
    return {
        "full": width * (n * d * (12 * short + 50 * READ) + 20 * short**3),
        "covariance_eigh": width * n * d * (d + 2 * k) + 12 * d**3,
        "randomized": width * (passes + factorings),
        "arpack": width * n * d * READ * (2 * _lanczos_steps(shape) + 10),
        "faiss": n * d * (short + 2 * k) + 60 * short**3,
        INTELEX: width * n * d * (short + 2 * k) + 4 * short**3,
    }


def _sparse_work(shape):
    per_row = shape.d * shape.density
    return {
        "covariance_eigh": SPARSE * shape.n * per_row**2 + 12 * shape.d**3,
        "arpack": SPARSE * shape.n * per_row * 2 * _lanczos_steps(shape),
    }


def _lanczos_steps(shape):
    """ARPACK fills a basis of this size at least once."""
    return min(max(2 * shape.k + 1, 20), shape.n, shape.d)
