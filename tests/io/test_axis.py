import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse

import isotrope
from isotrope import IsotropeError
from tests.cli.running import facts, read_csv, refusal, run
from tests.export.runtimes import onnx_session
from tests.support import reference_pca

LAYOUTS = [((3, 5, 4, 7), 1), ((4, 9, 5), -1), ((5, 40), 0), ((5, 6, 7), 0), ((3, 4, 5, 6), -2)]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flat(X, axis):
    return np.moveaxis(X, axis, -1).reshape(-1, X.shape[axis])


def scores(X, axis, k):
    expected = reference_pca(flat(X, axis))
    Z = expected.standardised @ expected.components[:k].T
    return np.moveaxis(Z.reshape(*np.delete(X.shape, axis), k), -1, axis)


def in_file(suffix, X):
    if suffix == "h5":
        with h5py.File("x.h5", "w") as file:
            file.create_dataset("x", data=X, chunks=True)
    else:
        (np.savez if suffix == "npz" else np.save)(f"x.{suffix}", X)
    return f"x.{suffix}"


def parts(X, axis):
    """Uneven parts along the first axis that counts samples."""
    return np.split(X, [1], axis=int(axis % X.ndim == 0))


def in_shards(X, axis):
    for number, part in enumerate(parts(X, axis)):
        np.save(f"part{number}.npy", part)
    return "part*.npy"


SOURCES = {
    "array": lambda X, axis: X,
    "fortran": lambda X, axis: np.asfortranarray(X),
    "masked": lambda X, axis: np.ma.masked_array(X, False),
    "memmap": lambda X, axis: np.load(in_file("npy", X), mmap_mode="r"),
    "npy": lambda X, axis: in_file("npy", X),
    "fortran npy": lambda X, axis: in_file("npy", np.asfortranarray(X)),
    "npz": lambda X, axis: in_file("npz", X),
    "hdf5": lambda X, axis: isotrope.read(in_file("h5", X)),
    "shards": in_shards,
    "list": parts,
    "stream": lambda X, axis: iter(parts(X, axis)),
    "tensor": lambda X, axis: pytest.importorskip("torch").tensor(X),
    "dask": lambda X, axis: pytest.importorskip("dask.array").from_array(X, chunks=3),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS, ids=str)
def test_every_source_keeps_its_layout(rng, source, shape, axis):
    X = rng.normal(size=shape)
    model = isotrope.fit(SOURCES[source](X, axis), 3, axis=axis)
    assert (model.axis, model.n_features, model.n_samples) == (axis, 5, X.size // 5)
    data = isotrope.read(in_shards(X, axis), axis=axis) if source == "shards" else None
    expected = scores(X, axis, 3)
    assert_allclose(model.transform(data or SOURCES[source](X, axis)), expected, atol=1e-9)
    out = np.empty_like(expected)
    assert model.transform(data or SOURCES[source](X, axis), out=out) is out
    assert_allclose(out, expected, atol=1e-9)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(1, 4), min_size=2, max_size=4), st.integers(0, 3), st.integers(1, 30))
def test_blocks_of_any_size_hold_the_samples_in_order(shape, axis, size):
    X, axis = np.arange(float(np.prod(shape))).reshape(shape), axis % len(shape)
    blocks = list(isotrope.read(in_file("npy", X), axis=axis).blocks(size))
    assert max(len(block.values) for block in blocks) <= size
    assert_array_equal(np.vstack([block.values for block in blocks]), flat(X, axis))


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS, ids=str)
def test_a_saved_model_takes_other_sizes_there_and_back(rng, shape, axis):
    isotrope.fit(isotrope.Moments.of(rng.normal(size=shape), axis=axis), whiten="pca").save("model")
    model = isotrope.load("model")
    other = np.array(shape) + 2
    other[axis] = 5
    X = rng.normal(size=other)
    assert_allclose(model.inverse_transform(model.transform(X)), X)
    assert_allclose(model.reconstruct(X), X)
    assert_allclose(model.transform(flat(X, axis)[3]), flat(model.transform(X), axis)[3])
    small = model.derive(4)
    codes = small.transform(X, dtype="int4")
    assert codes.shape[axis] == 2
    assert small.inverse_transform(codes).shape == X.shape


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS, ids=str)
def test_gaps_and_outliers_follow_the_axis(rng, shape, axis):
    X = rng.normal(size=shape)
    X[X > 1.5] = np.nan
    model = isotrope.fit(X, 2, axis=axis, missing="iterative")
    plain = isotrope.fit(flat(X, axis), 2, missing="iterative")
    assert_allclose(flat(model.impute(X), axis), plain.impute(flat(X, axis)), atol=1e-6)
    assert_allclose(
        isotrope.outliers(model, X).t2, isotrope.outliers(plain, flat(X, axis)).t2, atol=1e-6
    )
    one = flat(X, axis)[3]
    assert_allclose(model.impute(one), plain.impute(one), atol=1e-6)
    assert_allclose(isotrope.outliers(model, one).q, isotrope.outliers(plain, one).q, atol=1e-6)


