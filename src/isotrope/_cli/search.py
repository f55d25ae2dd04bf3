"""The commands for embeddings and their serving: `shrink`, `recall`, `drift` and `export`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

import isotrope
from isotrope._base.errors import IsotropeError, import_extra
from isotrope._base.options import DTYPES, Dtype
from isotrope._base.wording import counted, tabulated
from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import (
    POSITIVE,
    Location,
    check_output,
    dtype_option,
    json_option,
    load_model,
    memory_option,
    model_argument,
    number_list,
    output_option,
    together,
)
from isotrope._cli.terminal import as_argument, command_line, listed, show, show_json, tell

if TYPE_CHECKING:
    from isotrope._search.recall_table import Recall, Setting

# Most stores can search these types as they are.
_USUAL_TYPES: tuple[Dtype, ...] = ("float16", "int8", "bit")
_SEARCHES = {"dot": "dot product", "euclidean": "Euclidean distance", "hamming": "Hamming distance"}
_HOW_TO_LOAD = {
    "onnx": "Load it with onnxruntime.InferenceSession. On CUDA, set use_tf32 to 0.",
    "faiss": "Load it with faiss.read_VectorTransform, then call its set_is_orthonormal().",
    "faiss-index": "Load it with faiss.read_index, then add and search the original vectors.",
    "sentence-transformers": "Load it with SentenceTransformer, of sentence-transformers 3.0.1 "
    "or later, and extend encoder.float() by it.",
}


def _type_names(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    if not names or not set(names) <= set(DTYPES):
        raise click.BadParameter(f"{text!r} is not one or more of {','.join(DTYPES)}.")
    return names


def _share(text: str) -> float:
    try:
        if 0 < (value := float(text.removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
            return round(value, 12)
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not a recall like 0.95 or 95%.")


_LIST: dict[str, Any] = {"type": number_list, "metavar": "N,N"}
_TYPES: dict[str, Any] = {"type": _type_names, "metavar": "T,T"}
_RECALL: dict[str, Any] = {"type": _share, "metavar": "RECALL"}
_FILE = Location(dir_okay=False, readable=False, path_type=Path)
_SEARCH_OPTIONS = together(
    click.option(
        "--queries",
        metavar="N|DATA",
        help="Hold out N rows, up to a fifth, or use your own queries.  [default: up to 1000]",
    ),
    click.option(
        "--metric",
        type=click.Choice(["cosine", "dot", "euclidean"]),
        default="cosine",
        help="What ranks the original neighbours.  [default: cosine]",
    ),
    click.option("--neighbours", **POSITIVE, default=10, help="How many to find.  [default: 10]"),
    click.option("--seed", default=0, metavar="N", help="It picks the queries.  [default: 0]"),
    json_option,
    memory_option,
    data_options(),
)


@click.command(
    epilog="""\b
