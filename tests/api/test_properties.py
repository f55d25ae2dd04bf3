"""Identities that hold for any data and options."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import isotrope
from tests.support import covariance, distance, gaussian, reference_pca

whitenings = st.sampled_from(["pca", "zca", "pca-cor", "zca-cor", "cholesky"])
preprocessing = st.fixed_dictionaries(
    {
        "center": st.booleans(),
        "center_rows": st.booleans(),
        "scale": st.sampled_from([None, "std", "maxabs"]),
        "ddof": st.sampled_from([0, 1]),
    }
)


@st.composite
def tables(draw, dtypes=(np.float32, np.float64), offsets=(0, 10, 1000)):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    d = draw(st.integers(3, 12))
    X = gaussian(rng, draw(st.integers(4 * d, 300)), d, draw(st.sampled_from([1, 100, 1e4])))
    X = (X + draw(st.sampled_from(offsets)) * rng.normal(size=d)) * 10.0 ** draw(st.integers(-6, 6))
    return X.astype(draw(st.sampled_from(dtypes)))


@given(tables(), whitenings, st.sampled_from([0, 1]))
def test_whitened_rows_have_the_identity_as_covariance(X, whiten, ddof):
    Z = isotrope.fit(X, whiten=whiten, ddof=ddof).transform(X)
    assert Z.dtype == X.dtype
    error = distance(covariance(Z, ddof), np.eye(X.shape[1]))
    assert error < (1e-3 if X.dtype == np.float32 else 1e-6)


@given(tables(dtypes=[np.float64]), st.floats(0.1, 100))
def test_eps_shrinks_each_variance_by_its_formula(X, percent):
    eigenvalues = reference_pca(X).eigenvalues
    eps = percent / 100 * eigenvalues.mean()
    Z = isotrope.fit(X, whiten="pca", eps=f"{percent}%").transform(X)
    assert distance(covariance(Z), np.diag(eigenvalues / (eigenvalues + eps))) < 1e-6


@given(tables(), st.none() | whitenings, preprocessing, st.sampled_from(["0.01%", "10%"]))
def test_the_inverse_undoes_the_transform(X, whiten, options, eps):
    model = isotrope.fit(X, whiten=whiten, eps=eps, **options)
    expected = X - X.mean(axis=1, keepdims=True, dtype=np.float64) * options["center_rows"]
    tolerance = np.abs(X).max() * (1e-4 if X.dtype == np.float32 else 1e-9)
    assert_allclose(model.inverse_transform(model.transform(X)), expected, atol=tolerance, rtol=0)
    assert_allclose(model.reconstruct(X), X, atol=tolerance, rtol=0)


@given(tables(dtypes=[np.float64]), st.integers(1, 2), st.booleans())
def test_reconstruction_loses_exactly_the_discarded_variance(X, k, center_rows):
    model = isotrope.fit(X, k, center_rows=center_rows, whiten="zca")
    expected = reference_pca(X, center_rows=center_rows).eigenvalues
    lost = ((X - model.reconstruct(X)) ** 2).sum() / (len(X) - 1)
    assert_allclose(lost, expected[k:].sum(), atol=1e-9 * expected[0])


@given(tables(offsets=(0, 10)), preprocessing, st.data())
def test_any_split_or_order_of_the_rows_gives_the_same_model(X, options, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(X)), max_size=6)))
    parts = np.split(rng.permutation(X), cuts)
    first, *others = (isotrope.Moments.of(part, options["center_rows"]) for part in parts)
    whole = isotrope.fit(X, whiten="zca", eps="1%", **options)
    for source in (first.merge(*others), iter(parts)):
        model = isotrope.fit(source, whiten="zca", eps="1%", **options)
        assert model.n_samples == len(X)
        assert_allclose(model.eigenvalues, whole.eigenvalues, rtol=1e-6)
        assert_allclose(
            model.transform(X.astype(float)), whole.transform(X.astype(float)), atol=1e-6
        )


@given(tables(), preprocessing, st.sampled_from(["scatter", "qr", "gram", "krylov"]), st.booleans())
def test_input_is_never_written_to(X, options, solver, weighted):
    before, weights = X.copy(), np.full(len(X), 2.0) if weighted else None
    model = isotrope.fit(X, 1, whiten="zca", solver=solver, sample_weight=weights, **options)
    model.transform(X), model.reconstruct(X), model.inverse_transform(X)
    assert np.array_equal(X, before)
    assert weights is None or (weights == 2).all()
