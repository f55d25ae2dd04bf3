"""`associations`: how much of each component's variance the other columns of a table explain.

With y the scores of the rows in which a column has a value, and x those values:

    R² = cov(x, y)² / (var x var y)         for numbers
    η² = var(y's group means) / var y       for groups
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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


@dataclass(frozen=True, eq=False, repr=False)
class Associations(Mapping[str, Floats]):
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

    _shares: dict[str, Floats]
    n_groups: dict[str, int]
    skipped: tuple[str, ...]
    table: Table

    def __getitem__(self, column: str) -> Floats:
        return self._shares[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._shares)

    def __len__(self) -> int:
        return len(self._shares)

    def __repr__(self) -> str:
        if self._shares:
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
    return sums.result()


class AssociationSums:
    """What a pass over the rows gathers. It takes the scores that its own `model` gives."""

    def __init__(self, model: Model, names: Sequence[str], groups: Sequence[str] = ()) -> None:
        self.model = _component_model(model)
        self.columns = [_Column(name, model.n_components, name in groups) for name in names]

    def add(self, carried: Any, scores: Array) -> None:
        scores = backend_of(scores).to_numpy(scores).astype(np.float64)
        for position, column in enumerate(self.columns):
            column.add(carried.column(position).combine_chunks(), scores)

    def result(self) -> Associations:
        columns, k = self.columns, self.model.n_components
        shares = {c.name: found for c in columns if (found := c.shares()) is not None}
        n_groups = {c.name: len(c.groups) for c in columns if c.name in shares and not c.is_numeric}
        skipped = tuple(column.name for column in columns if column.name not in shares)
        names = component_labels(self.model, _SHOWN_COMPONENTS)
        kinds = {name: f"{count:,} groups" for name, count in n_groups.items()}
        table = Table(
            "Share of each component's variance that a column explains",
            ["Column", *names],
            [f"{shown(name, WHOLE)} ({kinds.get(name, 'numbers')})" for name in shares],
            np.reshape(list(shares.values()), (-1, k))[:, : len(names)],
            [".3f"] * len(names),
            f"Passed over as ids or constants: {shown(quoted(skipped), 600)}." * bool(skipped),
        )
        return Associations(shares, n_groups, skipped, table)


def _component_model(model: Model) -> Model:
    """Return the model whose outputs are the components, after any rotation."""
    options = replace(model.options, whiten=None, scale=model.options.scaling, normalize=False)
    plain = project(model.spectrum, options, model.n_components, 0.0)
    return replace(model, options=options, projection=model.projection if options.rotate else plain)


class _Column:
    """Sums for both readings of a column, until its cells rule one out."""

    def __init__(self, name: str, k: int, is_named_as_groups: bool) -> None:
        self.name, self._is_named_as_groups = name, is_named_as_groups
        self.groups: dict[Any, int] = {}
        self._may_be_numbers, self._may_be_groups = not is_named_as_groups, True
        self._has_fractions = False
        self._as_numbers, self._as_groups = _Sums(k + 1), _Sums(k)
        self._products = np.zeros(k)
        self._group_sums = np.zeros((0, k + 1))

    @property
    def is_numeric(self) -> bool:
        """Whole numbers under a name such as batch_id are labels, and not amounts."""
        return self._may_be_numbers and (self._has_fractions or not is_label(self.name))

    def add(self, cells: Any, scores: Floats) -> None:
        """Take in one block's cells. Rows without scores are left out."""
        is_scored = ~np.isnan(scores[:, 0])
        if pa.types.is_nested(cells.type):
            self._may_be_numbers = self._may_be_groups = False
        if pa.types.is_dictionary(cells.type):
            self._may_be_numbers, cells = False, cells.dictionary_decode()
        if self._may_be_numbers:
            self._add_numbers(_numbers(cells), scores, is_scored)
        if self._may_be_groups:
            self._add_groups(cells, scores, is_scored)

    def shares(self) -> Floats | None:
        """Return R² or η² for each component, or None for ids and for a constant column."""
        if self.is_numeric:
            sums, squares = self._as_numbers, self._as_numbers.centred_squares()
            if not squares[-1] > 0:
                return None
            products = self._products - sums.totals[:-1] * sums.totals[-1] / sums.count
            explained, total = products * (products / squares[-1]), squares[:-1]
        else:
            sums, n_groups = self._as_groups, len(self.groups)
            # Where most groups have one row, they explain everything and mean nothing.
            is_id = 2 * n_groups > sums.count and not self._is_named_as_groups
            if not self._may_be_groups or n_groups < 2 or is_id:
                return None
            totals, counts = self._group_sums[:, :-1], self._group_sums[:, -1]
            explained = counts @ (totals / counts[:, None] - sums.totals / sums.count) ** 2
            total = sums.centred_squares()
        return np.asarray(np.minimum(explained / np.where(total > 0, total, np.inf), 1))

    def _add_numbers(self, values: Floats | None, scores: Floats, is_scored: Array) -> None:
        if values is None:
            self._may_be_numbers = False
            return
        used = is_scored & np.isfinite(values)
        self._has_fractions |= bool((values[used] % 1).any())
        shifted = self._as_numbers.add(np.c_[scores, values][used])
        self._products += shifted[:, -1] @ shifted[:, :-1]

    def _add_groups(self, cells: Any, scores: Floats, is_scored: Array) -> None:
        encoded = cells.filter(is_scored).dictionary_encode()
        labels = encoded.dictionary.to_pylist()
        numbers = [
            -1 if _is_blank(label) else self.groups.setdefault(label, len(self.groups))
            for label in labels
        ]
        if len(self.groups) > _MOST_GROUPS and not self._is_named_as_groups:
            self._may_be_groups, self.groups = False, {}
            return
        group = np.array([*numbers, -1])[encoded.indices.fill_null(-1).to_numpy()]
        shifted = self._as_groups.add(scores[is_scored][group >= 0])
        columns = [*shifted.T, np.ones(len(shifted))]
        sums = np.transpose([np.bincount(group[group >= 0], c, len(self.groups)) for c in columns])
        self._group_sums = sums + np.pad(
            self._group_sums, [(0, len(sums) - len(self._group_sums)), (0, 0)]
        )


class _Sums:
    """Sums of rows and of their squares, taken about the first row so that they do not cancel."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.totals, self._squares, self._origin = np.zeros((3, width))

    def add(self, rows: Floats) -> Floats:
        """Take in some rows, and return them as they were shifted."""
        if len(rows) and not self.count:
            self._origin = rows[0].copy()
        rows = rows - self._origin
        self.count += len(rows)
        self.totals += rows.sum(axis=0)
        self._squares += np.einsum("ij,ij->j", rows, rows)
        return rows

    def centred_squares(self) -> Floats:
        return np.asarray(self._squares - self.totals**2 / max(self.count, 1))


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
