"""Every step from raw points to whitened ones, in two dimensions."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from isotrope._arrays import Floats
from isotrope._errors import IsotropeError
from isotrope._model import Model
from isotrope._report import canvas, variants
from isotrope._report.canvas import FULL, INK


def steps(model: Model, points: Floats) -> Figure:
    """Show points raw, rotated, reduced, reconstructed and whitened in both ways."""
    if model.sample_shape != (2,) or variants.known_axes(model) < 2:
        raise IsotropeError(
            f"The steps are drawn in a plane, and this model has {model.n_features:,} features "
            f"and rank {model.rank:,}.\nFit two components to two columns that are not in a line."
        )
    rotated, reduced = variants.rotation(model, 2), variants.rotation(model, 1)
    zca = variants.zca(model, model.options.eps)
    scores = rotated.transform(points)
    panels = [
        ("1. Raw, with u₁ and u₂", "x", points),
        ("2. Rotated: z = Uᵀx", "z", scores),
        ("3. Reduced to k = 1", "z", np.c_[reduced.transform(points), np.zeros(len(points))]),
        ("4. Reconstructed from k = 1", "x", reduced.reconstruct(points)),
        ("5. PCA-whitened: z / √(λ + ε)", "w", zca.derive(whiten="pca").transform(points)),
        ("6. ZCA-whitened: rotated back", "y", zca.transform(points)),
    ]
    # A point keeps its colour, so the eye can follow it: ZCA leaves each nearest to where it was.
    colours = scores[:, 0].argsort().argsort()
    figure = canvas.new_figure(FULL, 7.1)
    grid = figure.subplots(2, 3).ravel()
    for axes, (title, letter, values) in zip(grid, panels, strict=True):
        canvas.dress(axes, title, f"{letter}₁", f"{letter}₂")
        axes.scatter(*values.T, 12, colours, cmap="viridis", alpha=0.85, linewidths=0)
        centre = model.mean if letter == "x" else np.zeros(2)
        reach = 1.05 * np.hypot(*((points if letter == "x" else values) - centre).T).max()
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
        axes.set(xlim=centre[0] + [-reach, reach], ylim=centre[1] + [-reach, reach], aspect=1)
    _draw_axes(grid[0], rotated)
    return figure


def _draw_axes(axes: Axes, model: Model) -> None:
    tips = model.inverse_transform(np.diag(np.sqrt(model.eigenvalues) * [2.6, 3.6]))
    arrow = {"arrowstyle": "-|>", "color": INK, "linewidth": 1.8, "shrinkA": 0, "shrinkB": 0}
    for tip in tips:
        axes.annotate("", tip, tuple(model.mean), arrowprops=arrow)
    canvas.Labels(axes, tips, ["u₁", "u₂"], size=12, weight="bold", color=INK)
