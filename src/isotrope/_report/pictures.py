"""Samples, components, reconstructions and whitened samples as grids of pictures."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from isotrope._api.findings import count_for
from isotrope._api.model import Model, as_model
from isotrope._api.words import number
from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.wording import percent
from isotrope._io.formats.images.pixels import stretched
from isotrope._report import canvas, variants
from isotrope._report.canvas import FULL, INK, PLAIN

_USUAL_EPS = ("0.1%", "1%", "10%", "100%", "1000%")
_CHANNELS = (1, 3, 4)
_LARGEST_SIDE = 96
_SMALLEST_ARRAY_SIDE = 4
_CANDIDATES_EACH = 4


def is_pictorial(layout: Layout) -> bool:
    """Tell whether samples of this layout can be shown as pictures."""
    if len(layout.shape) == 2 or (len(layout.shape) == 3 and _channel_axis(layout) is not None):
        return layout.kind != "array" or sorted(layout.shape)[-2] >= _SMALLEST_ARRAY_SIDE
    return False


def components(model: Model) -> Figure:
    """Show the first components, each on its own scale around mid-grey."""
    model = as_model(model, "components")
    title, weights = "Principal components", model.spectrum.axes[: variants.require_axes(model)]
    if variants.is_rotated(model):
        title, weights = "Rotated components", variants.rotated_loadings(model).T
    tiles = _tiles(weights[: 3 * _per_row(model.layout)], model)
    sizes = np.abs(tiles).max(axis=(1, 2, 3), keepdims=True)
    labels = [f"{i + 1}: {variants.axis_share(model, i)}" for i in range(len(tiles))]
    tiles = 0.5 + 0.5 * tiles / np.where(sizes > 0, sizes, 1)
    return _grid(title, tiles, _per_row(model.layout), below=labels)


def samples(model: Model, values: Floats) -> Figure:
    """Show samples as stored, and also less their own means if the model removes those."""
    per_row = _per_row(model.layout)
    values = values[: min(3, len(values) // per_row) * per_row or None]
    kinds = {"As stored": values}
    if model.options.center_rows:
        kinds["Mean removed"] = values - values.mean(axis=1, keepdims=True)
    tiles = np.concatenate([stretched(_tiles(each, model)) for each in kinds.values()])
    per_row = min(per_row, len(values))
    labels = [label for kind in kinds for label in [kind] + [""] * (len(values) // per_row - 1)]
    return _grid("Patches" if model.layout.kind == "patch" else "Samples", tiles, per_row, labels)


def reconstructions(model: Model, values: Floats, widths: Sequence[float] | None) -> Figure:
    """Show samples above what several numbers of components keep of them, all on one scale."""
    values = _most_varied(values, model.layout)
    original = _tiles(values, model)
    rows = {"Original": original}
    ks = _telling_widths(model) if widths is None else widths
    for reduced in (variants.rotation(model, k) for k in ks):
        label = f"k = {reduced.n_components:,} ({percent(reduced.variance_retained)})"
        rows[label] = _tiles(reduced.reconstruct(_shaped(values, model)), model)
    tiles = stretched(np.concatenate(list(rows.values())), original)
    return _grid("Reconstructions", tiles, len(values), beside=list(rows))


def whitening(model: Model, values: Floats, eps: Sequence[float | str] | None) -> Figure:
    """Show samples above their ZCA whitening at each ε. Each row has its own scale."""
    variants.require_axes(model)
    values = _most_varied(values, model.layout)
    is_centred = model.options.center or model.options.center_rows
    rows = {"Original" + ", centred" * is_centred: variants.prepared(model, values)}
    for each in _ladder(model) if eps is None else eps:
        white = variants.zca(model, each)
        label = f"ε = {number(white.eps)}" + (f" ({each})" if isinstance(each, str) else "")
        mark = "\n▶ this model" if model.whiten and math.isclose(white.eps, model.eps) else ""
        rows[label + mark] = white.transform(_shaped(values, model))
    tiles = np.concatenate([stretched(_tiles(row, model)) for row in rows.values()])
    return _grid("ZCA whitening", tiles, len(values), beside=list(rows))


def _ladder(model: Model) -> list[float | str]:
    """Return ε in steps of 10 with the model's own, less those that it is too coarse for."""
    found: dict[float, float | str] = {}
    own: list[float | str] = [model.eps] if model.whiten else []
    for eps in [*_USUAL_EPS, *own]:
        with suppress(IsotropeError):
            found.setdefault(variants.zca(model, eps).eps, eps)
    return [found[value] for value in sorted(found)]


