"""An ONNX graph that follows the formula of `Affine` term by term, and the steps after it."""

import json
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from isotrope._api.map import Map
from isotrope._api.model import Model
from isotrope._backends.affine import Affine
from isotrope._base.errors import IsotropeError, Remedy, import_extra
from isotrope._base.layout import Layout
from isotrope._base.options import Dtype
from isotrope._base.wording import describe_bytes
from isotrope._core.quantise import BITS, Levels, code_bytes
from isotrope._export.check import TOLERANCE, ExportCheck
from isotrope._io.storage.atomic import atomic_write
from isotrope._io.storage.location import StrPath

# The onnx package's defaults are newer than runtimes accept.
_OPSET, _IR_VERSION = 17, 8
# Protocol buffers end at 2 GiB. This leaves room for the vectors and names.
_MOST_BYTES = 2_000_000_000


def write_onnx(model: Model, transform: Map, path: StrPath) -> None:
    onnx = import_extra("onnx", extra="onnx", purpose="Exporting to ONNX")
    if transform.codes and transform.codes[0] == "pq":
        raise IsotropeError(
            "An ONNX graph cannot give pq codes.", Remedy("Use", format="faiss-index")
        )
    means = model.preprocess.constants("An ONNX graph")
    affine = transform.affine
    _check_size(affine, np.float32)
    outer, working = _types(model, affine)
    _check_size(affine, working)

    graph = _Graph(onnx)
    order = _features_last(transform.source)
    given = graph.transposed("input", order)
    x = graph.add("Reshape", given, graph.constant([-1, affine.n_in], np.int64))
    if means is not None:
        fills = graph.constant(means, outer)
        x = graph.add("Where", graph.add("IsNaN", x), fills, x)
    y = _add_affine(graph, graph.cast(x, outer, working), affine.rounded_for(working), working)
    if transform.normalize:
        y = _add_unit_length(graph, y, affine.output_at_shift(working), working)
    if (blank := transform.blank_row()) is not None:
        y = graph.add("Add", y, graph.constant(blank, working))
    if transform.codes and BITS[transform.codes[0]] <= 8:
        y = _add_codes(graph, y, *transform.codes, working)
    counts = graph.add("Shape", given, end=len(order) - len(transform.source.shape))
    shape = graph.add("Concat", counts, graph.constant(transform.target.shape, np.int64), axis=0)
    y = graph.cast(y, working, transform.output_type(np.dtype(outer)))
    y = graph.transposed(graph.add("Reshape", y, shape, allowzero=1), np.argsort(order).tolist())
    graph.add("Identity", y, output="output")
    with atomic_write(path, "onnx") as file:
        file.write(graph.serialised(transform, np.dtype(outer)))


def _declared_shape(layout: Layout) -> list[int | str]:
    """Return the shape of a batch, with a name for each size that is free."""
    if layout.axis is None or layout.ndim is None:
        return ["batch", *layout.shape]
    shape: list[int | str] = [f"axis{axis}" if axis else "batch" for axis in range(layout.ndim)]
    shape[layout.axis] = layout.size
    return shape


def _features_last(layout: Layout) -> list[int]:
    shape = _declared_shape(layout)
    return sorted(range(len(shape)), key=lambda axis: isinstance(shape[axis], int))


def _types(model: Model, affine: Affine) -> tuple[DTypeLike, DTypeLike]:
    """Return the type of the input and output, and the type to compute in."""
    check = ExportCheck(model)
    # float64 is there to be had, so float32 must leave room for large outputs and for outliers.
    if check.error_of(affine) * max(check.spread, 1) <= TOLERANCE / 4:
        return np.float32, np.float32
    return np.float32 if check.input_error() <= TOLERANCE else np.float64, np.float64


def _check_size(affine: Affine, working: DTypeLike) -> None:
    size = sum(factor.size for factor in affine.factors) * np.dtype(working).itemsize
    if size > _MOST_BYTES:
        raise IsotropeError(
            f"This model needs {describe_bytes(size)} in ONNX, where a file holds at most "
            f"{describe_bytes(_MOST_BYTES)}.",
            "Fit again with fewer components.",
        )