Examples:
  isotrope shrink shards/ --bytes 64 -o index.faiss --model model.safetensors
  isotrope shrink shards/ --recall 0.9 -o small.parquet --model model.safetensors \\
      --dtype float16,bit --queries questions.npy"""
)
@output_option("A .faiss index, or a .parquet, .npy, .csv or .tsv file of codes.", folder=False)
@click.option("--model", required=True, type=_FILE, help="The model file to write.")
@click.option("--bytes", "budget", **POSITIVE, help="The most bytes for one vector.")
@click.option("--recall", "target", **_RECALL, help="Or use the fewest bytes with this recall.")
@click.option(
    "--dtype",
    "dtypes",
    **_TYPES,
    help=f"The types to choose among, of {', '.join(DTYPES)}.  [default: all for a faiss index, "
    f"and else {','.join(_USUAL_TYPES)}]",
)
@_SEARCH_OPTIONS
def shrink(
    data: Data,
    output: Path,
    model: Path,
    budget: int | None,
    target: float | None,
    dtypes: list[Dtype] | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Shrink the embeddings in DATA to a number of bytes, keeping the most nearest neighbours.

    It tries dimensions, types, centring, rotation and unit length, and fits the best. OUT is a
    faiss index that takes full queries, or a table of codes beside the other columns of DATA.
    """
    if (budget is None) == (target is None):
        raise click.UsageError("Give either --bytes 64 or --recall 0.9.")
    from isotrope._api.file_format import model_bytes
    from isotrope._cli.mapping import write_mapped
    from isotrope._export.faiss import write_index
    from isotrope._io.storage.atomic import atomic_write
    from isotrope._io.write import output_suffix
    from isotrope._search.shrink import choose

    if is_index := output.suffix.lower() in (".faiss", ".index"):
        import_extra("faiss", extra="faiss", purpose="Writing a faiss index")
    else:
        try:
            output_suffix(output)
        except IsotropeError as error:
            remedy = "End it in .faiss for an index, or in .parquet, .npy, .csv or .tsv for codes."
            raise IsotropeError(error.cause, remedy) from error
    check_output(model, list(data.paths), "model", stream=False)
    if output.resolve() == model.resolve():
        raise IsotropeError(f"-o and --model are both {output}.", "Give each its own name.")
    rows, memory = data.open(), options["memory"]
    source = click.get_current_context().get_parameter_source
    given = {key: options[key] for key in options if source(key) != ParameterSource.DEFAULT}
    options["queries"] = _open_queries(options["queries"], data, output, model)
    others: list[Dtype] = [] if dtypes or is_index else ["int4", "pq"]
    allowed = dtypes or (DTYPES if is_index else _USUAL_TYPES)
    best, result, gains = choose(
        rows, budget, target, allowed, others, float_queries=is_index, **options
    )
    fitted = isotrope.fit(rows, **best.options, memory=memory)
    encoder = fitted.encoder(best.dtype)
    # Neither file is replaced until both are written, since each is useless without the other.
    with atomic_write(model, "model") as file:
        file.write(model_bytes(fitted))
        file.flush()
        if is_index:
            count = write_index(fitted, encoder, output, best.search, rows, memory)
            tell(f"Wrote {counted(count, 'row')} to {output}, numbered from 0 in input order")
        else:
            write_mapped(encoder, rows, output, fitted.options.missing, memory)
    tell(f"Wrote {model}")
    if as_json:
        show_json({**asdict(best), **_conditions(result), "better_types": gains})
        return
    columns = [rows.schema.vector_name] if rows.schema.vector_name else rows.layout.names
    facts = {"Columns used": listed(columns)} if columns else {}
    facts["Vectors"] = str(best)
    facts["Bytes"] = f"{best.bytes:,} a vector, from {rows.layout.size * rows.dtype.itemsize:,}"
    show(tabulated((facts | _recall_facts(best, result, is_index)).items()))
    if len(result.queries):
        show("\nReal questions can score lower than held-out rows. Measure yours with --queries.")
    if len(result.encodings) > 1 or not len(result.queries):
        show("\n" * (not len(result.queries)) + result.caveat)
    for dtype, gain in gains.items():
        name = "better.faiss" if dtype == "pq" else f"better{output.suffix}"
        command = command_line(
            ["shrink", *map(as_argument, data.paths), "-o", name, "--model", "better.safetensors"],
            **{"bytes": best.bytes, "dtype": dtype, **given, **data.options},
        )
        better = min(best.recall + gain, 1)
        show(f"\n{dtype} would raise the recall to about {better:.2f}, judging by a sample:")
        show(f"  {command}")
    show(_next_steps(best, str(model), str(output) if is_index else None))


def _recall_facts(best: "Setting", result: "Recall", is_index: bool) -> dict[str, str]:
    from isotrope._search.neighbours import RESCORED

    facts = {
        f"Recall@{result.neighbours}": f"{best.recall:.3f} ± {best.standard_error:.3f} of "
        f"{result.conditions}",
        "Rescored": f"{best.rescored_recall:.3f}, if the top {RESCORED * result.neighbours} are "
        "ranked again by their full vectors",
        "Search by": _SEARCHES[best.search],
    }
    if is_index or best.dtype in ("int4", "pq"):
        facts["Search by"] += " of float queries with the decoded rows"
    elif best.dtype == "int8":
        facts["Search by"] += ", in a type wider than int8"
    elif best.float_query_recall is not None:
        facts["Float queries"] = f"{best.float_query_recall:.3f}, as in the faiss index below"
    return facts


