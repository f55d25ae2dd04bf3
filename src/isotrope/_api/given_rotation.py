"""`rotate=`: from the caller's name or model to the options, and then to the turned model."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from isotrope._api.model import Model
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import ROTATIONS, Options, Rotate
from isotrope._base.wording import quoted
from isotrope._core.rotations import rotated


def with_rotation(options: Options, rotate: Rotate | Model | None) -> Options:
    """Return the options with the argument `rotate` in them."""
    if isinstance(rotate, Model):
        k = options.n_components or rotate.forward.affine.n_out
        return replace(options, rotate="model", n_components=k)
    if rotate is not None and not (isinstance(rotate, str) and rotate in ROTATIONS):
        given = repr(rotate) if isinstance(rotate, str) else f"of type {type(rotate).__name__}"
        raise IsotropeError(
            f"rotate is {given}, which is not known.\nGive {quoted(ROTATIONS)}, or a Model to line "
            "up with, such as the result of isotrope.load."
        )
    return replace(options, rotate=rotate)


def check_lines_up(earlier: Model, layout: Layout, k: object) -> None:
    """Refuse to line up with a model of other features, or with other than k outputs."""
    theirs, n_outputs = earlier.layout, earlier.forward.affine.n_out
    theirs.check_depth(layout.depth, "the data", "the model to line up with")
    problem = theirs.difference_from(layout)
    if not problem and theirs.names and layout.names and theirs.names != layout.names:
        problem = f"its columns are {quoted(theirs.names)}, not {quoted(layout.names)}"
    if problem:
        raise IsotropeError(
            f"The model to line up with has other features: {problem}.\nGive it the same ones in "
            "the same order (--columns chooses and orders them), or leave out rotate (--rotate)."
        )
    if isinstance(k, int) and k != n_outputs:
        raise IsotropeError(
            f"The model to line up with has {n_outputs:,} outputs, and this one would have "
            f"{k:,}.\nSet n_components (-k) to {n_outputs}, or do without (rotate=None)."
        )


def turned(model: Model, rotate: Rotate | Model) -> Model:
    """Return a model that has no rotation yet with the one that its options name."""
    earlier, levels = None, None
    if isinstance(rotate, Model):
        check_lines_up(rotate, model.layout, model.n_components)
        earlier = rotate.forward.affine
        # Old and new codes can be compared only if they share their levels.
        levels = rotate.levels if _share_units(rotate, model) else None
    projection = rotated(model.projection, model.spectrum, model.options, earlier)
    return replace(model, projection=replace(projection, levels=levels))


def _share_units(old: Model, new: Model) -> bool:
    units = attrgetter("whiten", "eps", "center", "center_rows", "scaling", "normalize")
    if units(old.options) != units(new.options):
        return False
    ratios = np.delete(old.scale / new.scale, np.union1d(old.empty_features, new.empty_features))
    return new.options.scaling != "given" or np.allclose(ratios, 1)
