"""xarray's DataArray, whose dimensions and coordinates are matched by name and come back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from isotrope._backends import Array
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Dimension, Layout
from isotrope._base.wording import quoted
from isotrope._core.rows import Adapter, Block, Container, Results, Rows, Wanted, restore
from isotrope._io.axis import along, split_shape

T = TypeVar("T")

# One coordinate may have been through float32, and the other not.
_SAME_COORDINATE = 2e-7


class DataArrayRows(Adapter, Container):
    """The samples of a DataArray, which span the dimensions `features`, or all but one."""

    _asked: tuple[Dimension, ...] | None = None

    def __init__(
        self, array: Any, features: Sequence[str] | None, as_rows: Callable[[Any], Rows]
    ) -> None:
        features = array.dims[1:] if features is None else features
        self._array, self._features, self._as_rows = array, tuple(features), as_rows
        self._own_order: dict[str, Array] = {}
        self._others = others = [dim for dim in array.dims if dim not in features]
        self._at = at = array.dims.index(features[0]) if len(features) == 1 else len(others)
        variable = array.variable.transpose(*others[:at], *features, *others[at:])
        # The data of a variable in a file would be loaded whole.
        is_in_file = variable.chunks is None and not getattr(variable, "_in_memory", True)
        values = variable if is_in_file else variable.data
        rows = as_rows(values[None] if features and not others else values)
        super().__init__(
            along(rows, at, len(features)) if others and (at, len(others)) != (1, 1) else rows
        )
        self.resident, self.matrix, self.container = self.source.resident, self.source.matrix, self
        dims = tuple(_dimension(array, name) for name in features)
        names: Any = dims[0].labels if len(dims) == 1 and dims[0].dtype == "str" else None
        self.layout = Layout(self.layout.shape, names, dims=None if _is_unnamed(array) else dims)

    def blocks(self, size: int) -> Iterator[Block]:
        return self.source.blocks(size)

    def load(self) -> Array:
        return self.source.load()

    def reduce(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        return self.source.reduce(summarise, merge)

    def split_axis(self, axis: int | str, rank: int) -> "DataArrayRows":
        dims = self._array.dims
        if isinstance(axis, str) and axis not in dims:
            raise IsotropeError(f'axis is "{axis}". Choose among the dimensions {quoted(dims)}.')
        at = dims.index(axis) if isinstance(axis, str) else axis
        split_shape(self, at, rank)
        rows = DataArrayRows(self._array, dims[at:][:rank], self._as_rows)
        return rows._with_axis(at, self._asked, {})

    def with_columns(self, wanted: Wanted) -> Rows:
        dims = wanted.dims or self._holding(wanted.names)
        names, given = [dim.name for dim in dims], self._array.dims
        # Nothing can be matched by name then, and there is no order to mistake.
        if set(names).isdisjoint(given) and (len(names) < 2 or _is_unnamed(self._array)):
            return self._with_axis(None, wanted.dims, self._own_order) if wanted.dims else self
        if not set(names) <= set(given):
            raise IsotropeError(
                f"The features have the dimensions {quoted(names)}, but the DataArray has "
                f"{quoted(given)}.",
                "Rename its dimensions to match.",
            )
        array, own_order = _in_order(self._array, dims, "The DataArray")
        rows = DataArrayRows(array, names, self._as_rows)
        return rows._with_axis(rows._at, wanted.dims, own_order)

    def _with_axis(self, axis: int | None, asked: Any, own_order: dict[str, Array]) -> Self:
        layout = (
            self.layout if axis is None else replace(self.layout, axis=axis, ndim=self._array.ndim)
        )
        return self.described(layout=layout, _asked=asked, _own_order=own_order)

    def in_row_order(self, values: Any, name: str) -> Any:
        """Return the values of a DataArray over some of the dimensions that count samples."""
        if not isinstance(values, xr.DataArray):
            return values
        dims = tuple(_dimension(self._array, dim) for dim in self._others)
        shape = tuple(self._array.sizes[dim] for dim in self._others)
        return spread_over(values, Layout(shape, dims=dims), name)

    def _holding(self, names: Sequence[str] | None) -> tuple[Dimension, ...]:
        """Find the dimension whose labels are the columns of a model of a table."""
        holders = [dim for dim, index in self._array.indexes.items() if names and names[0] in index]
        return tuple(Dimension(dim, tuple(names or ()), "str") for dim in holders[-1:])

    def restore(self, rows: Any, results: Results) -> Any:
        layout = results.layout
        values, array = restore(self.source, results), self._array
        values = values if self._others else values[0]
        before, after = self._others[: self._at], self._others[self._at :]
        is_alike = layout.dims == rows._asked if layout.dims else self._features != ("component",)
        if is_alike and layout.shape == self.layout.shape:
            result = xr.DataArray(
                values, array.coords, (*before, *self._features, *after), array.name
            )
            return result.transpose(*array.dims).isel(rows._own_order)
        plain = [f"feature_{at}" for at in range(len(layout.shape))]
        new = layout.dims or tuple(map(Dimension, ["feature"] if len(plain) == 1 else plain))
        names = [dim.name for dim in new]
        if taken := [name for name in names if name in self._others]:
            raise IsotropeError(
                f"The result needs the dimension {quoted(taken)} for itself. Rename the array's."
            )
        lost = [
            name
            for name, it in array.coords.items()
            if {name, *it.dims} & {*self._features, *names}
        ]
        result = xr.DataArray(
            values, array.drop_vars(lost).coords, (*before, *names, *after), array.name
        )
        return result.assign_coords(
            {it.name: np.array(it.labels, it.dtype) for it in new if it.labels}
        )


def spread_over(array: Any, layout: Layout, name: str) -> Array:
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
                there[dim.name], back[dim.name] = (
                    _as_slice(positions),
                    _as_slice(positions.argsort()),
                )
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
    return array.dims == tuple(f"dim_{at}" for at in range(array.ndim)) and not array.indexes
