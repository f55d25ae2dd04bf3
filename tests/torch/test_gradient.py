"""A model's methods keep the graph of a tensor that requires a gradient."""

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import isotrope

X = np.random.default_rng(0).normal(3, 2, (40, 6))


def leaf(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("method", ["transform", "reconstruct"])
@pytest.mark.parametrize(
    ("data", "options"),
    [
        (X, {"n_components": 2, "scale": "std"}),
        (X, {"n_components": 3, "normalize": True, "whiten": "pca"}),
        (X, {"n_components": 3, "center_rows": True}),
        (X, {"whiten": "cholesky"}),
        (X[:3], {"whiten": "zca", "eps": 0.1}),
        (X.reshape(-1, 2, 3), {"whiten": "zca", "normalize": True}),
        (X.reshape(10, 4, 6), {"n_components": 2, "axis": 1, "normalize": True}),
    ],
)
def test_the_derivatives_are_those_of_the_values(data, options, method):
    apply = getattr(isotrope.fit(data, **options), method)
    samples = leaf(data[:2] + 0.5)
    np.testing.assert_allclose(apply(samples).detach(), apply(data[:2] + 0.5), atol=1e-12)
    assert gradcheck(apply, samples)
    assert gradgradcheck(apply, samples)


def test_one_sample_and_the_way_back():
    model = isotrope.fit(X, 2, whiten="pca")
    assert gradcheck(lambda x: model.inverse_transform(model.transform(x)), leaf(X[0]))


def test_an_empty_feature_and_a_filled_cell_get_no_gradient():
    incomplete = X.copy()
    incomplete[:, 2] = incomplete[0, 0] = np.nan
    model = isotrope.fit(incomplete, 2, missing="mean")
    model.transform(samples := leaf(incomplete[:2])).sum().backward()
    expected = np.where(np.isnan(incomplete[:2]), 0, model.matrix.sum(axis=1))
    np.testing.assert_allclose(samples.grad, expected, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_trains_beside_in_place_layers_and_autocast(dtype):
    model, samples = isotrope.fit(X, 2), leaf(X, dtype)
    with torch.autocast("cpu"):
        outputs = model.transform(samples).relu_()
        outputs.sum().backward()
    assert outputs.dtype == torch.float32
    expected = torch.tensor((outputs > 0).numpy() @ model.components).to(dtype)
    torch.testing.assert_close(samples.grad, expected)


def test_only_floats_have_a_gradient_and_only_where_torch_records_one():
    model, samples = isotrope.fit(X, 2), leaf(X)
    halves = model.transform(samples, dtype="float16")
    assert halves.requires_grad
    assert halves.dtype == torch.float16
    assert not model.transform(samples, dtype="int8").requires_grad
    with torch.no_grad():
        assert not model.transform(samples).requires_grad


def test_steps_without_a_derivative_are_refused():
    with pytest.raises(isotrope.IsotropeError, match="cannot pass through out"):
        isotrope.fit(X, 2).transform(leaf(X), out=torch.empty(40, 2))
    incomplete = np.where(np.eye(40, 6), np.nan, X)
    with pytest.raises(isotrope.IsotropeError, match="iterative"):
        isotrope.fit(incomplete, 2, missing="iterative").transform(leaf(incomplete))
