import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from isotrope import IsotropeError

X = np.random.default_rng(0).integers(0, 100, (50, 7))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_vecs(name, rows, code):
    records = (struct.pack(f"<i{len(row)}{code}", len(row), *row) for row in rows)
    Path(name).write_bytes(b"".join(records))


def save_bin(name, rows, code):
    Path(name).write_bytes(struct.pack(f"<II{rows.size}{code}", *rows.shape, *rows.flat))


def in_blocks(name, **options):
    return np.concatenate([block.values for block in isotrope.read(name, **options).blocks(8)])


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("a.fvecs", "f"),
        ("a.BVECS", "B"),
        ("a.ivecs", "i"),
        ("a.fbin", "f"),
        ("a.f16bin", "e"),
        ("a.u8bin", "B"),
        ("a.i8bin", "b"),
    ],
)
def test_benchmark_files_are_read_unless_cut_short(name, code):
    values = X + 150 if code == "B" else X - 50
    (save_bin if "bin" in name else save_vecs)(name, values, code)
    assert_array_equal(in_blocks(name), values)
    assert_array_equal(isotrope.read(name), values)
    whole = Path(name).read_bytes()
    for length in (0, 3, 9, len(whole) - 1):
        Path(name).write_bytes(whole[:length])
        with pytest.raises(IsotropeError, match=r"cut short|is empty"):
            isotrope.read(name)


@pytest.mark.parametrize(
    ("name", "code", "dtype"),
    [
        ("train-images-idx3-ubyte", 8, "u1"),
        ("train-images-idx3-ubyte.gz", 8, "u1"),
        ("t10k-images.idx3-ubyte", 8, "u1"),
        ("a.idx", 11, ">i2"),
        ("a.idx.gz", 13, ">f4"),
    ],
)
def test_idx_files_are_read_unless_cut_short(name, code, dtype):
    images = X[:, :6].reshape(50, 2, 3)
    whole = struct.pack(">xxBB3I", code, 3, *images.shape) + images.astype(dtype).tobytes()
    pack = gzip.compress if name.endswith(".gz") else bytes
    Path(name).write_bytes(pack(whole))
    assert_array_equal(isotrope.read(name), images)
    assert_allclose(isotrope.fit(name).mean.ravel(), X[:, :6].mean(axis=0), rtol=1e-6)
    for damaged in (pack(whole[:-1]), pack(whole)[:-1], pack(b"1,2\n3,4\n")):
        Path(name).write_bytes(damaged)
        with pytest.raises(IsotropeError, match="cut short"):
            isotrope.read(name)


def test_ragged_vectors_are_named_even_if_their_lengths_add_up():
    save_vecs("a.fvecs", [*X[:20], X[20, :6], [*X[21], 1], *X[22:]], "f")
    with pytest.raises(IsotropeError, match="row 20: the vector has 6 values, not 7"):
        isotrope.fit("a.fvecs")


def test_neighbours_are_not_joined_to_vectors():
    save_vecs("base.fvecs", X, "f")
    save_vecs("groundtruth.ivecs", X, "i")
    with pytest.raises(IsotropeError, match="different formats"):
        isotrope.read(".")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i8"])
def test_a_tensor_is_chosen_by_shape_or_by_key(dtype):
    tensors = {"ids": np.arange(50), "vectors": X.astype(dtype)}
    safetensors.numpy.save_file(tensors, "a.safetensors", {"made for": "isotrope"})
    assert_array_equal(in_blocks("a.safetensors"), X)
    assert_array_equal(in_blocks("a.safetensors", transpose=True), X.T)
    safetensors.numpy.save_file({**tensors, "other": X + 1}, "a.safetensors")
    assert_array_equal(in_blocks("a.safetensors", key="other"), X + 1)
    with pytest.raises(IsotropeError, match="key="):
        isotrope.read("a.safetensors")
    Path("a.safetensors").write_bytes(Path("a.safetensors").read_bytes()[:-1])
    with pytest.raises(IsotropeError, match="cut short"):
        isotrope.read("a.safetensors", key="other")


def test_the_rounding_of_bfloat16_is_not_taken_for_variance(rng):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    tensor = torch.tensor(rng.normal(size=(500, 3)) @ rng.normal(size=(3, 12))).bfloat16()
    save_file({"x": tensor}, "a.safetensors")
    assert_array_equal(in_blocks("a.safetensors"), tensor.float())
    assert isotrope.fit("a.safetensors", 1.0).n_components == 3


def test_vectors_are_told_apart_from_models_and_moments():
    Path("d").mkdir()
    for name in "ab":
        safetensors.numpy.save_file({"x": X}, f"d/{name}.safetensors")
    model = isotrope.fit(X)
    model.save("d/model.safetensors")
    assert isotrope.fit("d").n_samples == 100
    with pytest.raises(IsotropeError, match="isotrope model file, not rows"):
        isotrope.read("d/model.safetensors")
    with pytest.raises(IsotropeError, match="would be lost"):
        model.save("d/a.safetensors")
