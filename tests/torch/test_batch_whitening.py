import copy

import numpy as np
import pytest
import torch
from scipy import linalg
from torch.testing import assert_close

import isotrope
from isotrope import IsotropeError
from isotrope.nn import BatchWhitening


def correlated(rng, *shape):
    values = rng.standard_normal((shape[0], *shape[2:], shape[1]))
    mixing = np.eye(shape[1]) + 0.3 * rng.standard_normal((shape[1], shape[1]))
    return torch.tensor(values @ mixing + 3).movedim(-1, 1).contiguous()


def repeated_eigenvalues(rng):
    x = rng.standard_normal((12, 4))
    return torch.tensor(np.linalg.qr(x - x.mean(axis=0)).Q)


def dead_channels(rng):
    return correlated(rng, 20, 6) * torch.tensor([1, 0, 1, 0, 0, 1])


def repeated_channels(rng):
    return correlated(rng, 20, 3).repeat(1, 2)


HARD = [repeated_eigenvalues, dead_channels, repeated_channels, lambda rng: correlated(rng, 4, 8)]
WIDER = [
    lambda rng: correlated(rng, 200, 16),
    lambda rng: torch.tensor(rng.standard_normal((400, 128))),
    lambda rng: correlated(rng, 400, 64).repeat(1, 2),
]


def output_and_gradient(layer, x):
    x = x.clone().requires_grad_()
    y = layer(x)
    direction = torch.arange(x.numel()).square().sin().view(x.shape).to(y)
    return y.detach(), torch.autograd.grad(y, x, direction)[0]


@pytest.mark.parametrize("shape", [(30, 6), (5, 6, 7), (4, 6, 3, 5), (3, 6), (2, 6, 2)])
@pytest.mark.parametrize("groups", [1, 2])
def test_training_follows_the_formula(rng, device, shape, groups):
    x = correlated(rng, *shape)
    y = BatchWhitening(6, eps=0.01, groups=groups).to(device)(x.to(device))
    assert y.is_contiguous()
    for given, white in zip(x.chunk(groups, 1), y.cpu().chunk(groups, 1), strict=True):
        rows = given.transpose(0, 1).flatten(1).numpy()
        root = linalg.sqrtm(np.cov(rows, ddof=0) + 0.01 * np.eye(len(rows)))
        expected = np.linalg.solve(root, rows - rows.mean(axis=1, keepdims=True))
        assert_close(white.transpose(0, 1).flatten(1), torch.tensor(expected))


@pytest.mark.parametrize("momentum", [0.1, None])
def test_one_channel_in_each_group_is_batch_norm(rng, momentum):
    ours = BatchWhitening(5, momentum=momentum, groups=5, affine=True).double()
    theirs = torch.nn.BatchNorm2d(5, momentum=momentum).double()
    optimiser = torch.optim.SGD([*ours.parameters(), *theirs.parameters()], lr=0.1)
    for is_training in (True, True, True, False):
        x = correlated(rng, 4, 5, 3, 2)
        assert_close(
            *(output_and_gradient(layer.train(is_training), x) for layer in (ours, theirs))
        )
        optimiser.zero_grad()
        sum((layer(x) - x).square().mean() for layer in (ours, theirs)).backward()
        optimiser.step()
    assert_close(ours.running_covariance.flatten(), theirs.running_var)
    assert ours.num_batches_tracked == theirs.num_batches_tracked


@pytest.mark.parametrize("make", [*HARD, lambda rng: correlated(rng, 3, 4, 2, 2)])
@pytest.mark.parametrize("groups", [1, 2])
def test_the_gradient_is_right_where_that_of_eigh_is_not(rng, make, groups):
    x = make(rng).requires_grad_()
    layer = BatchWhitening(x.shape[1], eps=1e-3, groups=groups, affine=True).double()
    assert torch.autograd.gradcheck(layer, x, fast_mode=True)


@pytest.mark.parametrize("make", [*HARD, *WIDER])
@pytest.mark.parametrize("scale", [1, 100])
def test_float32_agrees_with_float64(rng, lowered_precision, make, scale):
    x = (scale * make(rng)).float()
    layer = BatchWhitening(x.shape[1])
    with torch.autocast("cpu", torch.bfloat16):
        found = output_and_gradient(layer, x)
    for ours, exact in zip(found, output_and_gradient(layer, x.double()), strict=True):
        assert ours.dtype == torch.float32
        assert (ours - exact).norm() < 1e-3 * exact.norm()


