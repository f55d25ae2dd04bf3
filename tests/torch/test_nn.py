import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image
from torch.testing import assert_close
from torch.utils.data import DataLoader

import isotrope
from isotrope import IsotropeError, nn
from tests.support import covariance, distance, gaussian


def host(tensor):
    return tensor.detach().cpu().double().numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 3},
        {"whiten": "cholesky"},
        {"whiten": "zca-cor", "n_components": 2},
        {"whiten": "zca", "center_rows": True, "eps": "10%"},
    ],
)
def test_it_agrees_with_the_model_in_both_directions(rng, device, options, dtype):
    X = (gaussian(rng, 200, 12) + 1e4).astype(dtype).reshape(200, 3, 4)
    model = isotrope.fit(X, **options)
    layer, Z = nn.Projection(model).to(device), model.transform(X.astype(np.float64))
    x = torch.tensor(X, device=device)
    tolerance = 1e-4 if dtype == np.float32 else 1e-9
    assert layer(x).dtype == x.dtype
    assert_allclose(host(layer(x)), Z, atol=tolerance)
    assert_allclose(host(layer(x[3])), Z[3], atol=tolerance)
    assert_allclose(host(layer(x.unflatten(0, (2, 100))))[1], Z[100:], atol=tolerance)
    assert_allclose(host(layer.inverse(Z)), model.inverse_transform(Z), rtol=0, atol=1e-9)
    assert layer(x[:0]).shape == Z[:0].shape


def test_it_matches_kornia(rng, device):
    with warnings.catch_warnings(action="ignore"):
        from kornia.enhance import ZCAWhitening
    X = torch.tensor(gaussian(rng, 300, 48), device=device).reshape(300, 3, 4, 4)
    theirs = ZCAWhitening(eps=0.01, compute_inv=True).fit(X)
    ours = nn.Projection(isotrope.fit(X, whiten="zca", eps=0.01)).to(device)
    assert_close(ours(X), theirs(X))
    assert_close(ours.inverse(X), theirs.inverse_transform(X))


def test_wide_zca_stays_factored_and_is_differentiable(rng, device):
    X = rng.standard_normal((5, 400))
    model = isotrope.fit(X, whiten="zca", eps=0.1, center_rows=True)
    layer = nn.Projection(model).to(device)
    assert not list(layer.parameters())
    assert max(buffer.numel() for buffer in layer.buffers()) <= 5 * 400
    x = torch.tensor(rng.standard_normal((2, 400)), device=device, requires_grad=True)
    assert_allclose(host(layer(x)), model.transform(host(x)), atol=1e-12)
    assert torch.autograd.gradcheck(layer, x, fast_mode=True)
    assert torch.autograd.gradcheck(layer.inverse, x, fast_mode=True)


@pytest.mark.parametrize("condition", [1e2, 1e10])
def test_autocast_and_casts_cost_no_accuracy(rng, device, lowered_precision, condition):
    X = (gaussian(rng, 500, 32, condition) * condition**0.5 + 1e4).astype(np.float32)
    layer = nn.Projection(isotrope.fit(X, whiten="pca")).to(device)
    x = torch.tensor(X, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        Z = layer(x)
    assert distance(covariance(host(Z)), np.eye(32)) < 1e-3
    assert torch.equal(layer.to(torch.bfloat16)(x), Z.bfloat16())
    assert torch.equal(layer.float()(x), Z)


def cast_buffers(layer, *dtypes):
    for buffer in layer.buffers():
        for dtype in dtypes:
            buffer.data = buffer.to(dtype)


def load_cast_state(layer, *dtypes, only=""):
    state = layer.state_dict()
    for name in (name for name in state if name.endswith(only)):
        for dtype in dtypes:
            state[name] = state[name].to(dtype)
    layer.load_state_dict(state)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda layer: cast_buffers(layer, torch.bfloat16),
        lambda layer: cast_buffers(layer, torch.float16, torch.float32),
        lambda layer: load_cast_state(layer, torch.bfloat16),
        lambda layer: load_cast_state(layer, torch.float16, torch.float64),
        lambda layer: load_cast_state(layer, torch.float16, only="first"),
    ],
    ids=["buffers", "buffers and back", "state", "state and back", "part of the state"],
)
def test_it_refuses_to_run_on_rounded_buffers(rng, spoil):
    X = torch.tensor(gaussian(rng, 50, 4, dtype=np.float32))
    model = isotrope.fit(X, whiten="zca")
    network, heir = (torch.nn.Sequential(nn.Projection(model)) for _ in range(2))
    spoil(network)
    heir.load_state_dict(network.state_dict())
    for run in (network, network.float(), network[0].inverse, heir):
        with pytest.raises(IsotropeError, match="were rounded"):
            run(X)
    heir.load_state_dict(torch.nn.Sequential(nn.Projection(model)).state_dict())
    assert_close(heir(X), model.transform(X))


