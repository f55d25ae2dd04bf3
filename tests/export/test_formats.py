import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from isotrope import IsotropeError
from tests.cli.running import refusal, run
from tests.export.runtimes import FORMATS, applied, dense_module, onnx_session
from tests.support import gaussian


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def X(rng):
    return gaussian(rng, 200, 8, dtype=np.float32) + 1


@pytest.fixture
def model(X):
    return isotrope.fit(X, 4, whiten="pca")


def test_onnx_keeps_the_sample_shape_and_the_factors_of_a_wide_zca(rng, tmp_path):
    images = rng.random((6, 40, 40, 3), np.float32)
    model = isotrope.fit(images[:4], whiten="zca")
    isotrope.export(model, "model.onnx")
    pytest.importorskip("onnx").checker.check_model("model.onnx", full_check=True)
    assert (tmp_path / "model.onnx").stat().st_size < 1e6
    assert_allclose(applied("onnx", "model.onnx", images), model.transform(images), atol=1e-4)
    assert applied("onnx", "model.onnx", images[:0]).shape == (0, 40, 40, 3)


@pytest.mark.parametrize(
    ("dtype", "offset", "expected"),
    [("f8", 0, "float"), ("f4", 1e5, "float"), ("i8", 1e5, "float"), ("f8", 1e5, "double")],
)
def test_onnx_takes_float32_unless_that_would_lose_the_data(rng, dtype, offset, expected):
    X = (9 * gaussian(rng, 99, 4) + offset).astype(dtype)
    isotrope.export(isotrope.fit(X, whiten="pca"), "model.onnx")
    assert onnx_session("model.onnx").get_inputs()[0].type == f"tensor({expected})"


@pytest.mark.parametrize("missing", ["mean", "drop"])
def test_onnx_treats_missing_cells_as_the_model_does(X, missing):
    X[3, 2] = np.nan
    model = isotrope.fit(X, whiten="zca", center_rows=True, missing=missing)
    isotrope.export(model, "model.onnx")
    assert_allclose(applied("onnx", "model.onnx", X), model.transform(X), atol=1e-4)


def test_onnx_records_the_order_of_named_columns(rng):
    names = ["größe", 'a "b"', "c"]
    isotrope.export(isotrope.fit(pd.DataFrame(rng.random((9, 3)), columns=names)), "model.ONNX")
    metadata = onnx_session("model.ONNX").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["feature_names"]) == names


def test_a_faiss_index_finds_the_neighbours_of_the_transformed_rows(X, model):
    faiss = pytest.importorskip("faiss")
    isotrope.export(model, "model.faiss")
    index = faiss.IndexPreTransform(faiss.read_VectorTransform("model.faiss"), faiss.IndexFlatL2(4))
    index.add(X[10:])
    index = faiss.deserialize_index(faiss.serialize_index(index))
    Z = model.transform(X)
    distances = np.linalg.norm(Z[:10, None] - Z[10:], axis=2)
    assert_array_equal(index.search(X[:10], 3)[1], distances.argsort(axis=1)[:, :3])


def test_faiss_reverses_only_rotations_once_it_has_checked_the_matrix(X, model):
    faiss = pytest.importorskip("faiss")
    isotrope.export(model, "whitening.vt")
    isotrope.export(isotrope.fit(X), "rotation.vt")
    whitening, rotation = map(faiss.read_VectorTransform, ("whitening.vt", "rotation.vt"))
    whitening.set_is_orthonormal()
    rotation.set_is_orthonormal()
    assert_allclose(rotation.reverse_transform(rotation.apply(X)), X, atol=1e-5)
    with pytest.raises(RuntimeError, match="non-orthonormal"):
        whitening.reverse_transform(whitening.apply(X))


