"""Export a model, and apply the export in its real runtime."""

import os

import numpy as np
import pytest

import isotrope

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

FORMATS = ["onnx", "faiss", "sentence-transformers"]


def onnx_session(path):
    return pytest.importorskip("onnxruntime").InferenceSession(str(path))


def dense_module(path):
    return pytest.importorskip("sentence_transformers.base.modules").Dense.load(str(path))


def applied(format, path, X):
    if format == "onnx":
        session = onnx_session(path)
        dtype = {"tensor(float)": "f4", "tensor(double)": "f8"}[session.get_inputs()[0].type]
        return session.run(["output"], {"input": X.astype(dtype)})[0]
    flat = X.reshape(len(X), -1).astype(np.float32)
    if format == "faiss":
        return pytest.importorskip("faiss").read_VectorTransform(str(path)).apply(flat)
    features = {"sentence_embedding": pytest.importorskip("torch").from_numpy(flat)}
    return dense_module(path)(features)["sentence_embedding"].detach().numpy()


def error_of_export(model, X, format, folder):
    """The largest difference between the export and the model."""
    isotrope.export(model, folder / "exported", format)
    expected = model.transform(X)
    return np.abs(applied(format, folder / "exported", X).reshape(expected.shape) - expected).max()
