"""The float32 bound must cover the true error, also on data whose rounding is biased."""

import numpy as np
import pytest
from sklearn.datasets import load_sample_image, load_sample_images

import isotrope
from isotrope._base.options import Options
from isotrope._base.plan import Plan
from isotrope._io.recognise import as_rows
from isotrope._solvers.accumulate import accumulate
from isotrope._solvers.job import Job
from tests.support import gaussian

N, D = 60_000, 64


def photo_patches(rng):
    cut = isotrope.patches(load_sample_image("flower.jpg")[..., 0], 8, N)
    return np.asarray(cut).reshape(N, D)


DATA = {
    "gaussian": lambda rng: gaussian(rng, N, D, 1e6),
    "one strong direction": lambda rng: rng.normal(size=(N, D)) + 300 * rng.normal(size=(N, 1)),
    "few distinct rows": lambda rng: rng.normal(size=(3, D))[rng.integers(3, size=N)],
    "long runs of one row": lambda rng: np.repeat(rng.normal(size=(100, D)), N // 100, axis=0),
    "rare tenths": lambda rng: 0.1 * (rng.random((N, D)) < 0.02),
    "a few two-valued columns": lambda rng: np.c_[
        rng.normal(size=(N, D - 3)), np.repeat(0.3 * (rng.random((N, 1)) < 0.5), 3, axis=1)
    ],
    "heavy tails": lambda rng: rng.standard_cauchy((N, 1)) * gaussian(rng, N, D),
    "pixels with a gain": lambda rng: photo_patches(rng) * 37.0,
    "pixels over 255": lambda rng: photo_patches(rng) / 255,
}


@pytest.mark.parametrize("case", DATA)
def test_the_bound_covers_the_error_of_float32_products(rng, case):
    X = DATA[case](rng).astype(np.float32)
    rows = as_rows(X)
    job = Job(rows, rows.layout, Options(), N)
    scatter = accumulate(job, Plan("scatter", "float32", 1, 0, "", 4096, 2), "product")
    centred = X - X.mean(axis=0, dtype=np.float64)
    error = scatter.matrix() - centred.T @ centred
    bound = np.sqrt(scatter.total_noise())
    assert 0.005 < np.linalg.norm(error / bound / bound[:, None], 2) < 1


def test_zca_of_colour_patches_stays_in_float32_and_keeps_the_promise():
    X = np.asarray(isotrope.patches(load_sample_images().images, 24, 20_000)).reshape(20_000, -1)
    model = isotrope.fit(X, whiten="zca", eps="2%")
    identity = np.eye(X.shape[1])
    matrix = model.transform(model.mean + identity)
    whitened = matrix @ (np.cov(X.T) + model.eps * identity) @ matrix
    assert model.plan.precision in ("int16", "float32")
    assert np.abs(np.linalg.eigvalsh(whitened) - 1).max() < model.error_bound < 1e-3


def test_the_bound_covers_columns_that_round_alike(rng):
    X = rng.normal(size=(20_000, 80)).astype(np.float32)
    X[:, :60] = X[:, :1]
    model = isotrope.fit(X, 1, solver="scatter")
    exact = np.linalg.eigvalsh(np.cov(X.T.astype(np.float64)))[-1]
    assert model.plan.precision == "float32"
    assert abs(model.eigenvalues[0] / exact - 1) < model.error_bound
