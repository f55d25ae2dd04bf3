"""Write a model's transform in a form that another runtime applies."""

from collections.abc import Callable
from typing import Literal

from isotrope._api.map import Map
from isotrope._api.model import Model, as_model
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import DTYPES, Dtype, check_choice
from isotrope._export.faiss import write_index, write_transform
from isotrope._export.linear import write_dense_module
from isotrope._export.onnx import write_onnx
from isotrope._io.storage.location import StrPath, locate

Format = Literal["onnx", "faiss", "faiss-index", "sentence-transformers"]

# Each format's writer, and the types that it can give.
_FORMATS: dict[Format, tuple[Callable[[Model, Map, StrPath], object], tuple[Dtype, ...]]] = {
    "onnx": (write_onnx, ("float32", "float16", "int8", "int4", "bit")),
    "faiss": (write_transform, ("float32",)),
    "faiss-index": (write_index, DTYPES),
    "sentence-transformers": (write_dense_module, ("float32",)),
}
_SUFFIXES: dict[str, Format] = {
    ".onnx": "onnx",
    ".faiss": "faiss",
    ".vt": "faiss",
    ".index": "faiss-index",
}


def export(
    model: Model,
    path: StrPath,
    format: Format | None = None,
    *,
    dtype: Dtype | None = None,
    metric: Literal["dot", "euclidean"] | None = None,
) -> None:
    """Write `model.transform` for ONNX, faiss or sentence-transformers.

    On data like the training data, the export's outputs are within 1e-4 of the model's, in units
    of the largest output's spread. Nothing appears at `path` until it is complete.

    Parameters
    ----------
    model : Model
        Or a fitted estimator.
    path : path
        A file, or for sentence-transformers a folder that is new or empty.
    format : {"onnx", "faiss", "faiss-index", "sentence-transformers"}, optional
        "faiss" is one linear transform, and "faiss-index" an empty index behind every step. It can
        be left out where `path` ends in .onnx, in .faiss or .vt, or in .index.
    dtype : {"float32", "float16", "int8", "int4", "bit", "pq"}, optional
        As in `Model.transform`: what ONNX outputs, or what the faiss index stores.
    metric : {"dot", "euclidean"}, optional
        How the faiss index compares outputs other than bits. By default, by dot product if they
        have unit length or are not centred.

    Raises
    ------
    IsotropeError
        If the format cannot hold this model accurately.
    """
    model = as_model(model, "export")
    check_choice("metric", metric, (None, "dot", "euclidean"))
    format, transform = format_for(path, format), model.encoder(dtype)
    write, types = _FORMATS[format]
    if transform.codes and transform.codes[0] not in types:
        raise IsotropeError(
            f"The format {format} gives {', '.join(types)}, not {transform.codes[0]}.",
            Remedy("Encode with model.transform instead, or leave out", dtype=...),
            Remedy("Or export an index, which holds every type, with", format="faiss-index"),
        )
    if metric is None:
        write(model, transform, path)
    elif format == "faiss-index":
        write_index(model, transform, path, metric)
    else:
        raise IsotropeError("Only a faiss index has a metric.", Remedy("Leave out", metric=...))


def format_for(path: StrPath, format: Format | None) -> Format:
    """Return the format that was asked for, or else the one that the suffix names."""
    if format is None and (format := _SUFFIXES.get(locate(path).suffix.lower())) is None:
        remedy = f"End it in .onnx, .faiss or .index, or choose {', '.join(_FORMATS)} with"
        raise IsotropeError(
            f"The name {locate(path)} does not tell the format.", Remedy(remedy, format=...)
        )
    check_choice("format", format, tuple(_FORMATS))
    return format
