"""The values that an HDF5 dataset stands for, by the CF conventions that netCDF follows.

value = stored · scale_factor + add_offset, or NaN where stored is a _FillValue or missing_value.
"""

import math
import sys
from contextlib import nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._backends import Array, output_type
from isotrope._base.errors import IsotropeError
from isotrope._core.sample_grid import Box
from isotrope._io.containers.arrays import Store

# What netCDF leaves in cells that were never written, where a variable names no _FillValue.
_NETCDF_FILLS = (9.969209968386869e36, -32767, -2147483647, -9223372036854775806)
# Other writers fill with these too, where the largest value may be a measurement.
_UNSIGNED_NETCDF_FILLS = {2: 65535, 4: 4294967295, 8: 18446744073709551614}
_LARGE_CLAIM, _LEAST_WRITTEN = 1 << 28, 1e-3
_PLUGINS = {307: "bzip2", 32001: "Blosc", 32004: "LZ4", 32008: "bitshuffle", 32015: "Zstandard"}


def decoded(data: Any) -> Any:
    """Return an h5py dataset of real numbers as a `DecodedDataset`, and anything else as it is."""
    is_dataset = isinstance(data, getattr(sys.modules.get("h5py"), "Dataset", ()))
    return DecodedDataset(data) if is_dataset and data.dtype.kind in "biuf" else data


class DecodedDataset(Store):
    """A dataset whose slices come unpacked, with NaN in their missing cells."""

    def __init__(self, dataset: Any) -> None:
        check_readable(dataset)
        self._dataset, self.shape = dataset, dataset.shape
        # netCDF's classic types are all signed, so this attribute stands in for the others.
        says_unsigned = np.asarray(dataset.attrs.get("_Unsigned", "")).astype(str)
        is_unsigned = dataset.dtype.kind == "i" and "true" in np.char.lower(says_unsigned)
        stored = np.dtype(dataset.dtype.str.replace("i", "u")) if is_unsigned else dataset.dtype
        self._stored, self._markers = stored, _markers(dataset, stored)
        self._scale = _coefficient(dataset, "scale_factor", 1)
        self._offset = _coefficient(dataset, "add_offset", 0)
        self._is_packed = (self._scale, self._offset) != (1, 0)
        # In float32, adding the offset would round the values a second time.
        self.dtype = np.dtype(np.float64) if self._is_packed else stored.newbyteorder("=")
        if stored.kind in "iu" and self._scale not in (0, 1):
            # Half a step, relative to the largest value that can be packed.
            self.packing_roundoff = 0.5 / (np.iinfo(stored).max + abs(self._offset / self._scale))
        elif stored.kind == "f" and not self._offset:
            self.packing_roundoff = float(np.finfo(stored).eps) / 2

    def chunk_length(self, axis: int) -> int:
        return int(chunks[axis]) if (chunks := self._dataset.chunks) else super().chunk_length(axis)

    def read(self, box: Box) -> Any:
        stored = np.asarray(self._dataset[box], self._dataset.dtype).view(self._stored)
        values = stored
        if self._is_packed:
            values = stored.astype(np.float64)
            values *= self._scale
            values += self._offset
        for marker in self._markers:
            if (is_missing := stored == marker).any():
                values = np.where(is_missing, output_type(self.dtype).type(np.nan), values)
        return values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[()], dtype)


def _markers(dataset: Any, stored: np.dtype[Any]) -> list[Any]:
    """Return the stored values that mean "missing"."""
    given = [dataset.attrs[key] for key in ("_FillValue", "missing_value") if key in dataset.attrs]
    fill = np.asarray(dataset.fillvalue).item()
    is_netcdf = "DIMENSION_LIST" in dataset.attrs or "_NCProperties" in dataset.file.attrs
    is_unsigned_fill = is_netcdf and fill == _UNSIGNED_NETCDF_FILLS.get(stored.itemsize)
    if "_FillValue" not in dataset.attrs and (fill in _NETCDF_FILLS or is_unsigned_fill):
        given.append(dataset.fillvalue)
    markers = []
    for marker in (marker for attribute in given for marker in np.ravel(attribute)):
        # A marker that is no number, such as "none", matches no cell.
        with suppress(TypeError, ValueError), np.errstate(over="ignore"):
            number = marker if isinstance(marker, np.number) else np.float64(marker)
            if stored.kind == "f":
                # Writers give -999.9 in one width and store it in another.
                markers += [stored.type(number), stored.type(str(number))]
            elif number.dtype == dataset.dtype.newbyteorder("="):
                markers.append(number.astype(stored))
            else:
                markers.append(number)
    return list(set(markers))


