"""What the formats that hold whole arrays share, such as .npy, safetensors and HDF5."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._backends import Array, is_sparse
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.wording import quoted
from isotrope._core.rows import Container, Schema
from isotrope._core.sample_grid import Box
from isotrope._io.containers.arrays import ArrayRows, Store, check_sparse, layout_of, real_type
from isotrope._io.formats.parse_errors import REPLACE_IT, parsing

Opener = Callable[[], AbstractContextManager[Any]]


@contextmanager
def binary_file(path: Path, suffix: str = "") -> Iterator[Any]:
    """Open a file, and report any failure to parse it as damage."""
    with parsing(path, suffix or path.suffix.lower()), path.open("rb") as file:
        yield file


def opener(path: Path, select: Callable[[Any], Any], open_file: Any = binary_file) -> Opener:
    """Return a picklable function that opens a file, in whose context `select(file)` is given."""
    return partial(_selected, path, select, open_file)


@contextmanager
def _selected(path: Path, select: Callable[[Any], Any], open_file: Any) -> Iterator[Any]:
    with open_file(path) as file:
        yield select(file)


class ArrayFile(ArrayRows):
    """An array in a file, which is open only during a pass."""

    def __init__(self, path: Path, open_array: Opener, key: str | None = None) -> None:
        self._open, self.container, self.schema = open_array, Container(str(path)), Schema(key=key)
        with open_array() as array:
            real_type(array.dtype, str(path))
            layout_of(array.shape, str(path))
            super().__init__(array)

    @contextmanager
    def slicer(self) -> Iterator[Callable[[Box], Array]]:
        with nullcontext(self._values) if self.resident else self._open() as array:
            yield ArrayRows(array)._box

    def __getstate__(self) -> dict[str, Any]:
        """Leave out an array that had to be loaded whole. A copy loads it for each pass."""
        return vars(self) | {"_values": None, "matrix": None, "resident": False}


class FlatArray(Store):
    """An array whose values start at the present position of an open file."""

    def __init__(self, file: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._file, self._origin, self.shape, self.dtype = file, file.tell(), shape, dtype

    def check_length(self, length: int, name: str, shape: tuple[int, ...]) -> None:
        """Refuse a file of `length` bytes unless it ends with the `shape` that its header gives."""
        claimed, held = math.prod(shape) * self.dtype.itemsize, length - self._origin
        if claimed != held:
            raise IsotropeError(
                f"{name}: the header claims {claimed:,} bytes, for shape {shape}, "
                f"but {held:,} follow it.",
                f"The file is cut short. {REPLACE_IT}"
                if held < claimed
                else "If several arrays were saved into it, save each to a file of its own.",
            )

    def read(self, box: Box) -> Array:
        starts = run_starts(self.shape, box)
        values = np.empty(list(map(len, _ranges(self.shape, box))), self.dtype)
        for start, run in zip(starts, values.reshape(len(starts), -1), strict=True):
            self._file.seek(self._origin + start * self.dtype.itemsize)
            if self._file.readinto(run.view(np.uint8)) != run.nbytes:
                raise EOFError("the data end early")
        return values


def run_starts(shape: tuple[int, ...], box: Box) -> list[int]:
    """Return where each contiguous run of a box starts, in a C-order array of this shape."""
    ranges = _ranges(shape, box)
    if not all(ranges):
        return [0]
    cut = max((axis for axis, part in enumerate(ranges) if len(part) != shape[axis]), default=0)
    corners = np.ix_(*ranges[:cut], *(part[:1] for part in ranges[cut:]))
    return list(np.ravel(np.ravel_multi_index(corners, shape)).tolist())


def _ranges(shape: tuple[int, ...], box: Box) -> list[range]:
    return [range(size)[part] for size, part in zip(shape, box, strict=True)]


class _Transposed(Store):
    """A store with its axes in another order."""

    def __init__(self, store: Store, axes: Iterable[int]) -> None:
        self._store, self._axes = store, list(axes)
        self.shape = tuple(store.shape[axis] for axis in self._axes)
        self.dtype, self.packing_roundoff = store.dtype, store.packing_roundoff

    def chunk_length(self, axis: int) -> int:
        return self._store.chunk_length(self._axes[axis])

    def read(self, box: Box) -> Array:
        stored_box = tuple(box[axis] for axis in np.argsort(self._axes))
        return self._store.read(stored_box).transpose(self._axes)


def orient(array: Any, transpose: bool, *, fortran: bool = False) -> Any:
    """Return an array or a store with its samples first.

    `fortran` says that the axes are stored in reverse, and `transpose` that the samples lie along
    the last axis of the array that was saved.
    """
    if is_sparse(array):
        try:
            check_sparse(array)
        except IsotropeError as error:  # `parsing` then reports the file as damaged.
            raise ValueError(error.cause) from error
    axes = list(range(len(array.shape)))[:: -1 if fortran else 1]
    axes = axes[-1:] + axes[:-1] if transpose else axes
    if axes == sorted(axes):
        return array
    return _Transposed(array, axes) if isinstance(array, Store) else array.transpose(tuple(axes))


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