def test_a_sentence_transformer_keeps_the_module_through_saving(rng):
    package = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer.modules import BoW

    words = list("abcdefgh")
    sentences = [" ".join(rng.choice(words, 12)) for _ in range(50)]
    encoder = package.SentenceTransformer(modules=[BoW(words)], device="cpu")
    embeddings = encoder.encode(sentences)
    model = isotrope.fit(embeddings, 3, whiten="pca", normalize=True)
    isotrope.export(model, "reducer", "sentence-transformers")
    encoder.extend(package.SentenceTransformer("reducer", device="cpu", local_files_only=True))
    encoder.save("encoder", create_model_card=False)
    reloaded = package.SentenceTransformer("encoder", device="cpu", local_files_only=True)
    assert_allclose(reloaded.encode(sentences), model.transform(embeddings), atol=1e-4)


def test_both_recipes_for_a_bfloat16_encoder_keep_the_accuracy(rng):
    package, torch = pytest.importorskip("sentence_transformers"), pytest.importorskip("torch")
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    torch.manual_seed(0)
    bert = BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes))
    bert.bfloat16().save_pretrained("bert")
    BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained("bert")
    sentences = [" ".join(rng.choice(words[5:], 12)) for _ in range(50)]
    encoder = package.SentenceTransformer(modules=[Transformer("bert"), Pooling(16)], device="cpu")

    halves = encoder.encode(sentences, convert_to_tensor=True)
    assert halves.dtype == torch.bfloat16
    model = isotrope.fit(encoder.encode(sentences), 3, whiten="pca")
    expected = model.transform(halves.double())
    assert_allclose(isotrope.nn.Projection(model)(halves), expected, atol=1e-4)

    embeddings = encoder.float().encode(sentences)
    model = isotrope.fit(embeddings, 3, whiten="pca")
    isotrope.export(model, "reducer", "sentence-transformers")
    encoder.append(dense_module("reducer"))
    encoder.save("encoder", create_model_card=False)
    reloaded = package.SentenceTransformer("encoder", device="cpu", local_files_only=True)
    assert_allclose(reloaded.encode(sentences), model.transform(embeddings), atol=1e-4)


def test_an_empty_folder_is_filled(X, model, tmp_path):
    isotrope.export(model, ".", "sentence-transformers")
    assert {path.name for path in tmp_path.iterdir()} == {
        "config.json",
        "model.safetensors",
        "modules.json",
    }
    assert_allclose(applied("sentence-transformers", tmp_path, X), model.transform(X), atol=1e-4)


@pytest.mark.parametrize("format", FORMATS)
def test_the_command_writes_each_format(X, model, tmp_path, format):
    model.save("model.safetensors")
    assert "Wrote out." in run(f"export model.safetensors --to {format} -o out").stderr
    assert_allclose(applied(format, tmp_path / "out", X), model.transform(X), atol=1e-4)
    assert {path.name for path in tmp_path.iterdir()} == {"model.safetensors", "out"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o model.bin", "does not tell the format"),
        ("--to onnx -o model.safetensors", "model.safetensors"),
        ("--to faiss -o encoder", "is a folder"),
        ("--to sentence-transformers -o encoder", "not an empty folder"),
        ("--to sentence-transformers -o encoder/config.json", "not an empty folder"),
    ],
)
def test_a_refused_command_changes_nothing(model, tmp_path, arguments, message):
    model.save("model.safetensors")
    (tmp_path / "encoder").mkdir()
    (tmp_path / "encoder" / "config.json").write_text("{}")
    assert message in refusal(f"export model.safetensors {arguments}")


@pytest.mark.parametrize("format", FORMATS)
def test_a_missing_parent_folder_is_named(model, format):
    with pytest.raises(IsotropeError, match=r"Could not write absent[/\\]out"):
        isotrope.export(model, "absent/out", format)


def test_other_formats_and_other_objects_are_refused(X, model):
    with pytest.raises(IsotropeError, match="format is 'coreml'"):
        isotrope.export(model, "out", "coreml")
    with pytest.raises(IsotropeError, match="this Moments is neither"):
        isotrope.export(isotrope.Moments.of(X), "out.onnx")