def _coefficient(dataset: Any, name: str, default: float) -> float:
    given = dataset.attrs.get(name, default)
    with suppress(TypeError, ValueError):
        if np.isfinite(number := float(np.asarray(given).item())):
            return number
    raise IsotropeError(
        f"{_place(dataset)} has the {name} {given!s:.60}, which is not one finite number.",
        "Unpack the values yourself, and save them without scale_factor and add_offset.",
    )


def check_readable(dataset: Any) -> None:
    """Refuse a dataset whose values are absent, which HDF5 would fill in without a word."""
    properties = dataset.id.get_create_plist()
    if dataset.is_virtual:
        sources = (
            (properties.get_virtual_filename(index), properties.get_virtual_dsetname(index))
            for index in range(properties.get_virtual_count())
        )
        for file_name, key in dict.fromkeys(sources):
            # With %b in its names, a dataset ends where its sources do.
            if "%b" not in file_name + key:
                _check_source(dataset, file_name.replace("%%", "%"), key.replace("%%", "%"))
    elif dataset.size and not dataset.id.get_storage_size():
        raise IsotropeError(
            f"{_place(dataset)} claims the shape {dataset.shape}, but nothing was written to it.",
            "Write the file again, or choose another dataset.",
        )
    if (dataset.size or 0) > _LARGE_CLAIM:
        check_claim(_place(dataset), dataset.shape, dataset.size, _count_written(dataset))
    for index in range(properties.get_nfilters()):
        code, _, _, name = properties.get_filter(index)
        _load_filter(dataset, code, _PLUGINS.get(code) or name.decode(errors="replace")[:40])


def _count_written(dataset: Any) -> int:
    # A virtual dataset that can grow ends where its sources do.
    if dataset.is_virtual and None not in dataset.maxshape:
        properties = dataset.id.get_create_plist()
        parts = map(properties.get_virtual_vspace, range(properties.get_virtual_count()))
        return sum(part.get_select_npoints() for part in parts)
    if dataset.chunks:
        return int(dataset.id.get_num_chunks() * math.prod(dataset.chunks))
    return int(dataset.size)


def check_claim(name: str, shape: tuple[int, ...], claimed: int, written: int) -> None:
    """Refuse a vast array that is almost all unwritten, which would take hours to read."""
    if claimed > _LARGE_CLAIM and written < _LEAST_WRITTEN * claimed:
        raise IsotropeError(
            f"{name} claims the shape {shape}, but at most {written:,} values were written to it.",
            "Copy the part that was written to a new file.",
        )


def _check_source(dataset: Any, file_name: str, key: str) -> None:
    """Refuse a source that is neither beside the virtual dataset nor where its name says."""
    import h5py

    name, folder = Path(file_name), Path(dataset.file.filename).resolve().parent
    for path in (folder / name, folder / name.name if name.root else name):
        if file_name == "." or path.is_file():
            with nullcontext(dataset.file) if file_name == "." else h5py.File(path, "r") as file:
                if isinstance(source := file.get(key), h5py.Dataset):
                    return check_readable(source)
            break
    raise IsotropeError(
        f'{_place(dataset)} is virtual, and its source, "{key}" in '
        f"{'the same file' if file_name == '.' else file_name}, is gone.",
        "Put the source beside this file, or write the virtual dataset again without it.",
    )


def _load_filter(dataset: Any, code: int, name: str) -> None:
    from h5py.h5z import filter_avail

    if not filter_avail(code):
        with suppress(ImportError):
            import_module("hdf5plugin")  # Importing it registers its filters.
    if not filter_avail(code):
        raise IsotropeError(
            f"{_place(dataset)} is compressed with HDF5 filter {code}{name and f' ({name})'}, "
            "whose plugin is not installed.",
            "Get the usual ones with: pip install hdf5plugin",
            "For another, set HDF5_PLUGIN_PATH to its folder.",
        )


def _place(dataset: Any) -> str:
    return f'{dataset.file.filename}: dataset "{str(dataset.name).lstrip("/")}"'
