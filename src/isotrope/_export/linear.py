"""A model as y = A x + b in float32, for the formats that hold nothing else."""

import numpy as np
from numpy.typing import NDArray

from isotrope._errors import IsotropeError
from isotrope._export.rehearsal import TOLERANCE, Rehearsal
from isotrope._model import Model
from isotrope._wording import describe_bytes

_MOST_WEIGHTS = 1 << 28


def matrix_and_bias(model: Model, target: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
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
    basis = model.spectrum.basis
    offsets = np.hypot(basis.column_means, basis.level_spread)
    is_offset = np.linalg.norm(offsets / basis.scale) > 3 * np.linalg.norm(basis.std / basis.scale)
    is_ordinary = 1e-15 < np.hypot(offsets, basis.std).max() < 1e15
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
