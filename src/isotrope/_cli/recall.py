"""`isotrope recall`."""

import csv
import io
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isotrope._base.errors import IsotropeError
from isotrope._base.options import DTYPES
from isotrope._cli.data import Data
from isotrope._cli.searching import conditions, open_queries, search_options, share, type_names
from isotrope._cli.shared_options import Location, check_output
from isotrope._cli.terminal import as_argument, command_line, show, show_json, tell

if TYPE_CHECKING:
    from isotrope._search.recall_table import Recall, Setting

_EXAMPLES = """\b
Examples:
  isotrope recall shards/ --bytes 32,64,128 --plot recall.png
  isotrope recall shards/ --bytes 64 --queries questions.npy --metric dot
  isotrope recall shards/ --dims 64,128,256 --target 0.95"""

_PICTURES = (".png", ".svg", ".pdf")


def _numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list like 64,128,256.") from None


@click.command("recall", epilog=_EXAMPLES)
@click.option(
    "--bytes",
    type=_numbers,
    metavar="B,B",
    help="The budgets to try, in bytes a vector.  [default: up to five usual sizes]",
)
@click.option(
    "--dtypes",
    type=type_names,
    metavar="T,T",
    help=f"The types to try.  [default: {','.join(DTYPES)}]",
)
@click.option(
    "--dims",
    type=_numbers,
    metavar="K,K",
    help="The dimensions to try.  [default: up to eight usual sizes]",
)
@click.option(
    "--target",
    type=share,
    metavar="RECALL",
    help="Name the smallest setting that reaches this recall, and print the command that fits it.",
)
@click.option(
    "--plot",
    type=Location(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Draw recall against bytes in a .png, .svg or .pdf file.",
)
@search_options
def command(
    data: Data,
    queries: str | None,
    target: float | None,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure how many of the nearest neighbours in DATA survive each reduction.

    --bytes tries each type with the centring, rotation and unit length that suit it, searched as a
    store would search it. --dims alone tries floats: uncentred, centred and whitened. With neither,
    it does both. This measures fidelity to the original neighbours, not relevance.
    """
    from isotrope._search.recall import recall

    if plot:
        if plot.suffix.lower() not in _PICTURES:
            raise IsotropeError(f"Cannot draw {plot}. End its name in .png, .svg or .pdf.")
        check_output(plot, list(data.paths), None, stream=False)
    result = recall(data.open(), queries=open_queries(queries, data, plot), **options)
    if plot:
        _draw(result, plot)
    choice = None if target is None else result.smallest(target)
    fit = choice and _fit_command(choice, data)
    if as_json:
        show_json(
            {
                **conditions(result),
                "settings": [asdict(setting) for setting in result.settings],
                "encodings": [asdict(setting) for setting in result.encodings],
                "target": target,
                "choice": choice and asdict(choice),
                "command": fit,
            }
        )
        return
    show(str(result))
    if choice:
        then = f". Fit it so, and transform with --dtype {choice.dtype}" * (not result.settings)
        show(f"\nThe smallest setting that reaches {target:g} is {_describe(choice)}{then}:\n{fit}")
    elif target:
        best = max(result.settings or result.encodings, key=lambda setting: setting.recall)
        show(f"\nNo setting reaches {target:g}. The best is {_describe(best)}.")
        show(f"Try larger --{'dims' if result.settings else 'bytes'}, or keep the vectors whole.")


def _draw(result: "Recall", path: Path) -> None:
    from isotrope._io.storage.atomic import atomic_write
    from isotrope._report.curves import recall

    with atomic_write(path) as file:
        recall(result).savefig(file, format=path.suffix.lower()[1:], dpi=150)
    tell(f"Wrote {path}")


def _describe(setting: "Setting") -> str:
    return f"{setting}, with recall {setting.recall:.4g}"


def _fit_command(setting: "Setting", data: Data) -> str:
    method = {"uncentred": ["--no-center"], "centred": [], "whitened": ["--whiten", "pca"]}
    words = ["fit", *map(as_argument, data.paths), "-o", "model.safetensors"]
    words += ["-k", str(setting.dim), *method[setting.method]]
    words += ["--rotate", "random"] * bool(setting.rotate) + ["--normalize"] * setting.normalize
    for name, value in data.options.items():
        if isinstance(value, bool):
            words += [f"--{name}"] if value else ["--no-header"] * (name == "header")
        else:
            words += [f"--{name}", _csv_line(value) if isinstance(value, list) else str(value)]
    return command_line(words)


def _csv_line(names: list[str]) -> str:
    """Join names as --columns reads them, which skips spaces outside quotes."""
    spaced = any(name != name.strip() for name in names)
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL if spaced else csv.QUOTE_MINIMAL).writerow(names)
    return line.getvalue().removesuffix("\r\n")
