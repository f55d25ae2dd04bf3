"""A model as a module or a convolution, for autograd and the compiler to follow."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import DTypeLike

from isotrope._api.map import Map
from isotrope._api.model import Model, as_model
from isotrope._backends import Floats
from isotrope._backends.torch import has_float64, torch_type
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import Dtype
from isotrope._core.convolve import refuse_unit_length
from isotrope._core.quantise import pack, unit_length, unpack, written_type
from isotrope._io.containers.arrays import as_array, is_masked
from isotrope._io.containers.frames import is_frame, is_instance, sample_rows
from isotrope._io.matching import matched
from isotrope.nn._operators import product

# No smaller type holds this number, so it shows a cast even after a cast back.
_CANARY = 1 / 3


class Projection(torch.nn.Module):
    """`model.transform` as a differentiable module, with buffers and no parameters.

    It takes the shapes that `model.transform` takes, as a tensor, an array or a PIL image, so it
    also serves as a dataset's transform. A frame or a DataArray is matched by name, and gives a
    row for each sample. Unlike `model.transform`, it lets NaN pass.

    Autocast, TF32 and casts such as `.half()` never lower the precision of its arithmetic. The
    result has the type that the module was cast to, or else the one that `model.transform` gives.
    It refuses to run on buffers that were rounded by other means, as by FSDP or in a state dict.

    Parameters
    ----------
    model : Model
    dtype : {"float32", "float16", "int8", "int4", "bit"}, optional
        The type of the outputs, as in `model.transform`, whatever the module is cast to. Integers
        have no gradient, and no meaning for a row with NaN.
    pixel_max : float, optional
        The value of white in the model's images: 255 for 8 bits. With it, the layer takes images
        as `ToTensor()` gives them, with values from 0 to 1 and channels first.
    """

    _cast_to: torch.Tensor

    def __init__(
        self, model: Model, dtype: Dtype | None = None, *, pixel_max: float | None = None
    ) -> None:
        super().__init__()
        model = as_model(model, "Projection")
        if dtype == "pq":
            raise IsotropeError("The torch layer cannot give pq codes.", "Use model.transform.")
        self._pixel_max = pixel_max
        self._channels_last = pixel_max is not None and _has_channels_last(model.layout)
        fills = model.preprocess.constants("The torch layer")
        self.there = _Map(model.encoder(dtype), fills)
        self._no_way_back: IsotropeError | None = None
        try:
            back = model.decoder(None, dtype)
            self.back = _Map(
                back, replace(back.preprocess, missing="error").constants("The torch layer")
            )
        except IsotropeError as error:
            self._no_way_back = error.with_traceback(None)
        self.register_buffer("_cast_to", torch.empty(0, dtype=torch.float32), persistent=False)

    def forward(self, x: Any) -> torch.Tensor:
        """Rotate, reduce and whiten samples of shape (..., *sample_shape), or along its axis."""
        if self._pixel_max is None:
            return self.there.forward(x, self._cast_to)
        if not (isinstance(x, torch.Tensor) and x.is_floating_point() and x.ndim >= 3):
            raise IsotropeError(
                "With pixel_max, give (..., C, H, W) tensors of floats from 0 to 1."
            )
        x = x.to(torch.promote_types(x.dtype, torch.float32)) * self._pixel_max
        return self._on_images(self.there, x)

    def inverse(self, z: Any) -> torch.Tensor:
        """Map outputs back to samples, as `model.inverse_transform` does."""
        if self._no_way_back:
            raise IsotropeError(self._no_way_back.cause, *self._no_way_back.remedies)
        if not self.back.decodes and (written := written_type(z, self.back.layout)):
            raise IsotropeError(
                f"These are {written} codes, and this layer has no levels for them.",
                f'Use Projection(model, dtype="{written}"), or convert plain numbers to floats.',
            )
        if self._pixel_max is None:
            return self.back.forward(z, self._cast_to)
        return self._on_images(self.back, torch.as_tensor(z)) / self._pixel_max

    def _on_images(self, layer: "_Map", images: torch.Tensor) -> torch.Tensor:
        """Move the channels to where the model's images have them, and back. Grey has none."""
        rank, rank_out = len(layer.layout.shape), len(layer.target.shape)
        has_axis, moves = layer.layout.axis is not None, self._channels_last
        if moves and (rank == 3 or has_axis):
            images = images.movedim(-3, -1)
        result = layer.forward(images.squeeze(-3) if rank == 2 else images, self._cast_to)
        if moves and (rank_out == 3 or has_axis):
            return result.movedim(-1, -3)
        return result.unsqueeze(-3) if rank_out == 2 else result


