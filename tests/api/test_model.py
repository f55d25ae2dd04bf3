import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import isotrope
from isotrope import IsotropeError
from tests.support import gaussian, in_blocks, reference_pca

WHITENINGS = [None, "pca", "zca", "pca-cor", "zca-cor", "cholesky"]


@pytest.fixture
def X(rng):
    return gaussian(rng, 200, 6) * np.geomspace(1, 1e3, 6) + 50


@pytest.mark.parametrize(
    ("stored", "output"),
    [
        ("?", "f4"),
        ("u1", "f4"),
        ("i2", "f4"),
        ("f2", "f4"),
        (">f4", "f4"),
        ("i4", "f8"),
        ("u8", "f8"),
        ("f8", "f8"),
        ("g", "f8"),
    ],
)
def test_the_output_type_follows_the_input_type(rng, stored, output):
    X = rng.integers(2 if stored == "?" else 100, size=(50, 4)).astype(stored)
    expected = reference_pca(X)
    Z = isotrope.fit(X).transform(X)
    assert Z.dtype == output
    assert_allclose(Z, expected.standardised @ expected.components.T, atol=1e-4)


def test_samples_keep_their_shape_alone_or_in_a_batch(rng):
    images = rng.random((100, 3, 4, 2))
    zca, pca = isotrope.fit(images, whiten="zca"), isotrope.fit(images, 5)
    assert zca.transform(images).shape == zca.reconstruct(images).shape == images.shape
    assert_allclose(zca.transform(images[7]), zca.transform(images)[7], atol=1e-12)
    assert pca.transform(images[7].astype(np.uint8)).shape == (5,)
    assert pca.inverse_transform(np.zeros(5)).shape == (3, 4, 2)
    assert pca.transform(images[:0]).shape == (0, 5)


def test_one_sample_may_be_a_list_or_a_sparse_row(X):
    model = isotrope.fit(X, 2)
    assert_allclose(model.transform(X[0].tolist()), model.transform(X)[0])
    assert_allclose(model.transform(sparse.csr_array(X)[0]), model.transform(X)[0])


@pytest.mark.parametrize("shape", [(5, 2, 3, 4), (5, 24), (5, 3, 4), (2, 3, 4), (1, 5, 4, 3, 2)])
def test_another_layout_is_refused(rng, shape):
    model = isotrope.fit(rng.random((100, 3, 4, 2)))
    with pytest.raises(IsotropeError, match=r"expects samples of shape \(3, 4, 2\)"):
        model.transform(np.zeros(shape))


def test_one_column_is_not_broadcast(X):
    with pytest.raises(IsotropeError, match=r"6 features.*1 feature"):
        isotrope.fit(X).transform(X[:5, :1])


@pytest.mark.parametrize("method", ["transform", "inverse_transform", "reconstruct"])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "missing"), (-np.inf, "infinite")])
def test_values_that_are_not_finite_are_refused_with_their_place(X, method, value, cause):
    model = isotrope.fit(X, whiten="zca")
    X[2, 4] = value
    with pytest.raises(IsotropeError, match="row 2, column 4") as error:
        getattr(model, method)(X)
    assert cause in str(error.value)


def test_an_overflowing_result_is_refused(rng):
    X = gaussian(rng, 100, 3, dtype=np.float32) * np.float32(1e-20)
    with pytest.raises(IsotropeError, match="row 0 is too large"):
        isotrope.fit(X, whiten="pca").transform(np.full((1, 3), 1e30, np.float32))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_go_into_out(rng, tmp_path, order, dtype):
    X = rng.random((30_000, 8, 10))
    model = isotrope.fit(X, whiten="zca")
    out = np.memmap(tmp_path / "out", dtype, "w+", shape=X.shape, order=order)
    assert model.transform(in_blocks(X, 999), out=out) is out
    assert_allclose(out, model.transform(X), atol=1e-6)


def test_results_go_into_an_hdf5_dataset(X, tmp_path):
    h5py, model = pytest.importorskip("h5py"), isotrope.fit(X, 2)
    with h5py.File(tmp_path / "out.h5", "w") as file:
        out = model.transform(X, out=file.create_dataset("scores", (200, 2), "f8"))
        assert_allclose(out[:], model.transform(X))


