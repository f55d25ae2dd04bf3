"""The primitives for tensors on one device.

Where the device has no float64, whatever is asked for in float64 is a NumPy array on the host, so
the steps that need it move there and all others stay. Products keep all of float32's digits,
whatever speed-ups the caller has switched on in torch.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from isotrope._backends import DENSE, output_type
from isotrope._backends.dense import Backend, Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.threads import SharedSetting

Values: TypeAlias = Any
"""A tensor, or a NumPy array in place of float64 that the device cannot hold."""

# The rounding of a product grows with the length of its sums, so long ones are made in stretches.
_STRETCH = 4096
_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


def has_float64(device: torch.device) -> bool:
    """Tell whether a device can hold float64. Apple's cannot, nor can some of Intel's."""
    if device.type == "xpu":
        return bool(torch.xpu.get_device_properties(device).has_fp64)
    return device.type != "mps"


@cache
def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    """Return NumPy's name for a type; float32 for bfloat16 and the 8-bit floats, which it lacks."""
    if dtype.is_floating_point and dtype not in (torch.float16, torch.float64):
        return np.dtype(np.float32)
    return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype


def torch_type(dtype: DTypeLike) -> torch.dtype:
    """Return torch's name for a NumPy type."""
    return torch.from_numpy(np.empty(0, dtype)).dtype


def host_tensor(values: Values) -> torch.Tensor:
    """Return an array as a tensor, in the same memory where torch allows that."""
    if isinstance(values, torch.Tensor):
        return values
    whole_steps = all(step >= 0 and step % values.itemsize == 0 for step in values.strides)
    shareable = values.flags.writeable and values.flags.aligned and whole_steps
    return torch.from_numpy(values if shareable else values.copy())


class TorchBackend(Backend):
    is_parallel = True

    def __init__(self, device: torch.device) -> None:
        self.device, self._has_float64 = device, has_float64(device)
        # Each block's summary goes to the host, and an accelerator stands idle meanwhile.
        self.block_values = 1 << (22 if device.type == "cpu" else 26)

    def holds(self, dtype: DTypeLike) -> bool:
        """Tell whether values of this type can lie on the device."""
        return self._has_float64 or np.dtype(dtype) != np.float64

    def workable(self, values: Values) -> Values:
        """Widen the types that have casts and little else: CUDA cannot even index them."""
        if not isinstance(values, torch.Tensor):
            return values
        if values.dtype in _WIDE_UNSIGNED or (values.is_floating_point() and values.itemsize == 1):
            return self.cast(values, output_type(numpy_type(values.dtype)))
        return values

    @contextmanager
    def arithmetic(self) -> Iterator[None]:
        try:
            with super().arithmetic(), without_autocast(self.device), full_precision():
                yield
        except torch.cuda.OutOfMemoryError as error:
            raise IsotropeError(
                f"The device {self.device} ran out of memory.",
                Remedy("Free some, or give what it has left as", memory=...),
            ) from error

    def to_numpy(self, values: Values) -> NDArray[Any]:
        if not isinstance(values, torch.Tensor):
            return super().to_numpy(values)
        return values.cpu().to(torch_type(numpy_type(values.dtype))).numpy(force=True)

    def from_numpy(self, values: NDArray[Any]) -> Values:
        return host_tensor(values).to(self.device) if self.holds(values.dtype) else values

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Values:
        if not self.holds(dtype):
            return super().empty(shape, dtype)
        return torch.empty(shape, dtype=torch_type(dtype), device=self.device)

    def assign(self, target: Values, values: Values) -> None:
        if not isinstance(target, torch.Tensor):
            target[...] = self.to_numpy(values)
        elif isinstance(values, torch.Tensor):
            target.copy_(values)
        else:
            target.copy_(host_tensor(values.astype(numpy_type(target.dtype), copy=False)))

    def concatenate(self, blocks: Sequence[Values]) -> Values:
        if len(blocks) == 1:
            return blocks[0]
        tensors = [host_tensor(block) for block in blocks]
        if len(types := {tensor.dtype for tensor in tensors}) == 1:
            return torch.cat(tensors)
        # torch would round int64 to float32 where the two meet.
        common = np.result_type(*map(numpy_type, types))
        return torch.cat([host_tensor(self.cast(tensor, common)) for tensor in tensors])

    def cast(self, values: Values, dtype: DTypeLike) -> Values:
        if not self.holds(dtype):
            return super().cast(self.to_numpy(values), dtype)
        return values.to(torch_type(dtype))

    def shifted(self, values: Values, shift: NDArray[Any], spare: Values = None) -> Values:
        if not self.holds(shift.dtype):
            return DENSE.shifted(self.to_numpy(values), shift)
        return super().shifted(values, shift)

    def is_wide_integer(self, values: Values) -> bool:
        return bool(values.dtype == torch.int64)

    def _subtract(self, values: Values, shift: NDArray[Any], spare: Values) -> Values:
        lifted = self.from_numpy(shift)
        if values.dtype in (lifted.dtype, torch.float64):
            return (values - lifted).to(lifted.dtype)
        return values.to(lifted.dtype).sub_(lifted)

    def product(self, left: Values, right: Values, out: Values) -> None:
        if isinstance(out, torch.Tensor):
            torch.matmul(left, right, out=out)
        else:
            super().product(left, right, out)

    def symmetric_product(self, values: Values) -> NDArray[Any]:
        n_rows, n_columns = values.shape
        stretch = max(_STRETCH, n_columns)
        whole = n_rows - n_rows % stretch if n_rows >= 2 * stretch else 0
        total = values[whole:].T @ values[whole:]
        if whole:
            stretches = values[:whole].unflatten(0, (-1, stretch))
            total += (stretches.mT @ stretches).sum(0)
        return self.to_numpy(total)

    def add_to_rows(self, values: Values, row: Values) -> None:
        values += row

    def triangular_factor(self, values: Values) -> Floats:
        return self.to_numpy(torch.linalg.qr(values, mode="r").R)

    def column_range(self, values: Values) -> tuple[Floats, Floats]:
        low, high = self.to_numpy(torch.stack(values.aminmax(dim=0))).astype(np.float64)
        return low, high

    def exponent_sums(self, values: Values) -> tuple[Floats, Floats]:
        if not isinstance(values, torch.Tensor):
            return super().exponent_sums(values)
        # Not every device has frexp.
        exponents = values.float().abs().log2_().floor_()
        counts = self.to_numpy(exponents.isfinite().sum(0)).astype(np.float64)
        return self.to_numpy(exponents.nan_to_num_(0, 0, 0).sum(0)) + counts, counts

    def all_finite(self, values: Values) -> bool:
        if not isinstance(values, torch.Tensor):
            return super().all_finite(values)
        if not values.is_floating_point() or not values.numel():
            return True
        # NaN and infinity both reach the extremes, which take one pass and no temporary array.
        return bool(torch.stack(values.aminmax()).isfinite().all())

    def find(self, values: Values, test: Callable[[Values], Values]) -> tuple[Values, Values]:
        if self.all_finite(values):
            return np.empty(0, int), np.empty(0, int)
        # Only the rows that hold something to find go to the host.
        suspects = self.to_numpy(~values.isfinite().all(dim=1)).nonzero()[0]
        at_rows, at_columns = super().find(values[suspects], test)
        return suspects[at_rows], at_columns

    def with_cells(
        self, values: Values, at_rows: Values, at_columns: Values, cells: Values
    ) -> Values:
        dtype = np.promote_types(numpy_type(values.dtype), cells.dtype)
        if not self.holds(dtype):
            return super().with_cells(self.to_numpy(values), at_rows, at_columns, cells)
        edited = values.to(torch_type(dtype), copy=True)
        edited[at_rows, at_columns] = self.from_numpy(cells.astype(dtype))
        return edited

    def column_squares(self, values: Values) -> Floats:
        if not self._has_float64:
            return super().column_squares(self.to_numpy(values))
        return self.to_numpy(values.to(torch.float64, copy=True).square_().sum(0))

    def flat_view(self, target: Values, dtype: DTypeLike) -> Values:
        direct = (
            isinstance(target, torch.Tensor)
            and self.holds(dtype)
            and (target.device, target.dtype) == (self.device, torch_type(dtype))
            and target.is_contiguous()
        )
        return target.view(len(target), -1) if direct else None


