import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from torch.utils._python_dispatch import TorchDispatchMode

import isotrope
from isotrope import IsotropeError
from isotrope._backends import backend_of
from isotrope._backends import torch as primitives
from tests.support import covariance, distance, gaussian, reference_pca

SOLVERS = ["scatter", "qr", "gram", "krylov"]


def host(tensor):
    return tensor.detach().cpu().double().numpy()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.uint8, torch.int64]
)
def test_every_solver_and_type_gives_the_reference(rng, device, solver, dtype):
    X = torch.tensor(gaussian(rng, 300, 12) * 30 + 128, device=device).to(dtype)
    model = isotrope.fit(X, 5, solver=solver, center_rows=True, scale="maxabs")
    expected = reference_pca(host(X), center_rows=True, scale="maxabs")
    assert_allclose(model.eigenvalues[:5], expected.eigenvalues[:5], rtol=1e-6)
    Z = model.transform(X)
    assert (Z.device, Z.dtype) == (device, torch.float64 if X.itemsize == 8 else torch.float32)
    assert_allclose(host(Z), expected.standardised @ expected.components[:5].T, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn])
def test_a_direction_that_holds_only_the_types_rounding_is_null(rng, device, dtype):
    X = rng.standard_normal((2000, 6))
    stored = torch.tensor(X - X.mean(axis=1, keepdims=True), device=device).to(dtype)
    assert isotrope.fit(stored).rank == 5
    assert isotrope.fit(stored.float()).rank == 6


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_weights_and_missing_cells_act_as_on_arrays(rng, device, solver, missing):
    X, weights = gaussian(rng, 200, 8, dtype=np.float32), rng.integers(0, 4, 200)
    X[[3, 50, 50], [1, 0, 7]] = np.nan
    tensor = torch.tensor(X, device=device)
    options = {"solver": solver, "missing": missing}
    model = isotrope.fit(tensor, 3, sample_weight=torch.tensor(weights, device=device), **options)
    expected = isotrope.fit(X, 3, sample_weight=weights, **options)
    assert_allclose(host(model.transform(tensor)), expected.transform(X), atol=1e-5)
    assert tensor.isnan().sum() == 3


def test_a_strided_tensor_that_requires_gradients_goes_there_and_back(rng, device):
    X = torch.tensor(gaussian(rng, 100, 24), device=device, requires_grad=True)
    images = X.reshape(100, 2, 3, 4).permute(0, 3, 1, 2)
    model = isotrope.fit(images, whiten="zca")
    Z = model.transform(images)
    assert distance(covariance(host(Z)), np.eye(24)) < 1e-9
    torch.testing.assert_close(model.inverse_transform(Z), images)
    torch.testing.assert_close(model.reconstruct(images), images)
    torch.testing.assert_close(model.transform(images[7]), Z[7])
    torch.testing.assert_close(model.transform(list(images[:3])), Z[:3])
    assert model.transform(images[:0]).shape == (0, 4, 2, 3)


def test_out_may_be_any_tensor_or_array_that_is_not_the_input(rng, device):
    X = torch.tensor(gaussian(rng, 50, 4, dtype=np.float32), device=device)
    model = isotrope.fit(X)
    expected = host(model.transform(X))
    for out in (torch.empty_like(X), X.new_empty(4, 50).double().T, np.empty((50, 4))):
        assert model.transform(X, out=out) is out
        assert_allclose(host(torch.as_tensor(out)), expected, atol=1e-6)
    from_array = model.transform(host(X), out=torch.empty_like(X))
    assert_allclose(host(from_array), expected, atol=1e-6)
    with pytest.raises(IsotropeError, match="overlaps"):
        model.transform(X[:30], out=X[20:])
    with pytest.raises(IsotropeError, match="requires a gradient"):
        model.transform(X, out=torch.empty_like(X, requires_grad=True))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.eye(3).to_sparse(), "to_dense"),
        (lambda: torch.eye(3, dtype=torch.complex64), "complex"),
        (lambda: torch.eye(3, device="meta"), "meta"),
        (lambda: torch.tensor(1.0), "single value"),
        (lambda: [torch.ones(3), torch.ones(4)], "cannot be stacked"),
        (lambda: torch.tensor([[1, 2], [3, torch.nan]]).bfloat16(), "NaN.*row 1, column 1"),
        (lambda: torch.tensor([[1, 2], [-torch.inf, 4]]), "row 1, column 0.*infinite"),
    ],
)
def test_unusable_tensors_are_refused(make, message):
    with pytest.raises(IsotropeError, match=message):
        isotrope.fit(make())


