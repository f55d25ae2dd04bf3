"""A model's transform and its inverse as one module."""

from typing import Any

import numpy as np
import torch

from isotrope._arrays import Array
from isotrope._arrays.torch import has_float64
from isotrope._errors import IsotropeError
from isotrope._io.frames import frame_rows, is_frame, sample_rows
from isotrope._model import Model, check_model
from isotrope._transform import Transform
from isotrope.nn._affine_layer import AffineLayer


class Projection(torch.nn.Module):
    """`model.transform` as a differentiable module, with buffers and no parameters.

    It takes one sample or samples with any leading axes, as a tensor, an array or a PIL image, so
    it also serves as a dataset's transform. A frame's columns are matched by name. Unlike
    `model.transform`, it lets NaN pass.

    Autocast, TF32 and casts such as `.half()` never lower the precision of its arithmetic. The
    result has the type that the module was cast to, or else the one that `model.transform` gives.

    Parameters
    ----------
    model : Model
    """

    _cast_to: torch.Tensor

    def __init__(self, model: Model) -> None:
        super().__init__()
        check_model(model, "Projection")
        fills = model.spectrum.basis.column_means if model.options.missing == "mean" else None
        self.there, self.back = _Map(model.forward, fills), _Map(model.backward, None)
        self.register_buffer("_cast_to", torch.empty(0, dtype=torch.float32), persistent=False)

    def forward(self, x: Any) -> torch.Tensor:
        """Rotate, reduce and whiten samples of shape (..., *model.sample_shape)."""
        return self._through(self.there, x)

    def inverse(self, z: Any) -> torch.Tensor:
        """Map outputs back to samples, as `model.inverse_transform` does."""
        return self._through(self.back, z)

    def _through(self, layer: "_Map", samples: Any) -> torch.Tensor:
        if not isinstance(samples, torch.Tensor):
            samples = torch.from_numpy(layer.array_of(samples)).to(self._cast_to.device)
        dtype = self._cast_to.dtype
        if dtype == torch.float32 and not _fits_float32(samples) and has_float64(samples.device):
            dtype = torch.float64
        result: torch.Tensor = layer(samples, dtype)
        return result


class _Map(torch.nn.Module):
    """One direction, held in float64 and rounded for float32."""

    def __init__(self, transform: Transform, fills: Any) -> None:
        super().__init__()
        self._source, self._target = transform.source.shape, transform.target.shape
        self._names = transform.source.names
        self.wide = AffineLayer(transform.affine, fills, np.float64)
        self.narrow = AffineLayer(transform.affine, fills, np.float32)

    def extra_repr(self) -> str:
        return f"{self._source} → {self._target}"

    def array_of(self, samples: Any) -> Array:
        """Return a copy that torch can take over, with named columns in the model's order."""
        named = frame_rows(samples) if is_frame(samples) else sample_rows(samples)
        if named is not None and self._names is not None:
            ordered = np.asarray(named.with_features(self._names))
            samples = ordered if is_frame(samples) else ordered[0]
        values = np.asarray(samples)
        return values.astype(values.dtype.newbyteorder("="))

    def forward(self, x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        batch = x.shape[: max(0, x.ndim - len(self._source))]
        if x.shape[len(batch) :] != self._source or x.is_complex():
            raise IsotropeError(
                f"The model expects real samples of shape {self._source}, but the input has shape "
                f"{tuple(x.shape)} and type {x.dtype}.\n"
                "Give the last axes the layout of the training data."
            )
        rows = x.reshape(-1, self.wide.shift.numel())
        if _fits_float32(x) and dtype != torch.float64 and self.narrow.is_accurate:
            result = self.narrow(rows)
        elif has_float64(x.device):
            result = self.wide(rows)
        else:
            result = self.wide(rows.cpu()).float().to(x.device)
        mapped: torch.Tensor = result.reshape((*batch, *self._target))
        return mapped.to(dtype)


def _fits_float32(x: torch.Tensor) -> bool:
    return x.element_size() <= (4 if x.is_floating_point() else 2)
