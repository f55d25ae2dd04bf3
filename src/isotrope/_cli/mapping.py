"""Write what a model makes of DATA: mapped rows, or rows with missing values filled in."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._api.impute import imputed_blocks
from isotrope._api.map import Map
from isotrope._api.model import Model
from isotrope._backends import backend_of, output_type
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.wording import counted, tabulated
from isotrope._cli.terminal import listed, omissions, tell
from isotrope._core.device import on_device
from isotrope._core.missing import missing_policy
from isotrope._core.rows import Block, Omission, Rows, Schema, Wanted, edited, rows_per_block
from isotrope._io.matching import matched
from isotrope._io.storage.location import STANDARD_STREAM
from isotrope._io.tables.results import output_names
from isotrope._io.write import Write, output_suffix, write_rows

_FATES = {
    "drop": "written as missing",
    "mean": "filled in with the fitted means",
    "zero": "filled in with zeros",
    "iterative": "completed from the other cells",
}


def write_mapped(
    transform: Map,
    rows: Rows,
    output: Path,
    memory: int | None,
    device: str | None = None,
    cluster: Any = None,
) -> None:
    """Write the results for `rows`, and say what was written."""
    rows = _matched(rows, transform.source)
    missing = missing_policy(rows, transform.preprocess.missing)
    reports: list[tuple[int, Sequence[Omission]]] = []

    def stream(part: Rows, write: Write) -> tuple[int, Sequence[Omission]]:
        """Pass on the results, and return the number of incomplete rows and those left out."""
        counts: list[int] = []

        def count_incomplete(_source: Rows, block: Block) -> Block:
            in_row, feature = backend_of(block.values).find(block.values, np.isnan)
            counts.append(len(np.unique(in_row[~np.isin(feature, transform.preprocess.empty)])))
            return block

        watched = part if missing == "error" else edited(part, count_incomplete)
        transform.stream(on_device(watched.with_missing(missing), device), write, memory)
        return sum(counts), part.schema.left_out

    def produce(write: Write) -> None:
        if cluster is None:
            return reports.append(stream(rows, write))
        from isotrope._io.containers.dask import write_in_order

        return reports.extend(write_in_order(cluster, stream, rows, write))

    dtype = transform.output_type(rows.dtype)
    written = write_rows(output, rows.schema, transform.target, dtype, produce, rows.n_rows)
    left_out = [omission for _, found in reports for omission in found]
    _tell_written(rows, output, written, transform.target, left_out)
    if incomplete := sum(count for count, _ in reports):
        verb = "were" if incomplete > 1 else "was"
        tell(f"{counted(incomplete, 'incomplete row')} {verb} {_FATES[missing]}.")


def _tell_written(
    rows: Rows, output: Path, written: int, layout: Layout, left_out: Sequence[Omission]
) -> None:
    """Say what was written, and what of `rows` was not."""
    place = "standard output" if output == STANDARD_STREAM else output
    tell(f"Wrote {counted(written, 'row')} of {counted(layout.size, 'value')} to {place}")
    if left_out:
        tell(tabulated(omissions(left_out).items()))
    if rows.carried_names and output_suffix(output) == ".npy":
        tell(
            f"A .npy file cannot hold the carried columns ({listed(rows.carried_names)}). "
            "Write .parquet or .csv to keep them."
        )


def _matched(rows: Rows, layout: Layout) -> Rows:
    """Also find features without names in a table of our own, where numbers may be carried too."""
    if layout.names is None and rows.layout.names is not None:
        written = output_names(layout)
        if set(written) <= set(rows.layout.names):
            rows = rows.with_columns(Wanted(written))
    return matched(rows, layout)


def write_imputed(model: Model, rows: Rows, output: Path) -> None:
    """Write `rows` with their missing values filled in, and say how many there were."""
    n_filled = 0
    rows = _matched(rows, model.layout)
    is_text = output_suffix(output).startswith((".csv", ".tsv"))
    spelled = rows.with_columns(Wanted(spelling=True)) if is_text else rows

    def produce(write: Write) -> None:
        nonlocal n_filled
        for block, count in imputed_blocks(model.preprocess.for_rows(rows), spelled):
            if rows.dtype.kind in "iu" and (abs(block.values) > 2**53).sum():
                raise IsotropeError(
                    "The features hold integers that would lose their last digits beside "
                    "fractions.",
                    "Subtract a starting value from them, and fit again.",
                )
            write(block)
            n_filled += count

    layout, dtype = replace(model.layout, names=rows.layout.names), output_type(rows.dtype)
    schema = _with_final_types(rows)
    written = write_rows(output, schema, layout, dtype, produce, rows.n_rows, completes=True)
    _tell_written(rows, output, written, layout, rows.schema.left_out)
    tell(f"Filled {counted(n_filled, 'missing cell')}.")


def _with_final_types(rows: Rows) -> Schema:
    """Return the rows' schema, with floats in the place of integers with missing values."""
    if not (types := dict(rows.schema.column_types or {})) or rows.schema.vector_name:
        return rows.schema
    import pyarrow as pa

    names = rows.layout.names or rows.schema.feature_columns or ()
    if whole := {index for index, name in enumerate(names) if pa.types.is_integer(types[name])}:
        # Where another file of the data set has fractions, this one's type cannot stay either.
        types |= {names[index]: pa.float64() for index in whole & _not_whole(rows)}
    return replace(rows.schema, column_types=types)


def _not_whole(rows: Rows) -> set[int]:
    found = np.full(rows.layout.size, not rows.repeatable)
    for block in rows.blocks(rows_per_block(rows)) if rows.repeatable else ():
        found |= (block.values != block.values.round()).any(axis=0)  # True of NaN too.
    return set(np.flatnonzero(found).tolist())
