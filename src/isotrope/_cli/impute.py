"""`isotrope impute`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from isotrope._base.errors import IsotropeError
from isotrope._base.wording import counted
from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import (
    ROWS_OUTPUT,
    model_argument,
    rows_output_option,
)
from isotrope._cli.terminal import tell

if TYPE_CHECKING:
    from isotrope._core.rows import Rows, Schema

_EXAMPLES = """\b
Examples:
  isotrope fit survey.csv -o model.safetensors -k 5 --scale std --missing iterative
  isotrope impute model.safetensors survey.csv -o filled.csv"""


@click.command("impute", epilog=_EXAMPLES)
@model_argument
@rows_output_option(ROWS_OUTPUT)
@data_options()
def command(model_path: Path, data: Data, output: Path) -> None:
    """Write DATA with its missing cells filled by MODEL, in bounded memory.

    Each cell gets its likeliest value given the rest of its row, or its column's mean if MODEL was
    fitted with --missing mean. Known numbers, other columns and their order stay as they are.
    """
    from isotrope._api.file_format import load_model
    from isotrope._api.impute import completed_layout, imputed_blocks
    from isotrope._backends import output_type
    from isotrope._cli.mapping import tell_written, with_unnamed_features
    from isotrope._core.rows import Wanted
    from isotrope._io.matching import matched
    from isotrope._io.write import Write, output_suffix, write_rows

    model, n_filled = load_model(model_path), 0
    rows = matched(with_unnamed_features(data.open(model.layout), model.layout), model.layout)
    is_text = output_suffix(output).startswith((".csv", ".tsv"))
    spelled = rows.with_columns(Wanted(spelling=True)) if is_text else rows

    def produce(write: Write) -> None:
        nonlocal n_filled
        for block in imputed_blocks(model.filling.for_rows(rows), spelled):
            if rows.dtype.kind in "iu" and (abs(block.values) > 2**53).sum():
                raise IsotropeError(
                    "The features hold integers that would lose their last digits beside "
                    "fractions.\nSubtract a starting value from them, and fit again."
                )
            write(block)
            n_filled += block.filled

    layout, dtype = completed_layout(rows, model.layout), output_type(rows.dtype)
    written = write_rows(output, _with_final_types(rows), layout, dtype, produce, rows.n_rows)
    tell_written(rows, output, written, layout, rows.schema.left_out)
    tell(f"Filled {counted(n_filled, 'missing cell')}.")


def _with_final_types(rows: "Rows") -> "Schema":
    """Return the rows' schema, with floats in the place of integers that have gaps to fill."""
    if not (types := dict(rows.schema.column_types or {})) or rows.schema.vector_name:
        return rows.schema
    import pyarrow as pa

    names = rows.layout.names or rows.schema.feature_columns or ()
    if whole := {at for at, name in enumerate(names) if pa.types.is_integer(types[name])}:
        # Where another file of the data set has fractions, this one's type cannot stay either.
        types |= {names[at]: pa.float64() for at in whole & _not_whole(rows)}
    return replace(rows.schema, column_types=types)


def _not_whole(rows: "Rows") -> set[int]:
    import numpy as np

    from isotrope._core.rows import rows_per_block

    found = np.full(rows.layout.size, not rows.repeatable)
    for block in rows.blocks(rows_per_block(rows)) if rows.repeatable else ():
        found |= (block.values != block.values.round()).any(axis=0)  # True of NaN too.
    return set(np.flatnonzero(found).tolist())
