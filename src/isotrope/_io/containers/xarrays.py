"""xarray's DataArray, whose dimensions and coordinates are matched by name and come back."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Dimension, Layout
from isotrope._base.wording import quoted
from isotrope._core.rows import Container, Results, Rows, Wanted, restore
from isotrope._io.axis import along, split_shape
from isotrope._io.recognise import as_rows

# One coordinate may have been through float32, and the other not.
_SAME_COORDINATE = 2e-7


def data_array_rows(array: Any) -> Rows:
    """Return the samples of a DataArray, which its first dimension counts."""
    return _DataArray(array, array.dims[1:]).rows()


class _DataArray(Container):
    """An array whose samples span the dimensions `features`.

    `asked` are the dimensions that a model asked for, and `own_order` undoes their order.
    """

    def __init__(
        self, array: Any, features: Sequence[str], asked: Any = None, own_order: Any = None
    ) -> None:
        self._array, self._features = array, tuple(features)
        self._asked, self._own_order = asked, own_order
        self._others = others = [dim for dim in array.dims if dim not in features]
        self._axis = axis = array.dims.index(features[0]) if len(features) == 1 else len(others)
        variable = array.variable.transpose(*others[:axis], *features, *others[axis:])
        # The data of a variable in a file would be loaded whole.
        is_in_file = variable.chunks is None and not getattr(variable, "_in_memory", True)
        values = variable if is_in_file else variable.data
        self._source = as_rows(values[None] if features and not others else values)
        if others and (axis, len(others)) != (1, 1):
            self._source = along(self._source, axis, len(features))

    def rows(self, axis: int | None = None) -> Rows:
        """Return the samples with their labels, as found along `axis` if that is given."""
        dims = tuple(_dimension(self._array, name) for name in self._features)
        names: Any = dims[0].labels if len(dims) == 1 and dims[0].dtype == "str" else None
        known = None if _is_unnamed(self._array) else dims
        ndim = None if axis is None else self._array.ndim
        layout = Layout(self._source.layout.shape, names, axis=axis, ndim=ndim, dims=known)
        return self._source.described(layout=layout, container=self)

    def split_axis(self, rows: Rows, axis: Any, rank: int) -> Rows:
        dims = self._array.dims
        if isinstance(axis, str) and axis not in dims:
            remedy = Remedy(f"Choose among {quoted(dims)} with", axis=...)
            raise IsotropeError(f'The DataArray has no dimension "{axis}".', remedy)
        axis = dims.index(axis) if isinstance(axis, str) else axis
        split_shape(rows, axis, rank)
        return _DataArray(self._array, dims[axis:][:rank], self._asked).rows(axis)

    def with_columns(self, rows: Rows, wanted: Wanted) -> Rows:
        dims = wanted.dims or self._holding(wanted.names)
        names, given = [dim.name for dim in dims], self._array.dims
        # Nothing can be matched by name then, and there is no order to mistake.
        if set(names).isdisjoint(given) and (len(names) < 2 or _is_unnamed(self._array)):
            unmatched = copy.copy(self)
            unmatched._asked = wanted.dims or self._asked
            return rows.described(container=unmatched)
        if not set(names) <= set(given):
            raise IsotropeError(
                f"The features have the dimensions {quoted(names)}, but the DataArray has "
                f"{quoted(given)}.",
                "Rename its dimensions to match.",
            )
        array, own_order = _in_order(self._array, dims, "The DataArray")
        matched = _DataArray(array, names, wanted.dims, own_order)
        return matched.rows(matched._axis)

    def _holding(self, names: Sequence[str] | None) -> tuple[Dimension, ...]:
        """Find the dimension whose labels are the columns of a model of a table."""
        holders = [dim for dim, index in self._array.indexes.items() if names and names[0] in index]
        return tuple(Dimension(dim, tuple(names or ()), "str") for dim in holders[-1:])

    def in_row_order(self, values: Any, name: str) -> Any:
        """Return the values of a DataArray over some of the dimensions that count samples."""
        if not isinstance(values, xr.DataArray):
            return values
        dims = tuple(_dimension(self._array, dim) for dim in self._others)
        shape = tuple(self._array.sizes[dim] for dim in self._others)
        return spread_over(values, Layout(shape, dims=dims), name)

    def restore(self, rows: Rows, results: Results) -> Any:
        layout, array, values = results.layout, self._array, restore(self._source, results)
        values = values if self._others else values[0]
        before, after = self._others[: self._axis], self._others[self._axis :]
        is_alike = layout.dims == self._asked if layout.dims else self._features != ("component",)
        if is_alike and layout.shape == rows.layout.shape:
            dims = (*before, *self._features, *after)
            result = xr.DataArray(values, array.coords, dims, array.name)
            return result.transpose(*array.dims).isel(self._own_order)
        plain = [f"feature_{index}" for index in range(len(layout.shape))]
        new = layout.dims or tuple(map(Dimension, ["feature"] if len(plain) == 1 else plain))
        names = [dim.name for dim in new]
        if taken := [name for name in names if name in self._others]:
            cause = f"The result needs the dimension {quoted(taken)} for itself."
            raise IsotropeError(cause, "Rename the array's.")
        gone = {*self._features, *names}
        kept = array.drop_vars([name for name in array.coords if gone & {name, *array[name].dims}])
        result = xr.DataArray(values, kept.coords, (*before, *names, *after), array.name)
        labels = {dim.name: np.array(dim.labels, dim.dtype) for dim in new if dim.labels}
        return result.assign_coords(labels)


def spread_over(array: Any, layout: Layout, name: str) -> Any:
    """Return one value for each feature of a layout that has `dims`, repeated along absent ones."""
    dims = layout.dims or ()
    sizes = {dim.name: size for dim, size in zip(dims, layout.shape, strict=True)}
    array = _in_order(array, dims, name)[0]
    if not array.sizes.items() <= sizes.items():
        raise IsotropeError(
            f"{name} has the dimensions {dict(array.sizes)}, and it should have some of {sizes}.",
            "Rename them to match, or give its .values.",
        )
    return array.variable.set_dims(sizes).to_numpy().ravel()


def _in_order(array: Any, dims: Sequence[Dimension], name: str) -> tuple[Any, dict[str, Array]]:
    """Return the array with the labels of `dims`, and the selection that restores its order."""
    there, back = {}, {}
    for dim in dims:
        if dim.labels is not None and dim.name in array.indexes:
            positions = _positions(array.indexes[dim.name], dim, name)
            if not np.array_equal(positions, np.arange(array.sizes[dim.name])):
                there[dim.name] = _as_slice(positions)
                back[dim.name] = _as_slice(positions.argsort())
    return array.isel(there), back


def _positions(index: Any, dim: Dimension, name: str) -> Array:
    wanted = np.array(dim.labels, dim.dtype)
    if not index.is_unique:
        problem = "repeats a label"
    else:
        if wanted.dtype.kind == "f" and index.dtype.kind in "fiu":
            order, tolerance = index.argsort(), _SAME_COORDINATE * float(np.abs(wanted).max())
            found = index[order].get_indexer(wanted, method="nearest", tolerance=tolerance)
            positions = np.where(found < 0, -1, order[found])
        else:
            positions = index.get_indexer(wanted)
        if positions.min() >= 0:
            return positions
        problem = f"lacks the label {wanted[positions.argmin()]!s:.60}"
    raise IsotropeError(
        f'{name}\'s coordinate "{dim.name}" {problem}, so it does not match the features.',
        f'Put it on their grid, or match by position with .drop_vars("{dim.name}").',
    )


def _as_slice(positions: Array) -> Any:
    """Return a slice where one selects the same, which spares a copy of a flipped field."""
    steps = np.unique(np.diff(positions))
    if len(steps) != 1 or not steps[0]:
        return positions
    stop = positions[-1] + steps[0]
    return slice(positions[0], None if stop < 0 else stop, steps[0])


def _dimension(array: Any, name: str) -> Dimension:
    index = array.indexes.get(name)
    if index is None or isinstance(index, pd.MultiIndex) or not index.is_unique or index.hasnans:
        return Dimension(name)
    labels = array[name].to_numpy()
    if labels.dtype.kind in "iuf" and np.isfinite(labels).all():
        return Dimension(name, tuple(labels.tolist()), labels.dtype.name)
    if labels.dtype.kind == "M":
        return Dimension(name, tuple(labels.astype(str).tolist()), labels.dtype.name)
    is_text = pd.api.types.infer_dtype(labels) == "string"
    return Dimension(name, tuple(labels.tolist()), "str") if is_text else Dimension(name)


def _is_unnamed(array: Any) -> bool:
    return array.dims == tuple(f"dim_{axis}" for axis in range(array.ndim)) and not array.indexes
