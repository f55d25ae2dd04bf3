"""One tensor of a safetensors file.

The safetensors package maps whole files, takes no URL, and gives NumPy no bfloat16.
"""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._backends import BFLOAT16, Array, widened
from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows
from isotrope._core.sample_grid import Box
from isotrope._io.containers.arrays import Store
from isotrope._io.formats.arrayfile import (
    ArrayFile,
    FlatArray,
    binary_file,
    choose_key,
    opener,
    orient,
)
from isotrope._io.storage.atomic import kind_of

_LONGEST_HEADER = 100_000_000  # The format's own limit.
_TYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind in "fiu"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}


def open_rows(path: Path, options: ReadOptions) -> Rows:
    """Open the tensor that `options.key` names, or the file's only matrix."""
    if (kind := kind_of(path)) in ("model", "moments"):
        raise IsotropeError(f"{path} is an isotrope {kind} file, not rows.", "Give the data.")
    with binary_file(path) as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _LONGEST_HEADER:
            raise ValueError(f"its header claims {length:,} bytes")
        tensors = json.loads(file.read(length))
        tensors.pop("__metadata__", None)
        shapes = {name: tuple(tensor["shape"]) for name, tensor in tensors.items()}
        key = choose_key(path, shapes, options.key)
        claimed = file.tell() + max(tensor["data_offsets"][1] for tensor in tensors.values())
        if claimed != path.stat().st_size:
            raise ValueError(f"its header claims a file of {claimed:,} bytes")
        if tensors[key]["dtype"] not in _TYPES:
            raise IsotropeError(
                f'{path}: "{key}" has the type {tensors[key]["dtype"]}, which is not read.',
                "Save it as float32, float16 or bfloat16.",
            )
    select = partial(_samples, 8 + length, tensors[key], options.transpose)
    return ArrayFile(path, opener(path, select), key)


def _samples(origin: int, tensor: Any, transpose: bool, file: Any) -> Any:
    shape, dtype = tuple(tensor["shape"]), np.dtype(_TYPES[tensor["dtype"]])
    start, stop = tensor["data_offsets"]
    if min(start, *shape, 0) < 0 or stop - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{stop - start:,} bytes cannot hold the shape {shape}")
    file.seek(origin + start)
    stored = FlatArray(file, shape, dtype)
    return orient(_Bfloat16(stored) if tensor["dtype"] == "BF16" else stored, transpose)


class _Bfloat16(Store):
    """The upper halves of float32 values."""

    dtype = np.dtype(np.float32)
    packing_roundoff = 2.0**-8

    def __init__(self, halves: FlatArray) -> None:
        self._halves, self.shape = halves, halves.shape

    def read(self, box: Box) -> Array:
        return widened(self._halves.read(box).view(BFLOAT16))
