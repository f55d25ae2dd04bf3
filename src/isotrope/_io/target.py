"""The checks on where results go: a file, or an array that a caller gives as `out`."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._backends import Array, is_tensor
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._io.containers.arrays import memmap_under
from isotrope._io.storage.change_detection import FileRows
from isotrope._io.storage.listing import data_among, find_files, identity
from isotrope._io.storage.location import STANDARD_STREAM, StrPath, locate


def refuse_overwrite(output: StrPath, data: Any) -> None:
    """Refuse an output that `data` are read from, or that would become one on the next run."""
    target = locate(output)
    written = _identity(target, sys.stdout)
    for path in _paths_behind(data):
        folder = locate(path).expanduser()
        if written is None and not folder.is_dir():
            continue
        found = find_files(path)
        for file in data_among(found):
            if written is not None and written == _identity(file, sys.stdin):
                raise IsotropeError(
                    f"The output {target} is the input {file}, which would be lost.",
                    "Choose another name for the output.",
                )
        if target == STANDARD_STREAM or not folder.is_dir():
            continue
        real = target.resolve()
        for parent in (parent for parent in real.parents if identity(parent) == identity(folder)):
            if real in data_among({**found, real: set(real.parts[len(parent.parts) :])}):
                raise IsotropeError(
                    f"The output {target} lies in the input folder {folder}, so it would be read "
                    "as data next time.",
                    "Choose a place outside that folder.",
                )


def refuse_unsafe_target(out: Array, data: Any) -> None:
    """Refuse an `out` that shares memory or a file with the data, or that records gradients."""
    if is_tensor(out):
        from isotrope._io.containers.tensors import check_target

        check_target(out, data)
    data = getattr(getattr(data, "variable", None), "_data", data)  # A DataArray's own array.
    if data is out or _overlap(out, data):
        raise IsotropeError(
            "out overlaps the input, which is never written to.", "Give another array."
        )
    if (file := _mapped_file(out)) and not isinstance(data, np.ndarray):
        refuse_overwrite(file, data)


def check_target_shape(
    out: Array, n_rows: int | None, layout: Layout, types: tuple[str, ...] = ("float32", "float64")
) -> None:
    """Refuse an `out` that cannot take these samples. None stands for any number of them."""
    shape = tuple(getattr(out, "shape", ()))
    expected = (*(shape[:1] if n_rows is None else (n_rows,)), *layout.shape)
    writable = getattr(getattr(out, "flags", None), "writeable", True)
    has_type = str(getattr(out, "dtype", "")).removeprefix("torch.") in types
    if not (shape and shape == expected and has_type and writable):
        raise IsotropeError(
            f"out must be a writable {' or '.join(types)} array of shape {expected}, but it has "
            f"shape {shape} and type {getattr(out, 'dtype', type(out).__name__)}."
        )


def _paths_behind(data: Any) -> Iterator[StrPath]:
    if isinstance(data, str | os.PathLike):
        yield data
    elif isinstance(data, FileRows):
        yield from (file.path for file in data.fingerprints if file.path.exists())
        yield from {STANDARD_STREAM}.intersection(data.listing.files)
    elif isinstance(data, list | tuple) and data and not isinstance(data[0], list | int | float):
        for item in data:
            yield from _paths_behind(item)
    elif file := _mapped_file(data):
        yield file


def _identity(path: Path, stream: Any) -> object:
    """Identify a regular file, or the one that a shell has put behind `stream` for "-"."""
    if path != STANDARD_STREAM:
        return identity(path) if path.is_file() else None
    with suppress(OSError, ValueError, AttributeError):  # Closed, or not backed by a file.
        if os.path.isfile(stream.fileno()):  # noqa: PTH113 (a descriptor)
            status = os.fstat(stream.fileno())
            return status.st_dev, status.st_ino
    return None


def _mapped_file(array: Any) -> Path | None:
    name = getattr(memmap_under(array), "filename", None)
    return Path(name) if name and Path(name).exists() else None


def _overlap(out: Any, data: Any) -> bool:
    if type(data) is type(out) and type(out).__module__.startswith("h5py"):
        return bool(data == out)  # Two handles of one dataset.
    if not (isinstance(data, np.ndarray) and isinstance(out, np.ndarray)):
        return False
    ours, theirs = _mapped_file(out), _mapped_file(data)
    is_mapped_twice = memmap_under(out) is not memmap_under(data)
    if not (ours and theirs and is_mapped_twice and ours.samefile(theirs)):
        return np.shares_memory(data, out)
    starts, stops = zip(_bytes_in_file(out), _bytes_in_file(data), strict=True)
    return bool(max(starts) < min(stops))


def _bytes_in_file(view: Array) -> list[int]:
    mapped = memmap_under(view)
    origin = mapped.ctypes.data - mapped.offset
    return [address - origin for address in np.lib.array_utils.byte_bounds(view)]