def _next_steps(best: "Setting", model: str, index: str | None) -> str:
    """Return the commands that search the output, and that encode and decode rows."""

    def command(name: str, *paths: str, **options: object) -> str:
        return "  " + command_line([name, as_argument(model), *paths], **options)

    load, is_decoded = f"  isotrope.load({model!r})", best.dtype in ("int4", "pq")
    decode = f"{load}.decode(codes, {best.dtype!r})"
    if index:
        return (
            f"\nSearch it with full vectors:\n  faiss.read_index({index!r}).search(queries, 10)\n"
            "\nindex.add takes further rows. To write their codes instead, and read them back:\n"
            f"{command('transform', 'rows.npy', output='codes.npy', dtype=best.dtype)}\n{decode}"
        )
    metric = None if best.dtype == "bit" else best.search
    dtype = "float32" if is_decoded else best.dtype
    return (
        "\nFor an empty faiss index that takes the full vectors, and stores them so:\n"
        f"{command('export', output='empty.index', dtype=best.dtype, metric=metric)}\n"
        + f"\nDecode an array of codes into the rows to search:\n{decode}\n"
        * is_decoded
        + "\nEncode a query with the same model, in Python or in a shell:\n"
        f"{load}.transform(query, dtype={dtype!r})\n"
        f"{command('transform', 'queries.npy', output='encoded.npy', dtype=dtype)}"
    )


@click.command(
    epilog="""\b
Examples:
  isotrope recall shards/ --bytes 32,64,128 --plot recall.png
  isotrope recall shards/ --bytes 64 --dtypes int4,pq --queries questions.npy
  isotrope recall shards/ --dims 64,128,256 --target 0.95"""
)
@click.option("--bytes", **_LIST, help="The bytes for one vector.  [default: up to five sizes]")
@click.option("--dtypes", **_TYPES, help=f"Any of {', '.join(DTYPES)}.  [default: all but pq]")
@click.option("--dims", **_LIST, help="The dimensions to try.  [default: up to eight sizes]")
@click.option("--target", **_RECALL, help="Print how to fit the smallest setting with this recall.")
@click.option("--plot", type=_FILE, help="Draw recall against bytes in a .png, .svg or .pdf file.")
@_SEARCH_OPTIONS
def recall(
    data: Data, target: float | None, plot: Path | None, as_json: bool, **options: Any
) -> None:
    """Measure how many of the nearest neighbours in DATA survive each reduction.

    --bytes tries each type with the centring, rotation and unit length that suit it, searched as a
    store would search it. --dims alone tries floats: uncentred, centred and whitened. With neither,
    it does both. This measures fidelity to the original neighbours, not relevance.
    """
    if plot:
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise IsotropeError(f"Cannot draw {plot}.", "End its name in .png, .svg or .pdf.")
        check_output(plot, list(data.paths), None, stream=False)
    options["queries"] = _open_queries(options["queries"], data, plot)
    result = isotrope.recall(data.open(), **options)
    if plot:
        from isotrope._io.storage.atomic import atomic_write
        from isotrope._report.curves import recall as draw

        with atomic_write(plot) as file:
            draw(result).savefig(file, format=plot.suffix.lower()[1:], dpi=150)
        tell(f"Wrote {plot}")
    choice = None if target is None else result.smallest(target)
    words = ["fit", *map(as_argument, data.paths), "-o", "model.safetensors"]
    fit = choice and command_line(words, **choice.options, **data.options)
    if as_json:
        tried = {name: asdict(result)[name] for name in ("settings", "encodings")}
        chosen = {"target": target, "choice": choice and asdict(choice), "command": fit}
        show_json(_conditions(result) | tried | chosen)
        return
    show(str(result))
    if choice:
        then = f". Fit it so, and transform with --dtype {choice.dtype}" * (not result.settings)
        found = f"{choice}, with recall {choice.recall:.4g}"
        show(f"\nThe smallest setting that reaches {target:g} is {found}{then}:\n{fit}")
    elif target:
        best = max(result.settings or result.encodings, key=lambda setting: setting.recall)
        show(f"\nNo setting reaches {target:g}. The best is {best}, with recall {best.recall:.4g}.")
        show(f"Try larger --{'dims' if result.settings else 'bytes'}, or keep the vectors whole.")


def _open_queries(queries: str | None, data: Data, *outputs: Path | None) -> Any:
    """Return a count or rows. Files of DATA's format are read as DATA is."""
    from isotrope._io.target import refuse_overwrite

    if queries is None or queries.removeprefix("-").isdecimal():
        return queries and int(queries)
    for output in filter(None, outputs):
        refuse_overwrite(output, [queries])
    alike = Data((queries,), {}).listing.files[0].suffix == data.listing.files[0].suffix
    options = {key: value for key, value in data.options.items() if key not in ("keep", "rows")}
    return Data((queries,), options if alike else {}).open()


