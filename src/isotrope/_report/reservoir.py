"""Samples of bounded size, out of any number of rows."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from isotrope._affine import Affine
from isotrope._arrays import Floats, library_of
from isotrope._errors import IsotropeError
from isotrope._io.matching import matched
from isotrope._model import Model
from isotrope._rows import Block
from isotrope._transform import Transform

MOST_ROWS = 3000
_MOST_VALUES, _FEWEST_ROWS = 1 << 22, 12

Columns: TypeAlias = dict[str, NDArray[Any]]


class Reservoir:
    """Keeps the rows with the smallest keys: with random keys, a uniform sample."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._parts: list[Columns] = []
        self._bar = np.inf

    def offer(self, keys: Floats, describe: Callable[[NDArray[np.intp]], Columns]) -> None:
        """Take what `describe` says of those rows that may stay. A key of NaN never does."""
        chosen = np.flatnonzero(keys < self._bar)
        chosen = chosen[np.argsort(keys[chosen], kind="stable")[: self._size]]
        if len(chosen):
            self._parts.append({"key": keys[chosen], **describe(chosen)})
        # Trimming copies all that is held, so it waits until there is a good deal to drop.
        if sum(len(part["key"]) for part in self._parts) > 1.5 * self._size:
            self._parts = [self.columns()]
            self._bar = self._parts[0]["key"][-1]

    def columns(self) -> Columns:
        """Return the rows in the order of their keys. There are no columns without rows."""
        if not self._parts:
            return {}
        keys = np.concatenate([part["key"] for part in self._parts])
        order = np.argsort(keys, kind="stable")[: self._size]
        return {
            name: np.concatenate([part[name] for part in self._parts])[order]
            for name in self._parts[0]
        }


def whole_row_reservoir(model: Model) -> Reservoir:
    """Return a reservoir for as many of the model's samples as are cheap to hold."""
    return Reservoir(max(_FEWEST_ROWS, min(MOST_ROWS, _MOST_VALUES // model.n_features)))


def sample_values(model: Model, data: Any, seed: int) -> Floats:
    """Return the complete rows that a survey would hold whole, without the rest of its work."""
    reservoir, rng = whole_row_reservoir(model), np.random.default_rng(seed)

    def take(block: Block) -> None:
        values = library_of(block.values).to_numpy(block.values)
        keys = np.where(np.isnan(values).any(axis=1), np.nan, rng.random(len(values)))
        reservoir.offer(keys, lambda at: {"values": values[at].astype(np.float64)})

    identity = Affine(None, (), np.ones(model.n_features), None)
    missing, fills = model.options.missing, model.spectrum.basis.column_means
    reading = Transform(identity, model.layout, model.layout, missing, fills)
    reading.stream(matched(data, model.layout), take)
    if not (columns := reservoir.columns()):
        raise no_rows()
    return columns["values"]


def no_rows() -> IsotropeError:
    return IsotropeError(
        "The data have no complete row to show.\n"
        'Fill in missing cells with --missing mean (missing="mean"), or give other data.'
    )
