"""The arguments and options that several commands share, apart from DATA's."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import isotrope
from isotrope._base.errors import IsotropeError
from isotrope._base.options import DTYPES, parse_memory
from isotrope._cli.terminal import as_argument, command_line, explained
from isotrope._io.storage.atomic import Kind, check_replaceable
from isotrope._io.storage.location import STANDARD_STREAM, locate
from isotrope._io.storage.url import Url

Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]

ROWS_OUTPUT = 'A .parquet, .npy, .csv or .tsv file, or "-" for CSV on standard output.'
POSITIVE: dict[str, Any] = {"type": click.IntRange(min=1), "metavar": "N"}


def together(*decorators: Decorator) -> Decorator:
    """Return one decorator that stands for these, written from top to bottom."""
    return lambda callback: functools.reduce(lambda fn, add: add(fn), decorators[::-1], callback)


class Location(click.Path):
    """A path, which click checks, or a URL, which is checked when it is opened."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        place = locate(value)
        return place if isinstance(place, Url) else super().convert(str(place), param, ctx)


model_argument = click.argument(
    "model_path", metavar="MODEL", type=Location(exists=True, dir_okay=False, path_type=Path)
)


def load_model(path: Path) -> "isotrope.Model":
    """Open MODEL, and refuse moments."""
    if isinstance(model := isotrope.load(path), isotrope.Moments):
        command = command_line(["fit", as_argument(str(path))], output="model.safetensors")
        raise IsotropeError(f"{path} holds moments, not a model.", f"Make one with: {command}")
    return model


def number_list(text: str) -> list[int]:
    """Read the value of an option that takes whole numbers."""
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list like 2,3 or 64,128,256.") from None


def _bytes(_context: object, _option: object, size: str | None) -> int | None:
    # As the option's type, parse_memory would lose its message in click 8.2.
    try:
        return None if size is None else parse_memory(size)
    except IsotropeError as error:
        raise click.BadParameter(explained(error)) from error


memory_option = click.option(
    "--memory", metavar="SIZE", callback=_bytes, help="Limit the memory used, as in 500MB or 2GB."
)
dtype_option = functools.partial(click.option, "--dtype", type=click.Choice(DTYPES))
json_option = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
covariance_option = click.option(
    "--covariance",
    type=click.IntRange(min=2),
    metavar="N",
    help="DATA is the covariance or correlation matrix of N samples. One triangle is enough.",
)


def placement_options(callback: Callback) -> Callback:
    """Add `--device`, and `--scheduler`, which is passed as `cluster`: a Dask client or None."""

    @click.option("--device", metavar="NAME", help="Compute on this torch device, such as cuda.")
    @click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Spread the files over a Dask cluster whose workers can read the same paths or URLs.",
    )
    @functools.wraps(callback)
    def placed(paths: tuple[str, ...], scheduler: str | None, **arguments: Any) -> None:
        if scheduler is None:
            return callback(paths=paths, cluster=None, **arguments)
        if arguments.get("device") is not None:
            raise click.UsageError("--device cannot be used with --scheduler. Give one of them.")
        from isotrope._io.storage.cluster import connected

        with connected(scheduler, paths) as (client, shared):
            return callback(paths=shared, cluster=client, **arguments)

    return placed


def output_option(
    description: str,
    metavar: str = "OUT",
    *,
    kind: Kind | None = "data",
    stream: bool = False,
    folder: bool = True,
    rows: bool = False,
    **settings: Any,
) -> Decorator:
    """Add `-o`, which is passed as `output`, a Path, and is checked before the command runs.

    It must be writable, be neither MODEL nor one of DATA, and hold nothing but its `kind`, if that
    is known. `stream` allows "-" for standard output, and `folder` an existing folder. For `rows`,
    its suffix must name a format. `settings` go to `click.option`.
    """
    path = Location(dir_okay=folder, readable=False, allow_dash=True, path_type=Path)
    settings.setdefault("required", "default" not in settings)
    option = click.option(
        "-o", "--output", metavar=metavar, type=path, help=description, **settings
    )

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def checked(**arguments: Any) -> None:
            given = click.get_current_context().params
            model = [given["model_path"]] if given.get("model_path") else []
            if given["output"] is not None:
                inputs = [*model, *given.get("paths", ())]
                check_output(given["output"], inputs, kind, stream=stream)
                if rows:
                    from isotrope._io.write import output_suffix

                    output_suffix(given["output"])
            callback(**arguments)

        return option(checked)

    return decorate


rows_output_option = functools.partial(output_option, stream=True, folder=False, rows=True)


def check_output(output: Path, inputs: list[Any], kind: Kind | None, *, stream: bool) -> None:
    """Refuse an output that cannot be written, or must not be, before any work is done."""
    from isotrope._io.target import refuse_overwrite

    if output == STANDARD_STREAM and not stream:
        raise IsotropeError("This command cannot write to standard output.", "Name a file.")
    refuse_overwrite(output, inputs)
    if output == STANDARD_STREAM:
        return
    if kind is not None and not output.is_dir():
        check_replaceable(output, kind)
    if isinstance(output, Url):
        output.check_writable()
        return
    folder = output if output.is_dir() else output.resolve().parent
    if not folder.is_dir():
        raise IsotropeError(
            f"Cannot write {output}: there is no folder {output.parent}.", "Create it first."
        )
    if not os.access(folder, os.W_OK | os.X_OK):
        raise IsotropeError(f"Cannot write {output}: {folder} is not writable.", "Choose another.")