def test_a_square_recording_is_not_taken_for_rows(rng):
    X = rng.normal(size=(6, 6))
    assert_allclose(isotrope.fit(X, 2, axis=0).transform(X), scores(X, 0, 2), atol=1e-9)


def test_a_recording_may_arrive_one_moment_at_a_time(rng):
    X = rng.normal(size=(4, 20))
    assert_allclose(isotrope.fit(iter(X.T), 2, axis=0).transform(X), scores(X, 0, 2), atol=1e-9)


def test_a_sparse_matrix_with_features_first(rng):
    X = sparse.random_array((6, 50), density=0.3, rng=rng)
    assert_allclose(isotrope.fit(X, 2, axis=0).transform(X), scores(X.toarray(), 0, 2), atol=1e-9)


def test_a_mask_of_tokens_serves_as_weights(rng):
    X, mask = rng.normal(size=(4, 9, 5)), rng.random((4, 9)) < 0.7
    model = isotrope.fit(X, axis=-1, sample_weight=mask)
    assert_allclose(model.eigenvalues, reference_pca(X[mask]).eigenvalues)


def test_batches_of_different_lengths_fit_but_make_no_single_result(rng):
    batches = [rng.normal(size=(2, length, 5)) for length in (4, 7, 3)]
    model = isotrope.fit(iter(batches), axis=-1)
    rows = np.vstack([flat(batch, -1) for batch in batches])
    assert_allclose(model.eigenvalues, reference_pca(rows).eigenvalues)
    with pytest.raises(IsotropeError, match="each part by itself"):
        model.transform(batches)


def test_the_layer_compiles_with_an_axis(rng):
    torch = pytest.importorskip("torch")
    X = rng.normal(size=(3, 5, 4, 2))
    layer = isotrope.nn.Projection(isotrope.fit(X, 2, axis=1))
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    assert_allclose(compiled(torch.tensor(X)), scores(X, 1, 2), atol=1e-9)


def test_a_loader_of_feature_maps(rng):
    torch = pytest.importorskip("torch")
    X = rng.normal(size=(7, 5, 3, 4))
    loader = torch.utils.data.DataLoader([(x, 0) for x in torch.tensor(X)], batch_size=3)
    Z = isotrope.fit(loader, 2, axis=1).transform(loader)
    assert_allclose(Z.numpy(), scores(X, 1, 2), atol=1e-9)


def test_the_colours_of_images(rng):
    pixels = rng.integers(0, 256, (2, 6, 7, 3), np.uint8)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(f"{number}.png")
    model = isotrope.fit("*.png", 2, axis=-1)
    assert_allclose(model.transform("*.png"), scores(pixels, -1, 2), atol=1e-3)


@pytest.mark.parametrize(("shape", "axis"), [((1, 16, 1000, 1000), 1), ((16, 1000, 1000), 0)])
def test_the_input_is_not_copied(rng, shape, axis):
    X = rng.random(shape, np.float32)
    tracemalloc.start()
    isotrope.fit(X, 1, axis=axis).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize(("shape", "axis"), [*LAYOUTS, ((40, 5), 1)], ids=str)
