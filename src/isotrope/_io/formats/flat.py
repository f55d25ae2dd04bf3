"""Arrays whose values follow a header: benchmark data sets, MNIST's idx files and safetensors.

Plain reads keep memory flat, where a memory map would stay resident, and would crash the process if
its file were rewritten.
"""

import gzip
import io
import json
import math
import struct
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._backends import BFLOAT16, Array, widened
from isotrope._base.errors import IsotropeError
from isotrope._core.sample_grid import Box
from isotrope._io.containers.arrays import Store
from isotrope._io.formats.arrayfile import ArrayFile, choose_key
from isotrope._io.formats.parse_errors import REPLACE_IT, binary_file
from isotrope._io.formats.registry import BENCHMARK_TYPES
from isotrope._io.storage.atomic import kind_of

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_TENSOR_TYPES = {"BOOL": "?", "BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}
_LONGEST_TENSOR_HEADER = 100_000_000  # The format's own limit.


class FlatArray(Store):
    """An array whose values start at the present position of an open file."""

    def __init__(self, file: Any, shape: tuple[int, ...], dtype: Any) -> None:
        self._file, self._origin, self.shape, self.dtype = file, file.tell(), shape, np.dtype(dtype)

    def check_length(self, length: int, name: object, shape: tuple[int, ...]) -> None:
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


class BenchmarkFile(ArrayFile):
    """In .fvecs and its like, each vector follows its length. In .fbin, all follow their shape."""

    def find(self, file: Any) -> Any:
        suffix = self.path.suffix.lower()
        if suffix.endswith("vecs"):
            return _Vectors(file, self.path, np.dtype(BENCHMARK_TYPES[suffix]))
        array = FlatArray(file, struct.unpack("<II", file.read(8)), BENCHMARK_TYPES[suffix])
        array.check_length(self.path.stat().st_size, self.path, array.shape)
        return array


class _Vectors(Store):
    def __init__(self, file: Any, path: Path, dtype: np.dtype[Any]) -> None:
        (length,) = struct.unpack("<i", file.read(4))
        row_bytes = 4 + length * dtype.itemsize
        if not 4 < row_bytes <= path.stat().st_size:
            raise ValueError(f"its first vector claims {length:,} values")
        count, spare = divmod(path.stat().st_size, row_bytes)
        if spare:
            raise ValueError(
                f"{spare:,} bytes are left over after {count:,} vectors of {length:,} values, "
                "so its vectors may differ in length"
            )
        file.seek(0)
        self._records = FlatArray(file, (count,), [("length", "<i4"), ("values", dtype, (length,))])
        self._path, self.shape, self.dtype = path, (count, length), dtype

    def read(self, box: Box) -> Array:
        rows, columns = box
        records = self._records[rows]
        if (wrong := np.flatnonzero(records["length"] != self.shape[1])).size:
            raise IsotropeError(
                f"{self._path}, row {(rows.start or 0) + wrong[0]}: the vector has "
                f"{records['length'][wrong[0]]} values, not {self.shape[1]} as in the first row.",
                "Write the file again with vectors of one length.",
            )
        return records["values"][:, columns].copy()


class IdxFile(ArrayFile):
    """Big-endian values after their type and shape. A gzipped file is loaded whole."""

    def open(self) -> AbstractContextManager[Any]:
        return binary_file(self.path, "idx")

    def find(self, file: Any) -> Any:
        is_gzipped, length = self.path.suffix.lower() == ".gz", self.path.stat().st_size
        if is_gzipped:
            content = gzip.decompress(file.read())
            file, length = io.BytesIO(content), len(content)
        code, n_axes = divmod(int.from_bytes(file.read(4), "big"), 256)
        if code not in _IDX_TYPES:
            raise ValueError("it does not start with the code of a type")
        shape = struct.unpack(f">{n_axes}I", file.read(4 * n_axes))
        array = FlatArray(file, shape, _IDX_TYPES[code])
        array.check_length(length, self.path, shape)
        return array[:] if is_gzipped else array


class SafetensorsFile(ArrayFile):
    """The safetensors package maps whole files, takes no URL, and gives NumPy no bfloat16."""

    def find(self, file: Any) -> Any:
        length = int.from_bytes(file.read(8), "little")
        if length > _LONGEST_TENSOR_HEADER:
            raise ValueError(f"its header claims {length:,} bytes")
        tensors = json.loads(file.read(length))
        is_ours = "isotrope" in (tensors.pop("__metadata__", None) or ())
        if is_ours and (kind := kind_of(self.path)) != "data":
            raise IsotropeError(
                f"{self.path} is an isotrope {kind} file, not rows.", "Give the data."
            )
        shapes = {name: tuple(tensor["shape"]) for name, tensor in tensors.items()}
        self.key = choose_key(self.path, shapes, self.key)
        claimed = file.tell() + max(tensor["data_offsets"][1] for tensor in tensors.values())
        if claimed != self.path.stat().st_size:
            raise ValueError(f"its header claims a file of {claimed:,} bytes")
        shape, code = shapes[self.key], tensors[self.key]["dtype"]
        if code not in _TENSOR_TYPES:
            raise IsotropeError(
                f'{self.path}: "{self.key}" has the type {code}, which is not read.',
                "Save it as float32, float16 or bfloat16.",
            )
        (start, stop), dtype = tensors[self.key]["data_offsets"], np.dtype(_TENSOR_TYPES[code])
        if min(start, *shape, 0) < 0 or stop - start != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{stop - start:,} bytes cannot hold the shape {shape}")
        file.seek(start, io.SEEK_CUR)
        stored = FlatArray(file, shape, dtype)
        return self.orient(_Bfloat16(stored) if code == "BF16" else stored)


class _Bfloat16(Store):
    """The upper halves of float32 values."""

    dtype = np.dtype(np.float32)
    packing_roundoff = 2.0**-8

    def __init__(self, halves: FlatArray) -> None:
        self._halves, self.shape = halves, halves.shape

    def read(self, box: Box) -> Array:
        return widened(self._halves.read(box).view(BFLOAT16))
