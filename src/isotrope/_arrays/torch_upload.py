"""Copy blocks to a device from one thread, for use on another."""

from typing import Any

import torch

from isotrope._arrays.dense import Array
from isotrope._arrays.torch import TorchLibrary, host_tensor, numpy_type


class Uploader:
    """Make it, and call `receive`, on the thread that does the arithmetic."""

    def __init__(self, library: TorchLibrary) -> None:
        self._library, self._device = library, library.device
        self._stream = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None

    def send(self, values: Array) -> tuple[Array, Any]:
        """Start to copy host values. Return them and, on CUDA, the event of their arrival."""
        if self._stream is None or (isinstance(values, torch.Tensor) and not values.is_cpu):
            # These are copied in `receive`, in order with the stream that made them.
            return values, None
        source = host_tensor(values)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            # torch keeps a pool of pinned buffers, and reuses one only after its copy has ended.
            pinned = torch.empty_like(source, pin_memory=True).copy_(source)
            return pinned.to(self._device, non_blocking=True), self._stream.record_event()

    def receive(self, values: Array, arrival: Any) -> Array:
        """Return what `send` returned as a block that the current stream may use."""
        if arrival is not None:
            current = torch.cuda.current_stream(self._device)
            current.wait_event(arrival)
            # Otherwise the side stream could reuse this memory while the arithmetic still reads it.
            values.record_stream(current)
            return values
        if not isinstance(values, torch.Tensor):
            return self._library.from_numpy(values)
        if self._library.holds(numpy_type(values.dtype)):
            return values.to(self._device)
        return self._library.to_numpy(values)