def test_an_unsuitable_out_is_refused(X):
    model = isotrope.fit(X)
    for data, out in [
        (X, np.empty((200, 5))),
        (X, np.empty((200, 6), int)),
        (iter([X]), X[:9] * 0),
    ]:
        with pytest.raises(IsotropeError, match="out must be"):
            model.transform(data, out=out)
    with pytest.raises(IsotropeError, match="overlaps the input"):
        model.transform(X, out=X[::-1])


@pytest.mark.parametrize("start", [None, "zca-cor"])
@pytest.mark.parametrize("whiten", WHITENINGS)
def test_a_derived_model_equals_a_fresh_fit(X, start, whiten):
    k = None if whiten == "cholesky" else 4
    derived = isotrope.fit(X, 2, whiten=start).derive(k, whiten=whiten, eps="0.01%")
    fresh = isotrope.fit(X, k, whiten=whiten, eps="0.01%")
    assert_allclose(derived.eigenvalues, fresh.eigenvalues, rtol=1e-8)
    assert_allclose(derived.transform(X), fresh.transform(X), atol=1e-7)


def test_derive_keeps_the_options_that_are_not_given(X):
    model = isotrope.fit(X, 3, whiten="pca", eps=2.0).derive(whiten="zca")
    assert (model.n_components, model.eps, model.derive(None).n_components) == (3, 2.0, 6)


def test_derive_refuses_components_that_were_not_computed(rng):
    model = isotrope.fit(gaussian(rng, 400, 200), 5, solver="krylov")
    assert model.derive(3).n_components == 3
    for changes in ({"n_components": 6}, {"n_components": 0.99}, {"whiten": "pca-cor"}):
        with pytest.raises(IsotropeError, match="Fit again"):
            model.derive(**changes)


def test_derive_refuses_components_that_float32_did_not_resolve(rng):
    model = isotrope.fit(gaussian(rng, 70_000, 130, 1e9, np.float32), 3)
    assert model.plan.precision != "float64"
    assert not model.rank_is_exact
    with pytest.raises(IsotropeError, match="not resolved"):
        model.derive(130, whiten="pca")


def test_a_model_cannot_be_changed(X):
    model = isotrope.fit(X)
    for array in (model.mean, model.components, model.eigenvalues):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_a_model_survives_pickling(X):
    model = isotrope.fit(X, 3, whiten="pca")
    expected = model.transform(X)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).transform(X), expected)


def test_the_repr_sums_the_model_up(X):
    text = repr(isotrope.fit(X, 6, whiten="zca", eps=0.5))
    assert text == (
        "Model(200 rows, 6 features → 6 components, 100.00% of the variance, rank 6, "
        "whiten='zca', eps=0.5)"
    )


def test_derive_can_keep_null_components_that_the_fit_did_not(X):
    X = X[:, [0, 1, 2, 2, 3]]
    components = isotrope.fit(X, 2).derive(None).components
    assert_allclose(components, isotrope.fit(X).components, atol=1e-12)


def test_derive_says_that_a_correlation_form_did_not_keep_the_scale(rng):
    model = isotrope.fit(rng.normal(size=(20, 4)), scale="maxabs", whiten="pca-cor")
    with pytest.raises(isotrope.IsotropeError, match="in place of the columns' own scales"):
        model.derive(whiten=None)


def test_the_folded_map_keeps_what_float64_loses_of_a_huge_mean(rng):
    affine = isotrope.fit(2**60 + rng.integers(0, 100, (50, 3))).forward.affine
    small = replace(affine, shift=None)
    assert np.abs(affine.bias).max() > 1
    assert np.array_equal(small.folded(np.arange(3))[1], affine.bias)


@pytest.mark.parametrize("name", ["components_", "singular_values_", "get_covariance"])
def test_the_names_of_scikit_learn_lead_to_the_estimator(rng, name):
    with pytest.raises(AttributeError, match=r"isotrope\.PCA"):
        getattr(isotrope.fit(rng.standard_normal((9, 3))), name)
