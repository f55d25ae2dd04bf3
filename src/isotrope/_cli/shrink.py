"""`isotrope shrink`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isotrope._base.errors import IsotropeError
from isotrope._base.options import Dtype
from isotrope._cli.data import Data
from isotrope._cli.searching import conditions, open_queries, search_options, share, type_names
from isotrope._cli.shared_options import Location, check_output, rows_output_option
from isotrope._cli.terminal import aligned, as_argument, command_line, listed, show, show_json, tell

if TYPE_CHECKING:
    from isotrope._core.rows import Rows
    from isotrope._search.recall_table import Recall, Setting

_EXAMPLES = """\b
Examples:
  isotrope shrink shards/ --bytes 64 -o small.parquet --model model.safetensors
  isotrope shrink shards/ --recall 0.9 -o small.parquet --model model.safetensors \\
      --dtype float16,bit --queries questions.npy"""

_SEARCHES = {"dot": "dot product", "euclidean": "Euclidean distance", "hamming": "Hamming distance"}
_HINTS = {
    "int8": ", in a type wider than int8",
    "int4": " of float queries with the decoded rows, as faiss does for QT_4bit",
}


@click.command("shrink", epilog=_EXAMPLES)
@rows_output_option("A .parquet, .npy, .csv or .tsv file for the small vectors.", stream=False)
@click.option(
    "--model",
    "model_output",
    required=True,
    type=Location(dir_okay=False, readable=False, path_type=Path),
    metavar="MODEL",
    help="The model file to write, which encodes queries and further rows.",
)
@click.option(
    "--bytes", "budget", type=click.IntRange(min=1), metavar="B", help="The most bytes a vector."
)
@click.option(
    "--recall",
    "target",
    type=share,
    metavar="RECALL",
    help="Instead, use the fewest bytes that keep this share of the neighbours.",
)
@click.option(
    "--dtype",
    "dtypes",
    type=type_names,
    default="float16,int8,bit",
    show_default=True,
    metavar="T,T",
    help="The types to choose among. There are also float32 and int4.",
)
@search_options
def command(
    data: Data,
    output: Path,
    model_output: Path,
    budget: int | None,
    target: float | None,
    dtypes: list[Dtype],
    queries: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Shrink the embeddings in DATA to a budget of bytes, keeping the most neighbours.

    It measures dimensions, types, centring, rotation and unit length, fits the best, and writes
    OUT with the other columns carried along. It prints the recall, and how to encode a query.
    """
    if (budget is None) == (target is None):
        raise click.UsageError("Give either --bytes 64 or --recall 0.9.")
    from isotrope._api.file_format import model_bytes
    from isotrope._api.fit import fit
    from isotrope._cli.mapping import write_mapped
    from isotrope._io.storage.atomic import atomic_write
    from isotrope._search.shrink import MOST_FITTED, affordable_queries, reaching, within_bytes
    from isotrope._search.trial import Trial

    check_output(model_output, list(data.paths), "model", stream=False)
    if output.resolve() == model_output.resolve():
        raise IsotropeError(f"-o and --model are both {output}. Give each its own name.")
    rows, asked = data.open(), open_queries(queries, data, output, model_output)
    asked = affordable_queries(rows) if asked is None else asked
    trial = Trial(rows, asked, **options, most_fitted=MOST_FITTED)
    if target is None:
        setting, result = within_bytes(trial, budget or 0, dtypes)
    else:
        setting, result = reaching(trial, target, dtypes)
    del trial  # Its sample would add to the memory of the passes that follow.
    model = fit(rows, **setting.options, memory=options["memory"])
    # Neither file is replaced until both are written, since each is useless without the other.
    with atomic_write(model_output, "model") as file:
        file.write(model_bytes(model))
        file.flush()
        encoder = model.encoder(setting.dtype)
        write_mapped(encoder, rows, output, model.options.missing, options["memory"])
    tell(f"Wrote {model_output}")
    if as_json:
        show_json({**asdict(setting), **conditions(result)})
    else:
        show(_summary(setting, result, rows, str(model_output)))


def _summary(setting: "Setting", result: "Recall", rows: "Rows", model: str) -> str:
    original, vector = rows.layout.size * rows.dtype.itemsize, rows.schema.vector_name
    columns = [vector] if vector else rows.layout.names
    facts = {
        **({"Columns used": listed(columns)} if columns else {}),
        "Vectors": str(setting),
        "Bytes": f"{setting.bytes:,} a vector, from {original:,}",
        f"Recall@{result.neighbours}": f"{setting.recall:.3f} ± {setting.standard_error:.3f} of "
        f"{result.conditions}",
        "Search by": _SEARCHES[setting.search] + _HINTS.get(setting.dtype, ""),
    }
    was_chosen = len(result.encodings) > 1 or not len(result.queries)
    dtype = "float32" if setting.dtype == "int4" else setting.dtype
    words = ["transform", as_argument(model), "queries.npy", "-o", "encoded.npy", "--dtype", dtype]
    export = ["export", as_argument(model), "-o", "empty.index", "--dtype", setting.dtype]
    export += ["--metric", setting.search] * (setting.dtype != "bit")
    lines = [
        aligned(facts),
        *[result.caveat] * was_chosen,
        "\nFor a faiss index that takes the full vectors, and stores and searches them so:",
        f"  {command_line(export)}",
        "\nEncode a query with the same model, in Python or in a shell:",
        f"  isotrope.load({model!r}).transform(query, dtype={dtype!r})",
        f"  {command_line(words)}",
    ]
    return "\n".join(lines)
