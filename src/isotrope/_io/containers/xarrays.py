"""xarray's DataArray, whose dimensions and coordinates are matched by name and come back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Dimension, Layout
from isotrope._base.wording import quoted
from isotrope._core.rows import Container, Results, Rows, Wanted, restore
from isotrope._io.axis import along, split_shape

# One coordinate may have been through float32, and the other not.
_SAME_COORDINATE = 2e-7


def data_array_rows(
    array: Any, features: Sequence[str] | None, as_rows: Callable[[Any], Rows]
) -> Rows:
    """Return the samples of a DataArray, which span the dimensions `features`, or all but one."""
    features = tuple(array.dims[1:] if features is None else features)
    others = [dim for dim in array.dims if dim not in features]
    axis = array.dims.index(features[0]) if len(features) == 1 else len(others)
    variable = array.variable.transpose(*others[:axis], *features, *others[axis:])
    # The data of a variable in a file would be loaded whole.
    is_in_file = variable.chunks is None and not getattr(variable, "_in_memory", True)
    values = variable if is_in_file else variable.data
    rows = as_rows(values[None] if features and not others else values)
    if others and (axis, len(others)) != (1, 1):
        rows = along(rows, axis, len(features))
    dims = tuple(_dimension(array, name) for name in features)
    names: Any = dims[0].labels if len(dims) == 1 and dims[0].dtype == "str" else None
    layout = Layout(rows.layout.shape, names, dims=None if _is_unnamed(array) else dims)
    container = _DataArray(array, features, others, axis, rows, as_rows)
    return rows.described(layout=layout, container=container)


@dataclass(frozen=True, eq=False)
class _DataArray(Container):
    """An array whose `features` follow the first `axis` of the `others` in the rows of `source`.

    `asked` are the dimensions that a model asked for, and `own_order` undoes their order.
    """

    array: Any
    features: tuple[str, ...]
    others: Sequence[str]
    axis: int
    source: Rows
    as_rows: Callable[[Any], Rows]
    asked: tuple[Dimension, ...] | None = None
    own_order: Any = None

    def split_axis(self, rows: Rows, axis: Any, rank: int) -> Rows:
        dims = self.array.dims
        if isinstance(axis, str) and axis not in dims:
            remedy = Remedy(f"Choose among {quoted(dims)} with", axis=...)
            raise IsotropeError(f'The DataArray has no dimension "{axis}".', remedy)
        axis = dims.index(axis) if isinstance(axis, str) else axis
        split_shape(rows, axis, rank)
        return self._reopened(self.array, dims[axis:][:rank], axis, asked=self.asked)

    def with_columns(self, rows: Rows, wanted: Wanted) -> Rows:
        dims = wanted.dims or self._holding(wanted.names)
        names, given = [dim.name for dim in dims], self.array.dims
        # Nothing can be matched by name then, and there is no order to mistake.
        if set(names).isdisjoint(given) and (len(names) < 2 or _is_unnamed(self.array)):
            return rows.described(container=replace(self, asked=wanted.dims or self.asked))
        if not set(names) <= set(given):
            raise IsotropeError(
                f"The features have the dimensions {quoted(names)}, but the DataArray has "
                f"{quoted(given)}.",
                "Rename its dimensions to match.",
            )
        array, own_order = _in_order(self.array, dims, "The DataArray")
        return self._reopened(array, names, None, asked=wanted.dims, own_order=own_order)

    def _reopened(self, array: Any, features: Any, axis: int | None, **matched: Any) -> Rows:
        rows = data_array_rows(array, features, self.as_rows)
        container = replace(cast(_DataArray, rows.container), **matched)
        axis = container.axis if axis is None else axis
        layout = replace(rows.layout, axis=axis, ndim=array.ndim)
        return rows.described(layout=layout, container=container)

    def _holding(self, names: Sequence[str] | None) -> tuple[Dimension, ...]:
        """Find the dimension whose labels are the columns of a model of a table."""
        holders = [dim for dim, index in self.array.indexes.items() if names and names[0] in index]
        return tuple(Dimension(dim, tuple(names or ()), "str") for dim in holders[-1:])

    def in_row_order(self, values: Any, name: str) -> Any:
        """Return the values of a DataArray over some of the dimensions that count samples."""
        if not isinstance(values, xr.DataArray):
            return values
        dims = tuple(_dimension(self.array, dim) for dim in self.others)
        shape = tuple(self.array.sizes[dim] for dim in self.others)
        return spread_over(values, Layout(shape, dims=dims), name)

    def restore(self, rows: Rows, results: Results) -> Any:
        layout, array, values = results.layout, self.array, restore(self.source, results)
        values = values if self.others else values[0]
        before, after = self.others[: self.axis], self.others[self.axis :]
        is_alike = layout.dims == self.asked if layout.dims else self.features != ("component",)
        if is_alike and layout.shape == rows.layout.shape:
            dims = (*before, *self.features, *after)
            result = xr.DataArray(values, array.coords, dims, array.name)
            return result.transpose(*array.dims).isel(self.own_order)
        plain = [f"feature_{index}" for index in range(len(layout.shape))]
        new = layout.dims or tuple(map(Dimension, ["feature"] if len(plain) == 1 else plain))
        names = [dim.name for dim in new]
        if taken := [name for name in names if name in self.others]:
            cause = f"The result needs the dimension {quoted(taken)} for itself."
            raise IsotropeError(cause, "Rename the array's.")
        gone = {*self.features, *names}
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
