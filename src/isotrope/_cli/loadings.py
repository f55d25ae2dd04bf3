"""`isotrope loadings`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from isotrope._base.options import LOADINGS, Loadings
from isotrope._cli.shared_options import (
    ROWS_OUTPUT,
    model_argument,
    rows_output_option,
)
from isotrope._cli.terminal import printable, show, tell
from isotrope._io.storage.location import STANDARD_STREAM

if TYPE_CHECKING:
    from collections.abc import Sequence

    from isotrope._backends import Floats

_EXAMPLES = """\b
Examples:
  isotrope loadings model.safetensors --kind correlations
  isotrope loadings model.safetensors -o weights.csv"""

_NAME_COLUMN = "feature"


@click.command("loadings", epilog=_EXAMPLES)
@model_argument
@rows_output_option(f"{ROWS_OUTPUT} By default, print a table to three decimals.", default=None)
@click.option(
    "--kind",
    type=click.Choice(LOADINGS),
    default="weights",
    show_default=True,
    help="Each component's weights at unit length, its correlations with the features, each "
    "feature's share of it, or the squared correlations.",
)
def command(model_path: Path, output: Path | None, kind: Loadings) -> None:
    """Relate MODEL's features to its components: one row per feature, with its name first."""
    from isotrope._api.file_format import load_model
    from isotrope._api.model import component_names
    from isotrope._io.tables.results import output_names

    model = load_model(model_path)
    table = model.loadings(kind)
    features, components = output_names(model.layout), component_names(model.n_components)
    if output is None:
        show(_as_text(table, features, components))
        return
    _write(output, table, features, components)
    if output != STANDARD_STREAM:
        tell(f"Wrote {output}")


def _as_text(table: "Floats", features: "Sequence[str]", components: "Sequence[str]") -> str:
    names = [_NAME_COLUMN, *map(printable, features)]
    width = max(map(len, names))
    cells = [components, *([f"{value:z.3f}" for value in row] for row in table)]
    return "\n".join(
        name.ljust(width) + "".join(f"{cell:>8}" for cell in row)
        for name, row in zip(names, cells, strict=True)
    )


def _write(
    output: Path, table: "Floats", features: "Sequence[str]", components: "Sequence[str]"
) -> None:
    import pyarrow as pa

    from isotrope._base.layout import Layout
    from isotrope._core.rows import Block, Schema
    from isotrope._io.write import write_rows

    block = Block(table, 0, pa.table({_NAME_COLUMN: features}))
    schema = Schema(is_table=True, carried_names=(_NAME_COLUMN,))
    layout = Layout((len(components),), tuple(components))
    write_rows(output, schema, layout, table.dtype, lambda write: write(block))
