"""The steps after the affine map, for arrays and tensors: unit length, and quantisation.

int8    round(y / int8_step), within ±127
int4    floor((y − int4_start) / int4_step), within 0 to 15; two in a byte
bit     y > 0; eight in a byte
pq      a byte for each group of outputs, as product_quantisation.py describes

Bytes are filled from their lowest bit, as in faiss. kernels/encode.h does the same for float32.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope._backends import Array, Backend, Floats, backend_of, compiled, is_tensor
from isotrope._backends.compiled import Apply
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Dimension, Layout
from isotrope._base.options import DTYPES, Dtype, Options, check_choice
from isotrope._core.product_quantisation import Codebooks, train_codebooks
from isotrope._core.rows import Rows

BITS = {"float32": 32, "float16": 16, "int8": 8, "int4": 4, "bit": 1, "pq": 8}
_INTEGERS: tuple[Dtype, ...] = ("int8", "int4", "bit", "pq")

# The ranges reach this many standard deviations to each side of the outputs' means.
_INT8_REACH, _INT4_REACH = 4.5, 2.7


@dataclass(frozen=True, eq=False)
class Levels:
    """What the integers stand for. int8 has one step and no offset, so dot products carry over."""

    int8_step: float
    int4_start: Floats
    int4_step: Floats
    codebooks: Codebooks | None = None

    @property
    def pq(self) -> Codebooks:
        """The codebooks, which only some models have."""
        if self.codebooks is None:
            raise IsotropeError(
                "This model has no codebooks for product quantisation (pq).",
                Remedy(
                    "Make one with isotrope shrink, or give the bytes of a code with", pq_bytes=...
                ),
            )
        return self.codebooks

    def grid(self, dtype: Dtype) -> Floats:
        """Return each output's start and step as two rows: 0 and 1 in a type that has none."""
        if dtype == "int4":
            return np.stack([self.int4_start, self.int4_step])
        step = self.int8_step if dtype == "int8" else 1.0
        return np.outer([0, step], np.ones(len(self.int4_step)))


def levels_for(means: Floats, spreads: Floats, options: Options) -> Levels:
    """Return the levels for outputs that have these means and spreads before any unit length."""
    length = float(np.hypot.reduce(np.hypot(means, spreads))) or 1.0
    # A constant output still needs a step to divide by.
    spreads = np.maximum(spreads, 1e-6 * length)
    if options.normalize:
        means, spreads = means / length, spreads / length
    limit = float((np.abs(means) + _INT8_REACH * spreads).max())
    reach = _INT4_REACH * spreads
    step = (min(limit, 1.0) if options.normalize else limit) / 127
    n_bytes = min(options.pq_bytes or 0, len(means))
    codebooks = train_codebooks(means, spreads, n_bytes, options.seed) if n_bytes else None
    return Levels(step, means - reach, reach / 8, codebooks)


def unit_length(values: Any, zero: Any = 0.0) -> Any:
    """Return each row over its length, or zeros where no value is larger than `zero`."""
    sizes = abs(values)
    peaks = sizes.detach().amax(1, keepdim=True) if is_tensor(values) else sizes.max(1)[:, None]
    # With 1 as the largest value, squares neither overflow nor vanish.
    is_zero = peaks <= zero
    scaled = values / (peaks + is_zero)
    return scaled * (~is_zero / (scaled * scaled).sum(1)[:, None].clip(1, None) ** 0.5)


def stored_type(dtype: Dtype) -> np.dtype[Any]:
    """Return the type of the array that holds the codes."""
    return np.dtype(np.uint8 if dtype in _INTEGERS[1:] else dtype)