def images(named: Mapping[str, ArrayLike]) -> Figure:
    """Show whole images side by side, each on its own scale."""
    arrays = [np.atleast_3d(np.asarray(image, float)) for image in named.values()]
    if not arrays or any(a.shape[2:] not in ((1,), (3,)) or not a.size for a in arrays):
        raise IsotropeError("Give at least one image, each of shape (H, W) or (H, W, 3).")
    tallness = max(image.shape[0] / image.shape[1] for image in arrays)
    figure = canvas.new_figure(FULL, 0.3 + min(tallness, 2) * FULL / len(arrays))
    panels = figure.subplots(1, len(arrays), squeeze=False)[0]
    for axes, title, image in zip(panels, named, arrays, strict=True):
        axes.imshow(stretched(image).repeat(3 // image.shape[2], axis=2))
        axes.set_axis_off()
        canvas.set_title(axes, title)
    return figure


def _channel_axis(layout: Layout) -> int | None:
    # The shorter end holds the channels: (3, 32, 32) and (32, 32, 3), but also (3, 4, 4).
    first = layout.kind == "array" and layout.shape[0] < layout.shape[2]
    axis = 0 if first else 2
    return axis if layout.shape[axis] in _CHANNELS else None


def _per_row(layout: Layout) -> int:
    return 12 if max(layout.shape) <= 48 else 8


def _shaped(values: Floats, model: Model) -> Floats:
    return values.reshape(-1, *model.sample_shape)


def _most_varied(values: Floats, layout: Layout) -> Floats:
    """Choose one row of pictures, passing over flat ones such as sky, which show nothing."""
    count = _per_row(layout)
    contrasts = values[: _CANDIDATES_EACH * count].std(axis=1)
    return values[np.sort(np.argsort(-contrasts, kind="stable")[:count])]


def _telling_widths(model: Model) -> list[int]:
    known = variants.require_axes(model)
    ks = [count_for(model, fraction) for fraction in (0.5, 0.9, 0.99)]
    widths = {min(k or known, known) for k in ks} | ({model.n_components} & {*range(known)})
    if len(widths) < 3:
        widths |= {math.ceil(known / 16), math.ceil(known / 4)}
    return sorted(widths, reverse=True)


def _tiles(values: Floats, model: Model) -> Floats:
    """Return flat samples as (n, H, W, 3) pictures, of a size that keeps the page small."""
    if not is_pictorial(layout := model.layout):
        raise IsotropeError(
            f"Samples of shape {layout.shape} are not pictures.\n"
            "Fit on images or patches, or on an array of shape (n, H, W), (n, H, W, 3) or "
            "(n, 3, H, W)."
        )
    flat, empty = np.array(values, np.float64).reshape(-1, layout.size), model.empty_features
    # Features that were left out, such as land in an ocean, show as an even tone.
    flat[:, empty] = np.delete(flat, empty, axis=1).mean(axis=1, keepdims=True)
    tiles = flat.reshape(-1, *layout.shape)
    if len(layout.shape) == 2:
        tiles = tiles[..., None]
    elif _channel_axis(layout) == 0:
        tiles = np.moveaxis(tiles, 1, 3)
    step = math.ceil(max(tiles.shape[1:3]) / _LARGEST_SIDE)
    for axis in (1, 2):
        starts = np.arange(0, tiles.shape[axis], step)
        counts = np.diff(starts, append=tiles.shape[axis]).reshape(-1, *[1] * (3 - axis))
        tiles = np.add.reduceat(tiles, starts, axis) / counts
    return np.broadcast_to(tiles[..., :3], (*tiles.shape[:3], 3))


def _grid(
    title: str, tiles: Floats, per_row: int, beside: Sequence[str] = (), below: Sequence[str] = ()
) -> Figure:
    n_rows = math.ceil(len(tiles) / per_row)
    tallness = min(max(tiles.shape[1] / tiles.shape[2], 0.25), 2)
    columns = max(per_row, 6)
    pitch = 0.92 * tallness + (0.3 if below else 0.08)
    cell = (FULL - (1.4 if beside else 0.1)) / columns
    figure = canvas.new_figure(FULL, 0.4 + n_rows * pitch * cell)
    axes = figure.add_subplot()
    axes.set(xlim=(0, columns), ylim=(n_rows * pitch, 0), xticks=[], anchor="NW")
    for index, tile in enumerate(tiles):
        left, top = index % per_row, index // per_row * pitch
        extent = (left, left + 0.92, top + 0.92 * tallness, top)
        axes.imshow(tile, extent=extent, interpolation="none", in_layout=False)
        if below:
            axes.text(left + 0.46, extent[2] + 0.04, below[index], ha="center", va="top", size=8)
    _label_rows(axes, beside, pitch, 0.46 * tallness)
    canvas.set_title(axes, title)
    return figure


def _label_rows(axes: Axes, labels: Sequence[str], pitch: float, middle: float) -> None:
    axes.set_yticks(np.arange(len(labels)) * pitch + middle, labels, size=9, color=INK, **PLAIN)
    axes.tick_params(length=0)
    axes.set_frame_on(False)