def test_a_stream_may_mix_tensors_and_arrays(rng, device):
    X = gaussian(rng, 90, 4, dtype=np.float32)
    blocks = [torch.tensor(X[:30], device=device), X[30:60], torch.tensor(X[60:]).double()]
    for order in (blocks, blocks[1:] + blocks[:1]):
        model = isotrope.fit(iter(order))
        assert_allclose(model.eigenvalues, reference_pca(X).eigenvalues, rtol=1e-9)


@pytest.fixture(scope="module")
def large():
    """Rows enough for the float32 route, with a large mean."""
    return (gaussian(np.random.default_rng(1), 40_000, 160) + 1000).astype(np.float32)


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_wide_tensors_keep_the_float32_route(rng, device, solver):
    X = rng.standard_normal((400, 20)) @ rng.standard_normal((20, 12_000))
    X = (X + rng.standard_normal(X.shape) + 100).astype(np.float32)
    model = isotrope.fit(torch.tensor(X, device=device), 5, whiten="pca", solver=solver)
    centred = X - X.mean(axis=0, dtype=np.float64)
    assert model.plan.precision == "float32"
    assert_allclose(
        model.eigenvalues[:5], np.linalg.eigvalsh(centred @ centred.T)[:-6:-1] / 399, 1e-4
    )
    assert distance(covariance(model.transform(X)), np.eye(5)) < 1e-3


class Watch(TorchDispatchMode):
    """Records the types of all results, and the precision setting of each product."""

    def __init__(self):
        super().__init__()
        self.types, self.precisions = set(), set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.types.add(getattr(result, "dtype", None))
        if function.overloadpacket.__name__ in ("mm", "bmm", "mv"):
            self.precisions.add(torch.get_float32_matmul_precision())
        return result


def test_the_promise_holds_under_autocast_and_lowered_precision(large, device, lowered_precision):
    X = torch.tensor(large, device=device)
    with torch.autocast(device.type, torch.bfloat16), Watch() as watch:
        model = isotrope.fit(X, whiten="pca", device=device)
        Z = model.transform(X)
        assert torch.is_autocast_enabled(device.type)
    assert model.plan.precision == "float32"
    assert watch.precisions == {"highest"}
    assert torch.get_float32_matmul_precision() == "medium"
    assert distance(covariance(host(Z)), np.eye(160)) < 1e-3


def test_precision_is_restored_by_the_last_thread_to_finish(device, lowered_precision):
    library = backend_of(torch.zeros(1, device=device))
    entered, released = threading.Event(), threading.Event()

    def overlap():
        with library.arithmetic():
            entered.set()
            released.wait()

    thread = threading.Thread(target=overlap, daemon=True)
    with library.arithmetic():
        thread.start()
        entered.wait()
    meanwhile = torch.get_float32_matmul_precision()
    released.set()
    thread.join()
    assert (meanwhile, torch.get_float32_matmul_precision()) == ("highest", "medium")


@pytest.mark.skipif(torch.__version__ < "2.9", reason="this switch came with torch 2.9")
def test_a_switch_for_one_back_end_is_restored(rng, device, lowered_precision):
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    isotrope.fit(torch.tensor(gaussian(rng, 20, 3), device=device))
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


