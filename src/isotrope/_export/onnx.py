"""An ONNX graph that follows the formula of `Affine` term by term, and the steps after it."""

import json
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from isotrope._api.map import Map
from isotrope._api.model import Model
from isotrope._backends.affine import Affine
from isotrope._base.errors import IsotropeError, import_extra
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
    means = model.preprocess.constants("An ONNX graph")
    affine = transform.affine
    _check_size(affine, np.float32)
    outer, working = _types(model)
    _check_size(affine, working)

    graph = _Graph(onnx, working)
    source = _declared_shape(transform.source)
    features_last = sorted(range(len(source)), key=lambda axis: isinstance(source[axis], int))
    given = graph.transposed("input", features_last)
    x = graph.add("Reshape", given, graph.constant([-1, affine.n_in], np.int64))
    if means is not None:
        x = graph.add("Where", graph.add("IsNaN", x), graph.constant(means, outer), x)
    y = _add_affine(graph, graph.cast(x, outer, working), affine.rounded_for(working))
    if transform.normalize:
        y = _add_unit_length(graph, y, affine.output_at_shift(working))
    y = graph.optional("Add", y, transform.blank_row())
    if transform.codes and transform.gives_integers:
        y = _add_codes(graph, y, *transform.codes)
    counts = graph.add("Shape", given, end=len(source) - len(transform.source.shape))
    shape = graph.add("Concat", counts, graph.constant(transform.target.shape, np.int64), axis=0)
    result = transform.output_type(np.dtype(outer))
    y = graph.add("Reshape", graph.cast(y, working, result), shape, allowzero=1)
    graph.add("Identity", graph.transposed(y, np.argsort(features_last).tolist()), output="output")

    helper = onnx.helper
    inputs = [helper.make_tensor_value_info("input", graph.element(outer), source)]
    target = _declared_shape(transform.target)
    outputs = [helper.make_tensor_value_info("output", graph.element(result), target)]
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "transform", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="isotrope",
    )
    if transform.source.names is not None:
        helper.set_model_props(proto, {"feature_names": json.dumps(transform.source.names)})
    with atomic_write(path, "onnx") as file:
        file.write(proto.SerializeToString())


def _declared_shape(layout: Layout) -> list[int | str]:
    """Return the shape of a batch, with a name for each size that is free."""
    if layout.axis is None or layout.ndim is None:
        return ["batch", *layout.shape]
    shape: list[int | str] = [f"axis{axis}" if axis else "batch" for axis in range(layout.ndim)]
    shape[layout.axis] = layout.size
    return shape


def _types(model: Model) -> tuple[DTypeLike, DTypeLike]:
    """Return the type of the input and output, and the type to compute in."""
    check = ExportCheck(model)
    # float64 is there to be had, so float32 must leave room for large outputs and for outliers.
    if check.error_in(np.float32) * max(check.spread, 1) <= TOLERANCE / 4:
        return np.float32, np.float32
    return np.float32 if check.error_in(np.float64) <= TOLERANCE else np.float64, np.float64


def _check_size(affine: Affine, working: DTypeLike) -> None:
    size = sum(factor.size for factor in affine.factors) * np.dtype(working).itemsize
    if size > _MOST_BYTES:
        raise IsotropeError(
            f"This model needs {describe_bytes(size)} in ONNX, where a file holds at most "
            f"{describe_bytes(_MOST_BYTES)}.",
            "Fit again with fewer components.",
        )


def _add_affine(graph: "_Graph", z: str, affine: Affine) -> str:
    # The first row means are rounded at the size of the offset; the second remove the rest.
    for _ in range(2 if affine.center_rows else 0):
        z = graph.add("Sub", z, graph.add("MatMul", z, np.full((affine.n_in, 1), 1 / affine.n_in)))
    y = z = graph.optional("Sub", z, affine.shift)
    for factor in affine.factors:
        y = graph.add("MatMul", y, factor)
    if affine.diagonal is not None:
        y = graph.add("Add", y, graph.add("Mul", z, affine.diagonal))
    return graph.optional("Add", y, affine.bias)


def _add_unit_length(graph: "_Graph", y: str, zero: float) -> str:
    """Follow `unit_length`."""
    peaks = graph.add("ReduceMax", graph.add("Abs", y), axes=[1])
    is_zero = graph.cast(graph.add("LessOrEqual", peaks, zero), bool, graph.working)
    scaled = graph.add("Div", y, graph.add("Add", peaks, is_zero))
    lengths = graph.add("Sqrt", graph.add("ReduceSumSquare", scaled, axes=[1]))
    gains = graph.add("Div", graph.add("Sub", 1, is_zero), graph.add("Max", lengths, 1))
    return graph.add("Mul", scaled, gains)


def _add_codes(graph: "_Graph", y: str, dtype: Dtype, levels: Levels) -> str:
    """Follow `encode`, up to its cast."""
    start, step = levels.grid(dtype)
    y = graph.add("Div", graph.add("Sub", y, start), step)
    if dtype == "int8":
        return graph.add("Min", graph.add("Max", graph.add("Round", y), -127), 127)
    if dtype == "int4":
        y = graph.add("Min", graph.add("Max", graph.add("Floor", y), 0), 15)
    else:
        y = graph.cast(graph.add("Greater", y, 0), bool, graph.working)
    k, bits = len(step), BITS[dtype]
    places = np.arange(code_bytes(dtype, k) * 8 // bits).reshape(-1, 8 // bits)
    y = graph.add("Gather", y, graph.constant(places.clip(max=k - 1), np.int64), axis=1)
    y = graph.add("Mul", y, (places < k) * 2 ** (bits * places[0]))
    return graph.add("ReduceSum", y, graph.constant([2], np.int64))


class _Graph:
    """Nodes and constants. Each method that adds one returns the name of its value."""

    def __init__(self, onnx: Any, working: DTypeLike) -> None:
        self._onnx, self.working = onnx, working
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> str:
        name, array = f"constant{len(self.constants)}", np.ascontiguousarray(values, dtype)
        self.constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def add(self, operator: str, *inputs: ArrayLike, output: str = "", **attributes: Any) -> str:
        """An input is the name of a value, or numbers to hold in the working type."""
        names = [x if isinstance(x, str) else self.constant(x, self.working) for x in inputs]
        output = output or f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def optional(self, operator: str, value: str, term: ArrayLike | None) -> str:
        return value if term is None else self.add(operator, value, term)

    def cast(self, value: str, given: DTypeLike, wanted: DTypeLike) -> str:
        return value if given == wanted else self.add("Cast", value, to=self.element(wanted))

    def transposed(self, value: str, order: list[int]) -> str:
        return value if order == sorted(order) else self.add("Transpose", value, perm=order)

    def element(self, dtype: DTypeLike) -> Any:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
