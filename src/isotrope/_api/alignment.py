"""The arguments `rotate` and `signs`, which may name an earlier model to align with."""

from dataclasses import replace
from operator import attrgetter
from typing import TypeVar

import numpy as np

from isotrope._api.fitted import Fitted
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout
from isotrope._base.options import ROTATIONS, Options, Rotate
from isotrope._base.wording import quoted
from isotrope._core.projection import Projection
from isotrope._core.rotations import aligned, rotated, with_axis_signs, with_output_signs
from isotrope._core.whitening import project
from isotrope._io.storage.location import locate

M = TypeVar("M", bound=Fitted)


def oriented(model: M, rotate: Rotate | Fitted | None, signs: Fitted | None) -> M:
    """Return a model of the principal axes with the signs and the rotation that were asked for."""
    layout, options, choice = model.layout, model.options, model.choice
    spectrum, projection = model.spectrum, model.projection
    if signs is not None:
        spectrum = with_axis_signs(spectrum, signs.spectrum)
        projection = project(spectrum, options, choice.k, choice.eps)
    if isinstance(rotate, Fitted):
        check_earlier_models(layout, choice.k, rotate, None)
        projection = aligned(projection, spectrum, options, rotate.projection, bool(rotate.whiten))
        # Old and new codes can be compared only if they share their levels.
        if _share_units(rotate, options, projection):
            projection = replace(projection, levels=rotate.levels)
            options = replace(options, pq_bytes=rotate.options.pq_bytes)
    elif rotate is not None:
        projection = rotated(projection, spectrum, options)
        if signs is not None and rotate != "random":
            projection = with_output_signs(projection, spectrum, signs.scores.loadings("weights"))
    return replace(model, options=options, spectrum=spectrum, projection=projection)


def with_rotation(options: Options, rotate: Rotate | Fitted | None) -> Options:
    """Return the options with the argument `rotate` in them."""
    if isinstance(rotate, Fitted):
        k = options.n_components or rotate.projection.n_outputs
        return replace(options, rotate="model", n_components=k)
    if rotate is not None and not (isinstance(rotate, str) and rotate in ROTATIONS):
        is_text = isinstance(rotate, str)
        given = f'"{locate(rotate)}"' if is_text else f"of type {type(rotate).__name__}"
        raise IsotropeError(
            f"rotate is {given}, which is not known.",
            f"Give {quoted(ROTATIONS)}, or a Model to align with.",
        )
    return replace(options, rotate=rotate)


def check_earlier_models(layout: Layout, k: object, rotate: object, signs: object) -> None:
    """Refuse to align with a model of other features, or to rotate to other than k outputs."""
    if not isinstance(signs, Fitted | None):
        raise IsotropeError(
            f"signs is of type {type(signs).__name__}.",
            "Give an earlier Model, such as the result of isotrope.load or an estimator's model_.",
        )
    for earlier in (model.layout for model in (rotate, signs) if isinstance(model, Fitted)):
        earlier.check_depth(layout.depth, "the data", "the model to align with")
        problem = earlier.difference_from(layout)
        if not problem and earlier.names and layout.names and earlier.names != layout.names:
            problem = f"its columns are {quoted(earlier.names)}, not {quoted(layout.names)}"
        if problem:
            raise IsotropeError(
                f"The model to align with has other features: {problem}.",
                Remedy("Give the same features in the same order, as chosen by", columns=...),
            )
    n = rotate.projection.n_outputs if isinstance(rotate, Fitted) else k
    if isinstance(k, int) and k != n:
        raise IsotropeError(
            f"The model to align with has {n:,} outputs, and this one would have {k:,}.",
            Remedy("Leave out the rotation, or keep as many with", n_components=n),
        )


def _share_units(old: Fitted, options: Options, new: Projection) -> bool:
    units = attrgetter("whiten", "eps", "center", "center_rows", "scaling", "normalize")
    ratios = np.delete(old.scale / new.scale, np.union1d(old.empty_features, new.empty))
    is_scaled_alike = options.scaling != "given" or np.allclose(ratios, 1)
    is_coded_alike = options.pq_bytes in (None, old.options.pq_bytes)
    return units(old.options) == units(options) and is_scaled_alike and is_coded_alike