def conv2d(
    model: Model, stride: int = 1, *, channels_first: bool | None = None, pixel_max: float = 1
) -> torch.nn.Conv2d:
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
    pixel_max : float
        The value of white in the model's images, for input from 0 to 1: 255 for 8 bits.
    """
    model = as_model(model, "conv2d")
    refuse_unit_length(model.options)
    model.preprocess.refuse_empty("A convolution")
    model.preprocess.constants("A convolution")
    shape = model.sample_shape
    if len(shape) not in (2, 3):
        raise IsotropeError(
            f"Only a model of patches is a convolution, and this one has samples of shape {shape}.",
            "Fit one with fit(patches(images, 12)).",
        )
    if len(shape) == 3 and model.layout.kind == "array" and channels_first is None:
        raise IsotropeError(
            f"Samples of shape {shape} could have their channels first or last.",
            "Give channels_first=True or channels_first=False.",
        )
    features = np.arange(model.n_features).reshape(shape)
    if len(shape) == 2 or not channels_first:
        features = np.moveaxis(np.atleast_3d(features), 2, 0)
    _, height, width = features.shape
    is_zca = model.options.rotates_back
    outputs = features[:, height // 2, width // 2] if is_zca else np.arange(model.n_components)
    weights, biases = model.forward.affine.folded(outputs)
    filters = pixel_max * weights.T[:, features]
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


def _has_channels_last(layout: Layout) -> bool:
    """Tell where an image's channels are. A wrong answer cannot fit the shape of the input."""
    if layout.axis is not None:
        return layout.axis in (-1, (layout.ndim or 0) - 1)
    if layout.kind == "array" and layout.shape == layout.shape[:1] * 3:
        raise IsotropeError(
            f"Samples of shape {layout.shape} could have their channels first or last.",
            "Leave out pixel_max, and give the layer images like those of the fit.",
        )
    return layout.kind != "array" or layout.shape[-1] <= layout.shape[0]


class _Map(torch.nn.Module):
    """One direction, held in float64 and rounded for float32."""

    def __init__(self, transform: Map, fills: Any) -> None:
        super().__init__()
        self.layout, self.target = transform.source, transform.target
        self.encodes, self.decodes = bool(transform.codes), bool(transform.source_codes)
        # Saved state dicts use these two names, for float64 and float32.
        self.wide = _Steps(transform, fills, np.float64)
        self.narrow = _Steps(transform, fills, np.float32)

    def extra_repr(self) -> str:
        return f"{self.layout.shape} → {self.target.shape}"

    def forward(self, x: Any, cast_to: torch.Tensor) -> torch.Tensor:
        """Map samples. `cast_to` has the device and the type that the module was cast to."""
        layout, dtype = self.layout, cast_to.dtype
        if not isinstance(x, torch.Tensor):
            # torch takes over a copy, with named columns in the model's order.
            if is_frame(x) or is_instance(x, "xarray", "DataArray"):
                x, layout = np.array(matched(x, layout)), Layout(layout.shape)
            elif layout.names and sample_rows(x) is not None:
                x = np.array(matched(x, layout))[0]
            else:
                x = as_array(x) if is_masked(x) else np.asarray(x)
                x = x.astype(x.dtype.newbyteorder("="))
            x = torch.from_numpy(x).to(cast_to.device)
        fits_float32 = x.element_size() <= (4 if x.is_floating_point() else 2)
        if dtype == torch.float32 and not fits_float32 and has_float64(x.device):
            dtype = torch.float64
        start = layout.position_in(tuple(x.shape))
        if start is None or x.is_complex():
            axes = "the last axes" if layout.axis is None else f"axis {layout.axis}"
            raise IsotropeError(
                f"The model expects real samples of shape {layout.shape}, but the input has shape "
                f"{tuple(x.shape)} and type {x.dtype}.",
                f"Give {axes} the layout of the training data.",
            )
        x = x if layout.axis is None else x.movedim(start, -1)
        batch = x.shape[: x.ndim - len(self.layout.shape)]
        rows = x.reshape(-1, math.prod(self.layout.shape))
        if fits_float32 and dtype != torch.float64 and self.narrow.is_accurate:
            result = self.narrow(rows)
        elif has_float64(x.device):
            result = self.wide(rows)
        else:
            result = self.wide(rows.cpu())
            result = (result if self.encodes else result.float()).to(x.device)
        mapped: torch.Tensor = result.reshape((*batch, *self.target.shape))
        mapped = mapped if layout.axis is None else mapped.movedim(-1, start)
        return mapped if self.encodes else mapped.to(dtype)