def code_bytes(dtype: Dtype, k: int) -> int:
    """Return the bytes that k outputs take, or k groups of them for pq."""
    return -(-k * BITS[dtype] // 8)


def named_type(dtype: Any) -> Dtype:
    """Return the name of an output type, which may be given as NumPy's or torch's."""
    name: Any = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    check_choice("dtype", name, DTYPES)
    checked: Dtype = name
    return checked


def code_layout(outputs: Layout, dtype: Dtype, levels: Levels) -> Layout:
    """Return the layout of encoded outputs. Integers are named so, since text keeps no types."""
    if BITS[dtype] > 8:
        return outputs
    width = len(levels.pq.groups) if dtype == "pq" else code_bytes(dtype, outputs.size)
    shape = outputs.shape if dtype == "int8" else (width,)
    names = tuple(f"{dtype}_{i + 1}" for i in range(width))
    dims = outputs.dims if dtype == "int8" else (Dimension("byte"),)
    return Layout(shape, names, axis=outputs.axis, ndim=outputs.ndim, dims=dims)


def written_type(data: Any, outputs: Layout, pq_bytes: int | None = None) -> Dtype | None:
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
    fitting = [dtype for dtype in _INTEGERS[1:3] if code_bytes(dtype, outputs.size) == width]
    if width == min(pq_bytes or 0, outputs.size):
        # Bits cannot be mapped back, so they are no second reading of the model's own codes.
        fitting = ["pq", *(dtype for dtype in fitting if dtype != "bit")]
    if len(fitting) > 1:
        raise IsotropeError(
            f"These bytes could be {' or '.join(fitting)} codes, which have the same width.",
            Remedy("Convert plain numbers to float32, or say which they are with", dtype=...),
        )
    return fitting[0] if fitting else None


def with_steps(
    apply: Apply,
    backend: Backend,
    working: np.dtype[Any],
    k: int,
    zero: float | None,
    codes: tuple[Dtype, Levels] | None,
) -> Apply:
    """Follow `apply` with `unit_length`, unless `zero` is None, and then with any `codes`."""
    is_pq = codes is not None and codes[0] == "pq"
    if compiled.VARIANT and not is_pq and not backend.is_parallel and working == np.float32:
        grid = codes[1].grid(codes[0]) if codes else np.ones((2, k))
        return compiled.encoder(apply, grid, BITS[codes[0]] if codes else 32, zero)

    @np.errstate(all="ignore")
    def apply_all(values: Array, out: Array) -> bool:
        results = backend.empty((values.shape[0], k), working)
        is_finite = apply(values, results)
        results = results if zero is None else unit_length(results, zero)
        backend.assign(out, results if codes is None else encode(results, *codes))
        # float16 and float32 can overflow where the working type did not.
        return is_finite and backend.all_finite(out)

    return apply_all


def with_decoding(apply: Apply, dtype: Dtype, levels: Levels) -> Apply:
    """Return what decodes a block of codes, and passes it to `apply`."""

    @np.errstate(all="ignore")
    def apply_all(codes: Array, out: Array) -> bool:
        return apply(decode(codes, dtype, levels), out) and backend_of(codes).all_finite(codes)

    return apply_all


def encode(values: Array, dtype: Dtype, levels: Levels) -> Any:
    """Return the codes of (m, k) outputs. Integers need finite ones."""
    backend = backend_of(values)
    if dtype == "pq":
        return backend.from_numpy(levels.pq.encode(backend.to_numpy(values)))
    if dtype in ("int8", "int4"):
        start, step = backend.from_numpy(levels.grid(dtype).astype(f"f{values.itemsize}"))
        values = (values - start) / step
    return pack(values, dtype)


def decode(codes: Array, dtype: Dtype, levels: Levels) -> Any:
    """Return the (m, k) outputs that codes stand for, in float32 if that can hold them.

    Bits give ±1, whose dot products rank as Hamming distances do.
    """
    backend = backend_of(codes)
    working = np.float32 if 1e-30 < levels.int8_step < 1e30 else np.float64
    if dtype == "pq":
        outputs = levels.pq.decode(backend.to_numpy(backend.cast(codes, np.uint8)))
        return backend.from_numpy(outputs.astype(working))
    values = backend.cast(unpack(codes, dtype, len(levels.int4_step)), working)
    if dtype not in ("int8", "int4"):
        return values
    start, step = backend.from_numpy(levels.grid(dtype).astype(working))
    return values * step + start


def pack(steps: Any, dtype: Dtype) -> Any:
    """Return the codes of outputs that are counted in steps from the start of their grid."""
    if dtype == "int8":
        steps = steps.round().clip(-127, 127)
    elif BITS[dtype] < 8:
        steps = steps > 0 if dtype == "bit" else steps.clip(0, 15)
    codes = backend_of(steps).cast(steps, stored_type(dtype))
    if (bits := BITS[dtype]) >= 8:
        return codes
    packed = codes[:, :: 8 // bits] + 0
    for place in range(1, 8 // bits):
        part = codes[:, place :: 8 // bits]
        packed[:, : part.shape[1]] += part * (1 << place * bits)
    return packed


def unpack(codes: Any, dtype: Dtype, k: int) -> Any:
    """Return the middle of what `pack` gave each code."""
    backend = backend_of(codes)
    if (bits := BITS[dtype]) >= 8:
        return codes
    packed, values = backend.cast(codes, np.uint8), backend.empty((len(codes), k), np.float32)
    for place in range(8 // bits):
        part = values[:, place :: 8 // bits]
        part[...] = (packed[:, : part.shape[1]] >> place * bits) & ((1 << bits) - 1)
    return 2 * values - 1 if dtype == "bit" else values + 0.5
