"""Whiten whole images with a ZCA model of patches.

Each output pixel is the centre pixel of the whitened patch around it. That is one linear filter
for each channel, so the image is convolved with it. A short run of output pixels is then one affine
map of the window around the run, which the usual applier computes.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from isotrope._backends import DENSE, Array, output_type
from isotrope._backends.affine import Affine
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout
from isotrope._base.options import Options
from isotrope._base.threads import for_each, threads_for

# A run fills the kernels' registers, and the windows of a strip stay in a core's cache.
_RUN_VALUES, _STRIP_VALUES = 48, 1 << 19


def check_convolvable(layout: Layout, options: Options) -> None:
    """Refuse a model that has no centre filter."""
    is_picture = len(layout.shape) == 2 or (len(layout.shape) == 3 and layout.shape[2] <= 4)
    if not (is_picture and options.rotates_back):
        raise IsotropeError(
            "Only a ZCA model of patches can whiten whole images, and this model "
            + (f"has samples of shape {layout.shape}." if options.rotates_back else "is not ZCA."),
            Remedy("Fit one on patches of the images, with", whiten="zca"),
        )
    refuse_unit_length(options)


def refuse_unit_length(options: Options) -> None:
    """Refuse a model that is not linear."""
    if options.normalize:
        raise IsotropeError(
            "A convolution cannot give each patch's outputs unit length, as this model does.",
            Remedy("Derive or fit a model with", normalize=False),
        )


def convolve(image: Array, forward: Affine, layout: Layout) -> Array:
    """Filter an (H, W, channels) image. Beyond its border, the image is mirrored."""
    (n_rows, n_columns, channels), (height, width) = image.shape, layout.shape[:2]
    run = min(_RUN_VALUES // channels, n_columns)
    n_runs, affine = -(-n_columns // run), _map_of_run(forward, height, width, channels, run)
    rows = np.pad(np.arange(n_rows), (height // 2, (height - 1) // 2), "reflect")
    margins = (0, 0), (width // 2, (width - 1) // 2 + n_runs * run - n_columns), (0, 0)
    result = np.empty(image.shape, output_type(image.dtype))
    apply, step = DENSE.applier(affine, result.dtype), -(-_STRIP_VALUES // (n_runs * affine.n_in))

    def filter_strip(top: int) -> None:
        strip = np.pad(image[rows[top : top + step + height - 1]], margins, "reflect")
        windows = sliding_window_view(strip, (height, run + width - 1, channels))[:, ::run]
        outputs = np.empty((len(windows) * n_runs, affine.n_out), result.dtype)
        apply(windows.reshape(len(outputs), -1), outputs)
        result[top : top + step] = outputs.reshape(len(windows), -1, channels)[:, :n_columns]

    workers = threads_for(n_rows * n_runs * affine.cost, has_kernels=bool(DENSE.kernels))
    for_each(range(0, n_rows, step), filter_strip, lambda _: None, workers)
    return result


def _map_of_run(forward: Affine, height: int, width: int, channels: int, run: int) -> Affine:
    """Return the map from a window to a run of pixels. A patch's centre is (h // 2, w // 2)."""
    weights, biases = forward.folded(
        (height // 2 * width + width // 2) * channels + np.arange(channels)
    )
    matrix = np.zeros((height, run + width - 1, channels, run, channels))
    for pixel in range(run):
        matrix[:, pixel : pixel + width, :, pixel] = weights.reshape(height, width, channels, -1)
    factors = (matrix.reshape(-1, run * channels),)
    affine = replace(forward, shift=None, factors=factors, diagonal=None, bias=np.tile(biases, run))
    # Each channel's level comes off before float32 rounds the products.
    levels = np.zeros(channels) if forward.shift is None else forward.shift
    return affine.with_shift(np.resize(levels.reshape(-1, channels).mean(axis=0), affine.n_in))
