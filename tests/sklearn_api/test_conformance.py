import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from isotrope import PCA, IncrementalPCA, TruncatedSVD, Whitening

ESTIMATORS = [PCA(), IncrementalPCA(), TruncatedSVD(), Whitening(method="pca-cor", eps="1%")]


def expected_failures(estimator):
    if estimator.get_params().get("eps") != "auto":
        return {}
    reason = 'these data are wide, and a weighted row counts only once towards eps="auto"'
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@estimator_checks.parametrize_with_checks(
    [*ESTIMATORS, Whitening(), Whitening(eps=0.01)], expected_failed_checks=expected_failures
)
def test_scikit_learns_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", [*ESTIMATORS, Whitening()], ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_scikit_learns_checks_of_names_and_frames_pass(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, clone(estimator))


def test_a_grid_search_scores_as_with_scikit_learns_class():
    X, y = load_iris(return_X_y=True)
    grid = {"pca__n_components": [1, 2, 0.99], "pca__whiten": [False, True]}
    ours, theirs = (
        GridSearchCV(make_pipeline(pca, LogisticRegression(max_iter=500)), grid, cv=3).fit(X, y)
        for pca in (PCA(), decomposition.PCA())
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_a_pipeline_passes_weights_and_names_through_whitening(rng):
    X, y = load_iris(return_X_y=True, as_frame=True)
    weights = rng.integers(1, 4, len(X))
    pipeline = make_pipeline(Whitening(), LogisticRegression()).set_output(transform="pandas")
    pipeline.fit(X, y, whitening__sample_weight=weights)
    white = pipeline[:-1].transform(X)
    pd.testing.assert_index_equal(white.columns, X.columns)
    assert_allclose(np.cov(white.T, fweights=weights), np.eye(4), atol=1e-10)


@pytest.mark.parametrize("estimator", [PCA(2), Whitening()], ids=repr)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_pickle_keeps_the_fit_and_a_clone_drops_it(estimator, method):
    X = load_iris().data
    fitted = getattr(clone(estimator), method)(X)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(X), fitted.transform(X))
    assert not hasattr(clone(fitted), "model_")