def _conditions(result: "Recall") -> dict[str, Any]:
    """Return what a recall was measured on, for JSON."""
    names = ("metric", "neighbours", "n_queries", "n_corpus")
    return {name: getattr(result, name) for name in names}


@click.command(
    epilog="""\b
Examples:
  isotrope drift model.safetensors this-week/
  isotrope drift model.safetensors this-week/ -o refitted.safetensors"""
)
@model_argument
@output_option(
    "Also write a model of MODEL's own rows and DATA together, aligned with MODEL's outputs.",
    "NEW",
    kind="model",
    folder=False,
    default=None,
)
@json_option
@data_options()
def drift(model_path: Path, data: Data, output: Path | None, as_json: bool) -> None:
    """Say whether MODEL still fits DATA.

    It compares the variance that MODEL retains, the mean and the spread with those of the rows that
    MODEL was fitted to. The exit status is 0 whatever it finds.
    """
    from isotrope._analysis.drift import can_refit, compare, refit

    model = load_model(model_path)
    found = compare(model, rows := data.open(model.layout))
    obstacle = None
    if found.unrelated:
        obstacle = (
            "The model's axes suit these rows hardly better than random ones. If they come from "
            "another encoder, they need a model and an index of their own."
        )
    elif not can_refit(model):
        obstacle = "A model like this one can only be fitted again from all the old and new rows."
    if output is not None:
        if obstacle:
            raise IsotropeError("The model cannot be refitted with these rows.", obstacle)
        (new := refit(model, rows)).save(output)
        tell(f"Wrote {output}, a model of {counted(new.n_samples, 'row')}.")
        if (agreement := new.projection.agreement) is not None:
            tell(f"Agreement: {agreement:.1%} of its outputs' variance is along the old axes.")
    if as_json:
        show_json({**asdict(found), "fits": not found.signs})
        return
    facts = {
        "Rows": f"{found.n_samples:,}",
        "Variance retained": f"{found.variance_retained:.3f}, against "
        f"{found.training_variance_retained:.3f} in training",
        "Spread": f"{found.spread:.3g}, against {found.training_spread:.3g} in training",
        "Shift of the mean": f"{found.mean_shift:.3g}",
    }
    show(tabulated(facts.items()))
    if not found.signs:
        show("\nThe model still fits.")
        return
    show(f"\nThe data have drifted from the model: {', and '.join(found.signs)}.")
    if (found.spread_changed or found.rescaled_features) and not found.unrelated:
        show("If their units have changed, convert them back instead of refitting.")
    if obstacle:
        show(obstacle)
    elif output is None:
        name = "refitted.safetensors" if model_path.stem != "refitted" else "refitted-2.safetensors"
        words = ["drift", *map(as_argument, [str(model_path), *data.paths]), "-o", name]
        if model.options.pq_bytes:
            show("A refit keeps the codebooks. For new ones, run shrink again on all the vectors.")
        show("To refit on the old and the new rows together, and keep an existing index:")
        show(f"  {command_line(words, **data.options)}")


@click.command(
    epilog="""\b
Examples:
  isotrope export model.safetensors -o model.onnx
  isotrope export model.safetensors --to faiss -o model.vt
  isotrope export model.safetensors --to faiss-index --dtype int8 -o model.index
  isotrope export model.safetensors --to sentence-transformers -o reducer"""
)
@model_argument
@click.option(
    "--to",
    "format",
    type=click.Choice(list(_HOW_TO_LOAD), case_sensitive=False),
    help="The format. A PATH that ends in .onnx, .faiss, .vt or .index needs none.",
)
@dtype_option(help="What ONNX outputs, or what the faiss index stores.  [default: float32]")
@click.option(
    "--metric",
    type=click.Choice(["dot", "euclidean"]),
    help="How the faiss index compares.  [default: dot if normalised or not centred]",
)
@output_option("The file to write, or a new folder for sentence-transformers.", "PATH", kind=None)
def export(model_path: Path, format: Any, output: Path, **chosen: Any) -> None:
    """Convert MODEL's transform for ONNX, faiss or sentence-transformers.

    Every step is included. The export matches isotrope transform within 1e-4, or is refused
    with the reason.
    """
    from isotrope._export import format_for

    format = format_for(output, format)
    isotrope.export(load_model(model_path), output, format, **chosen)
    tell(f"Wrote {output}. {_HOW_TO_LOAD[format]}")