def test_buffers_in_float32_serve_float32_only(rng):
    X = gaussian(rng, 50, 4, dtype=np.float32)
    model = isotrope.fit(X, whiten="zca")
    layer = nn.Projection(model)
    load_cast_state(layer, torch.float32)
    assert_allclose(layer(X), model.transform(X), atol=1e-5)
    with pytest.raises(IsotropeError, match=r"below torch\.float64"):
        layer(X.astype(np.float64))


def test_its_state_replaces_that_of_another_fit(rng, device, tmp_path):
    X = gaussian(rng, 200, 6, condition=1e10, dtype=np.float32)
    layer = nn.Projection(isotrope.fit(X, whiten="pca", center_rows=True)).to(device)
    other = nn.Projection(isotrope.fit(gaussian(rng, 50, 6), center=False)).to(device)
    torch.save(layer.state_dict(), tmp_path / "state.pt")
    other.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert torch.equal(other(X), layer(X))
    assert torch.equal(pickle.loads(pickle.dumps(layer))(X), layer(X))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.filterwarnings("ignore:Guards may run slower on Python 3.13.0")
def test_it_compiles_into_one_graph(rng, device, lowered_precision):
    X = (gaussian(rng, 100, 8) + 100).astype(np.float32)
    layer = nn.Projection(isotrope.fit(X, whiten="zca")).to(device)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    x = torch.tensor(X, device=device, requires_grad=True)
    with torch.autocast(device.type, torch.bfloat16):
        Z = compiled(x)
    assert_close(Z, layer(x))
    assert_close(*(torch.autograd.grad(z.square().sum(), x) for z in (Z, layer(x))))


def test_it_transforms_images_in_a_loaders_worker(rng):
    images = rng.integers(0, 256, (80, 3, 3, 3), np.uint8)
    model = isotrope.fit(images, whiten="zca")
    pictures = [Image.fromarray(image) for image in images]
    loader = DataLoader(pictures, None, num_workers=1, collate_fn=nn.Projection(model))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # About fork.
        whitened = torch.stack(list(loader))
    assert whitened.dtype == torch.float32
    assert_allclose(whitened, model.transform(images), atol=1e-5)


def test_missing_cells_are_filled_as_the_model_fills_them(rng):
    X = gaussian(rng, 50, 4) + 5
    X[2, 1] = np.nan
    model = isotrope.fit(X, missing="mean")
    masked = np.ma.masked_equal(np.nan_to_num(X, nan=-999), -999)
    for given in (X, masked):
        assert_allclose(nn.Projection(model)(given), model.transform(X), atol=1e-12)


def test_named_columns_are_matched_by_name(rng):
    frame = pd.DataFrame(gaussian(rng, 50, 4), columns=list("abcd"))
    model = isotrope.fit(frame, 2)
    layer, expected = nn.Projection(model), model.transform(frame)
    assert_allclose(layer(frame[list("dbca")].assign(note="text")), expected, atol=1e-12)
    assert_allclose(layer(frame[list("dbca")].iloc[3]), expected.iloc[3], atol=1e-12)
    assert_allclose(layer(frame.to_numpy().astype(">f8")), expected, atol=1e-12)


def test_another_layout_of_the_same_size_is_refused(rng):
    layer = nn.Projection(isotrope.fit(rng.standard_normal((20, 2, 2, 3))))
    with pytest.raises(IsotropeError, match=r"shape \(2, 2, 3\)"):
        layer(torch.zeros(5, 3, 2, 2))


@pytest.mark.parametrize("size", [4, 5])
@pytest.mark.parametrize("gray", [False, True])
def test_a_zca_convolution_whitens_whole_images(rng, size, gray):
    image = rng.random((40, 30, 1 if gray else 3))
    patches = isotrope.patches([image.squeeze()], size, stride=1)
    model = isotrope.fit(patches, whiten="zca", center_rows=True, eps="10%")
    layer = nn.conv2d(model)
    assert not any(parameter.requires_grad for parameter in layer.parameters())
    whitened = layer(torch.tensor(image).float().permute(2, 0, 1)).permute(1, 2, 0)
    assert_allclose(whitened.squeeze(), model.transform_image(image.squeeze()), atol=1e-4)