def test_the_layer_and_onnx_follow_the_axis(rng, shape, axis):
    torch = pytest.importorskip("torch")
    X = rng.normal(size=shape).astype("f4")
    model = isotrope.fit(X, 3, axis=axis)
    layer, expected = isotrope.nn.Projection(model), scores(X, axis, 3)
    assert_allclose(layer(torch.tensor(X)), expected, atol=1e-4)
    assert_allclose(layer.inverse(layer(X)), model.reconstruct(X), atol=1e-4)
    isotrope.export(model, "model.onnx")
    twice = np.concatenate([X, X], int(axis == 0))
    (Z,) = onnx_session("model.onnx").run(None, {"input": twice})
    assert_allclose(Z, model.transform(twice), atol=1e-4)


@pytest.mark.parametrize(
    ("fitted", "axis"),
    [((30, 4), None), ((30, 3, 4), None), ((30, 4), 1), ((4, 30), 0), ((5, 6, 4), 2)],
    ids=str,
)
def test_the_layer_and_transform_take_the_same_shapes(rng, fitted, axis):
    pytest.importorskip("torch")
    model = isotrope.fit(rng.normal(size=fitted), 2, axis=axis)
    layer = isotrope.nn.Projection(model)
    for shape in [
        (4,),
        (3,),
        (3, 4),
        (4, 3),
        (4, 4),
        (2, 3, 4),
        (2, 4, 3),
        (5, 2, 3, 4),
        (0, 3, 4),
    ]:
        X = rng.normal(size=shape)
        try:
            expected = layer(X).numpy()
        except IsotropeError:
            with pytest.raises(IsotropeError):
                model.transform(X)
        else:
            assert_allclose(model.transform(X), expected, atol=1e-9, strict=True)


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 5, 50, 70), 1), *LAYOUTS[1:], ((5, 90, 70), 0)], ids=str
)
def test_files_go_to_files_in_their_layout(rng, shape, axis):
    X = rng.normal(size=shape)
    in_shards(X, axis)
    fitted = run(f"fit part*.npy --axis {axis} -o model")
    assert facts(fitted)["Features"] == f"5 (along axis {axis})"
    run("transform model part*.npy -o z.npy")
    assert_allclose(np.load("z.npy"), scores(X, axis, 5), atol=1e-8)
    run("inverse model z.npy -o back.npy")
    assert_allclose(np.load("back.npy"), X, atol=1e-9)
    run("transform model part*.npy -o z.csv")
    assert len(read_csv("z.csv")["pc1"]) == X.size // 5
    run("inverse model z.csv -o back.npy")
    assert_allclose(np.load("back.npy"), flat(X, axis), atol=1e-6)


def test_mistakes_are_named(rng):
    X = rng.normal(size=(4, 5, 6))
    for axis in (3, -4, "time", 1.0, True):
        with pytest.raises(IsotropeError, match="from -3 to 2"):
            isotrope.plan(X, axis=axis)
    with pytest.raises(IsotropeError, match="concatenate"):
        isotrope.fit([X, X], axis=1)
    with pytest.raises(IsotropeError, match="moments"):
        isotrope.fit(isotrope.Moments.of(X), axis=1)
    model = isotrope.fit(X, 2, axis=1)
    with pytest.raises(IsotropeError, match="along axis 1"):
        model.transform(X.transpose(0, 2, 1))
    with pytest.raises(IsotropeError, match=r"\(4, 2, 6\)"):
        model.transform(X, out=np.empty((4, 6, 2)))
    X[2, 3, 1] = np.nan
    with pytest.raises(IsotropeError, match=r"x.npy, index \[2, 3, 1\]"):
        isotrope.fit(in_file("npy", X), axis=1)
    Path("table.csv").write_text("a,b\n1,5\n4,2\n3,9\n")
    assert "--transpose" in refusal("fit table.csv --axis 0 -o model")


def test_an_axis_may_be_repeated_from_the_other_end(rng, tmp_path):
    np.save(tmp_path / "x.npy", rng.normal(size=(6, 5, 4)))
    assert isotrope.fit(isotrope.read(tmp_path / "x.npy", axis=-1), axis=2).n_samples == 30
