"""Tensors, which are read where they lie."""

from typing import Any

import torch

from isotrope._arrays import Array
from isotrope._arrays.torch import TorchLibrary, library_on, numpy_type
from isotrope._base.errors import IsotropeError
from isotrope._rows.array_rows import ArrayRows


class TensorRows(ArrayRows):
    """The rows of a tensor, or of a list of tensors that are one sample each."""

    library: TorchLibrary

    def _adopt(self, data: Any) -> None:
        tensor = data if isinstance(data, torch.Tensor) else _stacked(data)
        _check(tensor)
        self._values = tensor.detach()
        self.dtype, self.resident = numpy_type(tensor.dtype), True
        self.library = library_on(tensor.device)

    def _convert(self, values: Any) -> Array:
        return self.library.workable(values).reshape(len(values), self.layout.size)

    @property
    def unit_roundoff(self) -> float:
        stored = self._values.dtype
        return float(torch.finfo(stored).eps) / 2 if stored.is_floating_point else 0.0


def check_target(out: Any, data: Any) -> None:
    """Refuse a tensor that the results for `data` must not be written to."""
    if out.requires_grad:
        raise IsotropeError(
            "out requires gradients, and transform records none.\n"
            "Give a plain tensor, or use isotrope.nn.Projection."
        )
    if isinstance(data, torch.Tensor) and data.device == out.device:
        _check(data)
        (low, high), (out_low, out_high) = _addresses(data), _addresses(out)
        if max(low, out_low) < min(high, out_high):
            raise IsotropeError(
                "out overlaps the input, which is never written to. Give another tensor."
            )


def _addresses(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize * bool(
        tensor.numel()
    )


def _stacked(samples: Any) -> torch.Tensor:
    try:
        return torch.stack(list(samples))
    except (RuntimeError, TypeError) as error:
        raise IsotropeError(
            f"The list of tensors cannot be stacked ({error}).\n"
            "Give samples of one shape on one device, without their labels."
        ) from error


def _check(tensor: torch.Tensor) -> None:
    if tensor.is_nested:
        problem = "is nested. Give samples of one shape"
    elif tensor.layout != torch.strided:
        problem = (
            f"has the layout {tensor.layout}.\nConvert it with .to_dense(), or give a SciPy "
            "sparse matrix, which stays sparse"
        )
    elif tensor.is_complex():
        problem = "holds complex numbers. Give torch.view_as_real of it"
    elif tensor.is_quantized:
        problem = "is quantised. Convert it with .dequantize()"
    elif tensor.is_meta:
        problem = "is on the meta device, so it has no values. Give one that has"
    else:
        return
    raise IsotropeError(f"The tensor {problem}.")
