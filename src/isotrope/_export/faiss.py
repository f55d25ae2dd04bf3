"""A model as a faiss transform, or as an index with every step in front of it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._api.map import Map
from isotrope._api.model import Model
from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError, Remedy, import_extra
from isotrope._core.quantise import code_bytes
from isotrope._core.rows import FEATURES_ONLY, Block, Rows
from isotrope._export.linear import matrix_and_bias
from isotrope._io.matching import matched
from isotrope._io.storage.atomic import atomic_write
from isotrope._io.storage.location import StrPath


def write_transform(model: Model, transform: Map, path: StrPath) -> None:
    """Write a `LinearTransform`, for `faiss.read_VectorTransform`."""
    faiss = import_extra("faiss", extra="faiss", purpose="Exporting to faiss")
    if transform.normalize:
        raise IsotropeError(
            "A faiss transform is one matrix, and cannot also give unit length.",
            Remedy("Export an index, which holds every step, with", format="faiss-index"),
        )
    linear = _linear(faiss, *matrix_and_bias(model, "faiss"))
    with atomic_write(path, "faiss") as file:
        faiss.write_VectorTransform(linear, faiss.PyCallbackIOWriter(file.write))


def write_index(
    model: Model,
    transform: Map,
    path: StrPath,
    metric: str | None = None,
    rows: Rows | None = None,
    memory: int | None = None,
) -> int:
    """Write an `IndexPreTransform` for `faiss.read_index`, and return how many `rows` it holds."""
    faiss = import_extra("faiss", extra="faiss", purpose="Exporting to faiss")
    dtype = transform.codes[0] if transform.codes else "float32"
    with np.errstate(over="ignore"):
        shift = model.mean.astype(np.float32)
    matrix, bias = matrix_and_bias(model, "faiss", shift)
    # Centring keeps distances and changes dot products.
    by_dot = metric == "dot" if metric else transform.normalize or not model.options.center
    kind = faiss.METRIC_INNER_PRODUCT if by_dot or dtype == "bit" else faiss.METRIC_L2
    if dtype in ("bit", "pq"):
        groups, codewords = _codebooks(model, len(matrix), dtype)
        matrix, bias = np.pad(matrix, [(0, 1), (0, 0)])[groups], np.pad(bias, (0, 1))[groups]
        store = faiss.IndexPQ(len(groups), len(codewords), 8, kind)
        faiss.copy_array_to_vector(codewords.astype(np.float32).ravel(), store.pq.centroids)
    else:
        store = _scalar_store(faiss, model, len(matrix), dtype, kind)
    store.is_trained = True
    if rows is not None:
        _fill(store, transform, rows, int(model.n_samples), memory)
    index = faiss.IndexPreTransform(store)
    # faiss finds signs by the distance to ±1, which loses them in outputs of a very different size.
    if transform.normalize or dtype == "bit":
        index.prepend_transform(faiss.NormalizationTransform(len(matrix)))
    index.prepend_transform(_linear(faiss, matrix, bias))
    if shift.any():
        centring = faiss.CenteringTransform(len(shift))
        faiss.copy_array_to_vector(shift, centring.mean)
        centring.is_trained = True
        index.prepend_transform(centring)
    with atomic_write(path, "faiss" if rows is None else "data") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
    return int(index.ntotal)


def _fill(store: Any, transform: Map, rows: Rows, expected: int, memory: int | None) -> None:
    def add(block: Block) -> None:
        codes = np.ascontiguousarray(block.values).view(np.uint8)
        # faiss counts 8-bit levels from 0.
        store.add_sa_codes(codes ^ 128 if block.values.dtype == np.int8 else codes)

    # This reserves the room, so that the codes are not copied as they grow.
    store.codes.resize(expected * store.code_size)
    transform.stream(matched(rows.with_columns(FEATURES_ONLY), transform.source), add, memory)


def _linear(faiss: Any, matrix: Any, bias: Any) -> Any:
    # Without the third argument, faiss ignores the bias.
    linear = faiss.LinearTransform(matrix.shape[1], matrix.shape[0], True)
    faiss.copy_array_to_vector(matrix.ravel(), linear.A)
    faiss.copy_array_to_vector(bias, linear.b)
    linear.is_trained = True
    return linear


def _codebooks(model: Model, k: int, dtype: str) -> tuple[NDArray[np.intp], Floats]:
    """Return the outputs in the order of their bytes, with k for padding, and the codewords.

    Bits are a product quantiser whose codewords are ±1, so they are scored with a float query.
    """
    if dtype == "pq":
        return model.levels.pq.groups.ravel(), model.levels.pq.codewords
    groups = np.arange(8 * code_bytes("bit", k)).clip(max=k)
    signs = 2.0 * (np.arange(256)[:, None] >> np.arange(8) & 1) - 1
    return groups, signs * (groups < k).reshape(-1, 1, 8)


def _scalar_store(faiss: Any, model: Model, k: int, dtype: str, metric: int) -> Any:
    """Return an index of k outputs of this type, with the model's levels."""
    if dtype == "float32":
        return faiss.IndexFlat(k, metric)
    kinds, levels = faiss.ScalarQuantizer, model.levels
    # faiss takes the start of the first level, and the distance to the start of the last.
    kind, ranges = {
        "float16": (kinds.QT_fp16, []),
        "int8": (kinds.QT_8bit_uniform, [-128.5 * levels.int8_step, 255 * levels.int8_step]),
        "int4": (kinds.QT_4bit, [*levels.int4_start, *(15 * levels.int4_step)]),
    }[dtype]
    store = faiss.IndexScalarQuantizer(k, kind, metric)
    faiss.copy_array_to_vector(np.array(ranges, np.float32), store.sq.trained)
    return store
