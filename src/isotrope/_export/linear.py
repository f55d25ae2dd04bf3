"""A model as y = A x + b in float32, which is all that faiss and sentence-transformers hold."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from isotrope._api.model import Model
from isotrope._base.atomic import StrPath, atomic_write, draft_folder, sync_folder
from isotrope._base.errors import IsotropeError, import_extra
from isotrope._base.wording import describe_bytes
from isotrope._export.rehearsal import TOLERANCE, Rehearsal

_MOST_WEIGHTS = 1 << 28


def write_faiss(model: Model, path: StrPath) -> None:
    """Write a `LinearTransform`, for `faiss.read_VectorTransform`."""
    faiss = import_extra("faiss", extra="faiss", purpose="Exporting to faiss")
    matrix, bias = _matrix_and_bias(model, "faiss")
    n_out, n_in = matrix.shape
    # Without the third argument, faiss ignores the bias.
    transform = faiss.LinearTransform(n_in, n_out, True)
    faiss.copy_array_to_vector(matrix.ravel(), transform.A)
    faiss.copy_array_to_vector(bias, transform.b)
    transform.is_trained = True
    writer = faiss.VectorIOWriter()
    faiss.write_VectorTransform(transform, writer)
    with atomic_write(path, "faiss") as file:
        file.write(faiss.vector_to_array(writer.data))


def write_dense_module(model: Model, path: StrPath) -> None:
    """Write a folder for `Dense.load`. It is two plain files, so this needs no torch."""
    matrix, bias = _matrix_and_bias(model, "sentence-transformers")
    config = {
        "in_features": matrix.shape[1],
        "out_features": matrix.shape[0],
        "bias": True,
        # Unless told otherwise, Dense applies tanh.
        "activation_function": "torch.nn.modules.linear.Identity",
    }
    files = {
        "config.json": json.dumps(config, indent=2).encode(),
        "model.safetensors": safetensors.numpy.save({"linear.weight": matrix, "linear.bias": bias}),
    }
    try:
        _write_folder(path, files)
    except OSError as error:
        raise IsotropeError(
            f"Could not write {path}: {error.strerror or error}.\n"
            "Nothing was replaced. Choose a place that exists, is writable and has room."
        ) from error


def _write_folder(path: StrPath, files: dict[str, bytes]) -> None:
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise IsotropeError(
            f"{path} exists, and is not an empty folder. It was left as it is.\n"
            "Give the name of a new folder for the module."
        )
    with draft_folder(target if target.exists() else target.parent) as scratch:
        draft = scratch / "module"
        draft.mkdir()
        for name, content in files.items():
            with atomic_write(draft / name) as file:
                file.write(content)
        if target.exists():
            # The user's own folder stays, with its permissions; it may be the working directory.
            for name in files:
                (draft / name).rename(target / name)
        else:
            draft.rename(target)
    sync_folder(scratch.parent)


def _matrix_and_bias(model: Model, target: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return A, of shape (outputs, inputs), and b, or say why `target` cannot hold the model."""
    affine = model.forward.affine
    if model.options.missing == "mean":
        raise IsotropeError(
            f'{target} cannot fill in missing cells, as this model does (missing="mean").\n'
            "Export to ONNX, which can, or fill the cells yourself and fit again without it."
        )
    if (n_weights := affine.n_in * affine.n_out) > _MOST_WEIGHTS:
        raise IsotropeError(
            f"{target} needs this model as one {affine.n_out:,} × {affine.n_in:,} matrix of "
            f"{describe_bytes(4 * n_weights)}, and the limit is "
            f"{describe_bytes(4 * _MOST_WEIGHTS)}.\nExport to ONNX, which keeps ZCA in its two "
            'factors, or fit again with fewer components and whiten="pca".'
        )
    weights, bias = affine.folded(np.arange(affine.n_out))
    if (error := Rehearsal(model).error_of_matrix(weights, bias)) > TOLERANCE:
        raise _inaccurate(model, target, error)
    return np.ascontiguousarray(weights.T, np.float32), bias.astype(np.float32)


def _inaccurate(model: Model, target: str, error: float) -> IsotropeError:
    stats = model.spectrum.stats
    offsets = np.hypot(stats.column_means, stats.level_spread)
    is_offset = np.linalg.norm(offsets / stats.scale) > 3 * np.linalg.norm(stats.std / stats.scale)
    is_ordinary = 1e-15 < np.hypot(offsets, stats.std).max() < 1e15
    if np.isinf(error) and not is_ordinary:
        cause = "its values lie outside that type's range"
        remedy = "bring the data nearer to 1 and fit again"
    elif is_offset and np.isfinite(error):
        cause = "its mean is too large to be folded into a bias"
        offset = "each row's mean" if model.options.center_rows else "the offset"
        remedy = f"subtract {offset} from the data, for a new fit and for serving"
        if model.whiten:
            remedy += ". A fit with a larger eps also has a lower error"
    else:
        cause = "the gains of its smallest components are too large"
        remedy = "fit again with fewer components or a larger eps"
    if np.isfinite(error):
        cause += f" (errors could reach {error:.1e}, and the limit is {TOLERANCE:.0e})"
    return IsotropeError(
        f"{target} computes in float32, which cannot hold this model: {cause}.\n"
        f"Export to ONNX, which can compute in float64, or {remedy}."
    )
