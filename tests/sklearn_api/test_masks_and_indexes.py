import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import isotrope
from isotrope import PCA, IsotropeError, Whitening
from tests.support import gaussian, reference_pca

EIGENVALUES = {
    "fit": lambda X, w: isotrope.fit(X, sample_weight=w).eigenvalues,
    "moments": lambda X, w: isotrope.fit(isotrope.Moments.of(X, sample_weight=w)).eigenvalues,
    "PCA": lambda X, w: PCA().fit(X, sample_weight=w).explained_variance_,
    "batches": lambda X, w: Whitening().partial_fit(X, sample_weight=w).explained_variance_,
}


@pytest.fixture
def frame(rng):
    return pd.DataFrame(gaussian(rng, 30, 3), index=rng.permutation(30))


@pytest.fixture
def weights(rng, frame):
    return pd.Series(rng.integers(1, 9, 30), frame.index)


def repeated(frame, weights):
    return reference_pca(np.repeat(frame.to_numpy(), weights.to_numpy(), axis=0)).eigenvalues


@pytest.mark.parametrize("eigenvalues", EIGENVALUES.values(), ids=EIGENVALUES)
def test_weights_are_matched_by_index_or_refused(frame, weights, eigenvalues):
    expected = repeated(frame, weights)
    assert_allclose(eigenvalues(frame, weights.sort_index()), expected)
    assert_allclose(eigenvalues(frame.to_numpy(), weights), expected)
    twice = frame.index // 2
    assert_allclose(eigenvalues(frame.set_axis(twice), weights.set_axis(twice)), expected)
    for rows, given, cause in [
        (frame, weights.set_axis(frame.index + 1), "lacks the label 0"),
        (frame, weights.iloc[1:], "it has 29 labels, and they have 30"),
        (frame.set_axis(twice), weights.set_axis(twice).sort_index(), "repeated"),
    ]:
        with pytest.raises(IsotropeError, match=cause):
            eigenvalues(rows, given)


def test_weights_are_matched_to_a_list_of_frames(frame, weights):
    model = isotrope.fit([frame.iloc[:9], frame.iloc[9:]], sample_weight=weights.sort_index())
    assert_allclose(model.eigenvalues, repeated(frame, weights))


@pytest.mark.parametrize("eigenvalues", EIGENVALUES.values(), ids=EIGENVALUES)
def test_masked_weights_are_refused_until_they_are_filled(frame, weights, eigenvalues):
    masked, kept = np.ma.masked_greater(weights.to_numpy(), 6), weights <= 6
    with pytest.raises(IsotropeError, match=r"masked.*\n.*filled\(0\)"):
        eigenvalues(frame, masked)
    assert_allclose(eigenvalues(frame, masked.filled(0)), repeated(frame[kept], weights[kept]))


@pytest.mark.parametrize("container", [np.ma.asarray, list])
@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_masked_cells_are_missing(rng, container, dtype):
    X = (50 * gaussian(rng, 40, 3)).astype(dtype)
    X[7, 1] = -999
    masked, complete = container(np.ma.masked_equal(X, -999)), np.delete(X, 7, axis=0)
    pca, whitening = PCA().fit(complete), Whitening().fit(complete)
    for method in (
        *(PCA().fit, PCA().partial_fit, Whitening().fit_transform),
        *(pca.transform, pca.inverse_transform, pca.score, whitening.transform),
    ):
        with pytest.raises(IsotropeError, match="missing"):
            method(masked)
    dropping = Whitening(missing="drop").fit(masked)
    assert_allclose(dropping.explained_variance_, reference_pca(complete).eigenvalues, rtol=1e-5)
    assert np.isnan(dropping.transform(masked)[7]).all()
    assert_allclose(pca.transform(container(np.ma.asarray(complete))), pca.transform(complete))
