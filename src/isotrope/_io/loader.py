"""torch's DataLoader, which may shuffle, drop and augment its samples afresh on each pass."""

import random
from collections.abc import Callable, Iterator, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    SequentialSampler,
    default_collate,
)

from isotrope._errors import IsotropeError
from isotrope._io.stream import StreamRows
from isotrope._rows import Rows


def loader_rows(loader: Any, as_rows: Callable[[Any], Rows]) -> Rows:
    """Return the rows of one epoch. Of (x, label) batches, they are the rows of x."""
    # Workers that persist keep random states that cannot be set back from here.
    batches = _inputs(loader) if loader.persistent_workers else _Epoch(loader)
    rows = StreamRows(batches, as_rows)
    outer = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    sampler = outer.sampler if isinstance(outer, BatchSampler) else outer
    streams = isinstance(loader.dataset, IterableDataset)
    rows.shuffled = not (streams or isinstance(sampler, SequentialSampler))
    plain = type(loader.batch_sampler) is BatchSampler and loader.collate_fn is default_collate
    if plain and not streams and isinstance(sampler, Sized):
        dropped = len(sampler) % loader.batch_sampler.batch_size * loader.batch_sampler.drop_last
        rows.n_rows = len(sampler) - dropped
    return rows


class _Epoch:
    """The same epoch each time, because a fit of several passes must see the same rows in each.

    Every pass starts from the random state of the first, so all of them together use up as many
    random numbers as one epoch does.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        samplers = (loader, loader.sampler, getattr(loader.batch_sampler, "sampler", None))
        generators = [torch.default_generator, *(getattr(s, "generator", None) for s in samplers)]
        self._states: list[tuple[Callable[[Any], object], Any]] = [
            (random.setstate, random.getstate()),
            (np.random.set_state, np.random.get_state()),  # noqa: NPY002 (augmentations use it)
            *((g.set_state, g.get_state()) for g in generators if isinstance(g, torch.Generator)),
        ]
        self._checksum: int | None = None

    def __iter__(self) -> Iterator[Any]:
        for restore, state in self._states:
            restore(state)
        checksum: Any = 0
        for batch in _inputs(self._loader):
            yield batch
            checksum = checksum + _sum_of_bits(batch)
        if self._checksum not in (None, int(checksum)):
            raise IsotropeError(
                "The DataLoader yielded other rows on its second pass than on its first.\n"
                "Switch off its random steps, or have it read only once by passing "
                "(x for x, _ in loader)."
            )
        self._checksum = int(checksum)


def _inputs(loader: DataLoader[Any]) -> Iterator[Any]:
    for batch in loader:
        inputs = batch[0] if isinstance(batch, list | tuple) else batch
        if loader.batch_sampler is not None and getattr(inputs, "ndim", None) == 1:
            raise IsotropeError(
                "The DataLoader's batches begin with one number for each sample.\n"
                "Have its dataset return x or (x, label), where x is a tensor or an array."
            )
        yield inputs


def _sum_of_bits(batch: Any) -> Any:
    """Return an exact sum, which the order of the rows cannot change, on the batch's device."""
    if not isinstance(batch, torch.Tensor):
        return 0
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return batch.detach().view(integers[batch.itemsize]).sum()
