"""Write outlier scores and sum them up. Only a running `outliers` imports this."""

import heapq
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._analysis.outliers import Column, Monitor, Scored
from isotrope._base.layout import Layout
from isotrope._base.wording import counted
from isotrope._cli.terminal import aligned, listed, omissions, tabulated
from isotrope._core.rows import Block, Rows, Schema
from isotrope._io.tables.results import names_beside, to_arrow
from isotrope._io.write import Write, output_suffix, write_rows
from isotrope._report.annotations import naming_column, unless_address

_RESULTS = ("row", "t2", "q", "t2_flag", "q_flag", "top_columns")
_WORST_ROWS = 5


def write_scores(monitor: Monitor, rows: Rows, output: Path) -> "FlagCounts":
    """Write every row's scores, and return what to tell about them."""
    summary = FlagCounts(monitor, rows)
    number, *statistics = _RESULTS
    names = (number, *names_beside(rows.carried_names, _RESULTS), *statistics)
    # A table mixes numbers with text, so all of its columns go as carried ones.
    numbers = ("t2", "q") if output_suffix(output) == ".npy" else ()
    layout, schema = Layout((len(numbers),), numbers), Schema(is_table=True, carried_names=names)

    def produce(write: Write) -> None:
        def take(scored: Scored) -> None:
            summary.add(scored)
            values = np.column_stack([scored.outliers.t2, scored.outliers.q])[:, : len(numbers)]
            write(Block(values, scored.start, pa.table(_columns(scored), names)))

        monitor.stream(take)

    write_rows(output, schema, layout, np.dtype(np.float64), produce)
    return summary


def _columns(scored: Scored) -> list[Any]:
    found = scored.outliers
    top_columns = [""] * len(found.t2)
    for row, columns in found.top_columns.items():
        top_columns[row] = "; ".join(map(_label, columns))
    results = found.t2, found.q, found.t2_flags, found.q_flags
    return [
        to_arrow(scored.start + np.arange(1, len(found.t2) + 1)),
        *(() if scored.carried is None else scored.carried.columns),
        *(pa.array(values, mask=np.isnan(found.t2)) for values in results),
        pa.array(top_columns, pa.string()),
    ]


def _label(column: Column) -> str:
    """Name a column that has no name as `transform` does."""
    return column if isinstance(column, str) else f"x{column + 1}"


class FlagCounts:
    """Counts of flagged rows, and the rows that are furthest over a limit."""

    def __init__(self, monitor: Monitor, rows: Rows) -> None:
        self._monitor, self._rows = monitor, rows
        self._ids: list[int] = []
        self._n_rows = self._n_unscored = self._n_filled = self._n_t2 = self._n_q = 0
        self._worst: list[tuple[float, list[str]]] = []

    def add(self, scored: Scored) -> None:
        if not self._n_rows and (column := naming_column(self._rows, scored.carried)) is not None:
            self._ids = [column]
        self._n_rows += len(scored.outliers.t2)
        self._n_unscored += int(np.isnan(scored.outliers.t2).sum())
        self._n_filled += scored.outliers.n_filled
        self._n_t2 += int(scored.outliers.t2_flags.sum())
        self._n_q += int(scored.outliers.q_flags.sum())
        excess = np.maximum(*self._monitor.excess(scored.outliers.t2, scored.outliers.q))
        worst = heapq.nlargest(_WORST_ROWS, scored.outliers.top_columns, key=excess.item)
        self._worst += [(excess[row], self._cells(scored, row)) for row in worst]
        self._worst = heapq.nlargest(_WORST_ROWS, self._worst, key=lambda entry: entry[0])

    def __str__(self) -> str:
        unscored = f" ({counted(self._n_unscored, 'incomplete row')} not scored)"
        filled = f"{self._n_filled:,} (their rows are judged on their other cells)"
        facts = {
            "Rows": f"{self._n_rows:,}{unscored if self._n_unscored else ''}",
            **({"Cells filled": filled} if self._n_filled else {}),
            **omissions(self._rows.schema.left_out),
            f"T² over {self._monitor.t2_limit:.4g}": self._share(self._n_t2),
            f"Q over {self._monitor.q_limit:.4g}": self._share(self._n_q),
        }
        if not self._worst:
            return aligned(facts)
        ids = (listed([self._rows.carried_names[column]]) for column in self._ids)
        heading = ["row", *ids, "T²", "Q", "top columns"]
        table = tabulated([heading, *(cells for _, cells in self._worst)])
        return f"{aligned(facts)}\n\nFurthest over a limit:\n{table}"

    def _share(self, count: int) -> str:
        return f"{count:,} ({count / max(self._n_rows - self._n_unscored, 1):.1%})"

    def _cells(self, scored: Scored, row: int) -> list[str]:
        cells = (scored.carried.column(i)[row].as_py() for i in self._ids)
        ids = (unless_address("" if cell is None else str(cell)) for cell in cells)
        return [
            str(scored.start + row + 1),
            *(text and listed([text]) for text in ids),
            f"{scored.outliers.t2[row]:.4g}",
            f"{scored.outliers.q[row]:.4g}",
            listed([_label(column) for column in scored.outliers.top_columns[row]]),
        ]
