"""scikit-learn's own tests of its PCA, run from the installed package on our class."""

import importlib
import inspect

import numpy as np
import pytest

import isotrope

suite = importlib.import_module("sklearn.decomposition.tests.test_pca")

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
}

# pytest collects their functions, with their parameters, as if they were written here.
globals().update(
    (name, test)
    for name, test in inspect.getmembers(suite, inspect.isfunction)
    if name.startswith("test_") and name not in EXCLUDED
)


@pytest.fixture(autouse=True)
def our_class(monkeypatch):
    monkeypatch.setattr(suite, "PCA", isotrope.PCA)


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture(params=[np.float64, np.float32])
def global_dtype(request):
    return request.param


def test_every_exclusion_names_one_of_their_tests():
    assert set(EXCLUDED) <= set(vars(suite))
