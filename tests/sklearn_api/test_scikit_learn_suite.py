"""scikit-learn's own tests of its estimators, run from the installed package on our classes."""

import importlib
import inspect

import numpy as np
import pytest

import isotrope

SUITES = {
    name: importlib.import_module(f"sklearn.decomposition.tests.test_{module}")
    for name, module in [
        ("PCA", "pca"),
        ("IncrementalPCA", "incremental_pca"),
        ("TruncatedSVD", "truncated_svd"),
    ]
}
X_sparse = SUITES["TruncatedSVD"].X_sparse

PRIVATE = "reads or tests a private name"
WORDING = "matches the wording of a message"
ARRAY_API = "needs the array API switch"
ACCEPTED = "expects a refusal of input that we accept"
TIE = "expects > at an exact tie of the variance fraction, where we use ≥ on purpose"

EXCLUDED = {
    "test_pca_svd_solver_auto": PRIVATE,
    "test_assess_dimension_bad_rank": PRIVATE,
    "test_small_eigenvalues_mle": PRIVATE,
    "test_pca_validation": f"{WORDING}, or {ACCEPTED}",
    "test_sparse_pca_solver_error": ACCEPTED,
    "test_n_components_mle_error": ACCEPTED,
    "test_pca_array_api_compliance": ARRAY_API,
    "test_pca_mle_array_api_compliance": ARRAY_API,
    "test_array_api_error_and_warnings_on_unsupported_params": ARRAY_API,
    "test_pca_n_components_mostly_explained_variance_ratio": TIE,
    "test_incremental_pca_validation": WORDING,
    "test_incremental_pca_sparse": ACCEPTED,
    "test_incremental_pca_set_params": ACCEPTED,
    "test_too_many_components": ACCEPTED,
}

# pytest collects their functions, with their parameters, as if they were written here.
globals().update(
    (f"{name}_of_{estimator}", test)
    for estimator, suite in SUITES.items()
    for name, test in inspect.getmembers(suite, inspect.isfunction)
    if name.startswith("test_") and name not in EXCLUDED
)


@pytest.fixture(autouse=True)
def our_classes(monkeypatch):
    for name, suite in SUITES.items():
        monkeypatch.setattr(suite, name, getattr(isotrope, name))


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture(params=[np.float64, np.float32])
def global_dtype(request):
    return request.param


def test_every_exclusion_names_one_of_their_tests():
    assert set(EXCLUDED) <= {name for suite in SUITES.values() for name in vars(suite)}
