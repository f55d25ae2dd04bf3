"""Write outlier scores and sum them up. Only a running `outliers` imports this."""

import heapq
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._analysis.outliers import Column, Monitor, Scored
from isotrope._api.model import Model
from isotrope._base.layout import Layout
from isotrope._base.wording import counted, tabulated
from isotrope._cli.terminal import listed, omissions
from isotrope._core.rows import Block, Rows, Schema
from isotrope._io.matching import matched
from isotrope._io.tables.results import names_beside, to_arrow
from isotrope._io.write import Write, output_suffix, write_rows
from isotrope._report.annotations import naming_column, unless_address

_RESULTS = ("row", "t2", "q", "t2_flag", "q_flag", "top_columns")
_WORST_ROWS = 5


def score_rows(model: Model, rows: Rows, output: Path | None, alpha: float, training: bool) -> str:
    """Score every row, write the scores if there is an `output`, and return a summary."""
    rows = matched(rows, model.layout)
    monitor = Monitor(model, rows, alpha, training)
    summary = _Summary(monitor, rows)
    if output is None:
        monitor.stream(summary.add)
        return str(summary)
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
    return str(summary)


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


class _Summary:
    """Counts of flagged rows, and the rows that are furthest over a limit."""

    def __init__(self, monitor: Monitor, rows: Rows) -> None:
        self._monitor, self._rows, self._counts = monitor, rows, Counter[str]()
        self._ids: list[int] = []
        self._worst: list[tuple[float, list[str]]] = []

    def add(self, scored: Scored) -> None:
        found = scored.outliers
        if not self._counts and (column := naming_column(self._rows, scored.carried)) is not None:
            self._ids = [column]
        self._counts.update(rows=len(found.t2), unscored=np.isnan(found.t2).sum())
        self._counts.update(filled=found.n_filled, t2=found.t2_flags.sum(), q=found.q_flags.sum())
        excess = np.maximum(*self._monitor.excess(found.t2, found.q))
        worst = heapq.nlargest(_WORST_ROWS, found.top_columns, key=excess.item)
        self._worst += [(excess[row], self._cells(scored, row)) for row in worst]
        self._worst = heapq.nlargest(_WORST_ROWS, self._worst, key=lambda entry: entry[0])

    def __str__(self) -> str:
        counts, limits = self._counts, {"T²": self._monitor.t2_limit, "Q": self._monitor.q_limit}
        facts = {"Rows": f"{counts['rows']:,}"}
        if counts["unscored"]:
            facts["Rows"] += f" ({counted(counts['unscored'], 'incomplete row')} not scored)"
        if filled := counts["filled"]:
            facts["Cells filled"] = f"{filled:,} (their rows are judged on their other cells)"
        facts |= omissions(self._rows.schema.left_out)
        for (name, limit), count in zip(limits.items(), (counts["t2"], counts["q"]), strict=True):
            share = count / max(counts["rows"] - counts["unscored"], 1)
            facts[f"{name} over {limit:.4g}"] = f"{count:,} ({share:.1%})"
        ids = (listed([self._rows.carried_names[column]]) for column in self._ids)
        worst = [["row", *ids, "T²", "Q", "top columns"], *(cells for _, cells in self._worst)]
        listing = f"\n\nFurthest over a limit:\n{tabulated(worst)}" if self._worst else ""
        return tabulated(facts.items()) + listing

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
