"""The command line: find the command, run it, and end any failure with a message and a status."""

import os
import signal
import sys
import threading
import warnings
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any, NoReturn

import click

from isotrope._base.errors import IsotropeError, IsotropeWarning, Remedy
from isotrope._base.progress import showing_progress
from isotrope._base.wording import printable_lines
from isotrope._cli.terminal import as_argument, command_spelling, set_up_streams, tell

# Each command's module, which is imported only when it is asked for, and its summary.
_COMMANDS = {
    "demo": ("demo", "See PCA and whitening step by step, on two photographs."),
    "fit": ("fit", "Fit a PCA or whitening model to data."),
    "transform": ("transform", "Reduce or whiten data with a model."),
    "inverse": ("transform", "Map transformed data back to the original features."),
    "impute": ("transform", "Fill in missing values with a model."),
    "moments": ("fit", "Save the mean and covariance of some data, to fit later."),
    "info": ("analysis", "Describe a model or a moments file."),
    "loadings": ("analysis", "List how each feature relates to each component."),
    "adequacy": ("analysis", "Test whether data suit a PCA (KMO and Bartlett's test)."),
    "associations": ("analysis", "Relate components to groups and other columns."),
    "outliers": ("analysis", "Score each row by how badly the model fits it."),
    "report": ("analysis", "Write a web page of findings and plots about a model."),
    "drift": ("search", "Check whether a model still fits new data."),
    "recall": ("search", "Measure how many nearest neighbours smaller vectors keep."),
    "shrink": ("search", "Shrink embeddings to a number of bytes, or to a recall."),
    "export": ("search", "Convert a model for ONNX, faiss or sentence-transformers."),
}

# A shell reports a command that a signal ended as 128 plus the signal's number.
_SIGNALLED = 128
_SIGPIPE = 13


class _Commands(click.Group):
    """Imports only the command that is asked for, and keeps tracebacks from its user."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = _COMMANDS.get(cmd_name)
        return resolve_name(f"{__name__}.{known[0]}:{cmd_name}") if known else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def main(self, *args: Any, **options: Any) -> Any:
        set_up_streams()
        # On Windows, click would match every argument against file names, even --columns "nm_*".
        options["windows_expand_args"] = False
        return super().main(*args, **options)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = [*args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        """Turn whatever a user can cause into a message."""
        try:
            return super().invoke(ctx)
        except IsotropeError as error:
            raise click.ClickException(_redacted(error.render(command_spelling))) from error
        except click.UsageError as error:
            vars(error).update(message=_redacted(error.message))
            raise
        except OSError as error:
            _discard_output()
            if isinstance(error, BrokenPipeError):
                _stop("Stopped: the pipe for the output was closed.", _SIGPIPE)
            place = f"{error.filename}: " if error.filename else ""
            message = printable_lines(f"{place}{error.strerror or error}.")
            raise click.ClickException(message) from error
        except MemoryError as error:
            limit = Remedy("Set a limit with", memory=...).render(command_spelling)
            message = f"Memory ran out.\nFree some, or use fewer components.\n{limit}"
            raise click.ClickException(message) from error
        except KeyboardInterrupt:
            _stop("Interrupted.", ctx.meta.get("signal", signal.SIGINT))


def _redacted(message: str) -> str:
    """Hide the credentials of a URL that was given in the wrong place, and is quoted as a value."""
    for word in click.get_current_context().meta["arguments"]:
        value = word.partition("=")[2] if word.startswith("--") else word
        if "://" in value:
            message = message.replace(value, as_argument(value))
    return message


def _stop(message: str, number: int) -> NoReturn:
    with suppress(OSError):  # Standard error may have gone with the pipe or the terminal.
        tell(message)
    raise click.exceptions.Exit(_SIGNALLED + number)


def _discard_output() -> None:
    """Keep Python from failing again on unwritable output, when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _interrupt_on_signals(context: click.Context) -> None:
    """Treat a signal to stop as Ctrl-C, so that writers remove their unfinished files."""

    def interrupt(number: int, _frame: object) -> None:
        context.meta["signal"] = number
        raise KeyboardInterrupt

    for number in signal.Signals:
        # A signal that nohup has set to be ignored stays so.
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, interrupt)
            context.call_on_close(partial(signal.signal, number, signal.SIG_DFL))


def _print_notes(context: click.Context) -> None:
    """Print each `IsotropeWarning` once, without Python's file name and line of source."""
    printed, show_other = set(), warnings.showwarning

    def show(message: Warning | str, *details: Any, **more: Any) -> None:
        if not isinstance(message, IsotropeWarning):
            show_other(message, *details, **more)
            return
        with context.scope(cleanup=False):  # The warning may come from a worker thread.
            note = message.render(command_spelling)
        if note not in printed:
            printed.add(note)
            tell(f"Note: {note}")

    context.with_resource(warnings.catch_warnings(action="always", category=IsotropeWarning))
    warnings.showwarning = show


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
  isotrope fit table.csv -o model.safetensors -k 2 --scale std
  isotrope transform model.safetensors table.csv -o scores.csv

Run isotrope COMMAND --help for a command's options.""",
)
@click.option(
    "--version",
    is_flag=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and the compiled kernels in use.",
)
@click.pass_context
def main(context: click.Context) -> None:
    """PCA and whitening for embeddings, images and tables, from files to files."""
    context.with_resource(showing_progress(sys.stderr is not None and sys.stderr.isatty()))
    _print_notes(context)
    if threading.current_thread() is threading.main_thread():
        _interrupt_on_signals(context)
