"""What a model's stored spectrum can tell, beyond the components that the model keeps."""

from dataclasses import replace

import numpy as np

from isotrope._api.model import Model
from isotrope._backends import DENSE, Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.plan import PROMISE


def known_axes(model: Model) -> int:
    """Count the leading axes that are stored, resolved and not null."""
    spectrum = model.spectrum
    good = (spectrum.eigenvalues > 0) & (spectrum.errors <= PROMISE * spectrum.eigenvalues)
    return int(np.argmin([*good[: len(spectrum.axes)], False]))


def require_axes(model: Model) -> int:
    """Return `known_axes`, or refuse a model that has nothing to draw."""
    if not (count := known_axes(model)):
        raise IsotropeError("This model has no component to draw. Fit it on rows that differ.")
    return count


def rotation(model: Model, k: float) -> Model:
    """Return the model's first k components without whitening, on the columns as it scales them."""
    return _keeping_scale(model).derive(k, whiten=None)


def zca(model: Model, eps: float | str) -> Model:
    """Return the ZCA whitening at another ε, of as many components as are stored."""
    return _keeping_scale(model).derive(partial_width(model), whiten="zca", eps=eps)


def partial_width(model: Model) -> int | None:
    """Return the number of stored axes, or None if they span everything that is not null."""
    return None if model.spectrum.has_all_axes else len(model.spectrum.axes)


def _keeping_scale(model: Model) -> Model:
    """Drop the steps after the axes, but let the scaling of a "-cor" whitening outlast it."""
    options = replace(model.options, scale=model.options.scaling, rotate=None, normalize=False)
    return replace(by_rows(model), options=options)


def by_rows(model: Model) -> Model:
    """Return the model for samples that lie in rows, whichever axis the user's features lie on."""
    return replace(model, layout=replace(model.layout, axis=None))


def is_rotated(model: Model) -> bool:
    """Tell whether figures show the rotated outputs. Random ones would only hide the structure."""
    return model.options.rotate not in (None, "random")


def plotted(model: Model, most: int) -> Model:
    """Return the model whose outputs are plotted: its rotated ones, or its first principal axes."""
    if is_rotated(model):
        return replace(by_rows(model), options=replace(model.options, normalize=False))
    return rotation(model, min(known_axes(model), most))


def n_plotted(model: Model) -> int:
    """Count the components that rows can be plotted on."""
    known = known_axes(model)
    return model.n_components if known and is_rotated(model) else known


def has_circle(model: Model) -> bool:
    """Tell whether the plotted scores are uncorrelated, and columns are shown by correlations."""
    if is_rotated(model):
        return model.options.rotate == "varimax" or (
            model.options.rotate == "model" and bool(model.whiten)
        )
    return is_standardised(model)


def rotated_loadings(model: Model) -> Floats:
    """Return what a rotation makes simple: the pattern, or weights for an aligned model."""
    is_named = model.options.rotate != "model" or model.whiten
    return np.asarray(model.loadings("pattern" if is_named else "weights"))


def prepared(model: Model, values: Floats) -> Floats:
    """Return flat samples as the model centres and scales them."""
    result = np.empty(values.shape)
    DENSE.applier(model.projection.standardising(), result.dtype)(values, result)
    return result


def is_standardised(model: Model) -> bool:
    """Tell whether the model decomposes a correlation matrix."""
    return model.options.center and model.options.scaling == "std"


def axis_name(model: Model, component: int) -> str:
    """Name a plotted component, counted from 0."""
    return f"{'RC' if is_rotated(model) else 'PC'}{component + 1}"


def axis_share(model: Model, component: int) -> str:
    """Give the share of the variance that a plotted component rebuilds."""
    shares = model.explained_variance_ratio if is_rotated(model) else model.variance_ratio
    return f"{shares[component]:.1%}"
