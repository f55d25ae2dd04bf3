"""Where the samples lie in an array that has several axes to count them, or its features first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope._backends import Array, is_sparse, is_tensor
from isotrope._base.errors import IsotropeError

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Grid:
    """A sample begins at `axis`. The other axes count the samples, in C order.

    `inner` holds their sizes but for the first, along which the parts of a source follow each
    other. It is None if the parts disagree about them.
    """

    axis: int
    inner: tuple[int, ...] | None

    def counts(self, n_rows: int) -> tuple[int, ...]:
        """Return the sizes of the axes that count the samples."""
        if self.inner is None:
            raise IsotropeError(
                "The parts of the data differ in shape, so their results do not make one array.",
                "Transform each part by itself.",
            )
        return (-(-n_rows // math.prod(self.inner)), *self.inner)

    def shape(self, n_rows: int, sample: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of an array of so many samples."""
        counts = self.counts(n_rows)
        return (*counts[: self.axis], *sample, *counts[self.axis :])

    def flattened(self, values: Array, rank: int) -> Any:
        """Return an array of samples with `rank` axes each as (m, ...) samples."""
        sample = values.shape[self.axis : self.axis + rank]
        return _moved(values, self.axis, values.ndim - rank, rank).reshape(-1, *sample)

    def folded(self, samples: Array, counts: tuple[int, ...] | None = None) -> Any:
        """Return (m, ...) samples as a view in the array's own layout."""
        counts, sample = counts or self.counts(samples.shape[0]), samples.shape[1:]
        return _moved(samples.reshape(*counts, *sample), len(counts), self.axis, len(sample))

    def box(self, start: int, stop: int, rank: int) -> tuple[Box, tuple[int, ...]]:
        """Return the index and the counts of the longest slice of samples within a range."""
        sizes = self.counts(stop)
        index = [
            slice(position, position + 1) for position in map(int, np.unravel_index(start, sizes))
        ]
        for level, size in enumerate(sizes):
            step, first = math.prod(sizes[level + 1 :]), index[level].start
            if start % step == 0 and (count := min((stop - start) // step, size - first)):
                break
        index[level:] = [slice(first, first + count), *[slice(None)] * len(sizes[level + 1 :])]
        index[self.axis : self.axis] = [slice(None)] * rank
        return tuple(index), (*[1] * level, count, *sizes[level + 1 :])

    def pieces(self, samples: Array, start: int) -> Iterator[tuple[Box, Array]]:
        """Yield where (m, ...) samples from row `start` on belong, with what belongs there."""
        stop = start + len(samples)
        while len(samples):
            index, counts = self.box(stop - len(samples), stop, samples.ndim - 1)
            yield index, self.folded(samples[: math.prod(counts)], counts)
            samples = samples[math.prod(counts) :]


def joined_grid(grids: Sequence[Grid | None]) -> Grid | None:
    """Return the grid of parts that follow each other."""
    return grids[0] if grids[0] is None or len(set(grids)) == 1 else Grid(grids[0].axis, None)


def _moved(values: Any, source: int, target: int, count: int) -> Any:
    if is_sparse(values):
        return values.T
    axes = tuple(range(source, source + count)), tuple(range(target, target + count))
    return values.movedim(*axes) if is_tensor(values) else np.moveaxis(values, *axes)
