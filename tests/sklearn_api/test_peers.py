"""The options that docs/moving.md gives for other tools, against those tools."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import isotrope
from tests.support import gaussian


def with_our_signs(theirs, ours):
    return theirs * np.sign((theirs * ours).sum(axis=0))


def test_the_ufldl_recipe(rng):
    X = rng.random((300, 16))
    x = (X - X.mean(axis=1, keepdims=True)).T
    U, S, _ = np.linalg.svd(x @ x.T / len(X))
    expected = U @ np.diag(1 / np.sqrt(S + 0.1)) @ U.T @ x
    model = isotrope.fit(X, whiten="zca", eps=0.1, center_rows=True, center=False, ddof=0)
    assert_allclose(model.transform(X), expected.T, atol=1e-10)


# kornia scripts its functions on import, which torch has deprecated.
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("unbiased", [True, False])
@pytest.mark.parametrize("n_images", [200, 20])
def test_kornias_zca(rng, unbiased, n_images):
    torch, kornia = pytest.importorskip("torch"), pytest.importorskip("kornia")
    images, new = rng.random((n_images, 3, 4, 4)), rng.random((5, 3, 4, 4))
    theirs = kornia.enhance.ZCAWhitening(unbiased=unbiased).fit(torch.from_numpy(images))
    model = isotrope.fit(images, whiten="zca", eps=1e-6, ddof=int(unbiased))
    assert_allclose(model.transform(new), theirs(torch.from_numpy(new)), atol=1e-6)


def faiss_outputs(X, k, power, epsilon):
    matrix = pytest.importorskip("faiss").PCAMatrix(X.shape[1], k, power)
    matrix.epsilon = epsilon
    matrix.train(X)
    return matrix.apply(X)


def test_faiss_pca(rng):
    X = gaussian(rng, 500, 12, dtype=np.float32)
    ours = isotrope.fit(X, 5).transform(X)
    assert_allclose(ours, with_our_signs(faiss_outputs(X, 5, 0, 0), ours), atol=1e-4)


@pytest.mark.parametrize("epsilon", [0, 30])
def test_faiss_whitening_which_does_not_divide_by_n(rng, epsilon):
    X = gaussian(rng, 500, 12, dtype=np.float32)
    ours = isotrope.fit(X, 5, whiten="pca", eps=epsilon, ddof=len(X) - 1).transform(X)
    assert_allclose(ours, with_our_signs(faiss_outputs(X, 5, -0.5, epsilon), ours), atol=1e-5)
