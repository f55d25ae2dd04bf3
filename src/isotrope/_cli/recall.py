"""`isotrope recall`."""

import csv
import io
import os
import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import memory_option
from isotrope._cli.terminal import show, show_json

if TYPE_CHECKING:
    from isotrope._diagnostics.recall_table import Recall, Setting

_EXAMPLES = """\b
Examples:
  isotrope recall shards/
  isotrope recall shards/ --dims 64,128,256 --target 0.95
  isotrope recall vectors.npy --metric euclidean --json"""

_POSITIVE: dict[str, Any] = {"type": click.IntRange(min=1), "metavar": "N", "show_default": True}


def _dimensions(text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list like 64,128,256.") from None


def _target(text: str) -> float:
    try:
        if 0 < (share := float(text.removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
            return round(share, 12)
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not a recall like 0.95 or 95%.")


@click.command("recall", epilog=_EXAMPLES)
@click.option(
    "--dims",
    type=_dimensions,
    metavar="K,K",
    help="The dimensions to try.  [default: up to eight usual sizes]",
)
@click.option(
    "--metric",
    type=click.Choice(["cosine", "euclidean"]),
    default="cosine",
    show_default=True,
    help="What ranks the neighbours, before and after the reduction.",
)
@click.option(
    "--target",
    type=_target,
    metavar="RECALL",
    help="Name the smallest setting that reaches this recall, and print the command that fits it.",
)
@click.option("--neighbours", **_POSITIVE, default=10, help="How many neighbours to find.")
@click.option("--queries", **_POSITIVE, default=1000, help="Hold out N rows, up to a fifth.")
@click.option("--seed", default=0, metavar="N", show_default=True, help="It picks the queries.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@memory_option
@data_options()
def command(data: Data, target: float | None, as_json: bool, **options: Any) -> None:
    """Measure how many of the nearest neighbours in DATA survive each reduction.

    Some rows are held out as queries. The others are fitted and searched exactly: uncentred,
    centred and whitened, at each dimension. This measures fidelity to the original neighbours,
    not relevance.
    """
    from isotrope._diagnostics.recall import recall

    result = recall(data.open(), **options)
    choice = None if target is None else result.smallest(target)
    fit = choice and _fit_command(choice, data)
    if as_json:
        show_json(
            {
                "metric": result.metric,
                "neighbours": result.neighbours,
                "n_queries": len(result.queries),
                "n_corpus": result.n_corpus,
                "settings": [asdict(setting) for setting in result.settings],
                "target": target,
                "choice": choice and asdict(choice),
                "command": fit,
            }
        )
        return
    show(str(result))
    if choice:
        show(f"\nThe smallest setting that reaches {target:g} is {_describe(choice)}:\n{fit}")
    elif target:
        show(f"\nNo setting reaches {target:g}. {_advice(result)}")


def _describe(setting: "Setting") -> str:
    return f"{setting.method} at dimension {setting.dim}, with recall {setting.recall:.4g}"


def _advice(result: "Recall") -> str:
    best = max(result.settings, key=lambda setting: setting.recall)
    return f"The best is {_describe(best)}.\nTry larger --dims, or keep the vectors as they are."


def _fit_command(setting: "Setting", data: Data) -> str:
    method = {"uncentred": ["--no-center"], "centred": [], "whitened": ["--whiten", "pca"]}
    paths = [f"./{path}" if path.startswith("-") and path != "-" else path for path in data.paths]
    words = ["isotrope", "fit", *paths, "-o", "model.safetensors", "-k", str(setting.dim)]
    words += method[setting.method]
    for name, value in data.options.items():
        if isinstance(value, bool):
            words += [f"--{name}"] if value else ["--no-header"] * (name == "header")
        else:
            words += [f"--{name}", _csv_line(value) if isinstance(value, list) else str(value)]
    return " ".join(map(_quoted, words))


def _csv_line(names: list[str]) -> str:
    """Join names as --columns reads them, which skips spaces outside quotes."""
    spaced = any(name != name.strip() for name in names)
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL if spaced else csv.QUOTE_MINIMAL).writerow(names)
    return line.getvalue().removesuffix("\r\n")


def _quoted(word: str) -> str:
    """Quote for a shell. What a terminal cannot show, such as a tab, goes in as its bytes."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"