def _add_affine(graph: "_Graph", z: str, affine: Affine, working: DTypeLike) -> str:
    def apply(operator: str, value: str, term: ArrayLike | None) -> str:
        return value if term is None else graph.add(operator, value, graph.constant(term, working))

    # The first row means are rounded at the size of the offset; the second remove the rest.
    for _ in range(2 if affine.center_rows else 0):
        z = graph.add("Sub", z, apply("MatMul", z, np.full((affine.n_in, 1), 1 / affine.n_in)))
    y = z = apply("Sub", z, affine.shift)
    for factor in affine.factors:
        y = apply("MatMul", y, factor)
    if affine.diagonal is not None:
        y = graph.add("Add", y, apply("Mul", z, affine.diagonal))
    return apply("Add", y, affine.bias)


def _add_unit_length(graph: "_Graph", y: str, zero: float, working: DTypeLike) -> str:
    """Follow `unit_length`."""
    one = graph.constant(1, working)
    peaks = graph.add("ReduceMax", graph.add("Abs", y), axes=[1])
    is_zero = graph.add("LessOrEqual", peaks, graph.constant(zero, working))
    is_zero = graph.cast(is_zero, bool, working)
    scaled = graph.add("Div", y, graph.add("Add", peaks, is_zero))
    lengths = graph.add("Sqrt", graph.add("ReduceSumSquare", scaled, axes=[1]))
    gains = graph.add("Div", graph.add("Sub", one, is_zero), graph.add("Max", lengths, one))
    return graph.add("Mul", scaled, gains)


def _add_codes(graph: "_Graph", y: str, dtype: Dtype, levels: Levels, working: DTypeLike) -> str:
    """Follow `encode`, up to its cast."""

    def apply(operator: str, value: str, term: ArrayLike) -> str:
        return graph.add(operator, value, graph.constant(term, working))

    start, step = levels.grid(dtype)
    y = apply("Div", apply("Sub", y, start), step)
    if dtype == "int8":
        return apply("Min", apply("Max", graph.add("Round", y), -127), 127)
    if dtype == "int4":
        y = apply("Min", apply("Max", graph.add("Floor", y), 0), 15)
    else:
        y = graph.cast(apply("Greater", y, 0), bool, working)
    k, bits = len(step), BITS[dtype]
    places = np.arange(code_bytes(dtype, k) * 8 // bits).reshape(-1, 8 // bits)
    y = graph.add("Gather", y, graph.constant(places.clip(max=k - 1), np.int64), axis=1)
    y = apply("Mul", y, (places < k) * 2 ** (bits * places[0]))
    return graph.add("ReduceSum", y, graph.constant([2], np.int64))


class _Graph:
    """Nodes and constants. Each method that adds one returns the name of its value."""

    def __init__(self, onnx: Any) -> None:
        self._helper, self._from_array = onnx.helper, onnx.numpy_helper.from_array
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(self._from_array(np.ascontiguousarray(values, dtype), name))
        return name

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(self._helper.make_node(operator, inputs, [output], **attributes))
        return output

    def cast(self, value: str, given: DTypeLike, wanted: DTypeLike) -> str:
        return value if given == wanted else self.add("Cast", value, to=self._element(wanted))

    def transposed(self, value: str, order: list[int]) -> str:
        return value if order == sorted(order) else self.add("Transpose", value, perm=order)

    def serialised(self, transform: Map, outer: np.dtype[Any]) -> bytes:
        helper, names = self._helper, transform.source.names
        source, target = (
            helper.make_tensor_value_info(name, self._element(dtype), _declared_shape(layout))
            for name, dtype, layout in (
                ("input", outer, transform.source),
                ("output", transform.output_type(outer), transform.target),
            )
        )
        proto = helper.make_model(
            helper.make_graph(self._nodes, "transform", [source], [target], self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="isotrope",
        )
        if names is not None:
            helper.set_model_props(proto, {"feature_names": json.dumps(names)})
        return bytes(proto.SerializeToString())

    def _element(self, dtype: DTypeLike) -> Any:
        return self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
