"""Stream rows through a model's map into a file. Only commands that are running import this."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from isotrope._api.map import Map
from isotrope._backends import backend_of
from isotrope._base.layout import Layout
from isotrope._base.options import Missing
from isotrope._base.wording import counted
from isotrope._cli.cluster import Cluster
from isotrope._cli.facts import omissions
from isotrope._cli.terminal import aligned, listed, tell
from isotrope._core.adapters import EditedRows
from isotrope._core.device import backend_for, moved
from isotrope._core.missing import missing_policy
from isotrope._core.rows import Block, Omission, Rows, Wanted
from isotrope._io.matching import matched
from isotrope._io.storage.location import STANDARD_STREAM
from isotrope._io.write import Write, output_suffix, write_rows

_FATES = {
    "drop": "written as missing",
    "mean": "filled in with the fitted means",
    "iterative": "completed from the other cells",
}


def write_mapped(
    transform: Map,
    rows: Rows,
    output: Path,
    remembered: Missing,
    memory: int | None,
    device: str | None = None,
    cluster: Cluster | None = None,
) -> None:
    """Write the results for `rows`, and say what was written."""
    rows = matched(with_unnamed_features(rows, transform.source), transform.source)
    missing = missing_policy(rows, remembered)
    reports: list[tuple[int, Sequence[Omission]]] = []
    stream = partial(_stream, transform, missing, memory, device)

    def produce(write: Write) -> None:
        reports.extend(cluster.relay(stream, rows, write) if cluster else [stream(rows, write)])

    dtype = transform.output_type(rows.dtype)
    written = write_rows(output, rows.schema, transform.target, dtype, produce, rows.n_rows)
    left_out = [omission for _, found in reports for omission in found]
    tell_written(rows, output, written, transform.target, left_out)
    if incomplete := sum(count for count, _ in reports):
        fate = _FATES[missing]
        tell(
            f"{counted(incomplete, 'incomplete row')} {'were' if incomplete > 1 else 'was'} {fate}."
        )


def tell_written(
    rows: Rows, output: Path, written: int, layout: Layout, left_out: Sequence[Omission]
) -> None:
    """Say what was written, and what of `rows` was not."""
    place = "standard output" if output == STANDARD_STREAM else output
    width = counted(layout.size, "value")
    tell(f"Wrote {counted(written, 'row')} of {width} to {place}")
    if left_out:
        tell(aligned(omissions(left_out)))
    if rows.carried_names and output_suffix(output) == ".npy":
        tell(
            f"A .npy file cannot hold the carried columns ({listed(rows.carried_names)}). "
            "Write .parquet or .csv to keep them."
        )


def _stream(
    transform: Map,
    missing: Missing,
    memory: int | None,
    device: str | None,
    rows: Rows,
    write: Write,
) -> tuple[int, Sequence[Omission]]:
    """Pass the results to `write`, and return the number of incomplete rows and those left out."""
    incomplete: list[int] = []

    def count_incomplete(_source: Rows, block: Block) -> Block:
        at_rows, at_features = backend_of(block.values).find(block.values, np.isnan)
        incomplete.append(len(np.unique(at_rows[~np.isin(at_features, transform.filling.empty)])))
        return block

    watched = rows if missing == "error" else EditedRows(rows, count_incomplete)
    watched = watched.with_missing(missing)
    transform.stream(moved(watched, backend_for(device, rows)), write, memory)
    return sum(incomplete), rows.schema.left_out


def with_unnamed_features(rows: Rows, layout: Layout) -> Rows:
    """Find features that have no names in a table of our own, where numbers may be carried too."""
    if layout.names is not None or rows.layout.names is None:
        return rows
    from isotrope._io.tables.results import output_names

    written = output_names(layout)
    return rows.with_columns(Wanted(written)) if set(written) <= set(rows.layout.names) else rows
