"""How the type of a model's outputs is named, laid out and recognised."""

from typing import Any

from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Dimension, Layout
from isotrope._base.options import DTYPES, Dtype, check_choice
from isotrope._core.quantise import BITS, code_bytes
from isotrope._core.rows import Rows

_INTEGERS: tuple[Dtype, ...] = ("int8", "int4", "bit")


def named_type(dtype: Any) -> Dtype:
    """Return the name of an output type, which may be given as NumPy's or torch's."""
    name: Any = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    check_choice("dtype", name, DTYPES)
    checked: Dtype = name
    return checked


def code_layout(outputs: Layout, dtype: Dtype) -> Layout:
    """Return the layout of encoded outputs. Integers are named so, since text keeps no types."""
    if BITS[dtype] > 8:
        return outputs
    shape = outputs.shape if dtype == "int8" else (code_bytes(dtype, outputs.size),)
    names = tuple(f"{dtype}_{i + 1}" for i in range(code_bytes(dtype, outputs.size)))
    dims = outputs.dims if dtype == "int8" else (Dimension("byte"),)
    return Layout(shape, names, axis=outputs.axis, ndim=outputs.ndim, dims=dims)


def written_type(data: Any, outputs: Layout) -> Dtype | None:
    """Tell from their names, or their type and width, which integers some outputs are, if any."""
    if isinstance(data, Rows):
        names = {*(data.layout.names or ()), *data.carried_names}
        if named := [dtype for dtype in _INTEGERS if f"{dtype}_1" in names]:
            return named[0]
        if names.intersection(outputs.names or ()):
            return None
    stored = str(getattr(data, "dtype", "")).removeprefix("torch.")
    if stored != "uint8" or not data.shape:
        return "int8" if stored == "int8" else None
    is_flat = outputs.axis is None or (
        isinstance(data, Rows) and (data.schema.grid or data.schema.is_table)
    )
    width = data.shape[-1 if is_flat else (outputs.axis or 0) % len(data.shape)]
    fitting = [each for each in _INTEGERS[1:] if code_bytes(each, outputs.size) == width]
    if len(fitting) > 1:
        raise IsotropeError(
            "Rows of one byte could be int4 or bits, for so few outputs.\n"
            "Give dtype (--dtype), or convert plain numbers to float32."
        )
    return fitting[0] if fitting else None
