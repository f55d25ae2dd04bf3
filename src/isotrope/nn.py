"""A fitted model as a torch layer."""

from typing import Any

import numpy as np

from isotrope._errors import IsotropeError, import_extra

import_extra("torch", extra="torch", purpose="isotrope.nn")

# ruff: noqa: E402  (a missing torch must be reported before anything imports it)
import torch

from isotrope._arrays import Array
from isotrope._arrays.torch import has_float64
from isotrope._convolve import folded
from isotrope._diagnostics.arguments import check_model
from isotrope._io.frames import frame_rows, is_frame, sample_rows
from isotrope._layers import AffineLayer
from isotrope._model import Model
from isotrope._transform import Transform

__all__ = ["Projection", "conv2d"]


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


def conv2d(model: Model, stride: int = 1, *, channels_first: bool | None = None) -> torch.nn.Conv2d:
    """Return a model of patches as a frozen convolution over (n, channels, H, W) images.

    A PCA model gives one filter for each component, and an output for each whole patch. A ZCA
    model gives its centre filter with mirrored borders, as in `model.transform_image`. The layer
    is torch's own, so it follows autocast, TF32 and casts as the rest of a network does.

    Parameters
    ----------
    model : Model
    stride : int
    channels_first : bool, optional
        Whether a model that was fitted on a 4-D array has samples of (channels, height, width).
        Those of `isotrope.patches` are (height, width, channels).
    """
    shape = model.sample_shape
    if len(shape) not in (2, 3):
        raise IsotropeError(
            f"Only a model of patches is a convolution, and this one has samples of shape {shape}."
            "\nFit one with fit(patches(images, 12))."
        )
    if len(shape) == 3 and model.layout.kind == "array" and channels_first is None:
        raise IsotropeError(
            f"Samples of shape {shape} could have their channels first or last.\n"
            "Give channels_first=True or channels_first=False."
        )
    features = np.arange(model.n_features).reshape(shape)
    if len(shape) == 2 or not channels_first:
        features = np.moveaxis(np.atleast_3d(features), 2, 0)
    _, height, width = features.shape
    is_zca = model.options.rotates_back
    outputs = features[:, height // 2, width // 2] if is_zca else np.arange(model.n_components)
    weights, biases = folded(model.forward.affine, outputs)
    filters = weights.T[:, features]
    if is_zca:
        # torch pads both sides alike, so an even filter needs a blank row and column to be centred.
        filters = np.pad(filters, ((0, 0), (0, 0), (0, 1 - height % 2), (0, 1 - width % 2)))
    layer: torch.nn.Conv2d = torch.nn.utils.skip_init(
        torch.nn.Conv2d,
        filters.shape[1],
        filters.shape[0],
        filters.shape[2:],
        stride,
        padding=(height // 2, width // 2) if is_zca else 0,
        padding_mode="reflect" if is_zca else "zeros",
    )
    layer.load_state_dict({"weight": torch.from_numpy(filters), "bias": torch.from_numpy(biases)})
    return layer.requires_grad_(False)
