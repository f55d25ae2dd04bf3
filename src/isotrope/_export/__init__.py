"""Write a model's transform in a form that another runtime applies."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from isotrope._api.model import Model, check_model
from isotrope._base.atomic import StrPath
from isotrope._base.errors import IsotropeError
from isotrope._base.options import check_choice
from isotrope._export.linear import write_dense_module, write_faiss
from isotrope._export.onnx import write_onnx

__all__ = ["Format", "export", "format_for"]

Format = Literal["onnx", "faiss", "sentence-transformers"]

_WRITERS: dict[Format, Callable[[Model, StrPath], None]] = {
    "onnx": write_onnx,
    "faiss": write_faiss,
    "sentence-transformers": write_dense_module,
}
_SUFFIXES: dict[str, Format] = {".onnx": "onnx", ".faiss": "faiss", ".vt": "faiss"}


def export(model: Model, path: StrPath, format: Format | None = None) -> None:
    """Write `model.transform` for ONNX, faiss or sentence-transformers.

    On data like the training data, the export's outputs are within 1e-4 of the model's, in units
    of the largest output's spread. Nothing appears at `path` until it is complete.

    Parameters
    ----------
    model : Model
        For an estimator, its `model_`.
    path : path
        A file, or for sentence-transformers a folder that is new or empty.
    format : {"onnx", "faiss", "sentence-transformers"}, optional
        It can be left out where `path` ends in .onnx, or in .faiss or .vt.

    Raises
    ------
    IsotropeError
        If the format cannot hold this model accurately.
    """
    check_model(model, "export")
    _WRITERS[format_for(path, format)](model, path)


def format_for(path: StrPath, format: Format | None) -> Format:
    """Return the format that was asked for, or else the one that the suffix names."""
    if format is not None:
        check_choice("format", format, tuple(_WRITERS))
        return format
    if (suffix := Path(path).suffix.lower()) not in _SUFFIXES:
        raise IsotropeError(
            f"The name {path} does not tell the format.\nEnd it in .onnx or .faiss, or set format "
            "(--to) to onnx, faiss or sentence-transformers."
        )
    return _SUFFIXES[suffix]
