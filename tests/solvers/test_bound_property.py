"""`error_bound` holds across types, offsets, weights, missing cells, options and solvers."""

import numpy as np
import pytest
from scipy import sparse

import isotrope
from tests.support import gaussian

EXTENDED = np.longdouble


def random_fit(rng):
    """Return data, and options for them."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n, d = pick((40, 3), (300, 12), (3000, 6), (25, 60), (2000, 40))
    dtype = pick(np.float16, np.float32, np.float32, np.float64, np.int16, np.int64)
    X = gaussian(rng, n, d, pick(2, 100, 1e4))
    if np.dtype(dtype).kind == "i":
        offset = pick(0, 10_000) if dtype == np.int16 else pick(0, 10**12, 17 * 10**17)
        X = np.rint(500 * X).astype(dtype) + dtype(offset)
    else:
        offset = {np.float16: pick(0, 3), np.float32: pick(0, 10, 1e3), np.float64: pick(0, 1e7)}
        X = (X + offset[dtype] * rng.normal(size=d)) * np.geomspace(1, pick(1, 30), d)
        X = X.astype(dtype)
    options = {
        "n_components": pick(None, 1, 2, 0.9),
        "center": pick(True, True, False),
        "center_rows": pick(False, False, True),
        "scale": pick(None, None, "std", "maxabs"),
        "ddof": pick(0, 1),
        "sample_weight": pick(None, None, rng.integers(0, 5, n), rng.lognormal(0, 1, n)),
        "missing": pick("error", "drop", "mean") if X.dtype.kind == "f" else "error",
        "solver": pick("auto", "auto", "qr", "krylov", "gram" if n < 400 else "scatter"),
    }
    if not options["center"] and options["solver"] in ("krylov", "gram"):
        options["solver"] = "auto"  # Forced, they may refuse what is small beside a large mean.
    if options["missing"] != "error":
        X[rng.random(X.shape) < (0.2 / d if options["missing"] == "drop" else 0.1)] = np.nan
    return X, options


def exact_eigenvalues(X, *, center, center_rows, scale, ddof, sample_weight, missing, **_):
    """Prepare the rows in extended precision, and measure them along the axes of an SVD."""
    A = X.astype(EXTENDED)
    w = np.ones(len(X), EXTENDED) if sample_weight is None else sample_weight.astype(EXTENDED)
    kept = (w > 0) & ~(np.isnan(A).any(axis=1) & (missing == "drop"))
    A, w = A[kept], w[kept]
    seen = ~np.isnan(A)
    origin = np.nanmax(A, axis=0)
    A -= origin
    A = np.where(seen, A, (w @ np.nan_to_num(A)) / (w @ seen))
    if center_rows:
        A -= A.mean(axis=1, keepdims=True)
        origin -= origin[0]
        origin -= origin.mean()
    centred = A - w @ A / w.sum()
    A = centred if center else A + origin
    if scale:
        std = np.sqrt(w @ centred**2 / (w.sum() - ddof))
        A = A / (std if scale == "std" else np.abs(A).max(axis=0))
    A = A * np.sqrt(w / (w.sum() - ddof))[:, None]
    axes = np.linalg.svd(A.astype(np.float64), full_matrices=False).Vh.astype(EXTENDED)
    return ((A @ axes.T) ** 2).sum(axis=0) / (axes**2).sum(axis=1)


def error_and_bound(seed):
    X, options = random_fit(np.random.default_rng(seed))
    model = isotrope.fit(X, **options)
    found = model.eigenvalues[: min(model.n_components, model.rank)]
    exact = exact_eigenvalues(X, **options)[: len(found)]
    return float(np.abs(found / exact - 1).max()), model.error_bound


@pytest.mark.skipif(np.finfo(EXTENDED).nmant < 63, reason="the reference needs extended precision")
@pytest.mark.parametrize("first", range(0, 300, 50))
def test_the_bound_covers_the_error(first):
    for seed in range(first, first + 50):
        error, bound = error_and_bound(seed)
        assert error <= bound <= 1e-3, seed


def one_hot(rng, n, d):
    shares = 1 / np.arange(1, d + 1) ** rng.uniform(0, 2.2)
    columns = rng.choice(d, n, p=shares / shares.sum())
    return sparse.csr_array((np.ones(n), columns, np.arange(n + 1)), (n, d))


def counts(rng, n, d):
    return sum(one_hot(rng, n, d) for _ in range(6))


def tenths(rng, n, d):
    return 0.1 * counts(rng, n, d)


@pytest.mark.parametrize("make", [one_hot, counts, tenths])
@pytest.mark.parametrize(
    ("n", "d", "k", "is_dense"),
    [
        (400_000, 900, 1, False),
        (150_000, 500, 5, False),
        (4000, 640, 0.9, True),
        (30_000, 99, 9, True),
    ],
)
def test_the_bound_covers_the_error_on_indicators_and_counts(rng, make, n, d, k, is_dense):
    X = make(rng, n, d).astype(np.float32)
    exact, mean = X.astype(float), X.astype(float).mean(axis=0)
    covariance = ((exact.T @ exact).toarray() - n * np.outer(mean, mean)) / (n - 1)
    model = isotrope.fit(X.toarray() if is_dense else X, k)
    expected = np.linalg.eigvalsh(covariance)[::-1][: model.n_components]
    error = np.abs(model.eigenvalues[: model.n_components] / expected - 1).max()
    assert error <= model.error_bound <= 1e-3


def test_the_bound_covers_an_eigensolver_in_float32_on_equal_entries(rng):
    X = np.eye(1280, dtype=np.float16)[rng.permutation(4159) % 1280]
    model = isotrope.fit(X, 0.9, scale="std")
    expected = np.linalg.eigvalsh(np.corrcoef(X.T.astype(float)))[::-1][: model.n_components]
    assert np.abs(model.eigenvalues[: len(expected)] / expected - 1).max() <= model.error_bound
