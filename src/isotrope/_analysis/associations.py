"""`associations`: how much of each component's variance the other columns of a table explain.

With y the scores of the rows in which a column has a value, and x those values:

    R² = cov(x, y)² / (var x var y)         for numbers
    η² = var(y's group means) / var y       for groups
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._api.model import Model, as_model
from isotrope._api.summary import Table, component_labels
from isotrope._api.words import WHOLE, shown
from isotrope._backends import Array, Floats, backend_of
from isotrope._base.errors import IsotropeError
from isotrope._base.wording import quoted
from isotrope._core.whitening import project
from isotrope._io.matching import matched
from isotrope._io.tables.numbers import parse_numbers
from isotrope._io.tables.roles import is_label

# More groups than this are taken for ids, which keeps the memory bounded.
_MOST_GROUPS = 10_000
_SHOWN_COMPONENTS = 10
# Polars writes these views, from which pyarrow cannot select cells.
_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class Associations(dict[str, Floats]):
    """For each column's name, the share of each of the k components' variance that it explains.

    Attributes
    ----------
    n_groups : dict
        The number of groups in each column that has η². The other columns have R².
    skipped : tuple of str
        The columns that hold ids, or do not vary.
    table : Table
        The shares of the first components, as they are printed.
    """

    def __init__(self, sums: "AssociationSums") -> None:
        self.n_groups: dict[str, int] = {}
        for column in sums.columns:
            if (shares := column.shares()) is not None:
                self[column.name] = shares
                if not column.is_numeric:
                    self.n_groups[column.name] = len(column.groups)
        self.skipped = tuple(column.name for column in sums.columns if column.name not in self)
        names = component_labels(sums.model, _SHOWN_COMPONENTS)
        kinds = {name: f"{count:,} groups" for name, count in self.n_groups.items()}
        note = f"Skipped as ids or constants: {shown(quoted(self.skipped), 600)}."
        self.table = Table(
            "Share of each component's variance that a column explains",
            ["Column", *names],
            [f"{shown(name, WHOLE)} ({kinds.get(name, 'numbers')})" for name in self],
            np.reshape([shares[: len(names)] for shares in self.values()], (-1, len(names))),
            [".3f"] * len(names),
            note if self.skipped else "",
        )

    def __repr__(self) -> str:
        if self:
            return repr(self.table)
        return f"The data have no groups or numbers besides the features. {self.table.note}".strip()


def associations(model: Model, data: Any, *, groups: Sequence[str] = ()) -> Associations:
    """Measure how much of each component every carried column explains, in one pass.

    The carried columns are those of a table that are not the model's features. Each is measured on
    the rows in which it has a value. ZCA and Cholesky models give their principal components.

    Parameters
    ----------
    model : Model or fitted estimator
    data : data frame, table file, or the result of `isotrope.read`
    groups : sequence of str
        Columns of numbers that are codes for groups, such as batches numbered 1, 2 and 3.

    Returns
    -------
    Associations
        `result[column]` holds k shares of variance: R² for numbers, and η² for groups.
    """
    model = as_model(model, "associations")
    rows = matched(data, model.layout)
    groups = [groups] if isinstance(groups, str) else groups
    if unknown := [name for name in groups if name not in rows.carried_names]:
        raise IsotropeError(
            f"No carried column is named {quoted(unknown)}.",
            f"The columns besides the features are: {quoted(rows.carried_names) or 'none'}.",
        )
    sums = AssociationSums(model, rows.carried_names, groups)
    if sums.columns:
        sums.model.forward.stream(rows, lambda block: sums.add(block.carried, block.values))
    return Associations(sums)


class AssociationSums:
    """What a pass over the rows gathers. It takes the scores that its own `model` gives."""

    def __init__(self, model: Model, names: Sequence[str], groups: Sequence[str] = ()) -> None:
        # The outputs of this model are the components, after any rotation.
        options = replace(model.options, whiten=None, scale=model.options.scaling, normalize=False)
        plain = project(model.spectrum, options, model.n_components, 0.0)
        projection = model.projection if options.rotate else plain
        self.model = replace(model, options=options, projection=projection)
        self.columns = [_Column(name, model.n_components, name in groups) for name in names]
        self._origin: Floats | None = None

    def add(self, carried: Any, scores: Array) -> None:
        """Take in one block. Rows whose scores are NaN are left out."""
        scores = backend_of(scores).to_numpy(scores).astype(np.float64)
        if not (is_scored := ~np.isnan(scores[:, 0])).any():
            return
        # Sums about the first row do not cancel.
        self._origin = scores[is_scored][0] if self._origin is None else self._origin
        scores = scores[is_scored] - self._origin
        terms = np.c_[scores, scores**2, np.ones(len(scores))]
        for position, column in enumerate(self.columns):
            column.add(carried.column(position).combine_chunks(), is_scored, terms)


class _Column:
    """Sums of the terms (y, y², 1) for both readings of a column, until its cells rule one out.

    As numbers x, they are summed with the weights 1 and x. As groups, they are summed in each one.
    """

    def __init__(self, name: str, k: int, is_named_as_groups: bool) -> None:
        self.name, self._is_named_as_groups, self._k = name, is_named_as_groups, k
        self.may_be_numbers, self._may_be_groups = not is_named_as_groups, True
        self._has_fractions, self._origin, self._squares = False, 0.0, 0.0
        self._by_number, self._by_group = np.zeros((2, 2 * k + 1)), np.zeros((0, 2 * k + 1))
        self.groups: dict[Any, int] = {}

    @property
    def is_numeric(self) -> bool:
        """Whole numbers under a name such as batch_id are labels, and not amounts."""
        return self.may_be_numbers and (self._has_fractions or not is_label(self.name))

    def add(self, cells: Any, is_scored: Array, terms: Floats) -> None:
        """Take in those of a block's cells that the terms belong to."""
        if pa.types.is_nested(cells.type):
            return
        if pa.types.is_dictionary(cells.type):
            self.may_be_numbers, cells = False, _selectable(cells.dictionary).take(cells.indices)
        cells = _selectable(cells).filter(is_scored)
        values = _numbers(cells) if self.may_be_numbers else None
        if values is None:
            self.may_be_numbers = False
        elif (used := np.isfinite(values)).any():
            self._has_fractions |= bool((values[used] % 1).any())
            self._origin = self._origin if self._by_number[0, -1] else values[used][0]
            x = np.where(used, values - self._origin, 0)
            self._by_number += np.stack([used, x]) @ terms
            self._squares += x @ x
        if self._may_be_groups:
            self._add_groups(cells.dictionary_encode(), terms)

    def _add_groups(self, encoded: Any, terms: Floats) -> None:
        numbers = [
            -1 if _is_blank(label) else self.groups.setdefault(label, len(self.groups))
            for label in encoded.dictionary.to_pylist()
        ]
        if len(self.groups) > _MOST_GROUPS and not self._is_named_as_groups:
            self._may_be_groups, self.groups = False, {}
            return
        group = np.array([*numbers, -1])[encoded.indices.fill_null(-1).to_numpy()]
        sums = np.pad(self._by_group, [(0, len(self.groups) - len(self._by_group)), (0, 0)])
        for position, term in enumerate(terms.T):
            sums[:, position] += np.bincount(group + 1, term, len(sums) + 1)[1:]
        self._by_group = sums

    def shares(self) -> Floats | None:
        """Return R² or η² for each component, or None for ids and for a constant column."""
        k, groups, n_groups = self._k, self._by_group, len(self.groups)
        sums = self._by_number[0] if self.is_numeric else groups.sum(axis=0)
        count, means = sums[-1], sums[:k] / max(sums[-1], 1)
        if self.is_numeric:
            products, total = self._by_number[1, :k], self._by_number[1, -1]
            if not (squares := self._squares - total**2 / max(count, 1)) > 0:
                return None
            explained = ((products - total * means) / np.sqrt(squares)) ** 2
        # Where most groups have one row, they explain everything and mean nothing.
        elif n_groups < 2 or (2 * n_groups > count and not self._is_named_as_groups):
            return None
        else:
            explained = groups[:, -1] @ (groups[:, :k] / groups[:, -1:] - means) ** 2
        scatter = sums[k:-1] - count * means**2
        return np.asarray(np.minimum(explained / np.where(scatter > 0, scatter, np.inf), 1))


def _selectable(cells: Any) -> Any:
    return cells.cast(_WITHOUT_VIEWS[cells.type]) if cells.type in _WITHOUT_VIEWS else cells


def _numbers(cells: Any) -> Floats | None:
    """Return the cells as numbers, with NaN for missing ones, or None if some are not numbers."""
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return np.asarray(pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    if kind not in (pa.string(), pa.large_string(), pa.null()):
        return None
    for decimal_mark in ".,":
        if not (numbers := parse_numbers(cells.cast(pa.string()), decimal_mark)).text.any():
            return np.asarray(numbers.values)
    return None


def _is_blank(label: Any) -> bool:
    """Other markers of a missing number, such as "none" or "-", can be the names of groups."""
    return label != label or (isinstance(label, str) and label.strip() in ("", "NA"))
