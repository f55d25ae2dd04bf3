"""What the formats that hold whole arrays share, such as .npy, safetensors and HDF5."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipExtFile

import numpy as np

from isotrope._backends import Array, is_sparse
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.threads import cached_property
from isotrope._base.wording import quoted
from isotrope._core.rows import Block, Rows, Schema
from isotrope._core.sample_grid import Box
from isotrope._io.containers.arrays import ArrayRows, check_sparse, layout_of, real_type
from isotrope._io.formats.parse_errors import REPLACE_IT

_SLAB_BYTES = 1 << 25


class ArrayFile(Rows):
    """An array in a file, which is open only during a pass.

    `opener` is picklable, and its context gives anything that `ArrayRows` takes.
    """

    def __init__(
        self, path: Path, opener: Callable[[], AbstractContextManager[Any]], key: str | None = None
    ) -> None:
        self.path, self._opener, self.schema = path, opener, Schema(key=key)
        with opener() as array:
            real_type(array.dtype, str(path))
            self.layout = layout_of(array.shape, str(path))
            rows = ArrayRows(array)
        self.n_rows, self.dtype, self.density = rows.n_rows, rows.dtype, rows.density
        self.resident, self.packing_roundoff = rows.resident, rows.unit_roundoff
        self._loaded = rows if rows.resident else None

    def blocks(self, size: int) -> Iterator[Block]:
        with self._open() as rows:
            yield from rows.blocks(size)

    def load(self) -> Array:
        with self._open() as rows:
            return rows.load()

    @contextmanager
    def slicer(self) -> Iterator[Callable[[Box], Array]]:
        with self._open() as rows, rows.slicer() as read:
            yield read

    def place(self, row: int, feature: int) -> str:
        return f"{self.path}, {super().place(row, feature)}"

    def __getstate__(self) -> dict[str, Any]:
        """Leave out an array that had to be loaded whole. A copy loads it for each pass."""
        return {**self.__dict__, "_loaded": None, "resident": False}

    @contextmanager
    def _open(self) -> Iterator[ArrayRows]:
        if self._loaded is not None:
            yield self._loaded
            return
        with self._opener() as array:
            if tuple(array.shape) != self.shape:
                raise IsotropeError(f"{self.path} changed while it was in use.", "Start again.")
            yield ArrayRows(array)


class FlatArray:
    """A C-order array whose values start at the present position of an open file."""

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

    def __getitem__(self, index: slice | Box) -> Array:
        box = _whole_box(index, self.shape)
        starts = run_starts(self.shape, box)
        # An archive can only be read forwards, so what is spread over it loads whole.
        if len(starts) > 1 and isinstance(self._file, ZipExtFile):
            return self._loaded[box]
        values = np.empty(list(map(len, _ranges(self.shape, box))), self.dtype)
        for start, run in zip(starts, values.reshape(len(starts), -1), strict=True):
            self._file.seek(self._origin + start * self.dtype.itemsize)
            if self._file.readinto(run.view(np.uint8)) != run.nbytes:
                raise EOFError("the data end early")
        return values

    @cached_property
    def _loaded(self) -> Array:
        return self[:]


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


def _whole_box(index: slice | Box, shape: tuple[int, ...]) -> Box:
    box = index if isinstance(index, tuple) else (index,)
    return box + (slice(None),) * (len(shape) - len(box))


class StoredSamples:
    """The samples of a C-order array on disk that can be read in boxes.

    `fortran` says that the axes are stored in reverse, and `transpose` that samples lie along
    the last axis of the array that was saved.
    """

    def __init__(self, stored: Any, *, fortran: bool, transpose: bool) -> None:
        self._stored, self._fortran, self._transpose = stored, fortran, transpose
        self._axis = 0 if fortran == transpose else -1
        saved = stored.shape[::-1] if fortran else stored.shape
        self.shape = (*saved[-1:], *saved[:-1]) if transpose else saved
        self.dtype, self.unit_roundoff = stored.dtype, getattr(stored, "unit_roundoff", 0.0)
        if getattr(stored, "chunks", None):
            self.chunks = (stored.chunks[self._axis],)
        elif self._axis:
            # Each feature then takes a read of its own, so those reads should be long.
            sample_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
            self.chunks = (_SLAB_BYTES // max(1, sample_bytes),)

    def __getitem__(self, index: slice | Box) -> Array:
        box = _whole_box(index, self.shape)
        box = (*box[1:], box[0]) if self._transpose else box
        values = self._stored[box[::-1] if self._fortran else box]
        return orient(values.T if self._fortran else values, self._transpose)


def orient(values: Array, transpose: bool) -> Array:
    """Return an array with its samples first. `transpose` says that they are last."""
    if is_sparse(values):
        try:
            check_sparse(values)
        except IsotropeError as error:  # `parsing` then reports the file as damaged.
            raise ValueError(error.cause) from error
    if not transpose or values.ndim < 2:
        return values
    return values.T if is_sparse(values) else np.moveaxis(values, -1, 0)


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
