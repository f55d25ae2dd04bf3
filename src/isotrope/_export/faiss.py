"""A model as a faiss transform, or as an empty index with every step in front of it."""

from typing import Any

import numpy as np

from isotrope._api.map import Map
from isotrope._api.model import Model
from isotrope._base.errors import IsotropeError, import_extra
from isotrope._export.linear import matrix_and_bias, refuse_codes
from isotrope._io.storage.atomic import atomic_write
from isotrope._io.storage.location import StrPath


def write_transform(model: Model, transform: Map, path: StrPath) -> None:
    """Write a `LinearTransform`, for `faiss.read_VectorTransform`."""
    faiss = import_extra("faiss", extra="faiss", purpose="Exporting to faiss")
    remedy = 'Export with the format "faiss-index" (--to faiss-index), which holds every step.'
    refuse_codes(transform, "A faiss transform", remedy)
    if transform.normalize:
        raise IsotropeError(
            f"A faiss transform is one matrix, and cannot also give unit length.\n{remedy}"
        )
    linear = _linear(faiss, *matrix_and_bias(model, "faiss"))
    _write(faiss, faiss.write_VectorTransform, linear, path)


def write_index(model: Model, transform: Map, path: StrPath, metric: str | None = None) -> None:
    """Write an `IndexPreTransform`, for `faiss.read_index`."""
    faiss = import_extra("faiss", extra="faiss", purpose="Exporting to faiss")
    with np.errstate(over="ignore"):
        shift = model.mean.astype(np.float32)
    linear = _linear(faiss, *matrix_and_bias(model, "faiss", shift))
    # Centring keeps distances and changes dot products.
    by_dot = metric == "dot" if metric else transform.normalize or not model.options.center
    store = _store(faiss, transform, faiss.METRIC_INNER_PRODUCT if by_dot else faiss.METRIC_L2)
    index = faiss.IndexPreTransform(store)
    if transform.normalize:
        index.prepend_transform(faiss.NormalizationTransform(linear.d_out))
    index.prepend_transform(linear)
    if shift.any():
        centring = faiss.CenteringTransform(linear.d_in)
        faiss.copy_array_to_vector(shift, centring.mean)
        centring.is_trained = True
        index.prepend_transform(centring)
    _write(faiss, faiss.write_index, index, path)


def _linear(faiss: Any, matrix: Any, bias: Any) -> Any:
    # Without the third argument, faiss ignores the bias.
    linear = faiss.LinearTransform(matrix.shape[1], matrix.shape[0], True)
    faiss.copy_array_to_vector(matrix.ravel(), linear.A)
    faiss.copy_array_to_vector(bias, linear.b)
    linear.is_trained = True
    return linear


def _store(faiss: Any, transform: Map, metric: int) -> Any:
    """Return an index that keeps the map's type of output, and is trained to its levels."""
    k, kinds = transform.affine.n_out, faiss.ScalarQuantizer
    if transform.codes is None or transform.codes[0] == "float32":
        return faiss.IndexFlat(k, metric)
    dtype, levels = transform.codes
    if dtype == "bit":
        # With no rotation or thresholds of its own, it keeps the signs and compares them.
        return faiss.IndexLSH(k, k, False, False)
    # faiss takes the start of the first level, and the distance to the start of the last.
    kind, ranges = {
        "float16": (kinds.QT_fp16, []),
        "int8": (kinds.QT_8bit_uniform, [-128.5 * levels.int8_step, 255 * levels.int8_step]),
        "int4": (kinds.QT_4bit, [*levels.int4_start, *(15 * levels.int4_step)]),
    }[dtype]
    store = faiss.IndexScalarQuantizer(k, kind, metric)
    faiss.copy_array_to_vector(np.array(ranges, np.float32), store.sq.trained)
    store.is_trained = True
    return store


def _write(faiss: Any, serialise: Any, value: Any, path: StrPath) -> None:
    writer = faiss.VectorIOWriter()
    serialise(value, writer)
    with atomic_write(path, "faiss") as file:
        file.write(faiss.vector_to_array(writer.data))
