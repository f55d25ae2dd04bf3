"""The binary files of benchmark data sets.

In .fvecs, .bvecs and .ivecs, each vector follows its length. In .fbin and its like, all of them
follow their number and their length. Both are little-endian. MNIST's idx files are big-endian,
and start with their type and shape.
"""

import gzip
import io
import struct
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows
from isotrope._core.sample_grid import Box
from isotrope._io.containers.arrays import Store
from isotrope._io.formats.arrayfile import ArrayFile, FlatArray, binary_file, opener
from isotrope._io.formats.parse_errors import REPLACE_IT

_TYPES = {
    ".fvecs": "<f4",
    ".bvecs": "u1",
    ".ivecs": "<i4",
    ".fbin": "<f4",
    ".f16bin": "<f2",
    ".u8bin": "u1",
    ".i8bin": "i1",
}
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def open_rows(path: Path, _options: ReadOptions) -> Rows:
    """Open a file in any of these formats. An idx file that is gzipped is loaded whole."""
    open_file = binary_file if path.suffix.lower() in _TYPES else partial(binary_file, suffix="idx")
    return ArrayFile(path, opener(path, partial(_samples, path), open_file))


def _samples(path: Path, file: Any) -> Any:
    suffix = path.suffix.lower()
    if suffix.endswith("vecs"):
        return _Vectors(file, path, np.dtype(_TYPES[suffix]))
    if suffix == ".gz":
        content = gzip.decompress(file.read())
        return _after_header(io.BytesIO(content), len(content), path)[:]
    return _after_header(file, path.stat().st_size, path)


def _after_header(file: Any, length: int, path: Path) -> FlatArray:
    if dtype := _TYPES.get(path.suffix.lower()):
        shape = struct.unpack("<II", file.read(8))
    else:
        code, n_axes = divmod(int.from_bytes(file.read(4), "big"), 256)
        if (dtype := _IDX_TYPES.get(code)) is None:
            raise ValueError("it does not start with the code of a type")
        shape = struct.unpack(f">{n_axes}I", file.read(4 * n_axes))
    array = FlatArray(file, shape, np.dtype(dtype))
    array.check_length(length, str(path), shape)
    return array


class _Vectors(Store):
    def __init__(self, file: Any, path: Path, dtype: np.dtype[Any]) -> None:
        (length,) = struct.unpack("<i", file.read(4))
        row_bytes = 4 + length * dtype.itemsize
        if not 4 < row_bytes <= path.stat().st_size:
            raise ValueError(f"its first vector claims {length:,} values")
        count, spare = divmod(path.stat().st_size, row_bytes)
        file.seek(0)
        self._path, self._bytes = path, FlatArray(file, (count, row_bytes), np.dtype("u1"))
        self.shape, self.dtype = (count, length), dtype
        if spare:
            raise IsotropeError(
                f"{path} has {spare:,} bytes left over after {count:,} vectors of {length:,} "
                "values, so it is cut short, or its vectors differ in length.",
                REPLACE_IT,
            )

    def read(self, box: Box) -> Array:
        rows, columns = box
        records = self._bytes[rows]
        lengths = records[:, :4].view("<i4")[:, 0]
        if (wrong := np.flatnonzero(lengths != self.shape[1])).size:
            raise IsotropeError(
                f"{self._path}, row {(rows.start or 0) + wrong[0]}: the vector has "
                f"{lengths[wrong[0]]} values, not {self.shape[1]} as in the first row.",
                "Write the file again with vectors of one length.",
            )
        return np.ascontiguousarray(records[:, 4:]).view(self.dtype)[:, columns]
