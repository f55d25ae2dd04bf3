import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import isotrope
from tests.support import covariance, distance, reference_pca, with_exact_spectrum

D = 700
SPECTRA = {
    "decaying": 1 / np.arange(1, D + 1),
    "flat": np.ones(D),
    "nearly flat": np.linspace(1, 0.9, D),
    "a spike on a flat one": np.r_[1.01, np.ones(D - 1)],
    "many repeats at the top": np.r_[np.full(45, 10.0), np.geomspace(5, 0.01, D - 45)],
    "near repeats in the middle": np.r_[
        50, 20, np.linspace(9.001, 9, 40), np.linspace(1, 0.1, D - 42)
    ],
    "rank below k": np.r_[np.geomspace(1, 0.01, 20), np.zeros(D - 20)],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_the_largest_eigenvalues_are_found_on_any_spectrum(rng, spectrum, dtype):
    expected = SPECTRA[spectrum][:50]
    X = with_exact_spectrum(rng, 900, SPECTRA[spectrum]).astype(dtype)
    model = isotrope.fit(X, 50, whiten="pca", solver="krylov")
    assert_allclose(model.eigenvalues[:50], expected, rtol=1e-3 if dtype == np.float32 else 1e-6)
    assert distance(covariance(model.transform(X)), np.diag(expected > 0)) < 1e-3


def test_a_small_basis_is_restarted(rng):
    X = with_exact_spectrum(rng, 900, SPECTRA["nearly flat"])
    model = isotrope.fit(X, 10, solver="krylov", memory="10MB")
    assert model.plan.max_basis < 200 < 16 * model.plan.passes
    assert_allclose(model.eigenvalues, SPECTRA["nearly flat"][:10], rtol=1e-6)


@pytest.mark.parametrize("fraction", [0.3, 0.8])
def test_k_grows_until_a_fraction_is_met(rng, fraction):
    eigenvalues = SPECTRA["decaying"]
    model = isotrope.fit(with_exact_spectrum(rng, 900, eigenvalues), fraction, solver="krylov")
    expected = np.searchsorted(np.cumsum(eigenvalues), fraction * eigenvalues.sum()) + 1
    assert model.n_components == expected
    assert not model.rank_is_exact


def test_an_eigenvalue_just_above_a_large_cluster_is_found():
    eigenvalues = np.r_[1.003, np.ones(3000), np.linspace(0.9, 0, 1000)]
    X = sparse.diags_array(np.sqrt(eigenvalues * len(eigenvalues)).astype(np.float32))
    model = isotrope.fit(X, 1, center=False, ddof=0, solver="krylov")
    assert_allclose(model.eigenvalues, [1.003], rtol=1e-3)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("units", [[1e5], [1e10], [1e7, 2e7, 1e3], [1e9, 1e6, 1e3]], ids=str)
def test_sparse_columns_in_far_larger_units_leave_the_others_resolved(rng, dtype, units):
    spreads = np.geomspace(3, 0.01, 300)
    spreads[7 : 7 + len(units)] = units
    X = sparse.csr_array(sparse.random_array((900, 300), density=0.05, rng=rng) * spreads)
    X = X.astype(dtype)
    model = isotrope.fit(X, 6, solver="krylov")
    # With the largest columns first, an SVD is accurate in every singular value.
    expected = reference_pca(X.toarray()[:, np.argsort(-spreads)]).eigenvalues[:6]
    assert model.error_bound < 1e-3
    assert_allclose(model.eigenvalues[:6], expected, rtol=model.error_bound + 1e-6)
    correlations = np.corrcoef(model.transform(X).T)
    assert_allclose(correlations, np.eye(6), atol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_of_a_single_pair_covers_float32(seed):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(1500, 700)) / np.arange(1, 701) + 1).astype(np.float32)
    model = isotrope.fit(X, 1, solver="krylov")
    exact = np.linalg.eigvalsh(np.cov(X.T.astype(np.float64)))[-1]
    assert abs(model.eigenvalues[0] / exact - 1) < model.error_bound