@pytest.fixture
def without_float64(monkeypatch):
    monkeypatch.setattr(primitives, "has_float64", lambda device: False)
    primitives.backend_on.cache_clear()
    yield
    primitives.backend_on.cache_clear()


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_device_without_float64_is_never_given_any(rng, device, without_float64, solver):
    stored = gaussian(rng, 200, 8, condition=1e8, dtype=np.float32)
    stored[5, 2] = np.nan
    X = torch.tensor(stored, device=device)
    with Watch() as watch:
        model = isotrope.fit(X, whiten="zca", solver=solver, missing="drop", center_rows=True)
        Z = model.transform(X)
    assert torch.float64 not in watch.types
    assert Z.device == device
    expected = isotrope.fit(stored, whiten="zca", missing="drop", center_rows=True)
    assert_allclose(host(Z), expected.transform(stored), atol=1e-4)


def test_a_device_without_float64_keeps_the_float32_route(large, device, without_float64):
    with Watch() as watch:
        model = isotrope.fit(large, whiten="pca", device=device)
    assert model.plan.precision == "float32"
    assert watch.precisions
    assert torch.float64 not in watch.types
    assert distance(covariance(model.transform(large)), np.eye(160)) < 1e-3


@pytest.mark.parametrize("solver", SOLVERS)
def test_files_stream_through_a_device(rng, device, tmp_path, solver):
    X, weights = gaussian(rng, 150, 10, dtype=np.float32), rng.integers(1, 3, 150)
    np.save(tmp_path / "rows.npy", X)
    with Watch() as watch:
        model = isotrope.fit(
            tmp_path / "rows.npy", 4, solver=solver, sample_weight=weights, device=device
        )
    assert watch.precisions or solver == "qr"
    expected = reference_pca(np.repeat(X, weights, axis=0))
    assert_allclose(model.components, expected.components[:4], atol=1e-6)


def test_many_small_blocks_arrive_whole(rng, device):
    X = gaussian(rng, 5000, 10)[::-1]
    X.flags.writeable = False
    moments = isotrope.Moments.of(X, device=device.type, memory="50kB")
    assert isotrope.plan(X, device=device, memory="50kB").block_rows < 500
    assert_allclose(isotrope.fit(moments).eigenvalues, reference_pca(X).eigenvalues, rtol=1e-9)


@pytest.mark.parametrize("name", ["cuda:99", "gpu", "meta", "xla"])
def test_an_unavailable_device_is_refused(name):
    with pytest.raises(IsotropeError, match=f'device "{name}" is not available'):
        isotrope.fit(np.eye(3), device=name)


def test_sparse_data_are_not_made_dense_for_a_device():
    with pytest.raises(IsotropeError, match="Sparse data"):
        isotrope.fit(sparse.eye_array(3), device="cpu")


class IndexesLikeCuda(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is torch.ops.aten.index.Tensor:
            assert arguments[0].dtype not in (torch.uint16, torch.uint32, torch.uint64)
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_wide_unsigned_types_may_have_constant_columns_and_weightless_rows(rng, device, dtype):
    X, weights = rng.integers(0, 65536, (100, 5)).astype(dtype), np.arange(100) % 3
    X[:, 2] = 65535
    expected, tensor = isotrope.fit(X, 4, sample_weight=weights), torch.tensor(X, device=device)
    for data in (X, tensor):
        with IndexesLikeCuda():
            model = isotrope.fit(data, 4, sample_weight=weights, device=device)
        assert_allclose(model.eigenvalues[:4], expected.eigenvalues[:4], rtol=1e-6)
    assert model.transform(tensor).cpu().numpy().dtype == expected.transform(X).dtype


def test_estimators_and_patches_take_tensors_that_numpy_cannot(device):
    image = torch.rand(30, 8, device=device).bfloat16()
    values = host(image.float())
    expected = reference_pca(values).eigenvalues[:3]
    assert_allclose(isotrope.PCA(3).fit(image).explained_variance_, expected, rtol=1e-5)
    assert_allclose(isotrope.patches(image, 4), isotrope.patches(values, 4), rtol=0)
