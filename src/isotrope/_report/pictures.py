"""Arrays as pictures: heat maps of matrices, and grids of images and of their components."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, SymLogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike

from isotrope._api.findings import count_for
from isotrope._api.model import Model
from isotrope._api.summary import heaviest
from isotrope._api.words import feature_name, number
from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.plan import PROMISE
from isotrope._base.wording import percent
from isotrope._io.formats.images.pixels import stretched
from isotrope._report import canvas, variants
from isotrope._report.canvas import FAINT, FULL, INK, NEUTRAL, PLAIN
from isotrope._report.survey import Survey, surveyed
from isotrope._report.variants import drawable, principal

MOST_NAMES, NAME_WIDTH = 26, 16
_MOST_LOADINGS, _MOST_COMPONENTS, _MOST_NUMBERED = 24, 10, 7
_USUAL_EPS = ("0.1%", "1%", "10%", "100%", "1000%")
_LARGEST_SIDE, _SMALLEST_ARRAY_SIDE = 96, 4


def loadings(model: Model, *, ax: Axes | None = None) -> Figure:
    """Show the weight of each column in the first components, or the rotated loadings."""
    shown = variants.plotted(drawable(model, "loadings"), _MOST_COMPONENTS)
    weights = variants.shown_loadings(shown)[:, :_MOST_COMPONENTS]
    features, k = np.sort(heaviest(weights, _MOST_LOADINGS)), weights.shape[1]
    size = min(FULL, 3.6 + 0.75 * k), 1.2 + 0.25 * max(len(features), 4)
    figure, (axes,) = canvas.panels(ax, size)
    _write_cells(axes, _heat_map(axes, "Loadings", weights[features], np.abs(weights).max()))
    axes.set_aspect("auto")
    axes.set_xticks(range(k), [text.replace(" ", "\n") for text in variants.axis_titles(shown)[:k]])
    names = [feature_name(shown.layout, feature, 32) for feature in features]
    axes.set_yticks(range(len(names)), names, **PLAIN)
    return figure


def correlation(
    model: Model, data: Any, *, seed: int = 0, ax: Sequence[Axes] | None = None
) -> Figure:
    """Show the correlation matrix before and after the transform; past 150 columns, of 64."""
    model = drawable(model, "correlation")
    seen = surveyed(model, data, seed, "correlation")
    before, after = seen.points["before"], seen.points["after"].copy()
    if not model.options.rotates_back and model.projection.rotation is None:
        # An output with nothing but rounding in it correlates with nothing.
        ranges = np.ptp(after, axis=0)
        after[:, model.spectrum.null[: len(ranges)] & (ranges < PROMISE * ranges.max())] = 0
    titles = ("Before", "After whitening" if model.whiten else "After the transform")
    figure, panels = canvas.panels(ax, (FULL, 4.5), (1, 2))
    layouts = (model.layout, model.forward.target)
    for axes, title, values, layout in zip(panels, titles, (before, after), layouts, strict=True):
        moving, count = values - values[0], values.shape[1]
        # A constant column gets NaN, which is drawn in grey.
        with np.errstate(all="ignore"):
            unit = (moving - moving.mean(axis=0)) / np.abs(moving).max(axis=0)
            unit /= np.linalg.norm(unit, axis=0)
            image = _heat_map(axes, title, unit.T @ unit, 1)
        if layout.names and count <= MOST_NAMES:
            names = [feature_name(layout, feature, NAME_WIDTH) for feature in range(count)]
            axes.set_xticks(range(count), names, rotation=90, **PLAIN)
            axes.set_yticks(range(count), names, **PLAIN)
        if count <= _MOST_NUMBERED:
            _write_cells(axes, image)
    canvas.colour_bar(axes, image, "Correlation", [-1, -0.5, 0, 0.5, 1])
    return figure


def matrices(
    named: Mapping[str, ArrayLike], *, log: bool = False, ax: Sequence[Axes] | None = None
) -> Figure:
    """Show matrices side by side under their names, on one scale, which `log` makes logarithmic."""
    arrays = [np.asarray(matrix, float) for matrix in named.values()]
    if not arrays or any(a.ndim != 2 or not a.size or not np.isfinite(a).all() for a in arrays):
        raise IsotropeError("Give at least one matrix, each with two axes and finite values.")
    most = max(np.abs(matrix).max() for matrix in arrays) or 1.0
    figure, panels = canvas.panels(ax, (FULL, min(4.6, 0.5 + 8.6 / len(arrays))), (1, len(arrays)))
    for axes, title, matrix in zip(panels, named, arrays, strict=True):
        image = _heat_map(axes, title, matrix, most)
        if log:
            image.set_norm(SymLogNorm(most / 1e4, vmin=-most, vmax=most))
    powers = 10 ** np.floor(np.log10(most)) / np.array([1, 10, 100, 1000])
    canvas.colour_bar(axes, image, "", [*-powers, 0, *powers] if log else None)
    return figure


def _heat_map(axes: Axes, title: str, matrix: Floats, most: float) -> AxesImage:
    canvas.set_title(axes, title)
    canvas.whole_numbers(axes.xaxis)
    canvas.whole_numbers(axes.yaxis)
    axes.spines[:].set_color(FAINT)
    axes.tick_params(length=0, labelsize=8.5, labelcolor=INK)
    colours = colormaps["RdBu_r"].with_extremes(bad=NEUTRAL)
    return axes.imshow(matrix, colours, Normalize(-most, most), interpolation="none")


def _write_cells(axes: Axes, image: AxesImage) -> None:
    matrix = np.asarray(image.get_array())
    for row, column in np.argwhere(np.isfinite(matrix)):
        value = matrix[row, column]
        colour = "white" if abs(value) > 0.6 * image.get_clim()[1] else INK
        text = f"{value:z.2f}".replace("-", "−")
        axes.text(column, row, text, ha="center", va="center", size=8, c=colour, in_layout=False)


def images(named: Mapping[str, ArrayLike], *, ax: Sequence[Axes] | None = None) -> Figure:
    """Show whole images side by side, each on its own scale."""
    arrays = [np.atleast_3d(np.asarray(image, float)) for image in named.values()]
    if not arrays or any(a.shape[2:] not in ((1,), (3,)) or not a.size for a in arrays):
        raise IsotropeError("Give at least one image, each of shape (H, W) or (H, W, 3).")
    height = min(max(image.shape[0] / image.shape[1] for image in arrays), 2) * FULL / len(arrays)
    figure, panels = canvas.panels(ax, (FULL, 0.3 + height), (1, len(arrays)))
    for axes, title, image in zip(panels, named, arrays, strict=True):
        axes.imshow(stretched(image).repeat(3 // image.shape[2], axis=2))
        axes.set_axis_off()
        canvas.set_title(axes, title)
    return figure


def components(model: Model, *, ax: Axes | None = None) -> Figure:
    """Show the first components as pictures, each on its own scale around mid-grey."""
    model = drawable(model, "components")
    per_row = _per_row(model)
    shown = variants.plotted(model, 3 * per_row)
    tiles = _tiles(variants.shown_loadings(shown).T[: 3 * per_row], model)
    sizes = np.abs(tiles).max(axis=(1, 2, 3), keepdims=True)
    labels = [f"{i}: {share:.1%}" for i, share in enumerate(shown.explained_variance_ratio, 1)]
    title = "Rotated components" if variants.is_rotated(model) else "Principal components"
    return _grid(ax, title, {"": 0.5 + 0.5 * tiles / np.where(sizes, sizes, 1)}, per_row, labels)


def samples(model: Model, data: Any, *, seed: int = 0, ax: Axes | None = None) -> Figure:
    """Show random images or patches, and also less their own means if the model removes those."""
    seen = surveyed(model, data, seed, "samples")
    model, per_row = seen.model, min(_per_row(seen.model), len(seen.values))
    values = seen.values[: min(3, len(seen.values) // per_row) * per_row]
    kinds = {"As stored": values}
    if model.options.center_rows:
        kinds["Mean removed"] = values - values.mean(axis=1, keepdims=True)
    rows = {label: stretched(_tiles(kind, model)) for label, kind in kinds.items()}
    return _grid(ax, "Patches" if model.layout.kind == "patch" else "Samples", rows, per_row)


def reconstructions(
    model: Model,
    data: Any,
    n_components: Sequence[float] | None = None,
    *,
    seed: int = 0,
    ax: Axes | None = None,
) -> Figure:
    """Show pictures above their reconstructions, for each count or fraction of the variance."""
    seen = surveyed(model, data, seed, "reconstructions")
    model, chosen = seen.model, _most_varied(seen)
    if n_components is None:
        known = variants.known_axes(model)
        ks = {min(count_for(model, share) or known, known) for share in (0.5, 0.9, 0.99)}
        ks |= {model.n_components} & {*range(known)}
        ks |= {math.ceil(known / 16), math.ceil(known / 4)} if len(ks) < 3 else set()
        n_components = sorted(ks, reverse=True)
    rows = {"Original": _tiles(chosen, model)}
    for reduced in (principal(model, k) for k in n_components):
        label = f"k = {reduced.n_components:,} ({percent(reduced.variance_retained)})"
        rows[label] = _tiles(reduced.reconstruct(chosen), model)
    tiles = {label: stretched(row, rows["Original"]) for label, row in rows.items()}
    return _grid(ax, "Reconstructions", tiles, len(chosen))


def whitening(
    model: Model,
    data: Any,
    eps: Sequence[float | str] | None = None,
    *,
    seed: int = 0,
    ax: Axes | None = None,
) -> Figure:
    """Show pictures above their ZCA whitening at each ε, given in any form that `fit` takes.

    By default these are the model's own, and 0.1% to 1000% of the mean eigenvalue in steps of 10.
    """
    seen = surveyed(model, data, seed, "whitening")
    model, chosen = seen.model, _most_varied(seen)
    own: list[Any] = [model.eps] if model.whiten else []
    whitened: dict[float, tuple[str, Floats]] = {}
    for asked in [*_USUAL_EPS, *own] if eps is None else eps:
        # A default ε is left out if the stored spectrum is too coarse for it.
        with suppress(*[IsotropeError] * (eps is None)):
            zca = principal(model, None, whiten="zca", eps=asked)
            label = f"ε = {number(zca.eps)}" + (f" ({asked})" if isinstance(asked, str) else "")
            label += "\n▶ this model" * any(math.isclose(zca.eps, value) for value in own)
            whitened.setdefault(zca.eps, (label, zca.transform(chosen)))
    title = "Original" + ", centred" * (model.options.center or model.options.center_rows)
    rows = {title: variants.prepared(model, chosen.reshape(len(chosen), -1))}
    rows |= dict(whitened[value] for value in (sorted(whitened) if eps is None else whitened))
    tiles = {label: stretched(_tiles(row, model)) for label, row in rows.items()}
    return _grid(ax, "ZCA whitening", tiles, len(chosen))


def is_pictorial(layout: Layout) -> bool:
    """Tell whether samples of this layout can be shown as pictures."""
    shape = layout.shape
    if len(shape) == 2 or (len(shape) == 3 and shape[_channel_axis(layout)] in (1, 3, 4)):
        return layout.kind != "array" or sorted(shape)[-2] >= _SMALLEST_ARRAY_SIDE
    return False


def _channel_axis(layout: Layout) -> int:
    # The shorter end holds the channels: (3, 32, 32) and (32, 32, 3), but also (3, 4, 4).
    return 0 if layout.kind == "array" and layout.shape[0] < layout.shape[2] else 2


def _per_row(model: Model) -> int:
    return 12 if max(model.sample_shape) <= 48 else 8


def _most_varied(seen: Survey) -> Floats:
    """Choose one row of pictures, passing over flat ones such as sky, which show nothing."""
    count = _per_row(seen.model)
    chosen = np.argsort(-seen.values[: 4 * count].std(axis=1), kind="stable")[:count]
    return seen.values[np.sort(chosen)].reshape(-1, *seen.model.sample_shape)


def _tiles(values: Floats, model: Model) -> Floats:
    """Return samples as (n, H, W, 3) pictures, of a size that keeps the page small."""
    if not is_pictorial(layout := model.layout):
        raise IsotropeError(
            f"Samples of shape {layout.shape} are not pictures.",
            "Fit on images, patches, or an array of shape (n, H, W), (n, H, W, 3) or (n, 3, H, W).",
        )
    flat, empty = np.array(values, np.float64).reshape(-1, layout.size), model.empty_features
    # Features that were left out, such as land in an ocean, show as an even tone.
    flat[:, empty] = np.delete(flat, empty, axis=1).mean(axis=1, keepdims=True)
    tiles = flat.reshape(-1, *layout.shape)
    tiles = (
        tiles[..., None] if tiles.ndim == 3 else np.moveaxis(tiles, 1 + _channel_axis(layout), 3)
    )
    step = math.ceil(max(tiles.shape[1:3]) / _LARGEST_SIDE)
    for axis in (1, 2):
        starts = np.arange(0, tiles.shape[axis], step)
        counts = np.diff(starts, append=tiles.shape[axis]).reshape(-1, *[1] * (3 - axis))
        tiles = np.add.reduceat(tiles, starts, axis) / counts
    return np.broadcast_to(tiles[..., :3], (*tiles.shape[:3], 3))


def _grid(
    ax: Axes | None, title: str, kinds: dict[str, Floats], per_row: int, below: Sequence[str] = ()
) -> Figure:
    """Draw equally many tiles of each kind, with its name beside the first row of them."""
    tiles, beside = np.concatenate(list(kinds.values())), list(filter(None, kinds))
    height = 0.92 * min(max(tiles.shape[1] / tiles.shape[2], 0.25), 2)
    pitch, columns = height + (0.3 if below else 0.08), max(per_row, 6)
    bottom, inches = math.ceil(len(tiles) / per_row) * pitch, FULL - (1.4 if beside else 0.1)
    figure, (axes,) = canvas.panels(ax, (FULL, 0.4 + bottom * inches / columns))
    axes.set(xlim=(0, columns), ylim=(bottom, 0), xticks=[], anchor="NW", frame_on=False)
    for index, tile in enumerate(tiles):
        left, top = index % per_row, index // per_row * pitch
        extent = (left, left + 0.92, top + height, top)
        axes.imshow(tile, extent=extent, interpolation="none", in_layout=False)
        if below:
            axes.text(left + 0.46, extent[2] + 0.04, below[index], ha="center", va="top", size=8)
    tops = np.linspace(0, bottom, len(beside), endpoint=False)
    axes.set_yticks(tops + height / 2, beside, size=9, c=INK, **PLAIN)
    axes.tick_params(length=0)
    canvas.set_title(axes, title)
    return figure
