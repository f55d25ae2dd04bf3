"""The command line: the list of commands, each imported only when it is asked for."""

import sys
from pkgutil import resolve_name
from typing import Any

import click

from isotrope._base.progress import showing_progress
from isotrope._cli.failures import ending_cleanly
from isotrope._cli.terminal import tolerate_any_text

_COMMANDS = {
    "demo": "See the whole pipeline run on two photographs.",
    "fit": "Fit a PCA or whitening model to data.",
    "transform": "Reduce or whiten data with a model.",
    "inverse": "Map transformed data back to the original features.",
    "impute": "Fill in the missing cells of data with a model.",
    "info": "Describe a model or a moments file.",
    "loadings": "List how each feature relates to each component.",
    "adequacy": "Test whether data suit a component analysis (KMO, Bartlett).",
    "associations": "Relate a model's components to groups and other columns.",
    "report": "Write a page of findings and plots about a model.",
    "outliers": "Score each row by how badly the model fits it.",
    "drift": "Say whether a model still fits new data.",
    "recall": "Measure how many nearest neighbours each size keeps.",
    "shrink": "Shrink embeddings to a budget of bytes, or to a recall.",
    "moments": "Summarise one part of the data, for fit to merge.",
    "export": "Convert a model for ONNX, faiss or sentence-transformers.",
}
_IN_ANALYSIS = ("info", "loadings", "adequacy", "associations", "outliers")


class _Commands(click.Group):
    """Imports only the command that is asked for, and runs it with a tidy end to any failure."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        home = f"analysis:{cmd_name}" if cmd_name in _IN_ANALYSIS else f"{cmd_name}:command"
        command: click.Command = resolve_name(f"{__name__}.{home}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def main(self, *args: Any, **options: Any) -> Any:
        tolerate_any_text()
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        with ending_cleanly(ctx), showing_progress(is_terminal):
            return super().invoke(ctx)


def _show_version(context: click.Context, _option: object, is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        from isotrope._backends.compiled import VARIANT

        click.echo(f"isotrope {metadata.version('isotrope')}\nkernels: {VARIANT or 'none'}")
        context.exit()


@click.group(
    "isotrope",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""\b
Examples:
  isotrope fit shards/ -o model.safetensors -k 256
  isotrope transform model.safetensors shards/ -o small.parquet

Run isotrope COMMAND --help for a command's options.""",
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and the compiled kernels in use, and exit.",
)
def main() -> None:
    """PCA and whitening for embeddings, images and tables, from files to files."""
