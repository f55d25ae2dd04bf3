import numpy as np
import pytest
from scipy import sparse

import isotrope
from tests.support import gaussian, in_blocks


def shaped(n, d, dtype=np.float32):
    """An array of any shape that takes no memory."""
    return np.broadcast_to(dtype(0), (n, d))


@pytest.mark.parametrize(
    ("data", "k", "solver", "precision"),
    [
        (shaped(500_000, 768), 256, "scatter", "float32"),
        (shaped(500_000, 768, np.float64), 256, "scatter", "float64"),
        (shaped(150, 4), None, "scatter", "float64"),
        (shaped(1500, 100_000), 0.9, "gram", "float32"),
        (shaped(20_000, 8000), 50, "krylov", "float32"),
        (shaped(20_000, 8000), 4000, "scatter", "float32"),
        (sparse.eye_array(40_000, 15_000), 50, "krylov", "float64"),
    ],
)
def test_the_solver_follows_from_shape_sparsity_and_k(data, k, solver, precision):
    plan = isotrope.plan(data, k, memory="16GB")
    # A compiled kernel adds one coarser precision, which a fit takes only if it looks promising.
    coarser = {"float32": "int16", "float64": "float32"}[precision]
    assert plan.solver == solver
    assert plan.precision in ((precision, coarser) if plan.kernels else (precision,))
    assert 0 < plan.memory <= 16e9


def test_less_memory_changes_the_solver():
    data = shaped(100_000, 3000)
    assert isotrope.plan(data, 700, memory="4GB").solver == "scatter"
    assert isotrope.plan(data, 700, memory="300MB").solver == "krylov"


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (shaped(10**6, 10**6), {}),
        (shaped(10, 10**6), {"whiten": "cholesky", "eps": 1}),
        (shaped(10_000, 2000), {"memory": "10MB"}),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_before_reading(data, options):
    with pytest.raises(isotrope.IsotropeError, match=r"needs about .* of memory"):
        isotrope.fit(data, **options)


def test_solvers_that_need_two_passes_refuse_an_iterator(rng):
    with pytest.raises(isotrope.IsotropeError, match="read only once"):
        isotrope.fit(in_blocks(gaussian(rng, 50, 5), 10), solver="krylov")


@pytest.mark.parametrize(
    ("condition", "dtype", "route"),
    [
        (1e2, np.float32, ("scatter", "float32", 1)),
        (1e8, np.float32, ("scatter", "float64", 2)),
        (1e4, np.float64, ("scatter", "float64", 1)),
        (1e11, np.float64, ("qr", "float64", 2)),
    ],
)
def test_a_fit_takes_a_more_exact_route_only_when_it_must(rng, condition, dtype, route):
    plan = isotrope.fit(gaussian(rng, 65_000, 128, condition, dtype)).plan
    assert (plan.solver, plan.precision, plan.passes) == route


def test_a_forced_solver_refuses_what_it_cannot_resolve(rng):
    with pytest.raises(isotrope.IsotropeError, match=r'(?s)could resolve only.*solver="auto"'):
        isotrope.fit(gaussian(rng, 500, 8, 1e16), solver="scatter")


def test_a_count_of_one_is_not_a_fraction_of_one():
    data = shaped(20_000, 8000)
    assert [isotrope.plan(data, k, memory="16GB").solver for k in (1, 1.0)] == ["krylov", "scatter"]


def test_memory_for_the_coarse_plan_alone_is_not_enough(rng):
    X = np.broadcast_to(gaussian(rng, 1, 256), (200_000, 256))
    with pytest.raises(isotrope.IsotropeError, match="needs about"):
        isotrope.fit(X, memory="4MB")


def test_filled_blocks_count_towards_the_memory():
    plan = isotrope.plan(shaped(1_000_000, 768), 256, missing="mean", memory="100MB")
    assert plan.workers * plan.block_rows * 768 * 8 < 100e6


def test_a_plan_refuses_what_the_fit_would_from_the_shape(rng):
    X = rng.normal(size=(50, 4))
    for options, message in [
        ({"n_components": 0.9, "missing": "iterative"}, "whole number of components"),
        ({"scale": [1, 2]}, "has shape"),
        ({"rotate": isotrope.fit(X[:, :3])}, "other features"),
    ]:
        with pytest.raises(isotrope.IsotropeError, match=message):
            isotrope.plan(X, **options)


def test_the_pass_for_the_means_is_counted(rng):
    X = rng.normal(size=(50, 4))
    assert (
        isotrope.plan(X, missing="mean").passes == isotrope.fit(X, missing="mean").plan.passes == 2
    )


def test_a_sparse_matrix_without_values_is_planned_as_one_with_few():
    sparse = pytest.importorskip("scipy.sparse")
    empty = sparse.csr_array((200_000, 128), dtype=np.float32)
    nearly = sparse.csr_array(([1], ([5], [5])), empty.shape, dtype=np.float32)
    assert isotrope.plan(empty).precision == isotrope.plan(nearly).precision


@pytest.mark.parametrize(("k", "solver"), [(None, "qr"), (2, "auto")])
def test_rows_longer_than_a_usual_block_are_planned(k, solver):
    data = sparse.eye_array(100_000 if k else 5, 5_000_000, format="csr")
    assert isotrope.plan(data, k, solver=solver, memory="16GB").block_rows >= 1