backend_on = cache(TorchBackend)
"""Return the primitives for a device that exists."""


class Uploader:
    """Copies blocks to a device from one thread, for use on another.

    Make it, and call `receive`, on the thread that does the arithmetic.
    """

    def __init__(self, backend: TorchBackend) -> None:
        self._backend, self._device = backend, backend.device
        self._stream = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None

    def send(self, values: Values) -> tuple[Values, Any]:
        """Start to copy host values. Return them and, on CUDA, the event of their arrival."""
        if self._stream is None or (isinstance(values, torch.Tensor) and not values.is_cpu):
            # These are copied in `receive`, in order with the stream that made them.
            return values, None
        source = host_tensor(values)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            # torch keeps a pool of pinned buffers, and reuses one only after its copy has ended.
            pinned = torch.empty_like(source, pin_memory=True).copy_(source)
            return pinned.to(self._device, non_blocking=True), self._stream.record_event()

    def receive(self, values: Values, arrival: Any) -> Values:
        """Return what `send` returned as a block that the current stream may use."""
        if arrival is not None:
            current = torch.cuda.current_stream(self._device)
            current.wait_event(arrival)
            # Otherwise the side stream could reuse this memory while the arithmetic still reads it.
            values.record_stream(current)
            return values
        if not isinstance(values, torch.Tensor):
            return self._backend.from_numpy(values)
        if self._backend.holds(numpy_type(values.dtype)):
            return values.to(self._device)
        return self._backend.to_numpy(values)


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context in which operations on `device` keep the types of their operands."""
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    return torch.autocast(device.type, enabled=False)


@contextmanager
def _highest_precision() -> Iterator[None]:
    """Since 2.9, torch has a switch per back end beside the overall one, and they must agree."""
    switches = [
        getattr(backend, "matmul", None) for backend in (torch.backends.cuda, torch.backends.mkldnn)
    ]
    saved: list[tuple[Any, str]] = [
        (switch, value) for switch in switches if (value := getattr(switch, "fp32_precision", None))
    ]
    # The overall switch cannot even be read while the others contradict it.
    for switch, _ in saved:
        switch.fp32_precision = "ieee"
    overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for switch, value in saved:
            # A switch that inherited its value goes back to inheriting it.
            switch.fp32_precision = "none"
            if switch.fp32_precision != value:
                switch.fp32_precision = value


# Unlike autocast, TF32 and bfloat16 products are set for the whole process.
_PRECISION = SharedSetting(lambda _: _highest_precision())


def full_precision() -> AbstractContextManager[None]:
    """Return the context in which float32 products use all of float32's digits."""
    return _PRECISION.at_most(1)