def test_half_precision_keeps_the_statistics_in_float32(rng):
    x, layer = correlated(rng, 64, 4, 3).bfloat16(), BatchWhitening(4, affine=True)
    layer(x)
    halved = copy.deepcopy(layer).bfloat16()
    assert halved.weight.dtype == torch.bfloat16
    assert torch.equal(halved.running_covariance, layer.running_covariance)
    for is_training in (True, False):
        assert_close(halved.train(is_training)(x), layer.train(is_training)(x.float()).bfloat16())


def test_evaluation_uses_the_saved_averages_and_leaves_them(rng):
    x, layer = correlated(rng, 50, 4), BatchWhitening(4, eps=0, momentum=1).double()
    layer(x)
    loaded = BatchWhitening(4, eps=0).double().eval()
    loaded(x)
    loaded.load_state_dict(layer.state_dict())
    assert_close(loaded(x).T.cov(), torch.eye(4).double())
    assert_close(loaded(x[:1]), loaded(x)[:1])
    assert_close(loaded.state_dict(), layer.state_dict())


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.filterwarnings("ignore:Guards may run slower on Python 3.13.0")
@pytest.mark.parametrize(
    ("is_training", "shape"), [(True, (8, 4, 3)), (True, (3, 4)), (False, (8, 4, 3))]
)
def test_it_compiles_into_one_graph(rng, is_training, shape):
    x = correlated(rng, *shape).float()
    layer, other = (BatchWhitening(4, momentum=None, affine=True).train(is_training) for _ in "ab")
    compiled = torch.compile(other, fullgraph=True, backend="aot_eager")
    # As torch advises, the backward pass is outside autocast.
    mixed = map(torch.autocast("cpu", torch.bfloat16), (compiled, layer))
    assert_close(*(output_and_gradient(forward, x) for forward in mixed))
    assert_close(other.state_dict(), layer.state_dict())


@pytest.mark.parametrize("affine", [False, True])
def test_a_trained_layer_becomes_a_model_that_saves_and_exports(rng, tmp_path, affine):
    x = correlated(rng, 20, 6, 3, 2).float() * torch.tensor([1, 1, 0, 1, 1, 1])[:, None, None]
    layer = BatchWhitening(6, momentum=1, groups=2, affine=affine).requires_grad_(False)
    for parameter in layer.parameters():
        parameter.copy_(torch.tensor(rng.standard_normal(6)))
    layer(x)
    layer.to_model().save(tmp_path / "model")
    model, expected = isotrope.load(tmp_path / "model"), layer.eval()(x)
    assert_close(model.transform(x), expected, atol=1e-4, rtol=0)
    isotrope.export(model, tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    (exported,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert_close(torch.tensor(exported), expected, atol=1e-4, rtol=0)


def test_an_overflow_gives_nan_for_a_gradient_scaler_to_see(rng):
    x = correlated(rng, 20, 4).float()
    x[0, 0] = torch.inf
    assert all(part.isnan().all() for part in output_and_gradient(BatchWhitening(4), x))


def test_a_second_derivative_is_refused_and_not_taken_as_zero(rng):
    x = correlated(rng, 20, 4).requires_grad_()
    with pytest.raises(IsotropeError, match="second derivative"):
        torch.autograd.grad(BatchWhitening(4)(x).pow(3).sum(), x, create_graph=True)
    assert torch.autograd.gradgradcheck(BatchWhitening(4).eval(), x[:2])


def test_a_reset_layer_is_like_a_new_one(rng):
    layer, new = (BatchWhitening(4, groups=2, affine=True) for _ in "ab")
    layer(correlated(rng, 20, 4).float()).square().sum().backward()
    torch.optim.SGD(layer.parameters(), lr=1).step()
    layer.reset_parameters()
    assert_close(layer.state_dict(), new.state_dict())


def test_a_network_in_evaluation_passes_through_torch_export(rng):
    x, layer = correlated(rng, 20, 4, 3).float(), BatchWhitening(4, groups=2)
    layer(x)
    assert_close(torch.export.export(layer.eval(), (x,)).module()(x), layer(x))


def test_bad_shapes_are_refused():
    with pytest.raises(IsotropeError, match="must divide the 6 channels"):
        BatchWhitening(6, groups=4)
    with pytest.raises(IsotropeError, match=r"\(N, 6, \.\.\.\)"):
        BatchWhitening(6)(torch.zeros(4, 3, 6))
    with pytest.raises(IsotropeError, match="more than one value"):
        BatchWhitening(6)(torch.zeros(1, 6))
