import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from isotrope import IsotropeError
from tests.support import gaussian


def test_one_output_in_a_byte_is_near_the_best_gaussian_quantiser(rng):
    X = rng.standard_normal((20_000, 1))
    model = isotrope.fit(X, pq_bytes=1)
    errors = model.inverse_transform(model.transform(X, dtype="pq"), dtype="pq") - X
    # Panter and Dite give the least mean squared error as (π √3 / 2) / 256².
    assert np.mean(errors**2) < 3 * (np.pi * np.sqrt(3) / 2) / 256**2


def test_the_error_is_near_shannon_s_bound(rng):
    X = rng.standard_normal((5000, 32))
    model = isotrope.fit(X, pq_bytes=4)
    codes = model.transform(X, dtype="pq")
    assert (codes.shape, codes.dtype) == ((5000, 4), np.uint8)
    # One bit for each value leaves at least a quarter of the variance, and signs leave 0.363.
    assert 0.25 < np.mean((model.inverse_transform(codes) - X) ** 2) < 0.363


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_codes_do_not_depend_on_the_unit_the_batch_or_the_copy(rng, factor):
    X = gaussian(rng, 900, 20) + 1
    model = isotrope.fit(X, center=False, pq_bytes=5)
    codes = model.transform(X, dtype="pq")
    scaled = isotrope.fit(factor * X, center=False, pq_bytes=5).transform(factor * X, dtype="pq")
    assert np.mean(scaled == codes) > 0.999
    assert_array_equal(model.transform(X[700], dtype="pq"), codes[700])
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X, dtype="pq"), codes)


def test_constant_features_zero_rows_and_spare_bytes(rng):
    X = np.c_[gaussian(rng, 300, 3), np.zeros((300, 2))]
    X[0] = 0
    model = isotrope.fit(X, center=False, pq_bytes=9)
    codes = model.transform(X, dtype="pq")
    assert codes.shape == (300, 5)
    assert_allclose(model.inverse_transform(codes), X, atol=0.2)


def test_tensors_get_the_same_codes(rng):
    torch, X = pytest.importorskip("torch"), gaussian(rng, 300, 20, dtype=np.float32)
    model = isotrope.fit(X, pq_bytes=4)
    codes = model.transform(torch.from_numpy(X), dtype="pq")
    assert_array_equal(codes, model.transform(X, dtype="pq"))
    assert_allclose(model.decode(codes, "pq"), model.decode(codes.numpy(), "pq"))


def test_refusals(rng, tmp_path):
    X = gaussian(rng, 100, 8)
    model = isotrope.fit(X, pq_bytes=4)
    with pytest.raises(IsotropeError, match=r"(?s)no codebooks.*pq_bytes"):
        isotrope.fit(X).transform(X, dtype="pq")
    with pytest.raises(IsotropeError, match="pq or int4"):
        model.inverse_transform(model.transform(X, dtype="pq"))
    with pytest.raises(IsotropeError, match="rows of 4 values"):
        model.decode(np.zeros((3, 5), np.uint8), "pq")
    X[3, 2] = np.nan
    with pytest.raises(IsotropeError, match="row 3, column 2"):
        model.transform(X, dtype="pq")
