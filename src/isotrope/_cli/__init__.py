"""The command line: find the command, run it, and end any failure with a message and a status."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pkgutil import resolve_name
from typing import Any, NoReturn

import click

from isotrope._base.errors import IsotropeError, IsotropeWarning, Remedy
from isotrope._base.progress import showing_progress
from isotrope._base.wording import printable_lines
from isotrope._cli.terminal import as_argument, explained, set_up_streams, tell

# Each command's module and function, which is imported only when it is asked for, and its summary.
_COMMANDS = {
    "demo": ("demo:demo", "See PCA and whitening step by step, on two photographs."),
    "fit": ("fit:fit", "Fit a PCA or whitening model to data."),
    "transform": ("transform:transform", "Reduce or whiten data with a model."),
    "inverse": ("transform:inverse", "Map transformed data back to the original features."),
    "impute": ("transform:impute", "Fill in missing values with a model."),
    "moments": ("fit:moments", "Save the mean and covariance of some data, to fit later."),
    "info": ("analysis:info", "Describe a model or a moments file."),
    "loadings": ("analysis:loadings", "List how each feature relates to each component."),
    "adequacy": ("analysis:adequacy", "Test whether data suit a PCA (KMO and Bartlett's test)."),
    "associations": ("analysis:associations", "Relate components to groups and other columns."),
    "outliers": ("analysis:outliers", "Score each row by how badly the model fits it."),
    "report": ("analysis:report", "Write a web page of findings and plots about a model."),
    "drift": ("search:drift", "Check whether a model still fits new data."),
    "recall": ("search:recall", "Measure how many nearest neighbours smaller vectors keep."),
    "shrink": ("search:shrink", "Shrink embeddings to a number of bytes, or to a recall."),
    "export": ("search:export", "Convert a model for ONNX, faiss or sentence-transformers."),
}

# A shell reports a command that a signal ended as 128 plus the signal's number.
_SIGNALLED = 128
_SIGPIPE = 13


class _Commands(click.Group):
    """Imports only the command that is asked for, and keeps tracebacks from its user."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = resolve_name(f"{__name__}.{_COMMANDS[cmd_name][0]}")
        return command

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
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        with _ending_cleanly(), _printing_notes(), showing_progress(is_terminal):
            return super().invoke(ctx)


class _Stopped(KeyboardInterrupt):
    """A signal to stop. Raising it lets writers remove their unfinished files, as for Ctrl-C."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def _ending_cleanly() -> Iterator[None]:
    """Turn whatever a user can cause into a message."""
    try:
        with _raising_on_signals():
            yield
    except IsotropeError as error:
        raise click.ClickException(_redacted(explained(error))) from error
    except click.UsageError as error:
        vars(error).update(message=_redacted(error.message))
        raise
    except BrokenPipeError:
        _discard_output()
        _stop("Stopped: the pipe for the output was closed.", _SIGPIPE)
    except OSError as error:
        _discard_output()
        place = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(printable_lines(f"{place}{error.strerror or error}.")) from error
    except MemoryError as error:
        limit = Remedy("Set a limit with", memory=...)
        shortage = IsotropeError("Memory ran out.", "Free some, or use fewer components.", limit)
        raise click.ClickException(explained(shortage)) from error
    except KeyboardInterrupt as error:
        _stop("Interrupted.", error.number if isinstance(error, _Stopped) else signal.SIGINT)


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


@contextmanager
def _raising_on_signals() -> Iterator[None]:
    def stop(number: int, _frame: object) -> None:
        raise _Stopped(number)

    is_main = threading.current_thread() is threading.main_thread()
    stops = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    # A signal that nohup has set to be ignored stays so.
    handled = [number for number in stops if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _printing_notes() -> Iterator[None]:
    """Print each `IsotropeWarning` once, without Python's file name and line of source."""
    printed, show_other = set(), warnings.showwarning
    context = click.get_current_context()

    def show(message: Warning | str, *details: Any, **more: Any) -> None:
        if not isinstance(message, IsotropeWarning):
            show_other(message, *details, **more)
            return
        with context.scope(cleanup=False):  # The warning may come from a worker thread.
            note = explained(message)
        if note not in printed:
            printed.add(note)
            tell(f"Note: {note}")

    with warnings.catch_warnings(action="always", category=IsotropeWarning):
        warnings.showwarning = show
        yield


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
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and the compiled kernels in use, and exit.",
)
def main() -> None:
    """PCA and whitening for embeddings, images and tables, from files to files."""
