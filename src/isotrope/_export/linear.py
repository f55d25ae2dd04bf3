"""A model as y = A x + b in float32, which is all that faiss and sentence-transformers hold."""

import json

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from isotrope._api.map import Map
from isotrope._api.model import Model
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.wording import describe_bytes
from isotrope._export.check import TOLERANCE, ExportCheck
from isotrope._io.storage.atomic import atomic_folder, atomic_write
from isotrope._io.storage.location import StrPath, locate

_MOST_WEIGHTS = 1 << 28
# Newer releases have moved these classes, and still open them under their first names.
_MODULES = "sentence_transformers.models"


def write_dense_module(model: Model, transform: Map, path: StrPath) -> None:
    """Write a folder of modules. It holds plain files, so this needs no torch."""
    matrix, bias = matrix_and_bias(model, "sentence-transformers")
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
    places = {"Dense": ""}
    if transform.normalize:
        # One level down, so that Dense.load cannot take half of the map for the whole.
        places = {"Dense": "0_Dense", "Normalize": "1_Normalize"}
        files = {f"0_Dense/{name}": content for name, content in files.items()}
    modules = [
        {"idx": index, "name": str(index), "path": place, "type": f"{_MODULES}.{kind}"}
        for index, (kind, place) in enumerate(places.items())
    ]
    files["modules.json"] = json.dumps(modules, indent=2).encode()
    try:
        target = locate(path).resolve()
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise IsotropeError(
                f"{locate(path)} exists, and is not an empty folder. It was left as it is.",
                "Give the name of a new folder for the module.",
            )
        with atomic_folder(target) as drafts:
            for name, content in files.items():
                (drafts / name).parent.mkdir(exist_ok=True)
                with atomic_write(drafts / name) as file:
                    file.write(content)
    except OSError as error:
        raise IsotropeError(
            f"Could not write {locate(path)}: {error.strerror or error}. Nothing was replaced.",
            "Choose a place that exists, is writable and has room.",
        ) from error


def matrix_and_bias(
    model: Model, target: str, shift: NDArray[np.float32] | None = None
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the affine part as A (x − shift) + b, or say why `target` cannot hold it."""
    affine = model.forward.affine
    model.preprocess.refuse_empty(target)
    if model.preprocess.constants(target) is not None:
        raise IsotropeError(
            f"{target} cannot fill in missing cells, as this model does.",
            "Export to ONNX, which can, or fill the cells yourself and fit again without it.",
        )
    if (n_weights := affine.n_in * affine.n_out) > _MOST_WEIGHTS:
        raise IsotropeError(
            f"{target} needs this model as one {affine.n_out:,} × {affine.n_in:,} matrix of "
            f"{describe_bytes(4 * n_weights)}, and the limit is "
            f"{describe_bytes(4 * _MOST_WEIGHTS)}.",
            "Export to ONNX, which keeps ZCA in its two factors.",
            Remedy("Or fit again with fewer components and", whiten="pca"),
        )
    weights, bias = affine.folded(np.arange(affine.n_out))
    with np.errstate(all="ignore"):
        if shift is not None:
            bias += shift @ weights
        matrix, offsets = weights.astype(np.float32), bias.astype(np.float32)
    centre = 0 if shift is None else shift
    error = ExportCheck(model).error_of(lambda rows: (rows - centre) @ matrix + offsets)
    if error > TOLERANCE:
        raise _inaccurate(model, target, error, folded=shift is None)
    return np.ascontiguousarray(matrix.T), offsets


def _inaccurate(model: Model, target: str, error: float, *, folded: bool) -> IsotropeError:
    stats = model.spectrum.stats
    offsets = np.hypot(stats.column_means, stats.level_spread)
    is_offset = np.linalg.norm(offsets / stats.scale) > 3 * np.linalg.norm(stats.std / stats.scale)
    is_ordinary = 1e-15 < np.hypot(offsets, stats.std).max() < 1e15
    if np.isinf(error) and not is_ordinary:
        cause = "its values lie outside that type's range"
        remedy = "bring the data nearer to 1 and fit again"
    elif is_offset and np.isfinite(error):
        cause = f"its mean is too large{' to be folded into a bias' * folded}"
        offset = "each row's mean" if model.options.center_rows else "the offset"
        remedy = f"subtract {offset} from the data, for a new fit and for serving"
        if folded and target == "faiss" and not model.options.center_rows:
            remedy += '. The format "faiss-index" subtracts the mean first'
        if model.whiten:
            remedy += ". A fit with a larger eps also has a lower error"
    else:
        cause = "the gains of its smallest components are too large"
        remedy = "fit again with fewer components or a larger eps"
    if np.isfinite(error):
        cause += f" (errors could reach {error:.1e}, and the limit is {TOLERANCE:.0e})"
    return IsotropeError(
        f"{target} computes in float32, which cannot hold this model: {cause}.",
        f"Export to ONNX, which can compute in float64, or {remedy}.",
    )
