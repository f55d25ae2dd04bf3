"""What the formats that hold whole arrays share, such as .npy, safetensors and HDF5."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._backends import Array, is_sparse
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import ReadOptions
from isotrope._base.wording import quoted
from isotrope._core.rows import Container, Schema
from isotrope._core.sample_grid import Box
from isotrope._io.containers.arrays import ArrayRows, Store, check_sparse, layout_of, real_type
from isotrope._io.formats.parse_errors import binary_file


class ArrayFile(ArrayRows):
    """An array in a file, which is open only during a pass. A format says how to `find` it."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.key, self.transpose = path, options.key, options.transpose
        with self.open() as file:
            array = self.find(file)
            real_type(array.dtype, str(path))
            layout_of(array.shape, str(path))
            super().__init__(array)
        self.container, self.schema = Container(str(path)), Schema(key=self.key)

    def open(self) -> AbstractContextManager[Any]:
        """Open the file for `find`."""
        return binary_file(self.path)

    @abstractmethod
    def find(self, file: Any) -> Any:
        """Return the samples, as an array or a store. Among several arrays, settle `key`."""

    def orient(self, array: Any, *, fortran: bool = False) -> Any:
        """Put the samples first. `fortran` says that the axes are stored in reverse."""
        if is_sparse(array):
            try:
                check_sparse(array)
            except IsotropeError as error:  # `parsing` then reports the file as damaged.
                raise ValueError(error.cause) from error
        axes = tuple(range(len(array.shape)))[:: -1 if fortran else 1]
        axes = axes[-1:] + axes[:-1] if self.transpose else axes
        if list(axes) == sorted(axes):
            return array
        return _Transposed(array, axes) if isinstance(array, Store) else array.transpose(axes)

    @contextmanager
    def slicer(self) -> Iterator[Callable[[Box], Array]]:
        with nullcontext() if self.resident else self.open() as file:
            yield ArrayRows(self._values if self.resident else self.find(file))._box

    def __getstate__(self) -> dict[str, Any]:
        """Leave out an array that had to be loaded whole. A copy loads it for each pass."""
        return vars(self) | {"_values": None, "matrix": None, "resident": False}


class _Transposed(Store):
    """A store with its axes in another order."""

    def __init__(self, store: Store, axes: tuple[int, ...]) -> None:
        self._store, self._axes = store, axes
        self.shape = tuple(store.shape[axis] for axis in axes)
        self.dtype, self.packing_roundoff = store.dtype, store.packing_roundoff

    def chunk_length(self, axis: int) -> int:
        return self._store.chunk_length(self._axes[axis])

    def read(self, box: Box) -> Array:
        stored_box = tuple(box[axis] for axis in np.argsort(self._axes))
        return self._store.read(stored_box).transpose(self._axes)


def choose_key(path: Path, shapes: Mapping[str, tuple[int, ...]], key: str | None) -> str:
    """Return `key` if it names one of the file's numeric arrays, or else its only matrix."""
    if not shapes:
        raise IsotropeError(f"{path} holds no array of real numbers.", "Save the data as one.")
    if key is not None and key in shapes:
        return key
    matrices = [name for name, shape in shapes.items() if sum(n > 1 for n in shape) > 1]
    if key is None and len(matrices or shapes) == 1:
        return next(iter(matrices or shapes))
    if key is None and not matrices:
        raise IsotropeError(
            f"{path} holds no matrix, only the vectors {quoted(list(shapes), most=20)}.",
            "If they are the features, save them as the columns of one array or table.",
        )
    cause = "holds several arrays" if key is None else f'has no array of numbers named "{key}"'
    names = sorted(matrices or shapes, key=lambda name: -math.prod(shapes[name]))
    raise IsotropeError(
        f"{path} {cause}.",
        f"Choose among {quoted(names, most=20)}.",
        Remedy(f"For the one of shape {shapes[names[0]]}, give", key=names[0]),
    )
