"""A model of patches as a convolution."""

import numpy as np
import torch

from isotrope._api.model import Model, as_model
from isotrope._base.errors import IsotropeError
from isotrope._core.convolve import refuse_unit_length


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