@pytest.mark.parametrize("channels_first", [False, True])
def test_a_pca_convolution_transforms_every_patch(rng, channels_first):
    image = torch.tensor(rng.random((3, 30, 30), np.float32))
    patches = image.unfold(1, 3, 3).unfold(2, 3, 3).permute(1, 2, 0, 3, 4).flatten(0, 1)
    patches = patches if channels_first else patches.permute(0, 2, 3, 1)
    model = isotrope.fit(patches, 6, whiten="pca", center_rows=True)
    layer = nn.conv2d(model, stride=3, channels_first=channels_first)
    assert_allclose(layer(image).flatten(1).T, model.transform(patches), atol=1e-4)
    with pytest.raises(IsotropeError, match="channels_first"):
        nn.conv2d(model)


@pytest.mark.parametrize("dtype", [None, "float16", "int8", "int4", "bit"])
@pytest.mark.parametrize("normalize", [False, True])
def test_the_layer_gives_the_same_outputs_and_decodes_them(rng, dtype, normalize):
    X = gaussian(rng, 60, 14) + 3
    model = isotrope.fit(X, 11, rotate="random", normalize=normalize)
    layer = isotrope.nn.Projection(isotrope.fit(X[:30] * 2, 11, normalize=normalize), dtype)
    layer.load_state_dict(isotrope.nn.Projection(model, dtype).state_dict())
    codes, expected = layer(torch.from_numpy(X)), model.transform(X, dtype=dtype)
    np.testing.assert_allclose(codes.numpy(), expected, atol=1e-12, strict=True)
    if dtype == "bit" or (normalize and dtype in (None, "float16")):
        with pytest.raises(isotrope.IsotropeError, match=r"cannot be (inverted|mapped back)"):
            layer.inverse(codes)
    else:
        restored = model.inverse_transform(expected)
        np.testing.assert_allclose(layer.inverse(codes).numpy(), restored, atol=1e-5)


def test_unit_length_has_the_right_gradient_and_a_finite_one_at_zero(rng):
    X = gaussian(rng, 30, 5)
    layer = isotrope.nn.Projection(isotrope.fit(X, 3, center=False, normalize=True))
    assert torch.autograd.gradcheck(layer, torch.tensor(X[:4], requires_grad=True))
    zeros = torch.zeros(2, 5, requires_grad=True)
    layer(zeros).sum().backward()
    assert not layer(zeros).any()
    assert zeros.grad.isfinite().all()


@pytest.mark.parametrize("options", [{"whiten": "zca"}, {"n_components": 3}])
@pytest.mark.parametrize("stored", ["last", "first", "grey", "pixels"])
def test_a_model_of_bytes_takes_images_as_to_tensor_gives_them(rng, stored, options):
    pixels = rng.integers(0, 256, (200, 1 if stored == "grey" else 3, 5, 4), np.uint8)
    last = np.moveaxis(pixels, 1, -1)
    images = {"first": pixels, "grey": pixels[:, 0]}.get(stored, last)
    model = isotrope.fit(images, axis=-1 if stored == "pixels" else None, **options)
    layer, x = nn.Projection(model, pixel_max=255), torch.tensor(pixels) / 255
    expected = model.transform(images)
    if expected.ndim == 4 and stored != "first":
        expected = np.moveaxis(expected, -1, 1)
    assert_allclose(layer(x), expected[:, None] if expected.ndim == 3 else expected, atol=1e-3)
    assert_close(layer(x[0]), layer(x)[0], atol=1e-3, rtol=0)
    if model.whiten:
        assert_close(layer.inverse(layer(x)), x)
    with pytest.raises(IsotropeError, match="from 0 to 1"):
        layer(torch.tensor(pixels))


def test_a_convolution_of_bytes_takes_images_from_0_to_1(rng):
    image = rng.integers(0, 256, (30, 30, 3), np.uint8)
    model = isotrope.fit(isotrope.patches([image], 3, stride=1), whiten="zca")
    whitened = nn.conv2d(model, pixel_max=255)(torch.tensor(image).permute(2, 0, 1) / 255)
    assert_allclose(whitened.permute(1, 2, 0), model.transform_image(image), atol=1e-4)
