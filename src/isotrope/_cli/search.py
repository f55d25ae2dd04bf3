"""The commands for embeddings and their serving: `shrink`, `recall`, `drift` and `export`."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import isotrope
from isotrope._base.errors import IsotropeError, import_extra
from isotrope._base.options import DTYPES, Dtype
from isotrope._base.wording import counted, tabulated
from isotrope._cli.command import Output, command, given, load_model, number_list, option, together
from isotrope._cli.data import Data
from isotrope._cli.options import DATA, JSON, MEMORY, MODEL, POSITIVE, dtype_option
from isotrope._cli.terminal import as_argument, command_line, listed, show, show_json, tell
from isotrope._io.storage.atomic import atomic_write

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
    with suppress(ValueError):
        if 0 < (value := float(text.removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
            return round(value, 12)
    raise click.BadParameter(f"{text!r} is not a recall like 0.95 or 95%.")


_SEARCH_OPTIONS = together(
    option(
        "--queries N|DATA",
        "Hold out N rows, up to a fifth, or use your own queries.  [default: up to 1000]",
        type=lambda text: int(text) if text.removeprefix("-").isdecimal() else text,
    ),
    option(
        "--metric",
        "What ranks the original neighbours.  [default: cosine]",
        type=click.Choice(["cosine", "dot", "euclidean"]),
    ),
    option("--neighbours N", "How many to find.  [default: 10]", type=POSITIVE),
    option("--seed N", "It picks the queries.  [default: 0]", type=int),
    JSON,
    MEMORY,
    DATA,
)


@command(
    "shrink shards/ --bytes 64 -o index.faiss --model model.safetensors",
    "shrink shards/ --recall 0.9 -o small.parquet --model model.safetensors \\\n"
    "      --dtype float16,bit --queries questions.npy",
)
@option(
    "-o --output OUT",
    "A .faiss index, or a .parquet, .npy, .csv or .tsv file of codes.",
    type=Output("data"),
    required=True,
)
@option("--model FILE", "The model file to write.", type=Output("model"), required=True)
@option("--bytes N", "The most bytes for one vector.", type=POSITIVE)
@option("--recall RECALL", "Or use the fewest bytes with this recall.", type=_share)
@option(
    "--dtype T,T",
    f"The types to choose among, of {', '.join(DTYPES)}.  [default: all for a faiss index, "
    f"and else {','.join(_USUAL_TYPES)}]",
    type=_type_names,
)
@_SEARCH_OPTIONS
def shrink(data: Data, output: Path, model: Path, json: bool, **options: Any) -> None:
    """Shrink the embeddings in DATA to a number of bytes, keeping the most nearest neighbours.

    It tries dimensions, types, centring, rotation and unit length, and fits the best. OUT is a
    faiss index that takes full queries, or a table of codes beside the other columns of DATA.
    """
    budget, target, dtypes = map(options.pop, ("bytes", "recall", "dtype"))
    if (budget is None) == (target is None):
        raise click.UsageError("Give either --bytes 64 or --recall 0.9.")
    from isotrope._api.file_format import model_bytes
    from isotrope._cli.mapping import write_mapped
    from isotrope._export.faiss import write_index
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
    if output.resolve() == model.resolve():
        raise IsotropeError(f"-o and --model are both {output}.", "Give each its own name.")
    rows, memory = data.open(), options["memory"]
    others: list[Dtype] = [] if dtypes or is_index else ["int4", "pq"]
    allowed = dtypes or (DTYPES if is_index else _USUAL_TYPES)
    search = _search_arguments(data, options) | {"float_queries": is_index}
    best, result, gains = choose(rows, budget, target, allowed, others, **search)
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
            write_mapped(encoder, rows, output, memory)
    tell(f"Wrote {model}")
    if json:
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
    if isinstance(options["queries"], str):
        options["queries"] = as_argument(options["queries"])
    for dtype, gain in gains.items():
        name = "better.faiss" if dtype == "pq" else f"better{output.suffix}"
        files = {"output": name, "model": "better.safetensors"}
        chosen = {"bytes": best.bytes, "dtype": dtype, **options, **data.options}
        better = min(best.recall + gain, 1)
        show(f"\n{dtype} would raise the recall to about {better:.2f}, judging by a sample:")
        show(f"  {command_line('shrink', *data.paths, **files, **chosen)}")
    _show_next_steps(best, str(model), str(output) if is_index else None)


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


def _show_next_steps(best: "Setting", model: str, index: str | None) -> None:
    """Print the commands that search the output, and that encode and decode rows."""
    load, dtype = f"  isotrope.load({model!r})", best.dtype
    decode = f"{load}.decode(codes, {dtype!r})"
    if index:
        encode = command_line("transform", model, "rows.npy", output="codes.npy", dtype=dtype)
        show(f"\nSearch it with full vectors:\n  faiss.read_index({index!r}).search(queries, 10)")
        show("\nindex.add takes further rows. To write their codes instead, and read them back:")
        show(f"  {encode}\n{decode}")
        return
    metric = None if dtype == "bit" else best.search
    show("\nFor an empty faiss index that takes the full vectors, and stores them so:")
    show(f"  {command_line('export', model, output='empty.index', dtype=dtype, metric=metric)}")
    if dtype in ("int4", "pq"):
        show(f"\nDecode an array of codes into the rows to search:\n{decode}")
        dtype = "float32"
    encode = command_line("transform", model, "queries.npy", output="encoded.npy", dtype=dtype)
    show("\nEncode a query with the same model, in Python or in a shell:")
    show(f"{load}.transform(query, dtype={dtype!r})\n  {encode}")


@command(
    "recall shards/ --bytes 32,64,128 --plot recall.png",
    "recall shards/ --bytes 64 --dtypes int4,pq --queries questions.npy",
    "recall shards/ --dims 64,128,256 --target 0.95",
)
@option("--bytes N,N", "The bytes for one vector.  [default: up to five sizes]", type=number_list)
@option("--dtypes T,T", f"Any of {', '.join(DTYPES)}.  [default: all but pq]", type=_type_names)
@option("--dims N,N", "The dimensions to try.  [default: up to eight sizes]", type=number_list)
@option("--target RECALL", "Print how to fit the smallest setting with this recall.", type=_share)
@option("--plot FILE", "Draw recall against bytes in a .png, .svg or .pdf file.", type=Output(None))
@_SEARCH_OPTIONS
def recall(data: Data, target: float | None, plot: Path | None, json: bool, **options: Any) -> None:
    """Measure how many of the nearest neighbours in DATA survive each reduction.

    --bytes tries each type with the centring, rotation and unit length that suit it, searched as a
    store would search it. --dims alone tries floats: uncentred, centred and whitened. With neither,
    it does both. This measures fidelity to the original neighbours, not relevance.
    """
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise IsotropeError(f"Cannot draw {plot}.", "End its name in .png, .svg or .pdf.")
    result = isotrope.recall(data.open(), **_search_arguments(data, options))
    if plot:
        with atomic_write(plot) as file:
            isotrope.figures.recall(result).savefig(file, format=plot.suffix.lower()[1:], dpi=150)
        tell(f"Wrote {plot}")
    choice = None if target is None else result.smallest(target)
    fitting = choice and {"output": "model.safetensors", **choice.options, **data.options}
    fit = fitting and command_line("fit", *data.paths, **fitting)
    if json:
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


def _search_arguments(data: Data, options: dict[str, Any]) -> dict[str, Any]:
    """Return the given options, with any queries opened: as DATA is, if they have its format."""
    if not isinstance(path := options["queries"], str):
        return given(options)
    alike = Data((path,), {}).listing.files[0].suffix == data.listing.files[0].suffix
    reading = {key: value for key, value in data.options.items() if key not in ("keep", "rows")}
    return given(options) | {"queries": isotrope.read(path, **(reading if alike else {}))}


def _conditions(result: "Recall") -> dict[str, Any]:
    """Return what a recall was measured on, for JSON."""
    names = ("metric", "neighbours", "n_queries", "n_corpus")
    return {name: getattr(result, name) for name in names}


@command(
    "drift model.safetensors this-week/",
    "drift model.safetensors this-week/ -o refitted.safetensors",
)
@MODEL
@option(
    "-o --output NEW",
    "Also write a model of MODEL's own rows and DATA together, aligned with MODEL's outputs.",
    type=Output("model"),
)
@JSON
@DATA
def drift(model_path: Path, data: Data, output: Path | None, json: bool) -> None:
    """Say whether MODEL still fits DATA.

    It compares the variance that MODEL retains, the mean and the spread with those of the rows that
    MODEL was fitted to. The exit status is 0 whatever it finds.
    """
    from isotrope._analysis.drift import can_refit, compare, refit

    model = load_model(model_path)
    found = compare(model, rows := data.open_like(model.layout))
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
    if json:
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
        if model.options.pq_bytes:
            show("A refit keeps the codebooks. For new ones, run shrink again on all the vectors.")
        show("To refit on the old and the new rows together, and keep an existing index:")
        show(f"  {command_line('drift', model_path, *data.paths, output=name, **data.options)}")


@command(
    "export model.safetensors -o model.onnx",
    "export model.safetensors --to faiss -o model.vt",
    "export model.safetensors --to faiss-index --dtype int8 -o model.index",
    "export model.safetensors --to sentence-transformers -o reducer",
)
@MODEL
@click.option(
    "--to",
    "format",
    type=click.Choice(list(_HOW_TO_LOAD), case_sensitive=False),
    help="The format. A PATH that ends in .onnx, .faiss, .vt or .index needs none.",
)
@dtype_option("What ONNX outputs, or what the faiss index stores.  [default: float32]")
@option(
    "--metric",
    "How the faiss index compares.  [default: dot if normalised or not centred]",
    type=click.Choice(["dot", "euclidean"]),
)
@option(
    "-o --output PATH",
    "The file to write, or a new folder for sentence-transformers.",
    type=Output(None, folder=True),
    required=True,
)
def export(model_path: Path, format: Any, output: Path, **chosen: Any) -> None:
    """Convert MODEL's transform for ONNX, faiss or sentence-transformers.

    Every step is included. The export matches isotrope transform within 1e-4, or is refused
    with the reason.
    """
    from isotrope._export import format_for

    format = format_for(output, format)
    isotrope.export(load_model(model_path), output, format, **chosen)
    tell(f"Wrote {output}. {_HOW_TO_LOAD[format]}")