class _Steps(torch.nn.Module):
    """Maps (m, d) rows in one working type, which casts of the module do not change.

    Which buffers it has does not depend on their values, so that it can load another fit's state.

    Attributes
    ----------
    is_accurate : bool
        Whether the working type keeps the accuracy promise.
    """

    shift: torch.Tensor
    first: torch.Tensor
    second: torch.Tensor | None
    diagonal: torch.Tensor | None
    bias: torch.Tensor
    fills: torch.Tensor | None
    blank: torch.Tensor | None
    zero: torch.Tensor | None
    grid: torch.Tensor | None
    canary: torch.Tensor

    def __init__(self, transform: Map, fills: Floats | None, working: DTypeLike) -> None:
        super().__init__()
        affine, codes = transform.affine, transform.codes or transform.source_codes
        self._dtype, self._decodes = codes[0] if codes else None, bool(transform.source_codes)
        self.is_accurate = bool(affine.working_type(working) == working)
        self._center_rows = bool(affine.center_rows)
        self._working, self._canary = torch_type(working), float(np.array(_CANARY, working))
        # A shift beyond float32's range overflows quietly, as that layer is then not used.
        with np.errstate(all="ignore"):
            affine = affine.rounded_for(working)
        terms = {
            "shift": np.zeros(affine.n_in) if affine.shift is None else affine.shift,
            "first": affine.factors[0],
            "second": affine.factors[1] if len(affine.factors) == 2 else None,
            "diagonal": affine.diagonal,
            "bias": np.zeros(affine.n_out) if affine.bias is None else affine.bias,
            "fills": fills,
            "blank": transform.blank_row(),
            "zero": np.array([affine.output_at_shift(working)]) if transform.normalize else None,
            "grid": codes[1].grid(codes[0]) if codes else None,
            "canary": np.array([_CANARY]),
        }
        for name, term in terms.items():
            dtype = self._working
            values = None if term is None else torch.tensor(np.ascontiguousarray(term), dtype=dtype)
            self.register_buffer(name, values)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        if self._was_cast_down():
            raise IsotropeError(
                f"The buffers of this Projection were rounded below {self._working}, by a cast of "
                "the buffers themselves or of a state dict, so its results would be wrong.",
                "Make a new Projection(model), and leave its buffers and its state out of such "
                "casts (in FSDP, buffer_dtype=None). Casting the module itself is safe.",
            )
        if self._dtype and self.grid is not None and self._decodes:
            rows = unpack(rows, self._dtype, self.grid.shape[1]) * self.grid[1] + self.grid[0]
        y = self._affine(rows.to(self.shift.dtype))
        if self.zero is not None:
            y = unit_length(y, self.zero)
        if self.blank is not None:
            y = y + self.blank
        if self._dtype and self.grid is not None and not self._decodes:
            y = pack((y - self.grid[0]) / self.grid[1], self._dtype)
        return y

    def _affine(self, z: torch.Tensor) -> torch.Tensor:
        if self.fills is not None:
            z = torch.where(z.isnan(), self.fills, z)
        # The first row means are rounded at the size of the offset; the second remove the rest.
        for _ in range(2 * self._center_rows):
            z = z - z.mean(dim=1, keepdim=True)
        z = z - self.shift
        y = product(z, self.first)
        if self.second is not None:
            y = product(y, self.second)
        if self.diagonal is not None:
            y = y + z * self.diagonal
        return y + self.bias

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor([self.is_accurate, self._center_rows])

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.is_accurate, self._center_rows = map(bool, state.tolist())

    def _was_cast_down(self) -> bool:
        if any(buffer.dtype.itemsize < self._working.itemsize for buffer in self.buffers()):
            return True
        # Reading a value would stall an accelerator, or break a graph.
        is_tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        is_free = self.canary.is_cpu and not is_tracing and not torch.compiler.is_compiling()
        return is_free and self.canary.item() != self._canary

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        """Loading casts a rounded state back up, so the canary's type keeps the record."""
        if given := [state[prefix + name] for name in self._buffers if prefix + name in state]:
            canary = state.setdefault(
                f"{prefix}canary", torch.tensor([self._canary], dtype=self._working)
            )
            is_whole = all(term.dtype.itemsize >= self._working.itemsize for term in given)
            is_whole = is_whole and (canary.is_meta or canary.item() == self._canary)
            kept = self._working if is_whole else torch.float16
            self.canary, state[f"{prefix}canary"] = self.canary.to(kept), canary.to(kept)
        super()._load_from_state_dict(state, prefix, *others)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Follow a move to another device, but not a cast: `.to`, `.half` and `.cuda` come here."""

        def move(buffer: torch.Tensor) -> torch.Tensor:
            probe = fn(torch.empty(0, dtype=torch.float32, device=buffer.device))
            if buffer.dtype == torch.float64 and not has_float64(probe.device):
                return buffer.cpu()
            moved = fn(buffer)
            return moved if moved.dtype == buffer.dtype else buffer.to(moved.device)

        super()._apply(move, recurse)  # type: ignore[no-untyped-call]
        return self
