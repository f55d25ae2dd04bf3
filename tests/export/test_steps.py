"""Unit length and quantised types in each runtime."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from isotrope import IsotropeError
from tests.export.runtimes import FORMATS, applied, error_of_export
from tests.support import gaussian

faiss = pytest.importorskip("faiss")

DTYPES = ["float32", "float16", "int8", "int4", "bit"]


@pytest.fixture
def X(rng):
    return gaussian(rng, 300, 24, dtype=np.float32) + 1


@pytest.fixture
def model(X):
    return isotrope.fit(X, 13, rotate="random", normalize=True)


def assert_same_codes(actual, expected):
    """Rounding may move a rare value into the next level."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind == "f":
        assert_allclose(actual, expected, atol=max(1e-5, np.finfo(expected.dtype).eps))
    else:
        assert np.count_nonzero(actual != expected) <= 2


def index_of(model, folder, **options):
    isotrope.export(model, folder / "model.index", **options)
    return faiss.read_index(str(folder / "model.index"))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("offset", [0, 1e4])
def test_onnx_gives_the_codes(X, tmp_path, dtype, offset):
    X = X.astype(np.float64) + offset if offset else X
    model = isotrope.fit(X, 13, rotate="random", normalize=True)
    isotrope.export(model, tmp_path / "model.onnx", dtype=dtype)
    rows = np.vstack([X, model.mean.astype(X.dtype)])
    codes = applied("onnx", tmp_path / "model.onnx", rows)
    assert_same_codes(codes, model.transform(rows, dtype=dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options", [{"normalize": True}, {"center": False}, {"center_rows": True}], ids=str
)
def test_a_faiss_index_stores_our_codes(X, tmp_path, dtype, options):
    model = isotrope.fit(X, 13, rotate="random", **options)
    index, expected = index_of(model, tmp_path, dtype=dtype), model.transform(X, dtype=dtype)
    assert (index.ntotal, index.is_trained) == (0, True)
    index.add(X)
    stored = faiss.vector_to_array(faiss.downcast_index(index.index).codes)
    stored = stored ^ 128 if dtype == "int8" else stored
    assert_same_codes(stored.view(expected.dtype).reshape(len(X), -1), expected)


def test_faiss_decodes_our_int4_as_we_do(X, tmp_path):
    model = isotrope.fit(X, 13)
    index, codes = index_of(model, tmp_path, dtype="int4"), model.transform(X, dtype="int4")
    decoded = faiss.downcast_index(index.index).sa_decode(codes)
    assert_allclose(decoded, model.transform(model.inverse_transform(codes)), atol=1e-5)


def test_our_bits_are_searched_by_a_binary_index(model, X):
    codes, signs = model.transform(X, dtype="bit"), model.transform(X) > 0
    index = faiss.IndexBinaryFlat(16)
    index.add(codes)
    distances, found = index.search(codes, 5)
    assert_array_equal(distances, (signs[:, None] != signs[found]).sum(axis=2))


@pytest.mark.parametrize(
    ("options", "metric", "by_dot"),
    [({}, None, False), ({}, "dot", True), ({"center": False}, None, True)],
)
def test_the_index_searches_by_its_metric(X, tmp_path, options, metric, by_dot):
    model = isotrope.fit(X, 5, **options)
    index, Z = index_of(model, tmp_path, metric=metric), model.transform(X)
    index.add(X)
    scores, _ = index.search(X[:9], 1)
    expected = (Z[:9] @ Z.T).max(axis=1) if by_dot else 0
    assert_allclose(scores[:, 0], expected, atol=1e-3)


def test_an_index_subtracts_a_mean_that_a_bias_cannot_hold(X, tmp_path):
    model = isotrope.fit(X + 1e4, whiten="pca")
    index = index_of(model, tmp_path)
    assert_allclose(index.sa_encode(X + 1e4).view("f4"), model.transform(X + 1e4), atol=1e-4)


def test_only_an_empty_index_is_replaced(model, X, tmp_path):
    index_of(model, tmp_path)
    index = index_of(model, tmp_path, dtype="bit")
    index.add(X)
    faiss.write_index(index, str(tmp_path / "model.index"))
    with pytest.raises(IsotropeError, match="would be lost"):
        index_of(model, tmp_path)


@pytest.mark.parametrize("normalize", [False, True])
def test_sentence_transformers_loads_every_step(model, X, tmp_path, normalize):
    torch, package = pytest.importorskip("torch"), pytest.importorskip("sentence_transformers")
    model = model.derive(normalize=normalize)
    isotrope.export(model, tmp_path, "sentence-transformers")
    steps = package.SentenceTransformer(str(tmp_path), device="cpu", local_files_only=True)
    features = {"sentence_embedding": torch.from_numpy(X)}
    outputs = torch.nn.Sequential(*steps)(features)["sentence_embedding"]
    assert_allclose(outputs.detach(), model.transform(X), atol=1e-5)
    assert (tmp_path / "model.safetensors").exists() != normalize


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("faiss", {}, "unit length.\n.*faiss-index"),
        ("faiss", {"dtype": "int8"}, "not int8"),
        ("sentence-transformers", {"dtype": "bit"}, "not bit"),
        ("onnx", {"metric": "dot"}, "Only a faiss index"),
    ],
)
def test_a_format_without_a_step_refuses(model, tmp_path, format, options, message):
    with pytest.raises(IsotropeError, match=message):
        isotrope.export(model, tmp_path / "exported", format, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("rotate", ["varimax", "promax"])
@pytest.mark.parametrize("whiten", [None, "pca"])
def test_rotated_models_export(X, tmp_path, format, rotate, whiten):
    model = isotrope.fit(X, 5, rotate=rotate, whiten=whiten, scale="std")
    assert error_of_export(model, X, format, tmp_path) < 1e-4


def test_zeros_fill_missing_cells_in_onnx_and_the_other_formats_refuse(X, tmp_path):
    X[::7, 3] = np.nan
    model = isotrope.fit(X, 5, missing="zero")
    isotrope.export(model, tmp_path / "model.onnx")
    expected = isotrope.fit(np.nan_to_num(X), 5).transform(np.nan_to_num(X))
    assert_allclose(applied("onnx", tmp_path / "model.onnx", X), expected, atol=1e-4)
    for format in ("faiss", "faiss-index", "sentence-transformers"):
        with pytest.raises(IsotropeError, match="cannot fill in"):
            isotrope.export(model, tmp_path / "other", format)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_faiss_finds_our_bits_in_any_unit(X, tmp_path, unit):
    model = isotrope.fit(unit * X, 13)
    codes = index_of(model, tmp_path, dtype="bit").sa_encode(unit * X)
    assert_same_codes(codes, model.transform(unit * X, dtype="bit"))
