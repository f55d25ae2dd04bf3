"""The models that figures derive from a model's stored spectrum, and the components they plot."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from isotrope._api.model import Model, as_model
from isotrope._api.summary import component_labels
from isotrope._backends import DENSE, Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.plan import PROMISE
from isotrope._base.wording import counted


def known_axes(model: Model) -> int:
    """Count the leading axes that are stored, resolved and not null."""
    spectrum = model.spectrum
    good = (spectrum.eigenvalues > 0) & (spectrum.errors <= PROMISE * spectrum.eigenvalues)
    return int(np.argmin([*good[: len(spectrum.axes)], False]))


def drawable(given: object, figure: str) -> Model:
    """Return the model, with its samples in rows, or refuse one that has nothing to draw."""
    if not known_axes(model := as_model(given, figure)):
        raise IsotropeError("This model has no component to draw.", "Fit it on rows that differ.")
    return by_rows(model)


def by_rows(model: Model) -> Model:
    """Return the model for samples that lie in rows, whichever axis the user's features lie on."""
    return replace(model, layout=replace(model.layout, axis=None))


def principal(model: Model, k: float | None, **whitening: Any) -> Model:
    """Return the first k principal components, or all that are stored, of the scaled columns."""
    if k is None and not model.spectrum.has_all_axes:
        k = len(model.spectrum.axes)
    # The scaling of a "-cor" whitening has to outlast that whitening.
    options = replace(model.options, scale=model.options.scaling, rotate=None, normalize=False)
    changes: dict[str, Any] = {"whiten": None, "pq_bytes": None} | whitening
    return replace(by_rows(model), options=options).derive(k, **changes)


def prepared(model: Model, values: Floats) -> Floats:
    """Return flat samples as the model centres and scales them."""
    result = np.empty(values.shape)
    DENSE.applier(model.projection.standardising(), result.dtype)(values, result)
    return result


def is_rotated(model: Model) -> bool:
    """Tell whether figures show the rotated outputs. Random ones would only hide the structure."""
    return model.options.rotate not in (None, "random")


def plotted(model: Model, most: int) -> Model:
    """Return the model whose outputs are plotted: its rotated ones, or its first principal axes."""
    if is_rotated(model):
        return replace(by_rows(model), options=replace(model.options, normalize=False))
    return principal(model, min(known_axes(model), most))


def chosen_pair(model: Model, components: Sequence[int]) -> list[int]:
    """Check a pair of components, and count them from 0. A model of one has only that one."""
    known = model.n_components if is_rotated(model) else known_axes(model)
    given = list(components) if np.ndim(components) == 1 else []
    is_pair = len(given) == 2 and all(isinstance(number, Integral) for number in given)
    if given != [1, 2] and not (is_pair and 1 <= min(given) < max(given) <= known):
        raise IsotropeError(
            f"Components {components!r} cannot be plotted. The model holds "
            f"{counted(known, 'component')}, counted from 1.",
            Remedy("Give two different ones among those, such as", components=(1, 2)),
        )
    return [int(number) - 1 for number in given if number <= known]


def axis_titles(shown: Model) -> list[str]:
    """Name each output of a `plotted` model, with the share of the variance that it explains."""
    labels, shares = component_labels(shown, shown.n_components), shown.explained_variance_ratio
    return [f"{label} ({share:.1%})" for label, share in zip(labels, shares, strict=True)]


def shown_loadings(shown: Model) -> Floats:
    """Return what a rotation makes simple, which is the pattern, or else the weights."""
    is_pattern = is_rotated(shown) and (shown.options.rotate != "model" or shown.whiten)
    return np.asarray(shown.loadings("pattern" if is_pattern else "weights"))


def arrows(shown: Model) -> tuple[Floats, bool]:
    """Return a biplot's arrows, and whether they are correlations that lie within a circle."""
    options = shown.options
    has_circle = options.center and options.scaling == "std"
    if is_rotated(shown):
        has_circle = options.rotate == "varimax" or (
            options.rotate == "model" and bool(shown.whiten)
        )
    return shown.loadings("correlations") if has_circle else shown_loadings(shown), has_circle
