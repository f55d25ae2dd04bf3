"""Whiten whole images with a ZCA model of patches.

Each output pixel is the centre pixel of the whitened patch around it. That is one linear filter
for each channel, so the image is convolved with it.
"""

import numpy as np

from isotrope._backends import Array, Floats, output_type
from isotrope._backends.affine import Affine
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import Options

_STRIP_PIXELS = 1 << 20


def check_convolvable(layout: Layout, options: Options) -> None:
    """Refuse a model that has no centre filter."""
    is_picture = len(layout.shape) == 2 or (len(layout.shape) == 3 and layout.shape[2] <= 4)
    if not (is_picture and options.rotates_back):
        raise IsotropeError(
            "Only a ZCA model of patches can whiten whole images, and this model has "
            f"whiten={options.whiten!r} and samples of shape {layout.shape}.\n"
            'Fit one with --patch 12 --whiten zca, or fit(patches(images, 12), whiten="zca").'
        )
    refuse_unit_length(options)


def refuse_unit_length(options: Options) -> None:
    """Refuse a model that is not linear."""
    if options.normalize:
        raise IsotropeError(
            "A convolution cannot give each patch's outputs unit length, as this model does.\n"
            "Use model.derive(normalize=False), or fit without --normalize."
        )


def centre_filter(forward: Affine, layout: Layout) -> tuple[Floats, Floats]:
    """Return weights (out, height, width, in) and biases (out,) for the pixel (h // 2, w // 2)."""
    height, width, channels = (*layout.shape, 1)[:3]
    centre = (height // 2 * width + width // 2) * channels + np.arange(channels)
    weights, biases = forward.folded(centre)
    return weights.T.reshape(channels, height, width, channels), biases


def convolve(image: Array, weights: Floats, biases: Floats) -> Array:
    """Filter an (H, W, channels) image. Beyond its border, the image is mirrored."""
    from scipy import fft

    _, height, width, _ = weights.shape
    rows, columns = (_mirrored(*each) for each in zip(image.shape, (height, width), strict=False))
    result = np.empty(image.shape, output_type(image.dtype))
    step = min(max(height, _STRIP_PIXELS // len(columns)), len(image))
    size = [fft.next_fast_len(length, real=True) for length in (step + height - 1, len(columns))]
    responses = fft.rfft2(weights, size, axes=(1, 2)).conj()
    for top in range(0, len(image), step):
        strip = image[np.ix_(rows[top : top + step + height - 1], columns)].astype(np.float64)
        spectrum = fft.rfft2(strip, size, axes=(0, 1))
        for channel, response in enumerate(responses):
            plane = fft.irfft2(np.einsum("ijc,ijc->ij", spectrum, response), size)
            valid = plane[: len(strip) - height + 1, : image.shape[1]]
            result[top : top + step, :, channel] = valid + biases[channel]
    return result


def _mirrored(length: int, window: int) -> Array:
    return np.pad(np.arange(length), (window // 2, (window - 1) // 2), mode="reflect")
